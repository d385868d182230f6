//! A body: 16 bytes of salt, a codec byte, and the content. The salt keeps an erased body from being guessed.

use crate::error::{Error, Result};

pub const SALT_BYTES: usize = 16;
pub const CONTENT_BYTES_MAX: usize = 512 << 20;
const PLAIN: u8 = 0;
const ZSTD: u8 = 1;

pub fn pack_plain(salt: [u8; SALT_BYTES], content: &[u8]) -> Vec<u8> {
    [&salt[..], &[PLAIN], content].concat()
}

/// Compresses the content where that pays.
#[cfg(not(target_arch = "wasm32"))]
pub fn pack(salt: [u8; SALT_BYTES], content: &[u8]) -> Vec<u8> {
    /// Below this, compression costs more than all the rest of an append and saves little.
    const COMPRESS_FROM_BYTES: usize = 1536;
    if content.len() >= COMPRESS_FROM_BYTES
        && let Some(packed) = c_zstd::compress(content)
        && packed.len() < content.len()
    {
        return [&salt[..], &[ZSTD], &packed].concat();
    }
    pack_plain(salt, content)
}

pub fn unpack(body: &[u8]) -> Result<Vec<u8>> {
    match body.get(SALT_BYTES..) {
        Some([PLAIN, content @ ..]) => Ok(content.into()),
        #[cfg(not(target_arch = "wasm32"))]
        Some([ZSTD, packed @ ..]) => c_zstd::decompress(packed),
        #[cfg(target_arch = "wasm32")]
        Some([ZSTD, packed @ ..]) => rust_zstd::decompress(packed),
        _ => Err(Error::failed("the body has no known codec")),
    }
}

/// The content of a control record, which is never compressed so that a verifier needs no zstd.
pub fn plain(body: &[u8]) -> Result<&[u8]> {
    match body.get(SALT_BYTES..) {
        Some([PLAIN, content @ ..]) => Ok(content),
        _ => Err(Error::failed("a control record's body must be plain")),
    }
}

fn within_limit(stated_size: Option<u64>) -> Result<usize> {
    match stated_size {
        Some(size) if size <= CONTENT_BYTES_MAX as u64 => Ok(size as usize),
        _ => Err(Error::failed("the body does not state a size within the limit")),
    }
}

#[cfg(not(target_arch = "wasm32"))]
mod c_zstd {
    use crate::error::{Error, Result};
    use std::cell::RefCell;
    use zstd::bulk::{Compressor, Decompressor};

    thread_local! {
        static COMPRESSOR: RefCell<Option<Compressor<'static>>> = RefCell::new(Compressor::new(1).ok());
        static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
    }

    pub fn compress(content: &[u8]) -> Option<Vec<u8>> {
        COMPRESSOR.with_borrow_mut(|compressor| compressor.as_mut()?.compress(content).ok())
    }

    pub fn decompress(packed: &[u8]) -> Result<Vec<u8>> {
        let size = super::within_limit(zstd::zstd_safe::get_frame_content_size(packed).ok().flatten())?;
        DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(packed, size)).map_err(Error::failed)
    }
}

/// For where there is no C. It is slower, so it is used only there.
#[cfg(any(target_arch = "wasm32", test))]
mod rust_zstd {
    use crate::error::{Error, Result};
    use std::io::Read;

    pub fn decompress(packed: &[u8]) -> Result<Vec<u8>> {
        let decoder = ruzstd::decoding::StreamingDecoder::new(packed).map_err(Error::failed)?;
        let size = super::within_limit(Some(decoder.decoder.content_size()))?;
        let mut content = Vec::new();
        decoder.take(size as u64 + 1).read_to_end(&mut content).map_err(Error::failed)?;
        if content.len() != size {
            return Err(Error::failed("the body is not of the size that it states"));
        }
        Ok(content)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_decoders_unpack_what_was_packed_and_refuse_a_cut_frame() {
        let content = "What is 7 + 8? ".repeat(20_000).into_bytes();
        let body = pack([0; SALT_BYTES], &content);
        assert_eq!(body[SALT_BYTES], ZSTD);
        let frame = &body[SALT_BYTES + 1..];
        for decompress in [c_zstd::decompress, rust_zstd::decompress] {
            assert_eq!(decompress(frame).unwrap(), content);
            assert!(decompress(&frame[..frame.len() - 1]).is_err());
        }
    }
}
