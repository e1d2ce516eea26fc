//! What the manual shows of the examples is in the examples, which are compiled and tested.

#[test]
fn the_guide_quotes_its_example() {
    let program =
        [include_str!("../../examples/guide/main.rs"), include_str!("../../examples/guide/tests.rs")].concat();
    let blocks = include_str!("../../docs/guide.md").split("```rust\n").skip(1);
    let blocks: Vec<&str> = blocks.filter_map(|block| block.split("```").next()).collect();
    assert_eq!(blocks.len(), 4);
    for block in blocks {
        assert!(program.contains(block), "{block}");
    }
}
