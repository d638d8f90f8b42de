//! The egress proxy that `http_proxy`, `https_proxy` and `no_proxy` name.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use url::Url;

use crate::address::{is_loopback_host, leads_to, mask, parse_ip, parse_proxy_url, url_text};
use crate::document::{Document, variable};
use crate::host::canonical_host;

/// Programs read the variables in slightly different ways, and we follow the one that we stand in for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    /// For the command of `run -- CMD`: lower case wins, and `all_proxy` is the fallback.
    Curl,
    /// For sidebreaker and the Cosmo router: upper case wins, loopback is always exempt, and `.a.example` does not
    /// exempt `a.example` itself.
    Go,
}

#[derive(Clone, PartialEq, Eq)]
pub struct ProxyVariables {
    convention: Convention,
    http: Option<Url>,
    https: Option<Url>,
    no_proxy: Vec<Exemption>,
}

/// An entry of `no_proxy`.
#[derive(Clone, PartialEq, Eq)]
struct Exemption {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, PartialEq, Eq)]
enum Hosts {
    All,
    Network(IpNet),
    Domain(String),
    SubdomainsOf(String),
}

impl ProxyVariables {
    /// `None` if they name no proxy but ourselves at `listen`, as when a whole container is given the variables.
    pub(crate) fn read(convention: Convention, listen: SocketAddr, document: &Document<'_>) -> Option<Self> {
        let find = |lower: &str| {
            let (lower, upper) = (lower.to_owned(), lower.to_uppercase());
            let names = if convention == Convention::Go { [upper, lower] } else { [lower, upper] };
            names.into_iter().find_map(|name| Some((variable(&name, document.environment)?, name)))
        };
        let proxy = |name| {
            let (text, name) = find(name).or_else(|| find("all_proxy").filter(|_| convention == Convention::Curl))?;
            let url = parse_proxy_url(&if text.contains("://") { text } else { format!("http://{text}") });
            let unusable = |cause| format!("{name} names a proxy that ampfuse cannot go out through: {cause}");
            url.map_err(|cause| document.cannot_serve("", unusable(cause))).ok().filter(|url| !leads_to(url, listen))
        };
        let (http, https) = (proxy("http_proxy"), proxy("https_proxy"));
        let (no_proxy, _) = find("no_proxy").unwrap_or_default();
        let entries = no_proxy.split([',', ' ']).filter(|entry| !entry.is_empty());
        let no_proxy = entries.map(|entry| Exemption::parse(entry, convention)).collect();
        (http.is_some() || https.is_some()).then_some(Self { convention, http, https, no_proxy })
    }

    pub(crate) fn find(&self, is_tls: bool, host: &str, port: u16) -> Option<&Url> {
        let host = canonical_host(host);
        let is_exempt = self.convention == Convention::Go && is_loopback_host(&host)
            || self.no_proxy.iter().any(|exemption| exemption.covers(&host, port));
        if is_tls { &self.https } else { &self.http }.as_ref().filter(|_| !is_exempt)
    }
}

impl Exemption {
    fn parse(entry: &str, convention: Convention) -> Self {
        let with_port = entry.rsplit_once(':').filter(|_| parse_ip(entry).is_none());
        let with_port = with_port.and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
        let (host, port) = with_port.unwrap_or((entry, None));
        let name = canonical_host(host.trim_start_matches(['*', '.'])).into_owned();
        let hosts = match host.parse().ok().or_else(|| parse_ip(host).map(IpNet::from)) {
            Some(network) => Hosts::Network(network),
            None if host == "*" => Hosts::All,
            None if host.starts_with(['*', '.']) && convention == Convention::Go => Hosts::SubdomainsOf(name),
            None => Hosts::Domain(name),
        };
        Self { hosts, port }
    }

    fn covers(&self, host: &str, port: u16) -> bool {
        let is_under = |name: &str| host.strip_suffix(name).is_some_and(|rest| rest.ends_with('.'));
        self.port.is_none_or(|only| only == port)
            && match &self.hosts {
                Hosts::All => true,
                Hosts::Network(network) => parse_ip(host).is_some_and(|ip: IpAddr| network.contains(&ip)),
                Hosts::Domain(name) => host == name || is_under(name),
                Hosts::SubdomainsOf(name) => is_under(name),
            }
    }
}

/// The proxies, without their credentials.
impl fmt::Display for ProxyVariables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut urls: Vec<_> = self.http.iter().chain(&self.https).map(|url| mask(url_text(url))).collect();
        urls.dedup();
        f.write_str(&urls.join(" and "))
    }
}

