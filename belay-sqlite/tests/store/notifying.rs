//! Who is woken by a commit, and how the others find it.

use belay::store::{Commit, Notification, StoreError};
use belay::{ApprovalState, Call, ContractSet, Governor, Outcome, Principal, Store as _, Tools, Value, json};
use futures_util::{FutureExt as _, StreamExt as _};

use crate::fixture::{File, append, commit, id};

const CONTRACTS: &str = "{ belay_contract: '0.2', tool: wire, reversibility: irreversible, effects: [] }";

fn awaited(mut commit: Commit) -> Commit {
    commit.is_awaited = true;
    commit
}

#[tokio::test]
async fn a_clone_hears_of_each_awaited_commit_that_is_written_and_of_no_other() {
    let file = File::new();
    let store = file.open().await;
    let mut heard = store.clone().listen().await.unwrap();

    commit(&store, append("plain", 0, &["{}"])).await.unwrap();
    assert_eq!(commit(&store, awaited(append("late", 5, &["{}"]))).await, Err(StoreError::Conflict));
    commit(&store, awaited(append("awaited", 0, &["{}"]))).await.unwrap();

    assert_eq!(heard.next().now_or_never(), Some(Some(Notification::Commit(id("awaited")))));
    assert_eq!(heard.next().now_or_never(), None);
}

#[tokio::test]
async fn a_wait_ends_on_a_decision_through_a_clone_or_through_another_store() {
    let file = File::new();
    let store = file.open().await;
    let governor = |store| {
        let tools = Tools::new().mutation("wire", |_: Value| async { Ok(()) });
        let contracts = ContractSet::from_yaml(CONTRACTS).unwrap();
        Governor::builder().contracts(contracts).transport(tools).store(store).build().unwrap()
    };
    let agents = governor(store.clone());
    for (other, is_heard) in [(store.clone(), true), (file.open().await, false)] {
        let session = agents.start(Principal::new("bot").unwrap()).await.unwrap();
        let Outcome::Pending(pending) = session.govern(Call::new("wire", json!({}))).await.unwrap() else { panic!() };
        let mut heard = store.listen().await.unwrap();
        let operator = governor(other).operator(Principal::new("dana").unwrap());

        let (state, approved) = tokio::join!(session.wait(&pending.approval), operator.approve(&pending.approval));
        assert_eq!((state, approved), (Ok(ApprovalState::Approved), Ok(())));
        let expected = is_heard.then(|| Notification::Commit(session.id().clone()));
        assert_eq!(heard.next().now_or_never().flatten(), expected);
    }
}
