//! The same agent and the same rewind on each of the three stores. Only the line that makes the store differs.
//!
//! PostgreSQL is the URL given as an argument, or else `BELAY_TEST_POSTGRES_URL`. The example adds one
//! session to the ledger there.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use belay::{Call, ContractSet, Governor, MemoryStore, Principal, Rewind, Store, Tools, json};
use belay_postgres::PostgresStore;
use belay_sqlite::SqliteStore;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const CONTRACTS: &str = r#"
belay_contract: "0.2"
tool: set_price
reversibility: reversible
effects: [{ type: update, resource: price, count: 1 }]
undo: { tool: set_price, args: { cents: $result.was } }
"#;

#[derive(serde::Deserialize)]
struct Price {
    cents: i64,
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    run("memory", MemoryStore::new()).await?;
    run("SQLite", SqliteStore::open(folder.path().join("belay.db")).await?).await?;
    match std::env::args().nth(1).or_else(|| std::env::var("BELAY_TEST_POSTGRES_URL").ok()) {
        Some(url) => run("PostgreSQL", PostgresStore::connect(url).await?).await?,
        None => println!("PostgreSQL: not run; give its URL as an argument, or in BELAY_TEST_POSTGRES_URL"),
    }
    Ok(())
}

async fn run(name: &str, store: impl Store) -> Result<()> {
    let price = Arc::new(AtomicI64::new(500));
    let shop = Arc::clone(&price);
    let tools = Tools::new().mutation("set_price", move |new: Price| {
        std::future::ready(Ok(json!({ "was": shop.swap(new.cents, SeqCst) })))
    });
    let governor =
        Governor::builder().contracts(ContractSet::from_yaml(CONTRACTS)?).transport(tools).store(store).build()?;

    let session = governor.start(Principal::new("pricing-bot")?).await?;
    for cents in [450, 5] {
        println!("{name}: {}", session.govern(Call::new("set_price", json!({ "cents": cents }))).await?);
    }
    let changed = price.load(SeqCst);
    let report = governor.operator(Principal::new("dana")?).rewind(session.id(), Rewind::all()).await?;
    let (restored, verification) = (price.load(SeqCst), governor.verify().await?);

    println!("{name}: the price went from 500 to {changed} and back to {restored}; the ledger is {verification}");
    if (changed, restored) != (5, 500) || !report.is_fully_rewound() || !verification.is_sound() {
        return Err(format!("on {name}, the session did not run and rewind as it should: {report}").into());
    }
    Ok(())
}
