//! Every mistake is a compile error in the macro's own words, at the place of the mistake.
//!
//! `TRYBUILD=overwrite cargo test -p throttlex-macros` writes the expected output afresh.

#[test]
fn each_mistake_names_its_cause() {
    trybuild::TestCases::new().compile_fail("tests/refusals/*.rs");
}
