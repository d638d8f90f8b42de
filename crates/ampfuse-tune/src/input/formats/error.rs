//! Why a line cannot be read.

use std::fmt;

use crate::call::Micros;
use crate::words;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ParseError {
    TooLong,
    /// It is not what this says.
    Shape(&'static str),
    Json(String),
    /// A quoted cell goes on in the next line.
    OpenQuote,
    /// A sentence that names the columns and their flags.
    Missing(String),
    Time(String),
    Status(String),
    Duration(String),
    /// A number that is a thousand times larger in one country than in another.
    Ambiguous(String),
    LongName,
    Late {
        behind: Micros,
        line: u64,
    },
    BeyondBuffer,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLong => f.write_str("it is over 1 MiB long"),
            Self::Shape(wanted) => write!(f, "it is not {wanted}"),
            Self::Json(cause) => write!(f, "it is not one whole JSON object ({cause})"),
            Self::OpenQuote => f.write_str("a quoted cell never ends"),
            Self::Missing(sentence) => f.write_str(sentence),
            Self::Time(text) => write!(
                f,
                "the time {text} is not RFC 3339 (2024-05-01T12:00:00Z), or Unix seconds or milliseconds, \
                 from 1970 to 2500"
            ),
            Self::Status(text) => write!(f, "the status {text} is not an HTTP status, or 0 for no answer"),
            Self::Duration(text) => write!(f, "the duration {text} is not a number, 0 or more"),
            Self::Ambiguous(text) => {
                write!(f, "the duration {text} may have decimals or thousands; save it with no thousands separator")
            }
            Self::LongName => f.write_str("the name of its upstream, endpoint or part is over 512 bytes long"),
            Self::Late { behind, line } => write!(
                f,
                "it is {} older than line {line}, and only lines up to 10 minutes out of order are put in order; \
                 sort the log by time, oldest first",
                words::span(*behind)
            ),
            Self::BeyondBuffer => f.write_str("it is over 2 million lines out of order; sort the log by time"),
        }
    }
}
