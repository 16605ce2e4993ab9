//! The command line.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Args, Parser};
use throttlex::http::TrustedProxies;

use crate::suggest::PeakPeriod;
use crate::traffic::NamedFormat;

/// Check, test, explain and replay rate-limit policies, suggest limits, and act on live keys
#[derive(Parser)]
#[command(name = "throttlex", version)]
pub enum Command {
    /// Show a policy's mistakes, or its rules and what the program must supply
    Check(Check),
    /// Run a policy's `test` blocks on a virtual clock
    Test(Test),
    /// Show which rules, tiers, keys and limits apply to a request, and why the others do not
    Explain(Explain),
    /// Run recorded traffic through a policy, at the recorded times
    Replay(Replay),
    /// Show how much the keys in recorded traffic use, and a rule that few of them would meet
    Suggest(Suggest),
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
    /// List the keys that are banned or blocked now, in every process
    Bans(Listing),
    /// List the keys that have used the most
    Top {
        /// How many keys to list for each rule
        #[arg(short = 'n', long = "keys", value_name = "N", default_value_t = 10)]
        most: usize,
        #[command(flatten)]
        listing: Listing,
    },
}

#[derive(Args)]
pub struct Check {
    /// Policy files
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// Fail on a warning too
    #[arg(long)]
    pub deny_warnings: bool,
    /// The attributes that the program supplies, with commas between them. Any other, except the HTTP gate's, is an error
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub attributes: Vec<String>,
    /// Any attribute is an error unless the HTTP gate supplies it or --attributes lists it
    #[arg(long)]
    pub http: bool,
    /// Print one JSON object for each file
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Test {
    /// Policies, or files of tests. The tests in NAME.test run with those of NAME.throttle
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub http: HttpArgs,
    #[command(flatten)]
    pub tables: FunctionArgs,
}

#[derive(Args)]
pub struct Explain {
    /// The policy file
    pub file: PathBuf,
    #[command(flatten)]
    pub request: RequestArgs,
    /// What the request costs under limits that have no `cost` of their own
    #[arg(long, value_name = "N", default_value_t = 1, requires = "name")]
    pub cost: u64,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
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
    pub request: RequestArgs,
    #[command(flatten)]
    pub deployment: Deployment,
}

#[derive(Args)]
pub struct Listing {
    /// The policy file
    pub file: PathBuf,
    /// The rule's name. Without it, every rule
    pub rule: Option<String>,
    /// Print one JSON object for each key
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub deployment: Deployment,
}

#[derive(Args)]
pub struct Replay {
    /// The policy file
    pub file: PathBuf,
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
    #[command(flatten)]
    pub traffic: Traffic,
}

#[derive(Args)]
pub struct Suggest {
    /// Whose requests are counted together, as after a rule's `per`: ip, 'user or ip', 'org, user'
    #[arg(long, value_name = "KEY")]
    pub per: String,
    /// Count only the requests for which this holds, as after a rule's `when`
    #[arg(long, value_name = "CONDITION")]
    pub when: Option<String>,
    /// Count this attribute, such as tokens or bytes, in place of requests
    #[arg(long, value_name = "NAME")]
    pub cost: Option<String>,
    /// The period of the suggested limit
    #[arg(long, value_enum, default_value_t = PeakPeriod::Minute)]
    pub period: PeakPeriod,
    /// The largest share of keys that the suggested limit may deny
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = share)]
    pub share: Share,
    #[command(flatten)]
    pub traffic: Traffic,
}

/// A share, in parts per billion.
#[derive(Clone, Copy)]
pub struct Share(u64);

/// Recorded traffic.
#[derive(Args)]
pub struct Traffic {
    /// A log, or CSV, TSV or JSON Lines with a `time` field. It may be gzipped, or - for standard input
    #[arg(value_name = "TRAFFIC")]
    pub path: PathBuf,
    #[command(flatten)]
    pub reading: ReadingArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Reading traffic")]
pub struct ReadingArgs {
    /// An nginx log_format string, or alb, caddy, cloudflare, combined, envoy, haproxy, iis, ingress-nginx,
    /// nginx-main, traefik or w3c
    #[arg(long, value_name = "FORMAT")]
    pub format: Option<NamedFormat>,
    /// Read an attribute, or time, duration, failed or status, from a field of another name. A time or a
    /// duration may have a unit, as in duration=Duration:ns
    #[arg(long = "field", value_name = "NAME=FIELD", value_parser = pair)]
    pub fields: Vec<(String, String)>,
    /// Give every request this attribute, or duration, failed or status. An empty value means missing
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = pair)]
    pub constants: Vec<(String, String)>,
    /// Take dates and times that have no offset as UTC
    #[arg(long)]
    pub utc: bool,
    /// Your own proxies, with commas between them. The client is the last address before them in X-Forwarded-For
    #[arg(long, value_name = "CIDRS", value_parser = proxies, conflicts_with = "no_http")]
    pub trust: Option<TrustedProxies>,
    #[command(flatten)]
    pub http: HttpArgs,
    #[command(flatten)]
    pub tables: FunctionArgs,
}

#[derive(Args)]
pub struct HttpArgs {
    /// Take ip, method, path, host and headers as written, for a program that does not use the HTTP gate
    #[arg(long)]
    pub no_http: bool,
}

/// What is known of one request.
#[derive(Args)]
pub struct RequestArgs {
    /// Attributes, such as user=alice, and results of the program's functions, such as 'country(192.0.2.7)=DE'
    #[arg(value_name = "NAME=VALUE", value_parser = pair)]
    pub given: Vec<(String, String)>,
    #[command(flatten)]
    pub http: HttpArgs,
    #[command(flatten)]
    pub tables: FunctionArgs,
}

#[derive(Args)]
pub struct FunctionArgs {
    /// A CSV file that stands in for one of the program's functions: each row has arguments, then the result
    #[arg(id = "function", long, value_name = "NAME=FILE", value_parser = pair)]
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

impl Traffic {
    /// `None` stands for standard input.
    pub fn file(&self) -> Option<&Path> {
        (self.path != Path::new("-")).then_some(&self.path)
    }

    pub fn is_http(&self) -> bool {
        !self.reading.http.no_http
    }
}

impl Share {
    /// Rounded down.
    pub fn of(self, whole: u64) -> u64 {
        (u128::from(whole) * u128::from(self.0) / 1_000_000_000) as u64
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0 as f64 / 1e7)
    }
}

/// Without its sign, 0.5 could be a half or half a percent.
fn share(text: &str) -> Result<Share, &'static str> {
    let percent =
        text.strip_suffix('%').or((text == "0").then_some(text)).and_then(|it| it.trim().parse().ok());
    match percent {
        Some(percent @ 0.0..100.0) => Ok(Share(f64::round(percent * 1e7) as u64)),
        _ => Err("expected a percentage below 100%, with its sign, such as 0.5%"),
    }
}

fn proxies(text: &str) -> Result<TrustedProxies, throttlex::Error> {
    TrustedProxies::new(text.split(','))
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
