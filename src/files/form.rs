//! What a snapshot holds, and its JSON form.
//!
//! Equal states give equal JSON, and the JSON is equally shallow for every tree. A [`Snapshot`]
//! read from JSON is safe to act on: each name is one plain path component, each entry lies in a
//! directory of the snapshot, and the depth is bounded.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Map, Value};

use super::fields::Fields;

/// Bounds the levels of a tree, and those between a root and a path. A walk holds a handle and a
/// stack frame for each level.
pub(super) const DEPTH_MAX: usize = 256;

/// The set-user-ID and set-group-ID bits.
pub(super) const SET_ID: u32 = 0o6000;

/// The state of one path.
pub(super) struct Snapshot {
    /// Absolute, with no link above its last component.
    pub(super) path: String,
    pub(super) content: Option<Node>,
    /// The mode of each directory between the root and the path, outermost first. `None` is a
    /// directory that did not exist.
    pub(super) parents: Vec<Option<u32>>,
}

pub(super) enum Node {
    File(File),
    Link { target: String },
    Directory { mode: u32, children: BTreeMap<String, Node> },
}

pub(super) struct File {
    pub(super) mode: u32,
    /// Present exactly when the mode has a [`SET_ID`] bit. Under another owner, such a file would
    /// run with rights that it never had.
    pub(super) owner: Option<Owner>,
    pub(super) bytes: Vec<u8>,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) struct Owner {
    pub(super) user: u32,
    pub(super) group: u32,
}

impl Snapshot {
    pub(super) fn into_json(self) -> Value {
        let existed = self.content.is_some();
        let content = self.content.map_or(Value::Null, |node| {
            let is_directory = matches!(node, Node::Directory { .. });
            let mut entries = Map::new();
            let mut top = write_node(node, "", &mut entries);
            if is_directory {
                top.insert("entries".to_owned(), entries.into());
            }
            top.into()
        });
        let parents = self.parents.into_iter().map(|mode| mode.map_or(Value::Null, write_mode)).collect();
        object([("path", self.path.into()), ("existed", existed.into()), ("content", content), ("parents", parents)])
            .into()
    }

    pub(super) fn from_json(value: &Value) -> Result<Self, String> {
        let fields = Fields::new(value, "the snapshot")?.only(&["path", "existed", "content", "parents"])?;
        let path = fields.text("path")?;
        if !is_resolved(path) {
            return Err(format!("the snapshot's path {path:?} is not a resolved absolute path"));
        }
        let content = match fields.value("content")? {
            Value::Null => None,
            content => Some(read_content(content)?),
        };
        if fields.flag("existed")? != content.is_some() {
            return Err("`existed` and `content` in the snapshot disagree".to_owned());
        }
        let parents = fields.list("parents")?.iter().map(|mode| (!mode.is_null()).then(|| read_mode(mode)).transpose());
        let parents: Vec<_> = parents.collect::<Result<_, _>>()?;
        let mut from_first_missing = parents.iter().skip_while(|mode| mode.is_some());
        if from_first_missing.next().is_some() && (content.is_some() || from_first_missing.any(Option::is_some)) {
            return Err("the snapshot holds something inside a parent that did not exist".to_owned());
        }
        Ok(Self { path: path.to_owned(), content, parents })
    }
}

