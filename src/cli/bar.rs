//! A progress bar on standard error, for work that takes long enough to need one.

use indicatif::{ProgressBar, ProgressStyle};
use std::io::IsTerminal;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

/// Runs `work`. On a terminal, shows the bytes that it reads, out of `total` if that is known.
pub fn while_reading<T>(verb: &'static str, total: Option<u64>, work: impl FnOnce() -> T) -> T {
    let template = if total.is_some() {
        "{msg} {wide_bar} {bytes}/{total_bytes}"
    } else {
        "{spinner} {msg} {bytes} ({bytes_per_sec})"
    };
    watching(verb, template, total, work)
}

/// Runs `work`. On a terminal, shows how many of `total` calls it has made.
pub fn while_counting<T>(verb: &'static str, total: u64, work: impl FnOnce() -> T) -> T {
    watching(verb, "{msg} {wide_bar} {pos}/{len}, {eta} left", Some(total), work)
}

fn watching<T>(verb: &'static str, template: &str, total: Option<u64>, work: impl FnOnce() -> T) -> T {
    if !std::io::stderr().is_terminal() {
        return work();
    }
    let (start, (done, is_done)) = (crate::progress::position(), channel::<()>());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut bar = None;
            while is_done.recv_timeout(Duration::from_millis(200)) == Err(RecvTimeoutError::Timeout) {
                let style = || ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
                let bar = bar
                    .get_or_insert_with(|| ProgressBar::new(total.unwrap_or(0)).with_style(style()).with_message(verb));
                bar.set_position((crate::progress::position() - start).min(total.unwrap_or(u64::MAX)));
            }
            bar.iter().for_each(ProgressBar::finish_and_clear);
        });
        let result = work();
        drop(done);
        result
    })
}
