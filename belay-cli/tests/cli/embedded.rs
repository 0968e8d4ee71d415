//! The commands on a ledger that a program with the library writes to: scopes, permits and deploys.

use belay::permit::{Begun, Permit};
use belay::{Call, CallError, ContractSet, Governor, Outcome, Policy, Principal, Session};
use belay_sqlite::SqliteStore;
use serde_json::json;

use crate::fixture::Desk;

const MAIL: &str = r#"
belay_contract: "0.2"
tool: mail
reversibility: irreversible
effects: [{ type: send, resource: mail, recipients: 1 }]
"#;

fn policy(verdict: &str) -> Policy {
    Policy::from_yaml(&format!("defaults: {{ irreversible: {verdict} }}")).unwrap()
}

async fn governor(desk: &Desk, contract: &str, verdict: &str) -> Governor {
    let store = SqliteStore::open(desk.path("belay.db")).await.unwrap();
    let contracts = ContractSet::from_yaml(contract).unwrap();
    Governor::builder().contracts(contracts).policy(policy(verdict)).external_tool("mail").store(store).build().unwrap()
}

fn agent(scope: &str) -> Principal {
    Principal::new("bot").unwrap().in_scope(scope).unwrap()
}

async fn begin(session: &Session, to: &str) -> Result<Permit, Outcome> {
    match session.begin(Call::new("mail", json!({ "to": to }))).await.unwrap() {
        Begun::Permitted(permit) => Ok(permit),
        Begun::Answered(outcome) => Err(outcome),
    }
}

async fn send(session: &Session, to: &str) {
    let outcome = begin(session, to).await.unwrap().finish(Ok::<_, CallError>("sent")).await.unwrap();
    assert!(matches!(outcome, Outcome::Done(_)), "{outcome}");
}

#[tokio::test]
async fn listings_show_a_scope_and_can_be_narrowed_to_it() {
    let desk = Desk::bare();
    let governor = governor(&desk, MAIL, "pause").await;
    let north = governor.start(agent("north")).await.unwrap();
    let south = governor.start(agent("south")).await.unwrap();
    for session in [&north, &south] {
        assert!(begin(session, "ana").await.is_err());
    }
    for listing in ["sessions", "log", "approvals list"] {
        let all = desk.belay(listing).expect(0).out;
        assert!(all.contains("scope north") && all.contains("scope south"), "{all}");
        let narrowed = desk.belay(&format!("{listing} --scope north --json")).expect(0).json();
        let scopes: Vec<_> = narrowed.as_array().unwrap().iter().map(|item| &item["scope"]).collect();
        assert_eq!(scopes, ["north"], "{listing}");
        assert_eq!(desk.belay(&format!("{listing} --scope nort --json")).expect(0).json(), json!([]), "{listing}");
    }
    assert!(desk.belay(&format!("show {}", south.id())).expect(0).out.contains("by bot, in scope south, started"));
}

#[tokio::test]
async fn a_halt_of_a_scope_stops_that_scope_alone_and_says_how_to_lift_it() {
    let desk = Desk::bare();
    let governor = governor(&desk, MAIL, "allow").await;
    let north = governor.start(agent("north")).await.unwrap();
    let south = governor.start(agent("south")).await.unwrap();
    let halted = desk.belay("halt --scope north").expect(0);
    assert!(begin(&north, "ana").await.is_err());
    send(&south, "ana").await;
    desk.belay("halt --lift").expect(1);
    desk.belay(halted.suggested("halt --lift")).expect(0);
    send(&north, "ana").await;
    assert!(desk.belay("halt --scope nort").expect(1).err.contains("stops nobody"));
}

#[tokio::test]
async fn an_open_permit_is_shown_as_running_and_is_not_for_a_person_to_resolve() {
    let desk = Desk::wrapped();
    let session = governor(&desk, MAIL, "allow").await.start(agent("north")).await.unwrap();
    let permit = begin(&session, "ana").await.unwrap();
    assert!(desk.belay("show last").expect(0).out.contains("1  running      mail"));
    let listed = desk.belay("sessions").expect(0).out;
    assert!(listed.contains("1 open permit") && !listed.contains("no known outcome"), "{listed}");
    assert_eq!(desk.belay("sessions --attention --json").expect(0).json(), json!([]));
    let left = desk.belay("resolve last").expect(1).out;
    assert!(left.contains("Step 1 has an open permit") && !left.contains("--applied"), "{left}");
    desk.belay("resolve last 1 --not-applied").expect(2);

    assert!(matches!(permit.finish(Ok::<_, CallError>("sent")).await.unwrap(), Outcome::Done(_)));
    desk.belay("resolve last").expect(0);
}

#[tokio::test]
async fn show_says_where_the_policy_and_the_contracts_changed() {
    let desk = Desk::bare();
    let old = governor(&desk, MAIL, "allow").await;
    let session = old.start(agent("north")).await.unwrap();
    send(&session, "ana").await;
    old.set_policy(policy("pause")).await.unwrap();
    assert!(begin(&session, "ben").await.is_err());
    let approval = desk.belay("approvals list --json").expect(0).json()[0]["id"].take();
    let new = governor(&desk, &MAIL.replace("recipients: 1", "recipients: 2"), "pause").await;
    new.upgrade(session.id(), agent("north")).await.unwrap().close().await.unwrap();

    insta::assert_snapshot!(desk.belay("show last").expect(0).steady(), @r#"
    Session ID, by bot, in scope north

        1  no undo      mail to="ana"
           `mail` is irreversible
        -  the policy was replaced
        2  paused       mail to="ben"
           approval ID: `mail` is irreversible
        -  the contracts were upgraded, with new terms for mail
        -  the session was closed

    2 calls, 1 change, 0 undone.
    "#);
    let refused = desk.belay(&format!("approvals approve {} --json", approval.as_str().unwrap())).expect(1);
    assert_eq!(refused.error_code(), "contract_drift");
}
