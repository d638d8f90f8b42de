//! A caller's request, kept in a form from which each attempt is made.

use std::any::Any;
use std::future::poll_fn;
use std::net::IpAddr;
use std::rc::Weak;
use std::task::{Poll, ready};
use std::time::Duration;

use ampfuse_http::internal::{Rules, is_grpc};
use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Extensions, Method, Request, Uri, Version};
use http_body::Body;
use http_body_util::{BodyExt, Limited};
use url::{Url, form_urlencoded};

use super::answer::AnswerFormat;
use super::gateway::{self, Mount};
use super::headers::{self, Hop};
use super::replay_buffer::MAX_REPLAYED;
use super::{AttemptBody, ReplayBody, credentials};
use crate::error::{ErrorKind, ProxyError};
use crate::net::clock::Alarm;

/// A request that has passed more sidecars than this is going round in a circle.
const MAX_SIDECARS: usize = 10;
const DISCARD_WITHIN: Duration = Duration::from_secs(5);

/// How a request named its upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    /// By the first segment of its path.
    Gateway,
    OwnPort,
    /// By its own URL, with us as a forward proxy.
    Forward,
    /// By its own URL, inside a TLS connection that we ended. Its caller takes us for the origin.
    Intercepted,
}

pub struct ProxyRequest {
    pub method: Method,
    pub uri: Uri,
    pub version: Version,
    pub headers: HeaderMap,
    pub body: Option<ReplayBody>,
    /// Where hyper keeps the letter case of the headers' names, if the server asked it to.
    pub extensions: Extensions,
    /// Anything that lives exactly as long as the caller's connection, and so stands for it.
    pub caller: Weak<dyn Any>,
    /// Whether some upstream may have acted on it.
    pub was_sent: bool,
    /// The identity of the destination of its latest attempt, and the address there, which a retry avoids.
    pub last_destination: usize,
    pub last_address: Option<IpAddr>,
    /// The length of the part of its path that names the upstream.
    pub prefix: usize,
    pub addressing: Addressing,
    /// Whether its method and headers would let it be sent twice. If not, its body needs no copy for that.
    pub may_be_repeated: bool,
    /// The path at which the gateway serves the fallback that it now goes to, if that is on another origin.
    fallback_prefix: Option<Box<str>>,
    hop: Hop,
    expects_continue: bool,
}

impl ProxyRequest {
    pub fn new(request: Request<impl Body<Data = Bytes> + Unpin + 'static>) -> Self {
        let (http::request::Parts { method, uri, version, headers, extensions, .. }, body) = request.into_parts();
        let body = (!body.is_end_stream()).then(|| ReplayBody::new(body));
        Self {
            method,
            uri,
            version,
            headers,
            body,
            extensions,
            caller: Weak::<()>::new(),
            was_sent: false,
            last_destination: 0,
            last_address: None,
            prefix: 0,
            addressing: Addressing::Forward,
            may_be_repeated: true,
            fallback_prefix: None,
            hop: Hop::default(),
            expects_continue: false,
        }
    }

    /// Removes the headers that were meant for us alone, and checks what they said.
    pub fn leave_hop(&mut self) -> Result<(), ProxyError> {
        let headers = &mut self.headers;
        self.hop = headers::leave_hop(headers, self.version);
        if self.version == Version::HTTP_2 {
            headers::join_cookies(headers);
        }
        // hyper meets the expectation when the body is first read, which is after the breaker has admitted the call.
        // The header still goes on to the upstream, since a signature may cover it.
        self.expects_continue = self.body.is_some() && headers.contains_key(header::EXPECT);
        if self.hop.has_unknown_coding {
            return Err(ErrorKind::Unsupported.because("The only transfer coding that we take is chunked"));
        }
        Ok(())
    }

    /// Applies the rules that depend on its [`Addressing`], once that is known.
    pub fn prepare_for_upstream(&mut self) -> Result<(), ProxyError> {
        headers::add_loop_marker(&mut self.headers, self.version, self.addressing);
        // Both of these checks need a repeated field, and most requests have none.
        if self.headers.len() > self.headers.keys_len() {
            if headers::sidecars_passed(&self.headers) > MAX_SIDECARS {
                return Err(ErrorKind::Looping.because(format_args!("The request has passed {MAX_SIDECARS} sidecars")));
            }
            if self.headers.get_all(header::HOST).iter().count() > 1 {
                return Err(ErrorKind::BadRequest.because("The request has more than one Host"));
            }
        }
        if matches!(self.addressing, Addressing::Gateway | Addressing::OwnPort) {
            if self.climbs_out() {
                return Err(ErrorKind::BadRequest.because("The path climbs out of the upstream's url by a .. segment"));
            }
            gateway::restore_cookie_names(&mut self.headers);
        }
        Ok(())
    }

    /// Whether its path, appended to a `url`, would lead outside that `url`.
    pub fn climbs_out(&self) -> bool {
        gateway::climbs_out(self.upstream_path())
    }

    /// Removes every header and query parameter that looks like a credential.
    pub fn strip_credentials(&mut self) {
        credentials::strip_credential_headers(&mut self.headers);
        let Some(query) = self.uri.query() else { return };
        let query = credentials::strip_credential_parameters(query).map(|query| format!("?{query}"));
        let mut parts = self.uri.clone().into_parts();
        parts.path_and_query = format!("{}{}", self.uri.path(), query.unwrap_or_default()).try_into().ok();
        self.uri = Uri::from_parts(parts).expect("a URI stays valid when it loses parameters");
    }

    /// Readies it for the fallback `upstream` on another origin, which must share no secret with the first upstream.
    pub fn leave_origin(&mut self, upstream: &str) {
        self.strip_credentials();
        self.fallback_prefix = Some(format!("/{upstream}").into());
    }

