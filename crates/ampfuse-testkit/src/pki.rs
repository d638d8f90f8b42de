//! A private certificate authority.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tempfile::TempDir;

/// A CA with a certificate for a loopback server and one for a client, all as PEM files.
pub struct Pki {
    /// The CA's certificate.
    pub ca: PathBuf,
    /// The CA's key.
    pub ca_key: PathBuf,
    /// Valid for `localhost`, `127.0.0.1` and `::1`.
    pub server: Identity,
    /// Valid for `client.test` only, so it also serves as a server certificate with the wrong name.
    pub client: Identity,
    _folder: TempDir,
}

/// A certificate and its key.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The certificate's file.
    pub cert: PathBuf,
    /// The key's file.
    pub key: PathBuf,
}

impl Pki {
    /// A new CA, which no other trusts.
    pub fn generate() -> Self {
        let folder = TempDir::new().unwrap();
        let write = |name: String, pem: String| {
            let path = folder.path().join(name);
            fs::write(&path, pem).unwrap();
            path
        };
        let mut params = named("ampfuse test CA", &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let issue = |name: &str, hosts: &[&str]| {
            let key = KeyPair::generate().unwrap();
            let mut params = named(name, hosts);
            params.use_authority_key_identifier_extension = true;
            let cert = params.signed_by(&key, &issuer).unwrap();
            Identity {
                cert: write(format!("{name}.pem"), cert.pem()),
                key: write(format!("{name}.key"), key.serialize_pem()),
            }
        };
        Self {
            ca: write("ca.pem".into(), issuer.pem()),
            ca_key: write("ca.key".into(), issuer.key().serialize_pem()),
            server: issue("server", &["localhost", "127.0.0.1", "::1"]),
            client: issue("client", &["client.test"]),
            _folder: folder,
        }
    }

    /// For a server on loopback.
    pub fn serving(&self) -> Arc<ServerConfig> {
        self.serving_as(&self.server, false)
    }

    /// For a server that presents `identity` and, if `mutual`, demands a client certificate from this CA.
    pub fn serving_as(&self, identity: &Identity, mutual: bool) -> Arc<ServerConfig> {
        let verifier = if mutual {
            WebPkiClientVerifier::builder_with_provider(self.roots(), provider()).build().unwrap()
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let chain = vec![CertificateDer::from_pem_file(&identity.cert).unwrap()];
        let key = PrivateKeyDer::from_pem_file(&identity.key).unwrap();
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        Arc::new(builder.with_client_cert_verifier(verifier).with_single_cert(chain, key).unwrap())
    }

    /// For a client that trusts this CA alone.
    pub fn trusting(&self) -> Arc<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        Arc::new(builder.with_root_certificates(self.roots()).with_no_client_auth())
    }

    fn roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.ca).unwrap()).unwrap();
        Arc::new(roots)
    }
}

fn named(name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}
