//! `usage`, `bans` and `top`.

use std::time::Duration;

use futures::executor::block_on;
use throttlex::{Request, Usage};

use crate::stores::on_every_store;

const HOUR: Duration = Duration::from_secs(3_600);

fn figures(usage: &Usage) -> Vec<(u64, u64)> {
    usage.limits().iter().map(|limit| (limit.used(), limit.remaining())).collect()
}

#[test]
fn usage_is_the_true_figure_even_past_the_limit() {
    on_every_store(|fixture| {
        let limiter =
            fixture.limiter("1000/day fixed, 1000/hour, 1000/hour burst 2000, 3000/7h leaky, 4 concurrent");
        let usage = || block_on(limiter.usage("acme")).unwrap();
        assert_eq!(figures(&usage()), [(0, 1_000), (0, 1_000), (0, 2_000), (0, 3_000), (0, 4)]);
        let permit = limiter.acquire("acme").cost(10).blocking().unwrap();
        assert_eq!(figures(&usage()), [(10, 990), (10, 990), (10, 1_990), (10, 0), (1, 3)]);
        block_on(permit.settle(5_000));
        block_on(limiter.block("acme", 2 * HOUR)).unwrap();
        assert_eq!(figures(&usage()), [(5_000, 0), (5_000, 0), (5_000, 0), (5_000, 0), (1, 3)]);
        let resets: Vec<_> = usage().limits().iter().map(|limit| limit.reset_after().as_secs()).collect();
        assert_eq!(resets, [12 * 3_600, 3_600, 5 * 3_600, 42_000, 0]);
        assert_eq!(usage().banned_for(), Some(2 * HOUR));
    });
}

#[test]
fn a_rule_gives_the_usage_of_the_requests_tier_though_it_is_a_shadow_and_does_not_apply() {
    on_every_store(|fixture| {
        let limiter = fixture.policy(
            r#"tier pro when plan == "pro"
            rule plan { when has path; per org; limit 10/day fixed in tz; tier pro: 100/day fixed in tz cost n; shadow }"#,
        );
        let org = || Request::new().with("org", "acme");
        let request = org().with("path", "/").with("tz", "Asia/Tokyo").with("plan", "pro").with("n", 30);
        limiter.check(&request).blocking().unwrap();
        block_on(limiter.shutdown());
        let usage = block_on(limiter.rule("plan").unwrap().usage(&org().with("plan", "pro"))).unwrap();
        assert_eq!((figures(&usage), usage.limits()[0].reset_after()), (vec![(30, 70)], 3 * HOUR));
        let top = block_on(limiter.rule("plan").unwrap().top(5)).unwrap();
        assert_eq!(top.iter().map(figures).collect::<Vec<_>>(), [[(0, 10), (30, 70)]]);
    });
}

#[test]
fn top_and_bans_give_keys_as_they_were_given() {
    on_every_store(|fixture| {
        let limiter = fixture.limiter("2000/min, 1000/day fixed; ban 1h");
        (1..=600_u64).for_each(|key| drop(limiter.check(key).cost(key).blocking().unwrap()));
        let long = "x".repeat(100);
        limiter.check(("a b", 7)).cost(900).blocking().unwrap();
        limiter.check(&long).cost(800).blocking().unwrap();
        limiter.check(&long).cost(800).blocking().unwrap_err();
        block_on(limiter.block("ada", 2 * HOUR)).unwrap();

        let top = block_on(limiter.top(4)).unwrap();
        let named =
            |usage: &Usage| if usage.key().is_digest() { "digest".into() } else { usage.key().to_string() };
        let ranking: Vec<_> =
            top.iter().map(|usage| format!("{} {}", named(usage), usage.limits()[1].used())).collect();
        assert_eq!(ranking, ["(a b, 7) 900", "digest 800", "600 600", "599 599"]);
        assert_eq!([0, 1_000].map(|most| block_on(limiter.top(most)).unwrap().len()), [0, 602]);

        let bans = block_on(limiter.bans()).unwrap();
        let list: Vec<_> = bans.iter().map(|usage| (named(usage), usage.banned_for().unwrap())).collect();
        assert_eq!(list, [("ada".into(), 2 * HOUR), ("digest".into(), HOUR)]);
        // A digest is good as a key.
        block_on(limiter.unblock(bans[1].key())).unwrap();
        assert_eq!(block_on(limiter.usage(&long)).unwrap().banned_for(), None);
        fixture.clock.advance(12 * HOUR);
        assert!(block_on(limiter.bans()).unwrap().is_empty() && block_on(limiter.top(3)).unwrap().is_empty());
    });
}
