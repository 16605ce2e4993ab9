//! What the kit tells its user, and what it leaves alone.

use std::time::Duration;

use futures::executor::block_on;
use futures::{FutureExt, poll};
use throttlex_core::testkit::{Failure, Fault, Faulty, Kit, Property, Step, Timeline};
use throttlex_core::time::{DAY, SECOND};
use throttlex_core::{Charge, Charges, Few, Key, Limit, ManualClock, MemoryStore, Mode, Part, Scope, Store};

use crate::table::{Flaw, Table};

fn part(rule: &str, limit: Limit) -> Part {
    let charges = Few::from_elem(Charge::new(limit.quota().unwrap(), 1), 1);
    Part { scope: Scope::new("".into(), rule.into()), key: "alice".to_key_bytes(), ban: None, charges }
}

fn check(limit: Limit) -> Charges {
    Charges { mode: Mode::Check, parts: Few::from_elem(part("api", limit), 1), timeout: Duration::MAX }
}

fn play(kit: Kit, flaw: Flaw, steps: Vec<Step>) -> Failure {
    block_on(
        kit.play(
            Timeline { start: 20_000 * DAY, steps },
            |clock| async move { Table::new(clock, Some(flaw)) },
        ),
    )
    .unwrap_err()
}

#[test]
fn a_failure_is_shrunk_and_printed_as_a_table() {
    let check = |rule| {
        Step::Decide(Mode::Check, Few::from_elem(part(rule, Limit::sliding(1, Duration::from_secs(1))), 1))
    };
    let steps =
        vec![check("other"), check("api"), check("other"), Step::Advance(SECOND), check("api"), check("api")];
    let report = play(Kit::new(), Flaw::WindowsCountBothEnds, steps).to_string();
    assert_eq!(report, include_str!("report.txt").trim_end(), "\n{report}");
}

#[test]
fn a_seed_repeats_its_failure_and_another_seed_differs() {
    let report = |kit: Kit| {
        let run = kit.run(|clock| async { Table::new(clock, Some(Flaw::ForgetsOnNewCount)) });
        block_on(run).unwrap_err()
    };
    let first = report(Kit::new().cases(8).seed(7));
    assert!(first.to_string().ends_with("Repeat with THROTTLEX_SEED=7 or `Kit::seed(7)`."));
    assert_eq!(report(Kit::new().seed(7).only(Property::LimitChanges)).to_string(), first.to_string());
    assert_ne!(report(Kit::new().seed(8).only(Property::LimitChanges)).timeline.start, first.timeline.start);
}

#[test]
fn a_call_that_hangs_is_a_failure() {
    let parts = ["a", "b"].map(|rule| part(rule, Limit::concurrent(1)));
    let kit = Kit::new().timeout(Duration::from_millis(20));
    let failure = play(kit, Flaw::Hangs, vec![Step::Decide(Mode::Check, parts.into())]);
    assert!(failure.finding.contains("no reply within the timeout"), "{failure}");
}

#[test]
fn the_kit_leaves_other_state_alone_and_can_move_between_threads() {
    let (store, mine) = (MemoryStore::new(), check(Limit::concurrent(1)));
    let mine = Charges { mode: Mode::Hold { ticket: throttlex_core::Ticket(1), ttl: None }, ..mine };
    let (shared, held) = (store.clone(), mine.clone());
    let kit = Kit::new().cases(2).check(move |clock| {
        let store = shared.clone().clock(clock);
        store.decide_now(&held);
        async { store }
    });
    block_on(smol::spawn(kit));
    assert!(!block_on(store.decide(&Charges { mode: Mode::Peek, ..mine })).unwrap()[0].admits());
}

#[test]
fn the_macro_has_a_test_for_each_property() {
    let list = std::process::Command::new(std::env::current_exe().unwrap()).arg("--list").output().unwrap();
    let list = String::from_utf8(list.stdout).unwrap();
    assert!(Property::ALL.iter().all(|property| list.contains(&format!("memory::{property}: test"))));
}

#[test]
fn faults_strike_before_or_after_the_store() {
    block_on(async {
        let (clock, second) = (ManualClock::new(), Duration::from_secs(1));
        let memory = MemoryStore::new().clock(clock.clone());
        let store = Faulty::new(memory.clone()).clock(clock.clone());
        let check = check(Limit::fixed(10, 60 * second));
        let peek = Charges { mode: Mode::Denied, ..check.clone() };
        let used = || 10 - memory.decide_now(&peek).unwrap().unwrap()[0].outcomes[0].standing.remaining;

        store.once(Fault::Error);
        store.once(Fault::LostReply);
        assert_eq!((store.decide(&check).await.is_err(), used()), (true, 0));
        assert_eq!((store.decide(&check).await.is_err(), used()), (true, 1));
        for (fault, meanwhile, after) in [(Fault::Delay(second), 1, 2), (Fault::LateReply(second), 3, 3)] {
            store.once(fault);
            let mut call = store.decide(&check);
            assert_eq!((poll!(&mut call).is_pending(), used()), (true, meanwhile));
            clock.advance(second);
            assert_eq!((call.await.is_ok(), used()), (true, after));
        }
        store.always(Fault::Hang);
        assert!(
            store.decide(&check).now_or_never().is_none() && store.decide(&check).now_or_never().is_none()
        );
        store.heal();
        assert_eq!((store.decide(&check).await.is_ok(), used(), store.calls()), (true, 4, 7));
    });
}
