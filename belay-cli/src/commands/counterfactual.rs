//! `belay counterfactual`

use std::path::PathBuf;

use belay::exact::Json;
use belay::{BranchStep, Divergence, Governor, Principal, Verdict, WhatIf};
use serde::Deserialize;

use crate::flags::{LedgerFlags, find_session, json_object};
use crate::output::{BOLD, DIM, NOTE, Out, Styled, WARNING, count, plain};
use crate::result::{Answer, Result};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A session's name, its id, the start of its id, or `last`
    session: String,
    /// The step to override
    #[arg(long, value_name = "N", requires = "change", required_unless_present = "policy")]
    at_step: Option<u64>,
    /// Its other verdict or arguments, such as '{"verdict": "deny"}' or '{"args": {"id": 7}}'
    #[arg(long = "override", value_name = "JSON", requires = "at_step", value_parser = change)]
    change: Option<Override>,
    /// The policy to try; with --at-step, the one that the session ran under [default: the wrap file's]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    ledger: LedgerFlags,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Override {
    verdict: Option<Verdict>,
    #[serde(skip)]
    args: Option<Json>,
}

fn change(text: &str) -> std::result::Result<Override, String> {
    let mut given = json_object(text)?;
    let args = given.as_object_mut().and_then(|members| members.remove("args")).filter(|args| !args.is_null());
    let rest = serde_json::from_value(given.into_value()).map_err(|error| error.to_string())?;
    Ok(Override { args, ..rest })
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let policy = match &args.policy {
        Some(path) => belay::load_policy(path)?,
        // The wrap file's policy is needed only if the ledger lacks the session's policy, so a broken file is no error
        // here.
        None if args.ledger.config.config.exists() => args.ledger.config.load()?.policy(None).unwrap_or_default(),
        None => belay::Policy::default(),
    };
    let what_if = match args.at_step.zip(args.change) {
        Some((step, Override { verdict, args })) => {
            let mut what_if = WhatIf::at_step(step);
            if let Some(verdict) = verdict {
                what_if = what_if.verdict(verdict);
            }
            if let Some(args) = args {
                what_if = what_if.exact_args(args);
            }
            what_if
        }
        None => WhatIf::policy(policy.clone()),
    };
    let governor = Governor::builder().policy(policy).store(args.ledger.store().await?).build()?;
    let reader = governor.operator(Principal::new("reader")?);
    let busy = out.busy("replaying");
    let report = reader.counterfactual(&find_session(&reader, &args.session).await?, what_if).await?;
    drop(busy);

    out.either(&report, || {
        for step in &report.steps {
            describe(step, out);
        }
        let unlisted = report.diverged + report.unknown - report.steps.len() as u64;
        if unlisted > 0 {
            out.line(Styled(DIM, format!("... and {} more", count(unlisted, "step"))));
        }
        out.line(format_args!(
            "{} unchanged, {} diverged, {} unknown.",
            report.unchanged, report.diverged, report.unknown
        ));
        for assumption in &report.assumptions {
            out.line(Styled(DIM, format!("This assumes that {assumption}.")));
        }
    });
    Ok(Answer::Yes)
}

fn describe(step: &BranchStep, out: &Out) {
    let state = match step.outcome {
        Divergence::Diverged => Styled(NOTE, "diverged"),
        _ => Styled(WARNING, "unknown"),
    };
    let verdicts = [
        step.was.map(|was| format!("was {was}")),
        step.verdict.map(|verdict| format!("would be {verdict}")),
        step.explanation
            .as_ref()
            .filter(|_| step.verdict.is_none())
            .map(|it| format!("{} on the recorded data", it.verdict)),
        step.runs.map(|runs| if runs { "would run" } else { "would not run" }.into()),
    ];
    out.step(
        step.step,
        state,
        Styled(BOLD, &step.tool),
        plain(verdicts.into_iter().flatten().collect::<Vec<_>>().join(", ")),
    );
    out.line(format_args!("       {}", Styled(DIM, &step.basis)));
}
