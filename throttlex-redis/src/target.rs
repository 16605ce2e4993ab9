//! What a URL says about where Redis is.

use std::num::NonZeroU16;

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};

use crate::connector::Connector;
use crate::error::{Error, require};

const SENTINEL_PORT: u16 = 26_379;
const BAD_PORT: &str =
    "a port in the URL is not a number from 1 to 65535 (an IPv6 address goes in brackets, as in [::1]:6379)";
const ALWAYS_VERIFIED: &str = "certificates are always verified: to trust the server's own, give it to `tls_roots`, \
                               and if it is for another name, add ?tls_server_name=NAME";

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
    pub(crate) servers: Connector,
    pub(crate) sentinels: Connector,
    #[cfg(feature = "tls")]
    pub(crate) is_tls: bool,
    #[cfg(feature = "tls")]
    pub(crate) tls_server_name: Option<String>,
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
        require(!rest.ends_with("#insecure"), ALWAYS_VERIFIED)?;
        let is_cut_short = rest.contains('#') || rest.contains('@') && !is_socket;
        require(!is_cut_short, "a password must have `/?#@` written as %2F, %3F, %23 and %40")?;
        // Errors show hosts, a socket's path and a primary's name, so no password may pass for one of them.
        require(!path.contains('='), "the URL's options must follow a `?`")?;
        if is_socket {
            require(layout.is_none(), "a cluster or a sentinel cannot be reached through a Unix socket")?;
            require(matches!(authority, "" | "localhost"), "a socket's URL is unix:///PATH?user=..&pass=..")?;
            check_options(&query, &["db", "user", "pass"])?;
            let socket = info(&format!("{scheme}://{path}?{query}"))?;
            return Ok(Self::of(Layout::Single, &[socket]));
        }
        let is_tls = match transport {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err(unknown_scheme()),
        };
        require(!is_tls || cfg!(feature = "tls"), "TLS needs the feature `redis-tls`")?;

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
            let port = host.rsplit(']').next().and_then(|end| end.split_once(':')).map(|(_, port)| port);
            require(port.is_none_or(|port| port.parse::<NonZeroU16>().is_ok()), BAD_PORT)?;
            let port =
                if is_sentinel && port.is_none() { format!(":{SENTINEL_PORT}") } else { String::new() };
            info(&format!("redis://{user}{host}{port}/{database}"))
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
        let sentinel_options: &[&str] =
            if is_sentinel { &["sentinel_username", "sentinel_password"] } else { &[] };
        check_options(&query, &[sentinel_options, if is_tls { &["tls_server_name"] } else { &[] }].concat())?;
        let mut target = Self::of(layout, &seeds);
        target.sentinels.login = sentinel_login(&query);
        #[cfg(feature = "tls")]
        {
            let name = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "tls_server_name");
            (target.is_tls, target.tls_server_name) = (is_tls, name.map(|(_, value)| value.into()));
        }
        Ok(target)
    }

    fn of(layout: Layout, seeds: &[ConnectionInfo]) -> Self {
        let servers = Connector { login: seeds[0].redis_settings().clone(), ..Connector::default() };
        Self {
            layout,
            seeds: seeds.iter().map(|seed| seed.addr().clone()).collect(),
            servers,
            sentinels: Connector::default(),
            #[cfg(feature = "tls")]
            is_tls: false,
            #[cfg(feature = "tls")]
            tls_server_name: None,
        }
    }
}

fn info(url: &str) -> Result<ConnectionInfo, Error> {
    url.into_connection_info().map_err(|error| {
        // What follows is the error's kind, and perhaps a piece of the URL.
        Error::settings(error.to_string().split(" - ").next().unwrap_or_default())
    })
}

/// An option that was ignored, such as `ssl=true`, could send a password in the clear. `protocol` does no harm.
fn check_options(query: &str, known: &[&str]) -> Result<(), Error> {
    let mut names = form_urlencoded::parse(query.as_bytes()).map(|(name, _)| name);
    let Some(name) = names.find(|name| name != "protocol" && !known.contains(&&**name)) else {
        return Ok(());
    };
    // These are other clients' options. Any other name is not shown, as it may be part of a password.
    Err(Error::settings(match &*name {
        "db" | "database" => "the database goes in the URL's path, as in redis://HOST/1",
        "ssl_cert_reqs" | "ssl_check_hostname" | "insecure" | "skip_verify" => ALWAYS_VERIFIED,
        "ssl" | "tls" => "TLS is chosen by the URL's scheme, rediss://, and not by an option",
        "tls_server_name" => "tls_server_name needs a URL that starts with rediss",
        "ssl_ca_certs" | "ssl_certfile" | "ssl_keyfile" => {
            "certificates go to `tls_roots` and `tls_identity`"
        }
        _ if known.is_empty() => "the URL has an unknown option (this kind of URL takes none)",
        _ => {
            return Err(Error::settings(format!(
                "the URL has an unknown option (it takes {})",
                known.join(", ")
            )));
        }
    }))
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
        let Target { layout, seeds, servers, sentinels, .. } = Target::parse(url, None).unwrap();
        let (login, sentinel_login) = (servers.login, sentinels.login);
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
            ("redis://:secret@a:99999", "from 1 to 65535"),
            ("redis://a:0", "from 1 to 65535"),
            ("redis://app:secret", "from 1 to 65535"),
            ("redis+sentinel://a,b:/main", "from 1 to 65535"),
            ("redis://::1", "in brackets"),
            #[cfg(not(feature = "tls"))]
            ("rediss://:secret@a", "the feature `redis-tls`"),
            #[cfg(not(feature = "tls"))]
            ("rediss+cluster://a?tls_server_name=b", "the feature `redis-tls`"),
            ("redis://a?password=secret", "unknown option"),
            ("rediss://:secret@a/#insecure", "always verified"),
            ("redis://:secret@a?ssl_cert_reqs=none", "always verified"),
            ("redis://:secret@a?db=1", "redis://HOST/1"),
            ("redis://:secret@a?ssl=true", "rediss://"),
            ("redis://:secret@a?tls_server_name=b", "starts with rediss"),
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
