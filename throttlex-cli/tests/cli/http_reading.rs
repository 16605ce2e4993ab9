//! Every command reads a request as the HTTP gate does.

use crate::work_dir::WorkDir;

const POLICY: &str = r#"rule a {
    when method == "GET" and path == "/api/items" and query.q == "a b" and host == "shop.example"
    per bearer
    limit 0/min
}"#;

#[test]
fn no_spelling_escapes_in_any_command_or_format() {
    for (method, target) in [
        ("GET", "/api/items?q=a+b"),
        ("get", "/%61pi/items?x=1&q=a%20b#top"),
        ("HEAD", "//api/x/../items/?q=c&q=a+b"),
        ("GET", "http://shop.example/api/items?q=a+b"),
    ] {
        let values = [
            ("method", method),
            ("path", target),
            ("host", "Shop.Example:80"),
            ("header.authorization", "bearer k"),
        ];
        let joined =
            |write: fn(&str, &str) -> String, gap| values.map(|(name, value)| write(name, value)).join(gap);
        let test = format!(
            "test \"t\" {{ given {}; expect denied by a }}",
            joined(|name, value| format!("{name} = {value:?}"), ", ")
        );
        let dir = WorkDir::new(&format!("{POLICY}\n{test}"), "");
        assert_eq!(dir.run("test p").succeeds().err, "");
        let explained =
            dir.run(&format!("explain p {}", joined(|name, value| format!("'{name}={value}'"), " ")));
        assert_eq!(explained.succeeds().prints("rule a applies: 0/min sliding; key k").err, "");

        for (traffic, options) in [
            (format!("{{\"time\":1,{}}}", joined(|name, value| format!("{name:?}:{value:?}"), ",")), ""),
            (
                format!(
                    "time,{}\n1,{}",
                    joined(|name, _| name.into(), ","),
                    joined(|_, value| value.into(), ",")
                ),
                "",
            ),
            (
                format!("1 \"{method} {target} HTTP/1.1\" Shop.Example:80 \"bearer k\""),
                "--format '$msec \"$request\" $http_host \"$http_authorization\"'",
            ),
        ] {
            WorkDir::new(POLICY, traffic).run(&format!("replay p t {options}")).succeeds().prints(" a k\n");
        }
    }
}

#[test]
fn a_header_may_be_a_list_and_a_request_that_a_server_refuses_is_invalid() {
    let line = |values| format!(r#"{{"ts":1,"request":{{"headers":{{"X-Api-Key":{values}}}}}}}"#) + "\n";
    let traffic = [r#"["k"]"#, r#"["k","k"]"#, r#"["k","other"]"#].map(line).concat();
    let dir = WorkDir::new("rule a { per header.x-api-key; limit 1/min }", traffic);
    for options in ["--format caddy", "--field time=ts --field header.x-api-key=request.headers.X-Api-Key"] {
        assert_eq!(dir.verdicts(options), "1:ok 2:limited 3:invalid");
    }
    dir.run("replay p t --format caddy").says("a server would refuse count as invalid, first on line 3");
    dir.run("explain p header.x-api-key=a header.x-api-key=b")
        .succeeds()
        .prints("invalid: the request's `header.x-api-key`");
}

#[test]
fn a_program_without_http_has_its_values_as_written() {
    let policy = r#"rule a { when method == "getUser" and path == "/a?b"; limit 0/s }
        test "t" { given method = "getUser", path = "/a?b"; expect denied }"#;
    let dir = WorkDir::new(policy, "time,method,path\n1,getUser,/a?b");
    assert_eq!([dir.verdicts(""), dir.verdicts("--no-http")], ["2:ok", "2:never"]);
    dir.run("explain p method=getUser path=/a?b --no-http").prints("rule a applies");
    dir.run("test p --no-http").succeeds();
}

#[test]
fn a_built_in_function_needs_no_table_and_a_table_replaces_it() {
    let dir = WorkDir::new(
        "rule a { per lower(email); limit 1/min }",
        "time,email\n1,A@example.com\n2,a@example.com",
    );
    assert_eq!(dir.verdicts(""), "2:ok 3:limited");
    assert_eq!(dir.with("f", "A@example.com,1\na@example.com,2").verdicts("--function lower=f"), "2:ok 3:ok");
}

#[test]
fn a_parameter_may_have_a_field_of_its_own() {
    for traffic in
        [r#"{"time":1,"query":{"q":"a+b"}}"#, r#"{"time":1,"query":"?q=a%2Bb"}"#, "time,query.q\n1,a+b"]
    {
        let run = WorkDir::new("rule a { per query.q; limit 0/min }", traffic).run("replay p t");
        assert_eq!(run.succeeds().prints(" a a+b\n").err, "");
    }
}
