//! The kinds of caller. Each sends an id, and accepts only that id or a clear error.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ampfuse_benches::Bulk;
use ampfuse_testkit::{Conn, Message, PATIENCE, Pki, Request};
use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::TokioExecutor;
use tokio::runtime::Handle;
use tungstenite::HandshakeError;

use crate::ledger::Ending;
use crate::upstreams::{Upstreams, for_hyper};

const MIB: usize = 1 << 20;
/// How long an upload waits for its answer, and a stalled reader before it goes on.
const HOLD: Duration = Duration::from_secs(3);

/// Each kind has an upstream of the same name, so that its breaker's counters can be checked on their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// HTTP/1.1 to the upstream that never fails.
    Steady,
    Flaky,
    Retried,
    Http2,
    Tunnel,
    Websocket,
    /// Its first endpoint has outages, and its second has none.
    Endpoints,
    Intercepted,
    /// To the upstream that never fails, with a timeout that is shorter than a freeze of the sidecar.
    Punctual,
    /// Leaves at a random point of a call to the upstream that never fails.
    Vanishing,
    /// Sends 1 MiB to an upstream that is slow to answer.
    Upload,
    /// Stops reading a large answer for a while, and then usually leaves.
    Stalled,
}

impl Kind {
    /// The kinds that call all the time.
    pub const CONSTANT: [Self; 10] = [
        Self::Steady,
        Self::Flaky,
        Self::Retried,
        Self::Http2,
        Self::Tunnel,
        Self::Websocket,
        Self::Endpoints,
        Self::Intercepted,
        Self::Punctual,
        Self::Vanishing,
    ];
    /// The kinds that come once a cycle, with how many come together.
    pub const BURSTS: [(Self, usize); 2] = [(Self::Upload, 200), (Self::Stalled, 100)];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::CONSTANT.into_iter().chain(Self::BURSTS.map(|(kind, _)| kind))
    }

    /// Whether its upstream is always healthy.
    pub fn is_never_affected(self) -> bool {
        matches!(self, Self::Steady | Self::Punctual | Self::Upload | Self::Stalled)
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// How to reach the sidecar. The HTTP/2 callers share one connection.
pub struct Callers {
    port: u16,
    tunnel_to: String,
    intercepted_host: String,
    pki: Arc<Pki>,
    runtime: Handle,
    http2: SendRequest<Full<Bytes>>,
}

impl Callers {
    pub fn open(port: u16, upstreams: &Upstreams, pki: Arc<Pki>, runtime: Handle) -> Result<Self> {
        let http2 = runtime.block_on(async {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), for_hyper(&Conn::open(port))?).await?;
            tokio::spawn(connection);
            anyhow::Ok(sender)
        })?;
        let (tunnel_to, intercepted_host) =
            (upstreams.tcp.authority(), format!("localhost:{}", upstreams.https.port()));
        Ok(Self { port, tunnel_to, intercepted_host, pki, runtime, http2 })
    }

    /// Makes one call. `kept` is this caller's kept-alive HTTP/1.1 connection.
    pub fn call(&self, kind: Kind, id: &str, kept: &mut Option<Conn>) -> Result<Ending> {
        // Mostly small, and now and then larger than any buffer on the way.
        let payload = format!("{id};").repeat(if fastrand::u8(..50) == 0 { 5000 } else { 1 });
        let request = Request::new("PUT", &format!("/{}/", kind.name())).body(&*payload);
        match kind {
            Kind::Steady | Kind::Flaky | Kind::Retried | Kind::Endpoints | Kind::Punctual => {
                over_http1(kept.take().unwrap_or_else(|| Conn::open(self.port)), &request, &payload, kept)
            }
            Kind::Intercepted => {
                let conn = kept.take().filter(|_| fastrand::u8(..10) > 0).map_or_else(|| self.intercepted(), Ok)?;
                over_http1(conn, &request.header("Host", &self.intercepted_host), &payload, kept)
            }
            Kind::Upload => {
                let upload = Bulk { upload: MIB, hold: HOLD, download: 10 };
                upload.call(&mut Conn::open(self.port), "/upload/").map(|()| Ending::Echoed)
            }
            Kind::Stalled => self.stall(),
            Kind::Http2 => {
                self.runtime.block_on(async { tokio::time::timeout(PATIENCE, self.over_http2(&payload)).await? })
            }
            Kind::Tunnel => self.through_tunnel(id),
            Kind::Websocket => self.through_websocket(id),
            Kind::Vanishing => self.vanish(&request),
        }
    }

    fn intercepted(&self) -> Result<Conn> {
        let mut conn = Conn::open(self.port);
        let answer = conn.connect(&self.intercepted_host)?;
        ensure!(answer.status == 200, "the CONNECT got {answer:?}");
        Ok(conn.tls_client(self.pki.trusting())?)
    }

    fn stall(&self) -> Result<Ending> {
        let (mut conn, download) = (Conn::open(self.port), Bulk { download: 16 * MIB, ..Bulk::default() });
        download.begin(&mut conn, "/stalled/")?;
        thread::sleep(HOLD);
        if fastrand::u8(..10) > 0 { Ok(Ending::Abandoned) } else { download.finish(&mut conn).map(|()| Ending::Echoed) }
    }

    async fn over_http2(&self, payload: &str) -> Result<Ending> {
        let request = http::Request::put(format!("http://127.0.0.1:{}/http2/", self.port));
        let response = self.http2.clone().send_request(request.body(payload.to_owned().into())?).await?;
        let head = head_of(&response)?;
        let Ok(body) = response.into_body().collect().await else { return Ok(Ending::Cut) };
        judge(&Message { body: body.to_bytes().into(), ..head }, payload)
    }

    fn through_tunnel(&self, id: &str) -> Result<Ending> {
        let mut conn = Conn::open(self.port);
        let answer = conn.connect(&self.tunnel_to)?;
        if answer.status != 200 {
            return judge(&answer, id);
        }
        judge_stream(conn.send(id).and_then(|()| conn.bytes(id.len())), id)
    }

    fn through_websocket(&self, id: &str) -> Result<Ending> {
        let conn = Conn::open(self.port);
        let mut socket = match tungstenite::client(format!("ws://127.0.0.1:{}/websocket/", self.port), conn.socket()) {
            Ok((socket, _)) => socket,
            Err(HandshakeError::Failure(tungstenite::Error::Http(response))) => return judge(&head_of(&response)?, id),
            Err(error) => bail!("the WebSocket handshake broke: {error}"),
        };
        let echo = socket.send(id.into()).and_then(|()| socket.read()).map_err(|error| match error {
            tungstenite::Error::Io(error) => error,
            other => io::Error::other(other),
        });
        judge_stream(echo.map(|message| message.into_data().into()), id)
    }

    fn vanish(&self, request: &Request) -> Result<Ending> {
        let mut conn = Conn::open(self.port);
        match fastrand::u8(..3) {
            0 => conn.send("PUT /vanishing/ HTT")?,
            1 => conn.send("PUT /vanishing/ HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\nhalf")?,
            _ => conn.send_request(request)?,
        }
        thread::sleep(Duration::from_millis(fastrand::u64(..10)));
        if fastrand::bool() {
            conn.reset()?;
        }
        Ok(Ending::Abandoned)
    }
}

