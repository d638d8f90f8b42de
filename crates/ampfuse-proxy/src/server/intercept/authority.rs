//! The authority that signs a certificate for each intercepted host. A host's key exists only in memory.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use ampfuse_config::Identity;
use anyhow::{Context, ensure};
use rcgen::{CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair, KeyUsagePurpose};
use rustls::ServerConfig;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::NoServerSessionStorage;
use x509_parser::parse_x509_certificate;

/// What we offer in ALPN, best first.
pub const PROTOCOLS: [&[u8]; 3] = [b"h2", b"http/1.1", b"http/1.0"];

const MAX_LEAVES: usize = 1_000;
/// A leaf is valid for this long on each side of the time of its making, since a caller's clock may be behind.
const VALIDITY: Duration = Duration::from_secs(24 * 60 * 60);
const RENEW_AFTER: Duration = Duration::from_secs(12 * 60 * 60);

pub struct CertificateAuthority {
    source: Identity,
    issuer: Issuer<'static, KeyPair>,
    /// Sent after each leaf, because the authority may be an intermediate one.
    chain: Vec<CertificateDer<'static>>,
    provider: Arc<CryptoProvider>,
    leaves: Mutex<HashMap<Box<str>, Leaf>>,
}

struct Leaf {
    config: Arc<ServerConfig>,
    /// By the wall clock, which goes on while the machine sleeps, as the certificate's validity does.
    issued: SystemTime,
    was_rejected: bool,
}

impl fmt::Debug for CertificateAuthority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CertificateAuthority").field(&self.source.cert).finish()
    }
}

impl CertificateAuthority {
    /// Fails if no caller could accept what it signs.
    pub fn load(source: &Identity) -> anyhow::Result<Self> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(&source.cert.content).collect::<Result<_, _>>()?;
        let own = chain.first().context("it holds no certificate")?.clone();
        let (_, parsed) = parse_x509_certificate(&own)?;
        let may_sign = parsed.key_usage()?.is_none_or(|usage| usage.value.key_cert_sign());
        ensure!(parsed.is_ca() && may_sign, "it is not a CA's certificate; `ampfuse ca DIR` makes one");
        let validity = parsed.validity();
        ensure!(validity.is_valid(), "it is valid only from {} to {}", validity.not_before, validity.not_after);

        let key = PrivateKeyDer::from_pem_slice(&source.key.content).ok().and_then(|key| KeyPair::try_from(&key).ok());
        let issuer = Issuer::from_ca_cert_der(&own, key.context("its key is of a kind that we cannot sign with")?)?;
        let provider = aws_lc_rs::default_provider().into();
        let authority = Self { source: source.clone(), issuer, chain, provider, leaves: Mutex::default() };

