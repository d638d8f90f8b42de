//! What is compared with what.

use std::fs;

use ampfuse_benches::interleave;
use ampfuse_testkit::{Conn, Redis, Request, Server, eventually};
use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::load::{self, Traffic};
use crate::rig::{ADDRESSES, Contender, GRAPHQL_KIB, Rig, address};
use crate::{memory, report};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Section {
    /// CPU per request, beside HAProxy and nginx.
    Request,
    /// CPU per refusal, beside HAProxy's immediate 503.
    Refusal,
    /// CPU per tunnelled GB, beside HAProxy with splice.
    Tunnel,
    /// Latency at a fixed rate.
    Latency,
    /// Resident memory with idle connections, waiting uploads, stalled readers and many upstreams.
    Memory,
    /// Many upstreams against one.
    Upstreams,
    /// An HTTP/1.1 upstream over TLS.
    Tls,
    /// An HTTP/2 upstream over TLS.
    Http2,
    /// An intercepted request, beside HAProxy with TLS on both sides.
    Intercept,
    /// Three endpoints with a breaker for each path, beside HAProxy with three servers.
    Endpoints,
    /// Two workers against one.
    Workers,
    /// An adaptive timeout with retries against the defaults, on two workers.
    Adaptive,
    /// Retries on against off.
    Retries,
    /// A fleet against none.
    Fleet,
    /// GraphQL inspection on against off.
    Graphql,
}

impl Section {
    pub fn run(self, rig: &Rig) -> Result<()> {
        let plain = |label| rig.ampfuse(label, &rig.plain_file(""));
        match self {
            Self::Request => {
                let contenders = [rig.plain_haproxy()?, rig.nginx()?, plain("ampfuse")];
                cpu_per_request(rig, "Requests, 64 connections", &contenders, &Traffic::get(200))
            }
            Self::Refusal => refusal(rig),
            Self::Tunnel => tunnel(rig),
            Self::Latency => {
                let contenders = [rig.plain_haproxy()?, plain("ampfuse")];
                compare(rig, "Latency at 5,000 requests/s", ["p99 µs", "p50 µs"], &contenders, load::fixed_rate)
            }
            Self::Memory => memory::run(rig),
            Self::Upstreams => upstreams(rig),
            Self::Tls => secure(rig, "An HTTP/1.1 upstream over TLS", rig.origin.tls, "http/1.1"),
            Self::Http2 => secure(rig, "An HTTP/2 upstream over TLS", rig.origin.http2, "h2"),
            Self::Intercept => intercept(rig),
            Self::Endpoints => endpoints(rig),
            Self::Workers => on_both_cores(rig, "Workers", [("one worker", 1, ""), ("two workers", 2, "")]),
            Self::Adaptive => {
                let adaptive = "timeout: {min: 300ms, max: 2s}, retry: {retries: 2}";
                on_both_cores(rig, "Two workers", [("defaults", 2, ""), ("adaptive timeout and retries", 2, adaptive)])
            }
            Self::Retries => {
                let contenders = [plain("off"), rig.ampfuse("on", &rig.plain_file("retry: {retries: 2}"))];
                cpu_per_request(rig, "Retries, with none needed", &contenders, &Traffic::get(200))
            }
            Self::Fleet => fleet(rig),
            Self::Graphql => GRAPHQL_KIB.into_iter().try_for_each(|kib| graphql(rig, kib)),
        }
    }
}

fn refusal(rig: &Rig) -> Result<()> {
    let sidecar = rig.sidecar(&rig.plain_file(""));
    sidecar.force("api", "open");
    let haproxy = rig.haproxy("http-request return status 503 content-type text/plain string open")?;
    cpu_per_request(rig, "Refusals", &[haproxy, Contender::sidecar("ampfuse", sidecar)], &Traffic::get(503))
}

fn tunnel(rig: &Rig) -> Result<()> {
    let source = Server::start(|mut conn| {
        conn.some()?;
        let block = vec![b'x'; 1 << 20];
        loop {
            conn.send(&block)?;
        }
    });
    let authority = source.authority();
    let splicing = format!("mode tcp\n option splice-request\n option splice-response\n server source {authority}");
    let contenders = [rig.haproxy(&splicing)?, rig.ampfuse("ampfuse", "unlisted: guard")];
    let haproxy_port = contenders[0].port;
    compare(rig, "One tunnel, downloading", ["CPU s per GB", "GB/s"], &contenders, |contender, seconds| {
        let mut conn = Conn::open(contender.port);
        if contender.port != haproxy_port {
            let answer = conn.connect(&authority)?;
            ensure!(answer.status == 200, "CONNECT got {answer:?}");
        }
        conn.send("go")?;
        load::download(contender, &conn, seconds)
    })
}

fn upstreams(rig: &Rig) -> Result<()> {
    let file = |count: usize, host: fn(usize) -> String| -> String {
        let entry = |index| format!("  u{index:03}: {{url: 'http://{}:{}'}}\n", host(index), rig.origin.plain);
        format!("upstreams:\n{}", (0..count).map(entry).collect::<String>())
    };
    let contenders = [
        rig.ampfuse("one", &file(1, address)),
        rig.ampfuse("1,000 at one address", &file(ADDRESSES, |_| address(0))),
        rig.ampfuse("1,000 at an address each", &file(ADDRESSES, address)),
    ];
    compare(rig, "Upstreams, called in turn", REQUEST_COLUMNS, &contenders, |contender, seconds| {
        // As many paths for the one as for the many, so that wrk does the same work.
        let count = if contender.port == contenders[0].port { 1 } else { ADDRESSES };
        let paths = (0..ADDRESSES).map(|index| format!("/u{:03}/", index % count)).collect();
        load::saturate(rig, contender, &Traffic { paths, ..Traffic::get(200) }, seconds)
    })
}

