//! `ampfuse run -- CMD`.

use ampfuse_testkit::{Launch, Process, Sidecar, Signal, clean_command, eventually, free_port};

use crate::{BINARY, assert_says, launch, saying, touchy};

fn shell(launch: Launch, script: &str) -> Sidecar {
    launch.args(&["--", "sh", "-c", script]).spawn()
}

#[test]
fn a_command_has_the_proxy_variables_and_stdout_to_itself() {
    let script = "echo $http_proxy $https_proxy $HTTP_PROXY $HTTPS_PROXY $no_proxy; exit 7";
    let sidecar = shell(Launch::new(BINARY).env("no_proxy", "kept.test").env("HTTP_PROXY", "replaced"), script);
    let (finished, url) = (sidecar.wait(), sidecar.url());
    assert_eq!(finished.stdout, format!("{url} {url} {url} {url} kept.test\n"));
    assert_eq!(finished.code, Some(7));
    assert_says(&finished.stderr, "is listening");
}

#[test]
fn a_command_finds_the_proxy_on_a_port_that_the_system_chose() {
    let origin = saying("fetched");
    let launch = Launch::new(BINARY).expecting_ports(free_port(), free_port());
    let launch = launch.args(&["--listen", "127.0.0.1:0", "--admin", "off"]);
    assert_eq!(shell(launch, &format!("curl -qsS {}", origin.url())).wait().stdout, "fetched");
    assert!(origin.last().header("via").is_some());
}

#[test]
fn a_command_ended_by_signal_n_gives_128_plus_n() {
    let sidecar = shell(Launch::new(BINARY), "echo ready; exec sleep 60");
    eventually("the command runs", || sidecar.stdout() == "ready\n");
    sidecar.signal(Signal::TERM);
    assert_eq!(sidecar.wait().code, Some(143));
}

#[test]
fn a_signal_during_start_up_is_kept_for_the_command() {
    // Reading this pipe holds start-up still, after the proxy is bound.
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("ca.pem");
    assert_eq!(Process::run(clean_command("mkfifo").arg(&pipe)).code, Some(0));
    let launch = Launch::new(BINARY).env("OTEL_EXPORTER_OTLP_CERTIFICATE", pipe.to_str().unwrap());
    let launch = launch.env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("https://127.0.0.1:{}", free_port()));
    let sidecar = shell(launch, "exec sleep 60");
    sidecar.await_port(sidecar.port);
    sidecar.signal(Signal::TERM);
    std::fs::write(pipe, "").unwrap();
    assert_eq!(sidecar.wait().code, Some(143));
}

#[test]
fn signals_are_passed_on_and_calls_are_served_until_the_command_ends() {
    let origin = saying("last words");
    let script = "for name in HUP INT USR1; do trap \"echo $name\" $name; done
        trap 'curl -qsS --noproxy 127.0.0.1 $http_proxy/api; exit 3' TERM
        echo ready; for _ in $(seq 1200); do sleep 0.05; done";
    let sidecar = shell(launch(&touchy(&origin)), script);
    for (after, signal) in [("ready", Signal::HUP), ("HUP", Signal::INT), ("INT", Signal::USR1), ("USR1", Signal::TERM)]
    {
        eventually(after, || sidecar.stdout().contains(after));
        sidecar.signal(signal);
    }
    let finished = sidecar.wait();
    assert_eq!((finished.code, &*finished.stdout), (Some(3), "ready\nHUP\nINT\nUSR1\nlast words"));
    assert_says(&finished.stderr, "Every call has ended.");
}

#[test]
fn a_command_that_does_not_exist_is_named() {
    let finished = Launch::new(BINARY).args(&["--", "./no-such-program"]).spawn().wait();
    assert_eq!(finished.code, Some(2));
    assert_says(&finished.stderr, "no-such-program");
}

#[test]
fn calls_go_out_through_the_proxy_that_we_inherited_unless_no_proxy_lists_the_host() {
    let (company, origin) = (saying("by proxy"), saying("direct"));
    let launch = Launch::new(BINARY).env("http_proxy", &company.url()).env("no_proxy", "localhost");
    let script = format!("curl -qsS --noproxy '' {} http://localhost:{}", origin.url(), origin.port());
    assert_eq!(shell(launch, &script).wait().stdout, "by proxydirect");
}

#[test]
fn a_command_can_call_the_gateway_though_its_client_follows_the_variables() {
    let origin = saying("by name");
    assert_eq!(shell(launch(&touchy(&origin)), "curl -qsS $http_proxy/api").wait().stdout, "by name");
}
