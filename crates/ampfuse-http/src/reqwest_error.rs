//! Which of reqwest's errors are the upstream's fault.

use std::error::Error;
use std::io::{self, ErrorKind};

use ampfuse::{Outcome, Verdict};

use crate::blame::{cause, causes, is_local};

/// What an error in sending a request says of the upstream.
pub(crate) fn judge(error: &reqwest::Error, is_large_upload: bool) -> Verdict {
    let is_ours = error.is_builder() || error.is_redirect() || is_local(error) || causes(error).any(is_broken_upload);
    if is_ours || (is_large_upload && may_hide_an_answer(error)) {
        Outcome::Ignored.into()
    } else if error.is_timeout() {
        Outcome::Timeout.into()
    } else {
        Outcome::Failure.because(causes(error).last().unwrap_or(error).to_string())
    }
}

/// Whether a body of this length, or of an unknown one, may still be being written when its answer arrives.
pub(crate) fn is_large_upload(length: Option<usize>) -> bool {
    length.is_none_or(|length| length > 16 << 10)
}

/// Whether a connection that had been made was closed, was reset, or did not answer a ping.
pub(crate) fn is_dead_connection(error: &reqwest::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    let is_dead = |error: &(dyn Error + 'static)| {
        let kind = error.downcast_ref().map(io::Error::kind);
        error.downcast_ref().is_some_and(|error: &hyper::Error| error.is_incomplete_message() || error.is_timeout())
            || matches!(kind, Some(BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof))
    };
    !error.is_connect() && causes(error).any(is_dead)
}

fn is_broken_upload(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref().is_some_and(reqwest::Error::is_body)
}

/// A server that rejects an upload answers and closes. If our next write fails, hyper gives up with the answer unread.
fn may_hide_an_answer(error: &reqwest::Error) -> bool {
    // hyper has no method that tells a failed write from a failed read.
    is_dead_connection(error) && cause::<hyper::Error>(error).is_some_and(|it| it.to_string().contains("writing"))
}
