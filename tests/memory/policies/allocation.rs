//! Building a request of up to 8 borrowed attributes and checking it allocates nothing.

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::time::Duration;

use throttlex::Request;

use crate::limiter;

#[test]
fn one_matching_rule() {
    let others: String =
        (0..100).map(|n| format!("rule r{n} {{ when path starts_with \"/r{n}/\"; limit 1/s }}\n")).collect();
    for rule in [
        r#"when path starts_with "/api/"; per user; limit 50/s bucket"#,
        r#"when path matches "/**/7*" and size < 1.5 and ip starts_with "192."; per ip; limit 50/s fixed"#,
        r#"when method in ["GET"]; per org, user or ip; limit 1/s; tier pro: 50/s bucket, 9k/day fixed cost tokens"#,
    ] {
        let text = format!(
            "exempt when ip in [10.0.0.0/8]\ntier pro when plan == \"pro\"\n{others}rule api {{ {rule} }}"
        );
        let (limiter, clock) = limiter(&text);
        let admitted = || {
            let request = (Request::new().with("method", "GET").with("path", black_box("/api/items/7")))
                .with("user", "a user with a name that is too long for a key to hold it inline")
                .with("ip", Ipv4Addr::new(192, 0, 2, 1))
                .with("org", 42)
                .with("plan", "pro")
                .with("size", "1.25")
                .with("tokens", "3");
            limiter.check(&request).blocking().is_ok()
        };
        // With `metrics`, a thread's first admission and first denial each make a counter.
        while admitted() {}
        clock.advance(Duration::from_secs(1));
        assert!(admitted());
        let mut passed = 0;
        let heap = allocation_counter::measure(|| passed = (0..100).filter(|_| admitted()).count());
        assert_eq!((heap.count_total, passed), (0, 49), "{rule}");
    }
}
