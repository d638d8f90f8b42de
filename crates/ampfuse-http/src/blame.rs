//! Finding the causes of an error, and telling those that this machine's own limits caused, for which no upstream is to
//! blame.

use std::error::Error;
use std::net::SocketAddr;
use std::{io, iter};

/// Whether this process or machine has run out of descriptors, buffers or memory.
pub fn is_exhaustion(error: &io::Error) -> bool {
    #[cfg(unix)]
    if let Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS) = error.raw_os_error() {
        return true;
    }
    error.kind() == io::ErrorKind::OutOfMemory
}

/// Whether connecting to `peer` failed because no local port is free.
///
/// For an IPv6 peer the same error more often means that the machine has no IPv6 address, so it does not count.
pub fn is_out_of_ports(error: &io::Error, peer: SocketAddr) -> bool {
    error.kind() == io::ErrorKind::AddrNotAvailable && peer.is_ipv4()
}

/// An error and its causes, outermost first.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // `io::Error::source` skips the error that it wraps, and returns that error's source.
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

/// The first error of type `T` among `error` and its causes.
pub fn cause<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    causes(error).find_map(<dyn Error>::downcast_ref)
}

/// Whether an HTTP client's error was caused by any of these limits.
#[cfg(any(feature = "client", feature = "reqwest-0_13"))]
pub(crate) fn is_local(error: &(dyn Error + 'static)) -> bool {
    // hyper's connector tells the address that it dialled only in the `Debug` form of its error.
    let peer = || format!("{error:?}").split(['(', ' ', ',']).find_map(|word| word.parse().ok());
    let mut io_errors = causes(error).filter_map(<dyn Error>::downcast_ref);
    io_errors.any(|error| is_exhaustion(error) || peer().is_some_and(|peer| is_out_of_ports(error, peer)))
}
