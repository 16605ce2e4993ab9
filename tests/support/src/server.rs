//! One Redis process.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{Port, wait_until};

/// A Redis server that keeps nothing on disk.
#[derive(Debug)]
pub struct Redis {
    port: Port,
    folder: TempDir,
    arguments: &'static [&'static str],
    process: Option<Process>,
}

#[derive(Debug)]
struct Process {
    server: Child,
    /// Kills the server when its input closes, so that a test that is itself killed leaves nothing behind.
    guard: Child,
}

impl Redis {
    /// Starts a server with the default configuration.
    pub fn start() -> Self {
        Self::with("")
    }

    /// Starts a server with these further lines of `redis.conf`. Paths in them are relative to its
    /// [`folder`](Self::folder).
    pub fn with(config: &str) -> Self {
        Self::launch(config, &[])
    }

    /// Starts a sentinel with these further lines of its configuration, which must monitor a primary.
    pub fn sentinel(config: &str) -> Self {
        Self::launch(config, &["--sentinel"])
    }

    fn launch(config: &str, arguments: &'static [&'static str]) -> Self {
        let (port, folder) = (Port::free(), TempDir::new().unwrap());
        let base = format!("bind 127.0.0.1\nport {}\nsave \"\"\n", port.number());
        fs::write(folder.path().join("redis.conf"), base + config + "\n").unwrap();
        let mut redis = Self { port, folder, arguments, process: None };
        redis.restart();
        redis
    }

    /// `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        self.port.url()
    }

    /// Its port, which stays the same through restarts.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Its working directory.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A new blocking connection.
    pub fn connection(&self) -> redis::Connection {
        redis::Client::open(self.url()).and_then(|client| client.get_connection()).unwrap()
    }

    /// Runs one command, such as `["DBSIZE"]`, and panics if it fails.
    #[track_caller]
    pub fn run<T: FromRedisValue>(&self, command: &[&str]) -> T {
        self.try_run(command).unwrap()
    }

    /// Runs one command.
    pub fn try_run<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::cmd(command[0]).arg(&command[1..]).query(&mut self.connection())
    }

    /// A field of `INFO`, such as `used_memory`.
    pub fn info<T: FromRedisValue>(&self, field: &str) -> Option<T> {
        self.run::<redis::InfoDict>(&["INFO", "everything"]).get(field)
    }

    /// Ends the process with SIGKILL, if it runs.
    pub fn kill(&mut self) {
        if let Some(Process { server, guard }) = self.process.take() {
            for mut child in [guard, server] {
                child.kill().and_then(|()| child.wait()).unwrap();
            }
        }
    }

    /// Kills it if it runs, and starts it again on the same port, empty.
    pub fn restart(&mut self) {
        self.kill();
        let program = std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
        let log = self.folder().join("log");
        let output = File::create(&log).unwrap();
        let server = Command::new(&program)
            .arg(self.folder().join("redis.conf"))
            .args(self.arguments)
            .current_dir(self.folder())
            .stderr(output.try_clone().unwrap())
            .stdout(output)
            .spawn()
            .unwrap_or_else(|error| {
                panic!("cannot run {program} (scripts/ensure-redis installs it): {error}")
            });
        let guard = shell("read _; kill -KILL $0", &server).stdin(Stdio::piped()).spawn().unwrap();
        let process = self.process.insert(Process { server, guard });
        wait_until("Redis has started", || {
            let text = fs::read_to_string(&log).unwrap();
            assert!(process.server.try_wait().unwrap().is_none(), "Redis did not start:\n{text}");
            text.contains("Ready to accept connections") || text.contains("+monitor")
        });
    }

    /// Stops the process with SIGSTOP: connections open, and nothing is answered.
    pub fn freeze(&self) {
        self.signal("kill -STOP $0");
    }

    /// Lets a frozen process go on.
    pub fn thaw(&self) {
        self.signal("kill -CONT $0");
    }

    fn signal(&self, script: &str) {
        let process = self.process.as_ref().expect("Redis is not running");
        assert!(shell(script, &process.server).status().unwrap().success());
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A shell script whose `$0` is the id of `process`.
fn shell(script: &str, process: &Child) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, &process.id().to_string()]).stdout(Stdio::null()).stderr(Stdio::null());
    command
}
