//! A circuit breaker: closed, open, or half open for a few probes.

use std::time::Duration;

use crate::base::time::Timestamp;
use crate::policy::Breaker;

/// The longest `retry_after` while a circuit waits for its probes. A probe usually answers long before it expires.
const PROBE_HINT_MAX: Duration = Duration::from_secs(1);

/// The circuit breaker of one tool, or of one group of tools.
#[derive(Debug)]
pub(super) struct Circuit {
    breaker: Breaker,
    state: CircuitState,
    /// Increases each time the circuit opens or closes. The result of an attempt from an earlier generation is ignored.
    generation: u64,
    /// How many attempts were admitted, which gives each its number.
    admitted: u64,
}

#[derive(Debug)]
enum CircuitState {
    /// Attempts are admitted. `failures` counts those that have failed in a row.
    Closed { failures: u32 },
    /// Attempts are refused.
    Open { until: Timestamp },
    /// A few attempts, the probes, are admitted to test the upstream. Each running probe has its number here, and the
    /// time at which it stops counting against the limit.
    HalfOpen { probes: Vec<(u64, Timestamp)> },
}

/// Identifies an attempt that the circuit has admitted, so that its result can be reported.
#[derive(Clone, Copy, Debug)]
pub(super) struct Admission {
    generation: u64,
    number: u64,
}

/// What an attempt shows of its upstream.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Health {
    /// The upstream is working.
    Up,
    /// The attempt met an outage at this time.
    DownAt(Timestamp),
    /// The attempt is no evidence either way.
    Unclear,
}

impl Circuit {
    pub(super) fn new(breaker: Breaker) -> Self {
        Self { breaker, state: CircuitState::Closed { failures: 0 }, generation: 0, admitted: 0 }
    }

    pub(super) fn state(&self) -> &'static str {
        match self.state {
            CircuitState::Closed { .. } => "closed",
            CircuitState::Open { .. } => "open",
            CircuitState::HalfOpen { .. } => "half_open",
        }
    }

    /// Admits an attempt, or returns how long to wait.
    pub(super) fn admit(&mut self, now: Timestamp) -> Result<Admission, Duration> {
        let latest = now.plus(self.breaker.open_for);
        if let CircuitState::Open { until } = &mut self.state {
            // A clock that steps back must not keep the circuit open for more than `open_for` from now.
            *until = latest.min(*until);
            if now < *until {
                return Err(super::hint(now.until(*until)));
            }
            self.state = CircuitState::HalfOpen { probes: Vec::new() };
        }
        if let CircuitState::HalfOpen { probes } = &mut self.state {
            probes.retain(|(_, expires)| now < *expires);
            if probes.len() >= self.breaker.probes
                && let Some((_, expires)) = probes.first()
            {
                return Err(super::hint(now.until(*expires).min(PROBE_HINT_MAX)));
            }
            probes.push((self.admitted + 1, latest));
        }
        self.admitted += 1;
        Ok(Admission { generation: self.generation, number: self.admitted })
    }

    /// Takes the result of an admitted attempt, which may open or close the circuit.
    pub(super) fn settle(&mut self, admission: Admission, health: Health) {
        if admission.generation != self.generation {
            return;
        }
        let next = match (&mut self.state, health) {
            (CircuitState::Closed { failures }, Health::Up) => {
                *failures = 0;
                return;
            }
            (CircuitState::Closed { failures }, Health::DownAt(_)) if *failures + 1 < self.breaker.failures => {
                *failures += 1;
                return;
            }
            (CircuitState::HalfOpen { probes }, Health::Unclear) => {
                probes.retain(|(number, _)| *number != admission.number);
                return;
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
            let failures = 1 + below(4) as u32;
            let rest = 1 + below(40);
            let probes = 1 + below(3) as usize;
            let mut circuit = Circuit::new(Breaker { failures, open_for: Duration::from_millis(rest), probes });
            let mut now = 0;
            let mut streak = 0;
            let mut opened = None::<u64>;
            let mut out: Vec<(Admission, u64, bool)> = Vec::new();
            for _ in 0..400 {
                now += below(5);
                if out.is_empty() || below(5) < 3 {
                    let probing = out.iter().filter(|(_, sent, owned)| *owned && now < sent + rest).count();
                    let expected = opened.is_none_or(|opened| opened + rest <= now && probing < probes);
                    let admitted = circuit.admit(at(now));
                    assert_eq!(admitted.is_ok(), expected, "seed {seed} at {now}");
                    assert_ne!(admitted.err(), Some(Duration::ZERO), "seed {seed}");
                    out.extend(admitted.map(|admission| (admission, now, true)));
                    continue;
                }
                let (admission, _, owned) = out.remove(below(out.len() as u64) as usize);
                let health = [Health::Up, Health::DownAt(at(now)), Health::Unclear][below(3) as usize];
                circuit.settle(admission, health);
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