fn over_http1(mut conn: Conn, request: &Request, payload: &str, kept: &mut Option<Conn>) -> Result<Ending> {
    // An answer may come, and the connection close, before the whole body has been taken.
    let sent = conn.send_request(request);
    let head = conn.head().with_context(|| format!("no answer (sending: {sent:?})"))?;
    let answer = match conn.body(head) {
        Ok(answer) => answer,
        Err(error) => return judge_stream(Err(error), payload),
    };
    if sent.is_ok() && answer.header("connection") != Some("close") {
        *kept = Some(conn);
    }
    judge(&answer, payload)
}

fn head_of<B>(response: &http::Response<B>) -> Result<Message> {
    let headers = response.headers().iter().map(|(name, value)| Ok((name.to_string(), value.to_str()?.to_owned())));
    Ok(Message { status: response.status().as_u16(), headers: headers.collect::<Result<_>>()?, ..Message::default() })
}

fn judge(answer: &Message, payload: &str) -> Result<Ending> {
    let own = answer.body == payload.as_bytes();
    match (answer.status, answer.proxy_error()) {
        (200, None) if own => Ok(Ending::Echoed),
        (500, None) if own => Ok(Ending::Failed),
        (502 | 504, Some(_)) => Ok(Ending::Failed),
        (503, Some("destination_unavailable")) => Ok(Ending::Refused),
        _ => bail!("neither its own answer nor a clear error: {answer:?}"),
    }
}

fn judge_stream(echo: io::Result<Vec<u8>>, id: &str) -> Result<Ending> {
    match echo {
        Ok(bytes) => {
            ensure!(bytes == id.as_bytes(), "got {:?}", String::from_utf8_lossy(&bytes));
            Ok(Ending::Echoed)
        }
        Err(error) if error.kind() == ErrorKind::WouldBlock => bail!("left hanging for {PATIENCE:?}"),
        Err(_) => Ok(Ending::Cut),
    }
}
