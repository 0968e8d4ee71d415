//! `belay check`

use std::path::PathBuf;

use belay::{ContractSet, Limits, Policy, Source, json};

use crate::Result;
use crate::config::{self, Config};
use crate::output::{GOOD, Out, Styled, count, plain};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Contract files, which are checked as one set; policy files; wrap files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub(crate) fn run(args: &Args, out: &Out) -> Result {
    let limits = Limits::default();
    let files = args.files.iter().map(|path| config::read_named(path)).collect::<Result<Vec<_>>>()?;
    let of_set = |set: ContractSet| {
        set.warnings().iter().for_each(|warning| out.warn(warning));
        (count(set.tools().len(), "contract"), "set_hash", set.hash().to_owned())
    };

    let (mut checked, mut contracts) = (Vec::new(), Vec::new());
    for (path, (name, bytes)) in args.files.iter().zip(&files) {
        let source = Source::new(name, bytes);
        let text = String::from_utf8_lossy(bytes);
        let says = |key: &str| text.lines().any(|line| !line.trim_start().starts_with('#') && line.contains(key));
        if says("belay_contract") || says("reversibility") || says("operation_class") {
            contracts.push((name.as_str(), source));
        } else if name.ends_with("wrap.json") || says("belay_wrap") || says("\"upstream\"") {
            let whole = |config: Config| {
                config.policy(None).and(config.agent()).and(config.check_parts()).and(config.contracts())
            };
            checked.push((name.clone(), Config::load(path).and_then(whole).map(of_set)));
        } else {
            checked.push((
                name.clone(),
                Policy::from_source(source, &limits)
                    .map(|policy| ("a policy".into(), "policy_hash", policy.hash().to_owned())),
            ));
        }
    }
    if !contracts.is_empty() {
        let (names, sources): (Vec<_>, Vec<_>) = contracts.into_iter().unzip();
        checked.push((names.join(", "), ContractSet::from_sources(sources, &limits).map(of_set)));
    }

    let data = checked.iter().map(|(name, result)| match result {
        Ok((_, key, hash)) => json!({ "file": name, "ok": true, *key: hash }),
        Err(error) => json!({ "file": name, "ok": false, "error": error }),
    });
    out.either(&data.collect::<Vec<_>>(), || {
        for (name, result) in &checked {
            match result {
                Ok((what, key, hash)) => {
                    out.line(format_args!("{}: {}, {what}, {key} {hash}", plain(name), Styled(GOOD, "OK")))
                }
                Err(error) => out.error(error),
            }
        }
    });
    Ok(checked.iter().all(|(_, result)| result.is_ok()).into())
}
