//! `belay rebuild-undo` and `belay mark-undone`

use belay::{Code, Error, json};

use crate::flags::{ByFlag, LedgerFlags, find_session};
use crate::output::{GOOD, Out, Styled, plain};
use crate::result::{Answer, Result};
use crate::upstreams::Upstreams;

#[derive(clap::Args)]
pub(crate) struct StepArgs {
    /// A session's name, its id, the start of its id, or `last`
    session: String,
    /// The step's number, as `belay show` gives it
    step: u64,
    #[command(flatten)]
    by: ByFlag,
    #[command(flatten)]
    ledger: LedgerFlags,
}

#[derive(clap::Args)]
pub(crate) struct MarkArgs {
    #[command(flatten)]
    target: StepArgs,
    /// What you did, for the ledger
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub(crate) async fn rebuild_undo(args: StepArgs, out: &Out) -> Result {
    let config = args.ledger.wrap_file()?;
    let person = args.by.person()?;
    let store = args.ledger.store().await?;
    let contracts = store.registry().await?.contracts(&config.contracts()?)?;
    // No tool is called, so the server is not started.
    let operator =
        config.builder_for_undo(&Upstreams::default())?.contracts(contracts).store(store).build()?.operator(person);
    let session = find_session(&operator, &args.session).await?;
    let step = args.step;
    operator.rebuild_undo(&session, step).await.map_err(|error| match error.code() {
        Code::ContractMissing => Error::new(
            error.code(),
            format!("the wrap file has no contract for the tool of step {step}; add the mended one to its `contracts`"),
        ),
        _ => error,
    })?;
    out.either(&json!({ "session": session, "step": step, "rebuilt": true }), || {
        out.line(format_args!("The undo of step {step} of session {session} is {}.", Styled(GOOD, "rebuilt")));
        out.line(format_args!(
            "It has not run; see what it would do with `belay rewind {session} --only {step} --dry-run{}`.",
            plain(args.ledger.hint())
        ));
    });
    Ok(Answer::Yes)
}

pub(crate) async fn mark_undone(MarkArgs { target, reason }: MarkArgs, out: &Out) -> Result {
    let operator = target.ledger.operator(target.by.person()?).await?;
    let session = find_session(&operator, &target.session).await?;
    let step = target.step;
    operator.mark_undone(&session, step, reason.as_deref()).await?;
    out.either(&json!({ "session": session, "step": step, "undone_by_hand": true }), || {
        out.line(format_args!("Step {step} of session {session} is on record as {}.", Styled(GOOD, "undone by hand")));
        out.line("Belay has not checked that, and no rewind will send its undo.");
    });
    Ok(Answer::Yes)
}
