//! Whether a cost grows faster than the work: each case runs at its usual size and at ten times that.
//!
//! `-- NAME` runs only the parts and cases whose name contains that. `-- soak [SECONDS [PAUSE_MS]]` runs the
//! soak instead. An unoptimised build uses a tenth of each size, unless it is given `--full`.

mod cases;
mod meter;
mod rig;
mod soak;

use std::time::Duration;

use belay_fixtures::resident;
use cases::{CASES, Case};
use meter::{Cost, measure};
use rig::{Kind, Rig, get, run, set};
use tokio::runtime::Builder;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const LONG_SESSION_STEPS: usize = 100_000;
const COUNTED_CALLS: usize = 1_000;

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let only = args.first().map_or("", String::as_str);
    if only == "soak" {
        let number = |at: usize, default| {
            let parse = |text: &String| text.parse().map_err(|_| format!("`{text}` is not a whole number"));
            args.get(at).map_or(Ok(default), parse)
        };
        let soak = soak::run(Duration::from_secs(number(1, 300)?), Duration::from_millis(number(2, 100)?));
        return Builder::new_multi_thread().enable_all().build()?.block_on(soak);
    }
    let shrink = if cfg!(debug_assertions) && std::env::args().all(|arg| arg != "--full") { 10 } else { 1 };
    let cases: Vec<_> = CASES.iter().filter(|(name, ..)| name.contains(only)).collect();
    let [long, counts] = ["long session", "allocations"].map(|part| part.contains(only));
    if cases.is_empty() && !long && !counts {
        return Err(format!("nothing has `{only}` in its name; leave it out to run everything").into());
    }
    Builder::new_current_thread().enable_all().build()?.block_on(async {
        // First, while the allocator has no freed memory in which growth could hide.
        if long {
            long_session(LONG_SESSION_STEPS / shrink).await?;
        }
        if counts {
            allocations().await?;
        }
        for kind in [Kind::Memory, Kind::Sqlite].into_iter().filter(|_| !cases.is_empty()) {
            println!(
                "\n{:<26}{:>9}{:>26}{:>26}{:>26}{:>13}",
                format!("{kind:?}"),
                "size",
                "time, ms",
                "processor time, ms",
                "peak heap, KB",
                "allocations"
            );
            for (name, usual, case) in &cases {
                compare(name, usual / shrink, *case, kind).await?;
            }
        }
        Ok(())
    })
}

async fn long_session(steps: usize) -> Result<()> {
    let rig = Rig::new(Kind::Sqlite).await?;
    let session = rig.start().await?;
    // The first call lists the tools, which no later one does.
    run(&session, set(0)).await?;
    let (resident, heap) = (resident::megabytes(std::process::id())?, meter::heap_megabytes());
    for number in 1..=steps {
        run(&session, set(number)).await?;
    }
    println!(
        "{steps} steps on SQLite add {:.1} MB of resident memory and {:.3} MB of heap.",
        resident::megabytes(std::process::id())? - resident,
        meter::heap_megabytes() - heap,
    );
    Ok(())
}

async fn allocations() -> Result<()> {
    for kind in [Kind::Memory, Kind::Sqlite] {
        let rig = Rig::new(kind).await?;
        let session = rig.start().await?;
        run(&session, set(0)).await?;
        for (name, call) in [("mutation", set as fn(_) -> _), ("read", get)] {
            let calls: Vec<_> = (1..=COUNTED_CALLS).map(call).collect();
            let cost = measure(rig::run_all(&session, calls)).await?;
            println!("A {name} on {kind:?} makes {:.0} allocations.", cost.allocations / COUNTED_CALLS as f64);
        }
    }
    Ok(())
}

async fn compare(name: &str, usual: usize, case: Case, kind: Kind) -> Result<()> {
    // On disk a round takes long enough to even out its own noise.
    let rounds = if kind == Kind::Memory { 3 } else { 1 };
    let mut costs = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (size, costs) in [usual, usual * 10].into_iter().zip(&mut costs) {
            costs.push(case.run(&Rig::new(kind).await?, size).await?);
        }
    }
    let [small, large] = costs.map(|mut costs| {
        costs.sort_by(|a, b| a.millis.total_cmp(&b.millis));
        costs[rounds / 2]
    });
    let column = |of: fn(Cost) -> f64| format!("{:>10.1}{:>10.1}{:>5.1}x", of(small), of(large), of(large) / of(small));
    println!(
        "{name:<26}{usual:>9}{}{}{}{:>12.1}x",
        column(|cost| cost.millis),
        column(|cost| cost.processor_millis),
        column(|cost| cost.peak_kilobytes),
        large.allocations / small.allocations,
    );
    Ok(())
}
