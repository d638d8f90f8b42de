//! A request as it stands after the redirects so far, with no credential that was meant for another origin.

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use reqwest::{RequestBuilder, Url};

use super::Request;
use crate::credential::is_credential;

pub(super) struct Hop {
    pub url: Url,
    method: Method,
    headers: HeaderMap,
    body: Bytes,
    /// Those of the client's default headers that are credentials.
    default_credentials: Vec<HeaderName>,
    has_left_origin: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Credentials {
    None,
    /// reqwest leaves these out of a hop that changes the origin, but puts them back for the hop after it.
    Standard,
    /// reqwest does not know these, such as `X-Api-Key`, and takes them everywhere.
    Custom,
}

impl Hop {
    pub fn first(request: &Request, url: &Url, default_credentials: &[HeaderName]) -> Self {
        let (method, mut headers, body) = (request.method().clone(), request.headers().clone(), request.body().clone());
        // Many servers refuse a POST that does not state its length, even when that is zero.
        if body.is_empty() && matches!(method, Method::POST | Method::PUT | Method::PATCH) {
            headers.insert(header::CONTENT_LENGTH, 0.into());
        }
        let default_credentials = default_credentials.to_vec();
        Self { url: url.clone(), method, headers, body, default_credentials, has_left_origin: false }
    }

    pub fn to_request(&self, http: &reqwest::Client) -> RequestBuilder {
        http.request(self.method.clone(), self.url.clone()).headers(self.headers.clone()).body(self.body.clone())
    }

    /// The credentials that reqwest will hold if it is given this hop to send.
    pub fn credentials(&self) -> Credentials {
        let is_standard = |name| [header::AUTHORIZATION, header::COOKIE, header::PROXY_AUTHORIZATION].contains(name);
        let names = || self.headers.keys().chain(&self.default_credentials).filter(|name| is_credential(name.as_str()));
        if self.has_left_origin {
            Credentials::None
        } else if !names().all(is_standard) {
            Credentials::Custom
        } else if names().next().is_some() || self.url.authority().contains('@') {
            Credentials::Standard
        } else {
            Credentials::None
        }
    }

    /// Whether reqwest, which holds `credentials`, would take them to another origin if it went on to `next`.
    pub fn would_leak(&self, credentials: Credentials, next: &Url) -> bool {
        match credentials {
            Credentials::None => false,
            Credentials::Standard => self.has_left_origin,
            Credentials::Custom => self.leaves_origin_for(next),
        }
    }

    /// Changes the request as a redirect with this status asks (RFC 9110, 15.4).
    pub fn redirect(&mut self, status: StatusCode, next: Url) {
        let becomes_get = match status {
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => self.method == Method::POST,
            status => status == StatusCode::SEE_OTHER && self.method != Method::HEAD,
        };
        if becomes_get {
            (self.method, self.body) = (Method::GET, Bytes::new());
            self.remove_headers(|name| name.starts_with("content-") || name == "transfer-encoding");
        }
        if self.leaves_origin_for(&next) {
            self.has_left_origin = true;
            self.remove_headers(|name| is_credential(name) || name == "host");
            // A request cannot remove a default header, but it can override it.
            self.headers.extend(self.default_credentials.drain(..).map(|name| (name, HeaderValue::from_static(""))));
        }
        self.url = next;
    }

    fn leaves_origin_for(&self, next: &Url) -> bool {
        !self.has_left_origin && next.origin() != self.url.origin()
    }

    fn remove_headers(&mut self, is_unwanted: impl Fn(&str) -> bool) {
        for name in self.headers.keys().filter(|name| is_unwanted(name.as_str())).cloned().collect::<Vec<_>>() {
            self.headers.remove(name);
        }
    }
}

/// The names of the credentials among a client's default headers, which reqwest shows only in its `Debug` form.
pub(super) fn default_credentials(http: &reqwest::Client) -> Vec<HeaderName> {
    let text = format!("{http:?}");
    let headers = text.split_once("default_headers: ").map_or("", |(_, headers)| headers);
    let names = headers.match_indices("\": ").filter_map(|(end, _)| headers[..end].rsplit('"').next());
    names.filter(|name| is_credential(name)).filter_map(|name| name.parse().ok()).collect()
}
