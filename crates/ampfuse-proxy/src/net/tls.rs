//! TLS to upstreams. Certificates are always verified.

use std::sync::{Arc, LazyLock, OnceLock};

use ampfuse_config::{Identity, PemFile, Tls};
use anyhow::Context;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::Stream;
use super::private_ca::PrivateCa;
use crate::error::{ErrorKind, ProxyError};

pub const ALPN_HTTP2: &[u8] = b"h2";
const ALPN_HTTP1: &[u8] = b"http/1.1";

static EXTRA_ROOTS: OnceLock<Vec<CertificateDer<'static>>> = OnceLock::new();

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.add_parsable_certificates(EXTRA_ROOTS.get().into_iter().flatten().cloned());
    if roots.is_empty() {
        tracing::warn!("The system has no root certificates, so https fails. Install ca-certificates, or set tls.ca.");
    }
    roots.into()
});

/// Adds the certificates in `pem` to the system's roots. It has no effect once a proxy has started.
pub fn add_system_roots(pem: &[u8]) {
    let _ = EXTRA_ROOTS.set(CertificateDer::pem_slice_iter(pem).flatten().collect());
}

/// The protocols that a handshake offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Alpn {
    Either,
    /// For a WebSocket, which needs HTTP/1's upgrade, and for an upstream that has asked for it.
    Http1,
}

#[derive(Debug)]
pub struct TlsClient {
    either: Arc<ClientConfig>,
    http1: Arc<ClientConfig>,
}

impl TlsClient {
    pub fn new(files: &Tls) -> anyhow::Result<Self> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = match &files.ca {
            Some(file) => {
                let verifier =
                    PrivateCa::new(certificates(file)?, provider).with_context(|| format!("tls.ca {file:?}"))?;
                builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
            }
            None => builder.with_root_certificates(SYSTEM_ROOTS.clone()),
        };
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

    pub async fn secure(&self, stream: Stream, host: &str, alpn: Alpn) -> Result<TlsStream<Stream>, ProxyError> {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let name =
            name.map_err(|_| ErrorKind::Certificate.because(format_args!("no certificate can name {host:?}")))?;
        let config = if alpn == Alpn::Either { &self.either } else { &self.http1 };
        TlsConnector::from(config.clone()).connect(name, stream).await.map_err(|error| match ProxyError::of_connection(
            &error,
        ) {
            error if error.kind != ErrorKind::Terminated => error,
            _ => ErrorKind::Terminated
                .because("it closed the connection during the TLS handshake, as a port that speaks no TLS may do"),
        })
    }
}

fn certificates(file: &PemFile) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(&file.content).collect::<Result<_, _>>().with_context(|| format!("{file:?}"))
}
