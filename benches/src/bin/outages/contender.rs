//! The breakers that are compared. Each gets the timeout and the replicas, and otherwise keeps its defaults where it
//! has them. Its best balancer for uneven replicas is used, and retries are off where that is possible.

use std::path::{Path, absolute};
use std::process::Command;
use std::{env, fs};

use ampfuse_testkit::{Process, clean_command, free_port};
use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::scenario::{Scenario, TIMEOUT};

pub const SHARD_HEADER: &str = "x-shard";
const TIMEOUT_SECONDS: u64 = TIMEOUT.as_secs();

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Contender {
    None,
    Haproxy,
    Nginx,
    EnvoyOutliers,
    EnvoyAdmission,
    Traefik,
    OldDefaults,
    Ampfuse,
}

/// A contender that listens. Its process ends when this is dropped.
pub struct Running {
    /// Callers take these in turn.
    pub ports: Vec<u16>,
    process: Option<Process>,
    _folder: TempDir,
}

impl Running {
    pub fn is_alive(&self) -> bool {
        self.process.as_ref().is_none_or(|process| process.exit_status().is_none())
    }

    pub fn log(&self) -> String {
        self.process.as_ref().map(Process::log).unwrap_or_default()
    }
}

impl Contender {
    pub fn label(self) -> &'static str {
        match self {
            Self::None => "No breaker",
            Self::Haproxy => "HAProxy",
            Self::Nginx => "nginx",
            Self::EnvoyOutliers => "Envoy, outlier detection",
            Self::EnvoyAdmission => "Envoy, admission control",
            Self::Traefik => "Traefik",
            Self::OldDefaults => "ampfuse, 0.1 defaults",
            Self::Ampfuse => "ampfuse",
        }
    }

    pub fn settings(self) -> &'static str {
        match self {
            Self::None => "callers take the replicas in turn.",
            Self::Haproxy => "`check observe layer7 error-limit 10 on-error mark-down`, and `balance leastconn`.",
            Self::Nginx => {
                "`max_fails=10` and `least_conn`, with a backup server that answers 503, without which nginx never \
                 marks a lone server down. It counts a status only if it may retry it, so it alone retries on \
                 another replica."
            }
            Self::EnvoyOutliers => "`outlier_detection` that may eject every host, no panic mode, and `LEAST_REQUEST`.",
            Self::EnvoyAdmission => "the `admission_control` filter, and `LEAST_REQUEST`.",
            Self::Traefik => "`circuitBreaker` at half of the calls failing, and `p2c`.",
            Self::OldDefaults => {
                "`trip: {consecutive: 10, rate: {}}`, `open_for: {min: 1s, max: 30s}` and `half_open: {probes: 1}`."
            }
            Self::Ampfuse => "the defaults. In `NamedShard` it has `split: [header:x-shard]`.",
        }
    }

    /// A peer's program, and the argument that makes it print its version.
    fn peer(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Haproxy => Some(("haproxy", "-v")),
            Self::Nginx => Some(("nginx", "-v")),
            Self::EnvoyOutliers | Self::EnvoyAdmission => Some(("envoy", "--version")),
            Self::Traefik => Some(("traefik", "version")),
            Self::None | Self::OldDefaults | Self::Ampfuse => None,
        }
    }

    /// Envoy and Traefik are left out where they are not installed. Any other that is missing is an error.
    pub fn is_available(self) -> bool {
        let path = env::var_os("PATH").unwrap_or_default();
        match self.peer() {
            Some((program @ ("envoy" | "traefik"), _)) => env::split_paths(&path).any(|it| it.join(program).is_file()),
            _ => true,
        }
    }

    /// A peer's version, in brackets.
    pub fn version(self) -> String {
        let Some((program, argument)) = self.peer() else { return String::new() };
        let printed = Process::run(clean_command(program).arg(argument));
        let text = printed.stdout + &printed.stderr;
        let mut numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.');
        numbers.find(|it| it.matches('.').count() == 2).map(|version| format!(" ({version})")).unwrap_or_default()
    }

    pub fn start(self, scenario: Scenario, replicas: &[u16], ampfuse: &Path) -> Result<Running> {
        let setup = Setup { port: free_port(), replicas, folder: TempDir::new()? };
        let mut command = match self {
            Self::None => return Ok(Running { ports: replicas.to_vec(), process: None, _folder: setup.folder }),
            Self::Haproxy => setup.haproxy()?,
            Self::Nginx => setup.nginx()?,
            Self::EnvoyOutliers | Self::EnvoyAdmission => setup.envoy(self == Self::EnvoyAdmission)?,
            Self::Traefik => setup.traefik()?,
            Self::OldDefaults => {
                let (trip, open_for) = (json!({"consecutive": 10, "rate": {}}), json!({"min": "1s", "max": "30s"}));
                setup.ampfuse(ampfuse, json!({"trip": trip, "open_for": open_for, "half_open": {"probes": 1}}))?
            }
            Self::Ampfuse if scenario == Scenario::NamedShard => {
                setup.ampfuse(ampfuse, json!({"split": [format!("header:{SHARD_HEADER}")]}))?
            }
            Self::Ampfuse => setup.ampfuse(ampfuse, json!({}))?,
        };
        let process = Process::spawn(command.current_dir(&setup.folder));
        process.await_port(setup.port);
        Ok(Running { ports: vec![setup.port], process: Some(process), _folder: setup.folder })
    }
}

