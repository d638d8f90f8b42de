//! Runs the `ampfuse` binary, and looks at it from outside.

use std::ffi::OsString;
use std::fs;
use std::ops::Deref;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::port::loopback;
use crate::{Conn, Finished, Message, Process, Request, clean_command, eventually, free_port};

const CONFIG: &str = "ampfuse.yaml";

/// How to run the binary: in a fresh working folder, with a clean environment.
pub struct Launch {
    program: Vec<OsString>,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
    ports: Option<(u16, u16)>,
    token: Option<String>,
    folder: TempDir,
}

impl Launch {
    /// `binary` is usually `env!("CARGO_BIN_EXE_ampfuse")`.
    pub fn new(binary: impl AsRef<Path>) -> Self {
        Self {
            program: vec![path::absolute(binary).unwrap().into()],
            arguments: Vec::new(),
            variables: Vec::new(),
            ports: None,
            token: None,
            folder: TempDir::new().unwrap(),
        }
    }

    /// Writes `ampfuse.yaml`, which the binary finds by itself.
    pub fn config(self, yaml: &str) -> Self {
        self.file(CONFIG, yaml)
    }

    /// Writes a file into the working folder.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        write(&self.folder.path().join(name), content.as_ref());
        self
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(ToString::to_string));
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Points a command such as `status` at a running sidecar.
    pub fn against(self, sidecar: &Sidecar) -> Self {
        self.env("AMPFUSE_ADMIN", &loopback(sidecar.admin_port).to_string())
    }

    /// Sets `AMPFUSE_TOKEN`, and has the admin helpers send it.
    pub fn token(mut self, token: &str) -> Self {
        self.token = Some(token.into());
        self.env("AMPFUSE_TOKEN", token)
    }

    /// Runs it through a program that execs it, such as `["taskset", "-c", "0"]`.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        self.program.splice(..0, wrapper.iter().map(OsString::from));
        self
    }

    /// Passes no `--listen` or `--admin`, because the test has set these ports in another way.
    pub fn expecting_ports(mut self, listen: u16, admin: u16) -> Self {
        self.ports = Some((listen, admin));
        self
    }

    /// Runs it with the given arguments alone, such as `["check", "--json"]`, to its end.
    #[track_caller]
    pub fn finish(&self) -> Finished {
        Process::run(&mut self.command(&[]))
    }

    /// Runs `ampfuse run` on free ports, followed by the given arguments, and waits until it is healthy.
    #[track_caller]
    pub fn start(self) -> Sidecar {
        let sidecar = self.spawn();
        sidecar.await_ready("/healthz answers 200", || {
            let answer = Conn::try_open(loopback(sidecar.admin_port))
                .and_then(|mut conn| conn.try_call(&Request::get("/healthz")));
            answer.is_ok_and(|answer| answer.status == 200)
        });
        sidecar
    }

    /// Like [`start`](Self::start), without waiting.
    #[track_caller]
    pub fn spawn(self) -> Sidecar {
        let (port, admin_port) = self.ports.unwrap_or_else(|| (free_port(), free_port()));
        let (listen, admin) = (loopback(port).to_string(), loopback(admin_port).to_string());
        let leading =
            if self.ports.is_some() { &["run"][..] } else { &["run", "--listen", &listen, "--admin", &admin] };
        let process = Process::spawn(&mut self.command(leading));
        Sidecar { process, port, admin_port, token: self.token, folder: self.folder }
    }

    fn command(&self, leading: &[&str]) -> Command {
        let mut command = clean_command(&self.program[0]);
        command.args(&self.program[1..]).args(leading).args(&self.arguments);
        command.envs(self.variables.iter().cloned()).current_dir(&self.folder);
        command
    }
}

/// A running sidecar. It derefs to its [`Process`], for `log`, `signal`, `wait` and the like.
pub struct Sidecar {
    process: Process,
    /// The main listener's port.
    pub port: u16,
    /// The admin listener's port.
    pub admin_port: u16,
    token: Option<String>,
    folder: TempDir,
}

impl Sidecar {
    /// Serves this file. [`Launch`] has more options.
    #[track_caller]
    pub fn start(binary: impl AsRef<Path>, yaml: &str) -> Self {
        Launch::new(binary).config(yaml).start()
    }

    /// The main listener, such as `http://127.0.0.1:10001`.
    pub fn url(&self) -> String {
        format!("http://{}", loopback(self.port))
    }

