//! Cases for concurrent commits, and for callers that give up.
//!
//! Every race is run in both ways of [`Start`], because a store that groups commits decides those
//! inside one group with other code than those in different groups.

use std::sync::Arc;

use belay_core::store::{Page, StoreError};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::Barrier;
use tokio::task::yield_now;

use super::fixture::{CONFLICT, Draft, chain, draft, event, has_blob, has_record, head, id, record};
use crate::store::interface::Store;

const RACERS: usize = 24;

#[derive(Clone, Copy, Debug)]
enum Start {
    /// From one task, behind another commit, so that they tend to share a group.
    Together,
    /// From a task each, some later than others, so that they tend to fall into several.
    Staggered,
}

fn rounds(count: u64) -> impl Iterator<Item = (u64, Start)> {
    (0..count).zip([Start::Together, Start::Staggered].into_iter().cycle())
}

/// Says for each commit whether it won. The only way to lose is a conflict.
async fn race(store: &Arc<dyn Store>, start: Start, commits: impl IntoIterator<Item = Draft>) -> Vec<bool> {
    let commits: Vec<_> = commits.into_iter().collect();
    let results = match start {
        Start::Together => {
            let commits = [draft().blob("ahead")].into_iter().chain(commits);
            join_all(commits.map(|commit| commit.commit(store))).await.split_off(1)
        }
        Start::Staggered => {
            let barrier = Arc::new(Barrier::new(commits.len()));
            let tasks = commits.into_iter().enumerate().map(|(index, commit)| {
                let store = Arc::clone(store);
                let barrier = Arc::clone(&barrier);
                tokio::spawn(async move {
                    barrier.wait().await;
                    for _ in 0..index % 4 {
                        store.record("delay").await?;
                    }
                    commit.commit(&store).await
                })
            });
            join_all(tasks).await.into_iter().map(Result::unwrap).collect()
        }
    };
    results.into_iter().map(won).collect()
}

fn won(result: Result<(), StoreError>) -> bool {
    assert!(result.is_ok() || result == CONFLICT, "a commit in a race ended as {result:?}");
    result.is_ok()
}

fn only_winner(wins: &[bool], start: Start) -> usize {
    let winners: Vec<_> = (0..wins.len()).filter(|racer| wins[*racer]).collect();
    assert!(winners.len() == 1, "expected one winner, got {winners:?} ({start:?})");
    winners[0]
}

/// A commit with a record and a blob that no other commit has.
fn marked(mark: &str) -> Draft {
    draft().put(mark, 0, record(1, mark)).blob(mark)
}

async fn assert_marks(store: &Arc<dyn Store>, mark: &str, landed: bool) {
    let found = (has_record(store, mark).await, has_blob(store, mark).await);
    assert_eq!(found, (landed, landed), "the record and blob of commit {mark} do not match its outcome");
}

/// Of many writers at one head, new or old, exactly one wins, and the losers leave nothing.
pub async fn one_append_wins_a_head(store: Arc<dyn Store>) {
    for (round, start) in rounds(4) {
        let session = format!("s{round}");
        let mut events = Vec::new();
        for after in 0..3 {
            let marks: Vec<_> = (0..RACERS).map(|racer| format!("{round}-{after}-{racer}")).collect();
            let commits = marks.iter().map(|mark| marked(mark).append(&session, after, &[event(mark)]));
            let wins = race(&store, start, commits.collect::<Vec<_>>()).await;
            events.push(event(&marks[only_winner(&wins, start)]));
            assert_eq!(chain(&store, &session).await, Page { head: head(after + 1), events: events.clone() });
            for (mark, won) in marks.iter().zip(wins) {
                assert_marks(&store, mark, won).await;
            }
        }
    }
}

/// Of many sessions that create, replace or delete one record, exactly one wins.
pub async fn one_write_wins_a_record(store: Arc<dyn Store>) {
    for (round, start) in rounds(4) {
        for (expected, next) in [(0, Some(1)), (1, Some(2)), (2, None)] {
            let marks: Vec<_> = (0..RACERS).map(|racer| format!("{round}-{expected}-{racer}")).collect();
            let commits = marks.iter().map(|mark| {
                let commit = marked(mark).append(mark, 0, &[event(mark)]);
                match next {
                    Some(version) => commit.put("prize", expected, record(version, mark)),
                    None => commit.delete("prize", expected),
                }
            });
            let wins = race(&store, start, commits.collect::<Vec<_>>()).await;
            let winner = &marks[only_winner(&wins, start)];
            assert_eq!(store.record("prize").await.unwrap(), next.map(|version| record(version, winner)));
            for (mark, won) in marks.iter().zip(wins) {
                assert_marks(&store, mark, won).await;
                let page = chain(&store, mark).await;
                assert_eq!((page.head, page.events.len()), (head(won.into()), won.into()), "session {mark}");
            }
        }
    }
}

