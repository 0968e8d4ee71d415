//! A support product with several tenants, whose agent has typed tools on a SQLite database.
//!
//! Read `tools.rs` for the tools and their contracts, `setup.rs` for the governor, and `story.rs` for their use. The
//! folder `tests` goes on to permits, tenants, events, undo and deploys. Everything is made in a temporary directory.
//!
//! ```sh
//! cargo run --example support_desk
//! cargo test --test support_desk
//! ```

mod database;
mod mailer;
mod setup;
mod story;
mod tools;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let home = tempfile::tempdir()?;
    let desk = database::Desk::create(&home.path().join("desk.db")).await?;
    story::tell(&desk, &home.path().join("belay.db")).await
}
