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
        let found = self.command("element", &json!({"using": "css selector", "value": selector}));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.command(&format!("element/{id}/click"), &json!({}));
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

    fn command(&self, path: &str, body: &Value) -> Value {
        post(self.port, &format!("{}/{path}", self.session), body)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let quit = Request::new("DELETE", &self.session);
        let _ = Conn::try_open(([127, 0, 0, 1], self.port).into()).and_then(|mut conn| conn.try_call(&quit));
    }
}

fn post(port: u16, path: &str, body: &Value) -> Value {
    let answer = Conn::open(port).call(&Request::new("POST", path).json(body));
    assert_eq!(answer.status, 200, "from chromedriver for {path}: {}", answer.text());
    answer.json()["value"].take()
}
