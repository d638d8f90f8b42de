//! Opens a connection to one server.
//!
//! The redis crate's own dialer takes rustls's process-wide provider, and panics where there is none to be had. A
//! library may not install one, so the stream is made here, with a provider of its own.

use std::io;
use std::sync::Arc;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ProtocolVersion, RedisResult};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;

use crate::address::Server;

pub(super) struct Connection {
    pub commands: MultiplexedConnection,
    /// Closes the socket when dropped, even if a silent server still owes an answer.
    _driver: JoinSet<()>,
}

pub(super) struct Dialer {
    roots: Option<RootCertStore>,
    tls: Option<TlsConnector>,
}

impl Dialer {
    pub fn new(roots: Option<RootCertStore>) -> Self {
        Self { roots, tls: None }
    }

    pub async fn dial(&mut self, server: &Server, config: AsyncConnectionConfig) -> RedisResult<Connection> {
        let stream = TcpStream::connect((server.host.as_str(), server.port)).await?;
        stream.set_nodelay(true)?;
        if server.is_tls {
            let name = ServerName::try_from(server.host.clone()).map_err(io::Error::other)?;
            log_in(self.tls()?.connect(name, stream).await?, server, config).await
        } else {
            log_in(stream, server, config).await
        }
    }

    fn tls(&mut self) -> io::Result<TlsConnector> {
        if let Some(tls) = &self.tls {
            return Ok(tls.clone());
        }
        let roots = self.roots.clone().map_or_else(system_roots, Ok)?;
        let provider = CryptoProvider::get_default().cloned().unwrap_or_else(|| aws_lc_rs::default_provider().into());
        let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth();
        Ok(self.tls.insert(Arc::new(config).into()).clone())
    }
}

fn system_roots() -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(io::Error::other("the system has no root certificates; install some, or set SSL_CERT_FILE"));
    }
    Ok(roots)
}

/// RESP3 lets one connection both run the script and hear the channel.
async fn log_in(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    server: &Server,
    config: AsyncConnectionConfig,
) -> RedisResult<Connection> {
    let login = server.login.clone().set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name();
    let config = config.set_response_timeout(None);
    let (commands, driver) = MultiplexedConnection::new_with_config(&login, stream, config).await?;
    Ok(Connection { commands, _driver: JoinSet::from_iter([driver]) })
}
