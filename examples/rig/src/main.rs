//! Belay inside a rig agent, with a scripted model and no network. `glue.rs` is the part to copy.
//!
//! The model asks for two payments at once. One is made, the other waits for a person, and the host stops. A
//! second host resumes the run from before either, and nobody is paid twice. The model then asks for too
//! much, reads the refusal and asks for less. In the end a person takes it all back.
//!
//! ```sh
//! cargo run --manifest-path examples/rig/Cargo.toml
//! ```

mod glue;
mod model;
mod office;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use belay::{Governor, Policy, Principal, Rewind, Session, SessionId};
use belay_sqlite::SqliteStore;
use rig_agent::agent::{AgentRunStep, ModelTurn};
use rig_agent::core::completion::CompletionRequest;
use rig_agent::{AgentBuilder, AgentRun};
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};

use crate::office::Office;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const POLICY: &str = "
caps:
  - { match: { effect: spend }, max_amount: { value: 100, currency: EUR }, over: pause }
  - { match: { resource: letter }, max_count: 5, over: deny }
";

fn main() -> Result<()> {
    let (folder, office) = (tempfile::tempdir()?, Office::new());
    let ledger = folder.path().join("belay.db");
    let (session, saved_run) = host(first_host(&ledger, &office))?;
    host(second_host(&ledger, &office, &session, &saved_run))
}

/// Gives a host a runtime of its own, so that all of its tasks end with it.
fn host<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    Runtime::new()?.block_on(async { timeout(Duration::from_secs(120), work).await? })
}

async fn first_host(ledger: &Path, office: &Office) -> Result<(SessionId, String)> {
    let governor = governor(ledger, office).await?;
    let session = governor.start(Principal::new("office-bot")?).await?;
    let saved_run = first_turn(&session, "Pay the rent and the plumber, and archive the inbox.").await?;

    let dana = governor.operator(Principal::new("dana")?);
    let halfway = async {
        loop {
            let summary = dana.summary(session.id()).await?;
            if (summary.committed, summary.pending_approvals) == (1, 1) {
                return Ok::<_, belay::Error>(());
            }
            sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        answer = run_agent(&session, &saved_run) => return Err(format!("the run did not wait: {answer:?}").into()),
        reached = halfway => reached?,
    }
    // The second call has run while the first still waits, so they were made in parallel.
    assert_eq!(office.books().transfers, [("plumber".into(), 40)]);
    println!("host 1: the plumber is paid and the rent waits; stopping");
    Ok((session.id().clone(), saved_run))
}

async fn second_host(ledger: &Path, office: &Office, session: &SessionId, saved_run: &str) -> Result<()> {
    let governor = governor(ledger, office).await?;
    let session = governor.resume(session, Principal::new("office-bot")?).await?;
    let dana = governor.operator(Principal::new("dana")?);
    let person = async {
        // She decides only once rig has made both calls again.
        while dana.summary(session.id()).await?.steps < 4 {
            sleep(Duration::from_millis(10)).await;
        }
        let [approval] = &dana.approvals().await?[..] else { return Err("expected one approval".into()) };
        assert_eq!(office.books().transfers.len(), 1, "a payment was repeated, or made without approval");
        println!("dana: approving {approval}");
        Ok(dana.approve(&approval.id).await?)
    };
    let (answer, ()) = tokio::try_join!(run_agent(&session, saved_run), person)?;
    println!("model: {answer}");
    assert_eq!(office.books().transfers, [("plumber".into(), 40), ("landlord".into(), 900)]);
    assert_eq!(office.books().balance, 1_060);
    assert_eq!(office.books().inbox, (6..=8).collect());

    let report = dana.rewind(session.id(), Rewind::all()).await?;
    println!("dana: {report}");
    assert!(report.is_fully_rewound());
    assert_eq!(office.books().balance, 2_000);
    assert_eq!(office.books().inbox, (1..=8).collect());

    let verification = governor.verify().await?;
    println!("the ledger is {verification}");
    assert!(verification.is_sound());
    Ok(())
}

async fn governor(ledger: &Path, office: &Office) -> Result<Governor> {
    let builder = Governor::builder()
        .policy(Policy::from_yaml(POLICY)?)
        .store(SqliteStore::open(ledger).await?)
        .transport(office.tools());
    Ok(builder.build()?)
}

/// Runs the agent to its answer. A host that saves no runs would call `prompt` in place of `resume`.
async fn run_agent(session: &Session, saved_run: &str) -> Result<String> {
    let agent = AgentBuilder::new(model::scripted()).dynamic_tools(glue::tools(session).await?).build();
    let run = agent.resume(serde_json::from_str(saved_run)?).tool_concurrency(4);
    Ok(run.add_hook(glue::Keys(format!("{}/run-1", session.id()))).await?.output())
}

/// Asks the model once, and saves the run with its tool calls still to be made. Rig lets a host save a run only
/// where the host drives it.
async fn first_turn(session: &Session, prompt: &str) -> Result<String> {
    let tools: Vec<_> = glue::tools(session).await?.iter().map(|tool| tool.definition()).collect();
    let names: BTreeSet<_> = tools.iter().map(|tool| tool.name.to_string()).collect();
    let mut run = AgentRun::new(prompt).max_turns(4);
    let AgentRunStep::CallModel { prompt, turn, .. } = run.next_step()? else { return Err("no turn is due".into()) };
    run.advertise_tools(turn, tools.clone());
    let response = model::scripted().call(CompletionRequest::new(prompt).tools(tools)).await?;
    run.model_response(ModelTurn::from_response_parts(&response, names.clone(), names))?;
    Ok(serde_json::to_string(&run)?)
}
