//! Each mistake is a compile error, on the offending token. `TRYBUILD=overwrite` renews the texts.

#[test]
fn mistakes_are_compile_errors() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
