//! Finds what `scripts/install-servers` installed, and the scripts that use it.

use std::path::Path;
use std::process::Command;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

pub(crate) fn installed(below: &str) -> String {
    let path = Path::new(CRATE).with_file_name("target").join("servers").join(below);
    assert!(path.exists(), "{} is missing; run scripts/install-servers", path.display());
    path.to_str().unwrap().to_owned()
}

/// Returns the program of a package under `@modelcontextprotocol`.
pub(crate) fn node_program(package: &str) -> String {
    installed(&format!("node/node_modules/@modelcontextprotocol/{package}/dist/index.js"))
}

pub(crate) fn python() -> String {
    installed("python/bin/python")
}

pub(crate) fn script(name: &str) -> String {
    format!("{CRATE}/tests/servers/scripts/{name}")
}

/// Returns a command for one of the Node scripts, which can then find the SDK.
pub(crate) fn node_script(name: &str) -> Command {
    let mut command = Command::new("node");
    command.arg(script(name)).env("NODE_PATH", installed("node/node_modules"));
    command
}
