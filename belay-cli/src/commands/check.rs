//! `belay check`

use std::path::{Path, PathBuf};

use belay::{Code, ContractSet, Governor, Limits, Policy, SealingKey, Source, Tools, json};
use belay_guard::prove::Prover;

use crate::config::Config;
use crate::output::{GOOD, Out, Styled, count, plain};
use crate::paths;
use crate::result::{Result, invalid};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Contract files, which are checked as one set; policy files; wrap files; samples for `belay prove`
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Clone, Copy)]
enum FileKind {
    Contracts,
    Policy,
    Samples,
    Wrap,
}

/// The keys that tell a file's kind. Those that name a format come first.
const KEYS: [(&str, FileKind); 8] = [
    ("belay_samples", FileKind::Samples),
    ("belay_policy", FileKind::Policy),
    ("belay_contract", FileKind::Contracts),
    ("belay_wrap", FileKind::Wrap),
    ("reversibility", FileKind::Contracts),
    ("operation_class", FileKind::Contracts),
    ("upstream", FileKind::Wrap),
    ("servers", FileKind::Wrap),
];

/// Guesses a file's kind from its raw text, so that a file that does not parse still gets the errors of its own kind.
fn kind(name: &str, source: Source<'_>) -> FileKind {
    let text = source.text().unwrap_or_default();
    let has = |key: &str| {
        let mut lines = text.split(['\n', '\r']).filter(|line| !line.trim_start().starts_with('#'));
        lines.any(|line| line.split(key).skip(1).any(|rest| rest.trim_start_matches(['"', '\'', ' ']).starts_with(':')))
    };
    let by_name = if name.ends_with("wrap.json") { FileKind::Wrap } else { FileKind::Policy };
    KEYS.into_iter().find(|(key, _)| has(key)).map_or(by_name, |(_, kind)| kind)
}

