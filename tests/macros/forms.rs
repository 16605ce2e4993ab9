//! What each option does.

use std::sync::Mutex;
use std::time::Duration;

use futures::channel::oneshot;
use throttlex::{Denied, Event, Limiter, PolicyLimiter, Reason, throttle};

use crate::stage::{Stage, ms, on_block_on, on_every_executor, secs};

on_every_executor!(
    callers_wait_their_turn,
    a_cancelled_caller_never_runs_and_charges_nothing,
    reject_answers_at_once_for_each_key,
    a_ban_outlasts_the_limit,
    a_timeout_waits_and_then_fails,
    a_cost_waits_unless_it_can_never_fit,
    named_and_constant_costs_are_charged,
    a_count_of_zero_refuses,
    slots_come_back_however_a_call_ends,
    a_limiter_is_the_instances_own,
    a_policy_sees_the_attributes,
    functions_with_one_name_share_limits_and_a_queue,
);

#[derive(Debug)]
pub enum AppError {
    Denied(Denied),
    Timeout,
    NotFound,
}

impl AppError {
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Timeout)
    }
}

impl From<Denied> for AppError {
    fn from(denied: Denied) -> Self {
        Self::Denied(denied)
    }
}

/// Why the call was denied, if it was.
pub fn reason<T>(result: Result<T, AppError>) -> Option<Reason> {
    if let Err(AppError::Denied(denied)) = result { Some(denied.reason()) } else { None }
}

#[throttle("2/min sliding")]
async fn fetch(page: u32) -> String {
    format!("page {page}")
}

async fn callers_wait_their_turn(stage: Stage) {
    let calls: Vec<_> = (0..5).map(|page| stage.start(fetch(page))).collect();
    stage.pass(secs(200)).await;
    for (page, (call, time)) in calls.iter().zip([0, 0, 60, 60, 120]).enumerate() {
        assert_eq!(call.gave_at(secs(time)), format!("page {page}"));
    }
}

async fn a_cancelled_caller_never_runs_and_charges_nothing(stage: Stage) {
    let calls: Vec<_> = (0..5).map(|page| stage.start(fetch(page))).collect();
    stage.pass(secs(30)).await;
    calls[2].cancel();
    stage.pass(secs(200)).await;
    let ends: Vec<_> = calls[2..].iter().map(|call| call.ended_at()).collect();
    assert_eq!(ends, [None, Some(secs(60)), Some(secs(60))]);
}

#[test]
fn the_plain_form_waits_past_the_bound_of_a_queue() {
    #[throttle("100001/s fixed", name = "crowd")]
    async fn plain() {}

    #[throttle("100001/s fixed", name = "crowd", cost = 100_001)]
    async fn take_all() {}

    on_block_on(async |stage| {
        take_all().await;
        let crowd = stage.start(futures::future::join_all((0..100_001).map(|_| plain())));
        stage.pass(secs(1)).await;
        assert_eq!(crowd.gave_at(secs(1)).len(), 100_001);
    });
}

async fn reject_answers_at_once_for_each_key(stage: Stage) {
    #[throttle("5/s burst 2", key = user, reject)]
    async fn search(user: &str) -> Result<usize, Denied> {
        Ok(user.len())
    }

    assert_eq!((search("alice").await, search("alice").await), (Ok(5), Ok(5)));
    let denied = search("alice").await.unwrap_err();
    assert_eq!((denied.reason(), denied.retry_after()), (Reason::Limited, Some(ms(200))));
    assert_eq!(denied.rule(), Some("search"));
    assert_eq!(search("bob").await, Ok(3));
    stage.pass(ms(200)).await;
    assert_eq!(search("alice").await, Ok(5));
}

async fn a_ban_outlasts_the_limit(stage: Stage) {
    #[throttle("1/s; ban 1h", key = user, reject)]
    async fn login(user: u64) -> Result<(), AppError> {
        Ok(())
    }

    assert_eq!([reason(login(1).await), reason(login(1).await)], [None, Some(Reason::Banned)]);
    stage.pass(secs(3599)).await;
    assert_eq!([reason(login(1).await), reason(login(2).await)], [Some(Reason::Banned), None]);
    stage.pass(secs(1)).await;
    assert_eq!(reason(login(1).await), None);
}

