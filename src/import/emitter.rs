//! Sends a run to a sink: the manifest, the cases a few megabytes at a time, and the summary.

use super::read::{BATCH_BYTES, Scrubbed};
use crate::error::Result;
use crate::evidence::{CaseRef, Detail, Event, Grade, Item, Manifest, Raw, Response, Sink, Summary};

pub struct RunEmitter<'a, 'b> {
    want: Detail,
    sink: &'a mut Sink<'b>,
    pending: Vec<Item>,
    bytes: usize,
}

impl<'a, 'b> RunEmitter<'a, 'b> {
    /// No header may hold a case's text, or erasing the case would miss it.
    pub fn open(manifest: Manifest, headers: &[&Scrubbed], want: Detail, sink: &'a mut Sink<'b>) -> Self {
        let redacted = headers.iter().any(|header| header.redacted);
        let mut pending = vec![Item { redacted, ..Event::Manifest(Box::new(manifest)).into() }];
        pending.extend(headers.iter().flat_map(|header| header.with_events([], want)));
        Self { want, sink, pending, bytes: 0 }
    }

    /// One trial, with the pieces of the files that it was read from.
    pub fn trial(&mut self, response: Response, grades: Vec<Grade>, pieces: &[Scrubbed]) -> Result<()> {
        let case = CaseRef { task: response.task.clone(), case: response.case.clone() };
        let events = std::iter::once(Event::Response(Box::new(response))).chain(grades.into_iter().map(Event::Grade));
        self.about(&case, events, pieces)
    }

    /// More about a case.
    pub fn about(
        &mut self,
        case: &CaseRef,
        events: impl IntoIterator<Item = Event>,
        pieces: &[Scrubbed],
    ) -> Result<()> {
        let redacted = pieces.iter().any(|piece| piece.redacted);
        self.pending.extend(events.into_iter().map(|event| Item { redacted, ..event.into() }));
        for piece in pieces {
            self.bytes += piece.bytes.len();
            if self.want == Detail::WithRaw {
                self.pending
                    .push(piece.item(Event::Raw(Raw { case: Some(case.clone()), bytes: piece.bytes.to_vec() })));
            }
        }
        if self.bytes >= BATCH_BYTES {
            self.bytes = 0;
            (self.sink)(std::mem::take(&mut self.pending))?;
        }
        Ok(())
    }

    pub fn close(mut self, summary: Summary) -> Result<()> {
        self.pending.extend([Event::Summary(summary).into(), Event::Close.into()]);
        (self.sink)(self.pending)
    }
}
