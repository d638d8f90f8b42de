//! Cosmo's feature flags. A request with one may go to another subgraph, and its refusals are counted apart.

use ampfuse::Reason;
use http::{HeaderMap, Method, Response, header};

use super::{CallResult, ResponseBody, Sender, fallback, respond, retry};
use crate::cluster::{Target, Upstreams};
use crate::http::ProxyRequest;

/// The request's flag, if the configuration has one of that name.
#[inline]
pub(super) fn known_flag<'u>(upstreams: &'u Upstreams, request: &ProxyRequest) -> Option<&'u str> {
    let known = Some(upstreams.known_flags()).filter(|known| !known.is_empty())?;
    known.get(flag_in(&request.headers)?).map(String::as_str)
}

pub(super) async fn serve(
    sender: &impl Sender,
    upstreams: &Upstreams,
    base: Target<'_>,
    flag: &str,
    request: &mut ProxyRequest,
) -> Response<ResponseBody> {
    let swapped = base.upstream.flags.get(flag).filter(|_| request.method != Method::CONNECT);
    let mut target = swapped.and_then(|name| Target::of_url(upstreams.named(name)?)).unwrap_or(base);
    let result = retry::send(sender, &mut target, request).await;
    if let (CallResult::Refused(refusal), Some(metrics)) = (&result, target.metrics())
        && refusal.reason() == Reason::Open
    {
        metrics.short_circuit(flag);
    }
    let result = fallback::apply(sender, upstreams, &target, request, result).await;
    respond(result, &target, request)
}

fn flag_in(headers: &HeaderMap) -> Option<&str> {
    let from_cookie = || {
        let lines = headers.get_all(header::COOKIE).iter();
        let mut cookies = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        cookies.find_map(|cookie| cookie.trim_ascii().strip_prefix(b"feature_flag="))
    };
    let from_header = headers.get("x-feature-flag").map(|flag| flag.as_bytes()).filter(|flag| !flag.is_empty());
    Some(str::from_utf8(from_header.or_else(from_cookie)?).ok()?.trim_matches('"'))
}
