//! The dashboard, in Chromium.

use std::fs;

use ampfuse_testkit::{Launch, Origin, Process, Redis, Reply, Request, clean_command, eventually, free_port};
use serde_json::{Map, json};

use crate::browser::{Browser, ENTER, LEFT, TAB};
use crate::{BINARY, failing, launch, touchy};

const MARKUP: &str = "<img src=x> \"a/b\" &amp;";

#[test]
fn an_operator_watches_a_breaker_open_and_forces_releases_and_resets_it() {
    let origin = Origin::start(Reply::status(500));
    let mut config = touchy(&origin);
    config["upstreams"]["u"]["breaker"] = MARKUP.into();
    config["upstreams"]["other"] = json!({"url": origin.url(), "breaker": "!first by name"});
    let sidecar = launch(&config).start();
    let page = Browser::open(sidecar.admin_port);
    page.await_text("#headline", "Every breaker is closed");

    sidecar.get("/u");
    page.await_text("#headline", &format!("{MARKUP} is open"));
    page.await_text(".breaker h2", MARKUP);
    page.await_text(".breaker .badge", "Open");
    page.await_text(".breaker .next", "Next probe in");
    page.await_text(".breaker .trip", "status 500");
    page.await_text("#events li", &format!("{MARKUP} opened"));
    let chart = "document.querySelector('.calls svg').ariaLabel ?? ''";
    eventually("the failure is charted", || page.evaluate(chart).as_str().unwrap().contains("1 failed"));

    page.click(".breaker [value=force]");
    page.click("#order [value=closed]");
    page.click("#order [name=reason]");
    page.press(&format!("{MARKUP}{ENTER}"));
    page.await_text("#events li", MARKUP);
    page.await_text("#breakers", "Forced closed");
    assert_eq!(sidecar.breaker(MARKUP)["forced"]["reason"], MARKUP);
    assert_eq!(sidecar.get("/u").status, 500);

    page.click(".breaker [value=release]:not([hidden])");
    page.press(&format!("drill over{ENTER}"));
    page.await_text("#events li", "drill over");
    page.await_text("#headline", "is open");
    page.click(".breaker [value=reset]");
    page.press(&format!("mended{ENTER}"));
    page.await_text("#events li", "mended");
    assert_eq!(sidecar.state(MARKUP), "closed");

    assert_eq!(page.evaluate("document.querySelectorAll('main img, dialog img').length"), 0);
    assert_eq!(page.console(), json!([]));
}

#[test]
fn the_page_asks_for_the_token_and_says_when_the_sidecar_is_gone_and_back() {
    let origin = Origin::start(Reply::status(500));
    let sidecar = launch(&touchy(&origin)).token("sesame").start();
    sidecar.get("/u");
    let page = Browser::open(sidecar.admin_port);
    page.await_text("#sign-in", "needs its token");
    assert_eq!(page.console(), json!([]));
    page.press(&format!("guess{ENTER}"));
    page.await_text("#sign-in .problem", "refused");
    page.press(&format!("sesame{ENTER}"));
    page.await_text("#events li", "u opened");

    sidecar.force("u", "closed");
    page.await_text(".breaker .badge", "Forced closed");
    sidecar.kill();
    page.await_text("#lost", "connection to the sidecar is lost");
    let [listen, admin] = [sidecar.port, sidecar.admin_port].map(|port| format!("127.0.0.1:{port}"));
    let again = launch(&touchy(&origin)).token("sesame").args(&["--listen", &listen, "--admin", &admin]);
    let again = again.expecting_ports(sidecar.port, sidecar.admin_port).start();
    page.await_text("#link", "Live");
    page.await_text("#restarted", "The force on u was lost.");
    again.force("u", "open");
    page.await_text("#events li", "u forced open");
    eventually("the loss is made good", || {
        page.evaluate("document.querySelector('#restarted').innerText.includes('lost')") == false
    });
}

#[test]
fn the_headline_is_calm_only_when_all_is_well() {
    let (down, hung) = (Origin::start(Reply::status(500)), Origin::start(Reply::hang()));
    let mut config = touchy(&down);
    config["upstreams"]["watcher"] = config["upstreams"]["u"].clone();
    config["upstreams"]["watcher"]["mode"] = "observe".into();
    config["upstreams"]["full"] = json!({"url": hung.url(), "concurrency": 1, "timeout": "1h", "hang_after": "1h"});
    config["upstreams"]["spare"] = json!({"url": down.url()});
    config["shutdown_delay"] = "1h".into();
    let sidecar = launch(&config).start();
    let page = Browser::open(sidecar.admin_port);
    let await_headline = |calling: &str, text: &str| {
        eventually(text, || {
            sidecar.get(calling);
            page.evaluate("document.querySelector('#headline').innerText").as_str().unwrap().contains(text)
        });
    };
    await_headline("/nobody", "Every breaker is closed");
    await_headline("/watcher", "watcher would be open (only observing)");
    sidecar.force("u", "closed");
    await_headline("/u", "u is forced closed and failing");

    let mut holder = sidecar.conn();
    holder.send_request(&Request::get("/full")).unwrap();
    hung.await_hits(1);
    await_headline("/full", "full is refusing at the concurrency limit");
    page.await_text("#breakers", "as its limit allows");
    sidecar.force("spare", "open");
    await_headline("/full", "1 breaker is forced open, 1 would be open (only observing), 1 is refusing at the");

    #[cfg(unix)]
    {
        sidecar.signal(ampfuse_testkit::Signal::TERM);
        page.await_text("#link", "Draining");
        page.await_text("#draining", "is stopping");
    }
}

