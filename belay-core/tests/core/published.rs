//! The schemas and manuals in the repository agree with the code.

use std::path::{Path, PathBuf};
use std::{env, fs};

use belay_core::{ContractSet, Policy};
use serde_json::Value;

use crate::{CONTRACTS, POLICY};

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)
}

fn fits(schema: &Value, yaml: &str) -> bool {
    jsonschema::is_valid(schema, &serde_saphyr::from_str(yaml).unwrap())
}

fn yaml_blocks(manual: &str) -> Vec<String> {
    let text = fs::read_to_string(path(manual)).unwrap();
    let blocks: Vec<_> = text.split("```").filter_map(|block| block.strip_prefix("yaml")).map(String::from).collect();
    assert!(!blocks.is_empty());
    blocks
}

#[test]
fn the_published_schemas_are_those_of_the_types() {
    for (name, schema) in [("contract", ContractSet::file_schema()), ("policy", Policy::file_schema())] {
        let path = path(&format!("schemas/{name}.schema.json"));
        if env::var_os("BELAY_WRITE_SCHEMAS").is_some() {
            fs::write(&path, format!("{schema:#}\n")).unwrap();
        }
        let published: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        assert!(published == schema, "{} is stale; run this test with BELAY_WRITE_SCHEMAS=1", path.display());
    }
}

#[test]
fn the_schemas_accept_the_samples_and_reject_a_misspelling() {
    for (schema, sample, slips) in [
        (ContractSet::file_schema(), CONTRACTS, [("summary:", "sumary:"), ("each:", "eahc:"), ("\"0.2\"", "\"0.3\"")]),
        (Policy::file_schema(), POLICY, [("caps:", "cap:"), ("max_count:", "max_cuont:"), ("deny", "block")]),
    ] {
        assert!(fits(&schema, sample));
        assert!(fits(&schema, &sample.replace("\"0.2\"", "0.2")));
        for (right, wrong) in slips {
            assert!(!fits(&schema, &sample.replace(right, wrong)), "{wrong}");
        }
    }
}

#[test]
fn every_example_in_the_manuals_loads_and_fits_its_schema() {
    for block in yaml_blocks("docs/contracts.md") {
        assert_ne!(ContractSet::from_yaml(&block).unwrap().tools().len(), 0);
        assert!(fits(&ContractSet::file_schema(), &block), "{block}");
    }
    for block in yaml_blocks("docs/policy.md") {
        Policy::from_yaml(&block).unwrap();
        assert!(fits(&Policy::file_schema(), &block), "{block}");
    }
}

#[test]
fn every_test_that_the_guarantees_name_exists() {
    fn sources(folder: &Path) -> String {
        let read =
            |path: PathBuf| if path.is_dir() { sources(&path) } else { fs::read_to_string(path).unwrap_or_default() };
        fs::read_dir(folder).unwrap().map(|entry| read(entry.unwrap().path())).collect()
    }
    let tests = ["tests", "belay-cli/tests", "belay-sqlite/tests"].map(|folder| sources(&path(folder))).concat();
    let page = fs::read_to_string(path("docs/guarantees.md")).unwrap();
    let named: Vec<_> = page.split('`').skip(1).step_by(2).filter(|name| name.matches('_').count() > 3).collect();
    assert!(named.len() > 20);
    for name in named {
        assert!(tests.contains(&format!("fn {name}(")), "docs/guarantees.md names `{name}`, and there is no such test");
    }
}
