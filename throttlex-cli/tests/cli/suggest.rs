//! `throttlex suggest`.

use crate::work_dir::WorkDir;

/// Two days of 300 users, a few of them busy, out of order and on a coarse grid, so that many requests lie
/// exactly one period apart.
fn traffic() -> String {
    let mut state = 7_u64;
    let mut below = |bound: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % bound
    };
    let row = |_| {
        let time = 1_767_603_600 + below(5) * 43_200 + below(2) * 3_600 + below(3) * 30 + below(2);
        format!("{time},u{},{}\n", below(300).pow(2) / 300, 1 + below(9))
    };
    format!("time,user,tokens\n{}", (0..3_000).map(row).collect::<String>())
}

fn keys_denied(dir: &WorkDir, policy: &str) -> u64 {
    std::fs::write(dir.path("p"), policy).unwrap();
    let report = dir.run("replay p t").succeeds().out;
    let row = report
        .lines()
        .skip_while(|line| *line != "Rules")
        .find(|line| line.starts_with("  suggested "))
        .unwrap();
    row.split_whitespace().last().unwrap().parse().unwrap()
}

#[test]
fn it_agrees_with_a_replay_of_every_limit_that_it_shows() {
    let dir = WorkDir::new("", traffic());
    for options in
        ["--period second", "", "--period hour --share 0", "--period day", "--cost tokens --share 5%"]
    {
        let policy = dir.run(&format!("suggest t --per user {options}")).succeeds().out;
        let rows = policy.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let rows: Vec<_> =
            rows.filter(|row| row.len() > 3 && row[0] == "#" && row[1].contains('/')).collect();
        let suggested = rows.iter().find(|row| row.ends_with(&["suggested"])).unwrap()[1];
        assert!(rows.len() > 3 && policy.contains(&format!("limit {suggested} ")), "{policy}");
        for row in &rows {
            let other = policy.replace(&format!("limit {suggested} "), &format!("limit {} ", row[1]));
            assert_eq!(keys_denied(&dir, &other).to_string(), row[2], "{other}");
        }
    }
}

#[test]
fn the_rule_is_the_lowest_that_denies_at_most_the_share() {
    // The user `n` sends `n` requests, 100 ms apart.
    let rows = (1..=200)
        .flat_map(|user| (0..user).map(move |at| format!("{},{user}\n", 1_767_603_600_000_u64 + 100 * at)));
    let dir = WorkDir::new("", format!("time,user\n{}", rows.collect::<String>()));
    let run =
        dir.run("suggest t --per user").succeeds().says("shorter than one minute").prints("# 200 keys\n");
    run.prints("# second 10 10 10 10\n# minute 100 198 200 200\n")
        .prints("per user\nlimit 198/min sliding\n");
    for (share, count) in [("0", 200), ("0.4%", 200), ("0.5%", 199), ("50%", 100)] {
        dir.run(&format!("suggest t --per user --share {share}")).prints(&format!("limit {count}/min"));
    }
    let few = dir.run("suggest t --per user --when 'user <= 3'").succeeds();
    few.prints("3 keys in the 6 that the rule counts").prints("when user <= 3\nper user\nlimit 3/min");
}

#[test]
fn a_test_of_the_status_becomes_count_when() {
    // In one second, the client `n` fails `n` times, with a success after each failure and a 404 elsewhere.
    let rows = (1..=30).flat_map(|client| {
        let row = |rest| format!("1767603600,192.0.2.{client},{rest}\n");
        vec![["/login,401", "/login,200", "/other,404"].map(row).concat(); client]
    });
    let dir = WorkDir::new("", format!("time,ip,path,status\n{}", rows.collect::<String>()));
    for (when, statements) in [
        (r#"path == "/login" and status >= 400"#, "when path == \"/login\"\nper ip\n"),
        ("status == 401 or status == 403", "rule suggested {\nper ip\n"),
    ] {
        let run = dir.run(&format!("suggest t --per ip --share 10% --when '{when}'")).succeeds();
        // A success needs room too, so the client that fails 27 times needs a limit of 28.
        let policy =
            run.prints(statements).prints("count when status ").prints("# 28/min 3 10.0% suggested").out;
        assert_eq!(keys_denied(&dir, &policy), 3);
        dir.run("check --http --deny-warnings p").succeeds();
    }
    for options in ["--per status", r#"--per ip --when 'status == 401 or path == "/"'"#] {
        dir.run(&format!("suggest t {options}")).fails(1, "knows `status` only after it has answered");
    }
    dir.run("suggest t --per ip --when 'status == 401' --no-http")
        .succeeds()
        .prints("{\nwhen status == 401\n");
}

#[test]
fn what_cannot_be_answered_names_its_cause() {
    let dir = WorkDir::new("", "time,user\n1,al");
    dir.run("suggest t").fails(2, "--per");
    dir.run("suggest t --per user --share 0.5").fails(2, "with its sign");
    dir.run("suggest t --per ip").fails(1, "needs: `ip`");
    dir.run("suggest t --per 'a and b'").fails(1, "write `per a, b`");
    dir.run("suggest t --per f(user)").fails(1, "--function f=FILE");
    dir.run("suggest t --per user --when 'user == 1'").fails(1, "counts none of 1 request");
}