fn secure(rig: &Rig, title: &str, port: u16, alpn: &str) -> Result<()> {
    let ca = &rig.pki.ca;
    let contenders = [
        rig.haproxy(&format!("server origin 127.0.0.1:{port} ssl verify required ca-file {ca:?} alpn {alpn}"))?,
        rig.ampfuse(
            "ampfuse",
            &format!("upstreams: {{api: {{url: 'https://127.0.0.1:{port}', tls: {{ca: {ca:?}}}}}}}"),
        ),
    ];
    cpu_per_request(rig, title, &contenders, &Traffic::get(200))
}

fn intercept(rig: &Rig) -> Result<()> {
    let (pki, port) = (&rig.pki, rig.origin.tls);
    let (ca, ca_key, host) = (&pki.ca, &pki.ca_key, format!("localhost:{port}"));
    let identity =
        rig.write("identity.pem", &(fs::read_to_string(&pki.server.cert)? + &fs::read_to_string(&pki.server.key)?))?;
    let server = format!("server origin 127.0.0.1:{port} ssl verify required ca-file {ca:?} alpn http/1.1");
    let file =
        format!("intercept_ca: {{cert: {ca:?}, key: {ca_key:?}}}\ndefaults: {{intercept: true, tls: {{ca: {ca:?}}}}}");
    let contenders = [rig.haproxy_bound(&format!("ssl crt {identity:?}"), &server)?, rig.ampfuse("ampfuse", &file)];
    let (haproxy_port, trust, request) = (contenders[0].port, pki.trusting(), Request::get("/").header("Host", &host));
    compare(rig, "Intercepted requests, with TLS on both sides", REQUEST_COLUMNS, &contenders, |contender, seconds| {
        let port = contender.port;
        let open = || {
            let mut conn = Conn::open(port);
            ensure!(port == haproxy_port || conn.connect(&host)?.status == 200, "the CONNECT was refused");
            Ok(conn.tls_client(trust.clone())?)
        };
        load::saturate_connections(contender, open, &request, seconds)
    })
}

fn endpoints(rig: &Rig) -> Result<()> {
    let hosts = [0, 1, 2].map(|index| format!("{}:{}", address(index), rig.origin.plain));
    let servers: String = hosts.iter().zip(1..).map(|(host, number)| format!("server s{number} {host}\n ")).collect();
    let urls = hosts.map(|host| format!("http://{host}"));
    let contenders = [
        rig.haproxy(&servers)?,
        rig.ampfuse("ampfuse, one url", &rig.plain_file("")),
        rig.ampfuse("ampfuse", &format!("upstreams: {{api: {{endpoints: {urls:?}, split: [path]}}}}")),
    ];
    let paths = ["users", "orders", "carts", "items"].map(|kind| format!("/api/{kind}/42")).into();
    cpu_per_request(rig, "Three endpoints, split by path", &contenders, &Traffic { paths, ..Traffic::get(200) })
}

/// Compares sidecars, each given as its label, its number of workers and the keys of its upstream.
fn on_both_cores(rig: &Rig, title: &str, sidecars: [(&str, usize, &str); 2]) -> Result<()> {
    let cores = format!("{},{}", rig.options.proxy_core, rig.options.load_core);
    let contenders = sidecars.map(|(label, workers, keys)| {
        Contender::sidecar(label, rig.sidecar_on(&cores, workers, &rig.plain_file(keys)))
    });
    cpu_per_request(rig, &format!("{title}, sharing both cores with the load"), &contenders, &Traffic::get(200))
}

fn fleet(rig: &Rig) -> Result<()> {
    let (redis, alone) = (Redis::start(), rig.plain_file(""));
    let member = rig.sidecar(&format!("{alone}fleet: {{name: bench, redis: '{}'}}", redis.url()));
    eventually("the sidecar joins its fleet", || member.metric("ampfuse_fleet_connected", &[]) == Some(1.0));
    let contenders = [rig.ampfuse("off", &alone), Contender::sidecar("on", member)];
    cpu_per_request(rig, "A fleet", &contenders, &Traffic::get(200))
}

fn graphql(rig: &Rig, kib: usize) -> Result<()> {
    let contenders = [rig.ampfuse("off", &rig.plain_file("")), rig.ampfuse("on", &rig.plain_file("graphql: true"))];
    let json = Some(r#"{"query":"query Products { products { id name price tags } }"}"#);
    let traffic = Traffic { paths: vec![format!("/api/graphql/{kib}")], json, status: 200 };
    cpu_per_request(rig, &format!("GraphQL inspection, {kib} KiB responses"), &contenders, &traffic)
}

const REQUEST_COLUMNS: [&str; 2] = ["CPU µs per request", "Requests/s"];

fn cpu_per_request(rig: &Rig, title: &str, contenders: &[Contender], traffic: &Traffic) -> Result<()> {
    compare(rig, title, REQUEST_COLUMNS, contenders, |contender, seconds| {
        load::saturate(rig, contender, traffic, seconds)
    })
}

/// Warms each contender up for a second, measures the rounds and prints the table.
fn compare(
    rig: &Rig,
    title: &str,
    columns: [&str; 2],
    contenders: &[Contender],
    measure: impl Fn(&Contender, u32) -> Result<[f64; 2]>,
) -> Result<()> {
    interleave(1, contenders, |contender| measure(contender, 1))?;
    let results =
        interleave(rig.options.rounds.into(), contenders, |contender| measure(contender, rig.options.seconds))?;
    report::table(title, columns, contenders, &results);
    Ok(())
}
