//! A morning at the desk, with a scripted agent.

use std::path::Path;
use std::sync::Arc;

use belay::permit::Begun;
use belay::redo::Redo;
use belay::search::Query;
use belay::tools::Mutation as _;
use belay::watch::{EventKind, Watch};
use belay::{ApprovalId, Call, CallError, Error, Outcome, Rewind, Session, json};

use crate::database::{Desk, TraceId};
use crate::mailer;
use crate::setup::{self, bot, staff};
use crate::tools::{CloseTicket, IssueRefund, UpdateAddress};

type Failure = Box<dyn std::error::Error>;

pub(crate) async fn tell(desk: &Desk, ledger: &Path) -> Result<(), Failure> {
    let start = desk.dump().await?;
    let governor = setup::governor(desk, ledger).await?.build()?;
    let session = governor.start(bot("acme")?).await?.attach(Arc::new(TraceId("chat-1")));
    let sam = governor.operator(staff("sam", "acme")?);
    let maria = governor.operator(staff("maria", "acme")?);

    println!("1. The model is offered its tools.");
    for tool in session.tools().await? {
        println!("   {}: {}", tool.model_name, tool.summary.unwrap_or_default());
    }

    println!("\n2. For Sam at Acme, it corrects an address and closes the ticket.");
    let moved = ask(&session, UpdateAddress { customer: 1, address: "2 Quay Street".into() }.to_call()?).await?;
    ask(&session, CloseTicket { ticket: 1 }.to_call()?).await?;

    println!("\n3. A refund of 120 euros has to wait. Sam may not approve it, and Maria does.");
    let mut events = maria.watch(Query::new(), None);
    let people = async {
        let approval = next_approval(&mut events).await?;
        if let Err(refusal) = sam.approve(&approval).await {
            println!("   sam: {refusal}");
        }
        maria.approve(&approval).await
    };
    tokio::try_join!(ask(&session, IssueRefund { ticket: 1, cents: 12_000 }.to_call()?), people)?;

    println!("\n4. The product sends the mail itself, under a permit.");
    let mail = Call::new("mail.send", json!({ "to": "ana@example.org", "text": "Your refund is on its way." }));
    let outcome = match session.begin(mail).await? {
        Begun::Answered(outcome) => outcome,
        Begun::Permitted(permit) => {
            let sent = mailer::send(desk, permit.request()).await;
            permit.finish(sent.map_err(CallError::from)).await?
        }
    };
    println!("   mail.send: {outcome}");
    show_changes(desk, &start).await?;

    println!("\n5. Gus works at Globex, and cannot touch any of it.");
    if let Err(refusal) = governor.operator(staff("gus", "globex")?).rewind(session.id(), Rewind::all()).await {
        println!("   gus: {:?}", refusal.code());
    }

    println!("\n6. Maria undoes the address alone, and then thinks better of that.");
    show(maria.rewind(session.id(), Rewind::only([moved])).await?);
    show(maria.redo(session.id(), Redo::last()).await?);

    println!("\n7. In another process, she takes back all that can be.");
    let elsewhere = setup::governor(desk, ledger).await?.build()?;
    show(elsewhere.operator(staff("maria", "acme")?).rewind(session.id(), Rewind::all()).await?);
    show_changes(desk, &start).await
}

/// Makes a call as the agent, and returns its step.
async fn ask(session: &Session, call: Call) -> Result<u64, Error> {
    let outcome = session.govern_and_wait(call.clone()).await?;
    println!("   {} {}: {outcome}", call.tool(), call.args());
    match outcome {
        Outcome::Refused(problem) | Outcome::Failed(problem) | Outcome::Unknown(problem) => Err(problem.into()),
        ran => Ok(ran.step()),
    }
}

pub(crate) async fn next_approval(events: &mut Watch) -> Result<ApprovalId, Error> {
    loop {
        if let EventKind::ApprovalRequested { approval, .. } = events.next().await?.kind {
            return Ok(approval);
        }
    }
}

fn show(report: impl ToString) {
    println!("   {}", report.to_string().replace('\n', "\n   "));
}

async fn show_changes(desk: &Desk, start: &[String]) -> Result<(), Failure> {
    println!("   The rows that are not as at the start:");
    for row in desk.dump().await?.iter().filter(|row| !start.contains(row)) {
        println!("     {row}");
    }
    Ok(())
}
