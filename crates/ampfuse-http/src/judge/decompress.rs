//! Undoes a `Content-Encoding` piece by piece, within a limit on what comes out.

use std::io::{self, Write};
use std::{fmt, mem};

use brotli_decompressor::DecompressorWriter;
use flate2::write::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

/// A generous figure for a decoder's tables and buffers, without its window.
const DECODER_BYTES: usize = 256 << 10;
const BROTLI_BUFFER_BYTES: usize = 4096;
/// The first seven bits of a Brotli stream that asks for a window of up to 1 GiB, which HTTP's `br` does not allow.
const BROTLI_LARGE_WINDOW: u8 = 0x11;
/// The low bits of a zlib header. Some servers send `deflate` without that header.
const ZLIB_METHOD: u8 = 8;
/// HTTP's `zstd` allows a window of 8 MiB (RFC 9659).
const ZSTD_WINDOW_LOG: u32 = 23;

pub(super) struct Decompressor {
    encoding: Encoding,
    limit: usize,
    /// Made at the first byte, so that a body that is still being collected holds none.
    decoder: Option<Box<dyn Decoder>>,
    produced: usize,
}

#[derive(Clone, Copy, Debug)]
enum Encoding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

impl Decompressor {
    /// `None` if the encoding, which is in lower case, is unknown.
    pub fn new(encoding: &[u8], limit: usize) -> Option<Self> {
        let encoding = match encoding {
            b"gzip" | b"x-gzip" => Encoding::Gzip,
            b"deflate" => Encoding::Deflate,
            b"br" => Encoding::Brotli,
            b"zstd" => Encoding::Zstd,
            _ => return None,
        };
        Some(Self { encoding, limit, decoder: None, produced: 0 })
    }

    /// What `data` expands to. `None` if it is corrupt, or takes the whole body past the limit.
    pub fn push(&mut self, data: &[u8]) -> Option<Vec<u8>> {
        let Some(&first_byte) = data.first() else { return Some(Vec::new()) };
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            None => self.decoder.insert(self.encoding.decoder(first_byte, self.limit)?),
        };
        decoder.write_all(data).and_then(|()| decoder.flush()).ok()?;
        let text = mem::take(&mut decoder.output().bytes);
        self.produced += text.len();
        Some(text)
    }

    pub fn buffered(&self) -> usize {
        // Brotli and zstd reserve a large window, but touch only as much of it as they have produced.
        let window = if matches!(self.encoding, Encoding::Brotli | Encoding::Zstd) { self.produced } else { 0 };
        self.decoder.as_ref().map_or(0, |_| DECODER_BYTES + window)
    }
}

impl fmt::Debug for Decompressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decompressor").field("encoding", &self.encoding).finish_non_exhaustive()
    }
}

impl Encoding {
    fn decoder(self, first_byte: u8, limit: usize) -> Option<Box<dyn Decoder>> {
        let output = Output { bytes: Vec::new(), room: limit };
        Some(match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(output)),
            Self::Deflate if first_byte & 0x0f == ZLIB_METHOD => Box::new(ZlibDecoder::new(output)),
            Self::Deflate => Box::new(DeflateDecoder::new(output)),
            Self::Brotli if first_byte & 0x7f == BROTLI_LARGE_WINDOW => return None,
            Self::Brotli => Box::new(DecompressorWriter::new(output, BROTLI_BUFFER_BYTES)),
            Self::Zstd => {
                let mut decoder = zstd::stream::write::Decoder::new(output).ok()?;
                decoder.window_log_max(ZSTD_WINDOW_LOG).ok()?;
                Box::new(decoder)
            }
        })
    }
}

/// Takes compressed bytes, and writes what they expand to into its output.
trait Decoder: Write + Send + Sync {
    fn output(&mut self) -> &mut Output;
}

macro_rules! impl_decoder {
    ($($decoder:ty),*) => {$(
        impl Decoder for $decoder {
            fn output(&mut self) -> &mut Output {
                self.get_mut()
            }
        }
    )*};
}

impl_decoder!(
    MultiGzDecoder<Output>,
    ZlibDecoder<Output>,
    DeflateDecoder<Output>,
    DecompressorWriter<Output>,
    zstd::stream::write::Decoder<'static, Output>
);

/// A buffer that fails once more than `room` bytes in all have been written to it.
struct Output {
    bytes: Vec<u8>,
    room: usize,
}

impl Write for Output {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.room = self.room.checked_sub(data.len()).ok_or(io::ErrorKind::StorageFull)?;
        self.bytes.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
