//! A count of the bytes read so far, which a progress bar can watch without every reader knowing of it.

use std::io::{Read, Result};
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
