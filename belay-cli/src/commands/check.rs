//! `belay check`

use std::path::PathBuf;

use belay::{ContractSet, Limits, Policy, Source, json};
use belay_guard::prove::Prover;

use crate::config::{self, Config};
use crate::output::{GOOD, Out, Styled, count, plain};
use crate::{Result, invalid};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Contract files, which are checked as one set; policy files; wrap files; samples for `belay prove`
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Clone, Copy)]
enum Kind {
    Contracts,
    Policy,
    Samples,
    Wrap,
}

/// The keys that tell a file's kind. Those that name a format come first.
const KEYS: [(&str, Kind); 7] = [
    ("belay_samples", Kind::Samples),
    ("belay_policy", Kind::Policy),
    ("belay_contract", Kind::Contracts),
    ("belay_wrap", Kind::Wrap),
    ("reversibility", Kind::Contracts),
    ("operation_class", Kind::Contracts),
    ("upstream", Kind::Wrap),
];

/// Goes by the text, since a file that does not parse must still be told what is wrong with it as what it is.
fn kind(name: &str, source: Source<'_>) -> Kind {
    let text = source.text().unwrap_or_default();
    let has = |key: &str| {
        let mut lines = text.split(['\n', '\r']).filter(|line| !line.trim_start().starts_with('#'));
        lines.any(|line| line.split(key).skip(1).any(|rest| rest.trim_start_matches(['"', '\'', ' ']).starts_with(':')))
    };
    let by_name = if name.ends_with("wrap.json") { Kind::Wrap } else { Kind::Policy };
    KEYS.into_iter().find(|(key, _)| has(key)).map_or(by_name, |(_, kind)| kind)
}

/// What a sound file holds, and the name and value of its hash.
type Found = (String, Option<(&'static str, String)>);

pub(crate) fn run(args: &Args, out: &Out) -> Result {
    let limits = Limits::default();
    let files = args.files.iter().map(|path| config::read_named(path)).collect::<Result<Vec<_>>>()?;
    let mut last_set = None;
    let mut of_set = |set: ContractSet| -> Found {
        set.warnings().iter().for_each(|warning| out.warn(warning));
        let set = last_set.insert(set);
        (count(set.tools().len(), "contract"), Some(("set_hash", set.hash().to_owned())))
    };
    let of_policy = |policy: Policy| -> Found {
        // An empty file is one too, and may be what is left of contracts that failed to save.
        let what = if policy.hash() == Policy::default().hash() { "a policy with no rules" } else { "a policy" };
        (what.into(), Some(("policy_hash", policy.hash().to_owned())))
    };

    let (mut checked, mut contracts, mut samples) = (Vec::new(), Vec::new(), Vec::new());
    for (path, (name, bytes)) in args.files.iter().zip(&files) {
        let source = Source::new(name, bytes);
        match kind(name, source) {
            Kind::Contracts => contracts.push((name.as_str(), source)),
            Kind::Samples => samples.push((name, source)),
            Kind::Policy => checked.push((name.clone(), Policy::from_source(source, &limits).map(of_policy))),
            Kind::Wrap => {
                let whole = |config: Config| {
                    config.policy(None).and(config.agent()).and(config.check_parts()).and(config.contracts())
                };
                checked.push((name.clone(), Config::load(path).and_then(whole).map(&mut of_set)));
            }
        }
    }
    if !contracts.is_empty() {
        let (names, sources): (Vec<_>, Vec<_>) = contracts.into_iter().unzip();
        checked.push((names.join(", "), ContractSet::from_sources(sources, &limits).map(&mut of_set)));
    }
    for (name, source) in samples {
        let alone =
            || invalid(format!("{name}: samples are checked against contracts; name sound ones, or a wrap file, too"));
        let prover = last_set.clone().ok_or_else(alone).and_then(|set| Prover::new(set, [source]));
        checked.push((name.clone(), prover.map(|_| ("samples for `belay prove`".into(), None))));
    }

    let data = checked.iter().map(|(name, result)| match result {
        Ok((_, Some((key, hash)))) => json!({ "file": name, "ok": true, *key: hash }),
        Ok((_, None)) => json!({ "file": name, "ok": true }),
        Err(error) => json!({ "file": name, "ok": false, "error": error }),
    });
    out.either(&data.collect::<Vec<_>>(), || {
        for (name, result) in &checked {
            match result {
                Ok((what, hash)) => {
                    let hash = hash.as_ref().map_or_else(String::new, |(key, hash)| format!(", {key} {hash}"));
                    out.line(format_args!("{}: {}, {what}{hash}", plain(name), Styled(GOOD, "OK")))
                }
                Err(error) => out.error(error),
            }
        }
    });
    Ok(checked.iter().all(|(_, result)| result.is_ok()).into())
}