async fn a_timeout_waits_and_then_fails(stage: Stage) {
    #[throttle("1/s", timeout = "1.5s")]
    async fn written() -> Result<(), AppError> {
        Ok(())
    }

    #[throttle("1/s", timeout = longest)]
    async fn computed(longest: Duration) -> Result<(), AppError> {
        Ok(())
    }

    let calls = [(); 3].map(|()| stage.start(written()));
    let others = [0, 999, 1000].map(|longest| stage.start(computed(ms(longest))));
    stage.pass(secs(5)).await;
    let limited = Some(Reason::Limited);
    assert_eq!(reason(calls[1].gave_at(secs(1))), None);
    assert_eq!(reason(calls[2].gave_at(secs(1))), limited);
    assert_eq!(reason(others[1].gave_at(secs(0))), limited);
    assert_eq!(reason(others[2].gave_at(secs(1))), None);
}

async fn a_cost_waits_unless_it_can_never_fit(stage: Stage) {
    #[throttle("10/min", key = org, cost = size)]
    async fn upload(org: u64, size: i64) -> Result<(), AppError> {
        Ok(())
    }

    let calls = [8, 3, 11, -1].map(|size| stage.start(upload(7, size)));
    stage.pass(secs(100)).await;
    assert_eq!(reason(calls[0].gave_at(secs(0))), None);
    assert_eq!(reason(calls[1].gave_at(secs(60))), None);
    assert_eq!(reason(calls[2].gave_at(secs(0))), Some(Reason::Never));
    assert_eq!(reason(calls[3].gave_at(secs(0))), Some(Reason::Invalid));
}

async fn named_and_constant_costs_are_charged(stage: Stage) {
    #[throttle(
        "9/min, 10/min cost tokens, 4/min cost x-images",
        cost = 2,
        cost(tokens = prompt.len(), "x-images" = images),
        reject
    )]
    async fn complete(prompt: &str, images: u8) -> Result<(), Denied> {
        Ok(())
    }

    #[throttle("10/min", cost = 6)]
    async fn heavy() {}

    complete("1234567", 1).await.unwrap();
    let denied = complete("1234", 0).await.unwrap_err();
    assert_eq!(denied.limits().iter().map(|limit| limit.remaining()).collect::<Vec<_>>(), [7, 3, 3]);

    let calls = [(); 2].map(|()| stage.start(heavy()));
    stage.pass(secs(100)).await;
    assert_eq!(calls.map(|call| call.ended_at()), [Some(secs(0)), Some(secs(60))]);
}

async fn a_count_of_zero_refuses(_: Stage) {
    #[throttle("0/s")]
    async fn closed() -> Result<(), AppError> {
        panic!("it ran");
    }

    assert_eq!(reason(closed().await), Some(Reason::Never));
}

async fn slots_come_back_however_a_call_ends(stage: Stage) {
    #[throttle("1 concurrent")]
    async fn work(
        told: oneshot::Receiver<bool>,
        running: oneshot::Sender<()>,
    ) -> Result<(), oneshot::Canceled> {
        running.send(()).unwrap();
        assert!(told.await?);
        Ok(())
    }

    let mut calls = Vec::new();
    for _ in 0..5 {
        let ((tell, told), (running, has_run)) = (oneshot::channel(), oneshot::channel());
        let call = futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(work(told, running)));
        calls.push((stage.start(call), Some(tell), has_run));
    }
    for turn in 0..4 {
        stage.settle().await;
        assert_eq!((calls[turn].2.try_recv(), calls[turn + 1].2.try_recv()), (Ok(Some(())), Ok(None)));
        match turn {
            0 | 1 => calls[turn].1.take().unwrap().send(turn == 0).unwrap(),
            2 => calls[turn].1 = None,
            _ => calls[turn].0.cancel(),
        }
    }
    stage.settle().await;
    assert_eq!(calls[4].2.try_recv(), Ok(Some(())));
}

async fn a_limiter_is_the_instances_own(stage: Stage) {
    struct Client {
        limiter: Limiter,
        sent: u32,
    }

    impl Client {
        #[throttle(limiter = self.limiter, key = id)]
        async fn send(&mut self, id: u64) -> Result<u32, AppError> {
            self.sent += 1;
            Ok(self.sent)
        }
    }

    let build = || Limiter::builder("1/s").clock(stage.clock.clone()).max_waiters(1).build().unwrap();
    let send = |limiter: &Limiter| {
        let mut client = Client { limiter: limiter.clone(), sent: 0 };
        stage.start(async move { client.send(7).await })
    };
    let (one, other) = (build(), build());
    let calls = [send(&one), send(&one), send(&one), send(&other)];
    stage.pass(secs(1)).await;
    assert_eq!(calls[1].gave_at(secs(1)).unwrap(), 1);
    assert_eq!(reason(calls[2].gave_at(secs(0))), Some(Reason::QueueFull));
    assert_eq!(reason(calls[3].gave_at(secs(0))), None);
    assert!(one.peek(7).await.is_err() && one.peek(8).await.is_ok());
}

