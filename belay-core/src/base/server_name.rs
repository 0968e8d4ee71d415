//! The names of tools, where one host has several named servers.
//!
//! The tool `write_file` of the server `docs` is `docs__write_file`. Belay's own file tools have the server's name last,
//! as in `belay.files.restore__docs`, so that no server's tool can pass for one of them.

use crate::base::error::{Code, Error};

const SEPARATOR: &str = "__";
const BYTES_MAX: usize = 32;
/// Starts the name of each of Belay's own file tools.
pub(crate) const FILE_TOOLS: &str = "belay.files.";

/// Checks that a server can have this name.
///
/// # Errors
/// Unless it is a letter and up to 31 more letters, digits, `-` and `_`, with no `__` in it and no `_` last.
pub fn check_name(name: &str) -> Result<(), Error> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let starts_with_letter = name.starts_with(|first: char| first.is_ascii_alphabetic());
    if is_plain && starts_with_letter && name.len() <= BYTES_MAX && !name.contains(SEPARATOR) && !name.ends_with('_') {
        return Ok(());
    }
    let shown = name[..name.floor_char_boundary(2 * BYTES_MAX)].escape_debug();
    let rule = format!("a letter and then letters, digits, `-` and single `_`, up to {BYTES_MAX} in all");
    Err(Error::new(Code::InvalidRequest, format!("`{shown}` cannot name a server; use {rule}")))
}

/// Returns the name that a server's tool has among those of all servers.
pub fn qualify(server: &str, tool: &str) -> String {
    if tool.starts_with(FILE_TOOLS) { [tool, server] } else { [server, tool] }.join(SEPARATOR)
}

/// Says whether a tool is named as Belay's own file tools are.
pub fn is_reserved(tool: &str) -> bool {
    tool.starts_with(FILE_TOOLS)
}

/// Returns the server and the tool that a name stands for, if there is such a server.
pub fn split(name: &str) -> Option<(&str, &str)> {
    let (first, second) = name.split_once(SEPARATOR)?;
    Some(if first.starts_with(FILE_TOOLS) { (second, first) } else { (first, second) })
}

/// Says whether `name` is this one of Belay's file tools, of whichever server.
pub(crate) fn is_file_tool(name: &str, tool: &str) -> bool {
    name.strip_prefix(tool).is_some_and(|rest| rest.is_empty() || rest.starts_with(SEPARATOR))
}
