//! Chooses the sequences of samples to try. Pure: a seed gives the same ones each time.

use std::collections::HashSet;

use belay::Reversibility;

use super::samples::Sample;

/// How often to shuffle for each order that is wanted. A few samples have fewer orders than that.
const SHUFFLES_MAX: usize = 20;

/// Each sample alone, each mutation twice in a row, and then all mutations in distinct random orders.
/// A call with no undo is never made.
pub(super) fn schedule(samples: &[Sample], seed: u64, orders: usize) -> Vec<Vec<usize>> {
    let tried = (0..samples.len()).filter(|&at| samples[at].claim != Some(Reversibility::Irreversible));
    let mutations: Vec<_> = tried.clone().filter(|&at| samples[at].claim.is_some()).collect();
    let mut random = fastrand::Rng::with_seed(seed);
    let mut seen = HashSet::new();
    let shuffled = (0..orders * SHUFFLES_MAX).map(|_| {
        let mut order = mutations.clone();
        random.shuffle(&mut order);
        order
    });
    let distinct = shuffled.filter(|order| order.len() > 1 && seen.insert(order.clone())).take(orders);
    tried.map(|at| vec![at]).chain(mutations.iter().map(|&at| vec![at, at])).chain(distinct).collect()
}
