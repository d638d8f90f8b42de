//! Makes the command of `run --intercept -- CMD` trust our certificate authority, beside the roots that it had.
//!
//! Each family of clients reads a variable of its own, which names a file of roots. Every one is pointed at a private
//! copy of the roots that its clients would have used, with ours added. No trust store is changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, ensure};
use rustls_native_certs::CertificateResult;
use tempfile::TempDir;

/// Where a variable's clients find their roots when it is not set.
#[derive(Clone, Copy, Debug)]
enum Unset {
    /// Where OpenSSL does.
    OpenSsl,
    /// In the first of these variables that is set, and otherwise in the system's store.
    Use(&'static [&'static str]),
    /// The variable only adds to roots that they always have.
    AddsOnly,
}

const VARIABLES: [(&str, Unset); 11] = [
    ("SSL_CERT_FILE", Unset::OpenSsl),
    ("CURL_CA_BUNDLE", Unset::OpenSsl),
    ("CARGO_HTTP_CAINFO", Unset::OpenSsl),
    ("REQUESTS_CA_BUNDLE", Unset::Use(&["CURL_CA_BUNDLE"])),
    ("AWS_CA_BUNDLE", Unset::Use(&["REQUESTS_CA_BUNDLE"])),
    ("PIP_CERT", Unset::Use(&["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])),
    ("HTTPLIB2_CA_CERTS", Unset::Use(&[])),
    ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", Unset::Use(&[])),
    ("GIT_SSL_CAINFO", Unset::Use(&[])),
    ("NODE_EXTRA_CA_CERTS", Unset::AddsOnly),
    ("DENO_CERT", Unset::AddsOnly),
];

/// The roots that a variable's clients had.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Roots {
    None,
    /// Those of `SSL_CERT_FILE` and `SSL_CERT_DIR` if either is set, and otherwise the system's.
    OpenSsl,
    /// The system's, for clients that pay no heed to those two variables.
    System,
    At(PathBuf),
}

/// Every root that the command's clients had, as PEM. The sidecar now verifies upstreams for them, so it needs them
/// all.
pub fn child_roots() -> String {
    let sources: BTreeSet<_> = VARIABLES.into_iter().map(|(name, unset)| Roots::of(name, unset)).collect();
    sources.iter().filter(|&roots| *roots != Roots::OpenSsl).filter_map(|roots| roots.read().ok()).collect()
}

/// The files are removed when this is dropped.
#[derive(Debug)]
pub struct Bundles {
    pub variables: Vec<(&'static str, PathBuf)>,
    _folder: TempDir,
}

impl Bundles {
    /// `ca` is the PEM file of our certificate.
    pub fn write(ca: &[u8]) -> anyhow::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix("ampfuse-").tempdir();
        let folder = folder.context("cannot make a folder for the command's CA bundle (TMPDIR chooses the place)")?;

        let mut users = BTreeMap::<_, Vec<_>>::new();
        VARIABLES.into_iter().for_each(|(name, unset)| users.entry(Roots::of(name, unset)).or_default().push(name));
        let (ca, mut variables) = (certificates_in(ca)?, Vec::new());
        for (roots, names) in users {
            // Only a warning, since the command may have no client that reads this variable.
            let warn = |error: &_| tracing::warn!("{} will hold only our CA, because {error:#}.", names[0]);
            let roots = roots.read().inspect_err(warn).unwrap_or_default();
            let path = folder.path().join(names[0].to_lowercase()).with_extension("pem");
            fs::write(&path, roots + &ca).with_context(|| format!("cannot write {}", path.display()))?;
            variables.extend(names.into_iter().map(|name| (name, path.clone())));
        }
        Ok(Self { variables, _folder: folder })
    }
}

impl Roots {
    fn of(name: &'static str, unset: Unset) -> Self {
        let named_by = |name: &str| env::var_os(name).filter(|path| !path.is_empty()).map(|path| Self::At(path.into()));
        let is_redirected = ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().any(|name| named_by(name).is_some());
        let system = if is_redirected { Self::System } else { Self::OpenSsl };
        named_by(name).unwrap_or_else(|| match unset {
            Unset::OpenSsl => Self::OpenSsl,
            Unset::Use(others) => others.iter().copied().find_map(named_by).unwrap_or(system),
            Unset::AddsOnly => Self::None,
        })
    }

    /// As PEM.
    fn read(&self) -> anyhow::Result<String> {
        let encode = |found: CertificateResult| -> String {
            found.certs.iter().map(|cert| pem::encode(&pem::Pem::new("CERTIFICATE", &**cert))).collect()
        };
        let in_folder = |path: &Path| encode(rustls_native_certs::load_certs_from_paths(None, Some(path)));
        let roots = match self {
            Self::None => return Ok(String::new()),
            Self::OpenSsl => Ok(encode(rustls_native_certs::load_native_certs())),
            Self::System => Ok(openssl_probe::candidate_cert_dirs().map(in_folder).collect()),
            Self::At(path) if path.is_dir() => Ok(in_folder(path)),
            Self::At(path) => fs::read(path).and_then(|content| certificates_in(&content)),
        };
        let place = if let Self::At(path) = self { path.to_string_lossy() } else { "the system's store".into() };
        let roots = roots.with_context(|| format!("no roots can be read from {place}"))?;
        ensure!(!roots.is_empty(), "{place} holds no PEM certificate");
        Ok(roots)
    }
}

/// Leaves out any key that shares the file.
fn certificates_in(file: &[u8]) -> io::Result<String> {
    let sections = pem::parse_many(file).map_err(io::Error::other)?;
    Ok(sections.iter().filter(|section| section.tag().ends_with("CERTIFICATE")).map(pem::encode).collect())
}
