//! TLS errors, in words that say what to change.

use rustls::{AlertDescription as Alert, CertificateError, Error, InvalidMessage, OtherError};

use super::{ErrorKind, ProxyError};

pub fn explain(error: &Error) -> ProxyError {
    let kind = match error {
        Error::InvalidCertificate(_) | Error::NoCertificatesPresented => ErrorKind::Certificate,
        Error::AlertReceived(_) => ErrorKind::TlsAlert,
        _ => ErrorKind::Tls,
    };
    match (in_words(error), error) {
        (Some(cause), _) => kind.because(format_args!("TLS failed: {cause}")),
        (None, Error::InvalidCertificate(cause)) => kind.because(format_args!("TLS failed: {cause}")),
        (None, _) => kind.because(format_args!("TLS failed: {error}")),
    }
}

/// rustls passes on, boxed, the errors of its certificate library for which it has no name.
pub fn webpki_cause(error: &Error) -> Option<&webpki::Error> {
    match error {
        Error::InvalidCertificate(CertificateError::Other(OtherError(cause))) => cause.downcast_ref(),
        _ => None,
    }
}

/// `None` where rustls has a good sentence of its own, as for a wrong name or an expiry.
fn in_words(error: &Error) -> Option<&'static str> {
    Some(match error {
        Error::InvalidMessage(InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion) => {
            "the port answers in something other than TLS. If it speaks plain HTTP, write http:// in the url"
        }
        Error::AlertReceived(Alert::ProtocolVersion) | Error::PeerIncompatible(_) => {
            "it shares no version or cipher with us. We speak TLS 1.2 and 1.3, with forward secrecy"
        }
        Error::AlertReceived(Alert::HandshakeFailure | Alert::InsufficientSecurity) => {
            "it refused the handshake. It may want a client certificate (tls.cert), or only ciphers that are obsolete"
        }
        Error::AlertReceived(Alert::CertificateRequired) => "it wants a client certificate. Set tls.cert and tls.key",
        Error::AlertReceived(Alert::CertificateExpired) => "it says that our certificate (tls.cert) has expired",
        Error::AlertReceived(
            Alert::BadCertificate
            | Alert::UnknownCA
            | Alert::CertificateUnknown
            | Alert::CertificateRevoked
            | Alert::UnsupportedCertificate
            | Alert::DecryptError
            | Alert::AccessDenied,
        ) => "it wants a client certificate that it trusts. Check tls.cert",
        Error::AlertReceived(Alert::UnrecognisedName) => "it serves no site under the name in the url",
        Error::AlertReceived(Alert::NoApplicationProtocol) => "it speaks neither HTTP/1.1 nor HTTP/2",
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "its certificate is from a CA that we do not trust, or comes without its chain. Put that CA in tls.ca"
        }
        Error::InvalidCertificate(CertificateError::BadSignature) => {
            "its certificate was not signed by the trusted CA of that name. Check that tls.ca is the current one"
        }
        Error::InvalidCertificate(CertificateError::BadEncoding) => "its certificate is malformed",
        Error::InvalidCertificate(
            CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => "its certificate is signed with an algorithm that is obsolete or unknown, such as SHA-1",
        _ => match webpki_cause(error)? {
            webpki::Error::UnsupportedCertVersion => {
                "its certificate is of X.509 version 1, which can name no host. Issue one with a subjectAltName"
            }
            webpki::Error::CaUsedAsEndEntity => {
                "its certificate is a CA's, as a self-signed one often is. To trust it, put it in tls.ca"
            }
            webpki::Error::EndEntityUsedAsCa => "its certificate was issued by one that is not a CA's",
            webpki::Error::UnsupportedCriticalExtension => {
                "its certificate has a critical extension that we do not know"
            }
            _ => return None,
        },
    })
}
