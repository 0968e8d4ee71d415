//! The JSON form of a snapshot.
//!
//! Equal states give equal JSON, and the JSON is equally shallow for every tree. A [`Snapshot`]
//! read from JSON is safe to act on: each name is one plain path component, each entry lies in a
//! directory of the snapshot, and the depth is bounded.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use belay_core::Digest;
use serde_json::{Map, Value};

use super::fields::Fields;
use super::node::{Attributes, Data, Directory, File, FileOwner, Node, SET_ID, Xattrs};

/// Bounds the levels of a tree, and those between a root and a path. A walk holds a handle and a
/// stack frame for each level.
pub(super) const DEPTH_MAX: usize = 256;

/// Which facts a snapshot records. A rewind compares recorded snapshots with fresh ones, so both need the same format.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Format {
    /// Bytes and modes, and the owners of set-ID files. Its JSON has no `format`.
    V1,
    /// Also all owners, extended attributes and the number of hard links.
    V2,
}

/// The state of one path.
pub(super) struct Snapshot {
    pub(super) format: Format,
    /// Absolute, with no link above its last component.
    pub(super) path: String,
    pub(super) content: Option<Node>,
    /// The mode of each directory between the root and the path, outermost first. `None` is a
    /// directory that did not exist.
    pub(super) parents: Vec<Option<u32>>,
}

impl Snapshot {
    pub(super) fn into_json(self) -> Value {
        let existed = self.content.is_some();
        let content = self.content.map_or(Value::Null, |node| {
            let is_directory = matches!(node, Node::Directory(_));
            let mut entries = Map::new();
            let mut top = write_node(node, "", &mut entries);
            if is_directory {
                top.insert("entries".to_owned(), entries.into());
            }
            top.into()
        });
        let parents = self.parents.into_iter().map(|mode| mode.map_or(Value::Null, write_mode)).collect();
        let mut members = object([
            ("path", self.path.into()),
            ("existed", existed.into()),
            ("content", content),
            ("parents", parents),
        ]);
        if self.format == Format::V2 {
            members.insert("format".to_owned(), 2.into());
        }
        members.into()
    }

