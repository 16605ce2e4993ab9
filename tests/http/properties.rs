//! Random policies, and random spellings of a request.

use futures::FutureExt;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use throttlex::Request;
use throttlex::http::{Gate, Head};

use crate::harness::policy;

/// More than any limit here admits.
const TRIES: usize = 8;
const PATHS: [&str; 4] = ["/a", "/b", "/a/b", "/b/a"];

/// How a client departs from the plain form.
#[derive(Clone, Debug)]
struct Spelling {
    method: &'static str,
    before: &'static str,
    separator: &'static str,
    encodes: bool,
    after: &'static str,
    query: &'static str,
}

fn condition() -> impl Strategy<Value = String> {
    let test = prop_oneof![
        (select(&["==", "!="][..]), select(&["GET", "HEAD"][..]))
            .prop_map(|(is, name)| format!("method {is} {name:?}")),
        (select(&["==", "!=", "starts_with", "ends_with"][..]), select(&PATHS[..]), select(&["", "/"][..]))
            .prop_map(|(is, path, slash)| format!("path {is} \"{path}{slash}\"")),
        select(&["/*", "/*/", "/**/b", "/a/**", "**..**"][..])
            .prop_map(|pattern| format!("path matches {pattern:?}")),
        select(&["query.q == 1", "query.q != 1"][..]).prop_map(String::from),
    ];
    test.prop_recursive(2, 4, 2, |inner| {
        (select(&["", "not "][..]), inner.clone(), select(&["and", "or"][..]), inner)
            .prop_map(|(not, one, joiner, other)| format!("{not}({one} {joiner} {other})"))
    })
}

fn limits() -> impl Strategy<Value = String> {
    let kinds = ["/min", "/hour", "/min fixed", "/min bucket", "/min burst 3", "/min cost 2", "/min, 4/day"];
    prop_oneof![
        6 => (2..7_u8, select(kinds.to_vec())).prop_map(|(count, kind)| format!("{count}{kind}")),
        1 => Just("unlimited".to_owned()),
    ]
}

/// An exemption names a plain form, since one that names another spelling is meant to let it off. So does a negation
/// in a `deny` line.
fn policy_text() -> impl Strategy<Value = String> {
    let line = prop_oneof![
        select(&PATHS[..]).prop_map(|path| format!("exempt when method == \"GET\" and path == {path:?}\n")),
        (condition(), condition())
            .prop_map(|(one, other)| format!("deny when {one} and {other}\n"))
            .prop_filter("it may make an exception of an alias", |line| {
                !((line.contains("!=") || line.contains("not "))
                    && (line.contains("/\"") || line.contains("HEAD")))
            }),
    ];
    let key = select(&["ip", "path", "method, path", "query.q"][..]);
    let rule =
        (condition(), key, [limits(), limits(), limits()]).prop_map(|(when, key, [base, one, two])| {
            format!("{{ when {when}; per {key}; limit {base}; tier one: {one}; tier two: {two} }}\n")
        });
    (vec(line, 0..3), condition(), condition(), vec(rule, 1..4)).prop_map(|(lines, one, two, rules)| {
        let rules: String =
            rules.iter().enumerate().map(|(number, rule)| format!("rule r{number} {rule}")).collect();
        format!("{}tier one when {one}\ntier two when {two}\n{rules}", lines.concat())
    })
}

fn spelling() -> impl Strategy<Value = Spelling> {
    let method = select(&["GET", "HEAD", "HEAD", "get", "head"][..]);
    let before = select(&["", "", "", "/", "/.", "/a/..", "/b/%2e%2e", "/.."][..]);
    let separator = select(&["/", "/", "//", "/./", "%2F", "%5c"][..]);
    let after = select(&["", "/", "/", "//", "/.", "/b/..", "%2f"][..]);
    let query = select(&["q=1", "q=1", "%71=01", "q=2&q=1", "q=1&q=2"][..]);
    (method, before, separator, any::<bool>(), after, query).prop_map(
        |(method, before, separator, encodes, after, query)| Spelling {
            method,
            before,
            separator,
            encodes,
            after,
            query,
        },
    )
}

impl Spelling {
    fn of(&self, path: &str) -> (&'static str, String) {
        let Self { before, after, query, .. } = self;
        let path = if self.encodes { path[1..].replace('a', "%61") } else { path[1..].to_owned() };
        (self.method, format!("{before}/{}{after}?{query}", path.replace('/', self.separator)))
    }
}

/// How many of these requests a new gate admits, as time stands still.
fn admitted(text: &str, requests: impl IntoIterator<Item = (&'static str, String)>) -> usize {
    let gate = Gate::new(policy(text));
    let is_admitted = |(method, target): &(&str, String)| {
        let request = http::Request::builder().method(*method).uri(target).body(()).unwrap();
        gate.decide(Head::of(&request, Some([192, 0, 2, 1].into()))).now_or_never().unwrap().is_ok()
    };
    requests.into_iter().filter(is_admitted).count()
}

/// The same for a request that is put to the limiter as it is, with no gate.
fn admitted_literally(text: &str, method: &str, path: &str) -> usize {
    let (limiter, request) = (policy(text), Request::new().with("ip", "192.0.2.1").with("query.q", 1));
    let request = request.with("method", method).with("path", path);
    (0..TRIES).filter(|_| limiter.check(&request).blocking().is_ok()).count()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1_000, rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn no_mix_of_spellings_gets_more_than_the_plain_form(
        text in policy_text(), path in select(&PATHS[..]), spellings in vec(spelling(), 1..4),
    ) {
        let plain = || ("GET", format!("{path}?q=1"));
        let most = admitted_literally(&text, "GET", path);
        prop_assert_eq!(admitted(&text, std::iter::repeat_with(plain).take(TRIES)), most);
        if most < TRIES {
            let spelled = spellings.iter().cycle().take(TRIES).map(|spelling| spelling.of(path));
            prop_assert!(admitted(&text, spelled.chain(std::iter::repeat_with(plain).take(TRIES))) <= most);
        }
    }

    #[test]
    fn an_alias_escapes_nothing_that_it_is_subject_to_as_sent(
        text in policy_text(), path in select(&PATHS[..]), method in select(&["GET", "HEAD"][..]), slash in select(&["", "/"][..]),
    ) {
        let path = format!("{path}{slash}");
        let sent = std::iter::repeat_n((method, format!("{path}?q=1")), TRIES);
        prop_assert!(admitted(&text, sent) <= admitted_literally(&text, method, &path));
    }
}
