//! A caller's request, kept in a form from which each attempt is made.

use std::time::Duration;

use http::header::{self, HeaderMap, HeaderValue};
use http::uri::PathAndQuery;
use http::{Method, Request, Uri, Version};
use http_body::Body;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;

use super::fields::{self, Hop, PSEUDONYM};
use super::{MAX_KEPT, Source, Upload};
use crate::proxy::answer::Dialect;
use crate::proxy::fault::{Fault, Kind};
use crate::proxy::route::Target;

/// A request that has passed more sidecars than this is going round in a circle.
const MAX_SIDECARS: usize = 10;
const DISCARD_WITHIN: Duration = Duration::from_secs(5);

pub struct Outbound {
    pub method: Method,
    pub uri: Uri,
    pub version: Version,
    pub headers: HeaderMap,
    pub body: Option<Source>,
    /// Whether some upstream may have acted on it.
    pub was_sent: bool,
    hop: Hop,
    expects_continue: bool,
}

/// How the next hop wants a request written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Http1,
    /// HTTP/1 to an egress proxy, which needs the whole URL.
    Proxied,
    Http2,
}

impl Outbound {
    pub fn new(request: Request<Incoming>) -> Self {
        let (http::request::Parts { method, uri, version, headers, .. }, body) = request.into_parts();
        let body = (!body.is_end_stream()).then(|| Source::new(body));
        Self { method, uri, version, headers, body, was_sent: false, hop: Hop::default(), expects_continue: false }
    }

    /// Takes off what was meant for us alone.
    pub fn leave_hop(&mut self) -> Result<(), Fault> {
        let headers = &mut self.headers;
        self.hop = fields::leave_hop(headers, self.version);
        if self.version == Version::HTTP_2 {
            fields::join_cookies(headers);
        }
        // hyper meets the expectation when the body is first read, which is after the breaker has admitted the call.
        self.expects_continue = self.body.is_some() && headers.remove(header::EXPECT).is_some();
        if self.hop.has_unknown_coding {
            return Err(Kind::Unsupported.because("The only transfer coding that we take is chunked"));
        }
        // Only a repeated field can be the sign of either of these.
        if headers.len() > headers.keys_len() {
            let hops = headers.get_all(header::VIA).iter().flat_map(fields::list);
            if hops.filter(|hop| hop.ends_with(PSEUDONYM.as_bytes())).count() > MAX_SIDECARS {
                return Err(Kind::Looping.because(format_args!("The request has passed {MAX_SIDECARS} sidecars")));
            }
            if headers.get_all(header::HOST).iter().count() > 1 {
                return Err(Kind::BadRequest.because("The request has more than one Host"));
            }
        }
        Ok(())
    }

    pub fn is_websocket(&self) -> bool {
        self.hop.is_websocket
    }

    /// gRPC-Web does not count: its status travels in the body.
    pub fn is_grpc(&self) -> bool {
        matches!(fields::media_type(&self.headers).strip_prefix(b"application/grpc"), Some([] | [b'+', ..]))
    }

    pub fn dialect<'a>(&self) -> Dialect<'a> {
        if self.is_grpc() { Dialect::Grpc } else { Dialect::Plain }
    }

    pub fn can_replay(&self) -> bool {
        self.body.as_ref().is_none_or(Source::can_replay)
    }

    /// The request for one attempt.
    pub fn attempt(&mut self, target: &Target<'_>, form: Form) -> Result<Request<Upload>, Fault> {
        // It is the copy that stays. hyper reuses the map for the answer, and the original has the room for that.
        let (endpoint, copy) = (&*target.endpoint, self.headers.clone());
        let mut headers = std::mem::replace(&mut self.headers, copy);
        let body = self.body.as_ref().map(Source::upload).unwrap_or_default();
        if let Some(credentials) = &endpoint.credentials {
            headers.entry(header::AUTHORIZATION).or_insert_with(|| credentials.clone());
        }
        if self.hop.takes_trailers {
            headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        if form == Form::Http2 {
            headers.remove(header::HOST);
        } else {
            headers.insert(header::HOST, endpoint.host.clone());
            self.frame_for_http1(&mut headers, &body);
        }
        if form == Form::Proxied {
            endpoint.origin.transport.egress.iter().for_each(|egress| egress.authorize(&mut headers));
        }

        let path = PathAndQuery::try_from(endpoint.join(target.rest(&self.uri), self.uri.query()));
        let uri = path.map_err(http::Error::from).and_then(|path| match form {
            Form::Http1 => Ok(path.into()),
            _ => Uri::builder()
                .scheme(endpoint.scheme())
                .authority(endpoint.authority.clone())
                .path_and_query(path)
                .build(),
        });

        let mut request = Request::new(body);
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = uri.map_err(|error| Kind::BadRequest.because(format_args!("the URL: {error}")))?;
        *request.headers_mut() = headers;
        Ok(request)
    }

    fn frame_for_http1(&self, headers: &mut HeaderMap, body: &Upload) {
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
            fields::name_websocket(headers);
        }
    }

    /// Reads the rest of a body that no upstream wants, if that is little. Says whether the connection can go on.
    pub fn discard_body(&self) -> bool {
        let Some(body) = self.body.as_ref().filter(|body| !body.has_ended()) else { return true };
        let is_withheld = self.expects_continue && !body.was_asked_for();
        if is_withheld || !body.can_replay() || body.length() > Some(MAX_KEPT as u64) {
            return false;
        }
        let mut rest = Limited::new(body.upload(), MAX_KEPT);
        let discard = async move { while let Some(Ok(_)) = rest.frame().await {} };
        tokio::task::spawn_local(tokio::time::timeout(DISCARD_WITHIN, discard));
        true
    }
}
