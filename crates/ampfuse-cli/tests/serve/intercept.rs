//! `ampfuse run --intercept -- CMD` with real clients, and `ampfuse ca`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ampfuse_testkit::{Launch, Origin, Pki, Process, Reply, Sidecar, clean_command, eventually, free_port};

use crate::{BINARY, assert_says, launch};

/// The system's, to which distributions add `requests` and `boto3`.
const PYTHON: &str = "/usr/bin/python3";

fn trusting(pki: &Pki) -> String {
    format!("defaults: {{trip: {{consecutive: 3}}, open_for: 1h, tls: {{ca: '{}'}}}}\n", pki.ca.display())
}

fn under(launch: Launch, command: &[&str]) -> Sidecar {
    launch.args(&["--intercept", "--"]).args(command).spawn()
}

#[track_caller]
fn output_of(sidecar: &Sidecar) -> String {
    let finished = sidecar.wait();
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// `command` is given a URL, and prints the statuses of five calls to it.
fn sees_statuses(command: &[&str]) {
    let pki = Pki::generate();
    let origin = Origin::tls(pki.serving(), Reply::status(500));
    let sidecar = under(launch(&trusting(&pki)), &[command, &[&origin.https_url()]].concat());
    assert_eq!((&*output_of(&sidecar), origin.hits()), ("500 500 500 503 503", 3));
}

#[test]
fn the_statuses_of_curl_are_seen() {
    sees_statuses(&["sh", "-c", "curl -qsS -o /dev/null -w '%{http_code} ' \"$0/[1-5]\""]);
}

#[test]
fn the_statuses_of_python_requests_are_seen() {
    sees_statuses(&[
        PYTHON,
        "-c",
        "import requests, sys\nfor _ in range(5): print(requests.get(sys.argv[1]).status_code)",
    ]);
}

#[test]
fn the_statuses_of_node_are_seen() {
    // Before version 22.21 Node follows no proxy variable, so there the script makes the tunnel, as an agent would.
    let script = "
        const url = new URL(process.argv[1]);
        const tunnel = () => new Promise((done) => {
            http.request(process.env.https_proxy, { method: 'CONNECT', path: url.host }).end().on('connect', (_, socket) => {
                const createConnection = () => tls.connect({ socket, host: url.hostname });
                https.get(url, { createConnection }, (answer) => answer.resume().on('end', () => done({ status: answer.statusCode })));
            });
        });
        const call = process.allowedNodeEnvironmentFlags.has('--use-env-proxy') ? fetch : tunnel;
        (async () => { for (let n = 0; n < 5; n++) console.log((await call(url)).status); })();";
    sees_statuses(&["node", "-e", script]);
}

#[test]
fn the_signatures_of_boto3_hold_and_its_statuses_are_seen() {
    let (pki, port) = (Pki::generate(), free_port());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/serve/clients/s3.py");
    let (cert, key) = (&pki.server.cert, &pki.server.key);
    let s3 = Process::spawn(clean_command(PYTHON).args([script, "serve", &port.to_string()]).args([cert, key]));
    s3.await_port(port);
    let launch = launch(&trusting(&pki)).env("AWS_EC2_METADATA_DISABLED", "true");
    let launch = launch.env("AWS_CONFIG_FILE", "/dev/null").env("AWS_SHARED_CREDENTIALS_FILE", "/dev/null");
    assert_eq!(output_of(&under(launch, &[PYTHON, script, "call", &port.to_string()])), "stored 403 500 500 500 503");
}

#[test]
fn the_bundles_keep_the_old_roots_hold_no_key_are_private_and_go_at_exit() {
    let (pki, other) = (Pki::generate(), Pki::generate());
    let read = |path: &Path| fs::read_to_string(path).unwrap();
    let exempt = Origin::tls(pki.serving(), Reply::ok().body("tunnelled"));
    let launch = launch("upstreams: {exempt: {hosts: [localhost], intercept: false}}")
        .file("roots and key.pem", format!("\u{feff}{}{}", read(&pki.ca), read(&pki.client.key)).replace('\n', "\r\n"))
        .env("CURL_CA_BUNDLE", "roots and key.pem")
        .env("SSL_CERT_FILE", other.ca.to_str().unwrap());
    let script = "curl -qsS $0; echo; printenv REQUESTS_CA_BUNDLE AWS_CA_BUNDLE NODE_EXTRA_CA_CERTS; echo ready
        while [ ! -e done ]; do sleep 0.05; done";
    let sidecar = under(launch, &["sh", "-c", script, &exempt.https_url()]);
    eventually("the command has run", || sidecar.stdout().contains("ready"));

    let output = sidecar.stdout();
    let [answer, requests, aws, node, _] = output.lines().collect::<Vec<_>>()[..] else { panic!("{output}") };
    assert_eq!(answer, "tunnelled");
    let sections = [requests, aws, node].map(|path| read(Path::new(path)).matches("-----BEGIN").count());
    // botocore reads neither of the variables that are set, so it had the system's roots.
    assert!(matches!(sections, [2, (10..), 1]), "{sections:?}");
    let folder = Path::new(node).parent().unwrap();
    assert_eq!(fs::metadata(folder).unwrap().permissions().mode() & 0o777, 0o700);
    assert!(fs::read_dir(folder).unwrap().all(|file| !read(&file.unwrap().path()).contains("PRIVATE")));
    fs::write(sidecar.path("done"), "").unwrap();
    sidecar.wait();
    assert!(!folder.exists());
}

#[test]
fn the_ca_of_a_run_outlasts_a_reload_which_cannot_turn_interception_on() {
    let pki = Pki::generate();
    let origin = Origin::tls(pki.serving(), Reply::ok().body("seen"));
    let command = ["sh", "-c", "while [ ! -e go ]; do sleep 0.05; done; curl -qsS $0", &origin.https_url()];
    let sidecar = under(launch(&trusting(&pki)), &command);
    sidecar.await_log("is listening");
    sidecar.rewrite(&(trusting(&pki) + "drain: 3s"));
    sidecar.await_log("Reloaded");
    fs::write(sidecar.path("go"), "").unwrap();
    assert_eq!(output_of(&sidecar), "seen");

    let plain = launch("drain: 3s").args(&["--"]).args(&command).start();
    plain.rewrite("defaults: {intercept: true}");
    plain.await_log("turning intercept on needs a restart");
    fs::write(plain.path("go"), "").unwrap();
    plain.wait();
}

#[test]
fn the_sidecar_trusts_the_upstreams_that_the_command_did() {
    let pki = Pki::generate();
    let origin = Origin::tls(pki.serving(), Reply::ok());
    let status = |launch| output_of(&under(launch, &["curl", "-qsSo/dev/null", "-w%{http_code}", &origin.https_url()]));
    assert_eq!(status(Launch::new(BINARY)), "502");
    assert_eq!(status(Launch::new(BINARY).env("CURL_CA_BUNDLE", pki.ca.to_str().unwrap())), "200");
}

#[test]
fn roots_that_cannot_be_read_are_named() {
    let finished = under(Launch::new(BINARY).env("AWS_CA_BUNDLE", "gone.pem"), &["true"]).wait();
    assert_eq!(finished.code, Some(0));
    assert_says(&finished.stderr, "AWS_CA_BUNDLE will hold only our CA, because no roots can be read from gone.pem");
}

#[test]
fn ca_makes_a_pair_that_works_keeps_its_key_private_and_replaces_nothing() {
    let (pki, folder) = (Pki::generate(), tempfile::tempdir().unwrap());
    let dir = folder.path().join("new \"ca\"");
    let make = || Launch::new(BINARY).args(&["ca", dir.to_str().unwrap()]).finish();
    let (made, key) = (make(), fs::read(dir.join("ca.key")).unwrap());
    assert_eq!(fs::metadata(dir.join("ca.key")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!((make().code, fs::read(dir.join("ca.key")).unwrap()), (Some(2), key));

    let origin = Origin::tls(pki.serving(), Reply::ok().body("seen"));
    let sidecar = launch(&(made.stdout + &trusting(&pki))).args(&["--intercept"]).start();
    let flags = ["-qsS", "-x", &sidecar.url(), &origin.https_url(), "--cacert"];
    assert_eq!(Process::run(clean_command("curl").args(flags).arg(dir.join("ca.pem"))).stdout, "seen");
}
