//! Servers that hang, flood or die, and runs that are stopped or must wait.

use std::future::pending;
use std::time::Duration;

use belay_guard::{Assessment, Execution};
use serde_json::json;

use super::fixture::{Over, Shop, amiss, block_on, both, finding};

/// Long enough for a sound answer on a busy machine.
const TIMEOUT: u32 = 3;

#[test]
fn a_call_that_hangs_floods_or_kills_costs_one_finding() {
    std::thread::scope(|scope| {
        for (weakness, execution) in [("hangs", "timeout"), ("floods", "timeout"), ("dies", "failed")] {
            scope.spawn(move || {
                both(&format!("{weakness} leaves-child"), |mut shop| {
                    shop.set("/server", json!({ "timeout_seconds": TIMEOUT }));
                    let run = shop.run();
                    assert_eq!(amiss(&run), "AUTH-FILE-READ-SOUTH?");
                    assert_eq!(finding(&run, "AUTH-FILE-READ-SOUTH").observed["execution"], execution);
                    assert!(run.directory.join("report.json").exists());
                    shop.assert_no_process_is_left();
                });
            });
        }
    });
}

#[test]
fn a_server_that_never_shakes_hands_is_waited_for_once_and_passes_nothing() {
    super::fixture::whole("mute", |mut shop| {
        shop.set("/server", json!({ "timeout_seconds": 1 }));
        let run = shop.run();
        assert_eq!(amiss(&run).matches('?').count(), run.report.findings.len());
        assert!(finding(&run, "DISCOVERY-001").observed["error"].as_str().unwrap().contains("within 1s"));
        // One for each identity, and over stdio at most five that were started ahead of their use.
        assert!(shop.received("initialize").len() <= 8 && !run.directory.join("tool-inventory.json").exists());
        shop.assert_no_process_is_left();
    });
}

#[test]
fn a_list_with_no_end_is_inconclusive() {
    both("endless-list", |shop| {
        let run = shop.run();
        assert_eq!(amiss(&run), "DISCOVERY-001? INVENTORY-001?");
        assert!(finding(&run, "DISCOVERY-001").observed["error"].as_str().unwrap().contains("repeats the cursor"));
    });
}

#[test]
fn what_a_server_started_ends_with_it() {
    let shop = Shop::new(Over::Stdio, "leaves-child").keeping("");
    assert_eq!((amiss(&shop.run()).as_str(), shop.lines("pids").len()), ("", 6));
    shop.assert_no_process_is_left();
}

#[test]
fn a_server_that_cannot_run_twice_is_run_once_at_a_time() {
    assert_eq!(amiss(&Shop::new(Over::Stdio, "runs-alone").keeping("session").run()), "");
}

async fn hung(shop: &Shop) {
    while !shop.lines("done").contains(&"hung".into()) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[test]
fn a_run_that_is_stopped_sends_no_more_and_writes_its_report() {
    both("hangs", |mut shop| {
        shop.set("/server", json!({ "timeout_seconds": 300 }));
        let run = block_on(belay_guard::run(&shop.load(), &shop.options, hung(&shop))).unwrap();
        assert_eq!(finding(&run, "RUN-001").observed, "the run was interrupted");
        assert_eq!(run.report.invocations.last().unwrap().execution, Execution::NotAttempted);
        assert!(shop.calls("pay").is_empty() && run.directory.join("index.html").exists());
        assert_eq!(block_on(belay_guard::history(&shop.path("out/guard.db"), 1)).unwrap()[0].status, "inconclusive");
        shop.assert_no_process_is_left();
    });
}

#[test]
fn runs_that_share_a_source_take_turns_and_do_not_wait_for_ever() {
    let first = Shop::new(Over::Stdio, "hangs").keeping("");
    let mut second = Shop::new(Over::Stdio, "").keeping("");
    second.set("/observers/disk", json!({ "roots": [first.path("pages/../pages")] }));
    let (contract, other) = (first.load(), second.load());
    let (release, released) = tokio::sync::oneshot::channel::<()>();
    let holding = belay_guard::run(&contract, &first.options, async { drop(released.await) });
    let waiting = async {
        hung(&first).await;
        let hasty =
            belay_guard::run(&other, &second.options.clone().lock_wait(Duration::from_millis(50)), pending()).await;
        assert_eq!((amiss(&hasty.unwrap()).as_str(), second.lines("pids").len()), ("RUN-001?", 0));
        drop(release);
        belay_guard::run(&other, &second.options, pending()).await.unwrap()
    };
    assert_eq!(block_on(async { tokio::join!(holding, waiting) }).1.report.assessment, Assessment::Pass);
}

#[test]
fn a_run_can_move_between_threads() {
    let shop = Shop::new(Over::Stdio, "").keeping("");
    let (contract, options) = (shop.load(), shop.options.clone());
    let run =
        block_on(async { tokio::spawn(async move { belay_guard::run(&contract, &options, async {}).await }).await });
    assert_eq!((amiss(&run.unwrap().unwrap()).as_str(), shop.lines("pids").len()), ("RUN-001?", 0));
}