/// Each method writes a contender's file into `folder`, and returns the command that runs it there.
struct Setup<'a> {
    port: u16,
    replicas: &'a [u16],
    folder: TempDir,
}

impl Setup<'_> {
    fn write(&self, name: &str, text: impl ToString) -> Result<()> {
        Ok(fs::write(self.folder.path().join(name), text.to_string())?)
    }

    fn each_replica<T, C: FromIterator<T>>(&self, describe: impl Fn(u16) -> T) -> C {
        self.replicas.iter().copied().map(describe).collect()
    }

    fn ampfuse(&self, binary: &Path, mut keys: Value) -> Result<Command> {
        let urls: Vec<_> = self.each_replica(|port| format!("http://127.0.0.1:{port}"));
        match &urls[..] {
            [url] => keys["url"] = json!(url),
            _ => keys["endpoints"] = json!(urls),
        }
        keys["listen"] = json!(format!("127.0.0.1:{}", self.port));
        keys["timeout"] = json!(format!("{TIMEOUT_SECONDS}s"));
        self.write("ampfuse.yaml", json!({"listen": "127.0.0.1:0", "admin": "off", "upstreams": {"api": keys}}))?;
        Ok(command(absolute(binary)?, "run --workers 1"))
    }

    fn haproxy(&self) -> Result<Command> {
        let servers: String = self.each_replica(|port| format!(" server s{port} 127.0.0.1:{port}\n"));
        let port = self.port;
        let config = format!(
            "global\n nbthread 1\n maxconn 1000\n\
             listen api\n mode http\n bind 127.0.0.1:{port}\n balance leastconn\n retries 0\n http-reuse always\n \
             timeout connect {TIMEOUT_SECONDS}s\n timeout server {TIMEOUT_SECONDS}s\n timeout client 5m\n \
             default-server check observe layer7 error-limit 10 on-error mark-down\n{servers}"
        );
        self.write("haproxy.cfg", config)?;
        Ok(command("haproxy", "-db -f haproxy.cfg"))
    }

    fn nginx(&self) -> Result<Command> {
        let servers: String = self.each_replica(|port| format!("server 127.0.0.1:{port} max_fails=10;"));
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {it};"));
        let (port, backup, scratch) = (self.port, free_port(), scratch.concat());
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr crit;
             events {{ worker_connections 2000; }}
             http {{
                 access_log off; keepalive_timeout 5m; {scratch}
                 upstream api {{ least_conn; {servers} server 127.0.0.1:{backup} backup max_fails=0; keepalive 128; }}
                 server {{ listen 127.0.0.1:{backup}; return 503; }}
                 server {{
                     listen 127.0.0.1:{port};
                     location / {{
                         proxy_pass http://api; proxy_http_version 1.1; proxy_set_header Connection '';
                         proxy_read_timeout {TIMEOUT_SECONDS}s;
                         proxy_next_upstream error timeout http_500 http_503 http_429;
                     }}
                 }}
             }}"
        );
        self.write("nginx.conf", config)?;
        Ok(command("nginx", "-p . -c nginx.conf"))
    }

    fn envoy(&self, has_admission_control: bool) -> Result<Command> {
        let address = |port: u16| json!({"socket_address": {"address": "127.0.0.1", "port_value": port}});
        let filter = |name: &str, message: &str, mut config: Value| {
            config["@type"] = json!(format!("type.googleapis.com/envoy.extensions.filters.{name}.v3.{message}"));
            json!({"name": format!("envoy.filters.{name}"), "typed_config": config})
        };
        let hosts: Value = self.each_replica(|port| json!({"endpoint": {"address": address(port)}}));
        let mut cluster = json!({
            "name": "api",
            "lb_policy": "LEAST_REQUEST",
            "load_assignment": {"cluster_name": "api", "endpoints": [{"lb_endpoints": hosts}]},
        });
        let mut http_filters = vec![filter("http.router", "Router", json!({}))];
        if has_admission_control {
            http_filters
                .insert(0, filter("http.admission_control", "AdmissionControl", json!({"success_criteria": {}})));
        } else {
            cluster["outlier_detection"] = json!({"max_ejection_percent": 100});
            cluster["common_lb_config"] = json!({"healthy_panic_threshold": {"value": 0}});
        }
        let route =
            json!({"match": {"prefix": "/"}, "route": {"cluster": "api", "timeout": format!("{TIMEOUT_SECONDS}s")}});
        let manager = json!({
            "stat_prefix": "api",
            "route_config": {"virtual_hosts": [{"name": "api", "domains": ["*"], "routes": [route]}]},
            "http_filters": http_filters,
        });
        let manager = filter("network.http_connection_manager", "HttpConnectionManager", manager);
        let listener = json!({"address": address(self.port), "filter_chains": [{"filters": [manager]}]});
        self.write("envoy.json", json!({"static_resources": {"listeners": [listener], "clusters": [cluster]}}))?;
        Ok(command("envoy", "-c envoy.json --concurrency 1 --disable-hot-restart --log-level error"))
    }

    fn traefik(&self) -> Result<Command> {
        let servers: Value = self.each_replica(|port| json!({"url": format!("http://127.0.0.1:{port}")}));
        let expression = "ResponseCodeRatio(500, 600, 0, 600) > 0.5 || NetworkErrorRatio() > 0.5";
        let http = json!({
            "routers": {"api": {"rule": "PathPrefix(`/`)", "service": "api", "middlewares": ["breaker"]}},
            "middlewares": {"breaker": {"circuitBreaker": {"expression": expression}}},
            "services": {"api": {"loadBalancer": {"servers": servers, "strategy": "p2c"}}},
        });
        self.write("routes.yaml", json!({"http": http}))?;
        // By default Traefik calls its maker to ask for a newer version.
        let arguments = format!(
            "--global.checkNewVersion=false --global.sendAnonymousUsage=false --providers.file.filename=routes.yaml \
             --entryPoints.api.address=127.0.0.1:{} \
             --serversTransport.forwardingTimeouts.responseHeaderTimeout={TIMEOUT_SECONDS}s",
            self.port
        );
        Ok(command("traefik", &arguments))
    }
}

fn command(program: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = clean_command(program.as_ref());
    command.args(arguments.split(' '));
    command
}