impl fmt::Debug for ProxyVariables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::{Config, Overrides, Source};

    const SIDEBREAKER: &str = r#"{"hosts": [{"host": "listed.example"}]}"#;
    const ROUTER: &str = "overrides: {subgraphs: {u: {routing_url: 'https://u.example'}}}";

    fn load(file: &str, has_command: bool, variables: &[(&str, &str)]) -> Config {
        let environment = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        let overrides = Overrides { has_command, ..Overrides::default() };
        crate::load::read(Some(Path::new("file")), file, &Source::default(), &overrides, &environment).unwrap().config
    }

    /// The host of the proxy for a call to `host`, which no upstream lists.
    fn via<'a>(config: &'a Config, is_tls: bool, host: &str, port: u16) -> Option<&'a str> {
        config.defaults.proxy_for_host(is_tls, host, port)?.host_str()
    }

    fn upstream_via<'a>(config: &'a Config, name: &str) -> Option<&'a str> {
        let upstream = &config.upstreams[name];
        upstream.settings.proxy_for(upstream.url.as_ref()?)?.host_str()
    }

    #[test]
    fn a_native_file_follows_the_variables_only_for_a_command() {
        let variables = [("http_proxy", "lower:1"), ("HTTP_PROXY", "http://upper"), ("ALL_PROXY", "http://all")];
        assert_eq!(via(&load("{}", false, &variables), false, "a.example", 80), None);
        let config = load("{}", true, &variables);
        assert_eq!(via(&config, false, "127.0.0.1", 80), Some("lower"));
        assert_eq!(via(&config, true, "a.example", 443), Some("all"));
    }

    #[test]
    fn the_proxy_key_beats_the_variables_and_a_local_or_tcp_url_ignores_them() {
        let file = "upstreams:
          inherits: {url: 'http://a.example', proxy: '${UNSET:-}'}
          own: {url: 'http://a.example', proxy: 'http://own'}
          direct: {url: 'http://a.example', proxy: off}
          local: {url: 'http://localhost:81'}
          database: {url: 'tcp://a.example:5432', listen: 'localhost:5432'}";
        let variables = [("all_proxy", "http://company")];
        let config = load(file, true, &variables);
        let found = ["inherits", "own", "direct", "local", "database"].map(|name| upstream_via(&config, name));
        assert_eq!(found, [Some("company"), Some("own"), None, None, None]);
        assert_eq!(via(&load("defaults: {proxy: off}", true, &variables), false, "a.example", 80), None);
    }

    #[test]
    fn no_proxy_exempts_domains_networks_and_ports() {
        let no_proxy = "A.example, .b.example,c.example:8080,10.0.0.0/8,::2,[::3]:80,fd00::/8";
        let variables = [("http_proxy", "company"), ("no_proxy", no_proxy)];
        let (curl, go) = (load("{}", true, &variables), load(SIDEBREAKER, false, &variables));
        for config in [&curl, &go] {
            for host in ["a.example", "x.A.example.", "x.b.example", "10.1.2.3", "[::2]", "[::3]", "[fd00::1]"] {
                assert_eq!(via(config, false, host, 80), None, "{host}");
            }
            for host in ["xa.example", "c.example", "11.0.0.1"] {
                assert_eq!(via(config, false, host, 80), Some("company"), "{host}");
            }
            assert_eq!(via(config, false, "c.example", 8080), None);
        }
        assert_eq!((via(&curl, false, "b.example", 80), via(&go, false, "b.example", 80)), (None, Some("company")));
        assert_eq!(via(&load("{}", true, &[variables[0], ("NO_PROXY", "*")]), false, "z.example", 80), None);
    }

    #[test]
    fn imported_files_follow_the_variables_as_their_programs_do() {
        let variables = [("https_proxy", "lower"), ("HTTPS_PROXY", "upper"), ("all_proxy", "all")];
        let config = load(SIDEBREAKER, false, &variables);
        assert_eq!(via(&config, true, "other.example", 443), Some("upper"));
        assert_eq!((via(&config, false, "other.example", 80), via(&config, true, "localhost", 443)), (None, None));
        assert_eq!(config.upstreams["listed.example"].settings.proxy_for_host(true, "listed.example", 443), None);
        assert_eq!(upstream_via(&load(ROUTER, false, &variables), "u"), Some("upper"));
    }

    #[test]
    fn a_variable_that_names_our_own_listener_is_passed_over() {
        assert_eq!(load(SIDEBREAKER, false, &[("HTTP_PROXY", "localhost:3129")]).defaults.proxy_variables, None);
    }
}
