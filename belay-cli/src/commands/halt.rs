//! `belay halt`

use belay::{HaltOrder, Principal};

use crate::flags::{ByFlag, LedgerFlags};
use crate::output::{BAD, Out, Styled, plain, relative};
use crate::{Answer, Result};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Lift the halt instead
    #[arg(long)]
    lift: bool,
    /// Only this agent, by its `initiated_by` [default: all]
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    /// Why; it is recorded, and a halted agent is told
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Change nothing, and list every halt and lifting so far
    #[arg(long, conflicts_with_all = ["lift", "principal", "reason"])]
    log: bool,
    #[command(flatten)]
    by: ByFlag,
    #[command(flatten)]
    ledger: LedgerFlags,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    if args.log {
        let log = args.ledger.reader().await?.halt_log().await?;
        out.either(&log, || match log.is_empty() {
            true => out.line("There has been no halt."),
            false => log.iter().for_each(|order| out.line(format_args!("{}  {}", order.at, plain(order)))),
        });
        return Ok(Answer::Yes);
    }
    let (agent, reason) = (args.principal.as_deref().map(str::parse::<Principal>).transpose()?, args.reason.as_deref());
    let operator = args.ledger.operator(args.by.person()?).await?;
    let halts = match args.lift {
        true => operator.lift_halt(agent.as_ref(), reason).await?,
        false => operator.halt(agent.as_ref(), reason).await?,
    };
    out.either(&halts, || match halts.is_empty() {
        true => out.line("No halt is on."),
        false => halts.iter().for_each(|halt| out.line(Styled(BAD, describe(halt)))),
    });
    // The answer is no if something that was to be freed is still halted.
    let holds = |halt: &HaltOrder| agent.is_none() || halt.principal.is_none();
    Ok((!args.lift || !halts.iter().any(holds)).into())
}

pub(super) fn describe(halt: &HaltOrder) -> String {
    let principal = halt.principal.as_ref().map(|name| format!(" --principal {}", crate::flags::quoted(name.as_ref())));
    format!("{halt} {}; to end that: belay halt --lift{}", relative(halt.at), principal.unwrap_or_default())
}
