//! `status`, `force`, `release`, `reset` and `demo`.

use ampfuse_testkit::{Conn, Finished, Launch, Origin, Process, Reply, Sidecar, clean_command, eventually, free_port};
use serde_json::{Value, json};

use crate::{AWKWARD, BINARY, failing, launch, touchy};

pub fn against(sidecar: &Sidecar, arguments: &[&str]) -> Launch {
    Launch::new(BINARY).args(arguments).against(sidecar)
}

#[track_caller]
pub fn succeeds(command: Launch) -> String {
    let Finished { code, stdout, stderr } = command.finish();
    assert_eq!((code, &*stderr), (Some(0), ""));
    stdout
}

#[track_caller]
pub fn fails(command: Launch, status: i32, saying: &str) -> String {
    let Finished { code, stdout, stderr } = command.finish();
    assert!(code == Some(status) && stdout.is_empty() && stderr.contains(saying), "{code:?}: {stdout}{stderr}");
    stderr
}

#[test]
fn status_puts_the_worst_first_and_says_why() {
    let origin = Origin::start(Reply::status(500));
    let mut config = touchy(&origin);
    config["upstreams"]["a"] = json!({"url": origin.url()});
    let sidecar = launch(&config).start();
    sidecar.get("/u");

    let table = succeeds(against(&sidecar, &["status"]));
    let starts: Vec<Vec<_>> = table.lines().take(3).map(|line| line.split_whitespace().take(2).collect()).collect();
    assert_eq!(starts, [["BREAKER", "STATE"], ["u", "open"], ["a", "closed"]]);
    for text in [table, succeeds(against(&sidecar, &["status", "u"]))] {
        assert!(text.contains("u is open, and the next probe is in") && text.contains("status 500"), "{text}");
    }
    let all: Value = serde_json::from_str(&succeeds(against(&sidecar, &["status", "--json"]))).unwrap();
    assert_eq!(all[1]["last_trip"], sidecar.breaker("u")["last_trip"]);
}

#[test]
fn force_release_and_reset_act_and_say_what_came_of_it() {
    let (_origin, sidecar) = failing();
    sidecar.get("/u");
    let forced = succeeds(against(&sidecar, &["force", "u", "closed", "--for", "10m", "--reason", "drill"]));
    assert!(forced.starts_with("u is forced closed for ") && forced.contains("\"drill\""), "{forced}");
    assert_eq!(sidecar.get("/u").status, 500);
    assert!(succeeds(against(&sidecar, &["release", "u"])).starts_with("u is open"));
    assert_eq!(succeeds(against(&sidecar, &["reset", "u", "--reason", "mended"])), "u is closed.\n");
    sidecar.await_log("\"mended\"");
}

#[test]
fn names_and_reasons_reach_the_terminal_as_text_and_only_a_terminal_gets_colour() {
    let origin = Origin::start(Reply::ok());
    let name = "<b>\"a/b?c%d\" #é";
    let sidecar = launch(&json!({"upstreams": {"u": {"url": origin.url(), "breaker": name}}})).start();
    succeeds(against(&sidecar, &["force", name, "open", "--for", "1h", "--reason", AWKWARD]));
    assert_eq!(sidecar.breaker(name)["forced"]["reason"], AWKWARD);

    let piped = succeeds(against(&sidecar, &["status"]).env("NO_COLOR", ""));
    assert!(piped.contains(name) && piped.contains(r"\u{1b}[2J\nforged") && !piped.contains('\u{1b}'), "{piped}");
    let coloured = succeeds(against(&sidecar, &["status"]).env("NO_COLOR", "").env("CLICOLOR_FORCE", "1"));
    assert!(coloured.contains("\u{1b}[31m") && !coloured.contains("\u{1b}[2J"), "{coloured}");
}

#[test]
fn the_commands_send_the_token_and_go_round_any_proxy() {
    let (origin, proxy) = (Origin::start(Reply::ok()), Origin::start(Reply::status(502)));
    let sidecar = launch(&touchy(&origin)).token("sesame").start();
    let status = || {
        let variables = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].into_iter();
        variables.fold(against(&sidecar, &["status"]), |command, name| command.env(name, &proxy.url()))
    };
    fails(status(), 1, "set AMPFUSE_TOKEN");
    fails(status().env("AMPFUSE_TOKEN", "sesam"), 1, "refused the token");
    for admin in ["0.0.0.0:PORT", "http://localhost:PORT/"] {
        let admin = admin.replace("PORT", &sidecar.admin_port.to_string());
        assert!(succeeds(status().env("AMPFUSE_TOKEN", "sesame\n").args(&["--admin", &admin])).contains("closed"));
    }
    assert_eq!(proxy.hits(), 0);
}

#[test]
fn bad_arguments_exit_2_and_failures_1_each_with_its_cause() {
    let (origin, sidecar) = failing();
    let run = |arguments: &[&str]| against(&sidecar, arguments);
    fails(run(&["force", "u", "ajar", "--for", "1m", "--reason", "x"]), 2, "ajar");
    fails(run(&["force", "u", "open", "--for", "soon", "--reason", "x"]), 2, "soon");
    fails(run(&["force", "u", "open", "--reason", "x"]), 2, "--for");
    fails(run(&["status", "--admin", "off"]), 2, "is off");
    fails(run(&["status", "--admin", "ftp://127.0.0.1"]), 2, "--admin");
    fails(run(&["reset", "nobody", "--json"]), 1, "no breaker named \"nobody\"");
    fails(run(&["status", "--admin", &origin.url()]), 1, "does not seem to be the admin API");
    let nowhere = format!("127.0.0.1:{}", free_port());
    let error = fails(run(&["status", "--admin", &format!("http://user:hunter2@{nowhere}")]), 1, &nowhere);
    assert!(error.contains("refused") && !error.contains("hunter2"), "{error}");
}

#[test]
fn each_help_has_an_example() {
    for command in ["demo", "status", "force", "release", "reset", "drill", "ca"] {
        let help = succeeds(Launch::new(BINARY).args(&[command, "--help"]));
        assert!(help.split_once("Example").unwrap().1.contains(&format!("ampfuse {command}")), "{help}");
    }
}

#[test]
fn an_empty_variable_counts_as_unset() {
    // With no word of the variables, the default addresses apply. A test must not go to those.
    for command in ["demo", "status"] {
        let help = Launch::new(BINARY).args(&[command, "--help"]).env("AMPFUSE_ADMIN", "").env("AMPFUSE_LISTEN", "");
        assert!(!succeeds(help).contains("env:"));
    }
}

#[test]
fn the_demo_names_its_ports_and_opens_a_real_breaker() {
    let demo =
        Process::spawn(clean_command(BINARY).args(["demo", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]));
    demo.await_log("\"payments\" went from closed to open");

    let output = demo.stdout();
    let port_after = |words: &str| {
        let line = output.lines().find(|line| line.contains(words)).unwrap();
        line.rsplit_once(':').unwrap().1.split('/').next().unwrap().parse::<u16>().unwrap()
    };
    let payments = Conn::open(port_after("Watch it")).get("/api/breakers/payments").json();
    assert!(payments["last_trip"]["message"].as_str().unwrap().contains("status 500"));
    let proxy = port_after("Join in");
    eventually("search answers through the proxy", || Conn::open(proxy).get("/search").json()["service"] == "search");
    assert_eq!(Conn::open(proxy).get("/assistant?model=large").json()["service"], "east");
    #[cfg(unix)]
    {
        demo.signal(ampfuse_testkit::Signal::INT);
        assert_eq!(demo.wait().code, Some(0));
    }
}
