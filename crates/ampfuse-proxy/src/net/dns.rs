//! From a name to its addresses. Each dial asks afresh, and so sees a name that has moved.
//!
//! A look-up holds a thread and cannot be cancelled. So calls for one name share a look-up, and the number of look-ups
//! has a limit. No name ever waits behind another, since the wait would be charged to an upstream that is not at fault.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use ampfuse_config::parse_ip;
use ampfuse_http::internal::is_exhaustion;
use foldhash::HashMap;
use futures_util::future::{BoxFuture, FutureExt, Shared, ready};
use tokio::task::spawn_blocking;

use crate::error::{ErrorKind, ProxyError};

/// Below the 512 blocking threads of a tokio runtime, so that no look-up is queued there.
const MAX_LOOKUPS: usize = 500;
const MAX_REMEMBERED: usize = 10_000;

static SYSTEM: LazyLock<Arc<Resolver>> =
    LazyLock::new(|| Resolver::new(|name| Ok((name, 0).to_socket_addrs()?.map(|address| address.ip()).collect())));

type Answer = Result<Vec<IpAddr>, ProxyError>;
type LookUp = dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync;

/// The addresses of `host`, in the system's order.
pub async fn look_up(host: &str) -> Answer {
    match loopback_or_literal(host, 0) {
        Some(addresses) => Ok(addresses.iter().map(SocketAddr::ip).collect()),
        None => SYSTEM.resolve(host).await,
    }
}

struct Resolver {
    look_up: Box<LookUp>,
    names: Mutex<Names>,
}

#[derive(Default)]
struct Names {
    under_way: HashMap<String, Shared<BoxFuture<'static, Answer>>>,
    /// Each name's latest addresses, which are used only while hung look-ups hold every thread.
    remembered: HashMap<String, Vec<IpAddr>>,
}

impl Resolver {
    fn new(look_up: impl Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { look_up: Box::new(look_up), names: Mutex::default() })
    }

    fn resolve(self: &Arc<Self>, name: &str) -> impl Future<Output = Answer> + use<> {
        let mut names = self.names();
        if let Some(answer) = names.under_way.get(name) {
            return answer.clone().left_future();
        }
        if names.under_way.len() >= MAX_LOOKUPS {
            let no_thread = || {
                let why = format_args!("the sidecar cannot look up {name} while {MAX_LOOKUPS} other look-ups hang");
                ErrorKind::Exhausted.because(why)
            };
            return ready(names.remembered.get(name).cloned().ok_or_else(no_thread)).right_future();
        }
        let (resolver, owned_name) = (self.clone(), name.to_owned());
        let thread = spawn_blocking(move || resolver.ask(owned_name));
        let answer = thread.map(|ended| ended.unwrap_or_else(|error| Err(ErrorKind::Exhausted.because(error))));
        let answer = answer.boxed().shared();
        names.under_way.insert(name.to_owned(), answer.clone());
        answer.left_future()
    }

    /// Runs on a thread of its own, and so frees its place even if every call has given up on it.
    fn ask(&self, name: String) -> Answer {
        let answer = (self.look_up)(&name).map_err(|error| explain(&name, &error));
        let mut names = self.names();
        names.under_way.remove(&name);
        if let Ok(addresses) = &answer {
            if names.remembered.len() >= MAX_REMEMBERED {
                names.remembered.clear();
            }
            names.remembered.insert(name, addresses.clone());
        }
        answer
    }

    fn names(&self) -> MutexGuard<'_, Names> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Without a descriptor to ask with, the system reports that the name does not exist.
fn explain(name: &str, error: &io::Error) -> ProxyError {
    let lacks_sockets = || UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).is_err_and(|error| is_exhaustion(&error));
    if is_exhaustion(error) || lacks_sockets() {
        ErrorKind::Exhausted.because(format_args!("the sidecar has no descriptor left with which to look up {name}"))
    } else {
        ErrorKind::Dns.because(format_args!("cannot resolve {name}: {error}"))
    }
}

/// The addresses that need no look-up. `localhost` has both families, whatever the hosts file says (RFC 6761, 6.3).
pub fn loopback_or_literal(host: &str, port: u16) -> Option<Vec<SocketAddr>> {
    if host == "localhost" || host.ends_with(".localhost") {
        return Some(vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]);
    }
    parse_ip(host).map(|ip| vec![SocketAddr::new(ip, port)])
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;
    use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};

    use futures_util::future::join_all;

    use super::*;

    /// A resolver whose names that begin with "slow" hang while the gate is held, and its count of their look-ups.
    fn stalling(gate: &Arc<RwLock<()>>) -> (Arc<Resolver>, Arc<AtomicUsize>) {
        let (gate, count) = (gate.clone(), Arc::new(AtomicUsize::new(0)));
        let counter = count.clone();
        let resolver = Resolver::new(move |name| {
            if name.starts_with("slow") {
                counter.fetch_add(1, SeqCst);
                drop(gate.read());
            }
            Ok(vec![Ipv4Addr::LOCALHOST.into()])
        });
        (resolver, count)
    }

    #[tokio::test]
    async fn calls_for_one_slow_name_share_one_thread() {
        let gate = Arc::default();
        let (resolver, count) = stalling(&gate);
        let held = gate.write();
        let calls = join_all((0..1_000).map(|_| resolver.resolve("slow.test")));
        drop(held);
        assert!(calls.await.iter().all(Result::is_ok));
        assert_eq!(count.load(SeqCst), 1);
    }

    #[tokio::test]
    async fn hung_names_delay_no_other_and_get_none_blamed() {
        let gate = Arc::default();
        let (resolver, count) = stalling(&gate);
        let held = gate.write();
        let mut hung: Vec<_> = (1..MAX_LOOKUPS).map(|number| resolver.resolve(&format!("slow{number}.test"))).collect();
        assert!(resolver.resolve("known.test").await.is_ok());

        hung.push(resolver.resolve("slow0.test"));
        assert!(resolver.resolve("known.test").await.is_ok(), "its last answer serves when no thread is free");
        assert!(!resolver.resolve("new.test").await.unwrap_err().kind.blames_upstream());

        drop(held);
        assert!(join_all(hung).await.iter().all(Result::is_ok));
        assert_eq!(count.load(SeqCst), MAX_LOOKUPS);
        assert!(resolver.resolve("new.test").await.is_ok());
    }

    #[tokio::test]
    async fn each_dial_resolves_afresh() {
        let last_byte = AtomicU8::new(1);
        let resolver =
            Resolver::new(move |_| Ok(vec![Ipv4Addr::new(127, 0, 0, last_byte.fetch_add(1, SeqCst)).into()]));
        let resolve = async || resolver.resolve("moving.test").await.unwrap()[0].to_string();
        assert_eq!([resolve().await, resolve().await], ["127.0.0.1", "127.0.0.2"]);
    }
}
