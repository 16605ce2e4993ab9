//! `explain`, `block`, `unblock` and `reset`, next to a program that uses the same Redis.

use throttlex::redis::RedisStore;
use throttlex::{PolicyLimiter, Reason, Request};
use throttlex_test_support::{Port, Redis};

use crate::work_dir::{Run, WorkDir};

const POLICY: &str = r#"rule api { per user; limit 3/day }
rule all { when has path; limit 100/day; store eu }
rule near { when has ip; per ip; limit 5/s; store local }
store default { timeout 20s }
store eu { timeout 20s }"#;

struct Shop {
    dir: WorkDir,
    program: PolicyLimiter,
    redis: Redis,
}

impl Shop {
    fn open() -> Self {
        let redis = Redis::start();
        let store = RedisStore::builder(redis.url()).prefix("own").lazy().unwrap();
        let program = PolicyLimiter::builder(POLICY.parse().unwrap()).name("shop").nodes(1);
        let program = program.store(store.clone()).named_store("eu", store).build().unwrap();
        Self { dir: WorkDir::new(POLICY, ""), program, redis }
    }

    fn run(&self, call: &str) -> Run {
        self.dir.run(&format!("{call} --redis {} --name shop --prefix own", self.redis.url()))
    }

    fn serve(&self, user: &str) -> Result<u64, Reason> {
        let answer = self.program.check(&Request::new().with("user", user).with("path", "/")).blocking();
        answer.map(|allowed| allowed.remaining()).map_err(|denied| denied.reason())
    }
}

#[test]
fn explain_shows_usage_and_writes_nothing() {
    let shop = Shop::open();
    assert_eq!([shop.serve("alice"), shop.serve("alice")], [Ok(2), Ok(1)]);
    let changes = || shop.redis.info::<u64>("rdb_changes_since_last_save").unwrap();
    let before = changes();
    shop.run("explain p user=alice").succeeds().prints("2 used, 1 left").prints("would be admitted\n");
    shop.run("explain p user=alice --cost 2")
        .succeeds()
        .prints("would be denied: limited (rule api: 3/day sliding); retry after 2");
    shop.run("explain p user=bob path=/ ip=::1")
        .succeeds()
        .prints("0 used, 3 left\n")
        .prints("give --store eu=URL")
        .prints("each process's memory")
        .prints("does not show of: all, near");
    shop.run(&format!("explain p user=bob path=/ --store eu={}", shop.redis.url())).prints("2 used, 98 left");
    let json: serde_json::Value =
        shop.run("explain p user=alice --cost 2 --json").succeeds().out.parse().unwrap();
    assert_eq!(json["rules"][0]["usage"]["limits"][0]["used"], 2);
    assert_eq!(json["decision"]["reason"], "limited");
    assert_eq!(changes(), before);
}

#[test]
fn the_program_obeys_block_unblock_and_reset() {
    let shop = Shop::open();
    assert_eq!(shop.serve("42"), Ok(2));
    shop.run("block p api user=42 --for 2h").succeeds().prints("rule api, key 42: blocked for 2h");
    assert_eq!([shop.serve("42"), shop.serve("bob")], [Err(Reason::Banned), Ok(2)]);
    shop.run("block p api user=42 --for 1s").succeeds().prints("stays banned");
    shop.run("explain p user=42").succeeds().prints("banned for").prints("1 used, 2 left");
    shop.run("unblock p api user=42").succeeds().prints("unblocked");
    shop.run("unblock p api user=42").succeeds().prints("was not banned");
    assert_eq!(shop.serve("42"), Ok(1));
    shop.run("reset p api user=42").succeeds().prints("key 42: reset\n");
    shop.run("reset p api user=42").succeeds().prints("had used nothing");
    assert_eq!([shop.serve("42"), shop.serve("bob")], [Ok(2), Ok(1)]);
}

#[test]
fn a_wait_is_written_for_people() {
    let shop = Shop::open();
    shop.run("block p api user=al --for 5430min").succeeds();
    let run = shop
        .run("explain p user=al")
        .succeeds()
        .prints("banned for 90h ")
        .prints("denied: banned (rule api); retry after 90h ");
    assert!(!run.out.contains("ms"), "{}", run.out);
}

