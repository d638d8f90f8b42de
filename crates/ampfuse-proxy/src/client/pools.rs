//! One worker's pools, and which of them a request belongs to.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use http::{HeaderMap, header};
use tokio::time::Instant;

use super::Origin;
use super::connection::ConnectionInfo;
use super::pool::Pool;
use crate::http::ProxyRequest;
use crate::net::Alpn;

/// Schemes that authenticate the connection and not the request. Such a connection must never carry another caller's
/// request.
const CONNECTION_SCHEMES: [&str; 4] = ["NTLM", "Negotiate", "Kerberos", "Nego2"];
/// How long after its last HTTP/1.1 connection we forget that an origin wants no HTTP/2.
const REMEMBER_HTTP1_FOR: Duration = Duration::from_secs(60 * 60);
/// Some servers, nginx among them, answer a larger head by closing the whole HTTP/2 connection, which would fail other
/// callers' calls. Over HTTP/1.1 they answer only that request, with a status that blames no upstream.
const MAX_MULTIPLEXED_HEAD: usize = 8 << 10;

#[derive(Default)]
pub struct Pools {
    by_origin: RefCell<HashMap<Origin, OriginPools>>,
    idle: Rc<Cell<usize>>,
}

struct OriginPools {
    common: Rc<Pool>,
    /// By the identity of the caller that owns them, if one does, and by the protocols that they offer.
    others: HashMap<(Option<*const ()>, Alpn), Rc<Pool>>,
    /// Set once the origin has answered `HTTP_1_1_REQUIRED`.
    http1_required_until: Option<Instant>,
}

impl Pools {
    #[inline]
    pub fn choose(&self, origin: &Origin, request: &ProxyRequest) -> Rc<Pool> {
        let signs_in = signs_in(&request.headers);
        let is_large = origin.negotiates_protocol() && request.head_size() > MAX_MULTIPLEXED_HEAD;
        match self.by_origin.borrow().get(origin) {
            Some(OriginPools { common, others, http1_required_until: None })
                if others.is_empty() && !signs_in && !is_large =>
            {
                return common.clone();
            }
            _ => {}
        }
        self.with(origin, |pools| {
            // An origin may want HTTP/1.1 for some paths only, and gRPC cannot do without HTTP/2.
            let wants_http1 = is_large || pools.http1_required_until.is_some();
            let alpn = if wants_http1 && !request.is_grpc() { Alpn::Http1 } else { Alpn::Either };
            let caller = Some(request.caller.as_ptr().cast());
            let is_private =
                signs_in || [Alpn::Either, Alpn::Http1].iter().any(|&it| pools.others.contains_key(&(caller, it)));
            let new_pool = || Pool::new(origin, alpn, is_private.then(|| request.caller.clone()), &self.idle);
            match (is_private, alpn) {
                (false, Alpn::Either) => pools.common.clone(),
                // Callers that cannot be told apart must not share.
                (true, _) if request.caller.strong_count() == 0 => new_pool(),
                _ => pools.others.entry((caller.filter(|_| is_private), alpn)).or_insert_with(new_pool).clone(),
            }
        })
    }

    pub fn require_http1(&self, origin: &Origin) {
        self.with(origin, |pools| pools.http1_required_until = Some(Instant::now() + REMEMBER_HTTP1_FOR));
    }

    pub fn sweep(&self, now: Instant, keep_warm: impl Fn(&Rc<Pool>, &ConnectionInfo)) {
        let is_kept = |pool: &Rc<Pool>| {
            pool.sweep(now, &keep_warm);
            !pool.is_unused() && pool.owner.as_ref().is_none_or(|owner| owner.strong_count() > 0)
        };
        self.by_origin.borrow_mut().retain(|_, OriginPools { common, others, http1_required_until }| {
            others.retain(|_, pool| is_kept(pool));
            if http1_required_until.is_some() && others.contains_key(&(None, Alpn::Http1)) {
                *http1_required_until = Some(now + REMEMBER_HTTP1_FOR);
            }
            http1_required_until.take_if(|until| now >= *until);
            is_kept(common) || !others.is_empty() || http1_required_until.is_some()
        });
    }

    pub fn close_idle(&self) {
        let by_origin = self.by_origin.borrow();
        let all = by_origin.values().flat_map(|pools| pools.others.values().chain([&pools.common]));
        all.for_each(|pool| pool.close_idle("the sidecar is out of descriptors"));
    }

    fn with<T>(&self, origin: &Origin, act: impl FnOnce(&mut OriginPools) -> T) -> T {
        let mut by_origin = self.by_origin.borrow_mut();
        if let Some(pools) = by_origin.get_mut(origin) {
            return act(pools);
        }
        let common = Pool::new(origin, Alpn::Either, None, &self.idle);
        let pools = OriginPools { common, others: HashMap::default(), http1_required_until: None };
        act(by_origin.entry(origin.clone()).or_insert(pools))
    }
}

#[inline]
fn signs_in(headers: &HeaderMap) -> bool {
    headers.get_all(header::AUTHORIZATION).iter().any(|value| {
        let scheme = value.as_bytes().split(u8::is_ascii_whitespace).next().unwrap_or_default();
        CONNECTION_SCHEMES.iter().any(|known| scheme.eq_ignore_ascii_case(known.as_bytes()))
    })
}
