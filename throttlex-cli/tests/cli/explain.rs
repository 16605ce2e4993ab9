use serde_json::{Value, json};

use crate::work_dir::WorkDir;

const POLICY: &str = r#"exempt when ip in [10.0.0.0/8]
deny when user == "mallory"
tier pro when plan == "pro"
rule api { when path starts_with "/api/"; per user; limit 60/min; tier pro: 600/min }
rule abroad { when path == "/pay" and country(ip) != "DE"; per country(ip); limit 1/s; store eu }"#;

#[test]
fn it_says_what_applies_and_why_the_rest_does_not() {
    let dir = WorkDir::new(POLICY, "");
    dir.run("explain p path=/api/x?a=b user=alice plan=pro")
        .succeeds()
        .prints("rule api applies: 600/min sliding (tier pro); key alice\n")
        .prints("rule abroad does not apply: `path == \"/pay\"` is false: path is \"/api/x\"");
    dir.run("explain p path=/api/x user=")
        .succeeds()
        .prints("one key for all such requests, as user is missing");
    dir.run("explain p path=/").succeeds().prints("no rule applies");
    dir.run("explain p ip=10.1.2.3").succeeds().prints("exempt by line 1");
    dir.run("explain p user=mallory").succeeds().prints("forbidden by line 2");
}

#[test]
fn slips_are_pointed_out() {
    let dir = WorkDir::new(POLICY, "");
    dir.run("explain p usr=alice").succeeds().says("no attribute `usr`");
    dir.run("explain p ip=10.0.0.0/8").succeeds().says("is a range");
    dir.run("explain p user=a user=b").fails(1, "given twice");
}

#[test]
fn a_function_is_never_guessed() {
    let dir = WorkDir::new(POLICY, "192.0.2.7;FR\n");
    dir.run("explain p path=/pay ip=192.0.2.7").fails(1, "'country(192.0.2.7)=VALUE'");
    dir.run("explain p path=/pay ip=192.0.2.7 country(192.0.2.7)=IT").succeeds().prints("key IT");
    dir.run("explain p path=/pay ip=192.0.2.7 --function country=t").succeeds().prints("key FR");
    dir.run("explain p country(192.0.2.7)=IT --function country=t").fails(1, "two results");
}

#[test]
fn a_function_may_have_no_arguments() {
    let dir = WorkDir::new("rule a { per region(); limit 1/s }", "eu\n");
    dir.run("explain p").fails(1, "'region()=VALUE'");
    dir.run("explain p region()=us").succeeds().prints("key us");
    dir.run("explain p --function region=t").succeeds().prints("key eu");
}

#[test]
fn a_table_is_read_as_spreadsheets_save_it() {
    for (table, key) in [
        ("\"x;y\",bot\n", "key bot"),
        ("z,\"a;b\"\nx;y,bot\n", "key bot"),
        ("z,,\n,,\nx;y,bot,\n", "key bot"),
        ("\"x;y\",\n", "as kind is missing"),
    ] {
        let dir = WorkDir::new("rule a { per kind(agent); limit 1/s }", table);
        dir.run("explain p agent=x;y --function kind=t").succeeds().prints(key);
    }
}

#[test]
fn what_a_key_lacks_is_said_once() {
    let policy = "rule a { per user or ip; limit 1/s }\nrule b { limit 1/s cost n }\nrule c { per org, user; limit 1/s }";
    let wanted = "rule a applies: 1/s sliding; one key for all such requests, as user is missing\n\
                  rule b applies: 1/s sliding cost n; one key for all requests; \
                  the cost n is missing or not a whole number\n\
                  rule c applies: 1/s sliding; key (acme, ()), as user is missing\n";
    assert_eq!(WorkDir::new(policy, "").run("explain p org=acme").succeeds().out, wanted);
}

#[test]
fn json_says_the_same() {
    let explain = |facts| {
        WorkDir::new(POLICY, "").run(&format!("explain p --json {facts}")).succeeds().out.parse::<Value>()
    };
    let wanted = json!({
        "request": { "user": "al", "plan": "pro", "path": "/api/x" }, "flow": "rules", "cause": null, "decision": null,
        "rules": [
            {
                "name": "api", "applies": true, "tier": "pro", "limits": "600/min sliding", "key": "al",
                "missing": null, "invalid_cost": null, "invalid_calendar": null, "shadow": false, "usage": null,
            },
            { "name": "abroad", "applies": false, "because": "`path == \"/pay\"` is false: path is \"/api/x\"" },
        ],
    });
    assert_eq!(explain("path=/%61pi/x user=al plan=pro").unwrap(), wanted);
    assert_eq!(explain("user=mallory").unwrap()["flow"], "forbidden");
}
