//! Whatever points at a page, a heading or a file finds it.

use std::fs;

use super::assert_none;
use super::page::{Page, files, pages, root};

fn dead_ends(page: &Page) -> Vec<String> {
    let leads_somewhere = |link: &str| {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let path = root().join(&page.name).with_file_name(file);
        match (file, anchor) {
            ("", _) => page.anchors.iter().any(|it| it == anchor),
            (_, "") => path.exists(),
            _ => fs::read_to_string(path).is_ok_and(|text| Page::parse(file, &text).anchors.contains(&anchor.into())),
        }
    };
    let links = page.links.iter().filter(|link| !link.starts_with("https://") && !leads_somewhere(link));

    let is_ours = |top: &str| !["", ".", "..", "target"].contains(&top) && root().join(top).is_dir();
    let is_path = |span: &str| !span.contains([' ', '*']) && span.split_once('/').is_some_and(|(top, _)| is_ours(top));
    let paths = page.spans.iter().filter(|span| is_path(span) && !root().join(span).exists());
    links.chain(paths).map(|it| format!("{}: there is no {it}", page.name)).collect()
}

#[test]
fn every_link_and_every_path_leads_somewhere() {
    assert_none(pages().iter().flat_map(dead_ends));
}

#[test]
fn a_dead_end_is_found() {
    let flaws = |text: &str| dead_ends(&Page::parse("docs/rest.md", &format!("# A tool's `name`\n\n{text}"))).len();
    assert_eq!(flaws("[a](#a-tools-name) [b](policy.md#caps) [c](../README.md) `src/lib.rs` `tools/list`"), 0);
    for text in ["[a](#name)", "[a](gone.md)", "[a](policy.md#gone)", "[a](README.md)", "`src/gone.rs`"] {
        assert_eq!(flaws(text), 1, "{text}");
    }
}

#[test]
fn the_readme_links_to_every_page() {
    let readme = Page::read("README.md");
    let others = pages().into_iter().filter(|page| page.name != readme.name && !readme.links.contains(&page.name));
    assert_none(others.map(|page| format!("README.md has no link to {}", page.name)));
}

#[test]
fn every_page_that_the_code_names_exists() {
    let mut flaws = Vec::new();
    for path in files(root()) {
        let text = fs::read_to_string(&path).unwrap_or_default();
        let words = text.split(|c: char| !c.is_alphanumeric() && !"/-_.".contains(c)).map(|it| it.trim_matches('.'));
        let named = words.filter(|word| word.starts_with("docs/") && word.ends_with(".md"));
        let gone = named.filter(|name| !root().join(name).exists());
        flaws.extend(gone.map(|name| format!("{}: there is no {name}", path.display())));
    }
    assert_none(flaws);
}
