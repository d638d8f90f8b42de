//! Reads the bodies that can report a failure under a good status: event streams and GraphQL responses.

use std::borrow::Cow;
use std::sync::Arc;

use http::header::CONTENT_ENCODING;

use super::blocks::Blocks;
#[cfg(feature = "sidecar")]
use super::decompress::Decompressor;
use super::event_stream::EventScanner;
use super::{MAX_INSPECTED, ResponseHead, graphql};
use crate::headers::media_type;

/// A compressed event stream is inspected only this far, since a few bytes can expand without bound.
const MAX_DECOMPRESSED_EVENTS: usize = 4 * MAX_INSPECTED;

#[derive(Debug)]
pub(super) struct Inspector {
    format: Format,
    /// `None` if the body is not compressed.
    decompressor: Option<Decompressor>,
}

#[derive(Debug)]
enum Format {
    Events(EventScanner),
    /// The body is kept as it came, and is decompressed only once it is whole.
    Graphql {
        codes: Arc<[String]>,
        body: Blocks,
    },
}

pub(super) enum Inspection {
    Clean,
    Failed(Cow<'static, str>),
    /// The body is too long, or its compression is corrupt.
    Unreadable,
}

impl Inspector {
    /// `None` if there is nothing to look for in this answer, or no way to read it.
    #[inline]
    pub fn new(head: ResponseHead<'_>, graphql_codes: Option<&Arc<[String]>>) -> Option<Box<Self>> {
        let media_type = media_type(head.headers);
        // Under a status such as 400, an error event only describes the caller's mistake.
        let is_event_stream = media_type.eq_ignore_ascii_case(b"text/event-stream") && head.status.is_success();
        let (format, limit) = if is_event_stream {
            (Format::Events(EventScanner::default()), MAX_DECOMPRESSED_EVENTS)
        } else {
            let fits = head.length.is_none_or(|length| length <= MAX_INSPECTED as u64);
            let codes = graphql_codes.filter(|codes| !codes.is_empty() && fits && is_json(media_type))?;
            (Format::Graphql { codes: codes.clone(), body: Blocks::default() }, MAX_INSPECTED)
        };
        let decompressor = match head.headers.get(CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase()) {
            Some(name) if !matches!(&name[..], b"" | b"identity") => Some(Decompressor::new(&name, limit)?),
            _ => None,
        };
        Some(Box::new(Self { format, decompressor }))
    }

    pub fn push(&mut self, data: &[u8], is_last: bool) -> Inspection {
        match &mut self.format {
            Format::Events(scanner) => match decompress(&mut self.decompressor, data) {
                Some(text) if scanner.push(&text) || (is_last && scanner.finish()) => {
                    Inspection::Failed("an error event".into())
                }
                Some(_) => Inspection::Clean,
                None => Inspection::Unreadable,
            },
            Format::Graphql { body, .. } if body.len() + data.len() > MAX_INSPECTED => Inspection::Unreadable,
            Format::Graphql { codes, body } => {
                if !is_last {
                    body.push(data);
                    return Inspection::Clean;
                }
                let whole = body.join(data);
                let text = decompress(&mut self.decompressor, &whole);
                let code = text.and_then(|text| graphql::failure_code(&text, codes));
                code.map_or(Inspection::Clean, |code| Inspection::Failed(format!("GraphQL error {code}").into()))
            }
        }
    }

    pub fn buffered(&self) -> usize {
        let kept = match &self.format {
            Format::Events(scanner) => scanner.buffered(),
            Format::Graphql { body, .. } => body.capacity(),
        };
        kept + self.decompressor.as_ref().map_or(0, Decompressor::buffered)
    }

    pub fn is_graphql(&self) -> bool {
        matches!(self.format, Format::Graphql { .. })
    }
}

fn decompress<'a>(decompressor: &mut Option<Decompressor>, data: &'a [u8]) -> Option<Cow<'a, [u8]>> {
    decompressor.as_mut().map_or(Some(data.into()), |decompressor| decompressor.push(data).map(Cow::Owned))
}

fn is_json(media_type: &[u8]) -> bool {
    matches!(media_type.last_chunk::<5>(), Some([b'/' | b'+', name @ ..]) if name.eq_ignore_ascii_case(b"json"))
}

/// The library links no decompressors. An HTTP client that asks for compression undoes it before we see the body.
#[cfg(not(feature = "sidecar"))]
#[derive(Debug)]
enum Decompressor {}

#[cfg(not(feature = "sidecar"))]
impl Decompressor {
    fn new(_encoding: &[u8], _limit: usize) -> Option<Self> {
        None
    }

    fn push(&mut self, _data: &[u8]) -> Option<Vec<u8>> {
        match *self {}
    }

    fn buffered(&self) -> usize {
        match *self {}
    }
}
