//! What a URL says about where Redis is.

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};

use crate::error::{Error, require};

const SENTINEL_PORT: u16 = 26_379;

/// How the servers are arranged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    Single,
    Cluster,
    /// The name under which the sentinels know the primary.
    Sentinel(String),
}

/// Where Redis is, and how to log in.
pub(crate) struct Target {
    pub(crate) layout: Layout,
    /// The server, some nodes of the cluster, or the sentinels. Never empty.
    pub(crate) seeds: Vec<ConnectionAddr>,
    pub(crate) login: RedisConnectionInfo,
    pub(crate) sentinel_login: RedisConnectionInfo,
}

impl Target {
    /// Reads a URL. `layout` overrides what its scheme says. No error quotes the URL: in one that is
    /// malformed, any part may be the password.
    pub(crate) fn parse(url: &str, layout: Option<Layout>) -> Result<Self, Error> {
        let (scheme, rest) = url.trim().split_once("://").ok_or_else(unknown_scheme)?;
        let scheme = scheme.to_ascii_lowercase();
        let (transport, arrangement) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        // A plus sign stands for itself here, as it does in the rest of the URL.
        let query = query.replace('+', "%2B");
        let is_socket = transport == "unix" || arrangement == "unix";
        let is_cut_short = rest.contains('#') || rest.contains('@') && !is_socket;
        require(!is_cut_short, "a password must have `/?#@` written as %2F, %3F, %23 and %40")?;
        // Errors show hosts, a socket's path and a primary's name, so no password may pass for one of them.
        require(!path.contains('='), "the URL's options must follow a `?`")?;
        if is_socket {
            require(layout.is_none(), "a cluster or a sentinel cannot be reached through a Unix socket")?;
            require(matches!(authority, "" | "localhost"), "a socket's URL is unix:///PATH?user=..&pass=..")?;
            check_options(&query, &["db", "user", "pass"], "a socket's URL takes db, user and pass")?;
            let socket = info(&format!("{scheme}://{path}?{query}"))?;
            return Ok(Self::of(Layout::Single, &[socket], RedisConnectionInfo::default()));
        }
        match transport {
            "redis" | "valkey" => {}
            "rediss" | "valkeys" => require(cfg!(feature = "tls"), "TLS needs the feature `redis-tls`")?,
            _ => return Err(unknown_scheme()),
        }

        let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let mut database = path.trim_matches('/');
        let named = match arrangement {
            "" => Layout::Single,
            "cluster" => Layout::Cluster,
            "sentinel" => {
                let service;
                (service, database) = database.split_once('/').unwrap_or((database, ""));
                Layout::Sentinel(percent_decode_str(service).decode_utf8_lossy().into())
            }
            _ => return Err(unknown_scheme()),
        };
        let layout = layout.unwrap_or(named);
        let is_sentinel = matches!(layout, Layout::Sentinel(_));

        let seed = |host: &str| {
            let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._:[]".contains(letter);
            require(host.chars().all(is_plain), "a host in the URL is not a name or an address")?;
            let has_port = host.rsplit(']').next().is_some_and(|end| end.contains(':'));
            let port = if is_sentinel && !has_port { format!(":{SENTINEL_PORT}") } else { String::new() };
            info(&format!("{transport}://{user}{host}{port}/{database}"))
        };
        let seeds = hosts.split(',').map(str::trim).map(seed).collect::<Result<Vec<_>, _>>()?;
        match &layout {
            Layout::Single => {
                require(seeds.len() == 1, "several hosts need redis+cluster:// or redis+sentinel://")
            }
            Layout::Cluster => require(seeds[0].redis_settings().db() == 0, "a cluster has only database 0"),
            Layout::Sentinel(service) => {
                require(!service.is_empty(), "the primary's name is missing: redis+sentinel://HOST/NAME")
            }
        }?;
        let options: &[&str] = if is_sentinel { &["sentinel_username", "sentinel_password"] } else { &[] };
        check_options(&query, options, "a sentinel URL takes sentinel_username and sentinel_password")?;
        Ok(Self::of(layout, &seeds, sentinel_login(&query)))
    }