#[test]
fn the_dialog_extends_a_force_once_and_wants_a_reason() {
    let (_origin, sidecar) = failing();
    sidecar.force("u", "closed");
    let page = Browser::open(sidecar.admin_port);
    page.await_text(".breaker .badge", "Forced closed");
    let events = || sidecar.admin(Request::get("/api/events?after=0&follow=false")).text().matches("data:").count();

    page.click(".breaker [value=force]");
    page.fill("#order [name=reason]", &format!("   {ENTER}"));
    assert_eq!(page.evaluate("document.querySelector('#order [name=reason]').validity.valid"), false);
    page.fill("#order [name=reason]", "a while longer");
    page.fill("#order [name=for]", &format!("soon{ENTER}"));
    page.await_text("#order .problem", "expected a duration");
    page.fill("#order [name=for]", "1 h 45 min");
    page.evaluate("[1, 2].map(() => document.querySelector('#order [name=send]').click())");
    page.await_text("#events li", "u forced closed for 1 h 45 min");
    page.await_focus(".breaker [value=force]");
    assert_eq!((sidecar.state("u"), events()), ("closed".into(), 2));

    page.click(".breaker [value=force]");
    page.fill("#order [name=for]", "1 sec");
    page.fill("#order [name=reason]", &format!("briefly{ENTER}"));
    page.await_text("#events li", "its force expired");
    let zone = page.evaluate("new Date().toLocaleTimeString('en', {timeZoneName: 'short'}).split(/\\s/).at(-1)");
    page.await_text("#events time", zone.as_str().unwrap());

    #[cfg(unix)]
    {
        page.click(".breaker [value=reset]");
        sidecar.signal(ampfuse_testkit::Signal::STOP);
        page.press(ENTER);
        page.await_text("#order .problem", "did not answer within 5s");
    }
}

#[test]
fn eight_tabs_are_all_live_and_can_all_force() {
    let (_origin, sidecar) = failing();
    let (page, url) = (Browser::open(sidecar.admin_port), format!("http://127.0.0.1:{}/", sidecar.admin_port));
    let tabs = [(); 8].map(|()| {
        let tab = page.new_tab(&url);
        page.await_text("#events li", "started");
        tab
    });
    for (number, tab) in tabs.iter().enumerate() {
        page.turn_to(tab);
        page.click(".breaker [value=force]");
        page.fill("#order [name=reason]", &format!("from tab {number}{ENTER}"));
        page.await_text("#events li", &format!("from tab {number}"));
        page.await_text("#link", "Live");
    }
}

#[test]
fn the_filter_tells_states_from_names_and_outlasts_a_reload() {
    let origin = Origin::start(Reply::status(500));
    let mut config = touchy(&origin);
    config["upstreams"]["openai"] = json!({"url": origin.url()});
    config["upstreams"]["probing"] = json!({"url": origin.url(), "trip": {"consecutive": 1}, "open_for": "10ms"});
    let sidecar = launch(&config).start();
    assert_eq!(["/u", "/probing"].map(|target| sidecar.get(target).status), [500, 500]);
    let page = Browser::open(sidecar.admin_port);
    let await_cards = |names: &[&str]| {
        let shown = "[...document.querySelectorAll('.breaker h2')].map(it => it.innerText)";
        eventually(&format!("the cards are {names:?}"), || page.evaluate(shown) == json!(names));
    };
    await_cards(&["u", "probing", "openai"]);
    for (filter, name) in [("open", "u"), ("opena", "openai"), ("Half open", "probing")] {
        page.fill("#filter", filter);
        await_cards(&[name]);
    }
    page.reload();
    await_cards(&["probing"]);

    for _ in 0..3 {
        sidecar.await_state("probing", "half_open");
        sidecar.get("/probing");
    }
    page.await_text("#events li", "3 rounds have failed in a row");
    assert_eq!(page.evaluate("document.querySelectorAll('#events li').length"), 4);
}

