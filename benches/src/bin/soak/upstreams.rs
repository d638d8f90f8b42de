//! Upstreams that send back what they are given, unless they are having an outage.

use std::future::pending;
use std::io;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ampfuse_benches::Bulk;
use ampfuse_testkit::{Conn, Pki, Reply, Server};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::runtime::Handle;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Healthy,
    Hanging,
    Resetting,
    Failing,
    /// Not even listening.
    Down,
}

/// The health that some upstreams share.
#[derive(Clone, Default)]
struct Switch(Arc<Mutex<Health>>);

impl Switch {
    fn now(&self) -> Health {
        *self.0.lock().expect("never poisoned")
    }

    fn change(&self, health: Health) -> Health {
        std::mem::replace(&mut self.0.lock().expect("never poisoned"), health)
    }
}

pub struct Upstreams {
    /// HTTP/1.1, always healthy.
    pub steady: Server,
    /// For large bodies, always healthy.
    pub bulk: Server,
    pub http1: Server,
    pub https: Server,
    pub http2: Server,
    pub tcp: Server,
    pub websocket: Server,
    switch: Switch,
}

impl Upstreams {
    pub fn start(runtime: Handle, pki: &Pki) -> Self {
        let switch = Switch::default();
        let under = |switch: &Switch, serve: fn(Conn, &Switch) -> io::Result<()>| {
            let switch = switch.clone();
            Server::start(move |conn| serve(conn, &switch))
        };
        let (http2_switch, https_switch, tls) = (switch.clone(), switch.clone(), pki.serving());
        Self {
            steady: under(&Switch::default(), serve_http1),
            bulk: Bulk::upstream(),
            http1: under(&switch, serve_http1),
            https: Server::start(move |conn| serve_http1(conn.tls_server(tls.clone())?, &https_switch)),
            http2: Server::start(move |conn| runtime.block_on(serve_http2(conn, &http2_switch))),
            tcp: under(&switch, |conn, switch| when_healthy(conn, switch, Conn::echo)),
            websocket: under(&switch, |conn, switch| when_healthy(conn, switch, serve_websocket)),
            switch,
        }
    }

    pub fn set(&self, health: Health) {
        match (self.switch.change(health), health) {
            (Health::Down, Health::Down) => {}
            (Health::Down, _) => self.unreliable().into_iter().for_each(Server::resume),
            (_, Health::Down) => self.unreliable().into_iter().for_each(Server::stop),
            _ => {}
        }
    }

    /// Empties the sidecar's pools from the far end.
    pub fn close_connections(&self) {
        self.unreliable().into_iter().chain([&self.steady, &self.bulk]).for_each(Server::close_connections);
    }

    fn unreliable(&self) -> [&Server; 5] {
        [&self.http1, &self.https, &self.http2, &self.tcp, &self.websocket]
    }
}

fn serve_http1(conn: Conn, switch: &Switch) -> io::Result<()> {
    let mut next = Some(conn);
    while let Some(mut conn) = next {
        let request = conn.request()?;
        // Answers overtake each other, so that one given to the wrong caller would show.
        thread::sleep(Duration::from_millis(fastrand::u64(..10)));
        let reply = match switch.now() {
            Health::Healthy => Reply::status(200).body(request.body.clone()),
            Health::Failing => Reply::status(500).body(request.body.clone()),
            Health::Hanging => Reply::hang(),
            Health::Resetting | Health::Down => Reply::reset(),
        };
        next = reply.perform(&request, conn)?;
    }
    Ok(())
}

async fn serve_http2(conn: Conn, switch: &Switch) -> io::Result<()> {
    let service = service_fn(|request: Request<Incoming>| {
        let health = switch.now();
        async move {
            let body = request.into_body().collect().await?.to_bytes();
            let status = match health {
                Health::Healthy => 200,
                Health::Failing => 500,
                Health::Hanging => pending().await,
                Health::Resetting | Health::Down => anyhow::bail!("resetting the stream"),
            };
            Ok(Response::builder().status(status).body(Full::new(body))?)
        }
    });
    let connection = http2::Builder::new(TokioExecutor::new()).serve_connection(for_hyper(&conn)?, service);
    connection.await.map_err(io::Error::other)
}

/// Hands a connection to hyper. Call it inside the runtime.
pub fn for_hyper(conn: &Conn) -> io::Result<TokioIo<tokio::net::TcpStream>> {
    let socket = conn.socket().try_clone()?;
    socket.set_nonblocking(true)?;
    Ok(TokioIo::new(socket.try_into()?))
}

fn when_healthy(mut conn: Conn, switch: &Switch, serve: fn(&mut Conn) -> io::Result<()>) -> io::Result<()> {
    match switch.now() {
        Health::Healthy => serve(&mut conn),
        Health::Hanging => conn.rest().map(drop),
        Health::Failing => conn.some().map(drop),
        Health::Resetting | Health::Down => conn.some().and_then(|_| conn.reset()),
    }
}

fn serve_websocket(conn: &mut Conn) -> io::Result<()> {
    let mut socket = tungstenite::accept(conn.socket()).map_err(|error| io::Error::other(error.to_string()))?;
    loop {
        let message = socket.read().map_err(io::Error::other)?;
        socket.send(message).map_err(io::Error::other)?;
    }
}
