//! The things that grow. Each case prepares a store, measures one piece of work, and checks that it was done.

use std::fs;

use belay::{ApprovalId, Call, Class, Outcome, Rewind, Session, Value, json};

use crate::Result;
use crate::meter::{Cost, measure};
use crate::rig::{Rig, agent, call, keyed, run, run_all, set};

/// Each case's name and usual size. Ten times the usual number of approvals is a session's limit.
pub(crate) const CASES: [(&str, usize, Case); 16] = [
    ("steps: make", 1_000, Case::Steps),
    ("steps: resume", 1_000, Case::Resume),
    ("sessions: start", 1_000, Case::Start),
    ("sessions: unfinished, old", 1_000, Case::Unfinished { hours_old: 2 }),
    ("sessions: unfinished, new", 1_000, Case::Unfinished { hours_old: 0 }),
    ("sessions: list", 1_000, Case::List),
    ("sessions: verify", 1_000, Case::Verify),
    ("approvals: ask", 100, Case::Ask),
    ("approvals: list", 100, Case::Pending),
    ("approvals: give and use", 100, Case::Approve),
    ("keys: claim and repeat", 1_000, Case::Keys),
    ("argument: bytes of text", 1 << 20, Case::Text),
    ("argument: rows", 10_000, Case::Rows),
    ("rewind: dry run", 1_000, Case::Rewind { dry_run: true }),
    ("rewind: steps", 1_000, Case::Rewind { dry_run: false }),
    ("files: snapshot, restore", 1_000, Case::Files),
];

#[derive(Clone, Copy)]
pub(crate) enum Case {
    Steps,
    Resume,
    Start,
    Unfinished { hours_old: i64 },
    List,
    Verify,
    Ask,
    Pending,
    Approve,
    Keys,
    Text,
    Rows,
    Rewind { dry_run: bool },
    Files,
}

impl Case {
    pub(crate) async fn run(self, rig: &Rig, size: usize) -> Result<Cost> {
        let (session, operator) = (rig.start().await?, rig.operator()?);
        // The tools are listed outside the measure.
        session.tools().await?;
        let steps = || run_all(&session, (0..size).map(set));
        let with = |more: Value| {
            Call::new("set", Value::from_iter([("key", "k".into()), ("value", 1.into()), ("more", more)]))
        };
        match self {
            Self::Steps => measure(steps()).await,
            Self::Resume => {
                steps().await?;
                let id = session.id().clone();
                // With its last handle goes all that the governor knows of the session.
                drop(session);
                measure(async { run(&rig.governor.resume(&id, agent()?).await?, set(size)).await }).await
            }
            Self::Start => measure(start(rig, size)).await,
            Self::Unfinished { hours_old } => {
                start(rig, size).await?;
                rig.pass_hours(hours_old);
                ask(&session, 1).await?;
                measure(async { expect(1, rig.governor.unfinished(&agent()?).await?.len()) }).await
            }
            Self::List => {
                start(rig, size).await?;
                measure(async { expect(size + 1, operator.sessions().await?.len()) }).await
            }
            Self::Verify => {
                start(rig, size).await?;
                measure(async { expect(size + 1, rig.governor.verify().await?.sessions as usize) }).await
            }
            Self::Ask => measure(async { ask(&session, size).await.map(drop) }).await,
            Self::Pending => {
                ask(&session, size).await?;
                measure(async { expect(size, operator.approvals().await?.len()) }).await
            }
            Self::Approve => {
                let approvals = ask(&session, size).await?;
                measure(async {
                    for (number, approval) in approvals.iter().enumerate() {
                        operator.approve(approval).await?;
                        run(&session, call("mail", number)).await?;
                    }
                    Ok(())
                })
                .await
            }
            Self::Keys => {
                let cost = measure(run_all(&session, (0..size).chain(0..size).map(keyed))).await?;
                expect(size, operator.summary(session.id()).await?.committed as usize).map(|()| cost)
            }
            Self::Text => measure(run(&session, with("x".repeat(size).into()))).await,
            Self::Rows => {
                let rows = (0..size).map(|id| json!({ "id": id, "name": format!("row {id}") }));
                measure(run(&session, with(rows.collect()))).await
            }
            Self::Rewind { dry_run } => {
                steps().await?;
                let rewind = if dry_run { Rewind::all().dry_run() } else { Rewind::all() };
                measure(async {
                    let report = operator.rewind(session.id(), rewind).await?;
                    let class = if dry_run { Class::WouldCompensate } else { Class::Compensated };
                    expect(size, report.steps.iter().filter(|step| step.class == class).count())
                })
                .await
            }
            Self::Files => {
                let tree = rig.folder().join("tree");
                fs::create_dir(&tree)?;
                (0..size).try_for_each(|n| fs::write(tree.join(format!("{n}.txt")), format!("{n:>256}")))?;
                measure(async {
                    run(&session, Call::new("clear", json!({ "path": tree }))).await?;
                    expect(1, operator.rewind(session.id(), Rewind::all()).await?.steps.len())?;
                    expect(size, fs::read_dir(&tree)?.count())
                })
                .await
            }
        }
    }
}

async fn start(rig: &Rig, sessions: usize) -> Result<()> {
    for _ in 0..sessions {
        rig.start().await?;
    }
    Ok(())
}

async fn ask(session: &Session, count: usize) -> Result<Vec<ApprovalId>> {
    let mut approvals = Vec::new();
    for number in 0..count {
        match session.govern(call("mail", number)).await? {
            Outcome::Pending(pending) => approvals.push(pending.approval),
            other => return Err(format!("a call did not pause: {other}").into()),
        }
    }
    Ok(approvals)
}

fn expect(wanted: usize, found: usize) -> Result<()> {
    if found == wanted { Ok(()) } else { Err(format!("a case found {found} where it should find {wanted}").into()) }
}
