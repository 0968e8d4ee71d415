//! What goes wrong in a run, and the bounds on it.

use std::time::Duration;

use belay::Limits;
use fastrand::Rng;

/// How far a process's clock is ever from true time, also after it has stepped back. Belay waits
/// out another process's deadline by its own clock, so clocks further apart than `clock_skew_max` end the
/// promise that "not applied" is true.
pub(crate) const SKEW_MAX_MS: i64 = 500;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Fault {
    Crash,
    DroppedFuture,
    ClockSkew,
    ClockStepsBack,
    CallNotSent,
    CallRejected,
    /// The tool answers with an error that does not say that it has done nothing.
    ErrorBeforeEffect,
    ErrorAfterEffect,
    /// A rewind is suspended just as it hands an undo call over, for longer than its hold.
    RewindStalls,
    RequestLost,
    AnswerLost,
    AnswerLate,
    EffectLate,
    CommitFailed,
    CommitUncertainLost,
    CommitUncertainLanded,
    CommitUncertainLate,
    CommitSlow,
    StoreOutage,
    ReadFailed,
}

impl Fault {
    /// Each fault, with its highest rate: per thousand of the occasions on which it can strike.
    pub(crate) const ALL: [(Self, u32); 20] = [
        (Self::Crash, 20),
        (Self::DroppedFuture, 300),
        (Self::ClockSkew, 1_000),
        (Self::ClockStepsBack, 30),
        (Self::CallNotSent, 100),
        (Self::CallRejected, 250),
        (Self::ErrorBeforeEffect, 150),
        (Self::ErrorAfterEffect, 200),
        (Self::RewindStalls, 300),
        (Self::RequestLost, 200),
        (Self::AnswerLost, 200),
        (Self::AnswerLate, 100),
        (Self::EffectLate, 200),
        (Self::CommitFailed, 100),
        (Self::CommitUncertainLost, 100),
        (Self::CommitUncertainLanded, 150),
        (Self::CommitUncertainLate, 150),
        (Self::CommitSlow, 80),
        (Self::StoreOutage, 20),
        (Self::ReadFailed, 50),
    ];
}

/// A fault that no run may get away with. Each shows that some checks can fail.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Planted {
    PermitUsedTwice,
    /// The host reports a success, and has called nothing.
    ResultMadeUp,
    /// The checks do not see that a rewind or a redo is forced, so to them Belay has missed its conflicts.
    ForceUnasked,
}

/// What a run's hosts and people do besides `govern` and whole rewinds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extras {
    /// How many calls in four are made under a permit.
    pub(crate) permits_in_four: u64,
    /// A person undoes chosen steps, and redoes them.
    pub(crate) revises: bool,
    /// The processes differ in their contracts, upgrade sessions, and replace their policy.
    pub(crate) deploys: bool,
}

impl Extras {
    pub(crate) fn draw(rng: &mut Rng) -> Self {
        let permits_in_four = pick(rng, &[0, 0, 2, 3, 4]);
        Self { permits_in_four, revises: permits_in_four == 0 || rng.bool(), deploys: rng.u32(..5) == 0 }
    }
}

/// What a run's agents do. Keeping to one kind of work makes them meet on it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Work {
    Any,
    Entries,
    SharedPayments,
    /// Several sessions write one entry.
    SharedEntry,
}

/// One run's mix. Most faults are off in any one run, so that the others get to act together
/// instead of everything failing at the first hurdle.
#[derive(Debug)]
pub(crate) struct Mix {
    rates: Vec<(Fault, u32)>,
    pub(crate) work: Work,
    /// From 1 to 3. Most runs are small: they are quick, and a failure in one is easy to read.
    pub(crate) size: u64,
    pub(crate) store_latency_ms: u64,
    pub(crate) tool_latency_ms: u64,
    /// The longest that an actor idles between two acts.
    pub(crate) idle_ms: u64,
    pub(crate) deadline_ms: u64,
    /// The contracts have `retry`, and the policy has a circuit and a shared rate limit.
    pub(crate) retries: bool,
}

impl Mix {
    pub(crate) fn draw(rng: &mut Rng) -> Self {
        let share = pick(rng, &[0, 15, 15, 30, 30, 30, 60, 100]);
        let mut rates = Vec::new();
        for (fault, highest) in Fault::ALL {
            if rng.u32(..100) < share {
                rates.push((fault, rng.u32(highest / 4..=highest)));
            }
        }
        Self {
            rates,
            work: pick(
                rng,
                &[Work::Any, Work::Any, Work::Any, Work::Any, Work::Entries, Work::SharedPayments, Work::SharedEntry],
            ),
            size: pick(rng, &[1, 1, 1, 1, 1, 2, 2, 3]),
            store_latency_ms: pick(rng, &[2, 30, 200]),
            tool_latency_ms: pick(rng, &[2, 50, 600]),
            idle_ms: pick(rng, &[20, 500, 5_000]),
            // Below a rewind's heartbeat, above it, and above its hold.
            deadline_ms: pick(rng, &[2_000, 4_000, 15_000]),
            retries: rng.get_seed().is_multiple_of(4),
        }
    }

    pub(crate) fn rate(&self, fault: Fault) -> Option<u32> {
        self.rates.iter().find(|(known, _)| *known == fault).map(|(_, rate)| *rate)
    }

    pub(crate) fn is_calm(&self) -> bool {
        self.rates.is_empty()
    }

    pub(crate) fn calm(&mut self) {
        self.rates.clear();
    }

    pub(crate) fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.clock_skew_max = ms(2 * SKEW_MAX_MS as u64);
        limits.deadline = ms(self.deadline_ms);
        limits.late_answer = ms(self.deadline_ms);
        limits.store_deadline = ms(12_000);
        limits.store_patience = ms(2_000);
        limits
    }
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.u32(..choices.len() as u32) as usize]
}

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
