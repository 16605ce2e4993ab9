//! The logs of well-known servers, as data.

pub struct Preset {
    pub name: &'static str,
    pub layout: LineSyntax,
    /// Where each attribute is, as `--field` would say it. Of several for one attribute, the first that a line
    /// has is read. A preset with templates has [`NGINX_VARIABLES`] after its own.
    pub fields: &'static [(&'static str, &'static str)],
    /// What stands before and after a header's name in the name of its field.
    pub header: (&'static str, &'static str),
    /// The fields that hold the time at which a request ended, and not at which it came.
    pub end_times: &'static [&'static str],
    pub zone: DefaultZone,
}

pub enum LineSyntax {
    /// Lines by one of these nginx `log_format` strings, which are tried in order.
    Templates(&'static [&'static str]),
    /// JSON Lines, of which those with this key are requests.
    Json(&'static str),
    W3c,
}

/// What a time with no offset is in.
#[derive(Clone, Copy, PartialEq)]
pub enum DefaultZone {
    /// Such a time is refused.
    Unknown,
    Utc,
    /// The server's own zone. It is read as UTC, with a warning.
    Local,
}

pub const PRESETS: [&Preset; 11] = [
    &ALB,
    &CADDY,
    &CLOUDFLARE,
    &ENVOY,
    &HAPROXY,
    &INGRESS_NGINX,
    &TRAEFIK,
    &NGINX_MAIN,
    &COMBINED,
    &W3C,
    &IIS,
];

pub const NGINX_VARIABLES: &[(&str, &str)] = &[
    ("time", "msec:s"),
    ("time", "time_iso8601"),
    ("time", "time_local"),
    ("duration", "request_time:s"),
    ("ip", "remote_addr"),
    ("user", "remote_user"),
    ("method", "request_method"),
    ("path", "request_uri"),
    ("path", "uri"),
    ("query", "args"),
    ("query", "query_string"),
    ("host", "host"),
    ("host", "http_host"),
    ("bytes", "body_bytes_sent"),
    ("bytes", "bytes_sent"),
    ("referer", "http_referer"),
    ("user_agent", "http_user_agent"),
];

/// What a format that is given as a `log_format` string has besides that.
pub const NGINX: Preset = Preset {
    name: "",
    layout: LineSyntax::Templates(&[]),
    fields: &[],
    header: ("http_", ""),
    end_times: &["msec", "time_iso8601", "time_local"],
    zone: DefaultZone::Unknown,
};

