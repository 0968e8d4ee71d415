//! The tool `belay.files.applied`: tells from the files whether a call with a lost answer took effect.
//!
//! It says yes only if the files are exactly as that call leaves them. The core relies on this: after a yes it treats
//! the files' present state as the step's own work, and a rewind writes over that state without asking.

use std::path::Path;

use serde_json::{Value, json};

use super::fields::Fields;
use super::format::Snapshot;
use super::mcp;
use super::node::{Data, Node};
use super::reader::Reader;

pub(super) fn run(reader: &Reader<'_>, args: &Value) -> Result<Value, String> {
    let args = Fields::new(args, "the call")?.only(&["before", "text", "edits", "directory", "moved_to"])?;
    let before = Snapshot::from_json(args.value("before")?)?;
    let reader = Reader { format: before.format, ..*reader };
    let now = reader.digests(Path::new(&before.path))?.content;
    let now = now.as_ref();
    let was = before.content.as_ref();
    let claims = (
        args.optional("text", Fields::text)?,
        args.optional("edits", Fields::list)?,
        args.optional("directory", Fields::flag)?,
        args.optional("moved_to", Fields::value)?,
    );
    let applied = match claims {
        (Some(text), None, None, None) => is_written(was, now, text.to_owned()),
        (None, Some(edits), None, None) => match was {
            Some(Node::File(file)) if let Data::Bytes(bytes) = &file.data => {
                mcp::edited(bytes, edits).is_some_and(|text| is_written(was, now, text))
            }
            _ => false,
        },
        (None, None, Some(true), None) => {
            was.is_none() && now.and_then(Node::as_directory).is_some_and(|made| made.children.is_empty())
        }
        (None, None, None, Some(destination)) => {
            let arrived = reader.digests(Path::new(&Snapshot::from_json(destination)?.path))?.content;
            was.is_some() && now.is_none() && arrived.as_ref().map(Node::fingerprint) == was.map(Node::fingerprint)
        }
        _ => return Err("give one of `text`, `edits`, `directory: true` and `moved_to`".to_owned()),
    };
    Ok(json!({ "path": before.path, "applied": applied }))
}

/// Says whether the file is as a write of `text` leaves it. A write keeps the permissions, so different permissions
/// are someone's later change.
fn is_written(was: Option<&Node>, now: Option<&Node>, text: String) -> bool {
    let Some(Node::File(now)) = now else { return false };
    let keeps_permissions = match was {
        Some(Node::File(was)) => was.mode & 0o777 == now.mode & 0o777,
        Some(_) => false,
        None => true,
    };
    keeps_permissions && now.data.sha256() == Data::Bytes(text.into_bytes()).sha256()
}
