//! Just enough WebDriver to use a page in Chromium. Both `chromium` and `chromedriver` must be on the PATH.

use std::env;

use ampfuse_testkit::{Conn, Process, Request, clean_command, eventually, free_port};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const LEFT: &str = "\u{e012}";

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    // The page must need nothing but the sidecar.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // Chromium then ends with its driver, however that ends.
    "--remote-debugging-pipe",
];

pub struct Browser {
    port: u16,
    session: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub fn open(admin_port: u16) -> Self {
        let on_path = |name| env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|it| it.is_file());
        let binary = ["chromium", "chromium-browser"].into_iter().find_map(on_path).expect("`chromium` is on the PATH");
        let (port, profile) = (free_port(), TempDir::new().unwrap());
        let driver = Process::spawn(clean_command("chromedriver").arg(format!("--port={port}")));
        driver.await_port(port);

        let mut flags = FLAGS.map(String::from).to_vec();
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        #[cfg(unix)]
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wanted = json!({
            "goog:chromeOptions": {"binary": binary, "args": flags},
            "goog:loggingPrefs": {"browser": "ALL"},
        });
        let session = post(port, "/session", &json!({"capabilities": {"alwaysMatch": wanted}}));
        let session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        let browser = Self { port, session, _driver: driver, _profile: profile };
        browser.visit(&format!("http://127.0.0.1:{admin_port}/"));
        browser
    }

    pub fn visit(&self, url: &str) {
        self.command("url", &json!({"url": url}));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.command("execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until the first match of `selector` is visible and shows `text`.
    #[track_caller]
    pub fn await_text(&self, selector: &str, text: &str) {
        let shown =
            format!("(it => it?.checkVisibility() ? it.innerText : '')(document.querySelector({}))", json!(selector));
        eventually(&format!("{selector} shows {text:?}"), || self.evaluate(&shown).as_str().unwrap().contains(text));
    }

    pub fn click(&self, selector: &str) {
        self.command(&format!("element/{}/click", self.element(selector)), &json!({}));
    }

    /// Replaces the text of a field, and leaves the focus in it.
    pub fn fill(&self, selector: &str, text: &str) {
        self.evaluate(&format!("(it => (it.focus(), it.select()))(document.querySelector({}))", json!(selector)));
        self.press(text);
    }

    /// Opens `url` in a new tab and turns to it. Returns its handle.
    pub fn new_tab(&self, url: &str) -> Value {
        let handle = self.command("window/new", &json!({"type": "tab"}))["handle"].take();
        self.turn_to(&handle);
        self.visit(url);
        handle
    }

    pub fn turn_to(&self, tab: &Value) {
        self.command("window", &json!({"handle": tab}));
    }

    pub fn reload(&self) {
        self.command("refresh", &json!({}));
    }

    /// Waits until the keyboard's focus is on a match of `selector` that is in view.
    #[track_caller]
    pub fn await_focus(&self, selector: &str) {
        let in_view = "(box => box.top >= 0 && box.bottom <= innerHeight)(it.getBoundingClientRect())";
        let check = format!("(it => it.matches({}) && {in_view})(document.activeElement)", json!(selector));
        eventually(&format!("{selector} has the focus"), || self.evaluate(&check) == true);
    }

    /// Types into whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Value>()});
        self.command("actions", &json!({"actions": [keyboard]}));
    }

    pub fn resize(&self, width: u32) {
        let metrics = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.command("goog/cdp/execute", &json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics}));
    }

    /// What the console has had since this was last asked: errors, warnings and all.
    pub fn console(&self) -> Value {
        self.command("se/log", &json!({"type": "browser"}))
    }

    fn element(&self, selector: &str) -> String {
        let found = self.command("element", &json!({"using": "css selector", "value": selector}));
        found.as_object().unwrap().values().next().unwrap().as_str().unwrap().to_owned()
    }

    fn command(&self, path: &str, body: &Value) -> Value {
        post(self.port, &format!("{}/{path}", self.session), body)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let call = |request| Conn::try_open(([127, 0, 0, 1], self.port).into())?.try_call(&request);
        let console = Request::new("POST", &format!("{}/se/log", self.session)).json(&json!({"type": "browser"}));
        if std::thread::panicking() {
            eprintln!("--- the browser's console ---\n{:?}", call(console).map(|answer| answer.text()));
        }
        let _ = call(Request::new("DELETE", &self.session));
    }
}

fn post(port: u16, path: &str, body: &Value) -> Value {
    let answer = Conn::open(port).call(&Request::new("POST", path).json(body));
    assert_eq!(answer.status, 200, "from chromedriver for {path}: {}", answer.text());
    answer.json()["value"].take()
}
