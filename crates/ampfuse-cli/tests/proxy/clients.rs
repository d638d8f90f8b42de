//! Real clients, each through an outage and a recovery, over HTTP and over HTTPS.

use std::path::Path;
use std::process::Command;

use ampfuse_testkit::{Finished, Origin, Pki, Process, Reply, Sidecar, clean_command, together};

use crate::support::*;

/// The wait grows until it outlasts the start of a client, however slow the machine.
const POLICY: &str = "trip: {consecutive: 2}, open_for: {min: 1s, max: 20s, jitter: 0}, half_open: {successes: 1}";

/// Builds a command that fetches a URL, trusting a CA, and prints the body or the error.
type Client = fn(&Sidecar, &str, &Path) -> Command;

fn with_proxy_variables(program: &str, sidecar: &Sidecar) -> Command {
    let mut command = clean_command(program);
    command.env("http_proxy", sidecar.url()).env("https_proxy", sidecar.url());
    command
}

fn curl(sidecar: &Sidecar, url: &str, ca: &Path) -> Command {
    let mut command = with_proxy_variables("curl", sidecar);
    command.args(["--disable", "--silent", "--show-error", url, "--cacert"]).arg(ca);
    command
}

fn requests(sidecar: &Sidecar, url: &str, ca: &Path) -> Command {
    // The system's Python, to which distributions add `requests`.
    let mut command = with_proxy_variables("/usr/bin/python3", sidecar);
    command.args(["-c", "import requests, sys; print(requests.get(sys.argv[1]).text)", url]);
    command.env("REQUESTS_CA_BUNDLE", ca);
    command
}

/// Node 20 reads no proxy variable, so it addresses the gateway.
fn node(sidecar: &Sidecar, _url: &str, _ca: &Path) -> Command {
    let mut command = clean_command("node");
    command.args(["-e", "fetch(process.argv[1]).then((r) => r.text()).then(console.log)", &(sidecar.url() + "/api/")]);
    command
}

/// Node's own HTTP client, with its own TLS inside a CONNECT.
fn node_tunnelling(sidecar: &Sidecar, url: &str, ca: &Path) -> Command {
    let script = "
        const [proxy, url] = process.argv.slice(1).map((text) => new URL(text));
        http.request(proxy, { method: 'CONNECT', path: url.host }).end().on('connect', (answer, socket) => {
            if (answer.statusCode !== 200) return console.log(answer.statusCode), socket.destroy();
            const secure = url.protocol === 'https:';
            const createConnection = () => (secure ? tls.connect({ socket, host: url.hostname }) : socket);
            (secure ? https : http).get(url, { createConnection }, (response) => response.pipe(process.stdout));
        });";
    let mut command = clean_command("node");
    command.args(["-e", script, &sidecar.url(), url]).env("NODE_EXTRA_CA_CERTS", ca);
    command
}

fn survives_outages(client: Client) {
    together(2, |secure| survives_an_outage(client, secure == 1));
}

fn survives_an_outage(client: Client, secure: bool) {
    let (pki, reply) = (Pki::generate(), Reply::ok().body("served"));
    let origin = if secure { Origin::tls(pki.serving(), reply) } else { Origin::start(reply) };
    let url = if secure { origin.https_url() } else { format!("http://localhost:{}", origin.port()) };
    let sidecar = gateway(&url, &format!("hosts: [localhost], {}, {POLICY}", trust(&pki)));
    let fetch = || {
        let Finished { stdout, stderr, .. } = Process::run(&mut client(&sidecar, &url, &pki.ca));
        stdout + &stderr
    };

    assert_eq!(fetch().trim(), "served");
    origin.stop();
    let mut failures = 0;
    let refusal = loop {
        let output = fetch();
        if sidecar.calls("api", "refused") > 0 {
            break output;
        }
        failures += 1;
        assert!(output.contains("502") && failures < 10, "failure {failures}: {output}");
    };
    assert!(refusal.contains("503") && failures >= 2, "after {failures} failures: {refusal}");

    origin.resume();
    sidecar.await_state("api", "half_open");
    assert_eq!(fetch().trim(), "served");
    assert_calls(&sidecar, &format!("2 success, {failures} failure, 1 refused"));
    assert_eq!(sidecar.state("api"), "closed");
}

#[test]
fn curl_survives_outages() {
    survives_outages(curl);
}

#[test]
fn python_requests_survives_outages() {
    survives_outages(requests);
}

#[test]
fn node_through_the_gateway_survives_outages() {
    survives_outages(node);
}

#[test]
fn node_through_a_tunnel_survives_outages() {
    survives_outages(node_tunnelling);
}
