//! A circuit breaker: closed, open, or half open for a few probes.

use std::time::Duration;

use crate::base::time::Timestamp;
use crate::policy::Breaker;

/// A probe usually answers long before its place expires.
const PROBE_HINT_MAX: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Circuit {
    breaker: Breaker,
    state: CircuitState,
    /// It rises at each opening and closing. What an older pass reports is no news.
    generation: u64,
    issued: u64,
}

#[derive(Debug)]
enum CircuitState {
    Closed {
        failures: u32,
    },
    Open {
        until: Timestamp,
    },
    /// The number of each probe that is out, and when its place goes to another.
    HalfOpen {
        probes: Vec<(u64, Timestamp)>,
    },
}

/// Leave for one attempt.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pass {
    generation: u64,
    number: u64,
}

/// What an attempt shows of its upstream.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Health {
    Up,
    DownAt(Timestamp),
    Unclear,
}

impl Circuit {
    pub(super) fn new(breaker: Breaker) -> Self {
        Self { breaker, state: CircuitState::Closed { failures: 0 }, generation: 0, issued: 0 }
    }

    pub(super) fn state(&self) -> &'static str {
        match self.state {
            CircuitState::Closed { .. } => "closed",
            CircuitState::Open { .. } => "open",
            CircuitState::HalfOpen { .. } => "half_open",
        }
    }

    /// Returns leave for an attempt, or how long to wait.
    pub(super) fn admit(&mut self, now: Timestamp) -> Result<Pass, Duration> {
        let latest = now.plus(self.breaker.open_for);
        if let CircuitState::Open { until } = &mut self.state {
            // A clock that steps back must not keep it open for longer than that again.
            *until = latest.min(*until);
            if now < *until {
                return Err(super::hint(now.until(*until)));
            }
            self.state = CircuitState::HalfOpen { probes: Vec::new() };
        }
        if let CircuitState::HalfOpen { probes } = &mut self.state {
            probes.retain(|(_, expires)| now < *expires);
            if let Some((_, expires)) = probes.first().filter(|_| probes.len() >= self.breaker.probes) {
                return Err(super::hint(now.until(*expires).min(PROBE_HINT_MAX)));
            }
            probes.push((self.issued + 1, latest));
        }
        self.issued += 1;
        Ok(Pass { generation: self.generation, number: self.issued })
    }

    pub(super) fn settle(&mut self, pass: Pass, health: Health) {
        let next = match (&mut self.state, health) {
            _ if pass.generation != self.generation => return,
            (CircuitState::Closed { failures }, Health::Up) => return *failures = 0,
            (CircuitState::Closed { failures }, Health::DownAt(_)) if *failures + 1 < self.breaker.failures => {
                return *failures += 1;
            }
            (CircuitState::HalfOpen { probes }, Health::Unclear) => {
                return probes.retain(|probe| probe.0 != pass.number);
            }
            (_, Health::Unclear) => return,
            (_, Health::Up) => CircuitState::Closed { failures: 0 },
            (_, Health::DownAt(now)) => CircuitState::Open { until: now.plus(self.breaker.open_for) },
        };
        self.state = next;
        self.generation += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::id::Entropy;

    /// The model has no generations: at each opening and closing it disowns the attempts that are out.
    #[test]
    fn a_circuit_agrees_with_a_plain_model() {
        let at = |millis: u64| Timestamp::from_micros(millis as i64 * 1_000);
        let mut closings = 0;
        for seed in 0..200 {
            let mut entropy = Entropy::new([seed; 32]);
            let mut below = |bound: u64| entropy.version() % bound;
            let (failures, rest, probes) = (1 + below(4) as u32, 1 + below(40), 1 + below(3) as usize);
            let mut circuit = Circuit::new(Breaker { failures, open_for: Duration::from_millis(rest), probes });
            let (mut now, mut streak, mut opened) = (0, 0, None::<u64>);
            let mut out: Vec<(Pass, u64, bool)> = Vec::new();
            for _ in 0..400 {
                now += below(5);
                if out.is_empty() || below(5) < 3 {
                    let probing = out.iter().filter(|(_, sent, owned)| *owned && now < sent + rest).count();
                    let expected = opened.is_none_or(|opened| opened + rest <= now && probing < probes);
                    let admitted = circuit.admit(at(now));
                    assert_eq!(admitted.is_ok(), expected, "seed {seed} at {now}");
                    assert_ne!(admitted.err(), Some(Duration::ZERO), "seed {seed}");
                    out.extend(admitted.map(|pass| (pass, now, true)));
                    continue;
                }
                let (pass, _, owned) = out.remove(below(out.len() as u64) as usize);
                let health = [Health::Up, Health::DownAt(at(now)), Health::Unclear][below(3) as usize];
                circuit.settle(pass, health);
                let before = opened;
                match health {
                    Health::Up if owned => {
                        streak = 0;
                        opened = None;
                    }
                    Health::DownAt(_) if owned => {
                        streak += 1;
                        opened = (streak >= failures).then_some(now);
                    }
                    _ => {}
                }
                if opened != before {
                    closings += usize::from(opened.is_none());
                    for (.., owned) in &mut out {
                        *owned = false;
                    }
                }
            }
        }
        assert!(closings > 200, "the seeds closed only {closings} circuits");
    }
}
