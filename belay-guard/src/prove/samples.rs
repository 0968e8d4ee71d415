//! The samples file: scenes, each with the calls to try and the reads that show their world.

use std::collections::BTreeMap;

use belay::{ContractSet, Error, Reversibility, Source, Value, json};
use belay_core::yaml::{Diagnostic, Located as _};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::view::{Filter, ValuePath};

const CALLS_MAX: usize = 200;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct SceneFile {
    belay_samples: Value,
    #[serde(default)]
    env: BTreeMap<String, String>,
    prepare: Option<String>,
    #[serde(default)]
    setup: Vec<ToolCall>,
    reads: Vec<ReadFile>,
    samples: Vec<ToolCall>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct ReadFile {
    tool: String,
    #[serde(default)]
    args: serde_json::Map<String, Value>,
    only: Option<String>,
    #[serde(default)]
    ignore: Vec<String>,
    #[serde(default)]
    unordered: Vec<String>,
    #[serde(default)]
    mask: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolCall {
    pub(super) tool: String,
    #[serde(default)]
    pub(super) args: serde_json::Map<String, Value>,
}

/// One starting state, and what is tried on it.
#[derive(Debug)]
pub(super) struct Scene {
    pub(super) env: BTreeMap<String, String>,
    pub(super) prepare: Option<String>,
    pub(super) setup: Vec<ToolCall>,
    pub(super) reads: Vec<Read>,
    pub(super) samples: Vec<Sample>,
}

#[derive(Debug)]
pub(super) struct Read {
    pub(super) call: ToolCall,
    pub(super) filter: Filter,
}

#[derive(Debug)]
pub(super) struct Sample {
    pub(super) call: ToolCall,
    /// The name of its contract in the set.
    pub(super) contract: String,
    /// `None` for a read.
    pub(super) claim: Option<Reversibility>,
}

pub(super) fn load(source: Source<'_>, contracts: &ContractSet) -> Result<Vec<Scene>, Error> {
    source.read_each(|file| scene(file, contracts))
}

fn scene(file: SceneFile, contracts: &ContractSet) -> Result<Scene, Diagnostic> {
    let SceneFile { belay_samples: version, env, prepare, setup, reads, samples } = file;
    if version != "0.1" && version != json!(0.1) {
        let message = format!("version {version} is unknown; use \"0.1\", or a newer Belay");
        return Err(Diagnostic::new(message)).at("belay_samples");
    }
    for (key, count) in [("reads", reads.len()), ("samples", samples.len())] {
        if !(1..=CALLS_MAX).contains(&count) {
            return Err(Diagnostic::new(format!("there are {count}; give a scene between 1 and {CALLS_MAX}"))).at(key);
        }
    }
    if let Some(name) = env.keys().find(|name| name.is_empty() || name.contains('=')) {
        return Err(Diagnostic::new(format!("{name:?} is no name for a variable; write `NAME: value`"))).at("env");
    }
    let sample = |call: ToolCall| {
        let missing = || format!("`{}` has no contract; add one, or correct the name or its version", call.tool);
        let (contract, claim) = contracts.claim(&call.tool).ok_or_else(|| Diagnostic::new(missing())).at("tool")?;
        Ok(Sample { call, contract, claim })
    };
    Ok(Scene {
        env,
        prepare,
        setup,
        reads: each("reads", reads, |file| read(file, contracts))?,
        samples: each("samples", samples, sample)?,
    })
}

fn read(file: ReadFile, contracts: &ContractSet) -> Result<Read, Diagnostic> {
    if let Some((_, Some(_))) = contracts.claim(&file.tool) {
        let message = format!("`{}` changes things, says its contract; name a read", file.tool);
        return Err(Diagnostic::new(message)).at("tool");
    }
    let path = |text: String| ValuePath::parse(&text).map_err(Diagnostic::new);
    let pattern = |text: String| {
        Regex::new(&text).map_err(|error| {
            let said = error.to_string();
            let cause = said.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Diagnostic::new(format!("this is no regular expression ({cause}); correct it"))
        })
    };
    let filter = Filter {
        only: file.only.map(path).transpose().at("only")?,
        ignore: each("ignore", file.ignore, path)?,
        unordered: each("unordered", file.unordered, path)?,
        mask: each("mask", file.mask, pattern)?,
    };
    if filter.ignore.iter().any(ValuePath::is_whole) {
        return Err(Diagnostic::new("this leaves nothing of the read; name a part of it")).at("ignore");
    }
    Ok(Read { call: ToolCall { tool: file.tool, args: file.args }, filter })
}

/// Checks each item of the list at `key`.
fn each<T, U>(key: &str, items: Vec<T>, check: impl Fn(T) -> Result<U, Diagnostic>) -> Result<Vec<U>, Diagnostic> {
    items.into_iter().enumerate().map(|(index, item)| check(item).at(index).at(key)).collect()
}
