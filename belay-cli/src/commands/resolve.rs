//! `belay resolve`

use belay::exact::Json;
use belay::{Governor, Operator, Resolution, SessionId, Summary};

use super::undo_policy::undo_policy;
use crate::flags::{ByFlag, LedgerFlags, find_session, json};
use crate::output::{BAD, GOOD, Out, Styled};
use crate::result::Result;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A session's name, its id, the start of its id, or `last`
    session: String,
    /// The step whose call, or undo call, has no known outcome [default: let contracts settle what they can]
    #[arg(requires = "word")]
    step: Option<u64>,
    /// The call took effect
    #[arg(long, group = "word", requires = "step")]
    applied: bool,
    /// The call did not take effect, and no longer can
    #[arg(long, group = "word", requires = "step")]
    not_applied: bool,
    /// What the tool would have answered, if the undo needs it
    #[arg(long, value_name = "JSON", requires = "applied", value_parser = json)]
    result: Option<Json>,
    /// How you know, for the ledger
    #[arg(long, value_name = "TEXT", requires = "step")]
    reason: Option<String>,
    #[command(flatten)]
    by: ByFlag,
    #[command(flatten)]
    ledger: LedgerFlags,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let config = args.ledger.wrap_file()?;
    let person = args.by.person()?;
    let store = args.ledger.store().await?;
    let reader = Governor::builder().store(store.clone()).build()?.operator(person.clone());
    let session = find_session(&reader, &args.session).await?;
    let policy = undo_policy(&config, None, &reader, &session, out).await?;
    let (mut upstreams, failure) = config.connect_what_starts().await;
    if let Some(error) = failure {
        out.warn(format!("the server cannot be asked: {error}"));
    }
    upstreams.wait().await;
    let summary = async {
        let governor = config.builder_for_undo(&upstreams)?.policy(policy).store(store).build()?;
        settle(&args, &governor.operator(person), &session).await
    };
    let summary = summary.await;
    upstreams.close().await;
    let summary = summary?;

    let left: Vec<u64> =
        summary.unsettled.iter().chain(&summary.lost_undos).chain(&summary.stale_undos).copied().collect();
    out.either(&summary, || {
        if let Some(step) = args.step {
            let word = if args.applied { "applied" } else { "not applied" };
            out.line(format_args!("Step {step} of session {session} is on record as {}.", Styled(GOOD, word)));
        }
        for step in &left {
            if summary.open_permits.contains(step) {
                out.line(format_args!(
                    "Step {step} has an open permit: its caller runs it, and has not reported yet. Wait for that, or for \
                     its deadline."
                ));
                continue;
            }
            if summary.in_flight == Some(*step) {
                out.line(format_args!(
                    "Step {step} may still be running. If its process has died, start that again or rewind the \
                     session; otherwise wait for its deadline."
                ));
                continue;
            }
            if summary.stale_undos.contains(step) && !summary.lost_undos.contains(step) {
                out.line(format_args!(
                    "A stalled rewind sent the undo of step {step} late. Check what that left, then: belay resolve \
                     {session} {step} --applied"
                ));
                continue;
            }
            let what = if summary.lost_undos.contains(step) { "The undo of step" } else { "Step" };
            out.line(format_args!(
                "{what} {step} has {}. Check, then: belay resolve {session} {step} --applied (or --not-applied)",
                Styled(BAD, "no known outcome")
            ));
        }
        if left.is_empty() {
            out.line(format_args!("Nothing in session {session} is in doubt."));
        }
    });
    Ok((args.step.is_some() || left.is_empty()).into())
}

async fn settle(args: &Args, operator: &Operator, session: &SessionId) -> Result<Summary> {
    let Some(step) = args.step else { return operator.recover(session).await };
    let mut resolution = if args.applied { Resolution::applied() } else { Resolution::not_applied() };
    if let Some(result) = &args.result {
        resolution = resolution.with_exact_result(result.clone());
    }
    if let Some(reason) = &args.reason {
        resolution = resolution.reason(reason);
    }
    operator.resolve(session, step, resolution).await?;
    operator.summary(session).await
}
