//! Which of reqwest's errors are the upstream's fault.

use std::error::Error;
use std::{io, iter};

use ampfuse::{Outcome, Verdict};

/// `ENFILE` and `EMFILE`, which have these numbers on every Unix.
const OUT_OF_DESCRIPTORS: [i32; 2] = [23, 24];

/// What an error in sending a request says of the upstream.
pub(crate) fn judge(error: &reqwest::Error) -> Verdict {
    if error.is_builder() || error.is_redirect() || chain(error).any(is_our_own) {
        Outcome::Ignored.into()
    } else if error.is_timeout() {
        Outcome::Timeout.into()
    } else {
        Outcome::Failure.because(chain(error).last().unwrap_or(error).to_string())
    }
}

/// An error and its sources, outermost first.
pub(crate) fn chain(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    iter::successors(Some::<&(dyn Error + 'static)>(error), |&error| error.source())
}

fn is_our_own(error: &(dyn Error + 'static)) -> bool {
    let is_broken_upload = error.downcast_ref().is_some_and(reqwest::Error::is_body);
    let code = error.downcast_ref().and_then(io::Error::raw_os_error);
    is_broken_upload || (cfg!(unix) && code.is_some_and(|code| OUT_OF_DESCRIPTORS.contains(&code)))
}
