//! A count of the bytes read so far, which a progress bar can watch without every reader knowing of it.

use std::io::{Read, Result};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static BYTES: AtomicU64 = AtomicU64::new(0);

pub fn advance(bytes: u64) {
    BYTES.fetch_add(bytes, Relaxed);
}

pub fn position() -> u64 {
    BYTES.load(Relaxed)
}

pub fn counted(reader: impl Read) -> impl Read {
    Counted(reader)
}

struct Counted<R>(R);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.0.read(buffer).inspect(|&count| advance(count as u64))
    }
}

/// A stretch of work that may take long enough to need a progress bar.
#[derive(Debug, Clone, Copy)]
pub struct Stage {
    pub verb: &'static str,
    pub unit: Unit,
    pub total: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub enum Unit {
    Bytes,
    Calls,
}

/// Runs a stage's work, and shows its progress meanwhile.
pub type Display = fn(Stage, &mut dyn FnMut());

static DISPLAY: OnceLock<Display> = OnceLock::new();

/// Without a display, stages just run.
pub fn show_with(display: Display) {
    DISPLAY.get_or_init(|| display);
}

/// Runs `work`, which reads `total` bytes if that is known.
pub fn while_reading<T>(verb: &'static str, total: Option<u64>, work: impl FnOnce() -> T) -> T {
    during(Stage { verb, unit: Unit::Bytes, total }, work)
}

/// Runs `work`, which makes `total` calls.
pub fn while_counting<T>(verb: &'static str, total: u64, work: impl FnOnce() -> T) -> T {
    during(Stage { verb, unit: Unit::Calls, total: Some(total) }, work)
}

fn during<T>(stage: Stage, work: impl FnOnce() -> T) -> T {
    let Some(display) = DISPLAY.get() else { return work() };
    let mut work = Some(work);
    let mut result = None;
    display(stage, &mut || result = work.take().map(|work| work()));
    result.expect("a display runs the work once")
}
