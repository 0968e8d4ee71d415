//! Many sessions on one SQLite ledger for a long time. Memory and latency should be the same in every row.
//!
//! Each session takes turns at a mutation, a mutation with an idempotency key, and a read.

use std::mem;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use belay_fixtures::resident;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep_until};

use crate::rig::{self, Kind, Rig, get, keyed, set};
use crate::{Result, meter};

const SESSIONS: u32 = 256;
const ROWS: u32 = 15;

/// Each session begins a call every `pause`, or as soon as its last is answered if that is later.
pub(crate) async fn run(length: Duration, pause: Duration) -> Result<()> {
    let rig = Rig::new(Kind::Sqlite).await?;
    let sessions = try_join_all((0..SESSIONS).map(|_| rig.start())).await?;
    let (began, latencies) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let agents = sessions.into_iter().zip(0..).map(|(session, number)| {
        let latencies = latencies.clone();
        let agent = tokio::spawn(async move {
            let mut due = began + pause * number / SESSIONS;
            // No two sessions make the same call, since those would take turns.
            let numbers = (number as usize..).step_by(SESSIONS as usize);
            for (call, number) in [set, keyed, get].into_iter().cycle().skip(number as usize).zip(numbers) {
                if due >= began + length {
                    break;
                }
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                let called = Instant::now();
                rig::run(&session, call(number)).await?;
                latencies.lock().unwrap_or_else(PoisonError::into_inner).push(called.elapsed());
                due = (due + pause).max(Instant::now());
            }
            Result::Ok(())
        });
        async { agent.await? }
    });
    let watch = async {
        println!("second   calls/s    p50 ms    p95 ms    p99 ms    max ms   heap MB  resident MB");
        let mut last = began;
        for row in 1..=ROWS {
            sleep_until(began + length * row / ROWS).await;
            let mut times = mem::take(&mut *latencies.lock().unwrap_or_else(PoisonError::into_inner));
            let rate = times.len() as f64 / mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
            times.sort_unstable();
            let [p50, p95, p99, max] = [50, 95, 99, 100].map(|percent| {
                let time = times.get(times.len().saturating_sub(1) * percent / 100);
                time.map_or(f64::NAN, |time| time.as_secs_f64() * 1e3)
            });
            drop(times);
            println!(
                "{:>6}{rate:>10.0}{p50:>10.2}{p95:>10.2}{p99:>10.2}{max:>10.2}{:>10.1}{:>13.1}",
                began.elapsed().as_secs(),
                meter::heap_megabytes(),
                resident::megabytes(std::process::id())?,
            );
        }
        Result::Ok(())
    };
    tokio::try_join!(try_join_all(agents), watch).map(drop)
}
