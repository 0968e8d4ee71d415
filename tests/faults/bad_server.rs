//! A PostgreSQL server that crashes, turns read-only, stays locked or loses the end of a table.

use std::{fs, thread};

use belay::Value;
use sqlx::Connection as _;

use crate::rig::{Order, Process, Server, Site, Step, add, assert_unavailable};

const CLIENTS: usize = 8;
const CRASHES_MIN: usize = 3;
const CRASHES_MAX: usize = 30;

#[test]
#[ignore = "starts a PostgreSQL server"]
fn a_server_that_crashes_under_load_loses_nothing_and_the_same_governors_go_on() {
    let (server, site) = Server::with_site();
    let mut process = site.spawn_impatient();
    (0..CLIENTS).for_each(|client| assert_eq!(process.ask_client(client, &Order::Start)["status"], "ok"));

    let mut answers = Vec::new();
    for crash in 1.. {
        answers.extend(crash_under_load(&server, &mut process, crash));

        let world = site.world.all();
        (0..CLIENTS).for_each(|client| process.send(client, &add("add", &format!("down-{crash}-{client}"))));
        for _ in 0..CLIENTS {
            let (_, answer) = process.receive().unwrap();
            assert_unavailable(&answer, &[]);
            answers.push(answer);
        }
        assert_eq!(site.world.all(), world);

        server.start(&[]);
        (0..CLIENTS).for_each(|client| process.insist(client, &add("add", &format!("up-{crash}-{client}"))));
        if crash >= CRASHES_MIN && answers.iter().any(|answer| answer["status"] == "unknown") {
            break;
        }
        assert!(crash < CRASHES_MAX, "no crash came between an effect and its outcome");
    }

    let evidence = site.audit();
    assert!(evidence.intents().all(Step::is_settled), "an outcome was not recorded once the server was back");
    for answer in answers {
        let ran = answer["status"] != "error";
        assert_eq!(evidence.effects(answer["item"].as_str().unwrap()).len(), usize::from(ran), "{answer}");
    }
}

/// Keeps every client busy until the crash has reached it, and returns all their answers.
fn crash_under_load(server: &Server, process: &mut Process<'_>, crash: usize) -> Vec<Value> {
    let mut calls = (0..).map(|call| add("add", &format!("load-{crash}-{call}")));
    (0..CLIENTS).for_each(|client| process.send(client, &calls.next().unwrap()));
    let (mut answers, mut busy) = (Vec::new(), CLIENTS);
    thread::scope(|scope| {
        while busy > 0 {
            let (client, answer) = process.receive().unwrap();
            if answer["status"] == "done" {
                process.send(client, &calls.next().unwrap())
            } else {
                busy -= 1
            }
            answers.push(answer);
            if answers.len() == 5 * CLIENTS {
                scope.spawn(|| server.stop("immediate"));
            }
        }
    });
    assert!(answers.len() > 5 * CLIENTS, "calls failed before the crash: {answers:#?}");
    answers
}

#[test]
#[ignore = "starts a PostgreSQL server"]
fn a_read_only_server_runs_nothing_and_the_same_governor_goes_on_once_it_takes_writes() {
    let (server, site) = Server::with_site();
    let mut process = site.spawn_impatient();
    process.work(0..2);
    server.stop("fast");
    server.start(&["default_transaction_read_only=on"]);

    assert_unavailable(&site.spawn().ask(Order::Start), &["read-only", "connect to a primary"]);
    // The first call may only find that its connection is gone.
    assert_unavailable(&process.ask(add("add", "first")), &[]);
    assert_unavailable(&process.ask(add("add", "second")), &[]);
    process.expect(Order::Verify, "sound");

    server.stop("fast");
    server.start(&[]);
    process.insist(0, &add("add", "after"));
    assert_eq!(Vec::from_iter(site.audit().world.into_keys()), ["after", "item-0", "item-1"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_stays_locked_runs_nothing_even_once_it_is_free() {
    let mut site = Site::postgres();
    site.ledger += "%20-clock_timeout%3D1s";
    let mut process = site.spawn();
    process.work(0..2);
    let lock = site.run_sql("BEGIN; SET LOCAL lock_timeout = 0; LOCK commits IN EXCLUSIVE MODE").unwrap();
    assert_unavailable(&process.ask(add("add", "locked")), &["lock timeout", "end the transaction"]);
    site.runtime.block_on(lock.close()).unwrap();

    process.insist(0, &add("add", "after"));
    assert_eq!(Vec::from_iter(site.audit().world.into_keys()), ["after", "item-0", "item-1"]);
}

#[test]
#[ignore = "starts a PostgreSQL server"]
fn events_whose_file_was_cut_short_neither_verify_nor_resume() {
    let (server, site) = Server::with_site();
    let session = site.spawn().work(0..12);
    let mut connection = site.run_sql("").unwrap();
    let query = sqlx::query_scalar::<_, String>("SELECT pg_relation_filepath('belay.commits')");
    let file = server.dir().join("data").join(site.runtime.block_on(query.fetch_one(&mut connection)).unwrap());
    server.stop("fast");
    let whole = fs::read(&file).unwrap();

    for length in [whole.len() - 100, 0] {
        fs::write(&file, &whole[..length]).unwrap();
        server.start(&[]);
        let mut process = site.spawn();
        let found = process.ask(Order::Verify);
        assert!(found["status"] == "unsound" || found["status"] == "error", "{found}");
        let refusal = process.expect(Order::Resume(session.clone()), "error");
        assert!(refusal["message"].as_str().unwrap().contains("backup"), "{refusal}");
        server.stop("fast");
    }
    fs::write(&file, whole).unwrap();
    server.start(&[]);
    assert_eq!(site.audit().intents().count(), 12);
}
