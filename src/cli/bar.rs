//! A progress bar on standard error, for work that takes long enough to need one.

use crate::progress::{self, Stage, Unit};
use indicatif::{ProgressBar, ProgressStyle};
use std::io::IsTerminal;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

const REDRAW_EVERY: Duration = Duration::from_millis(200);

/// Shows a bar for every long stage, if there is a terminal to show it on.
pub fn install() {
    if std::io::stderr().is_terminal() {
        progress::show_with(watch);
    }
}

fn watch(stage: Stage, work: &mut dyn FnMut()) {
    let start = progress::position();
    let (working, done) = channel();
    std::thread::scope(|scope| {
        scope.spawn(move || draw_until(&done, stage, start));
        work();
        drop(working);
    });
}

/// Work that ends before the first redraw gets no bar.
fn draw_until(done: &Receiver<()>, stage: Stage, start: u64) {
    let mut bar = None;
    while done.recv_timeout(REDRAW_EVERY) == Err(RecvTimeoutError::Timeout) {
        let position = (progress::position() - start).min(stage.total.unwrap_or(u64::MAX));
        bar.get_or_insert_with(|| new_bar(stage)).set_position(position);
    }
    if let Some(bar) = bar {
        bar.finish_and_clear();
    }
}

fn new_bar(stage: Stage) -> ProgressBar {
    let template = match (stage.unit, stage.total) {
        (Unit::Bytes, Some(_)) => "{msg} {wide_bar} {bytes}/{total_bytes}",
        (Unit::Bytes, None) => "{spinner} {msg} {bytes} ({bytes_per_sec})",
        (Unit::Calls, _) => "{msg} {wide_bar} {pos}/{len}, {eta} left",
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(stage.total.unwrap_or(0)).with_style(style).with_message(stage.verb)
}
