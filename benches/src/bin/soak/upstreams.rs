//! Upstreams that send back what they are given, weather permitting.

use std::future::pending;
use std::io;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ampfuse_testkit::{Conn, Reply, Server};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::runtime::Handle;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Weather {
    #[default]
    Fair,
    Hanging,
    Resetting,
    Failing,
    /// Not even listening.
    Down,
}

#[derive(Clone, Default)]
struct Sky(Arc<Mutex<Weather>>);

impl Sky {
    fn now(&self) -> Weather {
        *self.0.lock().expect("never poisoned")
    }

    fn change(&self, weather: Weather) -> Weather {
        std::mem::replace(&mut self.0.lock().expect("never poisoned"), weather)
    }
}

pub struct Upstreams {
    /// HTTP/1.1, in fair weather for ever.
    pub steady: Server,
    pub http1: Server,
    pub http2: Server,
    pub tcp: Server,
    pub websocket: Server,
    sky: Sky,
}

impl Upstreams {
    pub fn start(runtime: Handle) -> Self {
        let sky = Sky::default();
        let under = |sky: &Sky, serve: fn(Conn, &Sky) -> io::Result<()>| {
            let sky = sky.clone();
            Server::start(move |conn| serve(conn, &sky))
        };
        let http2_sky = sky.clone();
        Self {
            steady: under(&Sky::default(), serve_http1),
            http1: under(&sky, serve_http1),
            http2: Server::start(move |conn| runtime.block_on(serve_http2(conn, &http2_sky))),
            tcp: under(&sky, |conn, sky| when_fair(conn, sky, Conn::echo)),
            websocket: under(&sky, |conn, sky| when_fair(conn, sky, serve_websocket)),
            sky,
        }
    }

    pub fn set(&self, weather: Weather) {
        match (self.sky.change(weather), weather) {
            (Weather::Down, Weather::Down) => {}
            (Weather::Down, _) => self.exposed().into_iter().for_each(Server::resume),
            (_, Weather::Down) => self.exposed().into_iter().for_each(Server::stop),
            _ => {}
        }
    }

    /// Empties the sidecar's pools from the far end.
    pub fn close_connections(&self) {
        self.exposed().into_iter().chain([&self.steady]).for_each(Server::close_connections);
    }

    fn exposed(&self) -> [&Server; 4] {
        [&self.http1, &self.http2, &self.tcp, &self.websocket]
    }
}

fn serve_http1(conn: Conn, sky: &Sky) -> io::Result<()> {
    let mut next = Some(conn);
    while let Some(mut conn) = next {
        let request = conn.request()?;
        // Answers overtake each other, so that one given to the wrong caller would show.
        thread::sleep(Duration::from_millis(fastrand::u64(..10)));
        let reply = match sky.now() {
            Weather::Fair => Reply::status(200).body(request.body.clone()),
            Weather::Failing => Reply::status(500).body(request.body.clone()),
            Weather::Hanging => Reply::hang(),
            Weather::Resetting | Weather::Down => Reply::reset(),
        };
        next = reply.perform(&request, conn)?;
    }
    Ok(())
}

async fn serve_http2(conn: Conn, sky: &Sky) -> io::Result<()> {
    let service = service_fn(|request: Request<Incoming>| {
        let weather = sky.now();
        async move {
            let body = request.into_body().collect().await?.to_bytes();
            let status = match weather {
                Weather::Fair => 200,
                Weather::Failing => 500,
                Weather::Hanging => pending().await,
                Weather::Resetting | Weather::Down => anyhow::bail!("resetting the stream"),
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

fn when_fair(mut conn: Conn, sky: &Sky, serve: fn(&mut Conn) -> io::Result<()>) -> io::Result<()> {
    match sky.now() {
        Weather::Fair => serve(&mut conn),
        Weather::Hanging => conn.rest().map(drop),
        Weather::Failing => conn.some().map(drop),
        Weather::Resetting | Weather::Down => conn.some().and_then(|_| conn.reset()),
    }
}

fn serve_websocket(conn: &mut Conn) -> io::Result<()> {
    let mut socket = tungstenite::accept(conn.socket()).map_err(|error| io::Error::other(error.to_string()))?;
    loop {
        let message = socket.read().map_err(io::Error::other)?;
        socket.send(message).map_err(io::Error::other)?;
    }
}
