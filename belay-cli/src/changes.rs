//! Shows how a snapshot changed: line by line for text, file by file for a tree.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use belay::{CaptureChange, Difference, Value};
use similar::{ChangeTag, TextDiff};

use crate::output::{BAD, DIM, GOOD, NOTE, Out, Styled, brief, count, plain};

const INDENT: &str = "       ";
const LINES_MAX: usize = 60;
const LINE_CHARS_MAX: usize = 200;

pub(crate) struct Painter<'a> {
    pub(crate) out: &'a Out,
    /// Cut nothing short.
    pub(crate) full: bool,
}

impl Painter<'_> {
    pub(crate) fn change(&self, change: &CaptureChange) {
        let Some((before, after)) = files(&change.before).zip(files(&change.after)) else {
            return change.differences().iter().for_each(|difference| self.difference(difference, ["was", "now"]));
        };
        let paths: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let changed = paths.into_iter().filter(|path| before.get(*path) != after.get(*path));
        self.some(changed.collect(), "file", |path| self.file(path, before.get(*path), after.get(*path)));
    }

    /// `words` name the expected value and the found one.
    pub(crate) fn difference(&self, Difference { path, expected, found, .. }: &Difference, words: [&str; 2]) {
        if let [Some(old), Some(new)] = [expected, found].map(|side| side.as_ref()?.as_str())
            && (old.contains('\n') || new.contains('\n'))
        {
            self.out.line(format_args!("{INDENT}{} (- {}, + {})", Styled(NOTE, path), words[0], words[1]));
            return self.text(old, new);
        }
        if expected.is_none() && found.is_none() {
            return self.out.line(format_args!("{INDENT}{} differs; its values are redacted", Styled(NOTE, path)));
        }
        let [old, new] =
            [expected, found].map(|side| side.as_ref().map_or_else(|| "nothing".into(), |value| self.cut(value)));
        self.out.line(format_args!(
            "{INDENT}{}: {} {}, {} {}",
            Styled(NOTE, path),
            words[0],
            Styled(BAD, old),
            words[1],
            Styled(GOOD, new)
        ));
    }

    fn file(&self, path: &str, before: Option<&Entry<'_>>, after: Option<&Entry<'_>>) {
        let said = match (before, after) {
            (None, Some(new)) => format!("new {}", new.describe()),
            (Some(old), None) => format!("removed {}", old.describe()),
            (Some(old), Some(new)) if old.mode != new.mode => {
                format!("{}, mode {} -> {}, mode {}", old.describe(), old.mode, new.describe(), new.mode)
            }
            (Some(old), Some(new)) => format!("{} -> {}", old.describe(), new.describe()),
            (None, None) => return,
        };
        self.out.line(format_args!("{INDENT}{} {}", Styled(NOTE, path), Styled(DIM, format!("({said})"))));
        let [old, new] = [before, after].map(|entry| entry.and_then(|entry| entry.text).unwrap_or_default());
        self.text(old, new);
    }

    pub(crate) fn text(&self, old: &str, new: &str) {
        let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(old, new);
        let ends_differ = !old.is_empty() && !new.is_empty() && old.ends_with('\n') != new.ends_with('\n');
        let mut lines = Vec::new();
        for hunk in diff.unified_diff().context_radius(2).iter_hunks() {
            lines.push((DIM, hunk.header().to_string()));
            lines.extend(hunk.iter_changes().map(|line| {
                let mark = if line.missing_newline() && ends_differ { " (no line break at the end)" } else { "" };
                let text = line.value().strip_suffix('\n').unwrap_or(line.value()).replace('\t', "    ") + mark;
                match line.tag() {
                    ChangeTag::Delete => (BAD, format!("-{text}")),
                    ChangeTag::Insert => (GOOD, format!("+{text}")),
                    ChangeTag::Equal => (DIM, format!(" {text}")),
                }
            }));
        }
        self.some(lines, "line", |(style, line)| {
            self.out.line(format_args!("{INDENT}{}", Styled(*style, self.cut(line))))
        });
    }

    fn some<T>(&self, items: Vec<T>, noun: &str, show: impl FnMut(&T)) {
        let shown = if self.full { items.len() } else { LINES_MAX.min(items.len()) };
        items[..shown].iter().for_each(show);
        if shown < items.len() {
            self.out.line(format_args!(
                "{INDENT}{}",
                plain(format!("... and {}; --full shows all", count(items.len() - shown, &format!("more {noun}"))))
            ));
        }
    }

    fn cut(&self, text: impl std::fmt::Display) -> String {
        brief(text, if self.full { usize::MAX } else { LINE_CHARS_MAX })
    }
}

/// One file, link or folder of a snapshot by `belay.files.snapshot`.
#[derive(PartialEq)]
struct Entry<'a> {
    kind: &'a str,
    mode: &'a str,
    text: Option<&'a str>,
    base64: Option<&'a str>,
    target: Option<&'a str>,
}

impl Entry<'_> {
    fn describe(&self) -> String {
        match (self.text, self.base64, self.target) {
            (Some(text), ..) => format!("text, {}", count(text.len(), "byte")),
            (_, Some(base64), _) => format!("binary, {}", count(base64.trim_end_matches('=').len() * 3 / 4, "byte")),
            (.., Some(target)) => format!("link to {target}"),
            _ => self.kind.into(),
        }
    }
}

/// Returns a snapshot's entries by path, if it is a snapshot of files.
fn files(snapshot: &Value) -> Option<BTreeMap<String, Entry<'_>>> {
    let (path, content) = (snapshot.get("path")?.as_str()?, snapshot.get("parents").and(snapshot.get("content"))?);
    let inner =
        content["entries"].as_object().into_iter().flatten().map(|(name, entry)| (format!("{path}/{name}"), entry));
    let entries = Some((path.to_owned(), content)).filter(|_| !content.is_null()).into_iter().chain(inner);
    entries
        .map(|(path, entry)| {
            let [kind, mode, text, base64, target] =
                ["kind", "mode", "text", "base64", "target"].map(|key| entry[key].as_str());
            Some((path, Entry { kind: kind?, mode: mode.unwrap_or_default(), text, base64, target }))
        })
        .collect()
}
