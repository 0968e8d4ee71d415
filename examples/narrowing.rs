//! A scripted agent is refused, reads why, asks for less and gets its work done with no person.

use std::future::ready;
use std::sync::Mutex;

use belay::{Call, ContractSet, Governor, Outcome, Policy, Principal, Tools, Value, json};

const CONTRACTS: &str = r#"
belay_contract: "0.2"
tool: archive
reversibility: reversible
effects: [{ type: update, resource: ticket, count: $args.ids }]
undo: { tool: unarchive, args: { ids: $args.ids } }
"#;

const POLICY: &str = "caps: [{ match: { resource: ticket }, max_count: 25, over: deny }]";

/// The size of each batch that reached the tool.
static BATCHES: Mutex<Vec<usize>> = Mutex::new(Vec::new());

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let archive = |args: Value| {
        BATCHES.lock().iter_mut().for_each(|batches| batches.extend(args["ids"].as_array().map(Vec::len)));
        ready(Ok("archived"))
    };
    let governor = Governor::builder()
        .contracts(ContractSet::from_yaml(CONTRACTS)?)
        .policy(Policy::from_yaml(POLICY)?)
        .transport(Tools::new().mutation("archive", archive).mutation("unarchive", |_: Value| ready(Ok("restored"))))
        .build()?;
    let session = governor.start(Principal::new("tidy-bot")?).await?;

    let mut tickets: Vec<u32> = (1..=60).collect();
    let mut batch = tickets.len();
    while !tickets.is_empty() {
        batch = batch.min(tickets.len());
        let outcome = session.govern(Call::new("archive", json!({ "ids": tickets[..batch] }))).await?;
        println!("{batch} tickets: {outcome}");
        if let Outcome::Done(_) = outcome {
            tickets.drain(..batch);
            continue;
        }
        // The agent has not seen the policy. It knows only the JSON that a model would be handed.
        let rule = &outcome.to_json()["explanation"]["dimensions"][0];
        let fits = rule["at_most"].as_str().filter(|_| rule["argument"] == "ids").and_then(|most| most.parse().ok());
        batch = fits.filter(|fits| (1..batch).contains(fits)).ok_or("the refusal does not say what would fit")?;
    }
    assert_eq!(*BATCHES.lock()?, [25, 25, 10]);
    Ok(())
}
