//! A body: 16 bytes of salt, a codec byte, and the content. The salt keeps an erased body from being guessed.

use super::Hash;
use crate::error::{Error, Result};

pub const SALT_BYTES: usize = 16;
pub const CONTENT_BYTES_MAX: usize = 512 << 20;
const PLAIN: u8 = 0;
const ZSTD: u8 = 1;
/// The commitment of another record, and a frame that has that record's content as its dictionary.
const ZSTD_AGAINST: u8 = 2;
/// Below this, compression costs more than all the rest of an append and saves little.
pub const COMPRESS_FROM_BYTES: usize = 1536;
/// zstd would read a base that starts so as a dictionary with tables of its own.
const DICTIONARY_MAGIC: [u8; 4] = [0x37, 0xa4, 0x30, 0xec];

/// The record against which another is compressed.
#[derive(Clone, Copy)]
pub struct Base<'a> {
    pub commitment: &'a Hash,
    pub content: &'a [u8],
}

pub fn pack_plain(salt: [u8; SALT_BYTES], content: &[u8]) -> Vec<u8> {
    [&salt[..], &[PLAIN], content].concat()
}

/// Compresses the content where that pays.
#[cfg(not(target_arch = "wasm32"))]
pub fn pack(salt: [u8; SALT_BYTES], content: &[u8], base: Option<Base>) -> Vec<u8> {
    let packed = match base {
        Some(base) => c_zstd::compress(content, base.content)
            .map(|frame| [&salt[..], &[ZSTD_AGAINST], base.commitment, &frame].concat()),
        None if content.len() >= COMPRESS_FROM_BYTES => {
            c_zstd::compress(content, &[]).map(|frame| [&salt[..], &[ZSTD], &frame].concat())
        }
        None => None,
    };
    packed.filter(|packed| packed.len() <= SALT_BYTES + content.len()).unwrap_or_else(|| pack_plain(salt, content))
}

/// The commitment of the record that a body is compressed against, if it is.
pub fn base_of(body: &[u8]) -> Option<&Hash> {
    match body.get(SALT_BYTES..)? {
        [ZSTD_AGAINST, rest @ ..] => rest.first_chunk(),
        _ => None,
    }
}

/// `base` is the content of the record that [`base_of`] names.
pub fn unpack(body: &[u8], base: Option<&[u8]>) -> Result<Vec<u8>> {
    #[cfg(not(target_arch = "wasm32"))]
    use c_zstd::decompress;
    #[cfg(target_arch = "wasm32")]
    use rust_zstd::decompress;
    match (body.get(SALT_BYTES..), base) {
        (Some([PLAIN, content @ ..]), _) => Ok(content.into()),
        (Some([ZSTD, frame @ ..]), _) => decompress(frame, &[]),
        (Some([ZSTD_AGAINST, rest @ ..]), Some(base)) if !base.starts_with(&DICTIONARY_MAGIC) => {
            decompress(rest.get(size_of::<Hash>()..).unwrap_or_default(), base)
        }
        (Some([ZSTD_AGAINST, ..]), _) => Err(Error::failed("the record that it is compressed against is missing")),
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
    use zstd::zstd_safe::{self, CCtx, DCtx};

    const LEVEL: i32 = 1;

    thread_local! {
        static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::default();
        static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::default();
    }

    pub fn compress(content: &[u8], base: &[u8]) -> Option<Vec<u8>> {
        let mut frame = Vec::with_capacity(zstd_safe::compress_bound(content.len()));
        COMPRESSOR.with_borrow_mut(|zstd| zstd.compress_using_dict(&mut frame, content, base, LEVEL)).ok()?;
        Some(frame)
    }

    pub fn decompress(frame: &[u8], base: &[u8]) -> Result<Vec<u8>> {
        let mut content =
            Vec::with_capacity(super::within_limit(zstd_safe::get_frame_content_size(frame).ok().flatten())?);
        let outcome = DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress_using_dict(&mut content, frame, base));
        outcome.map_err(|code| Error::failed(zstd_safe::get_error_name(code)))?;
        Ok(content)
    }
}

/// For where there is no C. It is slower, so it is used only there.
#[cfg(any(target_arch = "wasm32", test))]
mod rust_zstd {
    use crate::error::{Error, Result};
    use std::io::Read;

    /// This decoder takes a base only as a dictionary with tables. These are the smallest that RFC 8878, section 5,
    /// allows: the id 1, a Huffman table, three FSE tables and the first three offsets. No frame of ours uses them.
    const TABLES: [u8; 24] = [1, 0, 0, 0, 0x80, 0x10, 0xf0, 3, 0xf0, 3, 0xf0, 3, 1, 0, 0, 0, 4, 0, 0, 0, 8, 0, 0, 0];

    pub fn decompress(frame: &[u8], base: &[u8]) -> Result<Vec<u8>> {
        let mut decoder = ruzstd::decoding::StreamingDecoder::new(frame).map_err(Error::failed)?;
        if !base.is_empty() {
            let written = [&super::DICTIONARY_MAGIC[..], &TABLES, base].concat();
            let dictionary = ruzstd::decoding::Dictionary::decode_dict(&written).map_err(Error::failed)?;
            decoder.decoder.add_dict(dictionary).map_err(Error::failed)?;
            decoder.decoder.force_dict(1).map_err(Error::failed)?;
        }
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
        let body = pack([0; SALT_BYTES], &content, None);
        assert_eq!(body[SALT_BYTES], ZSTD);
        let frame = &body[SALT_BYTES + 1..];
        for decompress in [c_zstd::decompress, rust_zstd::decompress] {
            assert_eq!(decompress(frame, &[]).unwrap(), content);
            assert!(decompress(&frame[..frame.len() - 1], &[]).is_err());
        }
    }

    #[test]
    fn both_decoders_unpack_against_a_base() {
        let base: String = (0..2000_u32).map(|number| format!("{} ", number.wrapping_mul(2_654_435_761))).collect();
        let content = format!("before {base} between {base} after").into_bytes();
        let body = pack([0; SALT_BYTES], &content, Some(Base { commitment: &[7; 32], content: base.as_bytes() }));
        assert!(body.len() < 200, "{} bytes", body.len());
        assert_eq!(base_of(&body), Some(&[7; 32]));
        assert!(unpack(&body, None).is_err());
        for decompress in [c_zstd::decompress, rust_zstd::decompress] {
            assert_eq!(decompress(&body[SALT_BYTES + 33..], base.as_bytes()).unwrap(), content);
        }
    }
}