    /// How its caller reaches `url`, which is that of the upstream that has answered. `None` if it uses the real URLs.
    pub(super) fn mount<'a>(&'a self, url: &'a Url) -> Option<Mount<'a>> {
        let prefix = &self.uri.path()[..self.prefix];
        let cookie_prefix = match (self.addressing, self.fallback_prefix.as_deref()) {
            (Addressing::Gateway, Some(prefix)) => Some(prefix),
            (Addressing::Gateway | Addressing::OwnPort, None) => Some(prefix),
            (_, Some(_)) => None,
            (_, None) => return None,
        };
        let host = || self.headers.get(header::HOST)?.to_str().ok();
        let authority = self.uri.authority().map(|authority| authority.as_str()).or_else(host);
        // An absolute URL would be written with `http`, which an intercepted caller must not be sent to.
        let authority = authority.filter(|_| self.addressing != Addressing::Intercepted);
        Some(Mount { url, prefix, cookie_prefix, authority, rest: self.upstream_path() })
    }

    /// About what its head would take in HTTP/1.
    pub fn head_size(&self) -> usize {
        let fields = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
        fields.sum::<usize>() + self.uri.path_and_query().map_or(0, |target| target.as_str().len())
    }

    pub fn is_websocket(&self) -> bool {
        self.hop.is_websocket
    }

    /// The part of its path that is for the upstream.
    pub fn upstream_path(&self) -> &str {
        &self.uri.path()[self.prefix..]
    }

    pub fn query_pairs(&self) -> form_urlencoded::Parse<'_> {
        form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes())
    }

    pub fn is_grpc(&self) -> bool {
        is_grpc(&self.headers)
    }

    pub fn answer_format<'a>(&self) -> AnswerFormat<'a> {
        if self.is_grpc() { AnswerFormat::Grpc } else { AnswerFormat::Plain }
    }

    /// Whether it may go out once more, as a retry or to a fallback.
    pub fn may_send_again(&self, rules: &Rules) -> bool {
        let is_repeatable = |body: Option<&[u8]>| rules.is_repeatable(&self.method, &self.uri, &self.headers, body);
        self.can_replay() && (!self.was_sent || self.with_whole_body(is_repeatable))
    }

    /// Whether it may be sent again after it met a connection that had just closed.
    pub fn is_harmless_twice(&self, rules: &Rules) -> bool {
        self.with_whole_body(|body| rules.is_harmless_twice(&self.method, &self.uri, &self.headers, body))
    }

    /// Reads its body before any attempt, as far as the buffer takes it. Nothing is lost of a body that is larger.
    pub async fn read_body_ahead(&self, idle_timeout: Option<Duration>) -> Result<(), ProxyError> {
        let Some(body) = &self.body else { return Ok(()) };
        let mut alarm = Alarm::default();
        poll_fn(|cx| {
            if let Poll::Ready(result) = body.poll_read_ahead(cx) {
                return Poll::Ready(result);
            }
            ready!(alarm.poll(cx, || Some(idle_timeout?.saturating_sub(body.silence()?))));
            Poll::Ready(Err(ProxyError::caller_silent(idle_timeout.unwrap_or_default())))
        })
        .await
    }

    /// Shows `ask` the whole body, which is empty if there is none, or `None` unless all of it is in the buffer.
    pub fn with_whole_body<T>(&self, ask: impl FnOnce(Option<&[u8]>) -> T) -> T {
        match &self.body {
            Some(body) => body.inspect(ask),
            None => ask(Some(&[])),
        }
    }

    pub fn can_replay(&self) -> bool {
        self.body.as_ref().is_none_or(ReplayBody::can_replay)
    }

    /// The method, headers and body for one attempt. Its URI and `Host` are left for the client to set.
    pub fn for_attempt(&mut self, is_http2: bool) -> Request<AttemptBody> {
        // The attempt gets the original and we keep the copy, since hyper reuses the map's spare room for the answer.
        let copy = self.headers.clone();
        let mut headers = std::mem::replace(&mut self.headers, copy);
        // HTTP/2 can turn any request away unprocessed, and it is then sent again.
        let body =
            self.body.as_ref().map(|body| body.for_attempt(is_http2 || self.may_be_repeated)).unwrap_or_default();
        if self.hop.takes_trailers {
            headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        if !is_http2 {
            self.frame_for_http1(&mut headers, &body);
        }
        let mut request = Request::new(body);
        *request.method_mut() = self.method.clone();
        *request.headers_mut() = headers;
        request
    }

    fn frame_for_http1(&self, headers: &mut HeaderMap, body: &AttemptBody) {
        // Left to itself, hyper would drop the body of a GET whose length it does not know.
        if body.size_hint().exact().is_none() {
            headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        } else if self.body.is_none() && matches!(self.method, Method::POST | Method::PUT | Method::PATCH) {
            headers.insert(header::CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        if self.hop.takes_trailers {
            headers.append(header::CONNECTION, HeaderValue::from_static("TE"));
        }
        if self.hop.is_websocket {
            headers::add_websocket_upgrade(headers);
        }
    }

    /// Reads the rest of a body that no upstream wants, if that is little. Says whether the connection can go on.
    pub fn discard_body(&self) -> bool {
        let Some(body) = self.body.as_ref().filter(|body| !body.has_ended()) else { return true };
        let is_withheld = self.expects_continue && !body.was_asked_for();
        if is_withheld || !body.can_replay() || body.length() > Some(MAX_REPLAYED as u64) {
            return false;
        }
        let mut rest = Limited::new(body.for_attempt(false), MAX_REPLAYED);
        let discard = async move { while let Some(Ok(_)) = rest.frame().await {} };
        tokio::task::spawn_local(tokio::time::timeout(DISCARD_WITHIN, discard));
        true
    }
}
