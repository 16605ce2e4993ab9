//! The PostgreSQL example, on a real server.

use throttlex::{SystemClock, testkit};
use throttlex_test_support::Postgres;

#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/postgres_store.rs"]
mod example;

#[tokio::test(flavor = "multi_thread")]
async fn the_example_passes_the_kit_and_lists_its_keys() {
    let postgres = Postgres::start();
    let url = postgres.url();
    // The adapter gets the whole kit on other back ends. This is a test of two SQL statements.
    testkit::Kit::new().cases(8).check(|clock| async { example::open(&url, clock).await.unwrap() }).await;
    crate::lists_its_keys(example::open(&url, SystemClock).await.unwrap()).await;
}
