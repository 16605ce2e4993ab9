//! Logs as well-known servers write them, and logs that `--format` describes.

use crate::work_dir::WorkDir;

/// Applies only if every attribute has been read rightly. Its one slot shows the duration, of 1.5 s.
fn policy(more: &str) -> String {
    format!(
        r#"rule a {{
            when method == "POST" and path == "/login" and query.next == "/a b" and status == 401 and
                 bytes == 12 and ip in [192.0.2.1, 2001:db8::1] {more}
            limit 1 concurrent
        }}"#
    )
}

const TARGET: &str = "/%6cogin?next=%2Fa+b";
const AGENT: &str = r#"and user_agent == "demo/1" and header.user-agent == "demo/1""#;
const HOST: &str = r#"and host == "shop.example""#;

/// `line` gets the second of 09:00 at which a request came and the one at which it ended, both with three decimals.
#[track_caller]
fn assert_read(options: &str, head: &str, more: &[&str], line: impl Fn(&str, &str) -> String) {
    let times = [("01.000", "02.500"), ("02.000", "03.500"), ("03.000", "04.500")];
    let log: String = times.map(|(start, end)| line(start, end).replace("TARGET", TARGET) + "\n").concat();
    let run =
        WorkDir::new(&policy(&more.join(" ")), format!("{head}{log}")).run(&format!("replay p t {options}"));
    let run = run.succeeds().prints("a 3 2 1 0 1\n").prints("3 requests from 2026-01-05 09:00:0");
    assert_eq!(run.err, "");
}

#[test]
fn alb() {
    for client in ["192.0.2.1:2817", "2001:db8::1:2817", "[2001:db8::1]:2817"] {
        assert_read("--format alb", "", &[AGENT, HOST], |start, end| {
            format!(
                r#"https 2026-01-05T09:00:{end}000Z app/shop/50dc6c49 {client} 10.0.0.1:80 0.000 -1 0.000 401 - 34 12 "POST https://Shop.example:443TARGET HTTP/2.0" "demo/1" ECDHE-RSA-AES128-GCM-SHA256 TLSv1.2 arn:aws:elasticloadbalancing:eu-west-1:1:targetgroup/shop/73e2 "Root=1-5833-1d84" "shop.example" "session-reused" 1 2026-01-05T09:00:{start}000Z "forward" "-" "-" "10.0.0.1:80" "401" "-" "-" TID_1234"#
            )
        });
    }
}

#[test]
fn envoy() {
    // Istio adds three fields after the flags.
    for flags in ["-", "UF,URX", r#"- via_upstream - "-""#] {
        assert_read("--format envoy", "", &[AGENT, HOST], |start, _| {
            format!(
                r#"[2026-01-05T09:00:{start}Z] "POST TARGET HTTP/1.1" 401 {flags} 34 12 1500 1498 "192.0.2.1" "demo/1" "cc21d9b0-cf5c" "shop.example" "10.0.0.1:80""#
            )
        });
    }
}

#[test]
fn haproxy() {
    for (prefix, client, captures) in [
        ("", "192.0.2.1", ""),
        ("Jan  5 09:00:04 lb haproxy[14389]: ", "192.0.2.1", "{shop.example|a b} {} "),
        ("2026-01-05T09:00:04.1+00:00 lb haproxy[7]: ", "2001:db8::1", ""),
    ] {
        assert_read("--format haproxy --utc", "", &[], |start, _| {
            format!(
                r#"{prefix}{client}:33317 [05/Jan/2026:09:00:{start}] https-in~ shop/web1 10/0/30/69/1500 401 12 - - ---- 1/1/1/1/0 0/0 {captures}"POST TARGET HTTP/1.1""#
            )
        });
    }
    let line = r#"192.0.2.1:1 [05/Jan/2026:09:00:01.000] in in/<NOSRV> -1/-1/-1/-1/0 400 0 - - PR-- 1/1/0/0/0 0/0 "<BADREQ>""#;
    WorkDir::new("rule a { per ip; limit 1/s }", line)
        .run("replay p t --format haproxy")
        .succeeds()
        .says("read as UTC");
}

