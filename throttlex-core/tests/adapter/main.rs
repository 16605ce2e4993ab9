//! The compare-and-swap adapter.

mod calls;
mod flawed;
mod format;
mod map;
mod round_trips;

mod kit {
    use std::sync::LazyLock;

    use throttlex_core::cas::CasStore;
    use throttlex_core::testkit::store_tests;

    use crate::map::Map;

    static MAP: LazyLock<Map> = LazyLock::new(Map::default);

    store_tests!(|clock| async { CasStore::new(MAP.on(clock.clone())).clock(clock) });
}
