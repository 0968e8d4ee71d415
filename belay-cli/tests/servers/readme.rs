//! The README's walk-through, as it is written there but for installing `belay` and the server.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::installed::installed;

#[test]
#[ignore = "needs scripts/install-servers"]
fn the_walk_through_works_as_written() {
    let readme = include_str!("../../../README.md");
    let section = readme.split("\n## ").find(|section| section.starts_with("Govern an MCP server")).unwrap();
    let blocks: String = section.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let package = blocks.split(' ').find(|word| word.starts_with("@modelcontextprotocol/")).unwrap();
    assert!(include_str!("../../../scripts/install-servers").contains(package), "{package} is not the one installed");
    let script = blocks.replace(&format!("npx -y {package}"), "mcp-server-filesystem");

    let (home, belay) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_BIN_EXE_belay")).parent().unwrap());
    let path =
        format!("{}:{}:{}", belay.display(), installed("node/node_modules/.bin"), std::env::var("PATH").unwrap());
    let mut bash = Command::new("bash");
    bash.args(["-e", "-c", &format!("cargo() {{ :; }}\n{script}")]).current_dir(&home).stdin(Stdio::null());
    let ran = bash.env("PATH", path).env("HOME", home.path()).output().unwrap();
    let [out, err] = [ran.stdout, ran.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(ran.status.success(), "{out}{err}");

    let cats = script.lines().filter(|line| line.starts_with("cat "));
    let promised: Vec<_> = cats.map(|line| line.split_once("   # ").unwrap().1).collect();
    assert_eq!(promised, ["Oops", "Buy rope"]);
    assert_eq!(out.lines().filter(|line| promised.contains(line)).collect::<Vec<_>>(), promised, "{out}");
}
