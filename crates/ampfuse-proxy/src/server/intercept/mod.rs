//! A CONNECT to a host with `intercept: true`. TLS that carries HTTP ends here, and anything else is tunnelled.

mod authority;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustls::server::Acceptor;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

pub use self::authority::CertificateAuthority;
use self::authority::PROTOCOLS;
use super::Server;
use super::connection::{Next, Stage};
use super::downstream::DownstreamConnection;
use crate::net::Stream;
use crate::net::clock;
use crate::service::{Host, ListenerId, Tunnel};

/// A caller that is silent for this long may be waiting for its server to speak first, so we dial the server.
const WAIT_BEFORE_DIAL: Duration = Duration::from_secs(1);
/// How much longer a silent caller has to begin TLS, if its server cannot be dialled.
const WAIT_AFTER_FAILED_DIAL: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Some clients check a certificate only after the handshake, and reject it by closing within this time.
const LATE_REJECTION: Duration = Duration::from_secs(1);
/// How a TLS connection begins: a handshake record, and the major version.
const TLS_START: [u8; 2] = [0x16, 3];

pub async fn accept(server: &Rc<Server>, host: Arc<Host>, mut caller: Stream) -> Next {
    // Whoever speaks first decides, so that a TLS client which is merely slow does not escape interception.
    let greeted = tokio::select! {
        biased;
        () = caller.readable() => None,
        tunnel = wait_for_greeting(server, &host) => Some(tunnel),
    };
    let tunnel = match (greeted, server.authority.load_full()) {
        (Some(tunnel), _) => tunnel,
        (None, Some(authority)) if clock::timeout(HANDSHAKE_TIMEOUT, offers_https(&mut caller)).await?? => {
            let caller = handshake(&authority, &host, caller).await?;
            let downstream = DownstreamConnection::new(server.clone(), ListenerId::Intercepted(host));
            return Some((caller, Stage::Idle(downstream)));
        }
        (None, _) => {
            debug!("Tunnelling a connection to {host} unread, since it is not HTTP over TLS.");
            server.service.open_tunnel(&host).await
        }
    };
    Some((caller, tunnel.map_or(Stage::Linger, Stage::Tunnel)))
}

/// A tunnel whose upstream has spoken first, or `None` if it cannot be opened or stays silent.
async fn wait_for_greeting(server: &Server, host: &Host) -> Option<Box<Tunnel>> {
    pause(WAIT_BEFORE_DIAL).await;
    if let Some(mut tunnel) = server.service.open_tunnel(host).await
        && tunnel.upstream_speaks().await
    {
        return Some(tunnel);
    }
    pause(WAIT_AFTER_FAILED_DIAL).await;
    None
}

/// Leaves out any time for which we were frozen, since the caller may have spoken meanwhile.
async fn pause(length: Duration) {
    clock::timeout(length, std::future::pending::<()>()).await;
}

/// Whether the caller begins with a TLS hello that may lead to HTTP. `None` if it leaves without a byte.
///
/// Whatever was read is put back.
async fn offers_https(caller: &mut Stream) -> Option<bool> {
    let (mut acceptor, mut read) = (Acceptor::default(), Vec::new());
    let is_https = loop {
        let mut piece = [0; 2 << 10];
        let length = caller.read(&mut piece).await.ok()?;
        read.extend(&piece[..length]);
        let may_be_tls = length > 0 && read.iter().zip(TLS_START).all(|(&byte, expected)| byte == expected);
        if !may_be_tls || acceptor.read_tls(&mut &piece[..length]).ok() != Some(length) {
            break false;
        }
        match acceptor.accept() {
            Ok(None) => {}
            Ok(Some(hello)) => {
                break hello.client_hello().alpn().is_none_or(|mut names| names.any(|name| PROTOCOLS.contains(&name)));
            }
            Err(_) => break false,
        }
    };
    caller.rewind(&read);
    (!read.is_empty()).then_some(is_https)
}

/// No breaker hears of a handshake that fails, since the upstream had no part in it.
async fn handshake(authority: &CertificateAuthority, host: &Host, caller: Stream) -> Option<Stream> {
    let name = host.name();
    let config = authority.config_for(&name).inspect_err(|error| debug!("Cannot intercept {host}: {error:#}.")).ok()?;
    let what = match clock::timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(config).accept(caller)).await? {
        Ok(stream) => {
            let mut stream = Stream::boxed(stream);
            if timeout(LATE_REJECTION, stream.readable()).await.is_err() || !stream.unread().is_empty() {
                return Some(stream);
            }
            "closed right after the TLS handshake".to_owned()
        }
        Err(error) => format!("broke off the TLS handshake ({error})"),
    };
    if authority.note_rejection(&name) {
        warn!(
            "A caller of {host} {what}, so it may not trust our certificate. If it brings its own CA bundle, give it \
             the certificate of intercept_ca, which under `run -- CMD` is in $SSL_CERT_FILE. Or list this host in an \
             upstream with intercept: false. This is logged once for each host."
        );
    } else {
        debug!("A caller of {host} {what}.");
    }
    None
}
