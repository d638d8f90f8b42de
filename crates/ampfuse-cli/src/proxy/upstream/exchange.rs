//! Sending a request, and waiting for the head of its answer.

use std::rc::Rc;

use http::{Response, StatusCode};
use hyper::body::Incoming;
use tokio::time::Instant;

use super::dial::{dial, in_time};
use super::link::{Birth, Link, Unanswered};
use super::pool::{Lease, Pool};
use super::switch::switch;
use super::tls::Offer;
use crate::proxy::fault::{Fault, Kind, cause};
use crate::proxy::guard::is_harmless_twice;
use crate::proxy::message::{Form, Outbound, Source, Upload};
use crate::proxy::route::Target;
use crate::proxy::tunnel::End;
use crate::proxy::worker::Worker;

/// Sendings of one attempt: on a pooled connection, on a new one, and once more if HTTP/2 turns that away unread.
const MAX_SENDINGS: u32 = 3;

/// Whether a pooled connection will do.
#[derive(Clone, Copy, Debug)]
pub enum Reuse {
    AsOf(Instant),
    /// For a probe. What other breakers left in the pool says nothing of the upstream as it is now.
    Never,
}

/// A request that the connection let down, and not the upstream, is sent again within the same attempt.
pub async fn exchange(
    worker: &Worker,
    reuse: Reuse,
    target: &Target<'_>,
    request: &mut Outbound,
) -> Result<(Response<Incoming>, Lease), Fault> {
    let (pool, mut sendings) = (worker.pools.of(&target.endpoint.origin), 0);
    let mut pooled = match reuse {
        Reuse::AsOf(now) => pool.take(now),
        Reuse::Never => {
            pool.empty();
            None
        }
    };
    loop {
        let is_reused = pooled.is_some();
        let mut lease = match pooled.take() {
            Some(lease) => lease,
            None => Box::pin(in_time(target, connect(worker, &pool, target, request))).await?,
        };
        let form = lease.link().form();
        let answer = lease.link().send(request.attempt(target, form)?);
        let was_sent_before = std::mem::replace(&mut request.was_sent, true);
        sendings += 1;

        let failure = match answer.await {
            Ok(response) => {
                lease.note_answer();
                return match &target.endpoint.origin.transport.egress {
                    Some(egress)
                        if form == Form::Proxied && response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED =>
                    {
                        Err(egress.refusal(response.status()))
                    }
                    _ => Ok((response, lease)),
                };
            }
            Err(failure) => failure,
        };
        if request.body.as_ref().is_some_and(Source::is_broken) {
            return Err(Upload::broken());
        }
        let (fault, mishap) = (Fault::of_connection(failure.error()), Mishap::of(&failure));
        if mishap != Mishap::StreamReset {
            lease.retire();
        }
        if mishap == Mishap::Unprocessed {
            request.was_sent = was_sent_before;
        }
        let is_stale = || is_reused && mishap == Mishap::Closed && fault.kind == Kind::Terminated;
        let may_resend = mishap == Mishap::Unprocessed || (is_stale() && is_harmless_twice(target.upstream, request));
        if !(may_resend && request.can_replay() && sendings < MAX_SENDINGS) {
            return Err(fault);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mishap {
    /// Never written, or declared so by HTTP/2 (RFC 9113, 8.7).
    Unprocessed,
    /// The upstream ended this one stream, on a connection that works.
    StreamReset,
    Closed,
}

impl Mishap {
    fn of(failure: &Unanswered) -> Self {
        match cause::<h2::Error>(failure.error()).filter(|error| error.is_remote()) {
            _ if failure.message().is_some() => Self::Unprocessed,
            // h2 gives a GOAWAY only to the streams above the last one that it names.
            Some(error) if error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM) => {
                Self::Unprocessed
            }
            Some(error) if error.is_reset() => Self::StreamReset,
            _ => Self::Closed,
        }
    }
}

async fn connect(worker: &Worker, pool: &Rc<Pool>, target: &Target<'_>, request: &Outbound) -> Result<Lease, Fault> {
    let turn = if pool.multiplexes.get() { Some(pool.dialling.lock().await) } else { None };
    if turn.is_some()
        && let Some(lease) = pool.take(Instant::now())
    {
        return Ok(lease);
    }
    let birth = Birth::now(target.watched.as_deref());
    let (stream, form) = dial(worker, &target.endpoint.origin, Offer::Either).await?;
    Ok(pool.adopt(Link::establish(stream, form, birth, request.is_grpc()).await?))
}

/// Sends a WebSocket's opening request on a connection of its own, which is returned if the upstream agrees.
pub async fn offer_websocket(
    worker: &Worker,
    target: &Target<'_>,
    request: &mut Outbound,
) -> Result<(Response<Incoming>, Option<End>), Fault> {
    let (stream, form) = in_time(target, dial(worker, &target.endpoint.origin, Offer::Http1)).await?;
    let opening = request.attempt(target, form)?;
    request.was_sent = true;
    let (response, upgraded) = switch(stream, opening).await?;
    Ok((response, upgraded.map(|(stream, unread)| stream.into_end(unread))))
}