        // rcgen keeps one value of each kind in a name, and a leaf must name its issuer exactly.
        let (sample, _) = authority.sign("localhost", SystemTime::now())?;
        ensure!(
            parse_x509_certificate(&sample)?.1.issuer().as_raw() == parsed.subject().as_raw(),
            "its subject repeats a field, such as OU or DC, which we cannot copy; `ampfuse ca DIR` makes one that works"
        );
        Ok(authority)
    }

    pub fn is_from(&self, source: &Identity) -> bool {
        self.source == *source
    }

    /// For a handshake in the name of `host`, which is a canonical name or an IP address.
    pub(super) fn config_for(&self, host: &str) -> anyhow::Result<Arc<ServerConfig>> {
        self.config_at(host, SystemTime::now())
    }

    /// Returns whether this is the first rejection of the certificate for `host`.
    pub(super) fn note_rejection(&self, host: &str) -> bool {
        self.leaves().get_mut(host).is_some_and(|leaf| !std::mem::replace(&mut leaf.was_rejected, true))
    }

    fn config_at(&self, host: &str, now: SystemTime) -> anyhow::Result<Arc<ServerConfig>> {
        let is_fresh = |leaf: &&Leaf| now.duration_since(leaf.issued).is_ok_and(|age| age < RENEW_AFTER);
        if let Some(leaf) = self.leaves().get(host).filter(is_fresh) {
            return Ok(leaf.config.clone());
        }
        // Signed with the lock free, so that other workers' handshakes do not wait.
        let config = self.new_config(host, now)?;
        let mut leaves = self.leaves();
        let was_rejected = leaves.remove(host).is_some_and(|leaf| leaf.was_rejected);
        if leaves.len() >= MAX_LEAVES
            && let Some(oldest) = leaves.iter().min_by_key(|(_, leaf)| leaf.issued).map(|(host, _)| host.clone())
        {
            leaves.remove(&oldest);
        }
        leaves.insert(host.into(), Leaf { config: config.clone(), issued: now, was_rejected });
        Ok(config)
    }

    fn new_config(&self, host: &str, now: SystemTime) -> anyhow::Result<Arc<ServerConfig>> {
        let (leaf, key) = self.sign(host, now)?;
        let chain = std::iter::once(leaf).chain(self.chain.iter().cloned()).collect();
        let builder = ServerConfig::builder_with_provider(self.provider.clone());
        let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
        let mut config = builder.with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        config.alpn_protocols = PROTOCOLS.map(Vec::from).into();
        // Resuming would save a nearby caller little, and would keep secrets for each host.
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(config.into())
    }

    fn sign(&self, host: &str, now: SystemTime) -> anyhow::Result<(CertificateDer<'static>, KeyPair)> {
        let mut params = CertificateParams::new([host.trim_matches(['[', ']']).to_owned()])?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "Intercepted by ampfuse");
        (params.not_before, params.not_after) = ((now - VALIDITY).into(), (now + VALIDITY).into());
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python has required this since 3.13.
        params.use_authority_key_identifier_extension = true;
        // rcgen derives the serial number from the key, and browsers reject two certificates that share one.
        let key = KeyPair::generate()?;
        Ok((params.signed_by(&key, &self.issuer)?.into(), key))
    }

    fn leaves(&self) -> MutexGuard<'_, HashMap<Box<str>, Leaf>> {
        self.leaves.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use ampfuse_config::PemFile;
    use rcgen::{BasicConstraints, IsCa};

    use super::*;

    fn load(change: impl FnOnce(&mut CertificateParams)) -> anyhow::Result<CertificateAuthority> {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        change(&mut params);
        let file = |pem: String| PemFile { path: "ca.pem".into(), content: pem.into() };
        let cert = file(params.self_signed(&key).unwrap().pem());
        CertificateAuthority::load(&Identity { cert, key: file(key.serialize_pem()) })
    }

    #[test]
    fn a_certificate_that_cannot_sign_is_refused_with_the_cause() {
        let error = |change: fn(&mut CertificateParams)| load(change).unwrap_err().to_string();
        assert!(error(|params| params.is_ca = IsCa::NoCa).contains("not a CA's"));
        assert!(error(|params| params.key_usages = vec![KeyUsagePurpose::CrlSign]).contains("not a CA's"));
        assert!(error(|params| params.not_after = rcgen::date_time_ymd(2001, 1, 1)).contains("2001"));
    }

    #[test]
    fn a_leaf_names_one_host_signs_nothing_and_is_short_lived() {
        let authority = load(|_| {}).unwrap();
        for (host, name) in [("shop.example", "DNSName(shop.example)"), ("[::1]", "IPAddress(")] {
            let (leaf, _) = authority.sign(host, SystemTime::now()).unwrap();
            let (_, leaf) = parse_x509_certificate(&leaf).unwrap();
            let names = &leaf.subject_alternative_name().unwrap().unwrap().value.general_names;
            assert!(names.len() == 1 && names[0].to_string().starts_with(name), "{names:?}");
            assert!(!leaf.is_ca() && leaf.validity().time_to_expiration().unwrap() <= VALIDITY);
        }
    }

    #[test]
    fn a_leaf_is_reused_until_it_is_half_spent_and_its_rejection_is_noted_once() {
        let (authority, now) = (load(|_| {}).unwrap(), SystemTime::now());
        let first = authority.config_at("a.example", now).unwrap();
        assert!(authority.note_rejection("a.example"));
        assert!(Arc::ptr_eq(&first, &authority.config_at("a.example", now + RENEW_AFTER / 2).unwrap()));
        assert!(!Arc::ptr_eq(&first, &authority.config_at("a.example", now + RENEW_AFTER).unwrap()));
        assert!(!authority.note_rejection("a.example"));
    }

    #[test]
    fn the_oldest_leaf_makes_room() {
        let (authority, now) = (load(|_| {}).unwrap(), SystemTime::now());
        for number in 0..=MAX_LEAVES as u64 {
            authority.config_at(&format!("h{number}.example"), now + Duration::from_secs(number)).unwrap();
        }
        let leaves = authority.leaves();
        assert_eq!((leaves.len(), leaves.contains_key("h0.example")), (MAX_LEAVES, false));
    }
}