macro_rules! common {
    ($client:literal $(, $more:literal)?) => {
        concat!($client, r#" [$time_local] "$request" $status $body_bytes_sent"# $(, $more)?)
    };
}
macro_rules! combined {
    ($client:literal $(, $more:literal)?) => {
        concat!(common!($client), r#" "$http_referer" "$http_user_agent""# $(, $more)?)
    };
}

/// A Common log behind what a log collector has put before each line.
pub const PREFIXED: &str = common!("$prefix $remote_addr - $remote_user");

/// The Combined and Common formats: plain, with an identity from identd, and after a virtual host.
pub const COMBINED: Preset = Preset {
    name: "combined",
    layout: LineSyntax::Templates(&[
        combined!("$remote_addr - $remote_user"),
        common!("$remote_addr - $remote_user"),
        combined!("$remote_addr $remote_ident $ident_user"),
        common!("$remote_addr $remote_ident $ident_user"),
        combined!("$host $remote_addr - $remote_user"),
        common!("$host $remote_addr - $remote_user"),
    ]),
    fields: &[("user", "ident_user")],
    ..NGINX
};

/// The format `main` of the configuration that nginx ships with.
pub const NGINX_MAIN: Preset = Preset {
    name: "nginx-main",
    layout: LineSyntax::Templates(&[combined!("$remote_addr - $remote_user", r#" "$http_x_forwarded_for""#)]),
    ..NGINX
};

/// Older releases write the client's address a second time.
const INGRESS_NGINX: Preset = Preset {
    name: "ingress-nginx",
    layout: LineSyntax::Templates(&[
        combined!("$remote_addr - [$the_real_ip] - $remote_user", " $request_length $request_time"),
        combined!(
            "$remote_addr - $remote_user",
            " $request_length $request_time [$proxy_upstream_name] [$proxy_alternative_upstream_name] $upstream"
        ),
    ]),
    ..NGINX
};

macro_rules! alb {
    ($time:literal $(, $more:literal)?) => {
        concat!(
            "$type ", $time, " $elb $remote_addr:$remote_port $target $request_processing_time ",
            "$target_processing_time $response_processing_time $status $target_status $received_bytes $bytes_sent ",
            r#""$request" "$http_user_agent""# $(, $more)?
        )
    };
}

/// AWS's Application Load Balancer. A line that stops short of the time of arrival has the time of the response.
const ALB: Preset = Preset {
    name: "alb",
    layout: LineSyntax::Templates(&[
        alb!(
            "$response_time",
            r#" $ssl_cipher $ssl_protocol $target_group_arn "$trace_id" "$domain_name" "$chosen_cert_arn" $matched_rule_priority $request_creation_time "$actions_executed""#
        ),
        alb!("$time"),
    ]),
    fields: &[("time", "request_creation_time"), ("duration", "response_time:end")],
    ..NGINX
};

/// Envoy's default format, whose only trace of the client is the header that Envoy has appended it to.
const ENVOY: Preset = Preset {
    name: "envoy",
    layout: LineSyntax::Templates(&[concat!(
        r#"[$start_time] "$request" $status $response_flags $bytes_received $bytes_sent $duration "#,
        r#"$upstream_service_time "$http_x_forwarded_for" "$http_user_agent" "$http_x_request_id" "$http_host" "#,
        r#""$upstream_host""#
    )]),
    fields: &[("time", "start_time"), ("duration", "duration:ms"), ("ip", "http_x_forwarded_for:last")],
    ..NGINX
};

macro_rules! haproxy {
    ($prefix:literal) => {
        concat!(
            $prefix,
            "$remote_addr:$remote_port [$request_date] $frontend $backend/$server $TR/$Tw/$Tc/$Tr/$Ta $status ",
            r#"$bytes_sent $details "$request""#
        )
    };
}

/// HAProxy's `option httplog`, raw or as syslog has stored it.
const HAPROXY: Preset = Preset {
    name: "haproxy",
    layout: LineSyntax::Templates(&[haproxy!(""), haproxy!("$syslog: ")]),
    fields: &[("time", "request_date"), ("duration", "Ta:ms")],
    zone: DefaultZone::Local,
    ..NGINX
};

const CADDY: Preset = Preset {
    name: "caddy",
    layout: LineSyntax::Json("request"),
    fields: &[
        ("time", "ts"),
        ("duration", "duration:s"),
        ("ip", "request.client_ip"),
        ("ip", "request.remote_ip"),
        ("ip", "request.remote_addr"),
        ("user", "user_id"),
        ("method", "request.method"),
        ("path", "request.uri"),
        ("host", "request.host"),
        ("bytes", "size"),
        ("referer", "request.headers.Referer"),
        ("user_agent", "request.headers.User-Agent"),
    ],
    header: ("request.headers.", ""),
    end_times: &["ts"],
    zone: DefaultZone::Unknown,
};

const TRAEFIK: Preset = Preset {
    name: "traefik",
    layout: LineSyntax::Json("StartUTC"),
    fields: &[
        ("time", "StartUTC"),
        ("duration", "Duration:ns"),
        ("status", "DownstreamStatus"),
        ("ip", "ClientHost:last"),
        ("user", "ClientUsername"),
        ("method", "RequestMethod"),
        ("path", "RequestPath"),
        ("host", "RequestHost"),
        ("bytes", "DownstreamContentSize"),
        ("referer", "request_Referer"),
        ("user_agent", "request_User-Agent"),
    ],
    header: ("request_", ""),
    end_times: &[],
    zone: DefaultZone::Unknown,
};

/// Logpush's dataset `http_requests`.
const CLOUDFLARE: Preset = Preset {
    name: "cloudflare",
    layout: LineSyntax::Json("EdgeStartTimestamp"),
    fields: &[
        ("time", "EdgeStartTimestamp"),
        ("duration", "EdgeEndTimestamp:end"),
        ("status", "EdgeResponseStatus"),
        ("ip", "ClientIP"),
        ("method", "ClientRequestMethod"),
        ("path", "ClientRequestURI"),
        ("path", "ClientRequestPath"),
        ("host", "ClientRequestHost"),
        ("bytes", "EdgeResponseBytes"),
        ("referer", "ClientRequestReferer"),
        ("user_agent", "ClientRequestUserAgent"),
    ],
    header: ("RequestHeaders.", ""),
    end_times: &[],
    zone: DefaultZone::Unknown,
};

macro_rules! w3c_fields {
    ($time_taken:literal) => {
        &[
            ("duration", $time_taken),
            ("status", "sc-status"),
            ("ip", "c-ip"),
            ("user", "cs-username"),
            ("method", "cs-method"),
            ("path", "cs-uri-stem"),
            ("path", "cs-uri"),
            ("query", "cs-uri-query"),
            ("host", "x-host-header"),
            ("host", "cs-host"),
            ("host", "cs(Host)"),
            ("bytes", "sc-bytes"),
            ("referer", "cs(Referer)"),
            ("user_agent", "cs(User-Agent)"),
            ("header.x-forwarded-for", "x-forwarded-for"),
        ]
    };
}

/// The W3C extended format, as CloudFront writes it.
pub const W3C: Preset = Preset {
    name: "w3c",
    layout: LineSyntax::W3c,
    fields: w3c_fields!("time-taken"),
    header: ("cs(", ")"),
    end_times: &["time"],
    zone: DefaultZone::Utc,
};

/// IIS counts `time-taken` in milliseconds, where the format has seconds.
pub const IIS: Preset = Preset { name: "iis", fields: w3c_fields!("time-taken:ms"), ..W3C };

impl Preset {
    /// Every pair of an attribute and its field.
    pub fn pairs(&self) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        let shared = if matches!(self.layout, LineSyntax::Templates(_)) { NGINX_VARIABLES } else { &[] };
        self.fields.iter().chain(shared).copied()
    }
}
