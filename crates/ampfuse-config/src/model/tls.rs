//! `tls` and `intercept_ca`. Their files are read and checked here, so that a bad one never replaces a good one on a
//! reload.

use std::fmt;
use std::path::PathBuf;

use bytes::Bytes;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::document::{Cursor, join, unreadable};
use crate::form::{Form, schema, section};

/// The certificates that we trust an upstream by, and the one that we present to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// `None` means the system's roots.
    pub ca: Option<PemFile>,
    /// A client certificate.
    pub identity: Option<Identity>,
}

/// A certificate and the private key that is known to match it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub cert: PemFile,
    pub key: PemFile,
}

/// A file with its content, so that a renewed certificate makes a different [`Config`](super::Config).
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct PemFile {
    pub path: PathBuf,
    pub content: Bytes,
}

impl fmt::Debug for PemFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

section! {
    struct Written {
        /// A PEM file of authorities to trust in place of the system's.
        ca: Option<PemFile> => pem_file(authorities).or_omitted(),
        /// A PEM file with the client certificate.
        cert: Option<PemFile> => pem_file(certificates).or_omitted(),
        /// A PEM file with its private key.
        key: Option<PemFile> => pem_file(private_key).or_omitted(),
    }
}

section! {
    struct WrittenAuthority {
        /// A PEM file with the authority's certificate, which callers must trust.
        cert: PemFile => pem_file(certificates).required(),
        /// A PEM file with its private key.
        key: PemFile => pem_file(private_key).required(),
    }
}

pub fn authority() -> Form<Identity> {
    WrittenAuthority::keys().form().convert(
        |WrittenAuthority { cert, key }, at| identity(cert, key, at),
        |Identity { cert, key }| WrittenAuthority { cert: cert.clone(), key: key.clone() },
    )
}

pub fn form() -> Form<Tls> {
    let from_written = |Written { ca, cert, key }, at: &Cursor<'_>| match (cert, key) {
        (Some(cert), Some(key)) => Some(Tls { ca, identity: Some(identity(cert, key, at)?) }),
        (None, None) => Some(Tls { ca, identity: None }),
        _ if ["cert", "key"].iter().any(|key| at.document.has_failed(&join(&at.key, key))) => None,
        _ => at.refuse("cert and key go together"),
    };
    Written::keys().form().convert(from_written, |tls| {
        let (cert, key) = tls.identity.clone().map(|identity| (identity.cert, identity.key)).unzip();
        Written { ca: tls.ca.clone(), cert, key }
    })
}

/// `at` is the map that holds `cert` and `key`.
fn identity(cert: PemFile, key: PemFile, at: &Cursor<'_>) -> Option<Identity> {
    let (chain, private) = (certificates(&cert.content).ok()?, private_key(&key.content).ok()?);
    if let Err(cause) = CertifiedKey::from_der(chain, private, &rustls::crypto::aws_lc_rs::default_provider()) {
        let message = format_args!("cannot be used with the certificate in {}: {cause}", cert.path.display());
        at.document.error(&join(&at.key, "key"), message);
    }
    Some(Identity { cert, key })
}

fn pem_file<T: 'static>(check: fn(&[u8]) -> Result<T, String>) -> Form<PemFile> {
    let read = move |at: &Cursor<'_>| {
        at.parse(|path| {
            if path.contains("-----BEGIN") {
                return Err("expected the path of a PEM file, not its content".into());
            }
            let path = at.document.resolve(path);
            let content = at.document.read_file(&path).map_err(|cause| unreadable(&path, cause).0)?;
            check(&content).map_err(|cause| format!("{} {cause}", path.display()))?;
            Ok(PemFile { path, content })
        })
    };
    Form::new(schema::text(), read, |file, _| file.path.display().to_string())
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if chain.is_empty() => Err("holds no PEM certificate".into()),
        Ok(chain) => Ok(chain),
        Err(_) => Err("holds a damaged PEM section".into()),
    }
}

fn authorities(pem: &[u8]) -> Result<(), String> {
    let mut roots = RootCertStore::empty();
    let added = certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate));
    added.map_err(|cause| format!("holds a certificate that cannot be used: {cause}"))
}

fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(pem).map_err(|_| "holds no unencrypted PEM private key".into())
}