#[test]
fn two_sidecars_work_under_prefixes_of_one_nginx_each_with_its_own_token() {
    let (origin, port, folder) = (Origin::start(Reply::ok()), free_port(), tempfile::tempdir().unwrap());
    let sidecars = ["east", "west"].map(|name| (name, launch(&touchy(&origin)).token(name).start()));
    let places = sidecars
        .each_ref()
        .map(|(name, it)| format!("location /{name}/ {{ proxy_pass http://127.0.0.1:{}/; }}", it.admin_port));
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;"));
    let http =
        format!("access_log off; {} server {{ listen 127.0.0.1:{port}; {} }}", temporary.concat(), places.concat());
    let config = format!("daemon off; master_process off; pid nginx.pid; events {{}} http {{ {http} }}");
    fs::write(folder.path().join("nginx.conf"), config).unwrap();
    let flags = ["-p", ".", "-c", "nginx.conf", "-e", "stderr"];
    let nginx = Process::spawn(clean_command("nginx").args(flags).current_dir(&folder));
    nginx.await_port(port);

    let page = Browser::open(sidecars[0].1.admin_port);
    for (name, sidecar) in &sidecars {
        page.visit(&format!("http://127.0.0.1:{port}/{name}"));
        page.await_text("#sign-in", "needs its token");
        assert_eq!(page.evaluate("document.querySelector('#sign-in .problem').textContent"), "");
        page.press(&format!("{name}{ENTER}"));
        page.await_text("#headline", "closed");
        page.click(".breaker [value=force]");
        page.click("#order [name=reason]");
        page.press(&format!("from afar{ENTER}"));
        page.await_text("#events li", "from afar");
        assert_eq!(sidecar.state("u"), "open");

        let release = ["release", "u", "--admin", &format!("http://127.0.0.1:{port}/{name}/")];
        assert_eq!(Launch::new(BINARY).args(&release).env("AMPFUSE_TOKEN", name).finish().stdout, "u is closed.\n");
    }
}

#[test]
fn a_thousand_breakers_can_be_worked_by_keyboard_at_the_width_of_a_phone() {
    let origin = Origin::start(Reply::status(500));
    let name = |number| format!("{}{number}", "long".repeat(12));
    let upstreams: Map<_, _> = (0..1000).map(|number| (name(number), json!({"url": origin.url()}))).collect();
    let sidecar = launch(&json!({"upstreams": upstreams})).start();
    sidecar.force(&name(777), "open");
    let page = Browser::open(sidecar.admin_port);
    page.resize(340);
    page.await_text(".breaker h2", &name(777));
    page.await_text("#pages", "1 to 25 of 1,000");
    page.await_text(".breaker .charts", "Refused");
    assert_eq!(page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth"), 0);
    page.click("#pages [value='1']");
    page.await_text("#pages", "26 to 50");
    page.await_focus(".breaker:first-child h2");
    // The forced card leaves this page for the first, and the focus goes with it.
    page.press(&format!("{TAB}{ENTER}{TAB}{TAB}moved{ENTER}"));
    page.await_text("#pages", "1 to 25");
    page.await_focus(&format!("[aria-label='Force {}']", name(24)));
    page.press(&format!("{TAB}{ENTER}{ENTER}"));
    page.await_text("#pages", "26 to 50");
    page.await_focus(&format!("[aria-label='Force {}']", name(24)));

    page.press("/long432");
    page.await_text(".breaker h2", &name(432));
    // Past the range to Force, and in the dialog past the state and the time to the reason.
    page.press(&format!("{TAB}{TAB}{ENTER}{TAB}{TAB}by keyboard{ENTER}"));
    page.await_text(".breaker .forced", "by keyboard");
    page.await_text(".breaker .charts", "Refused");
    page.press(&format!("{TAB}{TAB}{TAB}{TAB}{LEFT}"));
    page.await_text(".breaker .next", "it was open");
    assert_eq!(page.console(), json!([]));
}

#[test]
fn a_node_shows_whose_opening_it_is() {
    let (origin, redis) = (Origin::start(Reply::status(500)), Redis::start());
    let mut config = touchy(&origin);
    config["fleet"] = json!({"name": "shop", "redis": redis.url(), "decide": "any"});
    let [tripper, other] = [(); 2].map(|()| launch(&config).start());
    for node in [&tripper, &other] {
        eventually("the node is connected", || node.metric("ampfuse_fleet_connected", &[]) == Some(1.0));
    }
    tripper.get("/u");
    other.await_state("u", "open");

    let (cause, seen) = (tripper.breaker("u")["fleet"]["node"].clone(), other.breaker("u")["fleet"].clone());
    assert_eq!((&seen["opening"], &seen["opened_by"]), (&json!("fleet"), &cause));
    let sentence = format!("open on every node, caused by {}", cause.as_str().unwrap());
    Browser::open(other.admin_port).await_text(".breaker .notes", &sentence);
}

#[test]
fn the_page_may_load_nothing_from_elsewhere_and_cannot_be_framed() {
    let (_origin, sidecar) = failing();
    let page = sidecar.admin(Request::get("/"));
    let policy = page.header("Content-Security-Policy").unwrap();
    assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"), "{policy}");
    assert!(!policy.contains("unsafe") && !policy.contains("http"), "{policy}");
}
