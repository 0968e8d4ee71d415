//! `belay approvals`

use belay::exact::Json;
use belay::{Approval, ApprovalId, ApprovalState, Code, Decision, Operator, Principal};

use super::plan::describe;
use crate::flags::{ByFlag, LedgerFlags, ScopeFlag, json_object};
use crate::ledgers::{Ledgers, OpenLedger};
use crate::output::exact;
use crate::output::{BOLD, DIM, Out, Styled, WARNING, brief, plain, relative};
use crate::result::{Answer, Result, invalid};

/// The errors that say no to a decision. Any other means that the command could not run.
const REFUSALS: [Code; 6] = [
    Code::ApprovalDecided,
    Code::ApprovalExpired,
    Code::AuthorizationFailed,
    Code::ContractDrift,
    Code::SessionClosed,
    Code::SessionFenced,
];

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the calls that wait for a person
    List {
        #[command(flatten)]
        scope: ScopeFlag,
        #[command(flatten)]
        ledger: LedgerFlags,
    },
    /// Show a paused call whole, with the state that it is bound to
    Show {
        /// The approval
        id: ApprovalId,
        /// Show secrets in clear
        #[arg(long)]
        reveal: bool,
        #[command(flatten)]
        ledger: LedgerFlags,
    },
    /// Let a paused call run once
    Approve {
        #[command(flatten)]
        decide: DecideFlags,
        /// A JSON merge patch for the call's arguments
        #[arg(long, value_name = "JSON", value_parser = json_object)]
        narrow: Option<Json>,
    },
    /// Refuse a paused call
    Reject(DecideFlags),
}

#[derive(clap::Args)]
pub(crate) struct DecideFlags {
    /// The approval
    id: ApprovalId,
    /// Why, for the ledger; the agent is told the reason for a rejection
    #[arg(long)]
    reason: Option<String>,
    /// A role that you have; may be repeated. Belay takes your word for it
    #[arg(long = "role", value_name = "ROLE")]
    roles: Vec<String>,
    #[command(flatten)]
    by: ByFlag,
    #[command(flatten)]
    ledger: LedgerFlags,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    match args {
        Args::List { scope, ledger } => list(&scope, &ledger, out).await,
        Args::Show { id, reveal, ledger } => {
            let reader = find_ledger_with(&id, &ledger, &Principal::new("reader")?, out).await?;
            let reader = if reveal { reader.revealing() } else { reader };
            let approval = reader.approval(&id).await?;
            out.either(&approval, || show(&approval, out));
            Ok(Answer::Yes)
        }
        Args::Approve { decide: flags, narrow } => {
            decide(flags, narrow.map_or_else(Decision::approve, Decision::narrow_exact), out).await
        }
        Args::Reject(flags) => decide(flags, Decision::reject(), out).await,
    }
}

async fn list(scope: &ScopeFlag, flags: &LedgerFlags, out: &Out) -> Result {
    let mut ledgers = Ledgers::open(flags, &scope.reader()?).await?;
    let are_several = ledgers.are_several();
    let mut waiting = Vec::new();
    for OpenLedger { name, operator, .. } in &ledgers.opened {
        match operator.approvals().await {
            Ok(approvals) => waiting.extend(approvals.into_iter().map(|approval| (name, approval))),
            Err(error) => ledgers.failures.push(error),
        }
    }
    let data = waiting.iter().map(|(ledger, approval)| {
        let mut data = exact(&approval);
        data["ledger"] = ledger.as_str().into();
        data
    });
    out.either(&data.collect::<Vec<_>>(), || {
        for (ledger, approval) in &waiting {
            summarise(approval, are_several.then_some(ledger.as_str()), out);
        }
        if !waiting.is_empty() {
            out.line(format_args!("Next: belay approvals show|approve|reject ID{}", plain(flags.hint())));
        } else if ledgers.failures.is_empty() {
            out.line(format_args!("Nothing waits for approval{}.", plain(in_scope(scope.scope.as_deref()))));
        }
    });
    ledgers.finish("was not read, and calls may wait in it", out)?;
    Ok(Answer::Yes)
}