async fn a_policy_sees_the_attributes(stage: Stage) {
    #[throttle(policy = policy, attrs(user, path = "/search", "header.x-plan" = plan, tokens = user.len()), reject)]
    async fn search(policy: &PolicyLimiter, user: String, plan: Option<&str>) -> Result<String, AppError> {
        Ok(user)
    }

    #[throttle(policy = policy, attrs(user = user.to_lowercase(), path = "/search"), cost(tokens = 3))]
    async fn patient(policy: PolicyLimiter, user: &str) -> Result<(), AppError> {
        Ok(())
    }

    let text = r#"deny when user == "mallory"
        tier pro when header.x-plan == "pro"
        rule search { when path == "/search"; per user; limit 5/min cost tokens; tier pro: 9/min cost tokens }"#;
    let policy = PolicyLimiter::builder(text.parse().unwrap()).clock(stage.clock.clone()).build().unwrap();
    assert_eq!(search(&policy, "bob".into(), None).await.unwrap(), "bob");
    assert_eq!(reason(search(&policy, "bob".into(), None).await), Some(Reason::Limited));
    assert_eq!(reason(search(&policy, "bob".into(), Some("pro")).await), None);
    assert_eq!(reason(patient(policy.clone(), "Mallory").await), Some(Reason::Forbidden));
    let waiter = stage.start(patient(policy, "BOB"));
    stage.pass(secs(60)).await;
    assert_eq!(reason(waiter.gave_at(secs(60))), None);
}

async fn functions_with_one_name_share_limits_and_a_queue(stage: Stage) {
    const VENDOR: &str = "vendor";

    #[throttle("1/s", name = "vendor")]
    async fn read() {}

    #[throttle("1/s", name = VENDOR)]
    async fn write() {}

    #[throttle("2/s", name = "vendor", reject)]
    async fn urgent() -> Result<(), AppError> {
        Ok(())
    }

    let calls = [stage.start(read()), stage.start(write()), stage.start(write()), stage.start(read())];
    stage.pass(secs(3)).await;
    assert_eq!(calls.map(|call| call.ended_at()), [0, 1, 2, 3].map(|time| Some(secs(time))));
    assert_eq!([reason(urgent().await), reason(urgent().await)], [None, Some(Reason::Limited)]);
}

#[test]
fn a_name_is_shared_outside_a_scope_and_a_hook_hears_of_denials() {
    static HEARD: Mutex<Vec<String>> = Mutex::new(Vec::new());

    fn hear(event: &Event<'_>) {
        if let Event::Denied { key: Some(key), denied } = event {
            HEARD.lock().unwrap().push(format!("{key} under {}", denied.rule().unwrap()));
        }
    }

    #[throttle("1/day", name = "mail", key = to)]
    fn quiet(to: u8) {}

    #[throttle("1/day", name = "mail", key = to, on_event = hear, reject)]
    fn watched(to: u32) -> Result<(), AppError> {
        Ok(())
    }

    quiet(7);
    assert_eq!([reason(watched(7)), reason(watched(8))], [Some(Reason::Limited), None]);
    assert_eq!(*HEARD.lock().unwrap(), ["7 under mail"]);
}

#[test]
fn text_in_a_key_may_label_an_argument() {
    #[throttle("1/day", key = ("user", user), reject)]
    fn greet(user: &str) -> Result<(), Denied> {
        Ok(())
    }

    assert_eq!(["ada", "bob", "ada"].map(|user| greet(user).is_ok()), [true, true, false]);
}

#[test]
fn a_negative_cost_is_named_as_the_cause() {
    #[throttle("10/min", cost = size)]
    fn store(size: i32) -> Result<(), Denied> {
        Ok(())
    }

    assert_eq!(store(-1).unwrap_err().to_string(), "the cost is negative or wider than 64 bits");
}
