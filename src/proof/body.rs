//! A body: 16 bytes of salt, a codec byte, and the content. The salt keeps an erased body from being guessed.

use crate::error::{Error, Result};
use std::cell::RefCell;
use zstd::bulk::{Compressor, Decompressor};

pub const SALT_BYTES: usize = 16;
pub const CONTENT_BYTES_MAX: usize = 512 << 20;
const PLAIN: u8 = 0;
const ZSTD: u8 = 1;
/// Below this, compression costs more than all the rest of an append and saves little.
const COMPRESS_FROM_BYTES: usize = 1536;

thread_local! {
    static COMPRESSOR: RefCell<Option<Compressor<'static>>> = RefCell::new(Compressor::new(1).ok());
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

pub fn pack(salt: [u8; SALT_BYTES], content: &[u8], may_compress: bool) -> Vec<u8> {
    let compress = || COMPRESSOR.with_borrow_mut(|compressor| compressor.as_mut()?.compress(content).ok());
    let packed = (may_compress && content.len() >= COMPRESS_FROM_BYTES).then(compress).flatten();
    match packed.filter(|packed| packed.len() < content.len()) {
        Some(packed) => [&salt[..], &[ZSTD], &packed].concat(),
        None => [&salt[..], &[PLAIN], content].concat(),
    }
}

pub fn unpack(body: &[u8]) -> Result<Vec<u8>> {
    match body.get(SALT_BYTES..) {
        Some([PLAIN, content @ ..]) => Ok(content.into()),
        Some([ZSTD, packed @ ..]) => {
            let size = zstd::zstd_safe::get_frame_content_size(packed)
                .ok()
                .flatten()
                .filter(|&size| size <= CONTENT_BYTES_MAX as u64);
            let size = size.ok_or_else(|| Error::failed("the body does not state a size within the limit"))?;
            DECOMPRESSOR
                .with_borrow_mut(|decompressor| decompressor.decompress(packed, size as usize))
                .map_err(Error::failed)
        }
        _ => Err(Error::failed("the body has no known codec")),
    }
}

/// The content of a control record, which is never compressed so that a verifier needs no zstd.
pub fn plain(body: &[u8]) -> Result<&[u8]> {
    body.get(SALT_BYTES..)
        .and_then(|rest| rest.strip_prefix(&[PLAIN]))
        .ok_or_else(|| Error::failed("a control record's body must be plain"))
}
