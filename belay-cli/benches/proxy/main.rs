//! What a call through `belay run` on SQLite costs beside a direct call to the same server, and the proxy's memory.
//! A mutation is also timed with ten servers behind the proxy, and as a direct call between two bare commits.
//!
//! The sides take turns, so that both see the same noise. The medians are written to `target/bench/proxy.json`.
//! `BELAY_BENCH_SERVER` names another server that behaves like `server.py`, and `BELAY_BENCH_PROXY` another
//! way to run `belay`, such as under a profiler. Both are split at white space, and run in a scratch folder.

mod client;
mod floor;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use belay_fixtures::resident;
use client::Client;
use floor::Floor;
use serde_json::json;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ROUNDS: usize = 41;
const CALLS: usize = if cfg!(debug_assertions) { 5 } else { 50 };
const STARTS: usize = 11;
const SERVERS: usize = 10;

const CONTRACTS: &str = r#"
- belay_contract: "0.2"
  tool: kv_set
  reversibility: reversible
  input_schema: { type: object, required: [key, value], properties: { key: { type: string } } }
  effects: [{ type: update, resource: kv.key, count: 1 }]
  undo: { tool: kv_set, args: { key: $result.key, value: 0 } }
- belay_contract: "0.2"
  tool: kv_get
  reversibility: irreversible
  effects: [{ type: read, resource: kv.key, count: 1 }]
"#;
const POLICY: &str = "caps: [{ match: { effect: update }, max_count: 1000000000, per: session, over: deny }]";

fn main() -> Result<()> {
    // Beside the build and not in the system's temporary directory, which may be memory.
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("bench");
    fs::create_dir_all(&out)?;
    let folder = tempfile::tempdir_in(&out)?;
    for (name, text) in [
        ("server.py", include_str!("server.py")),
        ("state.json", r#"{"kv": {}}"#),
        ("contracts.yaml", CONTRACTS),
        ("policy.yaml", POLICY),
    ] {
        fs::write(folder.path().join(name), text)?;
    }
    let mut server = words("BELAY_BENCH_SERVER", &["python3", "server.py"]);
    server.push(".".into());
    let belay = words("BELAY_BENCH_PROXY", &[env!("CARGO_BIN_EXE_belay")]);
    let command = |words: &[String], more: &[&str]| {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(more).current_dir(&folder);
        command
    };
    let wrap = |flags: &[&str]| -> Result<()> {
        let mut wrap = command(&belay, &["wrap", "--contracts", "contracts.yaml", "--policy", "policy.yaml"]);
        let wrapped = wrap.args(flags).arg("--").args(&server).output()?;
        if !wrapped.status.success() {
            return Err(format!("`belay wrap` failed: {}", String::from_utf8_lossy(&wrapped.stderr)).into());
        }
        Ok(())
    };
    wrap(&[])?;
    for number in 1..=SERVERS {
        wrap(&["-o", "ten.json", "--name", &format!("s{number}")])?;
    }
    let mut sides = [("direct", command(&server, &[])), ("proxy", command(&belay, &["run"]))];

    let mut times = BTreeMap::<String, Vec<f64>>::new();
    let mut note = |side: &str, what: &str, began: Instant| {
        times.entry(format!("{side}_{what}")).or_default().push(began.elapsed().as_nanos() as f64)
    };
    let mut clients = Vec::new();
    for _ in 0..STARTS {
        clients.clear();
        for (side, command) in &mut sides {
            let began = Instant::now();
            clients.push((*side, Client::start(command)?));
            note(side, "start", began);
        }
    }
    let proxy = clients[1].1.child.id();
    let (idle, mut value) = (resident::megabytes(proxy)?, 0);
    let mut ten = Client::start(&mut command(&belay, &["run", "-c", "ten.json"]))?;
    let ten_idle = resident::megabytes(ten.child.id())?;
    clients[1].1.call("kv_set", json!({ "key": "k", "value": value }))?;
    let mut floor = Floor::beside(&folder.path().join("belay.db"))?;
    for _ in 0..ROUNDS {
        // Each of these sides reads between its mutations too, so that all meet the same conditions.
        for _ in 0..CALLS {
            let direct = &mut clients[0].1;
            let began = Instant::now();
            floor.around(|| direct.call("kv_set", json!({ "key": "k", "value": value })))?;
            note("floor", "mutation", began);
            direct.call("kv_get", json!({ "key": "k" }))?;
        }
        for _ in 0..CALLS {
            let began = Instant::now();
            ten.call("s5__kv_set", json!({ "key": "k", "value": value }))?;
            note("ten", "mutation", began);
            ten.call("s5__kv_get", json!({ "key": "k" }))?;
        }
        for (side, client) in &mut clients {
            for _ in 0..CALLS {
                value += 1;
                let began = Instant::now();
                client.call("kv_set", json!({ "key": "k", "value": value }))?;
                note(side, "mutation", began);
                let began = Instant::now();
                let found = client.call("kv_get", json!({ "key": "k" }))?;
                note(side, "read", began);
                if found["value"] != value {
                    return Err(format!("the server has {found} where {value} was set").into());
                }
            }
        }
    }
    let used = resident::megabytes(proxy)?;

    times.values_mut().for_each(|times| times.sort_by(f64::total_cmp));
    let at = |name: &str, percent: usize| times[name][(times[name].len() - 1) * percent / 100];
    println!("{:<12}{:>30}{:>30}  ratio of medians", "µs", "direct: p50, p95, p99", "proxy: p50, p95, p99");
    for what in ["start", "read", "mutation"] {
        let [direct, proxy] = ["direct", "proxy"].map(|side| format!("{side}_{what}"));
        let cells = |name| [50, 95, 99].map(|percent| format!("{:>10.0}", at(name, percent) / 1e3)).concat();
        println!("{what:<12}{}{}  {:.2}", cells(&direct), cells(&proxy), at(&proxy, 50) / at(&direct, 50));
    }
    println!("\n{:<36}{:>10}  ratio to the first", "A mutation, µs", "p50");
    for (side, what) in [
        ("floor", "direct, with two bare commits"),
        ("proxy", "through the proxy, with one server"),
        ("ten", "through the proxy, with ten servers"),
    ] {
        let median = at(&format!("{side}_mutation"), 50);
        println!("{what:<36}{:>10.0}  {:.2}", median / 1e3, median / at("floor_mutation", 50));
    }
    println!("\nWith ten servers, the proxy has {ten_idle:.1} MB resident when idle.");
    println!("With one, it has {idle:.1} MB resident when idle, and {used:.1} MB after {} calls.", 2 * ROUNDS * CALLS);
    let medians = times.keys().map(|name| (format!("{name}_ns"), at(name, 50)));
    let memory = [("proxy_idle_mb".to_owned(), idle), ("ten_idle_mb".to_owned(), ten_idle)];
    let figures: BTreeMap<_, _> = medians.chain(memory).collect();
    Ok(fs::write(out.join("proxy.json"), serde_json::to_string_pretty(&figures)? + "\n")?)
}

/// Returns the words of an environment variable, or the default if it has none.
fn words(variable: &str, default: &[&str]) -> Vec<String> {
    let set = std::env::var(variable).unwrap_or_default();
    let words: Vec<_> = set.split_whitespace().collect();
    if words.is_empty() { default } else { &words }.iter().map(|word| (*word).to_owned()).collect()
}
