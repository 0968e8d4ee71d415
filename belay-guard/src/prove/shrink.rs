//! Looks for a shorter sequence that refutes the same contract. Pure: the caller runs each candidate.

use std::collections::HashSet;

const TRIALS_MAX: usize = 100;

#[derive(Debug)]
pub(super) struct Shrinker {
    /// The shortest sequence of samples that is known to fail, and the position of the step at fault.
    best: Vec<usize>,
    at: usize,
    tried: HashSet<Vec<usize>>,
}

impl Shrinker {
    pub(super) fn new(failing: &[usize], at: usize) -> Self {
        Self { best: failing.to_vec(), at, tried: HashSet::new() }
    }

    /// Returns the next sequence to try.
    pub(super) fn candidate(&mut self) -> Option<Vec<usize>> {
        let candidate = self.untried().filter(|_| self.tried.len() < TRIALS_MAX)?;
        self.tried.insert(candidate.clone());
        Some(candidate)
    }

    pub(super) fn failed(&mut self, candidate: Vec<usize>, at: usize) {
        self.best = candidate;
        self.at = at;
    }

    /// Says whether leaving out any one call is known to hide the fault.
    pub(super) fn is_smallest(&self) -> bool {
        self.untried().is_none()
    }

    /// Returns the next candidate, shortest first. Each candidate that fails costs a new server, and one that passes is
    /// cheap, so this order needs the fewest servers.
    fn untried(&self) -> Option<Vec<usize>> {
        let Self { best, at, tried } = self;
        let earlier = best.get(..*at)?;
        let &culprit = best.get(*at)?;
        let pairs = earlier.iter().rev().map(|&other| vec![other, culprit]);
        let without = |left_out| [&best[..left_out], &best[left_out + 1..]].concat();
        let shorter = [vec![culprit]].into_iter().chain(pairs).chain([best[..=*at].to_vec()]);
        shorter
            .chain((0..best.len()).map(without))
            .find(|candidate| (1..best.len()).contains(&candidate.len()) && !tried.contains(candidate))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sequence fails at its 9 if it has all of `needed`.
    fn shrunk(sequence: &[usize], needed: &[usize]) -> Shrinker {
        let fault = |sequence: &[usize]| {
            sequence.iter().position(|&sample| sample == 9).filter(|_| needed.iter().all(|one| sequence.contains(one)))
        };
        let mut shrinker = Shrinker::new(sequence, fault(sequence).unwrap());
        while let Some(candidate) = shrinker.candidate() {
            if let Some(at) = fault(&candidate) {
                shrinker.failed(candidate, at);
            }
        }
        shrinker
    }

    #[test]
    fn only_the_calls_that_the_fault_needs_are_left() {
        for smallest in [&[9][..], &[2, 9], &[1, 4, 9], &[0, 9, 6]] {
            let shrinker = shrunk(&[0, 1, 2, 3, 4, 9, 5, 6], smallest);
            assert_eq!((shrinker.best.as_slice(), shrinker.is_smallest()), (smallest, true));
        }
    }

    #[test]
    fn a_search_that_runs_out_of_trials_does_not_claim_the_smallest() {
        let long: Vec<_> = (9..200).rev().collect();
        let shrinker = shrunk(&long, &[50, 60]);
        assert_eq!((shrinker.tried.len(), shrinker.is_smallest()), (TRIALS_MAX, false));
    }
}
