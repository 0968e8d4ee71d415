//! Proves contracts on a shelf of notes in this process, with a switch for each way to go wrong.

#![cfg(test)]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use belay::{CallError, ContractSet, Reply, Request, Source, ToolInfo, Transport, Value, async_trait, json};
use belay_guard::Assessment;
use belay_guard::prove::{Proof, Prover, Scratch, Verdict};
use tokio::time::Instant;

/// Each of these is a contract without its first line, as the inside of a YAML mapping.
const PUT: &str = "tool: put, capture: { as: old, tool: get, args: { name: $args.name } },
    undo: { tool: put, args: { name: $args.name, text: $state.old.text } }";
const DROP: &str = "tool: drop, capture: { as: old, tool: get, args: { name: $args.name } },
    undo: { tool: put, args: { name: $args.name, text: $state.old.text } }";
/// `add` leaves a note that exists, so this undo can delete what was there before.
const NAIVE_ADD: &str = "tool: add, undo: { tool: drop, args: { name: $args.name } }";

const PUT_A: &str = "{ tool: put, args: { name: a, text: new } }";
const PUT_B: &str = "{ tool: put, args: { name: b, text: new } }";
const DROP_A: &str = "{ tool: drop, args: { name: a } }";
const ADD_A: &str = "{ tool: add, args: { name: a, text: added } }";
const ADD_B: &str = "{ tool: add, args: { name: b, text: added } }";

#[derive(Default)]
struct State {
    notes: BTreeMap<String, Value>,
    /// Every mutation that arrived, in any life of the shelf.
    calls: Vec<String>,
    lives: usize,
    reads: usize,
}

#[derive(Clone)]
struct Shelf {
    state: Arc<Mutex<State>>,
    quirk: &'static str,
    born: Instant,
}

#[async_trait]
impl Transport for Shelf {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        let names = ["all", "get", "put", "add", "drop"];
        Ok(names.map(|name| ToolInfo::new(name).read_only(["all", "get"].contains(&name))).into())
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let (tool, name, text) =
            (request.tool(), request.args()["name"].as_str().unwrap_or(""), &request.args()["text"]);
        match (self.quirk, tool) {
            ("drop hangs", "drop") => std::future::pending().await,
            ("drop dies", "drop") => return Err(CallError::lost("the pipe broke")),
            ("drop is busy", "drop") => {
                return Err(CallError::rejected("busy").with_code(belay::Code::UpstreamRateLimited));
            }
            ("drop panics", "drop") => panic!("as the test asked"),
            ("drop refuses", "drop") => return Err(CallError::rejected("not with key s3cr3t-value")),
            ("slow clock", _) => tokio::time::sleep(Duration::from_millis(70)).await,
            _ => {}
        }
        let state = &mut *self.state.lock().unwrap();
        if !["all", "get"].contains(&tool) {
            state.calls.push(format!("{tool} {name}"));
        }
        state.reads += 1;
        let mut result = json!({});
        match tool {
            "all" => result["notes"] = json!(state.notes),
            "get" => result["text"] = state.notes.get(name).cloned().unwrap_or_default(),
            "add" => drop(state.notes.entry(name.into()).or_insert(text.clone())),
            "drop" if self.quirk == "drop is lazy at first" && state.lives == 1 => {}
            _ if text.is_null() => drop(state.notes.remove(name)),
            _ => drop(state.notes.insert(name.into(), text.clone())),
        }
        match (self.quirk, tool) {
            ("counter", "all") | ("get counts", "get") => result["reads"] = state.reads.into(),
            ("slow clock", "all") => result["time"] = self.born.elapsed().as_secs().into(),
            ("get writes", "get") => drop(state.notes.insert("seen".into(), name.into())),
            _ => {}
        }
        Ok(result.into())
    }
}

fn contracts(bodies: &[&str]) -> ContractSet {
    let contract = |body: &&str| {
        let usual = "reversibility: reversible, effects: [{ type: update, resource: note, count: 1 }],";
        let usual = if body.contains("reversibility") { "" } else { usual };
        format!("- {{ belay_contract: '0.2', {usual} {body} }}\n")
    };
    ContractSet::from_yaml(&bodies.iter().map(contract).collect::<String>()).unwrap()
}

fn prover(bodies: &[&str], scene: &str) -> Result<Prover, belay::Error> {
    Prover::new(contracts(bodies), [Source::new("samples.yaml", format!("belay_samples: 0.1\n{scene}").as_bytes())])
}

