//! Requests whose rules cannot be charged in one atomic step.

use futures::FutureExt;
use futures::future::join;
use throttlex::Reason::{Banned, Busy, Limited, StoreUnavailable};
use throttlex::{PolicyLimiter, Request};

use crate::probe::summary;
use crate::sim::{Fate, Wire, World, ms};

/// Users live on node 0 and organisations on node 1.
fn request(user: &'static str, org: &'static str) -> Request<'static> {
    Request::new().with("user", user).with("org", org)
}

fn on_cluster(world: &World, user: &str, org: &str) -> (PolicyLimiter, Wire) {
    let policy = format!("rule user {{ per user; {user} }}\nrule org {{ per org; {org} }}");
    let wire = world.wire().cluster(2);
    wire.set(Fate::after(ms(10)));
    (world.policy(&policy, &wire).nodes(1).build().unwrap(), wire)
}

/// What is left of each limit, once all that is under way has arrived.
fn left(world: &World, limiter: &PolicyLimiter, request: &Request<'_>) -> Vec<u64> {
    world.pass(ms(50));
    let answer = world.run(limiter.peek(request).cost(0));
    let limits = answer.as_ref().map_or_else(|denied| denied.limits(), |allowed| allowed.limits());
    limits.iter().map(|limit| limit.remaining()).collect()
}

#[test]
fn a_denial_in_a_later_group_undoes_the_earlier() {
    for limit in ["5/h", "5/h fixed", "5 concurrent"] {
        let world = World::new();
        let (limiter, _) = on_cluster(&world, &format!("limit {limit}"), "limit 1/h");
        world.run(limiter.check(&request("other0", "o1"))).unwrap();
        let denied = world.run(limiter.acquire(&request("u0", "o1"))).unwrap_err();
        assert_eq!(
            (denied.reason(), denied.rule(), denied.limits()[0].remaining()),
            (Limited, Some("org"), 5)
        );
        assert_eq!(left(&world, &limiter, &request("u0", "o1")), [5, 0], "{limit}");
    }
}

#[test]
fn a_denial_in_an_earlier_group_charges_no_later_one_and_reports_the_longest_wait() {
    let world = World::new();
    let (limiter, _) = on_cluster(&world, "limit 1/min", "limit 2/h");
    world.run(limiter.check(&request("u0", "o1"))).unwrap();
    assert_eq!(world.run(limiter.check(&request("u0", "o1"))).unwrap_err().rule(), Some("user"));
    world.run(limiter.check(&request("v0", "o1"))).unwrap();
    assert_eq!(world.run(limiter.check(&request("u0", "o1"))).unwrap_err().rule(), Some("org"));
}

#[test]
fn a_check_holds_a_slot_only_while_the_other_groups_are_decided() {
    let world = World::new();
    let (limiter, _) = on_cluster(&world, "limit 1 concurrent", "limit 9/h");
    for _ in 0..3 {
        world.run(limiter.check(&request("u0", "o1"))).unwrap();
    }
}

#[test]
fn a_charge_that_is_undone_gets_nobody_banned() {
    for org in ["limit 1/h", "limit 1/h; ban 1h"] {
        let world = World::new();
        let (limiter, _) = on_cluster(&world, "limit 1/h; ban 1h", org);
        world.run(limiter.check(&request("other0", "full1"))).unwrap();
        // The first is bound to be denied. The second may be while that is charged, but not for an hour.
        let (doomed, innocent) = (request("u0", "full1"), request("u0", "free1"));
        let (first, second) = world.run(join(limiter.check(&doomed), limiter.check(&innocent)));
        assert_eq!(first.unwrap_err().rule(), Some("org"));
        world.pass(ms(50));
        assert!(second.is_ok() || world.run(limiter.check(&innocent)).is_ok(), "{org}");
    }
}

#[test]
fn a_ban_is_earned_even_if_another_group_has_denied() {
    let world = World::new();
    let (limiter, _) = on_cluster(&world, "limit 1/s; ban 1h", "limit 1/s");
    world.run(limiter.check(&request("u0", "o1"))).unwrap();
    assert_eq!(world.run(limiter.check(&request("u0", "o1"))).unwrap_err().reason(), Banned);
}

#[test]
fn a_dead_node_decides_its_rule_by_its_mode_and_leaves_the_other_exact() {
    for (mode, reason, user_left) in
        [("allow", None, 2), ("local", Some(Limited), 3), ("deny", Some(StoreUnavailable), 5)]
    {
        let world = World::new();
        let (limiter, wire) = on_cluster(&world, "limit 5/h", &format!("limit 2/h; on failure {mode}"));
        wire.weather(|call| if call.node == 1 { Fate::SWALLOWED } else { Fate::ANSWERED });
        let [.., last] = [(); 3].map(|()| summary(world.run(limiter.check(&request("u0", "o1")))));
        assert_eq!((last.0, last.2), (reason, true), "{mode}");
        assert_eq!(left(&world, &limiter, &request("u0", "o1"))[0], user_left, "{mode}");
    }
}

#[test]
fn a_share_is_given_back_when_a_live_node_denies() {
    let world = World::new();
    let (limiter, wire) = on_cluster(&world, "limit 5/h", "limit 1/h");
    wire.weather(|call| if call.node == 0 { Fate::refused() } else { Fate::ANSWERED });
    assert_eq!((0..30).filter(|_| world.run(limiter.check(&request("u0", "o1"))).is_ok()).count(), 1);
    assert_eq!(left(&world, &limiter, &request("u0", "o1")), [4, 0]);
}

#[test]
fn a_call_that_is_dropped_between_groups_takes_back_the_first() {
    let world = World::new();
    let (limiter, _) = on_cluster(&world, "limit 5/h", "limit 1 concurrent");
    let request = request("u0", "o1");
    let mut call = limiter.acquire(&request);
    assert!((&mut call).now_or_never().is_none());
    world.pass(ms(10));
    assert!((&mut call).now_or_never().is_none());
    drop(call);
    world.pass(ms(50));
    let permit = world.run(limiter.acquire(&request)).unwrap();
    assert_eq!(permit.limits()[0].remaining(), 4);
    assert_eq!(world.run(limiter.acquire(&request)).unwrap_err().reason(), Busy);
}

#[test]
fn two_stores_and_memory_are_charged_together_or_not_at_all() {
    let world = World::new();
    let policy = "rule far { limit 9/h }\nrule side { per org; limit 1/h; store side }\n\
                  rule near { per user; limit 2/h; store local }";
    let limiter = world.policy(policy, &world.wire()).named_store("side", world.wire()).build().unwrap();
    let rule =
        |user, org| world.run(limiter.check(&request(user, org))).err().map(|denied| denied.rule().unwrap());
    let denials = [rule("u", "a"), rule("u", "a"), rule("u", "b"), rule("u", "c")];
    assert_eq!(denials, [None, Some("side"), None, Some("near")]);
    assert_eq!(left(&world, &limiter, &request("u", "c")), [7, 1, 0]);
}
