//! Verifying an upstream against `tls.ca`, which may hold the upstream's own self-signed certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::error::webpki_cause;

/// `openssl req -x509` marks its certificate as a CA's, and by default names the host only in the subject. The web's
/// rules forbid both. They are waived for a certificate that is itself in the file, and for no other.
#[derive(Debug)]
pub struct PrivateCa {
    standard: Arc<WebPkiServerVerifier>,
    certificates: Vec<CertificateDer<'static>>,
}

impl PrivateCa {
    pub fn new(certificates: Vec<CertificateDer<'static>>, provider: Arc<CryptoProvider>) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        certificates.iter().try_for_each(|certificate| roots.add(certificate.clone()))?;
        Ok(Self {
            standard: WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?,
            certificates,
        })
    }
}

impl ServerCertVerifier for PrivateCa {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let mut result = self.standard.verify_server_cert(certificate, intermediates, name, ocsp_response, now);
        if !self.certificates.iter().any(|trusted| trusted == certificate) {
            return result;
        }
        // The dates have been checked by the time that this error is found, and the name has not.
        if result.as_ref().is_err_and(|error| webpki_cause(error) == Some(&webpki::Error::CaUsedAsEndEntity)) {
            result = verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
                .map(|()| ServerCertVerified::assertion());
        }
        match result {
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }))
                if presented.is_empty() && has_common_name(certificate, &name.to_str()) =>
            {
                Ok(ServerCertVerified::assertion())
            }
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}

fn has_common_name(certificate: &CertificateDer<'_>, host: &str) -> bool {
    x509_parser::parse_x509_certificate(certificate).is_ok_and(|(_, parsed)| {
        parsed.subject().iter_common_name().any(|name| name.as_str().is_ok_and(|name| name.eq_ignore_ascii_case(host)))
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
    use rustls::pki_types::pem::PemObject;

    use super::*;
    use crate::error::ProxyError;

    /// From `openssl x509 -req` with no extensions, in OpenSSL 3.0.
    const VERSION_1: &str = "\
-----BEGIN CERTIFICATE-----
MIIBIjCByQIUIxomyX3mcJuKRg/bjgNfcgvfpt8wCgYIKoZIzj0EAwIwFDESMBAG
A1UEAwwJbG9jYWxob3N0MB4XDTI2MTIyOTA2NDIzNVoXDTI3MDEyODA2NDIzNVow
FDESMBAGA1UEAwwJbG9jYWxob3N0MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE
degR5ensp5s0oJo1np0PgysmTH46QSVQHlmt9M93pleg/MTghm9Azwqs8TmTXSwV
Gn74Rc7WOTxRqUXafjkHVDAKBggqhkjOPQQDAgNIADBFAiA7CxeWois39GpEElNN
0LLpfWeKuaCjUzZS79Nq4+D8OAIhAMJRieyGrLtnE4A1DZrSZckGP8Pfp4BtYGLb
GUNKyVkD
-----END CERTIFICATE-----";

    fn self_signed() -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["localhost".into()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (params.not_before, params.not_after) = (date_time_ymd(2020, 1, 1), date_time_ymd(2030, 1, 1));
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().into()
    }

    fn verify(trusted: &CertificateDer<'static>, presented: &CertificateDer<'_>, year: u64) -> Result<(), String> {
        let verifier = PrivateCa::new(vec![trusted.clone()], rustls::crypto::aws_lc_rs::default_provider().into());
        let now = UnixTime::since_unix_epoch(Duration::from_secs((year - 1970) * 365 * 24 * 60 * 60));
        let result = verifier.unwrap().verify_server_cert(presented, &[], &"localhost".try_into().unwrap(), &[], now);
        result.map(drop).map_err(|error| ProxyError::of_connection(&error).to_string())
    }

    #[test]
    fn a_self_signed_certificate_is_trusted_only_as_itself_and_within_its_dates() {
        let certificate = self_signed();
        assert_eq!(verify(&certificate, &certificate, 2025), Ok(()));
        assert!(verify(&certificate, &self_signed(), 2025).is_err());
        assert!(verify(&certificate, &certificate, 2015).unwrap_err().contains("not valid yet"));
        assert!(verify(&certificate, &certificate, 2035).unwrap_err().contains("expired"));
    }

    #[test]
    fn a_version_1_certificate_is_refused_in_words() {
        let certificate = CertificateDer::from_pem_slice(VERSION_1.as_bytes()).unwrap();
        assert!(verify(&certificate, &certificate, 2025).unwrap_err().contains("X.509 version 1"));
    }
}
