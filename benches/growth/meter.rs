//! Measures a piece of work. The heap is Rust's, on all threads; SQLite's own shows only in resident memory.

use std::alloc::System;
use std::time::Instant;

use cpu_time::ProcessTime;
use peakmem_alloc::{PeakMemAlloc, PeakMemAllocTrait as _};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

use crate::Result;

#[global_allocator]
static HEAP: PeakMemAlloc<&StatsAlloc<System>> = PeakMemAlloc::new(&INSTRUMENTED_SYSTEM);

#[derive(Clone, Copy)]
pub(crate) struct Cost {
    pub(crate) millis: f64,
    pub(crate) processor_millis: f64,
    /// Above what was held when the work began.
    pub(crate) peak_kilobytes: f64,
    /// Reallocations count too.
    pub(crate) allocations: f64,
}

pub(crate) async fn measure(work: impl Future<Output = Result<()>>) -> Result<Cost> {
    HEAP.reset_peak_memory();
    let (region, began, processor) = (Region::new(&INSTRUMENTED_SYSTEM), Instant::now(), ProcessTime::now());
    work.await?;
    let counts = region.change();
    Ok(Cost {
        millis: began.elapsed().as_secs_f64() * 1e3,
        processor_millis: processor.elapsed().as_secs_f64() * 1e3,
        peak_kilobytes: HEAP.get_peak_memory() as f64 / 1e3,
        allocations: (counts.allocations + counts.reallocations) as f64,
    })
}

pub(crate) fn heap_megabytes() -> f64 {
    let counts = INSTRUMENTED_SYSTEM.stats();
    (counts.bytes_allocated as f64 - counts.bytes_deallocated as f64) / 1e6
}
