//! An HTTP/1 connection, which carries one call at a time.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use http::{HeaderMap, HeaderName, Request, Response};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::Instant;

use super::body::IncomingBody;
use super::connection::{ConnectionInfo, SendError, SendErrorKind};
use super::destination::RequestForm;
use super::socket::UpstreamSocket;
use crate::error::ProxyError;
use crate::http::{AttemptBody, MAX_FIELDS, MAX_HEAD};
use crate::net::Stream;

const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
/// How long before the upstream's announced close we stop using a connection, since a request takes time to get there.
const KEEP_ALIVE_MARGIN: Duration = Duration::from_secs(1);

type Driver = http1::Connection<TokioIo<UpstreamSocket>, AttemptBody>;

/// Dropping it closes the connection, whatever is still to be written.
pub struct Http1 {
    pub info: ConnectionInfo,
    pub form: RequestForm,
    /// While it is idle: when the upstream is about to close it, if it has said.
    pub idle_until: Option<Instant>,
    keeps_header_case: bool,
    state: State,
}

enum State {
    /// Only the socket, with no buffers and no task.
    Parked(Stream),
    Active(Active),
    Closed,
}

struct Active {
    sender: http1::SendRequest<AttemptBody>,
    /// Shared with the task that polls it, so that the socket can be taken back.
    driver: Rc<RefCell<Option<Driver>>>,
    task: AbortHandle,
}

impl Drop for Active {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Gives a socket to hyper.
pub fn handshake(stream: Stream, keeps_header_case: bool) -> (http1::SendRequest<AttemptBody>, Driver) {
    let mut builder = http1::Builder::new();
    // A head must fit in the buffer. A larger one would only hold more of a body that its caller is not reading.
    builder.max_header_size(MAX_HEAD).max_headers(MAX_FIELDS).max_buf_size(MAX_HEAD);
    // RFC 9112, 5.1 and 5.2: a proxy mends these in a response.
    builder.allow_spaces_after_header_name_in_responses(true).allow_obsolete_multiline_headers_in_responses(true);
    // Clients read past a field that is not valid, so the answer is passed on without it.
    builder.ignore_invalid_headers_in_responses(true);
    let handshake =
        builder.preserve_header_case(keeps_header_case).handshake(TokioIo::new(UpstreamSocket::new(stream)));
    handshake.now_or_never().and_then(Result::ok).expect("HTTP/1 has no handshake that could wait or fail")
}

impl Http1 {
    pub fn new(stream: Stream, form: RequestForm, info: ConnectionInfo, keeps_header_case: bool) -> Self {
        Self { info, form, idle_until: None, keeps_header_case, state: State::Parked(stream) }
    }

    #[inline]
    pub fn send(
        &mut self,
        request: Request<AttemptBody>,
    ) -> impl Future<Output = Result<Response<IncomingBody>, SendError>> + use<> {
        if !matches!(self.state, State::Active(_)) {
            self.activate();
        }
        let State::Active(Active { sender, .. }) = &mut self.state else { unreachable!("no pool lends a closed one") };
        sender.try_send_request(request).map(|answer| match answer {
            Ok(response) => Ok(response.map(IncomingBody::Http1)),
            Err(failure) => Err(SendError {
                error: ProxyError::of_connection(failure.error()),
                kind: if failure.message().is_some() { SendErrorKind::Unsent } else { SendErrorKind::Closed },
            }),
        })
    }

    fn activate(&mut self) {
        let State::Parked(stream) = std::mem::replace(&mut self.state, State::Closed) else { return };
        let (sender, driver) = handshake(stream, self.keeps_header_case);
        let driver = Rc::new(RefCell::new(Some(driver)));
        let polled = driver.clone();
        let task = spawn_local(poll_fn(move |cx| {
            let driver = &mut *polled.borrow_mut();
            if driver.as_mut().is_some_and(|driver| Pin::new(driver).poll(cx).is_pending()) {
                return Poll::Pending;
            }
            *driver = None;
            Poll::Ready(())
        }));
        self.state = State::Active(Active { sender, driver, task: task.abort_handle() });
    }

    /// Takes the socket of an idle connection back from hyper, which frees hyper's buffers.
    pub fn park(&mut self) {
        let State::Active(active) = &self.state else { return };
        let parts = active.driver.take().map(Driver::into_parts).filter(|parts| parts.read_buf.is_empty());
        self.state = parts.and_then(|parts| parts.io.into_inner().into_flushed()).map_or(State::Closed, State::Parked);
    }

    /// Whether its last call ended cleanly, and the upstream has neither closed it nor sent anything since.
    #[inline]
    pub fn is_ready(&mut self) -> bool {
        match &mut self.state {
            State::Active(active) => active.sender.is_ready(),
            State::Parked(stream) => {
                let mut cx = Context::from_waker(Waker::noop());
                Pin::new(stream).poll_read(&mut cx, &mut ReadBuf::new(&mut [0])).is_pending()
            }
            State::Closed => false,
        }
    }

    /// Whether a call that has its answer is still sending its body.
    #[inline]
    pub fn is_sending(&self) -> bool {
        matches!(&self.state, State::Active(Active { sender, .. }) if !sender.is_ready() && !sender.is_closed())
    }

    pub async fn sent(&mut self) {
        if let State::Active(active) = &mut self.state {
            let _ = active.sender.ready().await;
        }
    }

    /// Why an idle connection takes no more calls, if it does not.
    #[inline]
    pub fn retirement(&mut self, now: Instant) -> Option<&'static str> {
        if self.idle_until.is_some_and(|idle_until| now >= idle_until) {
            return Some("its Keep-Alive timeout is near");
        }
        self.info.retirement(now).or_else(|| (!self.is_ready()).then_some("the upstream closed it"))
    }
}

/// For how long a connection may stay idle and still be used, by an answer's `Keep-Alive: timeout=N`.
pub fn idle_limit(headers: &HeaderMap) -> Option<Duration> {
    let parameters =
        headers.get_all(KEEP_ALIVE).iter().flat_map(|value| value.to_str().unwrap_or("").split([',', ';']));
    let mut pairs = parameters.filter_map(|parameter| parameter.split_once('='));
    let (_, seconds) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case("timeout"))?;
    let timeout = Duration::from_secs(seconds.trim().trim_matches('"').parse::<u32>().ok()?.into());
    Some(timeout - KEEP_ALIVE_MARGIN.min(timeout / 2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keep_alive_timeout_is_read_with_a_margin() {
        let millis = |value: &str| {
            idle_limit(&HeaderMap::from_iter([(KEEP_ALIVE, value.parse().unwrap())])).map(|limit| limit.as_millis())
        };
        assert_eq!(["timeout=5", "max=100, Timeout = 5", "timeout=\"5\"; max=1"].map(millis), [Some(4_000); 3]);
        assert_eq!(["timeout=1", "timeout=0"].map(millis), [Some(500), Some(0)]);
        assert_eq!(["300", "max=5", "timeout=-1", "timeout=99999999999999999999"].map(millis), [None; 4]);
    }
}
