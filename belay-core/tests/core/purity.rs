//! The core does no I/O. `clippy.toml` bars the calls; these tests cover what a lint cannot see.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use belay_fixtures::host::Host;
use serde_json::json;

/// Runtimes and I/O crates, and what they are built on. Each also stands for its `name-*` family.
const BARRED: &str = "async axum curl futures glommio h2 hyper memmap2 mio monoio native-tls nix notify openssl polling \
                      rayon reqwest rusqlite rustix rustls smol socket2 sqlx tempfile tokio tower ureq walkdir";

#[test]
fn no_dependency_is_a_runtime_or_does_io() {
    let output = Command::new(env!("CARGO"))
        .args("tree --package belay-core --all-features --edges normal --prefix none --offline --locked".split(' '))
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    let names: Vec<_> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(names.contains(&"serde_json"), "{tree}");
    for barred in BARRED.split_whitespace() {
        let found = names.iter().find(|name| **name == barred || name.starts_with(&format!("{barred}-")));
        assert_eq!(found, None, "this belongs in `belay` or an adapter");
    }
}

#[test]
fn the_source_has_no_async_and_no_way_round_the_lints() {
    let barred = regex::Regex::new(r"\b(async|await|Future)\b|clippy::disallowed").unwrap();
    let (mut paths, mut files) = (vec![PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/src"))], 0);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let found = text.lines().find(|line| !line.trim_start().starts_with("//") && barred.is_match(line));
            assert_eq!(found, None, "in {}", path.display());
            files += 1;
        }
    }
    assert!(files > 0);
}

#[test]
fn the_same_inputs_give_the_same_bytes() {
    let ledger = |seed| {
        let mut host = Host::seeded("", seed);
        host.done("purge", json!({}));
        host.done("pay", json!({ "sum": 19.99, "in": "EUR" }));
        assert_eq!(host.govern("burn", json!({})).to_json()["status"], "pending_approval");
        assert!(host.rewind().is_fully_rewound());
        host.ledger
    };
    assert_eq!(ledger(1), ledger(1));
    assert_ne!(ledger(1).head, ledger(2).head);
}
