//! From a name to its addresses. Nothing is cached, so each dial sees a name that has moved.
//!
//! A look-up holds a thread and cannot be cancelled. So calls for one name share a look-up, and only so many names
//! are looked up at once.

use std::cell::RefCell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::{FutureExt, LocalBoxFuture, Shared};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{spawn_blocking, spawn_local};

use crate::proxy::fault::{Fault, Kind, is_exhaustion};

/// For each worker.
const MAX_LOOKUPS: usize = 32;

type LookUp = dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync;
type Answer = Shared<LocalBoxFuture<'static, Result<Vec<IpAddr>, Fault>>>;

pub struct Resolver {
    look_up: Arc<LookUp>,
    slots: Arc<Semaphore>,
    under_way: Rc<RefCell<HashMap<String, Answer>>>,
}

impl Default for Resolver {
    fn default() -> Self {
        Self::new(|name| Ok((name, 0).to_socket_addrs()?.map(|address| address.ip()).collect()))
    }
}

impl Resolver {
    fn new(look_up: impl Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync + 'static) -> Self {
        Self { look_up: Arc::new(look_up), slots: Semaphore::new(MAX_LOOKUPS).into(), under_way: Rc::default() }
    }

    pub async fn resolve(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, Fault> {
        if let Some(addresses) = loopback_or_literal(host, port) {
            return Ok(addresses);
        }
        let shared = || self.under_way.borrow().get(host).cloned();
        let answer = match shared() {
            Some(answer) => answer,
            None => {
                let slot = self.slots.clone().acquire_owned().await.map_err(|error| Kind::Exhausted.because(error))?;
                shared().unwrap_or_else(|| self.begin(host, slot))
            }
        };
        Ok(answer.await?.into_iter().map(|ip| SocketAddr::new(ip, port)).collect())
    }

    fn begin(&self, host: &str, slot: OwnedSemaphorePermit) -> Answer {
        let (look_up, name) = (self.look_up.clone(), host.to_owned());
        let thread = spawn_blocking(move || look_up(&name).map_err(|error| explain(&name, &error)));
        let (under_way, name) = (self.under_way.clone(), host.to_owned());
        let answer = async move {
            let result = thread.await.unwrap_or_else(|error| Err(Kind::Exhausted.because(error)));
            under_way.borrow_mut().remove(&name);
            drop(slot);
            result
        };
        let answer = answer.boxed_local().shared();
        self.under_way.borrow_mut().insert(host.to_owned(), answer.clone());
        // Its slot must come back even if every call has given up on it.
        spawn_local(answer.clone());
        answer
    }
}

/// Without a descriptor to ask with, the system reports that the name does not exist.
fn explain(name: &str, error: &io::Error) -> Fault {
    let lacks_sockets = || UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).is_err_and(|error| is_exhaustion(&error));
    if is_exhaustion(error) || lacks_sockets() {
        Kind::Exhausted.because(format_args!("the sidecar has no descriptor left with which to look up {name}"))
    } else {
        Kind::Dns.because(format_args!("cannot resolve {name}: {error}"))
    }
}

/// The addresses that need no look-up. `localhost` has both families, whatever the hosts file says (RFC 6761, 6.3).
pub fn loopback_or_literal(host: &str, port: u16) -> Option<Vec<SocketAddr>> {
    if host == "localhost" || host.ends_with(".localhost") {
        return Some(vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]);
    }
    host.trim_matches(['[', ']']).parse().ok().map(|ip| vec![SocketAddr::new(ip, port)])
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;
    use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};
    use std::time::Duration;

    use futures_util::future::join_all;
    use tokio::runtime::{Builder, LocalOptions};
    use tokio::time::timeout;

    use super::*;

    const BRIEFLY: Duration = Duration::from_millis(50);

    /// A resolver whose names that begin with "slow" hang while the gate is held, and its count of their look-ups.
    fn stalling(gate: &Arc<RwLock<()>>) -> (Resolver, Arc<AtomicUsize>) {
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

    fn runtime() -> tokio::runtime::LocalRuntime {
        Builder::new_current_thread().enable_all().build_local(LocalOptions::default()).unwrap()
    }

    #[test]
    fn one_slow_name_takes_one_thread_and_delays_no_other() {
        let (gate, runtime) = (Arc::default(), runtime());
        let (resolver, count) = stalling(&gate);
        let held = gate.write();
        runtime.block_on(async {
            let calls = join_all((0..500).map(|_| timeout(BRIEFLY, resolver.resolve("slow.test", 80)))).await;
            assert!(calls.iter().all(Result::is_err));
            assert!(resolver.resolve("quick.test", 80).await.is_ok());
        });
        drop(held);
        drop(runtime);
        assert_eq!(count.load(SeqCst), 1);
    }

    #[test]
    fn many_slow_names_take_a_bounded_number_of_threads_and_then_recover() {
        let (gate, runtime) = (Arc::default(), runtime());
        let (resolver, count) = stalling(&gate);
        let names: Vec<_> = (0..500).map(|number| format!("slow{number}.test")).collect();
        let held = gate.write();
        runtime.block_on(join_all(names.iter().map(async |name| timeout(BRIEFLY, resolver.resolve(name, 80)).await)));
        assert!(count.load(SeqCst) <= MAX_LOOKUPS);
        assert_eq!(resolver.under_way.borrow().len(), MAX_LOOKUPS);

        drop(held);
        let answers = runtime.block_on(join_all(names.iter().map(|name| resolver.resolve(name, 80))));
        assert!(answers.iter().all(Result::is_ok));
        assert!(resolver.under_way.borrow().is_empty());
    }

    #[test]
    fn each_dial_resolves_afresh() {
        let last_byte = AtomicU8::new(1);
        let resolver =
            Resolver::new(move |_| Ok(vec![Ipv4Addr::new(127, 0, 0, last_byte.fetch_add(1, SeqCst)).into()]));
        let runtime = runtime();
        let resolve = || runtime.block_on(resolver.resolve("moving.test", 80)).unwrap()[0].to_string();
        assert_eq!([resolve(), resolve()], ["127.0.0.1:80", "127.0.0.2:80"]);
    }
}
