//! Child processes that do not outlive their test.

use std::ffi::OsStr;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::{env, fs, thread};

use tempfile::NamedTempFile;

use crate::{eventually, eventually_some, is_listening};

/// A command that inherits no variable but `PATH` and `HOME`, so that no proxy or sidecar setting leaks in.
pub fn clean_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(env::vars_os().filter(|(name, _)| name == "PATH" || name == "HOME")).env("NO_COLOR", "1");
    command
}

/// A child whose output is kept. It is killed on drop, and its log is printed if the test is failing.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// What a child left behind.
#[derive(Clone, Debug)]
pub struct Finished {
    /// Its exit code, or `None` if a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Process {
    /// Starts `command`. A missing program fails the test and is named.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run `{name}`, which is needed: {error}"));
        Self { name, child: Mutex::new(child), stdout, stderr }
    }

    /// Runs `command` to its end.
    #[track_caller]
    pub fn run(command: &mut Command) -> Finished {
        Self::spawn(command).wait()
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// Both outputs so far.
    pub fn log(&self) -> String {
        self.stdout() + &self.stderr()
    }

    /// Waits until `ready` holds, and fails at once if the child exits first.
    #[track_caller]
    pub fn await_ready(&self, what: &str, mut ready: impl FnMut() -> bool) {
        eventually(what, || {
            let exit = self.exit_status();
            ready() || exit.is_some_and(|exit| panic!("`{}` ended with {exit} before {what}", self.name))
        });
    }

    /// Waits until the log contains `text`.
    #[track_caller]
    pub fn await_log(&self, text: &str) {
        self.await_ready(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    /// Waits until this loopback port accepts connections.
    #[track_caller]
    pub fn await_port(&self, port: u16) {
        self.await_ready(&format!("port {port} listens"), || is_listening(port));
    }

    /// How it ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait(&self) -> Finished {
        let code = eventually_some(&format!("`{}` ends", self.name), || self.exit_status()).code();
        Finished { code, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Sends it a signal.
    #[cfg(unix)]
    #[track_caller]
    pub fn signal(&self, signal: crate::Signal) {
        // Once a child has been reaped, its id may belong to a stranger.
        assert!(self.exit_status().is_none(), "`{}` has already ended", self.name);
        let pid = rustix::process::Pid::from_child(&self.child.lock().unwrap());
        rustix::process::kill_process(pid, signal).unwrap();
    }

    /// Kills it, and waits until it is gone.
    pub fn kill(&self) {
        let mut child = self.child.lock().unwrap();
        let _ = child.kill();
        let _ = child.wait();
    }

    /// How many descriptors it has open. Linux only.
    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.id())).expect("/proc lists the child").count()
    }

    /// Its resident memory in KiB. Linux only.
    pub fn resident_kib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).expect("/proc lists the child");
        let value = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
        value.expect("the child is running").parse().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("--- log of {} ---\n{}", self.name, self.log());
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into_owned()
}
