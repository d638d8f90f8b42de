//! TLS to upstreams. Certificates are always verified.

use std::sync::{Arc, LazyLock};

use anyhow::Context;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::config::{Identity, PemFile, Tls};
use crate::proxy::fault::{Fault, Kind};

pub const ALPN_HTTP2: &[u8] = b"h2";
const ALPN_HTTP1: &[u8] = b"http/1.1";

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        tracing::warn!("The system has no root certificates, so https fails. Install ca-certificates, or set tls.ca.");
    }
    roots.into()
});

/// The protocols that a handshake offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    Either,
    /// For a WebSocket, which needs HTTP/1's upgrade.
    Http1,
}

#[derive(Debug)]
pub struct TlsClient {
    either: Arc<ClientConfig>,
    http1: Arc<ClientConfig>,
}

impl TlsClient {
    pub fn new(files: &Tls) -> anyhow::Result<Self> {
        let roots = files.ca.as_ref().map_or_else(|| Ok(SYSTEM_ROOTS.clone()), private_roots)?;
        let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let config = match &files.identity {
            Some(Identity { cert, key }) => {
                let secret = PrivateKeyDer::from_pem_slice(&key.content).with_context(|| format!("tls.key {key:?}"))?;
                let paired = builder.with_client_auth_cert(certificates(cert)?, secret);
                paired.with_context(|| format!("tls.cert {cert:?} with tls.key {key:?}"))?
            }
            None => builder.with_no_client_auth(),
        };
        let offering = |protocols: &[&[u8]]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
            Arc::new(config)
        };
        Ok(Self { either: offering(&[ALPN_HTTP2, ALPN_HTTP1]), http1: offering(&[ALPN_HTTP1]) })
    }

    pub async fn secure(&self, stream: TcpStream, host: &str, offer: Offer) -> Result<TlsStream<TcpStream>, Fault> {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let name = name.map_err(|_| Kind::Certificate.because(format_args!("no certificate can name {host:?}")))?;
        let config = if offer == Offer::Either { &self.either } else { &self.http1 };
        TlsConnector::from(config.clone()).connect(name, stream).await.map_err(|error| Fault::of_connection(&error))
    }
}

fn private_roots(file: &PemFile) -> anyhow::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file)? {
        roots.add(certificate).with_context(|| format!("tls.ca {file:?}"))?;
    }
    Ok(roots.into())
}

fn certificates(file: &PemFile) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(&file.content).collect::<Result<_, _>>().with_context(|| format!("{file:?}"))
}