fn scene(samples: &[&str]) -> String {
    format!("reads: [{{ tool: all }}]\nsamples: [{}]", samples.join(", "))
}

/// The shelf starts each life with the note `a`, unless it "keeps" its notes.
async fn run(prover: Prover, quirk: &'static str) -> (Proof, State) {
    let shelf = Shelf { state: Arc::default(), quirk, born: Instant::now() };
    let mut lab = |_: &Scratch| {
        let state = &mut *shelf.state.lock().unwrap();
        state.lives += 1;
        if state.lives == 1 || !["keeps", "slow clock"].contains(&quirk) {
            state.notes = [("a".into(), "old".into())].into();
        }
        shelf.clone()
    };
    let proof = prover.run(&mut lab).await;
    (proof, std::mem::take(&mut *shelf.state.lock().unwrap()))
}

async fn prove(bodies: &[&str], samples: &[&str], quirk: &'static str) -> (Proof, State) {
    run(prover(bodies, &scene(samples)).unwrap(), quirk).await
}

#[track_caller]
fn judged(proof: &Proof, tool: &str, verdict: Verdict, words: &str) -> Value {
    let judged = proof.contracts().iter().find(|judged| judged.tool() == tool).unwrap();
    assert!(judged.verdict() == verdict && judged.to_string().contains(words), "{judged:#?}");
    json!(judged)
}

