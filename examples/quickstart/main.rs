//! A scripted agent works on a real database and a real folder, and a person takes it all back.
//!
//! Everything is made in a temporary directory, and removed at the end.

mod world;

use belay::{Call, ContractSet, Decision, Files, Governor, Outcome, Policy, Principal, Rewind, Session, Value, json};
use belay_sqlite::SqliteStore;
use world::{Result, World};

const POLICY: &str = "caps: [{ match: { effect: delete, resource: 'crm.*' }, max_count: 25, over: pause }]";

#[tokio::main]
async fn main() -> Result<()> {
    let home = tempfile::tempdir()?;
    let world = World::create(home.path()).await?;
    let start = world.contents().await?;
    let governor = Governor::builder()
        .contracts(ContractSet::from_yaml(include_str!("contracts.yaml"))?)
        .policy(Policy::from_yaml(POLICY)?)
        .store(SqliteStore::open(home.path().join("belay.db")).await?)
        .transport(world.tools())
        .transport(Files::new([&world.folder])?)
        .build()?;
    let session = governor.start(Principal::new("tidy-bot")?.on_behalf_of("dana")?).await?;
    let dana = governor.operator(Principal::new("dana")?);
    describe(&world).await?;

    println!("\n1. The agent wants to delete stale customers. That is more than policy allows unseen.");
    let purge = json!({ "before_year": 2023 });
    let Outcome::Pending(pending) = ask(&session, "crm.delete_stale", &purge).await? else {
        return Err("the bulk delete did not pause".into());
    };

    println!("\n2. Dana narrows it to those last seen before 2018, and approves. The agent asks again.");
    dana.decide(&pending.approval, Decision::narrow(json!({ "before_year": 2018 }))).await?;
    let Outcome::Done(_) = ask(&session, "crm.delete_stale", &purge).await? else {
        return Err("the approved delete did not run".into());
    };

    println!("\n3. The agent reaches for a tool that has no contract.");
    let Outcome::Refused(_) = ask(&session, "crm.wipe", &json!({})).await? else {
        return Err("the undeclared tool was not refused".into());
    };

    println!("\n4. It writes its notes over two files by mistake, and then to a new one.");
    for path in ["prices.csv", "logo.bin", "notes.txt"] {
        let Outcome::Done(_) = ask(&session, "files.write", &json!({ "path": path, "text": "Tidied." })).await? else {
            return Err("a write did not run".into());
        };
    }
    describe(&world).await?;

    println!("\n5. Dana rewinds the session.");
    let report = dana.rewind(session.id(), Rewind::all()).await?;
    println!("   {}", report.to_string().replace('\n', "\n   "));
    describe(&world).await?;

    let verification = governor.verify().await?;
    println!("\n6. The ledger is {verification}.");
    if world.contents().await? != start || !report.is_fully_rewound() || !verification.is_sound() {
        return Err("the world is not as it was at the start".into());
    }
    println!("   Every row and every byte is as it was at the start.");
    Ok(())
}

async fn ask(session: &Session, tool: &str, args: &Value) -> Result<Outcome> {
    let outcome = session.govern(Call::new(tool, args.clone())).await?;
    println!("   agent: {tool} {args}");
    match &outcome {
        Outcome::Pending(pending) => println!("   belay: paused: {}", pending.explanation.headline),
        other => println!("   belay: {other}"),
    }
    Ok(outcome)
}

async fn describe(world: &World) -> Result<()> {
    let contents = world.contents().await?;
    let files: Vec<_> = contents.files.iter().map(|(name, bytes)| format!("{name} ({} bytes)", bytes.len())).collect();
    println!("   world: {} customers; {}", contents.customers.len(), files.join(", "));
    Ok(())
}
