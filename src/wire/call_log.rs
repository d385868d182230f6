//! What is remembered of each model call until the harness's log can be read.

use crate::evidence::{Digest, Message, Response, SettingMap, Status, Usage, json};

/// Judge calls are recognised by their last turn. No more of those than this is held.
const LAST_TURN_BYTES_MAX: usize = 128 << 20;
/// No more than this is held of the other text, which only fills in transcripts. The ledger has every call whole.
const TRANSCRIPT_BYTES_MAX: usize = 64 << 20;

#[derive(Default)]
pub struct CallLog {
    pub(super) calls: Vec<NotedCall>,
    last_turn_bytes: usize,
    transcript_bytes: usize,
}

pub(super) struct NotedCall {
    pub id: String,
    /// The digest of the conversation after each of its turns, or of each prompt in a batch.
    pub keys: Vec<u64>,
    pub is_batch: bool,
    /// Empty if there was no room for it.
    pub last_turn: String,
    pub transcript: Option<Box<Transcript>>,
    pub output: Option<Digest>,
    pub has_failed: bool,
    pub finish: Option<String>,
    pub usage: Usage,
    pub latency_ms: Option<f64>,
    pub observed: SettingMap,
}

/// A call's text, less that of its last turn.
pub(super) struct Transcript {
    /// The last one has no content.
    pub messages: Vec<Message>,
    pub output: Option<String>,
    pub reasoning: Option<String>,
}

impl CallLog {
    pub fn add(&mut self, call_id: &str, mut response: Response) {
        let batch = response.prompt.as_ref().and_then(|prompt| json::parse::<Vec<String>>(prompt.as_bytes()).ok());
        let keys = match &batch {
            Some(prompts) => prompts.iter().map(|prompt| prompt_key(prompt)).collect(),
            None => conversation_keys(&response),
        };
        let output = output_digest(&response);
        let mut last_turn = String::new();
        let mut transcript = None;
        if self.last_turn_bytes < LAST_TURN_BYTES_MAX {
            if let Some(turn) = response.messages.last_mut() {
                last_turn = json::into_text(turn.content.take());
                self.last_turn_bytes += last_turn.len();
            }
            transcript = self.hold(response.messages, response.output, response.reasoning);
        }
        self.calls.push(NotedCall {
            id: call_id.into(),
            keys,
            is_batch: batch.is_some(),
            last_turn,
            transcript,
            output,
            has_failed: response.status == Status::Error,
            finish: response.finish,
            usage: response.usage,
            latency_ms: response.latency_ms,
            observed: response.observed,
        });
    }

    /// None once there is no room.
    fn hold(
        &mut self,
        messages: Vec<Message>,
        output: Option<String>,
        reasoning: Option<String>,
    ) -> Option<Box<Transcript>> {
        if self.transcript_bytes >= TRANSCRIPT_BYTES_MAX {
            return None;
        }
        for turn in &messages {
            self.transcript_bytes += size_of::<Message>() + turn.content.as_str().map_or(0, str::len);
        }
        self.transcript_bytes += output.iter().chain(&reasoning).map(String::len).sum::<usize>();
        Some(Box::new(Transcript { messages, output, reasoning }))
    }
}

/// Digests of a conversation's text after each turn. Roles are left out, since APIs rename them.
pub(super) fn conversation_keys(response: &Response) -> Vec<u64> {
    let turns = response.messages.iter().map(|turn| json::text(&turn.content));
    let mut keys = Vec::new();
    for text in turns.chain(response.prompt.as_deref().map(Into::into)) {
        keys.push(chained(keys.last().copied().unwrap_or(0), &text));
    }
    keys
}

/// The key of a conversation that is only this prompt.
pub(super) fn prompt_key(prompt: &str) -> u64 {
    chained(0, prompt)
}

/// Harnesses trim what they log.
pub(super) fn output_digest(response: &Response) -> Option<Digest> {
    response.output.as_deref().map(|output| Digest::of(output.trim()))
}

fn chained(key: u64, text: &str) -> u64 {
    Digest::of_parts([&key.to_be_bytes(), text.trim().as_bytes()]).number()
}
