//! The algorithms and `MemoryStore` under the kit.

use throttlex_core::MemoryStore;
use throttlex_core::testkit::{Kit, store_tests};

store_tests!(|clock| async { MemoryStore::new().clock(clock) }, kit = Kit::new().cases(400));
