//! Imports go one way: each folder of `src/` names only itself and the layers below it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// From the bottom.
const LAYERS: [&str; 12] =
    ["base", "model", "lang", "ledger", "contract", "policy", "session", "machine", "records", "exec", "ops", "audit"];

/// The modules of `ops/`, from the bottom.
const OPERATIONS: [&str; 16] = [
    "approval",
    "halting",
    "inspect",
    "pin",
    "registry",
    "rotate",
    "search",
    "step",
    "rewind",
    "govern",
    "redo",
    "mend",
    "lifecycle",
    "resolve",
    "named",
    "erase",
];

/// These drive the layers from outside, and nothing imports them.
const OUTSIDE: [&str; 3] = ["bench.rs", "fuzz", "lib.rs"];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn files(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.to_owned()];
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files(&entry.unwrap().path())).collect()
}

/// Lists the paths in a module's text that lead out of `allowed`. The module is `depth` levels below the root.
fn forbidden(text: &str, depth: usize, allowed: &[&str]) -> Vec<String> {
    let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let from_root = Regex::new(&format!(r"(?-u)(?:\bcrate::|(?:\bsuper::){{{depth}}})(\w+|\{{)")).unwrap();
    // In a module of tests, `super` is the file itself.
    let is_parent_of_tests = |line: &&str| line.starts_with("    use super::");
    let paths =
        code.into_iter().filter(|line| !is_parent_of_tests(line)).flat_map(|line| from_root.captures_iter(line));
    paths.filter(|path| !allowed.contains(&&path[1])).map(|path| path[0].to_owned()).collect()
}

#[test]
fn each_layer_imports_only_from_those_below_it() {
    for (height, layer) in LAYERS.into_iter().enumerate() {
        for file in files(&source().join(layer)) {
            let components = file.strip_prefix(source()).unwrap().components().count();
            let depth = components - usize::from(file.ends_with("mod.rs"));
            let found = forbidden(&fs::read_to_string(&file).unwrap(), depth, &LAYERS[..=height]);
            assert_eq!(
                found,
                [""; 0],
                "in {}; import from the module that defines it, in a lower layer",
                file.display()
            );
        }
    }
}

#[test]
fn each_operation_imports_only_from_those_before_it() {
    let ops = source().join("ops");
    for file in files(&ops).into_iter().filter(|file| *file != ops.join("mod.rs")) {
        let within = file.strip_prefix(&ops).unwrap();
        let name = within.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let height = OPERATIONS.iter().position(|known| *known == name).expect(name);
        let depth = within.components().count() - usize::from(file.ends_with("mod.rs"));
        // Seen from inside `ops/`, that folder is the root.
        let text = fs::read_to_string(&file).unwrap().replace("crate::ops::", "OPS::").replace("crate::", "");
        let found = forbidden(&text.replace("OPS::", "crate::"), depth, &OPERATIONS[..=height]);
        assert_eq!(found, [""; 0], "in {}", file.display());
    }
}

#[test]
fn everything_is_in_a_layer() {
    let found = fs::read_dir(source()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let expected = LAYERS.into_iter().chain(OUTSIDE).map(String::from);
    assert_eq!(BTreeSet::from_iter(found), BTreeSet::from_iter(expected));
}

#[test]
fn a_path_upwards_or_through_the_root_is_found() {
    let text =
        "use crate::base::Digest;\nuse crate::{Error};\nuse super::super::ops::step;\nlet _ = crate::Rules::new();";
    assert_eq!(forbidden(text, 2, &["base"]), ["crate::{", "super::super::ops", "crate::Rules"]);
}
