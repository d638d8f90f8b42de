//! Sending a request, and waiting for the head of its answer.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use http::{Response, StatusCode};
use tokio::time::Instant;
use tracing::debug;

use super::addresses::{AddressOrder, Trial};
use super::body::IncomingBody;
use super::connection::{Connection, DialSettings, Requirements, SendError, SendErrorKind};
use super::destination::RequestForm;
use super::dial::limit_and_log;
use super::pool::Pooled;
use super::upgrade::upgrade;
use super::{Client, Destination, SendOptions, UpstreamBody, http1};
use crate::error::{ErrorKind, ProxyError};
use crate::http::{AttemptBody, ProxyRequest, ReplayBody};
use crate::net::{Alpn, Stream};

/// The sends of one attempt: on a pooled connection, on a new one, and once more if HTTP/2 turns that away unread.
const MAX_SENDS: u32 = 3;
/// An HTTP/2 connection that refuses a request twice is retired, unless it is younger than this. An overloaded upstream
/// refuses on every connection, and more handshakes would only add to its load.
const MIN_AGE_TO_RETIRE: Duration = Duration::from_secs(5);

impl Client {
    /// A request that fails because of its connection, and not the upstream, is sent again within the same attempt.
    pub async fn send(
        self: &Rc<Self>,
        destination: &Destination,
        request: &mut ProxyRequest,
        options: &SendOptions<'_>,
    ) -> Result<Response<UpstreamBody>, ProxyError> {
        let mut needs = Requirements {
            connected_since: options.connected_since,
            order: address_order(destination, request, options),
            has_body: request.body.is_some(),
            needs_unused: false,
        };
        let (mut now, mut sends) = (options.now, 0);
        loop {
            let pool = self.pools.choose(&destination.origin, request);
            let mut pooled = match pool.take(now, &needs) {
                Some(pooled) => pooled,
                None => {
                    let (connect_timeout, history) = (options.connect_timeout, destination.history.clone());
                    Box::pin(self.wait_for_connection(&pool, &needs, DialSettings { connect_timeout, history })).await?
                }
            };
            let connection = pooled.connection();
            self.replace_if_due(&pool, connection.info(), now);
            let is_first_use = connection.info().last_used.replace(Some(now)).is_none();
            let trial = note_address(destination, request, &needs.order, connection.info().address(), is_first_use);

            let host = pool.local_copy(&destination.host);
            let answer = connection.send(destination.address(request, connection.form(), host)?);
            let was_sent_before = std::mem::replace(&mut request.was_sent, true);
            sends += 1;
            let SendError { error, kind } = match answer.await {
                Ok(response) => {
                    // An answer that closes its connection names no limit, and must not erase that of the others.
                    if is_first_use && let Some(limit) = http1::idle_limit(response.headers()) {
                        pool.idle_limit.set(Some(limit));
                    }
                    return accept(response, pooled, request, trial, options);
                }
                Err(failure) => failure,
            };

            if request.body.as_ref().is_some_and(ReplayBody::is_broken) {
                return Err(AttemptBody::broken());
            }
            if kind.is_unprocessed() {
                request.was_sent = was_sent_before;
            }
            now = Instant::now();
            let is_http1 = matches!(pooled.connection(), Connection::Http1(_));
            let age = now - pooled.connection().info().established;
            match kind {
                SendErrorKind::Unsent | SendErrorKind::Closed if is_http1 => needs.needs_unused = true,
                SendErrorKind::Closed => needs.connected_since = needs.connected_since.max(Some(options.now)),
                SendErrorKind::Refused if sends > 1 && age > MIN_AGE_TO_RETIRE => pooled.retire("it refuses streams"),
                SendErrorKind::Http1Required => self.pools.require_http1(&destination.origin),
                _ => {}
            }
            let was_stale = !pooled.is_new && kind == SendErrorKind::Closed && error.kind == ErrorKind::Terminated;
            let is_safe = kind.is_unprocessed() || (was_stale && request.is_harmless_twice(options.rules));
            if !(is_safe && request.can_replay() && sends < MAX_SENDS) {
                return Err(error);
            }
            debug!(origin = destination.origin.name(), "Sending the request again: {error}.");
        }
    }

    /// Sends a WebSocket's opening request on a connection of its own, which is returned if the upstream agrees.
    pub async fn open_websocket(
        &self,
        destination: &Destination,
        request: &mut ProxyRequest,
        options: &SendOptions<'_>,
    ) -> Result<(Response<UpstreamBody>, Option<Stream>), ProxyError> {
        let (origin, order, mut peer) = (&destination.origin, address_order(destination, request, options), None);
        let dialled =
            limit_and_log(origin, options.connect_timeout, self.dial(origin, Alpn::Http1, &order, &mut peer)).await;
        let trial = note_address(destination, request, &order, peer.map(|peer| peer.address), true);
        let (stream, form) = dialled?;
        let opening = destination.address(request, &form, destination.host.clone())?;
        request.was_sent = true;
        let (response, upgraded) = upgrade(stream, opening, origin.transport.keeps_header_case()).await?;
        let response = response.map(IncomingBody::Http1);
        Ok((UpstreamBody::wrap(response, None, request.body.clone(), trial, options.idle_timeout), upgraded))
    }
}

#[inline]
fn accept(
    response: Response<IncomingBody>,
    mut pooled: Pooled,
    request: &ProxyRequest,
    trial: Option<Box<Trial>>,
    options: &SendOptions<'_>,
) -> Result<Response<UpstreamBody>, ProxyError> {
    match pooled.connection().form() {
        RequestForm::Proxied(egress) if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
            Err(egress.refusal(response.status()))
        }
        _ => Ok(UpstreamBody::wrap(response, Some(pooled), request.body.clone(), trial, options.idle_timeout)),
    }
}

/// A second attempt at the same destination is a retry.
#[inline]
fn address_order(destination: &Destination, request: &mut ProxyRequest, options: &SendOptions<'_>) -> AddressOrder {
    let identity = std::ptr::from_ref(destination).addr();
    let is_retry = std::mem::replace(&mut request.last_destination, identity) == identity;
    let failed = request.last_address.take().filter(|_| is_retry);
    let Some(history) = &destination.history else {
        return failed.map_or(AddressOrder::Any, |address| AddressOrder::Avoiding(vec![address]));
    };
    failed.into_iter().for_each(|address| history.note_use(address));
    match options.connected_since.filter(|_| options.is_probe) {
        Some(outage) => history.order_for_probe(outage),
        None if is_retry => history.order_for_retry(),
        None => history.usual_order(),
    }
}

/// Records where a request is going, and returns its trial if it is one.
#[inline]
fn note_address(
    destination: &Destination,
    request: &mut ProxyRequest,
    order: &AddressOrder,
    address: Option<IpAddr>,
    is_first_use: bool,
) -> Option<Box<Trial>> {
    request.last_address = address;
    let (history, address) = destination.history.as_ref().zip(address).filter(|_| is_first_use || order.is_trial())?;
    history.note_use(address);
    order.is_trial().then(|| Trial { history: history.clone(), address }.into())
}
