//! `belay reopen`

use crate::flags::{ByFlag, LedgerFlags, find_session};
use crate::output::Out;
use crate::result::Result;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A session's name, its id, the start of its id, or `last`
    session: String,
    #[command(flatten)]
    by: ByFlag,
    #[command(flatten)]
    ledger: LedgerFlags,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let operator = args.ledger.operator(args.by.person()?).await?;
    let session = find_session(&operator, &args.session).await?;
    operator.reopen(&session).await?;
    let summary = operator.summary(&session).await?;
    out.either(&summary, || {
        if summary.closed {
            out.line(format_args!("Session {session} is not fenced, but it was closed, and takes no more calls."))
        } else {
            out.line(format_args!("Session {session} can make changes."))
        }
    });
    Ok((!summary.closed).into())
}
