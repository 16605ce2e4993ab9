//! A server behind a real nginx. Its clients are other addresses of Linux's loopback interface.
#![cfg(target_os = "linux")]

use throttlex::http::{RateLimitLayer, TrustedProxies};
use throttlex_test_support::Nginx;

use crate::harness::{Client, limiter};
use crate::on_axum::servers::behind;

#[tokio::test]
async fn clients_are_told_apart_and_their_own_claims_change_nothing() {
    for (name, value) in [
        ("x-forwarded-for", "$proxy_add_x_forwarded_for"),
        ("x-real-ip", "$remote_addr"),
        ("forwarded", "'$http_forwarded, for=$remote_addr'"),
    ] {
        let proxies = TrustedProxies::new(["127.0.0.1"]).unwrap().header(name.parse().unwrap());
        let server = behind(RateLimitLayer::new(limiter("2/min")).trust(proxies)).await;
        let proxy = format!("proxy_pass http://{}; proxy_set_header {name} {value};", server.server);
        let nginx = Nginx::start("", &format!("location / {{ {proxy} }}"));
        let client = |host| Client { from: [127, 0, 0, host].into(), ..Client::of(nginx.port()) };
        let (alice, bob) = (client(2), client(3));

        assert_eq!(alice.statuses(["/"; 3]).await, [200, 200, 429]);
        for claim in
            ["192.0.2.1", "127.0.0.3", "127.0.0.1", "192.0.2.1, 127.0.0.1", "for=127.0.0.3", "\"", ","]
        {
            let claims = [("x-forwarded-for", claim), ("x-real-ip", claim), ("forwarded", claim)];
            assert_eq!(alice.status_with(&claims).await, 429, "{name}: {claim}");
            assert_eq!(Client { server: server.server, ..alice }.status_with(&claims).await, 429);
        }
        assert_eq!(bob.statuses(["/"; 3]).await, [200, 200, 429]);
    }
}
