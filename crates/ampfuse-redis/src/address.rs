//! Where Redis is.

use std::fmt;

use redis::{ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::Error;

/// Where Redis is: one server, a master behind Sentinel, or a Cluster.
///
/// A URL is `redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`, or `rediss://` for TLS. Neither errors nor `Debug`
/// show the password.
///
/// ```
/// use ampfuse_redis::Redis;
///
/// assert!(Redis::sentinel(["redis://10.0.0.1:26379", "redis://10.0.0.2:26379"], "main").is_ok());
///
/// let error = Redis::single("http://:secret@10.0.0.1").unwrap_err();
/// assert!(!error.to_string().contains("secret"));
/// ```
#[derive(Clone, Debug)]
pub struct Redis {
    pub(crate) kind: Kind,
    pub(crate) servers: Vec<Server>,
    pub(crate) roots: Option<RootCertStore>,
    pub(crate) sentinel_login: Option<Login>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Single,
    Sentinel { master: String },
    Cluster,
}

/// A user and password, which `Debug` does not show.
#[derive(Clone)]
pub(crate) struct Login(pub RedisConnectionInfo);

#[derive(Clone)]
pub(crate) struct Server {
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
    pub login: RedisConnectionInfo,
}

impl Redis {
    /// One server.
    ///
    /// # Errors
    ///
    /// The URL cannot be read.
    pub fn single(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::new(Kind::Single, "redis", [url])
    }

    /// The master that these Sentinels know as `master`, followed through failovers.
    ///
    /// A Sentinel's URL also gives the user, password, database and TLS for the master that it names.
    ///
    /// # Errors
    ///
    /// There is no URL, one cannot be read, or `master` is empty.
    pub fn sentinel(urls: impl IntoIterator<Item = impl AsRef<str>>, master: impl Into<String>) -> Result<Self, Error> {
        let master = master.into();
        Error::unless(!master.is_empty(), "redis.master", "must not be empty")?;
        Self::new(Kind::Sentinel { master }, "redis.sentinel", urls)
    }

    /// Logs in to the Sentinels with a password of their own. The URLs' user and password then serve only the master.
    ///
    /// It has no effect without [`sentinel`](Self::sentinel).
    #[must_use]
    pub fn sentinel_login(self, user: Option<&str>, password: &str) -> Self {
        let mut login = RedisConnectionInfo::default().set_password(password);
        if let Some(user) = user {
            login = login.set_username(user);
        }
        Self { sentinel_login: Some(Login(login)), ..self }
    }

    /// The Cluster that these servers belong to. A fleet lives in one slot.
    ///
    /// # Errors
    ///
    /// There is no URL, or one cannot be read or names a database other than 0.
    pub fn cluster(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let (key, message) = ("redis.cluster", "a Cluster has only database 0, so leave the database out of its URLs");
        let cluster = Self::new(Kind::Cluster, key, urls)?;
        Error::unless(cluster.servers.iter().all(|server| server.login.db() == 0), key, message)?;
        Ok(cluster)
    }

    /// Trusts the certificate authorities in `pem` for `rediss://`, in place of the system's.
    ///
    /// # Errors
    ///
    /// `pem` holds no certificate that can be used.
    pub fn ca_certificates(self, pem: impl AsRef<[u8]>) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_ref()).flatten());
        Error::unless(!roots.is_empty(), "redis", "the certificate authorities hold no PEM certificate")?;
        Ok(Self { roots: Some(roots), ..self })
    }

    fn new(kind: Kind, key: &'static str, urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let parse = |url: &str| Server::parse(url).map_err(|message| Error::setting(key, message));
        let servers = urls.into_iter().map(|url| parse(url.as_ref())).collect::<Result<Vec<_>, _>>()?;
        Error::unless(!servers.is_empty(), key, "must list at least one URL")?;
        Ok(Self { kind, servers, roots: None, sentinel_login: None })
    }
}

impl Server {
    /// No part of the URL is quoted in an error, since a mistyped one can have its password anywhere.
    fn parse(url: &str) -> Result<Self, &'static str> {
        const FORM: &str = "must be a URL like redis://HOST:PORT or rediss://USER:PASSWORD@HOST:PORT/DATABASE, \
            with any of / ? # % in the password percent-encoded";
        let info = url.into_connection_info().map_err(|_| FORM)?;
        let (host, port, is_tls) = match info.addr() {
            ConnectionAddr::Tcp(host, port) => (host, *port, false),
            ConnectionAddr::TcpTls { host, port, insecure: false, .. } => (host, *port, true),
            ConnectionAddr::TcpTls { .. } => return Err("#insecure is not supported: trust the server's CA instead"),
            _ => return Err(FORM),
        };
        Ok(Self { host: host.clone(), port, is_tls, login: info.redis_settings().clone() })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", ConnectionAddr::Tcp(self.host.clone(), self.port))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}
