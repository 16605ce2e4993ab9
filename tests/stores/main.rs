//! Custom stores, as a user of `throttlex` writes and tests them.

mod limiter;
mod map;
mod plugins;
mod postgres;
mod processes;
mod settling;
mod sqlite;

use throttlex::store::Scope;
use throttlex::{Key, Limiter, Store};

/// Charges more keys than a page holds, between two rules whose names sort beside theirs, and lists them.
async fn lists_its_keys(store: impl Store + Clone) {
    for (name, keys) in [("list", 300), ("lis", 2), ("lists", 2)] {
        let limiter =
            Limiter::builder("9/day").name(name).store(store.clone()).store_timeout(processes::LONG_TIMEOUT);
        let limiter = limiter.nodes(1).build().unwrap();
        for key in 0..keys {
            limiter.check(key).await.unwrap();
        }
    }
    let (scope, mut cursor, mut keys) = (Scope::new("list".into(), "list".into()), None, Vec::new());
    loop {
        let page = store.list(&scope, cursor.as_deref()).await.unwrap();
        keys.extend(page.keys);
        cursor = page.next;
        if cursor.is_none() {
            return assert!(keys.len() == 300 && (0..300).all(|key| keys.contains(&key.to_key_bytes())));
        }
    }
}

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