/// A description of a valid file's content, and the name and value of its hash.
type FileSummary = (String, Option<(&'static str, String)>);

pub(crate) async fn run(args: &Args, out: &Out) -> Result {
    let limits = Limits::default();
    let files = args.files.iter().map(|path| paths::read_named(path)).collect::<Result<Vec<_>>>()?;
    let mut last_set = None;
    let mut of_set = |set: ContractSet| -> FileSummary {
        for warning in set.warnings() {
            out.warn(warning);
        }
        let set = last_set.insert(set);
        (count(set.tools().len(), "contract"), Some(("set_hash", set.hash().to_owned())))
    };
    let of_policy = |policy: Policy| -> FileSummary {
        // A file with only comments parses as an empty policy. Say so, since it may be a contract file that was
        // commented out.
        let what = if policy.hash() == Policy::default().hash() { "a policy with no rules" } else { "a policy" };
        (what.into(), Some(("policy_hash", policy.hash().to_owned())))
    };

    let mut contracts = Vec::new();
    let mut policies = Vec::new();
    let mut samples = Vec::new();
    let mut wraps = Vec::new();
    // A policy gets its row in `checked` at once. The row is corrected below, when the contracts to check it against
    // are known.
    let mut checked = Vec::new();
    for (path, (name, bytes)) in args.files.iter().zip(&files) {
        let source = Source::new(name, bytes);
        match kind(name, source) {
            FileKind::Contracts => contracts.push((name.as_str(), source)),
            FileKind::Samples => samples.push((name, source)),
            FileKind::Policy => {
                let policy = Policy::from_source(source, &limits);
                if let Ok(policy) = &policy {
                    policies.push((checked.len(), policy.clone()));
                }
                checked.push((name.clone(), policy.map(of_policy)));
            }
            FileKind::Wrap => {
                let wrapped = CheckedWrapFile::check(path, out).await;
                let found = wrapped.as_ref().map(|wrapped| of_set(wrapped.own_contracts.clone()));
                checked.push((name.clone(), found.map_err(Clone::clone)));
                wraps.push(wrapped);
            }
        }
    }
    let mut named_set = None;
    if !contracts.is_empty() {
        let (names, sources): (Vec<_>, Vec<_>) = contracts.into_iter().unzip();
        let set = ContractSet::from_sources(sources, &limits);
        let set = set.and_then(|set| check_offline(&Config::default(), &set, &Policy::default()).map(|()| set));
        named_set = set.clone().ok();
        checked.push((names.join(", "), set.map(&mut of_set)));
    }
    for (position, policy) in policies {
        // With several wrap files, nothing says which of them a policy is for.
        let fit = match (wraps.as_slice(), &named_set) {
            ([Ok(wrapped)], _) => wrapped.check_policy(&policy, out).await,
            ([], Some(set)) => check_without_server(set, &policy, out),
            _ => policy.check_alone(),
        };
        if let Err(error) = fit {
            checked[position].1 = Err(error);
        }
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

/// A wrap file that has passed its checks.
struct CheckedWrapFile {
    config: Config,
    own_contracts: ContractSet,
    /// `own_contracts` and those registered in the ledger. `None` if the ledger cannot be read.
    all_contracts: Option<ContractSet>,
}

impl CheckedWrapFile {
    async fn check(path: &Path, out: &Out) -> Result<Self> {
        let config = Config::load(path)?;
        let policy = config.policy(None)?;
        config.agent()?;
        config.check_parts()?;
        let own_contracts = config.contracts()?;
        let all_contracts = match config.ledger()?.registry().await {
            Ok(registry) => Some(registry.contracts(&own_contracts)?),
            Err(error) => {
                out.warn(format!("rules are not checked against contracts, since some may be in the ledger: {error}"));
                None
            }
        };
        let wrapped = Self { config, own_contracts, all_contracts };
        wrapped.check_policy(&policy, out).await?;
        Ok(wrapped)
    }

    async fn check_policy(&self, policy: &Policy, out: &Out) -> Result<()> {
        let Some(contracts) = &self.all_contracts else { return policy.check_alone() };
        check_offline(&self.config, contracts, policy)?;
        check_external_tools(&self.config, contracts)?;
        match self.check_with_server(contracts, policy).await {
            Err(cause) if matches!(cause.code(), Code::PolicyInvalid | Code::ContractInvalid) => Err(cause),
            // A server that cannot be reached says nothing about the rules, so this is only a warning.
            Err(cause) => {
                out.warn(format!("nothing is checked against the server's tools: {cause}"));
                for name in policy.unconfirmed_names(contracts) {
                    out.warn(name.error);
                }
                Ok(())
            }
            Ok(()) => Ok(()),
        }
    }

    async fn check_with_server(&self, contracts: &ContractSet, policy: &Policy) -> Result<()> {
        let mut upstreams = self.config.connect().await?;
        upstreams.wait().await;
        let checked = async {
            let builder = self.config.with_external_tools(self.config.builder(&upstreams)?);
            governor(builder, contracts, policy)?.check().await
        };
        let checked = checked.await;
        upstreams.close().await;
        checked
    }
}

/// Makes those checks of a policy against contracts that need no server.
pub(super) fn check_offline(config: &Config, contracts: &ContractSet, policy: &Policy) -> Result<()> {
    policy.check_alone()?;
    // A bare name in a rule covers each named server, so the governor must know those, if not their tools.
    let builder = config.servers.keys().fold(Governor::builder(), |builder, name| builder.named(name, Tools::new()));
    governor(builder, contracts, policy).map(drop)
}

/// Checks that each of the wrap file's `external_tools` has a contract.
pub(super) fn check_external_tools(config: &Config, contracts: &ContractSet) -> Result<()> {
    governor(config.with_external_tools(Governor::builder()), contracts, &Policy::default()).map(drop)
}

/// A rule may name a tool that has no contract, since a read needs none. So an unknown name is only a warning, unless
/// it looks like a typo of a name in the contracts.
fn check_without_server(contracts: &ContractSet, policy: &Policy, out: &Out) -> Result<()> {
    check_offline(&Config::default(), contracts, policy)?;
    for name in policy.unconfirmed_names(contracts) {
        if name.is_likely_slip {
            return Err(name.error);
        }
        out.warn(format!("name the wrap file too, to look for this among the server's tools: {}", name.error));
    }
    Ok(())
}

/// The governor makes no call and has its ledger in memory, so any sealing key will do.
fn governor(builder: belay::Builder, contracts: &ContractSet, policy: &Policy) -> Result<Governor> {
    builder.contracts(contracts.clone()).policy(policy.clone()).sealing_key(SealingKey::from_bytes([0; 32])).build()
}
