//! Reads the pages as a Markdown renderer does.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
pub(super) struct Page {
    /// From the top of the repository.
    pub(super) name: String,
    pub(super) text: String,
    pub(super) anchors: Vec<String>,
    pub(super) links: Vec<String>,
    /// What stands between single backticks.
    pub(super) spans: Vec<String>,
    pub(super) blocks: Vec<Block>,
}

pub(super) struct Block {
    pub(super) line: usize,
    pub(super) language: String,
    pub(super) text: String,
}

pub(super) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Lists the files in a folder and below it, apart from hidden ones and what is built.
pub(super) fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let ours = entries.filter(|it| it.file_name() != "target" && !it.file_name().to_string_lossy().starts_with('.'));
    ours.map(|it| it.path()).flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

pub(super) fn pages() -> Vec<Page> {
    let name = |path: PathBuf| path.strip_prefix(root()).unwrap().to_str().unwrap().replace('\\', "/");
    let docs = files(&root().join("docs")).into_iter().map(name).filter(|name| name.ends_with(".md"));
    docs.chain(["README.md".into(), "CONTRIBUTING.md".into()]).map(|name| Page::read(&name)).collect()
}

impl Page {
    pub(super) fn read(name: &str) -> Self {
        Self::parse(name, &fs::read_to_string(root().join(name)).unwrap())
    }

    pub(super) fn parse(name: &str, text: &str) -> Self {
        let mut page = Self { name: name.into(), text: text.into(), ..Self::default() };
        let mut inside = String::new();
        for (event, place) in Parser::new_ext(text, Options::ENABLE_TABLES).into_offset_iter() {
            match event {
                Event::Start(Tag::Heading { .. }) => inside.clear(),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&inside)),
                Event::Start(Tag::CodeBlock(kind)) => {
                    let language = if let CodeBlockKind::Fenced(it) = kind { it.into_string() } else { String::new() };
                    page.blocks.push(Block {
                        line: text[..place.start].lines().count() + 1,
                        language,
                        text: "".into(),
                    });
                    inside.clear();
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.last_mut().unwrap().text = inside.clone(),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Code(span) => {
                    inside += &span;
                    page.spans.push(span.into_string());
                }
                Event::Text(text) => inside += &text,
                _ => {}
            }
        }
        page
    }
}

/// By GitHub's rule.
fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-").chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
}
