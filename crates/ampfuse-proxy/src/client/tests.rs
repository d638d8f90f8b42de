//! What takes too long to test from outside: a connection's life, on a clock that jumps.

use std::cell::Cell;
use std::convert::Infallible;

use ampfuse_config::Overrides;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty, Full};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::net::TcpListener;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{advance, pause, resume, sleep};

use super::*;
use crate::http::ProxyRequest;

/// A client, and an upstream that answers with the number of the connection that it was asked on.
struct Rig {
    client: Rc<Client>,
    destination: Destination,
    open: Rc<Cell<usize>>,
}

impl Rig {
    async fn start(is_http2: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let open = Rc::new(Cell::new(0));
        spawn_local(Self::serve(listener, open.clone()));
        let config = ampfuse_config::from_text(&format!("defaults: {{http2: {is_http2}}}"), &Overrides::default());
        let transport = Transports::default().get_or_make(&config.unwrap().config.defaults, None).unwrap();
        let client = Client::new(OwnAddresses::new(([127, 0, 0, 1], 0).into()).into());
        Self { client, destination: Destination::of_url(&url, &transport).unwrap(), open }
    }

    async fn serve(listener: TcpListener, open: Rc<Cell<usize>>) {
        for number in 1_u8.. {
            let (stream, open) = (TokioIo::new(listener.accept().await.unwrap().0), open.clone());
            let answer =
                move |_| async move { Ok::<_, Infallible>(Response::new(Full::new(Bytes::from(vec![number])))) };
            open.update(|open| open + 1);
            spawn_local(async move {
                let _ = Builder::new(TokioExecutor::new()).serve_connection(stream, service_fn(answer)).await;
                open.update(|open| open - 1);
            });
        }
    }

    /// The connection that served it. A call that may not wait for a dial fails unless the pool has one ready.
    async fn call(&self, may_wait_for_dial: bool) -> u8 {
        let mut request = ProxyRequest::new(Request::new(Empty::<Bytes>::new()));
        let options = SendOptions {
            connect_timeout: Duration::from_secs(30),
            idle_timeout: None,
            now: Instant::now(),
            connected_since: None,
            is_probe: false,
            rules: &Rules::default(),
        };
        let mut answer = Box::pin(self.client.send(&self.destination, &mut request, &options));
        let first_poll = futures_util::FutureExt::now_or_never(answer.as_mut());
        let pool = self.client.pools.choose(&self.destination.origin, &ProxyRequest::new(Request::new(Empty::new())));
        assert!(first_poll.is_none() && (may_wait_for_dial || pool.waiters.count.get() == 0), "it waits for a dial");
        answer.await.unwrap().into_body().collect().await.unwrap().to_bytes()[0]
    }

    /// Lets time pass, and then sweeps until the upstream has this many connections and that has settled.
    async fn wait(&self, seconds: u64, open: usize) {
        pause();
        advance(Duration::from_secs(seconds)).await;
        resume();
        let mut settled = 0;
        for _ in 0..3_000 {
            self.client.sweep();
            sleep(Duration::from_millis(10)).await;
            settled = if self.open.get() == open { settled + 1 } else { 0 };
            if settled == 10 {
                return;
            }
        }
        panic!("{} connections are open, and not {open}", self.open.get());
    }
}

#[tokio::test]
async fn a_connection_in_use_is_replaced_before_it_retires_and_an_unused_one_is_not() {
    for is_http2 in [false, true] {
        let life = async {
            let rig = Rig::start(is_http2).await;
            assert_eq!(rig.call(true).await, 1);
            rig.wait(40, 1).await;
            assert_eq!(rig.call(false).await, 1);
            rig.wait(11, 1).await;
            rig.wait(11, 1).await;
            assert_eq!(rig.call(false).await, 2);
            rig.wait(61, 0).await;
        };
        LocalSet::new().run_until(life).await;
    }
}