fn sequence(judged: &Value) -> Vec<u64> {
    judged["sequence"].as_array().unwrap().iter().map(|call| call["sample"].as_u64().unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn sound_contracts_are_proven_alone_twice_and_in_every_order_on_one_server() {
    // In a task, as a host may run it.
    let (proof, state) = tokio::spawn(prove(&[PUT, DROP], &[PUT_B, DROP_A], "")).await.unwrap();
    assert_eq!(proof.assessment(), Assessment::Pass);
    judged(&proof, "put", Verdict::Proven, "4 of 5 calls");
    let short = "put b, put b, drop a, put a, put b, put b, put b, put b, drop a, drop a, put a, put a";
    assert_eq!(state.calls[..12].join(", "), short);
    let mut orders: Vec<_> = state.calls[12..].chunks(4).map(|order| order.join(", ")).collect();
    orders.sort();
    assert_eq!(orders, ["drop a, put b, put b, put a", "put b, drop a, put a, put b"]);
    assert_eq!((state.lives, json!(state.notes)), (1, json!({ "a": "old" })));
}

#[tokio::test(start_paused = true)]
async fn a_seed_repeats_its_orders_and_another_has_others() {
    let scene = scene(&[PUT_A, PUT_B, DROP_A, "{ tool: drop, args: { name: b } }"]);
    let calls = async |seed| run(prover(&[PUT, DROP], &scene).unwrap().seed(seed), "").await.1.calls;
    assert_eq!(calls(1).await, calls(1).await);
    assert_ne!(calls(1).await, calls(2).await);
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_only_a_second_call_spoils_is_refuted_although_the_rewind_reports_success() {
    let (proof, _) = prove(&[NAIVE_ADD, PUT], &[PUT_A, ADD_B], "").await;
    assert_eq!(proof.assessment(), Assessment::Fail);
    let add = judged(&proof, "add", Verdict::Refuted, "read 1, all: $.notes.b lost \"added\"");
    assert_eq!((sequence(&add), &add["failed_call"], &add["rewind_said"]), (vec![2, 2], &json!(2), &Value::Null));
    judged(&proof, "put", Verdict::Proven, "");
}

#[tokio::test(start_paused = true)]
async fn a_fault_that_needs_another_call_shrinks_to_the_two_and_blames_only_its_own_contract() {
    // It is right for the notes that `add` makes, and for no others.
    let add = "tool: add, capture: { as: old, tool: get, args: { name: $args.name } },
        undo: { when: $state.old.text != 'added', tool: drop, args: { name: $args.name } }";
    let scene = scene(&[PUT_A, ADD_B, DROP_A, PUT_B, "{ tool: put, args: { name: c, text: c } }"]);
    for seed in 0..5 {
        let (proof, _) = run(prover(&[add, PUT, DROP], &scene).unwrap().seed(seed).orders(12), "").await;
        let add = judged(&proof, "add", Verdict::Refuted, "smallest sequence");
        assert_eq!(sequence(&add), [4, 2], "seed {seed}");
        assert!(add["rewind_said"].as_str().unwrap().starts_with("failed"), "{add}");
        judged(&proof, "put", Verdict::Proven, "");
        judged(&proof, "drop", Verdict::Proven, "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_keeps_the_damage_gets_a_new_baseline() {
    let (proof, state) = prove(&[NAIVE_ADD, PUT], &[ADD_A, PUT_B], "keeps").await;
    judged(&proof, "add", Verdict::Refuted, "seen once");
    judged(&proof, "put", Verdict::Proven, "");
    assert!(state.notes.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_a_fresh_server_does_not_repeat_is_no_refutation_and_no_proof() {
    let (proof, _) = prove(&[NAIVE_ADD], &[ADD_B], "drop is lazy at first").await;
    judged(&proof, "add", Verdict::Untested, "failed once");
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_is_refused_refutes_and_one_that_gets_no_answer_does_not() {
    let (proof, _) = prove(&[NAIVE_ADD], &[ADD_B], "drop refuses").await;
    judged(&proof, "add", Verdict::Refuted, "$.notes.b gained");
    let hasty = format!("{NAIVE_ADD}, timeout_ms: 100");
    for (add, quirk, words) in [
        (NAIVE_ADD, "drop hangs", "silent for 30s"),
        (&hasty, "drop hangs", ""),
        (NAIVE_ADD, "drop dies", "the pipe broke"),
        (NAIVE_ADD, "drop is busy", "busy"),
        (NAIVE_ADD, "drop panics", "panicked"),
    ] {
        let (proof, state) = prove(&[add, PUT], &[ADD_B, PUT_B], quirk).await;
        judged(&proof, "add", Verdict::Untested, words);
        judged(&proof, "put", Verdict::Proven, "");
        assert_eq!((proof.assessment(), state.lives), (Assessment::Inconclusive, 2), "{quirk}");
    }
}

#[tokio::test(start_paused = true)]
async fn reads_that_change_by_themselves_decide_nothing_until_that_part_is_left_out() {
    let (proof, state) = prove(&[PUT], &[PUT_A], "counter").await;
    judged(&proof, "put", Verdict::Untested, "$.reads was");
    assert!(state.calls.is_empty());
    let (proof, _) = prove(&[PUT], &[PUT_A, PUT_B], "slow clock").await;
    judged(&proof, "put", Verdict::Untested, "$.time was");
    for filter in ["ignore: [reads]", "only: notes"] {
        let scene = format!("reads: [{{ tool: all, {filter} }}]\nsamples: [{PUT_A}]");
        assert_eq!(run(prover(&[PUT], &scene).unwrap(), "counter").await.0.assessment(), Assessment::Pass);
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_not_seen_is_untested_with_the_reason() {
    let never = format!(
        "{PUT}, reversibility: conditional, effects: [{{ type: update, resource: note }}], conditions: [$args.name == 'z']"
    );
    let no_id = "tool: put, undo: { tool: drop, args: { name: $result.id } }";
    let fussy = "tool: put, capture: { as: old, tool: get, args: { name: $args.name }, compare: $snapshot.reads },
        undo: { tool: put, args: { name: $args.name, text: $state.old.text } }";
    let same = "{ tool: put, args: { name: a, text: old } }";
    let blind = format!("reads: [{{ tool: all }}, {{ tool: all, only: nots }}]\nsamples: [{PUT_A}]");
    for (put, scene, quirk, words) in [
        (PUT, scene(&[same]), "", "no sample changed"),
        (PUT, scene(&[DROP_A]), "", "it has no sample"),
        (&never, scene(&[PUT_A]), "", "Belay paused it"),
        (no_id, scene(&[PUT_A]), "", "could not undo"),
        (fussy, scene(&[same]), "get counts", "the reads came back, but the rewind said `conflict"),
        (PUT, blind, "", "read 2, `all`, never showed anything"),
        (PUT, scene(&[PUT_A]).replace("all", "list"), "", "no such tool"),
        (PUT, scene(&[PUT_A]) + &format!("\nsetup: [{DROP_A}]"), "drop refuses", "set-up call 1, `drop`, failed"),
        (PUT, scene(&[PUT_A]) + "\nprepare: echo no disk >&2; false", "", "`prepare` failed"),
    ] {
        let (proof, _) = run(prover(&[put, DROP], &scene).unwrap().timeout(Duration::MAX), quirk).await;
        judged(&proof, "put", Verdict::Untested, words);
        assert_eq!(proof.assessment().exit_code(), 2, "{words}");
    }
    judged(&prove(&[DROP], &[DROP_A], "drop refuses").await.0, "drop", Verdict::Untested, "it failed");
}

#[tokio::test(start_paused = true)]
async fn a_read_must_change_nothing_and_an_irreversible_call_is_never_made() {
    let get = "tool: get, reversibility: irreversible, effects: [{ type: read, resource: note }]";
    let drop = "tool: drop, reversibility: irreversible, effects: [{ type: delete, resource: note }]";
    let samples = ["{ tool: get, args: { name: a } }", DROP_A, PUT_B];
    let (proof, state) = prove(&[get, drop, PUT], &samples, "").await;
    judged(&proof, "get", Verdict::Proven, "");
    judged(&proof, "drop", Verdict::Untested, "irreversible");
    assert_eq!(proof.assessment(), Assessment::Pass);
    assert!(state.calls.iter().all(|call| call == "put b"));
    // Reads that were never seen to change may be blind.
    judged(&prove(&[get], &samples[..1], "").await.0, "get", Verdict::Untested, "no sample changed");
    judged(&prove(&[get], &samples[..1], "get writes").await.0, "get", Verdict::Refuted, "declared a read");
    assert_eq!(prove(&[drop], &[DROP_A], "").await.0.assessment(), Assessment::NotTested);
}

#[tokio::test(start_paused = true)]
async fn contracts_with_confirmation_keys_and_versions_are_proven_too() {
    for more in ["confirm: true", "idempotency_key: $args.name", "version: 1.0.0", "redact: [$args.text]"] {
        let (proof, _) = prove(&[&format!("{PUT}, {more}")], &[PUT_A], "").await;
        assert_eq!(proof.assessment(), Assessment::Pass, "{proof:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_secret_reaches_a_report() {
    let add = ADD_B.replace("added", "s3cr3t-value");
    let redacting = prover(&[&format!("{NAIVE_ADD}, redact: [$args.text]")], &scene(&[&add])).unwrap();
    let told = || prover(&[NAIVE_ADD], &scene(&[&add])).unwrap().secrets(["s3cr3t-value".to_owned()]);
    for (prover, quirk) in [(redacting, ""), (told(), ""), (told(), "drop refuses")] {
        let ((proof, _), output) = (run(prover, quirk).await, tempfile::tempdir().unwrap());
        judged(&proof, "add", Verdict::Refuted, "");
        let saved =
            proof.save(output.path(), "https://me:s3cr3t@example.org/s3cr3t", "contracts.yaml".as_ref()).unwrap();
        assert_eq!(saved.files.len(), 4);
        for text in saved.files.iter().map(|file| std::fs::read_to_string(file).unwrap()).chain([format!("{proof:?}")])
        {
            assert!(text.contains("add") && !text.contains("s3cr3t"), "{text}");
        }
    }
}

#[test]
fn a_broken_samples_file_gives_the_line_and_the_remedy() {
    for (scene, said) in [
        ("reads: [{ tool: all }]\nsample: []", "samples.yaml:3: sample: there is no such key; did you mean `samples`?"),
        ("reads: []\nsamples: [{ tool: put }]", "samples.yaml:2: reads: there are 0;"),
        ("reads: [{ tool: all }]\nsamples:\n- tool: put\n- tool: pot", ":5: samples[1].tool: `pot` has no contract"),
        ("reads: [{ tool: put }]\nsamples: [{ tool: put }]", ":2: reads[0].tool: `put` changes things"),
        ("reads: [{ tool: all, mask: ['('] }]\nsamples: [{ tool: put }]", ":2: reads[0].mask[0]: this is no regular"),
        ("reads: [{ tool: all, ignore: [$] }]\nsamples: [{ tool: put }]", "leaves nothing of the read"),
        ("reads: [{ tool: all }]\nsamples: [{ tool: put, args: { name: {scratch} } }]", "put it in quotes"),
        ("reads: [[all]]\nsamples: [{ tool: put }]", "expected `key: value` pairs"),
    ] {
        let error = prover(&[PUT], scene).unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
    }
    assert!(Prover::new(contracts(&[PUT]), [Source::new("empty.yaml", b"# nothing\n")]).is_err());
}
