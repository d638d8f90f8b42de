//! The origin and the proxies under test.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use ampfuse_benches::raise_descriptor_limit;
use ampfuse_testkit::{Launch, Pki, Process, Sidecar, clean_command, free_port};
use anyhow::{Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use crate::Options;

/// How many addresses the origin answers on, so that each of many upstreams can have its own.
pub const ADDRESSES: usize = 1000;
/// The sizes, in KiB, of the GraphQL responses that the origin serves at `/graphql/SIZE`.
pub const GRAPHQL_KIB: [usize; 2] = [1, 100];

/// A running proxy.
pub struct Contender {
    pub label: String,
    pub port: u16,
    pub process: Box<dyn Deref<Target = Process>>,
}

impl Contender {
    pub fn sidecar(label: &str, sidecar: Sidecar) -> Self {
        Self { label: label.into(), port: sidecar.port, process: Box::new(sidecar) }
    }
}

/// The origin's ports.
pub struct Ports {
    pub plain: u16,
    pub tls: u16,
    pub http2: u16,
}

/// An nginx origin, and the means to put proxies in front of it.
pub struct Rig<'a> {
    pub options: &'a Options,
    pub origin: Ports,
    pub pki: Pki,
    _origin_process: Process,
    folder: TempDir,
}

impl<'a> Rig<'a> {
    pub fn start(options: &'a Options) -> Result<Self> {
        raise_descriptor_limit()?;
        // Threads and children inherit this; only the proxies are moved off it.
        let (core, pid) = (options.load_core.to_string(), std::process::id().to_string());
        let pinned = Process::run(clean_command("taskset").args(["-apc", &core, &pid]));
        ensure!(pinned.code == Some(0), "cannot use core {core}: {}", pinned.stderr);

        let (folder, pki) = (TempDir::new()?, Pki::generate());
        fs::create_dir(folder.path().join("graphql"))?;
        for kib in GRAPHQL_KIB {
            fs::write(folder.path().join(format!("graphql/{kib}")), graphql_response(kib * 1024))?;
        }
        let origin = Ports { plain: free_port(), tls: free_port(), http2: free_port() };
        let server = origin_server(&origin, &pki, folder.path());
        let process = nginx(clean_command("nginx"), folder.path(), origin.plain, &server)?;
        Ok(Self { options, origin, pki, _origin_process: process, folder })
    }

    /// Writes a scratch file.
    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.folder.path().join(name);
        fs::write(&path, text)?;
        Ok(path)
    }

    /// A file with the one upstream `api`, the plain origin, and these keys on it.
    pub fn plain_file(&self, keys: &str) -> String {
        format!("upstreams:\n  api: {{url: 'http://127.0.0.1:{}', {keys}}}\n", self.origin.plain)
    }

    /// The sidecar with one worker on the proxy's core.
    pub fn sidecar(&self, yaml: &str) -> Sidecar {
        self.sidecar_on(&self.options.proxy_core.to_string(), 1, yaml)
    }

    pub fn sidecar_on(&self, cores: &str, workers: usize, yaml: &str) -> Sidecar {
        let launch = Launch::new(&self.options.binary).config(yaml).under(&["taskset", "-c", cores]);
        launch.args(&["--workers", &workers.to_string()]).start()
    }

    pub fn ampfuse(&self, label: &str, yaml: &str) -> Contender {
        Contender::sidecar(label, self.sidecar(yaml))
    }

    /// HAProxy with one thread, and these lines in its `listen` section.
    pub fn haproxy(&self, lines: &str) -> Result<Contender> {
        self.haproxy_bound("", lines)
    }

    /// The same, with these options on its `bind` line.
    pub fn haproxy_bound(&self, options: &str, lines: &str) -> Result<Contender> {
        let port = free_port();
        let config = format!(
            "global\n nbthread 1\n maxconn 6000\n\
             defaults\n mode http\n http-reuse always\n timeout connect 5s\n timeout client 5m\n timeout server 60s\n\
             listen proxy\n bind 127.0.0.1:{port} {options}\n {lines}\n"
        );
        let file = self.write(&format!("haproxy-{port}.cfg"), &config)?;
        let process = Process::spawn(self.on_proxy_core("haproxy").arg("-db").arg("-f").arg(file));
        process.await_port(port);
        Ok(Contender { label: "HAProxy".into(), port, process: Box::new(Box::new(process)) })
    }

    pub fn plain_haproxy(&self) -> Result<Contender> {
        self.haproxy(&format!("server origin 127.0.0.1:{}", self.origin.plain))
    }

    /// nginx as a proxy with one process and kept-alive upstream connections.
    pub fn nginx(&self) -> Result<Contender> {
        let port = free_port();
        let server = format!(
            "upstream origin {{ server 127.0.0.1:{}; keepalive 128; keepalive_requests 1000000000; }}
             server {{
                 listen 127.0.0.1:{port};
                 location / {{ proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection ''; }}
             }}",
            self.origin.plain
        );
        let process = nginx(self.on_proxy_core("nginx"), self.folder.path(), port, &server)?;
        Ok(Contender { label: "nginx".into(), port, process: Box::new(Box::new(process)) })
    }

    fn on_proxy_core(&self, program: &str) -> Command {
        let mut command = clean_command("taskset");
        command.args(["-c", &self.options.proxy_core.to_string(), program]);
        command
    }
}

/// One of the origin's [`ADDRESSES`], all on loopback. The first is 127.0.0.1.
pub fn address(index: usize) -> String {
    format!("127.0.{}.{}", index / 250, index % 250 + 1)
}

/// Runs nginx as a single process, so that its CPU time is that process's and nothing outlives it.
fn nginx(mut command: Command, folder: &Path, port: u16, servers: &str) -> Result<Process> {
    let scratch: String =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};")).concat();
    let config = format!(
        "daemon off; master_process off; pid nginx-{port}.pid; error_log stderr;
         events {{ worker_connections 16000; }}
         http {{ access_log off; keepalive_requests 1000000000; keepalive_timeout 10m; {scratch} {servers} }}"
    );
    let file = folder.join(format!("nginx-{port}.conf"));
    fs::write(&file, config)?;
    let process = Process::spawn(command.arg("-p").arg(folder).arg("-c").arg(file));
    process.await_port(port);
    Ok(process)
}

fn origin_server(Ports { plain, tls, http2 }: &Ports, pki: &Pki, root: &Path) -> String {
    let listens: String = (0..ADDRESSES).map(|index| format!("listen {}:{plain};\n", address(index))).collect();
    let (cert, key) = (&pki.server.cert, &pki.server.key);
    // nginx answers a POST for a file with 405, which `error_page` turns into the file.
    format!(
        "server {{
             listen 127.0.0.1:{tls} ssl; listen 127.0.0.1:{http2} ssl http2; {listens}
             ssl_certificate {cert:?}; ssl_certificate_key {key:?}; ssl_protocols TLSv1.3;
             ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
             default_type application/json;
             location / {{ return 200 '{{\"id\":1,\"name\":\"a small answer\"}}'; }}
             location /graphql/ {{ root {root:?}; open_file_cache max=8; error_page 405 =200 $uri; }}
         }}"
    )
}

/// A list of products of about `bytes` bytes, with no errors.
fn graphql_response(bytes: usize) -> String {
    let product =
        |id: usize| json!({"id": format!("{id:06}"), "name": "Standing desk", "price": 349.5, "tags": ["oak"]});
    let products: Vec<_> = (0..bytes / (product(0).to_string().len() + 1)).map(product).collect();
    json!({"data": {"products": products}}).to_string()
}
