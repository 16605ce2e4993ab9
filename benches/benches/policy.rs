//! Policies beside Limitador, and how checking and loading grow with the number of rules.
//!
//! Sections: `rule`, `many`, `load`.

use std::collections::HashMap;
use std::hint::black_box;

use limitador::RateLimiter;
use limitador::limit::{Context, Limit, Namespace};
use throttlex::{Policy, PolicyLimiter, Request};
use throttlex_benches::{keys, median, nanos_each, row, table, wanted};

const KEYS: usize = 8_192;
const ROUNDS: usize = 15;
const OTHER_ATTRIBUTES: [(&str, &str); 6] = [
    ("method", "GET"),
    ("host", "shop.example"),
    ("ip", "192.0.2.7"),
    ("plan", "pro"),
    ("org", "acme"),
    ("agent", "curl/8"),
];

fn main() {
    let users = keys(KEYS);
    if wanted("rule") {
        one_rule(&users);
    }
    if wanted("many") {
        many_rules(&users);
    }
    if wanted("load") {
        loading();
    }
}

/// The median times of two pieces of work, taken turn by turn after a round to warm up.
fn side_by_side(mut one: impl FnMut() -> f64, mut other: impl FnMut() -> f64) -> (f64, f64) {
    let (mut ones, mut others): (Vec<_>, Vec<_>) = (0..=ROUNDS).map(|_| (one(), other())).unzip();
    (median(&mut ones[1..]), median(&mut others[1..]))
}

/// The time of one call of `admits`, which must give the `expected` answer.
fn each_user(users: &[String], passes: usize, expected: bool, admits: impl Fn(usize, &str) -> bool) -> f64 {
    nanos_each(passes * users.len(), || {
        for _ in 0..passes {
            users.iter().enumerate().for_each(|(number, user)| assert_eq!(admits(number, user), expected));
        }
    })
}

fn admits(limiter: &PolicyLimiter, request: &Request<'_>) -> bool {
    limiter.check(request).blocking().map(|allowed| black_box(allowed.remaining())).is_ok()
}

/// Limitador has only fixed windows, so both use those.
fn one_rule(users: &[String]) {
    table("One matching rule", &["Attributes", "Answer", "ThrottleX", "Limitador", "Ratio"]);
    for (extra, admitted) in [(0, true), (0, false), (6, true)] {
        let count = if admitted { 1_000_000_000 } else { 1 };
        let text =
            format!(r#"rule api {{ when path starts_with "/api/"; per user; limit {count}/366d fixed }}"#);
        let ours = PolicyLimiter::new(text.parse().unwrap()).unwrap();
        let ours = |_, user: &str| {
            let mut request = Request::new().with("path", black_box("/api/items")).with("user", user);
            black_box(&OTHER_ATTRIBUTES[..extra]).iter().for_each(|(name, value)| request.set(*name, *value));
            admits(&ours, &request)
        };

        let (theirs, namespace) = (RateLimiter::new(2 * KEYS as u64), Namespace::from("bench"));
        let (when, per) = ("path.startsWith('/api/')".try_into().unwrap(), "user".try_into().unwrap());
        theirs.add_limit(Limit::new("bench", count, 366 * 86_400, [when], [per]));
        let theirs = |_, user: &str| {
            let attributes =
                [("path", "/api/items"), ("user", user)].into_iter().chain(OTHER_ATTRIBUTES).take(2 + extra);
            let values: HashMap<_, _> =
                attributes.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            let result = theirs.check_rate_limited_and_update(&namespace, &Context::from(values), 1).unwrap();
            black_box(result.counters[0].remaining());
            !result.limited
        };

        each_user(users, 1, true, |number, user| ours(number, user) && theirs(number, user));
        let (ours, theirs) =
            side_by_side(|| each_user(users, 8, admitted, ours), || each_user(users, 1, admitted, theirs));
        row(&[
            (2 + extra).to_string(),
            (if admitted { "admitted" } else { "denied" }).to_owned(),
            format!("{ours:.0} ns"),
            format!("{theirs:.0} ns"),
            format!("{:.1}x", theirs / ours),
        ]);
    }
}

/// Requests are spread evenly over all the rules, and each user stays with one, so both sizes hold as many keys.
/// Each rule has a count of its own, as limits that are equal could share what is kept about them.
fn many_rules(users: &[String]) {
    table("Rules on distinct paths, one matching", &["Condition", "10 rules", "1,000 rules", "Ratio"]);
    for (condition, path) in [
        (r#"path == "/api/resN""#, "/api/resN"),
        (r#"path starts_with "/api/resN/""#, "/api/resN/items/7"),
        (r#"method == "GET" and path matches "/api/*/resN/**""#, "/api/v2/resN/items/7"),
    ] {
        let timer = |rules: usize| {
            let numbered = |text: &str, number: usize| text.replace('N', &number.to_string());
            let rule = format!("rule rN {{ when {condition}; per user; limit 1N000/366d fixed }}\n");
            let text: String = (0..rules).map(|number| numbered(&rule, number)).collect();
            let limiter = PolicyLimiter::new(text.parse().unwrap()).unwrap();
            let for_users = |text| (0..KEYS).map(move |user| numbered(text, scattered(user) % rules));
            let paths: Vec<_> = for_users(path).collect();
            let counts: Vec<u64> = for_users("1N000").map(|count| count.parse().unwrap()).collect();
            move || {
                each_user(users, 8, true, |number, user| {
                    let request =
                        Request::new().with("method", "GET").with("path", &paths[number]).with("user", user);
                    let allowed = limiter.check(&request).blocking();
                    allowed.is_ok_and(|allowed| allowed.remaining().abs_diff(counts[number] - 500) < 500)
                })
            }
        };
        let (few, many) = side_by_side(timer(10), timer(1_000));
        row(&[
            format!("`{condition}`"),
            format!("{few:.0} ns"),
            format!("{many:.0} ns"),
            format!("{:.2}x", many / few),
        ]);
    }
}

/// A number that the processor cannot predict from the one before.
fn scattered(number: usize) -> usize {
    ahash::RandomState::with_seeds(1, 2, 3, 4).hash_one(number) as usize
}

fn loading() {
    table("Loading: parse, validate, compile and build", &["1,000 rules", "10,000 rules", "Ratio"]);
    let timer = |rules: usize| {
        let mut round = 0;
        move || {
            round += 2;
            // The allocator tidies up after one load during the next, which should be of the same size.
            load(rules, round);
            load(rules, round + 1)
        }
    };
    let (few, many) = side_by_side(timer(1_000), timer(10_000));
    row(&[format!("{few:.1} ms"), format!("{many:.1} ms"), format!("{:.1}x", many / few)]);
}

/// The milliseconds that a load takes. Its rules' names are new to the process, as those of a first load are.
fn load(rules: usize, round: usize) -> f64 {
    let rule = |number| {
        format!(
            r#"rule r{rules}_{round}_{number} {{
                when method == "GET" and path starts_with "/api/res{number}/"
                per user or ip
                limit 6{number}/min, 100{number}/day fixed
                tier pro: 60{number}/min, 1000{number}/day fixed
            }}
            "#
        )
    };
    let text = (0..rules).map(rule).collect::<String>() + r#"tier pro when plan == "pro""#;
    let mut loaded = None;
    nanos_each(1, || loaded = Some(PolicyLimiter::new(text.parse::<Policy>().unwrap()).unwrap())) / 1e6
}
