//! The support desk under test. Each test has a database and a ledger of its own, and judges by the rows.

#![allow(clippy::panic, clippy::unwrap_used)]

#[path = "../database.rs"]
mod database;
#[path = "../mailer.rs"]
mod mailer;
#[path = "../setup.rs"]
mod setup;
#[path = "../story.rs"]
mod story;
#[path = "../tools.rs"]
mod tools;

mod deploys;
mod events;
mod fixture;
mod manners;
mod permits;
mod tenants;
mod typed;
mod undo;

#[tokio::test]
async fn the_story_leaves_only_the_mail() {
    let product = fixture::Product::new().await;
    story::tell(&product.desk, &product.ledger()).await.unwrap();
    assert_eq!(product.changes().await, ["acme mail 1 to ana@example.org: Your refund is on its way."]);
}
