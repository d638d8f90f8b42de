//! Makes a certificate authority, with which the proxy can end its callers' TLS.

use ampfuse_config::{Identity, PemFile};
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose};

pub const YEARS: i64 = 5;

/// A new certificate and key, in memory only. Their paths are the file names that `ampfuse ca` saves them under.
pub fn generate() -> anyhow::Result<Identity> {
    let today = Offset::UTC.to_datetime(Timestamp::now()).date();
    let midnight = |day: jiff::civil::Date| rcgen::date_time_ymd(day.year().into(), day.month() as u8, day.day() as u8);
    let mut params = CertificateParams::default();
    // Clients find an issuer by its name, so two of ours in one bundle must not share one.
    params.distinguished_name.push(DnType::CommonName, format!("ampfuse interception CA {:08x}", fastrand::u32(..)));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    // From yesterday, for a client whose clock is behind.
    (params.not_before, params.not_after) = (midnight(today - 1.day()), midnight(today + YEARS.years()));

    let key = KeyPair::generate()?;
    let file = |name: &str, pem: String| PemFile { path: name.into(), content: pem.into() };
    Ok(Identity { cert: file("ca.pem", params.self_signed(&key)?.pem()), key: file("ca.key", key.serialize_pem()) })
}
