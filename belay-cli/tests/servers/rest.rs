//! The manual's walk-through with `curl`, as it is written there but for the port.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::installed::installed;

#[test]
#[ignore = "needs scripts/install-servers"]
fn the_walk_through_works_as_written() {
    let manual = include_str!("../../../docs/rest.md");
    let blocks: String = manual.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let script = blocks.replace("127.0.0.1:8930", &address).replace("--dev", &format!("--dev --listen {address}"));
    let (folder, belay) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_BIN_EXE_belay")).parent().unwrap());
    let path =
        format!("{}:{}:{}", belay.display(), installed("node/node_modules/.bin"), std::env::var("PATH").unwrap());
    let whole = format!("set -e -o pipefail\ntrap 'kill $! 2>/dev/null || true' EXIT\n{script}wait $!");
    let mut bash = Command::new("bash");
    bash.args(["-c", &whole]).current_dir(&folder).env("PATH", path).env("no_proxy", "*").stdin(Stdio::null());
    let ran = bash.output().unwrap();
    let [out, err] = [ran.stdout, ran.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(ran.status.success(), "{out}{err}");

    // What the comments say that `cat` and `ls` print, in that order.
    let promised: Vec<_> = script.lines().filter_map(|line| Some(line.split_once("   # ")?.1)).collect();
    assert_eq!(out.lines().filter(|line| promised.contains(line)).collect::<Vec<_>>(), promised, "{out}");
    assert_eq!((promised.len(), out.matches("\"status\":\"success\"").count()), (4, 4), "{out}");
}
