//! Holds the manual to the product: its links, its example files and its command lines.
//!
//! It is compiled into the binary's own tests, so that it can parse a command line without running it.

mod blocks;
mod commands;
mod links;
mod page;

use std::collections::BTreeSet;

use self::page::Page;

/// Fails with all the flaws at once.
#[track_caller]
fn assert_none(flaws: impl IntoIterator<Item = String>) {
    let flaws: Vec<_> = flaws.into_iter().collect();
    assert!(flaws.is_empty(), "\n{}", flaws.join("\n"));
}

#[test]
fn the_program_in_the_readme_has_at_most_forty_lines() {
    let readme = Page::read("README.md");
    let program = readme.blocks.iter().find(|block| block.language == "rust").unwrap();
    assert!(program.text.lines().count() <= 40);
}

#[test]
fn the_table_of_codes_has_each_code_and_says_whether_it_is_retryable() {
    // Serde's refusal is the only list of the variants.
    let refusal = serde_json::from_str::<belay::Code>("\"\"").unwrap_err().to_string();
    let row = |name: &str| {
        let code: belay::Code = serde_json::from_value(name.into()).unwrap();
        (name.to_owned(), code.is_retryable())
    };
    let codes: BTreeSet<_> = refusal.split('`').skip(3).step_by(2).map(row).collect();

    let page = Page::read("docs/errors.md");
    let table = page.text.lines().skip_while(|line| !line.starts_with("| `")).take_while(|line| line.starts_with('|'));
    let listed = table.map(|row| (row.split('`').nth(1).unwrap().to_owned(), row.ends_with("| Yes |"))).collect();
    assert!(!codes.is_empty());
    assert_none(codes.symmetric_difference(&listed).map(|code| format!("docs/errors.md differs in {code:?}")));
}
