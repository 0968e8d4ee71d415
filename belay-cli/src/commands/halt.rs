//! `belay halt`

use belay::{Code, HaltOrder, Principal, Value, json};

use crate::flags::{ByFlag, LedgerFlags, ScopeFlag, quoted};
use crate::ledgers::{Ledgers, OpenLedger};
use crate::output::{BAD, Out, Styled, plain, relative};
use crate::result::{Answer, Result};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Lift the halt instead
    #[arg(long)]
    lift: bool,
    /// Only this agent, by its `initiated_by`; a name with no issuer is that name from any issuer [default: all]
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    /// Why; it is recorded, and a halted agent is told
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Change nothing, and list every halt and lifting so far
    #[arg(long, conflicts_with_all = ["lift", "principal", "reason"])]
    log: bool,
    #[command(flatten)]
    scope: ScopeFlag,
    #[command(flatten)]
    by: ByFlag,
    #[command(flatten)]
    ledger: LedgerFlags,
}

/// The name of a ledger, and an order in it that set or lifted a halt.
type LedgerOrder = (String, HaltOrder);

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    if args.log {
        return log(&args.scope, &args.ledger, out).await;
    }
    let agent = args.principal.as_deref().map(str::parse::<Principal>).transpose()?;
    let reason = args.reason.as_deref();
    let mut ledgers = Ledgers::open(&args.ledger, &args.scope.confine(args.by.person()?)?).await?;
    let are_several = ledgers.are_several();
    let mut halts = Vec::new();
    for OpenLedger { name, operator, .. } in &ledgers.opened {
        let ordered = if args.lift {
            operator.lift_halt(agent.as_ref(), reason).await
        } else {
            operator.halt(agent.as_ref(), reason).await
        };
        match ordered {
            Ok(on) => halts.extend(on.into_iter().map(|halt| (name.clone(), halt))),
            Err(error) => ledgers.failures.push(error),
        }
    }
    out.either(&as_json(&halts), || {
        for (ledger, halt) in &halts {
            out.line(Styled(BAD, ledger_prefix(ledger, are_several) + &describe(halt)));
        }
        if halts.is_empty() && ledgers.failures.is_empty() {
            out.line("No halt is on.");
        }
    });
    let is_clear = match (&agent, args.lift) {
        (None, false) => match &args.scope.scope {
            Some(scope) => is_scope_in_use(scope, &ledgers.opened, out).await?,
            None => true,
        },
        (None, true) => halts.is_empty(),
        (Some(agent), false) => is_known(agent, &ledgers.opened, out).await?,
        (Some(agent), true) => !halts.iter().any(|(_, halt)| still_stops(halt, agent)),
    };
    ledgers.finish(if args.lift { "may still be halted" } else { "may not be halted" }, out)?;
    Ok(is_clear.into())
}

/// Says whether a remaining halt still stops the agent that `--lift` named.
fn still_stops(halt: &HaltOrder, freed: &Principal) -> bool {
    let halted = halt.principal.as_deref().and_then(|name| name.parse::<Principal>().ok());
    halt.covers(freed.name()) || halted.is_some_and(|halted| halted.subject() == freed.name())
}

/// Says whether any ledger knows the agent, and reports an error if none does.
///
/// The halt of an unknown name stays on, since that agent may be about to start. But such a name is far more often a
/// typo, and then the agent that was meant keeps running.
async fn is_known(agent: &Principal, ledgers: &[OpenLedger], out: &Out) -> Result<bool> {
    if ledgers.iter().any(|ledger| ledger.agents.iter().any(|name| name == agent.name())) {
        return Ok(true);
    }
    let mut misses = Vec::new();
    for ledger in ledgers {
        match ledger.operator.check_agent(agent).await {
            Ok(()) => return Ok(true),
            Err(miss) if miss.code() == Code::SessionNotFound => misses.push((&ledger.name, miss)),
            Err(error) => return Err(error),
        }
    }
    for (ledger, miss) in misses {
        out.error(&belay::Error::new(miss.code(), format!("this halt stops nobody so far in {ledger}: {miss}")));
    }
    Ok(false)
}

/// Does for a scope what [`is_known`] does for an agent. The ledgers' operators are confined to that scope.
async fn is_scope_in_use(scope: &str, ledgers: &[OpenLedger], out: &Out) -> Result<bool> {
    for ledger in ledgers {
        if !ledger.operator.sessions().await?.is_empty() {
            return Ok(true);
        }
    }
    let message = format!("this halt stops nobody so far: no session has the scope `{scope}`; check its spelling");
    out.error(&belay::Error::new(Code::SessionNotFound, message));
    Ok(false)
}

async fn log(scope: &ScopeFlag, flags: &LedgerFlags, out: &Out) -> Result {
    let mut ledgers = Ledgers::open(flags, &scope.reader()?).await?;
    let are_several = ledgers.are_several();
    let mut log = Vec::new();
    for OpenLedger { name, operator, .. } in &ledgers.opened {
        match operator.halt_log().await {
            Ok(orders) => log.extend(orders.into_iter().map(|order| (name.clone(), order))),
            Err(error) => ledgers.failures.push(error),
        }
    }
    log.sort_by_key(|(_, order)| order.at);
    out.either(&as_json(&log), || {
        for (ledger, order) in &log {
            out.line(format_args!("{}  {}{}", order.at, plain(ledger_prefix(ledger, are_several)), plain(order)));
        }
        if log.is_empty() && ledgers.failures.is_empty() {
            out.line("There has been no halt.");
        }
    });
    ledgers.finish("was not read", out)?;
    Ok(Answer::Yes)
}

fn ledger_prefix(ledger: &str, are_several: bool) -> String {
    if are_several { format!("{ledger}: ") } else { String::new() }
}

fn as_json(orders: &[LedgerOrder]) -> Vec<Value> {
    let with_ledger = |(ledger, order): &LedgerOrder| {
        let mut data = json!(order);
        data["ledger"] = ledger.as_str().into();
        data
    };
    orders.iter().map(with_ledger).collect()
}

pub(super) fn describe(halt: &HaltOrder) -> String {
    let flag = |flag: &str, value: &Option<String>| {
        value.as_ref().map_or_else(String::new, |value| format!(" --{flag} {}", quoted(value.as_ref())))
    };
    let flags = flag("principal", &halt.principal) + &flag("scope", &halt.scope);
    format!("{halt} {}; to end that: belay halt --lift{flags}", relative(halt.at))
}