    fn of(layout: Layout, seeds: &[ConnectionInfo], sentinel_login: RedisConnectionInfo) -> Self {
        let login = seeds[0].redis_settings().clone();
        Self { layout, seeds: seeds.iter().map(|seed| seed.addr().clone()).collect(), login, sentinel_login }
    }
}

fn info(url: &str) -> Result<ConnectionInfo, Error> {
    url.into_connection_info().map_err(|error| {
        // What follows is the error's kind, and perhaps a piece of the URL.
        Error::settings(error.to_string().split(" - ").next().unwrap_or_default())
    })
}

/// An option that was ignored, such as `ssl=true`, could send a password in the clear. `protocol` does no harm.
fn check_options(query: &str, known: &[&str], advice: &str) -> Result<(), Error> {
    let mut names = form_urlencoded::parse(query.as_bytes()).map(|(name, _)| name);
    let are_known = names.all(|name| name == "protocol" || known.contains(&&*name));
    require(are_known, &format!("the URL has an unknown option ({advice})"))
}

fn sentinel_login(query: &str) -> RedisConnectionInfo {
    form_urlencoded::parse(query.as_bytes()).fold(RedisConnectionInfo::default(), |login, (name, value)| {
        match &*name {
            "sentinel_username" => login.set_username(value),
            "sentinel_password" => login.set_password(value),
            _ => login,
        }
    })
}

fn unknown_scheme() -> Error {
    Error::settings(
        "the URL must start with redis://, rediss://, redis+cluster://, redis+sentinel:// or unix://",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> String {
        let Target { layout, seeds, login, sentinel_login } = Target::parse(url, None).unwrap();
        let seeds: Vec<_> = seeds.iter().map(ToString::to_string).collect();
        let secrets =
            [login.username(), login.password(), sentinel_login.password()].map(Option::unwrap_or_default);
        format!("{layout:?} {} db{} {}", seeds.join(" "), login.db(), secrets.join("|"))
    }

    #[test]
    fn urls_name_every_layout() {
        assert_eq!(read(" REDIS://cache\n"), "Single cache:6379 db0 ||");
        assert_eq!(read("redis://app:p%2F,@ss@[::1]:7/3"), "Single ::1:7 db3 app|p/,@ss|");
        assert_eq!(read("unix:///run/r.sock?db=2&pass=x"), "Single /run/r.sock db2 |x|");
        assert_eq!(read("redis+unix:///r@1.sock?user=app&pass=x+y%26"), "Single /r@1.sock db0 app|x+y&|");
        assert_eq!(read("redis+cluster://:x@a:1, b"), "Cluster a:1 b:6379 db0 |x|");
        assert_eq!(
            read("redis+sentinel://:x@a,[::1],b:2/my%20main/4?sentinel_password=y+z"),
            "Sentinel(\"my main\") a:26379 ::1:26379 b:2 db4 |x|y+z"
        );
    }

    #[test]
    fn a_bad_url_gets_its_cause_and_is_not_quoted() {
        for (url, cause) in [
            ("secret:6379", "must start with"),
            ("http://:secret@a", "must start with"),
            ("redis://app:12#secret@a", "%23"),
            ("redis://app:secret/1@a", "%2F"),
            ("redis://:secret@a,b", "several hosts"),
            ("redis://:secret@a/x", "database number"),
            ("redis://:secret@a:99999", "did not parse"),
            ("redis://a?password=secret", "unknown option"),
            ("redis+cluster://:secret@a/1", "only database 0"),
            ("redis+sentinel://:secret@a", "name is missing"),
            ("redis+cluster://a:1,password=secret", "a host"),
            ("redis://a;password=secret", "a host"),
            ("redis+sentinel://a/main&sentinel_password=secret", "must follow a `?`"),
            ("unix:///r.sock&pass=secret", "must follow a `?`"),
            ("unix:///r.sock?password=secret", "unknown option"),
            ("unix:///r.sock?pass=12#secret", "%23"),
            ("unix://app:secret@localhost/r.sock", "unix:///PATH"),
        ] {
            let error = Target::parse(url, None).err().expect(url).to_string();
            assert!(error.contains(cause) && !error.contains("secret"), "{url}: {error}");
        }
    }
}
