//! Property tests for any store.