    pub(super) fn from_json(value: &Value) -> Result<Self, String> {
        let fields = Fields::new(value, "the snapshot")?.only(&["format", "path", "existed", "content", "parents"])?;
        let format = match fields.optional("format", Fields::number)? {
            None => Format::V1,
            Some(2) => Format::V2,
            Some(other) => return Err(format!("the snapshot has format {other}, which needs a newer Belay")),
        };
        let path = fields.text("path")?;
        if !is_resolved(path) {
            return Err(format!("the snapshot's path {path:?} is not a resolved absolute path"));
        }
        let content = match fields.value("content")? {
            Value::Null => None,
            content => Some(read_content(content, format)?),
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
        Ok(Self { format, path: path.to_owned(), content, parents })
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
    let (mut members, attributes) = match node {
        Node::File(File { mode, attributes, links, data }) => {
            let mut members = object([("kind", "file".into()), ("mode", write_mode(mode))]);
            members.extend(write_data(data));
            if let Some(links) = links {
                members.insert("links".to_owned(), links.into());
            }
            (members, attributes)
        }
        Node::Link { target, owner } => {
            (object([("kind", "link".into()), ("target", target.into())]), Attributes { owner, xattrs: None })
        }
        Node::Directory(Directory { mode, attributes, children }) => {
            for (name, child) in children {
                let members = write_node(child, &format!("{prefix}{name}/"), entries);
                entries.insert(format!("{prefix}{name}"), members.into());
            }
            (object([("kind", "directory".into()), ("mode", write_mode(mode))]), attributes)
        }
        Node::Summary(fingerprint) => {
            return object([("kind", "directory".into()), ("sha256", fingerprint.to_string().into())]);
        }
    };
    if let Some(FileOwner { user, group }) = attributes.owner {
        members.insert("owner".to_owned(), format!("{user}:{group}").into());
    }
    if let Some(xattrs) = attributes.xattrs.filter(|xattrs| !xattrs.is_empty()) {
        let encoded = xattrs.into_iter().map(|(name, value)| (name, BASE64.encode(value)));
        members.insert("xattrs".to_owned(), encoded.collect());
    }
    members
}

fn write_data(data: Data) -> Map<String, Value> {
    match data {
        Data::Bytes(bytes) => match String::from_utf8(bytes) {
            Ok(text) => object([("text", text.into())]),
            Err(binary) => object([("base64", BASE64.encode(binary.as_bytes()).into())]),
        },
        Data::Stored { size, sha256, chunks } => {
            let mut members = write_data(Data::Digest { size, sha256 });
            members.insert("chunks".to_owned(), chunks.to_string().into());
            members
        }
        Data::Digest { size, sha256 } => object([("size", size.into()), ("sha256", sha256.to_string().into())]),
    }
}

fn read_content(value: &Value, format: Format) -> Result<Node, String> {
    let fields = Fields::new(value, "the content")?;
    if fields.text("kind")? == "directory" && value.get("sha256").is_some() {
        return read_digest(fields.only(&["kind", "sha256"])?, "sha256").map(Node::Summary);
    }
    let mut top = read_node(fields, &["kind", "mode", "owner", "xattrs", "entries"], format)?;
    if let Node::Directory(directory) = &mut top {
        // In sorted order a directory comes before all that is in it.
        for (key, entry) in fields.object("entries")?.iter().collect::<BTreeMap<_, _>>() {
            Fields::new(entry, "it")
                .and_then(|entry| read_node(entry, &["kind", "mode", "owner", "xattrs"], format))
                .and_then(|node| insert(&mut directory.children, key, node))
                .map_err(|cause| format!("entry {key:?}: {cause}"))?;
        }
    }
    Ok(top)
}

fn read_node(fields: Fields<'_>, directory_fields: &[&str], format: Format) -> Result<Node, String> {
    match fields.text("kind")? {
        "file" => read_file(fields, format).map(Node::File),
        "link" => match fields.only(&["kind", "target", "owner"])?.text("target")? {
            target if target.is_empty() || target.contains('\0') => Err(format!("no link can point to {target:?}")),
            target => Ok(Node::Link { target: target.to_owned(), owner: read_attributes(fields, format)?.owner }),
        },
        "directory" => {
            let mode = read_mode(fields.only(directory_fields)?.value("mode")?)?;
            let attributes = read_attributes(fields, format)?;
            Ok(Node::Directory(Directory { mode, attributes, children: BTreeMap::new() }))
        }
        other => Err(format!("the kind {other:?} is not `file`, `link` or `directory`")),
    }
}

fn read_file(fields: Fields<'_>, format: Format) -> Result<File, String> {
    let fields =
        fields.only(&["kind", "mode", "owner", "xattrs", "links", "text", "base64", "size", "sha256", "chunks"])?;
    let mode = read_mode(fields.value("mode")?)?;
    let attributes = read_attributes(fields, format)?;
    if mode & SET_ID != 0 && attributes.owner.is_none() {
        return Err("a file whose mode sets the user or group ID needs an `owner`".to_owned());
    }
    let text = fields.optional("text", Fields::text)?;
    let encoded = fields.optional("base64", Fields::text)?;
    let data = match (text, encoded, fields.optional("size", Fields::number)?) {
        (Some(text), None, None) => Data::Bytes(text.as_bytes().to_vec()),
        (None, Some(encoded), None) => Data::Bytes(decode(encoded)?),
        (None, None, Some(size)) => {
            let sha256 = read_digest(fields, "sha256")?;
            match fields.optional("chunks", read_digest)? {
                Some(chunks) => Data::Stored { size, sha256, chunks },
                None => Data::Digest { size, sha256 },
            }
        }
        _ => return Err("a file needs either `text` or `base64`".to_owned()),
    };
    Ok(File { mode, attributes, links: fields.optional("links", Fields::number)?, data })
}

fn read_attributes(fields: Fields<'_>, format: Format) -> Result<Attributes, String> {
    let owner = fields.optional("owner", Fields::text)?.map(read_owner).transpose()?;
    let mut xattrs = Xattrs::new();
    if let Some(members) = fields.optional("xattrs", Fields::object)? {
        for (name, value) in members {
            let encoded = value.as_str().ok_or("an extended attribute must be a string in base64")?;
            xattrs.insert(name.clone(), decode(encoded)?);
        }
    }
    Ok(Attributes { owner, xattrs: (format == Format::V2).then_some(xattrs) })
}

fn read_digest(fields: Fields<'_>, name: &str) -> Result<Digest, String> {
    Digest::from_hex(fields.text(name)?).ok_or_else(|| format!("`{name}` must be 64 hex digits"))
}

fn decode(encoded: &str) -> Result<Vec<u8>, String> {
    BASE64.decode(encoded).map_err(|cause| format!("the base64 is broken: {cause}"))
}

fn read_mode(value: &Value) -> Result<u32, String> {
    value
        .as_str()
        .filter(|digits| matches!(digits.len(), 3 | 4) && !digits.starts_with('+'))
        .and_then(|digits| u32::from_str_radix(digits, 8).ok())
        .ok_or_else(|| "a mode must be a string of three or four octal digits".to_owned())
}

fn read_owner(text: &str) -> Result<FileOwner, String> {
    // To `chown`, the largest ID means "leave it as it is".
    let id = |digits: &str| digits.parse().ok().filter(|id| *id != u32::MAX);
    text.split_once(':')
        .and_then(|(user, group)| Some(FileOwner { user: id(user)?, group: id(group)? }))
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
            Some(Node::Directory(directory)) => siblings = &mut directory.children,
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
