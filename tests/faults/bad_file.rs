//! A SQLite file that is full, read-only, locked, cut short or something else altogether.

use std::collections::BTreeSet;
use std::fs::{self, File};

use belay::Value;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions as _, Connection as _};

use crate::rig::{Order, Process, Site, add, assert_unavailable, chmod};

const PAGE: u64 = 4096;

fn length(site: &Site, suffix: &str) -> u64 {
    fs::metadata(site.file(suffix)).unwrap().len()
}

#[test]
fn a_full_disk_stops_dispatch_and_the_same_governor_goes_on_once_there_is_room() {
    let site = Site::sqlite();
    let mut process = site.spawn_impatient();
    process.work([]);
    let mut seen = BTreeSet::new();
    // The room grows by an odd amount, so that the log ends in every part of an intent and an outcome.
    for room in (0..).step_by(9_001) {
        let (item, next) = (format!("item-{room}"), format!("next-{room}"));
        process.expect(Order::LimitFiles(Some(length(&site, "-wal") + room)), "ok");
        let answer = process.ask(add("add", &item));
        let status = answer["status"].as_str().unwrap().to_owned();
        match &*status {
            "done" => break,
            "unknown" => {
                assert_eq!(site.world.effects(&item).len(), 1);
                assert_unavailable(&process.ask(add("add", &next)), &[]);
            }
            _ => assert_unavailable(&answer, &["belay.db", "free space"]),
        }
        process.expect(Order::LimitFiles(None), "ok");
        process.insist(0, &add("add", &format!("after-{room}")));
        assert_eq!(site.world.effects(&item).len(), usize::from(status == "unknown"), "{answer}");
        assert_eq!(site.world.effects(&next), []);
        seen.insert(status);
    }
    assert_eq!(Vec::from_iter(seen), ["error", "unknown"]);
    assert!(site.audit().intents().all(|step| step.is_settled()));
}

#[test]
fn a_disk_that_fills_while_the_log_is_moved_loses_nothing() {
    let site = Site::sqlite();
    let mut process = site.spawn();
    let session = process.work(0..10);
    // The file is left with a torn last page, as one that was cut short is.
    process.expect(Order::LimitFiles(Some(length(&site, "") + 3 * PAGE + 100)), "ok");
    assert_unavailable(&process.ask(Order::Close), &["belay.db", "free space"]);
    drop(process);
    assert_eq!(length(&site, "") % PAGE, 100);

    site.spawn().expect(Order::Resume(session), "ok");
    assert_eq!(site.audit().intents().count(), 10);
}

#[test]
fn a_read_only_ledger_runs_nothing_and_works_again_once_it_is_writable() {
    for (closed, dir_mode) in [(true, 0o555), (true, 0o755), (false, 0o555), (false, 0o755)] {
        let site = Site::sqlite();
        let (file, dir) = (site.file(""), site.dir().join("ledger"));
        let mut process = Process::unprivileged(&site);
        let session = process.work(0..2);
        if closed {
            process.expect(Order::Close, "ok");
        }
        drop(process);

        chmod(&file, 0o400);
        chmod(&dir, dir_mode);
        for order in [Order::Start, Order::Resume(session.clone())] {
            assert_unavailable(&Process::unprivileged(&site).ask(order), &["belay.db", "may write to"]);
        }
        chmod(&dir, 0o755);
        chmod(&file, 0o600);

        let mut process = Process::unprivileged(&site);
        process.expect(Order::Resume(session), "ok");
        process.expect(add("add", "after"), "done");
        assert_eq!(site.audit().intents().count(), 3);
    }
}

#[test]
#[ignore = "waits out the busy time-out"]
fn a_ledger_that_stays_locked_runs_nothing_even_once_it_is_free() {
    let site = Site::sqlite();
    let mut process = site.spawn();
    process.work(0..2);
    let mut lock = site.runtime.block_on(SqliteConnectOptions::new().filename(site.file("")).connect()).unwrap();
    site.runtime.block_on(sqlx::raw_sql("BEGIN IMMEDIATE").execute(&mut lock)).unwrap();
    assert_unavailable(&process.ask(add("add", "locked")), &["belay.db", "locked", "end the transaction"]);
    site.runtime.block_on(lock.close()).unwrap();

    process.expect(add("add", "after"), "done");
    assert_eq!(site.world.effects("locked"), []);
    assert_eq!(site.audit().intents().count(), 3);
}

