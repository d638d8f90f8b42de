//! The `tls` key. Its files are read and checked here, so that a bad one never replaces a good one on a reload.

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::config::document::{At, read_text, unreadable};
use crate::config::{Identity, PemFile, Tls};

pub fn read(at: &At<'_>) -> Option<Tls> {
    let mut fields = at.fields();
    let (ca, cert, key) = (fields.get("ca"), fields.get("cert"), fields.get("key"));
    fields.deny_unknown();
    let identity = match (cert, key) {
        (Some(cert), Some(key)) => identity(&cert, &key),
        (None, None) => None,
        _ => {
            at.error("cert and key go together");
            None
        }
    };
    Some(Tls { ca: ca.and_then(|ca| pem(&ca, authorities)).map(|(file, ())| file), identity })
}

fn identity(cert_at: &At<'_>, key_at: &At<'_>) -> Option<Identity> {
    let ((cert, chain), (key, private)) = pem(cert_at, certificates).zip(pem(key_at, private_key))?;
    if let Err(cause) = CertifiedKey::from_der(chain, private, &rustls::crypto::aws_lc_rs::default_provider()) {
        key_at.error(format_args!("cannot be used with the certificate in {}: {cause}", cert.path.display()));
    }
    Some(Identity { cert, key })
}

fn pem<T>(at: &At<'_>, parse: fn(&[u8]) -> Result<T, String>) -> Option<(PemFile, T)> {
    at.parse(|path| {
        if path.contains("-----BEGIN") {
            return Err("expected the path of a PEM file, not its content".into());
        }
        let path = at.document.resolve(path);
        at.document.watch(&path);
        let content = read_text(&path).map_err(|cause| unreadable(&path, cause).0)?;
        let parsed = parse(content.as_bytes()).map_err(|cause| format!("{} {cause}", path.display()))?;
        Ok((PemFile { path, content: content.into() }, parsed))
    })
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