fn summarise(approval: &Approval, ledger: Option<&str>, out: &Out) {
    let Approval { id, plan, initiated_by, .. } = approval;
    let asker = if approval.is_undo {
        "a rewind"
    } else if approval.is_redo {
        "a redo"
    } else {
        initiated_by
    };
    let scope = in_scope(approval.scope.as_deref());
    let place = ledger.map_or_else(String::new, |ledger| format!(" in {ledger}"));
    out.line(format_args!(
        "{}  {} {}",
        Styled(WARNING, id),
        Styled(BOLD, &plan.tool),
        plain(brief(&plan.exact_args, 80))
    ));
    out.line(format_args!("  {}", plain(&plan.explanation.headline)));
    out.line(format_args!(
        "  {}\n",
        Styled(DIM, format!("asked by {asker}{scope}{place}; expires {}", relative(plan.expires_at)))
    ));
}

fn in_scope(scope: Option<&str>) -> String {
    scope.map_or_else(String::new, |scope| format!(" in scope {scope}"))
}

/// Finds the ledger that has an approval, among those that `list` reads.
async fn find_ledger_with(id: &ApprovalId, flags: &LedgerFlags, person: &Principal, out: &Out) -> Result<Operator> {
    let mut ledgers = Ledgers::open(flags, person).await?;
    for OpenLedger { operator, .. } in &ledgers.opened {
        match operator.approval(id).await {
            Err(error) if error.code() == Code::ApprovalNotFound => {}
            Err(error) if ledgers.are_several() => ledgers.failures.push(error),
            _ => return Ok(operator.clone()),
        }
    }
    // No ledger has the approval. Return the first, whose operator will give the usual "not found" error.
    let first = ledgers.opened.first().map(|ledger| ledger.operator.clone());
    ledgers.finish("was not read, and may have that approval", out)?;
    first.ok_or_else(|| invalid("there is no ledger here; name one with -c or --db"))
}

fn show(approval: &Approval, out: &Out) {
    let Approval { id, state, session, step, initiated_by, plan, .. } = approval;
    let decided = approval.decided_by.as_ref().map_or_else(String::new, |by| format!(" by {by}"));
    out.line(format_args!(
        "{} is {}; its time is up {}.",
        Styled(BOLD, id),
        plain(format!("{state}{decided}")),
        relative(plan.expires_at)
    ));
    let place = plain(format!("step {step} of session {session}{}", in_scope(approval.scope.as_deref())));
    if approval.is_undo {
        out.line(format_args!("A rewind asks to undo {place}.\n"))
    } else if approval.is_redo {
        out.line(format_args!("A redo asks to make an undone call again, at {place}.\n"))
    } else {
        out.line(format_args!("{} asks, at {place}.\n", plain(initiated_by)))
    }
    describe(plan, out);
    if !approval.roles.is_empty() {
        out.line(format_args!("{:<10}the role {}", Styled(DIM, "needs"), plain(approval.roles.join(" or "))));
    }
    let section = |title: &str, value: &Json| {
        out.line(Styled(DIM, title));
        out.pretty("  ", value);
    };
    for (name, snapshot) in &approval.exact_snapshots {
        section(&format!("$state.{name}"), snapshot);
    }
    if let Some(patch) = &approval.exact_narrow {
        section("narrowed with", patch);
    }
    if let Some(reason) = approval.reason.as_deref() {
        section("reason", &Json::from(reason));
    }
}

async fn decide(flags: DecideFlags, mut decision: Decision, out: &Out) -> Result {
    let person = flags.by.person()?.with_roles(&flags.roles)?;
    let operator = find_ledger_with(&flags.id, &flags.ledger, &person, out).await?;
    if let Some(reason) = flags.reason {
        decision = decision.reason(reason);
    }
    match operator.decide(&flags.id, decision).await {
        Err(refusal) if REFUSALS.contains(&refusal.code()) => {
            out.error(&refusal);
            return Ok(Answer::No);
        }
        other => other?,
    }
    let approval = operator.approval(&flags.id).await?;
    let next = match approval.state {
        ApprovalState::Approved if approval.is_undo => "It runs once, when the session is rewound again.".into(),
        ApprovalState::Approved if approval.is_redo => {
            format!("It runs once, at the next `belay redo {}{}`.", approval.session, plain(flags.ledger.hint()))
        }
        ApprovalState::Approved => "It runs once, when the agent makes the call again.".into(),
        _ => "It will not run.".into(),
    };
    out.either(&approval, || {
        out.line(format_args!("{} ({}) is {}. {next}", approval.id, Styled(BOLD, &approval.plan.tool), approval.state))
    });
    Ok(Answer::Yes)
}