#[test]
fn a_file_that_is_not_a_database_starts_no_session_and_is_left_as_it_is() {
    let site = Site::sqlite();
    let mut process = site.spawn();
    let session = process.work(0..2);
    process.expect(Order::Close, "ok");
    let ledger = fs::read(site.file("")).unwrap();

    let (mut process, mut rng) = (site.spawn(), fastrand::Rng::with_seed(0));
    let noise = std::iter::repeat_with(|| rng.u8(..)).take(ledger.len()).collect();
    for bytes in [noise, vec![0; ledger.len()], [&[0; 16], &ledger[16..]].concat()] {
        fs::write(site.file(""), &bytes).unwrap();
        assert_unavailable(&process.ask(Order::Start), &["belay.db", "not a SQLite database", "give another path"]);
        assert!(fs::read(site.file("")).unwrap() == bytes);
    }
    fs::write(site.file(""), ledger).unwrap();
    process.expect(Order::Resume(session), "ok");
    assert_eq!(site.audit().intents().count(), 2);
}

/// Cuts around every few pages, and closely around the first and the last.
fn cuts(length: u64) -> BTreeSet<u64> {
    let ends = [1, 2, 50, 100, 1_000, PAGE - 1, PAGE, PAGE + 1].into_iter().flat_map(|bytes| [bytes, length - bytes]);
    ends.chain((PAGE..length).step_by(3 * PAGE as usize).flat_map(|page| [page, page + 3_000])).collect()
}

fn cut(site: &Site, length: u64) {
    File::options().write(true).open(site.file("")).unwrap().set_len(length).unwrap();
}

#[track_caller]
fn assert_says_to_restore(answer: &Value) {
    let message = answer["message"].as_str().unwrap_or_default();
    assert!(answer["status"] == "error" && message.contains("backup"), "{answer}");
}

#[test]
fn a_ledger_that_was_cut_short_is_refused_and_left_as_it_is() {
    let site = Site::sqlite();
    let mut process = site.spawn();
    let session = process.work(0..12);
    process.expect(Order::Close, "ok");
    let whole = fs::read(site.file("")).unwrap();

    let mut process = site.spawn();
    for length in cuts(whole.len() as u64) {
        println!("cut to {length} of {} bytes", whole.len());
        fs::write(site.file(""), &whole[..length as usize]).unwrap();
        let answer = process.ask(Order::Start);
        assert_says_to_restore(&answer);
        assert!(fs::read(site.file("")).unwrap() == whole[..length as usize]);
    }
    fs::write(site.file(""), whole).unwrap();
    process.expect(Order::Resume(session), "ok");
    assert_eq!(site.audit().intents().count(), 12);
}

/// The log may hold a newer copy of all that was cut off, and then nothing is lost.
#[test]
fn a_ledger_that_was_cut_short_beside_its_log_is_refused_unless_it_is_whole() {
    let site = Site::sqlite();
    let mut process = site.spawn();
    process.work(0..12);
    process.expect(Order::Close, "ok");
    let mut process = site.spawn();
    process.work([12]);
    let events = process.expect(Order::Verify, "sound")["events"].clone();
    drop(process);
    let files = ["", "-wal"].map(|suffix| (site.file(suffix), fs::read(site.file(suffix)).unwrap()));
    let restore = || files.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());

    for length in cuts(length(&site, "")).into_iter().chain([0]) {
        println!("cut to {length} of {} bytes", files[0].1.len());
        restore();
        cut(&site, length);
        let mut process = site.spawn();
        let answer = process.ask(Order::Verify);
        if answer["status"] == "sound" {
            assert_eq!(answer["events"], events);
            process.expect(Order::Start, "ok");
            for item in 0..=12 {
                assert_eq!(process.ask(add("add", &format!("item-{item}")))["replayed"], true);
            }
        } else {
            assert_says_to_restore(&answer);
            assert!(fs::read(site.file("-wal")).unwrap() == files[1].1, "the log changed");
        }
    }
    assert!(site.world.all().values().all(|effects| effects.len() == 1));
}
