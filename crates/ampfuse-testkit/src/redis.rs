//! A real Redis server.

use std::ops::Deref;

use tempfile::TempDir;

use crate::{Process, clean_command, free_port};

/// A `redis-server` that saves nothing. It derefs to its [`Process`], for `kill` and `signal`.
pub struct Redis {
    process: Process,
    port: u16,
    options: Vec<String>,
    folder: TempDir,
}

impl Redis {
    /// Starts one on a free port.
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// Starts one with more options, such as `["--requirepass", "secret"]`.
    pub fn with(options: &[&str]) -> Self {
        let options: Vec<String> = options.iter().map(ToString::to_string).collect();
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        Self { process: spawn(port, &options, &folder), port, options, folder }
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Such as `redis://127.0.0.1:10001`.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Kills it if it is running, and starts an empty one on the same port.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = spawn(self.port, &self.options, &self.folder);
    }

    /// Runs `redis-cli` against it, and returns what that printed.
    pub fn cli(&self, arguments: &[&str]) -> String {
        let port = self.port.to_string();
        Process::run(clean_command("redis-cli").args(["-p", &port]).args(arguments)).stdout.trim_end().into()
    }
}

impl Deref for Redis {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

fn spawn(port: u16, options: &[String], folder: &TempDir) -> Process {
    let process = Process::spawn(
        clean_command("redis-server")
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
            .args(options)
            .current_dir(folder),
    );
    process.await_log("Ready to accept connections");
    process
}
