//! `belay inspect`

use belay::{Operator, RecordedCall, RequestId};

use crate::flags::LedgerFlags;
use crate::output::{DIM, Out, Styled, plain, relative};
use crate::result::{Answer, Result, invalid};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The id that the call was made under
    request_id: RequestId,
    #[command(flatten)]
    ledger: LedgerFlags,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let found = find(&args.ledger.reader().await?, &args.request_id).await?;
    out.either(&found, || {
        for recorded in &found {
            describe(recorded, out);
        }
    });
    Ok(Answer::Yes)
}

pub(super) async fn find(operator: &Operator, id: &RequestId) -> Result<Vec<RecordedCall>> {
    let found = operator.inspect(id).await?;
    if found.is_empty() {
        return Err(invalid(format!("no call in this ledger has the request id {id}; check the id and the ledger")));
    }
    Ok(found)
}

fn describe(recorded: &RecordedCall, out: &Out) {
    let RecordedCall { call, session, version, .. } = recorded;
    let list = |items: &[String]| (!items.is_empty()).then(|| items.join(" "));
    let tool = match version {
        Some(version) => format!("{}@{version}", call.tool),
        None => call.tool.to_string(),
    };
    let status = match call.code {
        Some(code) => format!("{}: {code}", call.status),
        None => call.status.to_string(),
    };
    let fields = [
        ("tool", Some(tool)),
        ("status", Some(status)),
        ("detail", call.detail.clone()),
        ("session", Some(if call.step == 0 { session.to_string() } else { format!("{session}, step {}", call.step) })),
        ("by", Some(format!("{}, {}", recorded.principal, relative(call.at)))),
        ("roles", list(&recorded.roles)),
        ("scopes", list(&recorded.scopes)),
        ("access", recorded.access_rule.as_deref().map(Into::into)),
        ("approval", call.approval.as_ref().map(ToString::to_string)),
        ("plan", recorded.plan.as_ref().map(ToString::to_string)),
        ("replays", recorded.replay_of.as_ref().map(ToString::to_string)),
        ("digest", recorded.result_digest.map(|digest| digest.to_string())),
    ];
    for (name, text) in fields {
        if let Some(text) = text {
            out.line(format_args!("{:<10}{}", Styled(DIM, name), plain(text)));
        }
    }
    out.line(Styled(DIM, "arguments"));
    out.pretty("  ", &recorded.exact_args);
    out.line("");
}