    /// The path of a file in its working folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces `ampfuse.yaml` in one step.
    pub fn rewrite(&self, yaml: &str) {
        write(&self.path(CONFIG), yaml.as_bytes());
    }

    /// A new connection to the main listener.
    #[track_caller]
    pub fn conn(&self) -> Conn {
        Conn::open(self.port)
    }

    /// Calls the main listener on a new connection.
    #[track_caller]
    pub fn call(&self, request: &Request) -> Message {
        self.conn().call(request)
    }

    /// Calls the main listener with a GET.
    #[track_caller]
    pub fn get(&self, target: &str) -> Message {
        self.conn().get(target)
    }

    /// Calls the admin listener, with the token if there is one.
    #[track_caller]
    pub fn admin(&self, request: Request) -> Message {
        let request = match &self.token {
            Some(token) => request.header("Authorization", &format!("Bearer {token}")),
            None => request,
        };
        Conn::open(self.admin_port).call(&request)
    }

    #[track_caller]
    fn admin_ok(&self, request: Request) -> Message {
        let answer = self.admin(request);
        assert_eq!(answer.status, 200, "from the admin API: {answer:?}");
        answer
    }

    /// Every breaker, as the admin API shows it.
    #[track_caller]
    pub fn breakers(&self) -> Vec<Value> {
        serde_json::from_value(self.admin_ok(Request::get("/api/breakers")).json()).unwrap()
    }

    /// One breaker, as the admin API shows it.
    #[track_caller]
    pub fn breaker(&self, name: &str) -> Value {
        self.admin_ok(Request::get(&route(name))).json()
    }

    /// `closed`, `open` or `half_open`.
    #[track_caller]
    pub fn state(&self, name: &str) -> String {
        self.breaker(name)["state"].as_str().unwrap().into()
    }

    /// Waits until the breaker is in this state.
    #[track_caller]
    pub fn await_state(&self, name: &str, state: &str) {
        eventually(&format!("{name} is {state}"), || self.state(name) == state);
    }

    /// The breaker's lifetime count of `success`, `failure`, `timeout`, `ignored` or `refused`.
    #[track_caller]
    pub fn calls(&self, name: &str, outcome: &str) -> u64 {
        self.breaker(name)["calls"][outcome].as_u64().unwrap()
    }

    /// Forces the breaker `open` or `closed` for an hour.
    #[track_caller]
    pub fn force(&self, name: &str, state: &str) {
        let body = json!({"state": state, "for": "1h", "reason": "a test"});
        self.admin_ok(Request::new("PUT", &format!("{}/force", route(name))).json(&body));
    }

    /// Ends a force.
    #[track_caller]
    pub fn release(&self, name: &str) {
        self.admin_ok(Request::new("DELETE", &format!("{}/force", route(name))));
    }

    /// Closes the breaker and forgets what it has seen.
    #[track_caller]
    pub fn reset(&self, name: &str) {
        self.admin_ok(Request::new("POST", &format!("{}/reset", route(name))));
    }

    /// Starts the drill that `body` describes.
    #[track_caller]
    pub fn drill(&self, name: &str, body: &Value) {
        self.admin_ok(Request::new("PUT", &format!("{}/drill", route(name))).json(body));
    }

    /// The Prometheus text.
    #[track_caller]
    pub fn metrics(&self) -> String {
        self.admin_ok(Request::get("/metrics")).text()
    }

    /// See [`metric`].
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        metric(&self.metrics(), name, labels)
    }
}

impl Deref for Sidecar {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

/// The sum of the series in Prometheus `text` that have this name and at least these labels, if there are any.
pub fn metric(text: &str, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    text.lines()
        .filter_map(|line| line.strip_prefix(name).filter(|rest| rest.starts_with(['{', ' ']))?.rsplit_once(' '))
        .filter(|(series, _)| labels.iter().all(|(label, value)| series.contains(&format!("{label}={value:?}"))))
        .map(|(_, value)| value.parse::<f64>().unwrap())
        .reduce(|sum, value| sum + value)
}

fn route(breaker: &str) -> String {
    let encoded: String = breaker.bytes().map(|byte| format!("%{byte:02X}")).collect();
    format!("/api/breakers/{encoded}")
}

/// Renames into place, so that a reload never sees half a file.
fn write(path: &Path, content: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let draft = path.with_extension("draft");
    fs::write(&draft, content).unwrap();
    fs::rename(draft, path).unwrap();
}