/// A commit that must fail takes no other with it, not even one for the same head and record.
pub async fn a_conflict_spares_its_neighbours(store: Arc<dyn Store>) {
    for (round, start) in rounds(2) {
        let marks: Vec<_> = (0..150).map(|racer| format!("{round}-{racer}")).collect();
        let commits = marks.iter().flat_map(|mark| {
            let doomed = draft().put(mark, 0, record(9, "doomed")).blob("doomed");
            [
                doomed.clone().append(mark, 0, &[event("doomed")]).check("missing", 1),
                marked(mark).append(mark, 0, &[event(mark)]).check("missing", 0),
                doomed.append(mark, 5, &[event("doomed")]),
            ]
        });
        let wins = race(&store, start, commits.collect::<Vec<_>>()).await;
        for (mark, wins) in marks.iter().zip(wins.chunks(3)) {
            assert_eq!(wins, [false, true, false], "the wrong commit won session {mark} ({start:?})");
            assert_eq!(chain(&store, mark).await, Page { head: head(1), events: vec![event(mark)] });
            assert_eq!(store.record(mark).await.unwrap(), Some(record(1, mark)));
        }
        assert!(!has_blob(&store, "doomed").await);
    }
}

/// Each of two commits checks the record that the other writes. In any order, the second must lose.
pub async fn a_checked_record_excludes_a_concurrent_write(store: Arc<dyn Store>) {
    for (round, start) in rounds(8) {
        let pairs: Vec<_> = (0..RACERS).map(|pair| ["a", "b"].map(|side| format!("{round}-{pair}-{side}"))).collect();
        // An absent record has no row to lock, so the rounds cover both absent and present records.
        let expected = round / 2 % 2;
        if expected == 1 {
            let seed = pairs.iter().flatten().fold(draft(), |commit, key| commit.put(key, 0, record(1, "")));
            seed.commit(&store).await.unwrap();
        }
        let skewed =
            |checked: &str, written: &str| draft().check(checked, expected).put(written, expected, record(2, ""));
        let commits: Vec<_> = pairs.iter().flat_map(|[a, b]| [skewed(b, a), skewed(a, b)]).collect();
        let wins = race(&store, start, commits).await;
        for (keys, wins) in pairs.iter().zip(wins.chunks(2)) {
            only_winner(wins, start);
            for (key, won) in keys.iter().zip(wins) {
                assert_eq!(store.record(key).await.unwrap() == Some(record(2, "")), *won, "record {key}");
            }
        }
    }
}

/// Tasks increment a counter by compare-and-swap, and retry on a conflict. Every increment counts.
pub async fn a_counter_loses_no_update(store: Arc<dyn Store>) {
    const TASKS: u64 = 8;
    const EACH: u64 = 20;
    let tasks = (0..TASKS).map(|_| {
        let store = Arc::clone(&store);
        tokio::spawn(async move {
            let mut added = 0;
            // Each conflict stands for another task's increment, which bounds the attempts.
            for _ in 0..TASKS * EACH {
                let count = store.record("counter").await.unwrap().map_or(0, |record| record.version);
                yield_now().await;
                added += u64::from(won(draft().put("counter", count, record(count + 1, "")).commit(&store).await));
                if added == EACH {
                    break;
                }
            }
            added
        })
    });
    let added: Vec<_> = join_all(tasks).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(added, [EACH; TASKS as usize], "a commit conflicted although the record had not changed");
    assert_eq!(store.record("counter").await.unwrap(), Some(record(TASKS * EACH, "")), "an update was lost");
}

/// A head that is ahead of its events, or behind them, would read as tampering.
pub async fn a_page_and_its_head_are_one_snapshot(store: Arc<dyn Store>) {
    let writer = tokio::spawn({
        let store = Arc::clone(&store);
        async move {
            for n in 0..200 {
                draft().append("s", 2 * n, &[event(n), event(n)]).commit(&store).await.unwrap();
                yield_now().await;
            }
        }
    });
    let mut seen = 0;
    while !writer.is_finished() {
        let page = store.events(&id("s"), seen, usize::MAX).await.unwrap();
        seen += page.events.len() as u64;
        assert_eq!(page.head, head(seen), "the head and the events are from different moments");
        yield_now().await;
    }
    writer.await.unwrap();
}

/// A commit whose caller drops it lands whole or not at all, and the store goes on.
pub async fn a_dropped_commit_is_all_or_nothing(store: Arc<dyn Store>) {
    for round in 0..48 {
        let marks: Vec<_> = (0..1 + round % 3).map(|caller| format!("{round}-{caller}")).collect();
        let commits = marks.iter().map(|mark| marked(mark).append(mark, 0, &[event(mark)]).commit(&store));
        let mut commits = Box::pin(join_all(commits));
        for _ in 0..round / 3 % 8 {
            if commits.as_mut().now_or_never().is_some() {
                break;
            }
            store.record("delay").await.unwrap();
        }
        drop(commits);

        for mark in &marks {
            // The dropped commit may still be on its way. A second commit at the same head wins only if
            // the dropped one has not landed, and then keeps it from landing.
            let landed = !won(draft().append(mark, 0, &[event("rival")]).commit(&store).await);
            let events = vec![event(if landed { mark } else { "rival" })];
            assert_eq!(chain(&store, mark).await, Page { head: head(1), events });
            assert_marks(&store, mark, landed).await;
        }
    }
}
