//! The command line.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Args, Parser};

/// Check, explain and replay rate-limit policies, and act on live keys
#[derive(Parser)]
#[command(name = "throttlex", version)]
pub enum Command {
    /// Show a policy's mistakes, or its rules and what the program must supply
    Check {
        /// Policy files
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// Show which rules, tiers, keys and limits apply to a request, and why the others do not
    Explain(Explain),
    /// Run recorded traffic through a policy, at the recorded times
    Replay(Replay),
    /// Refuse one key under one rule for a time, in every process
    Block {
        /// How long, such as 90s or 1h. A ban that lasts longer stays
        #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
        duration: Duration,
        #[command(flatten)]
        target: Target,
    },
    /// Lift the ban or block of one key under one rule, and keep its usage
    Unblock(Target),
    /// Forget the usage and the ban of one key under one rule
    Reset(Target),
}

#[derive(Args)]
pub struct Explain {
    /// The policy file
    pub file: PathBuf,
    #[command(flatten)]
    pub facts: Facts,
    /// What the request costs under limits that have no `cost` of their own
    #[arg(long, value_name = "N", default_value_t = 1, requires = "name")]
    pub cost: u64,
    #[command(flatten)]
    pub deployment: Deployment,
}

/// One rule and key of a running limiter.
#[derive(Args)]
#[command(mut_arg("name", |name| name.required(true)))]
pub struct Target {
    /// The policy file
    pub file: PathBuf,
    /// The rule's name
    pub rule: String,
    #[command(flatten)]
    pub facts: Facts,
    #[command(flatten)]
    pub deployment: Deployment,
}

#[derive(Args)]
pub struct Replay {
    /// The policy file
    pub file: PathBuf,
    /// An access log, or CSV, TSV or JSON Lines with a `time` field. It may be gzipped, or - for standard input
    pub traffic: PathBuf,
    /// Show who would be treated differently under this policy
    #[arg(long, value_name = "OTHER", conflicts_with = "decisions")]
    pub against: Option<PathBuf>,
    /// Also write the report as one self-contained page
    #[arg(long, value_name = "OUT")]
    pub html: Option<PathBuf>,
    /// Print only one JSON object for each request
    #[arg(long)]
    pub decisions: bool,
    /// Run through this Redis, in a namespace that is removed afterwards
    #[arg(long, value_name = "URL")]
    pub redis: Option<String>,
    /// How many keys each ranking lists
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub top: usize,
    /// Read an attribute, or time, duration, failed or status, from a field of another name
    #[arg(long = "field", value_name = "NAME=FIELD", value_parser = pair)]
    pub fields: Vec<(String, String)>,
    /// Give every request this attribute, or duration, failed or status. An empty value means missing
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = pair)]
    pub constants: Vec<(String, String)>,
    /// Take dates and times that have no offset as UTC
    #[arg(long)]
    pub utc: bool,
    #[command(flatten)]
    pub tables: Tables,
}

/// What is known of one request.
#[derive(Args)]
pub struct Facts {
    /// Attributes, such as user=alice, and results of the program's functions, such as 'country(192.0.2.7)=DE'
    #[arg(value_name = "NAME=VALUE", value_parser = pair)]
    pub given: Vec<(String, String)>,
    #[command(flatten)]
    pub tables: Tables,
}

#[derive(Args)]
pub struct Tables {
    /// A CSV file that stands in for one of the program's functions: each row has arguments, then the result
    #[arg(long = "function", value_name = "NAME=FILE", value_parser = pair)]
    pub files: Vec<(String, String)>,
}

/// Where a running limiter keeps its state.
#[derive(Args)]
#[command(next_help_heading = "Live state", group = ArgGroup::new("urls").multiple(true).requires("name"))]
pub struct Deployment {
    /// The limiter's default store, such as redis://cache:6379
    #[arg(long, value_name = "URL", group = "urls")]
    pub redis: Option<String>,
    /// The name that the program gives the limiter
    #[arg(long, requires = "urls")]
    pub name: Option<String>,
    /// A store that rules pick with `store NAME`
    #[arg(long = "store", value_name = "NAME=URL", value_parser = pair, group = "urls")]
    pub stores: Vec<(String, String)>,
    /// The prefix of the keys in Redis, if the program sets one
    #[arg(long, requires = "urls")]
    pub prefix: Option<String>,
}

impl Replay {
    /// `None` stands for standard input.
    pub fn traffic_file(&self) -> Option<&Path> {
        (self.traffic != Path::new("-")).then_some(&self.traffic)
    }
}

/// Splits `NAME=VALUE` at the first `=`, or if the name is a call such as `f(a=b)`, at the one after that.
fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (before, after) = text.split_at(text.find(['(', '=']).unwrap_or(text.len()));
    let call_ends = text.find(")=").filter(|_| after.starts_with('('));
    let equals = call_ends.map(|at| at + 1).or_else(|| text.find('='));
    match equals.map(|at| (text[..at].trim(), &text[at + 1..])) {
        // A URL in the wrong place must not be cut up, or its password could not be kept out of messages.
        Some((name, value)) if !name.is_empty() && !before.contains("://") => Ok((name.into(), value.into())),
        _ => Err("expected a name, `=` and a value"),
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    match throttlex::policy::parse_duration(text) {
        Ok(Duration::ZERO) => Err("the duration is zero".into()),
        Ok(duration) => Ok(duration),
        Err(error) => Err(error.to_string()),
    }
}