fn object<const N: usize>(members: [(&str, Value); N]) -> Map<String, Value> {
    members.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn write_mode(mode: u32) -> Value {
    format!("{mode:03o}").into()
}

/// Returns the members of `node` itself, and adds all that is below it to `entries`.
fn write_node(node: Node, prefix: &str, entries: &mut Map<String, Value>) -> Map<String, Value> {
    match node {
        Node::File(File { mode, owner, bytes }) => {
            let data = match String::from_utf8(bytes) {
                Ok(text) => ("text", text.into()),
                Err(binary) => ("base64", BASE64.encode(binary.as_bytes()).into()),
            };
            let mut members = object([("kind", "file".into()), ("mode", write_mode(mode)), data]);
            if let Some(Owner { user, group }) = owner {
                members.insert("owner".to_owned(), format!("{user}:{group}").into());
            }
            members
        }
        Node::Link { target } => object([("kind", "link".into()), ("target", target.into())]),
        Node::Directory { mode, children } => {
            for (name, child) in children {
                let members = write_node(child, &format!("{prefix}{name}/"), entries);
                entries.insert(format!("{prefix}{name}"), members.into());
            }
            object([("kind", "directory".into()), ("mode", write_mode(mode))])
        }
    }
}

fn read_content(value: &Value) -> Result<Node, String> {
    let fields = Fields::new(value, "the content")?;
    let mut top = read_node(fields, &["kind", "mode", "entries"])?;
    if let Node::Directory { children, .. } = &mut top {
        // In sorted order a directory comes before all that is in it.
        for (key, entry) in fields.object("entries")?.iter().collect::<BTreeMap<_, _>>() {
            Fields::new(entry, "it")
                .and_then(|entry| read_node(entry, &["kind", "mode"]))
                .and_then(|node| insert(children, key, node))
                .map_err(|flaw| format!("entry {key:?}: {flaw}"))?;
        }
    }
    Ok(top)
}

fn read_node(fields: Fields<'_>, directory_fields: &[&str]) -> Result<Node, String> {
    match fields.text("kind")? {
        "file" => read_file(fields.only(&["kind", "mode", "owner", "text", "base64"])?).map(Node::File),
        "link" => match fields.only(&["kind", "target"])?.text("target")? {
            target if target.is_empty() || target.contains('\0') => Err(format!("no link can point to {target:?}")),
            target => Ok(Node::Link { target: target.to_owned() }),
        },
        "directory" => {
            let mode = read_mode(fields.only(directory_fields)?.value("mode")?)?;
            Ok(Node::Directory { mode, children: BTreeMap::new() })
        }
        other => Err(format!("the kind {other:?} is not `file`, `link` or `directory`")),
    }
}

fn read_file(fields: Fields<'_>) -> Result<File, String> {
    let mode = read_mode(fields.value("mode")?)?;
    let owner = fields.optional("owner", Fields::text)?.map(read_owner).transpose()?;
    if owner.is_some() != (mode & SET_ID != 0) {
        return Err("a file has an `owner` exactly when its mode sets the user or group ID".to_owned());
    }
    let bytes = match (fields.optional("text", Fields::text)?, fields.optional("base64", Fields::text)?) {
        (Some(text), None) => text.as_bytes().to_vec(),
        (None, Some(encoded)) => BASE64.decode(encoded).map_err(|cause| format!("`base64` is broken: {cause}"))?,
        _ => return Err("a file needs either `text` or `base64`".to_owned()),
    };
    Ok(File { mode, owner, bytes })
}

fn read_mode(value: &Value) -> Result<u32, String> {
    value
        .as_str()
        .filter(|digits| matches!(digits.len(), 3 | 4) && !digits.starts_with('+'))
        .and_then(|digits| u32::from_str_radix(digits, 8).ok())
        .ok_or_else(|| "a mode must be a string of three or four octal digits".to_owned())
}

fn read_owner(text: &str) -> Result<Owner, String> {
    // To `chown`, the largest ID means "leave it as it is".
    let id = |digits: &str| digits.parse().ok().filter(|id| *id != u32::MAX);
    text.split_once(':')
        .and_then(|(user, group)| Some(Owner { user: id(user)?, group: id(group)? }))
        .ok_or_else(|| format!("the owner {text:?} is not a user ID and a group ID, such as \"1000:1000\""))
}

fn insert(mut siblings: &mut BTreeMap<String, Node>, key: &str, node: Node) -> Result<(), String> {
    if !key.split('/').all(is_name) {
        return Err("it is not a relative path of plain names".to_owned());
    }
    if key.split('/').count() > DEPTH_MAX {
        return Err(format!("it is more than {DEPTH_MAX} levels deep"));
    }
    let mut parents = key.split('/');
    let name = parents.next_back().unwrap_or(key);
    for parent in parents {
        match siblings.get_mut(parent) {
            Some(Node::Directory { children, .. }) => siblings = children,
            _ => return Err("its parent is not a directory of the snapshot".to_owned()),
        }
    }
    siblings.insert(name.to_owned(), node);
    Ok(())
}

fn is_name(name: &str) -> bool {
    // On Windows a colon names a drive or a stream.
    let forbidden = |c| c == '\0' || (cfg!(windows) && c == ':');
    Path::new(name).file_name().is_some_and(|plain| plain == name) && !name.contains(forbidden)
}

fn is_resolved(text: &str) -> bool {
    let path = Path::new(text);
    let is_plain = |part| !matches!(part, Component::CurDir | Component::ParentDir);
    path.is_absolute() && path.components().all(is_plain) && !text.contains('\0')
}
