//! A folder to run the command in.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

pub struct WorkDir(TempDir);

pub struct Run {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl WorkDir {
    /// With a policy in the file `p`, and traffic in `t`.
    pub fn new(policy: &str, traffic: impl AsRef<[u8]>) -> Self {
        Self(TempDir::new().unwrap()).with("p", policy).with("t", traffic)
    }

    pub fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Spaces part the arguments, except between single quotes.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_throttlex"));
        for (index, piece) in arguments.split('\'').enumerate() {
            if index % 2 == 0 {
                command.args(piece.split_whitespace())
            } else {
                command.arg(piece)
            };
        }
        command.current_dir(&self.0);
        command
    }

    pub fn run(&self, arguments: &str) -> Run {
        self.command(arguments).output().unwrap().into()
    }

    /// Each decision as its line, and then its reason or `ok`.
    #[track_caller]
    pub fn verdicts(&self, options: &str) -> String {
        let run = self.run(&format!("replay p t --decisions {options}")).succeeds();
        let verdict = |line| {
            let decision: Value = serde_json::from_str(line).unwrap();
            format!("{}:{}", decision["line"], decision["reason"].as_str().unwrap_or("ok"))
        };
        run.out.lines().map(verdict).collect::<Vec<_>>().join(" ")
    }
}

impl Run {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self
    }

    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.err);
        self.says(cause)
    }

    /// On standard output, however that is padded.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
        assert!(
            self.out.lines().map(squeezed).collect::<String>().contains(text),
            "no {text:?} in:\n{}",
            self.out
        );
        self
    }

    /// On standard error.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.err.contains(text), "no {text:?} in:\n{}", self.err);
        self
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), out, err }
    }
}