#[test]
fn an_order_that_could_hit_the_wrong_key_is_refused() {
    let shop = Shop::open();
    for (call, cause) in [
        ("api", "`user` is missing"),
        ("api user=", "`user` is missing"),
        ("api usr=alice", "no attribute `usr`"),
        ("apy user=alice", "it has: api, all, near"),
        ("all user=alice", "everybody shares"),
        ("all", "--store eu=URL"),
        ("near ip=192.0.2.1", "each process's memory"),
        ("near ip=192.0.2.0/24", "is a range"),
    ] {
        shop.run(&format!("block p {call} --for 1h")).fails(1, cause);
    }
    assert_eq!(shop.redis.run::<u64>(&["DBSIZE"]), 0);
}

#[test]
fn a_failing_store_is_an_error() {
    let shop = Shop::open();
    assert_eq!(shop.serve("alice"), Ok(2));
    for key in shop.redis.run::<Vec<String>>(&["KEYS", "*"]) {
        shop.redis.run::<()>(&["SET", &key, "rubbish"]);
    }
    assert_eq!(shop.run("explain p user=alice").fails(1, "cannot be used").out, "");
    shop.run("reset p api user=alice").succeeds();
    assert_eq!(shop.serve("alice"), Err(Reason::StoreUnavailable));
    shop.run(&format!("reset p all --store eu={}", shop.redis.url())).succeeds();
    assert_eq!(shop.serve("alice"), Ok(2));
    shop.redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(shop.run("block p api user=bob --for 1h").fails(1, "memory").out, "");
}

#[test]
fn no_password_reaches_the_output() {
    let (redis, closed) = (Redis::with("requirepass other"), Port::free());
    let dir = WorkDir::new(POLICY, "time,user,path,ip\n1,a,b,c");
    for address in [redis.port(), closed.number()].map(|port| format!("127.0.0.1:{port}")) {
        for url in [format!("redis://:hunter2@{address}"), format!("redis://{address}?password=hunter2")] {
            for call in [
                "explain p --name shop --redis URL",
                "explain p --name shop --store eu=URL",
                "explain p --name shop --store URL",
                "explain p --name shop --redis=URL --bad",
                "explain p URL",
                "check URL",
                "check URL --json",
                "test URL",
                "replay p t --redis URL",
                "replay p t URL",
                "replay p URL",
                "reset p URL --name shop --redis URL",
            ] {
                let run = dir.run(&call.replace("URL", &url));
                assert!(
                    run.code > Some(0) && !(run.out + &run.err).contains("hunter2"),
                    "{call}: {}",
                    run.err
                );
            }
        }
    }
}

#[test]
fn bans_and_top_list_keys_with_their_true_usage() {
    let shop = Shop::open();
    shop.run("top p api").succeeds().prints("rule api: no key has used anything\n");
    shop.run("bans p").succeeds().prints("rule api: nobody is banned\n");
    let permit = shop.program.acquire(&Request::new().with("user", "alice")).blocking().unwrap();
    futures::executor::block_on(permit.settle(5_000));
    assert_eq!([shop.serve("bob"), shop.serve("bob"), shop.serve("\u{1b}[2J")], [Ok(2), Ok(1), Ok(2)]);
    shop.run("block p api user=bob --for 2h").succeeds();
    shop.run("explain p user=alice").succeeds().prints("5,000 used, 0 left");
    shop.run("top p api -n 2").succeeds().prints("rule api\nalice 5,000/day\nbob 2/day, banned for ");
    shop.run("top p api").succeeds().prints(r"\u{1b}[2J");
    shop.run("bans p api").succeeds().prints("rule api\nbob banned for ");
    let json: serde_json::Value = shop.run("top p api -n 1 --json").succeeds().out.parse().unwrap();
    assert_eq!((&json["key"], &json["limits"][0]["used"]), (&"alice".into(), &5_000.into()));
}
