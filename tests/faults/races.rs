//! Clients in several processes that want the same thing at the same instant.

use belay::Value;

use crate::rig::{Order, Race, Site, add};

const PROCESSES: usize = 4;
const CLIENTS_EACH: usize = 8;
const ROUNDS: usize = 5;

on_both_databases!(
    one_of_32_clients_decides_an_approval,
    one_of_32_clients_claims_an_idempotency_key,
    one_of_32_clients_gets_the_last_unit_of_a_budget,
    eight_processes_create_one_ledger_at_once,
);

/// Returns the number of the one client that won, having checked what the others were told.
#[track_caller]
fn sole_winner(answers: &[Value], won: impl Fn(&Value) -> bool, lost: impl Fn(&Value) -> bool) -> usize {
    let winners: Vec<_> = (0..answers.len()).filter(|client| won(&answers[*client])).collect();
    assert!(winners.len() == 1 && answers.iter().all(|answer| won(answer) || lost(answer)), "{answers:#?}");
    winners[0]
}

fn one_of_32_clients_decides_an_approval(site: fn() -> Site) {
    let site = site();
    let (mut agent, mut race) = (site.spawn(), Race::new(&site, PROCESSES, CLIENTS_EACH));
    agent.expect(Order::Start, "ok");
    race.prepare(|_| Order::Verify, "sound");
    let mut winners = Vec::new();
    for round in 0..ROUNDS {
        let item = format!("item-{round}");
        let pending = agent.expect(add("add_forever", &item), "pending_approval");
        let approves = |client: usize| (client + round).is_multiple_of(2);
        let answers = race.run(|client| Order::Decide {
            approval: pending["approval_id"].as_str().unwrap().parse().unwrap(),
            by: format!("person-{client}"),
            approve: approves(client),
        });
        let winner = sole_winner(&answers, |won| won["status"] == "ok", |lost| lost["code"] == "approval_decided");
        agent.expect(add("add_forever", &item), if approves(winner) { "done" } else { "refused" });
        assert_eq!(site.world.effects(&item).len(), usize::from(approves(winner)));
        winners.push(format!("person-{winner}"));
    }
    let evidence = site.audit();
    let decisions = evidence.steps.values().flat_map(|step| step.payloads("approval_resolved"));
    assert_eq!(decisions.map(|decision| decision["approved_by"].as_str().unwrap()).collect::<Vec<_>>(), winners);
}

fn one_of_32_clients_claims_an_idempotency_key(site: fn() -> Site) {
    let site = site();
    let mut race = Race::new(&site, PROCESSES, CLIENTS_EACH);
    // In a session each, so that nothing but the key stands between them.
    race.prepare(|_| Order::Start, "ok");
    for round in 0..ROUNDS {
        let item = format!("item-{round}");
        sole_winner(
            &race.run(|_| add("add", &item)),
            |won| won["status"] == "done" && won["replayed"] != true,
            |lost| lost["replayed"] == true || lost["code"] == "idempotency_in_progress",
        );
        race.prepare(|_| add("add", &item), "done");
        assert_eq!(site.world.effects(&item).len(), 1);
    }
    assert_eq!(site.audit().intents().count(), ROUNDS);
}

fn one_of_32_clients_gets_the_last_unit_of_a_budget(site: fn() -> Site) {
    const CLIENTS: usize = PROCESSES * CLIENTS_EACH;
    let quota: fn(usize) -> String = |max| {
        let quota = format!("{{ enabled: true, max_irreversible_actions: {max}, verdict: deny }}");
        format!("defaults: {{ irreversible: allow, quota: {quota} }}")
    };
    let cap: fn(usize) -> String =
        |max| format!("caps: [{{ max_count: {max}, per: identity, window: 1d, over: deny }}]");
    let site = site();
    let mut race = Race::new(&site, PROCESSES, CLIENTS_EACH);
    for (tool, policy) in [("add_forever", quota), ("add", cap)] {
        // All find room, and none may be turned away for having lost a race. That leaves one unit.
        race.prepare(|_| Order::StartUnder(policy(CLIENTS + 1)), "ok");
        let answers = race.run(|client| add(tool, &format!("{tool}-{client}")));
        assert!(answers.iter().all(|answer| answer["status"] == "done"), "{answers:#?}");
        for round in 1..=2 {
            race.prepare(|_| Order::StartUnder(policy(CLIENTS + round)), "ok");
            let item = |client| format!("{tool}-{round}-{client}");
            let answers = race.run(|client| add(tool, &item(client)));
            sole_winner(&answers, |won| won["status"] == "done", |lost| lost["code"] == "policy_denied");
            assert_eq!((0..CLIENTS).map(|client| site.world.effects(&item(client)).len()).sum::<usize>(), 1);
        }
    }
    assert_eq!(site.audit().intents().count(), 2 * (CLIENTS + 2));
}

fn eight_processes_create_one_ledger_at_once(site: fn() -> Site) {
    for _ in 0..ROUNDS {
        let site = site();
        let mut race = Race::new(&site, 8, 1);
        let answers = race.run(|_| Order::Start);
        assert!(answers.iter().all(|answer| answer["status"] == "ok"), "{answers:#?}");
        race.prepare(|client| add("add", &format!("item-{client}")), "done");
        assert_eq!(site.audit().intents().count(), 8);
    }
}
