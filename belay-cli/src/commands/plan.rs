//! `belay plan`

use std::path::PathBuf;

use belay::{Call, Code, Plan, Verdict};

use crate::call_args::CallArgs;
use crate::flags::ConfigFlag;
use crate::output::exact;
use crate::output::{BAD, BOLD, DIM, GOOD, Out, Styled, WARNING, plain};
use crate::overlay::Overlay;
use crate::result::{Answer, Result};

/// The errors that mean "the call would not run". They exit with 1, as an answer, and not with 2.
const REFUSALS: [Code; 8] = [
    Code::ApprovalRejected,
    Code::AuthorizationFailed,
    Code::ContractMissing,
    Code::Halted,
    Code::InputValidationFailed,
    Code::PolicyDenied,
    Code::RateLimited,
    Code::ToolChanged,
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The tool, or one version of it as TOOL@VERSION
    tool: String,
    #[command(flatten)]
    call: CallArgs,
    #[command(flatten)]
    config: ConfigFlag,
    /// A policy file [default: the wrap file's]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

/// The plan is made in a session of its own, which reads the ledger and writes only to memory.
pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let call = Call::exact(args.tool, args.call.read()?);
    let config = args.config.load()?;
    let contracts = config.contracts()?;
    let policy = config.policy(args.policy.as_deref())?;
    let agent = config.agent()?;
    let ledger = config.ledger()?.open_if_created().await?;
    let contracts = match &ledger {
        Some(ledger) => ledger.registry().await?.contracts(&contracts)?,
        None => contracts,
    };
    let busy = out.busy("planning");
    let upstreams = config.connect().await?;
    let planned = async {
        let mut builder = config.builder_for_agent(&upstreams, contracts).await?.policy(policy);
        if let Some(ledger) = ledger {
            builder = builder.store(Overlay::new(ledger));
        }
        builder.build()?.start(agent).await?.plan(call).await
    };
    let planned = planned.await;
    upstreams.close().await;
    drop(busy);
    match planned {
        Ok(plan) => {
            // The plan ends with this process, so its id would confirm nothing.
            let mut shown = exact(&plan);
            if let Some(plan) = shown.as_object_mut() {
                plan.remove("id");
            }
            out.either(&shown, || describe(&plan, out));
            Ok((plan.verdict != Verdict::Deny || plan.observed).into())
        }
        Err(refusal) if REFUSALS.contains(&refusal.code()) => {
            out.error(&refusal);
            Ok(Answer::No)
        }
        Err(error) => Err(error),
    }
}

/// Prints a plan whole: an approver decides on this, and not on a summary of it.
pub(super) fn describe(plan: &Plan, out: &Out) {
    let field = |name: &str, text: &dyn std::fmt::Display| out.line(format_args!("{:<10}{text}", Styled(DIM, name)));
    field("tool", &Styled(BOLD, &plan.tool));
    out.line(Styled(DIM, "arguments"));
    out.pretty("  ", &plan.exact_args);
    for effect in &plan.effects {
        field(
            "would",
            &plain(format!("{effect}{}", if effect.estimate { " (by its contract)" } else { " (as read just now)" })),
        );
    }
    for unknown in &plan.unknown {
        field("unknown", &Styled(WARNING, unknown));
    }
    match &plan.not_undoable {
        Some(reason) => field("undo", &Styled(WARNING, format!("none: {reason}"))),
        None if plan.effects.iter().all(|effect| effect.kind == belay::EffectType::Read) => {
            field("undo", &"not needed")
        }
        None => field("undo", &Styled(GOOD, "yes")),
    }
    let style = match plan.verdict {
        Verdict::Allow => GOOD,
        Verdict::Pause => WARNING,
        Verdict::Deny => BAD,
    };
    field("verdict", &Styled(style, plan.verdict));
    if plan.observed {
        field("", &Styled(WARNING, "the policy only observes, so the call would run"));
    }
    for found in &plan.explanation.dimensions {
        field("", &plain(format!("{}: {}", found.rule, found.detail)));
    }
    if let Some(action) = &plan.explanation.suggested_action {
        field("instead", &plain(action));
    }
}
