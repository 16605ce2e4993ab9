//! Custom stores, as a user of `throttlex` writes and tests them.

mod limiter;
mod sqlite;

#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/sqlite_store.rs"]
mod example;

mod memory_on_tokio {
    throttlex::testkit::store_tests!(
        #[tokio::test]
        |clock| async { throttlex::MemoryStore::new().clock(clock) }
    );
}

mod memory_on_smol {
    throttlex::testkit::store_tests!(
        |clock| async { throttlex::MemoryStore::new().clock(clock) },
        block_on = smol::block_on,
    );
}