#[test]
fn ingress_nginx() {
    let more = [AGENT, r#"and user == "al""#];
    for (client, upstream) in [
        ("192.0.2.1 -", " [shop-web-80] [] 10.0.0.1:80, 10.0.0.2:80 0, 12 0.5, 1.0 502, 401 5f0c"),
        ("192.0.2.1 - [192.0.2.1] -", " [shop-web-80] 10.0.0.1:80 12 1.500 401"),
    ] {
        assert_read("--format ingress-nginx", "", &more, |_, end| {
            let second = &end[..2];
            format!(
                r#"{client} al [05/Jan/2026:09:00:{second} +0000] "POST TARGET HTTP/1.1" 401 12 "-" "demo/1" 90 1.500{upstream}"#
            )
        });
    }
}

#[test]
fn caddy() {
    assert_read("--format caddy", "", &[AGENT, HOST, r#"and user == "al""#], |_, end| {
        let ts = format!("17676036{end}");
        format!(
            r#"{{"level":"info","ts":{ts},"logger":"http.log.access","msg":"handled request","request":{{"remote_ip":"10.0.0.5","remote_port":"41342","client_ip":"192.0.2.1","proto":"HTTP/2.0","method":"POST","host":"shop.example:443","uri":"TARGET","headers":{{"User-Agent":["demo/1"]}}}},"bytes_read":0,"user_id":"al","duration":1.5,"size":12,"status":401,"resp_headers":{{"Server":["Caddy"]}}}}"#
        )
    });
    let log = "{\"ts\":1767603600,\"msg\":\"serving\"}\n{\"ts\":1767603601,\"request\":{\"headers\":{\"Cookie\":[\"REDACTED\"]}}}";
    let run = WorkDir::new("rule a { per header.cookie; limit 1/s }", log)
        .run("replay p t --format caddy")
        .succeeds();
    run.prints("1 request from").says("line 1: it is no request").says("is `REDACTED`");
}

#[test]
fn traefik() {
    assert_read("--format traefik", "", &[AGENT, HOST, r#"and user == "al""#], |start, end| {
        format!(
            r#"{{"ClientAddr":"192.0.2.1:50000","ClientHost":"192.0.2.1","ClientPort":"50000","ClientUsername":"al","DownstreamContentSize":12,"DownstreamStatus":401,"Duration":1500000000,"OriginStatus":401,"RequestHost":"shop.example","RequestMethod":"POST","RequestPath":"TARGET","StartUTC":"2026-01-05T09:00:{start}000123Z","level":"info","msg":"","request_User-Agent":"demo/1","time":"2026-01-05T09:00:{end}Z"}}"#
        )
    });
}

#[test]
fn cloudflare() {
    let nanoseconds = |second: &str| format!("17676036{}000000", second.replace('.', ""));
    let rfc_3339 = |second: &str| format!("\"2026-01-05T09:00:{second}Z\"");
    for time in [&nanoseconds as &dyn Fn(&str) -> String, &rfc_3339] {
        assert_read("--format cloudflare", "", &[AGENT, HOST], |start, end| {
            let (start, end) = (time(start), time(end));
            format!(
                r#"{{"ClientIP":"192.0.2.1","ClientRequestHost":"shop.example","ClientRequestMethod":"POST","ClientRequestURI":"TARGET","ClientRequestUserAgent":"demo/1","EdgeEndTimestamp":{end},"EdgeResponseBytes":12,"EdgeResponseStatus":401,"EdgeStartTimestamp":{start},"RayID":"41ddf174","RequestHeaders":{{"user-agent":"demo/1"}}}}"#
            )
        });
    }
}

#[test]
fn w3c_logs_are_read_by_their_fields_line() {
    let iis = "#Software: Microsoft Internet Information Services 10.0\n#Version: 1.0\n#Date: 2026-01-05 09:00:00\n\
               #Fields: date time s-ip cs-method cs-uri-stem cs-uri-query cs-username c-ip cs(User-Agent) sc-status \
               sc-bytes time-taken\n";
    assert_read("", iis, &[AGENT], |_, end| {
        format!(
            "2026-01-05 09:00:{} 10.0.0.5 POST /login next=%2Fa+b - 192.0.2.1 demo/1 401 12 1500",
            &end[..2]
        )
    });
    let cloudfront = "#Version: 1.0\n#Fields: date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem \
                      sc-status cs(User-Agent) cs-uri-query x-host-header time-taken\n";
    assert_read("", cloudfront, &[AGENT, HOST], |_, end| {
        let second = &end[..2];
        format!(
            "2026-01-05\t09:00:{second}\tLAX1\t12\t192.0.2.1\tPOST\td1.cloudfront.net\t/login\t401\tdemo/1\tnext=%2Fa+b\tshop.example\t1.500"
        )
    });
    let changing = "#Fields: date time c-ip\n2026-01-05 09:00:00 192.0.2.1\n#Fields: c-ip date time\n192.0.2.1 2026-01-05 09:00:01";
    assert_eq!(WorkDir::new("rule a { per ip; limit 1/min }", changing).verdicts(""), "2:ok 4:limited");
}

#[test]
fn any_log_format_describes_a_log() {
    let format = r#"$msec|$remote_addr|$request_method $scheme://$host$request_uri|$status|$bytes_sent|rt=${request_time}s|"$http_user_agent"|$plan"#;
    assert_read(
        &format!("--format '{format}'"),
        "",
        &[AGENT, HOST, r#"and plan == "pro plus""#],
        |_, end| {
            format!(
                r#"17676036{end}|192.0.2.1|POST https://shop.exampleTARGET|401|12|rt=1.500s|"demo\x2F1"|pro plus"#
            )
        },
    );
}

#[test]
fn a_format_can_be_pasted_from_the_configuration() {
    let dir = WorkDir::new("rule a { per ip; limit 1/min }", "192.0.2.1\t[1767603600.5]\n".repeat(2));
    let pasted = "log_format short '$remote_addr\\t'\n    '[$msec]';";
    let run = dir.command("replay p t --format").arg(pasted).output().unwrap();
    crate::work_dir::Run::from(run).succeeds().prints("a 2 1 1 0 1");
}

#[test]
fn a_request_that_is_logged_at_its_end_holds_its_slot_before_that() {
    let dir = WorkDir::new("rule a { limit 1 concurrent }", "1767603610 9.5\n1767603611 0.5\n1767603612 3.5");
    assert_eq!(dir.verdicts("--format '$msec $request_time'"), "1:ok 3:busy 2:ok");
}

fn combined(client: &str, tail: &str) -> String {
    let line = |host| {
        format!(
            "{client} - - [05/Jan/2026:09:00:0{host} +0000] \"POST /login HTTP/1.1\" 401 12 \"-\" \"demo/1\"{tail}\n"
        )
    };
    (1..=3).map(|host| line(host).replace('#', &host.to_string())).collect()
}

#[test]
fn a_log_that_needs_an_option_says_which() {
    let (per_ip, all_pass) = ("rule a { per ip; limit 1/min }", "1:ok 2:ok 3:ok");
    for (policy, log, code) in [
        (per_ip, combined("web-1  | 192.0.2.#", ""), 1),
        (per_ip, combined("Jan  5 09:00:00 web nginx: 192.0.2.#", ""), 1),
        (per_ip, combined("10.0.0.5", " \"198.51.100.#\""), 0),
        ("rule a { when has user; limit 0/min }", combined("192.0.2.# - [192.0.2.#]", " 90 0.001"), 1),
    ] {
        let dir = WorkDir::new(policy, log);
        let run = dir.run("replay p t").fails(code, "--format");
        let options = &run.err[run.err.rfind("--format").unwrap()..];
        assert_eq!(dir.verdicts(options), all_pass, "{options}");
    }
    WorkDir::new(per_ip, r#"{"ts":1,"request":{}}"#).run("replay p t").fails(1, "--format caddy");
}

#[test]
fn a_wrong_format_names_its_cause() {
    let dir = WorkDir::new("rule a { per ip; limit 1/min }", combined("192.0.2.#", ""));
    dir.run("replay p t --format apache").fails(2, "alb, caddy");
    dir.run("replay p t --format '$a$b'").fails(2, "where `$a` ends");
    dir.run("replay p t --format '$remote_addr $'").fails(2, "a variable's name");
    dir.run("replay p t --format '$remote_addr - $a'")
        .fails(1, "--field time=FIELD; the format has: remote_addr, a");
    dir.run("replay p t --format '$remote_addr - - [$time_local] $status'")
        .fails(1, "`$status` is not at `\\\"POST");
    dir.run("replay p t --format envoy").fails(1, "its lines fit --format combined");
}

#[test]
fn the_help_names_every_preset() {
    let dir = WorkDir::new("", "");
    let (refusal, help) = (dir.run("replay p t --format x").err, dir.run("replay --help").out);
    let presets = refusal.split(['(', ')']).nth(1).unwrap();
    let manual = include_str!("../../../docs/traffic.md");
    assert!(
        presets.split(", ").all(|preset| help.contains(preset) && manual.contains(&format!("`{preset}`"))),
        "{presets}"
    );
}

#[test]
fn access_logs_as_servers_write_them() {
    let policy = r#"rule a { when ip == 192.0.2.1 and (user in ["a [b] c", "bo"] or not has user) and bytes < 6; limit 0/s }"#;
    for start in [
        r#"192.0.2.1 - a [b] c [T] "GET /x y HTTP/1.0" 200 5 "-" "A \"B\\" 0.3"#,
        r#"shop:443 192.0.2.1 - bo [T] "GET http://h/p HTTP/1.1" 200 5"#,
        r#"192.0.2.1 ident bo [T] "\x16\x03 \x01" 400 0"#,
        r#"192.0.2.1 - "" [T] "-" 408 -"#,
    ] {
        let dir = WorkDir::new(policy, start.replace("[T]", "[05/Jan/2026:09:00:00 +0000]"));
        assert_eq!(dir.verdicts(""), "1:never", "{start}");
    }
}

#[test]
fn a_line_that_was_cut_counts_only_if_it_has_all_that_is_needed() {
    let log = combined("192.0.2.#", "");
    let log = &log[..log.len() - 5];
    assert_eq!(WorkDir::new("rule a { per path; limit 2/min }", log).verdicts(""), "1:ok 2:ok 3:limited");
    WorkDir::new("rule a { per user_agent; limit 2/min }", log)
        .run("replay p t")
        .says("line 3: its last field has no closing");
}
