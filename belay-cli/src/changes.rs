//! Shows how a snapshot changed: line by line for text, file by file for a tree.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use belay::{CaptureChange, Difference, Value};
use similar::{ChangeTag, TextDiff};

use crate::output::{BAD, DIM, GOOD, NOTE, Out, Styled, brief, count, plain};

const INDENT: &str = "       ";
const LINES_MAX: usize = 60;
const LINE_CHARS_MAX: usize = 200;

pub(crate) struct DiffPrinter<'a> {
    pub(crate) out: &'a Out,
    /// If set, long lines and long lists are not truncated.
    pub(crate) full: bool,
}

impl DiffPrinter<'_> {
    pub(crate) fn change(&self, change: &CaptureChange) {
        let Some((before, after)) = files(&change.before).zip(files(&change.after)) else {
            for difference in &change.differences() {
                self.difference(difference, ["was", "now"]);
            }
            return;
        };
        let paths: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let changed = paths.into_iter().filter(|path| before.get(*path) != after.get(*path));
        self.show_some(changed.collect(), "file", |path| self.file(path, before.get(*path), after.get(*path)));
    }

    /// Prints one difference. `words` are the labels of the expected value and of the found value.
    pub(crate) fn difference(
        &self,
        Difference { path, exact_expected: expected, exact_found: found, .. }: &Difference,
        words: [&str; 2],
    ) {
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
            [expected, found].map(|side| side.as_ref().map_or_else(|| "nothing".into(), |value| self.truncate(value)));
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
        self.show_some(lines, "line", |(style, line)| {
            self.out.line(format_args!("{INDENT}{}", Styled(*style, self.truncate(line))))
        });
    }

    /// Shows the first items, and says how many were left out.
    fn show_some<T>(&self, items: Vec<T>, noun: &str, mut show: impl FnMut(&T)) {
        let shown = if self.full { items.len() } else { LINES_MAX.min(items.len()) };
        for item in &items[..shown] {
            show(item);
        }
        if shown < items.len() {
            self.out.line(format_args!(
                "{INDENT}{}",
                plain(format!("... and {}; --full shows all", count(items.len() - shown, &format!("more {noun}"))))
            ));
        }
    }

    fn truncate(&self, text: impl std::fmt::Display) -> String {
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
    let path = snapshot.get("path")?.as_str()?;
    let content = snapshot.get("parents").and(snapshot.get("content"))?;
    let inner =
        content["entries"].as_object().into_iter().flatten().map(|(name, entry)| (format!("{path}/{name}"), entry));
    let mut entries = Vec::new();
    if !content.is_null() {
        entries.push((path.to_owned(), content));
    }
    entries.extend(inner);
    entries
        .into_iter()
        .map(|(path, entry)| {
            let [kind, mode, text, base64, target] =
                ["kind", "mode", "text", "base64", "target"].map(|key| entry[key].as_str());
            Some((path, Entry { kind: kind?, mode: mode.unwrap_or_default(), text, base64, target }))
        })
        .collect()
}
