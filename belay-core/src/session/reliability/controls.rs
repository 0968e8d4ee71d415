//! The buckets and circuits that all the sessions of one host share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::circuit::{Admission, Health};
use super::{Bucket, Circuit};
use crate::base::digest::Digest;
use crate::base::time::Timestamp;
use crate::policy::Breaker;
use crate::policy::{BucketRequest, CircuitRule, Rate};
use crate::session::fact::Fact;

/// Past this many buckets in use, a call that needs a new one is refused.
const BUCKETS_MAX: usize = 100_000;
/// How often the buckets that have filled up again are dropped.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The rate limits, retry budgets and circuit breakers that a host keeps in memory.
#[derive(Debug, Default)]
pub(crate) struct Controls {
    buckets: Mutex<Buckets>,
    /// A call gets this far only if a transport offers its tool, so made-up names cannot grow the map.
    circuits: Mutex<BTreeMap<CircuitKey, Arc<Mutex<Circuit>>>>,
}

/// The position of the circuit's rule in the policy, and the name of the tool or of the group.
type CircuitKey = (usize, Breaker, Arc<str>);

/// The token buckets that are not full.
#[derive(Debug, Default)]
struct Buckets {
    /// Each bucket with its rate. For a shared bucket, which lives in the store, this is the copy that was last seen to
    /// be empty. Other processes only take tokens, so the stored bucket has no more than the copy.
    by_key: BTreeMap<Digest, (Bucket, Rate)>,
    swept_at: Timestamp,
}

/// A circuit's permission for one attempt. Dropping the permit frees its place among the probes, and counts as neither
/// a success nor a failure.
#[derive(Debug)]
pub(crate) struct CircuitPermit {
    circuit: Arc<Mutex<Circuit>>,
    /// `None` once the attempt's result has been reported.
    admission: Option<Admission>,
}

impl Controls {
    /// Takes a token from every local bucket, or from none if any bucket is empty. The error has the longest wait, and
    /// the position of that bucket in `bucket_requests`. A shared bucket that is known to be empty refuses too, but its
    /// token is for the caller to take in the store.
    pub(crate) fn take(&self, bucket_requests: &[BucketRequest], now: Timestamp) -> Result<(), (Duration, usize)> {
        let mut buckets = lock(&self.buckets);
        buckets.sweep(now);
        let waits = bucket_requests
            .iter()
            .zip(0..)
            .filter_map(|(bucket_request, at)| Some((buckets.after_taking(bucket_request, now).err()?, at)));
        if let Some(longest) = waits.max() {
            return Err(longest);
        }
        for bucket_request in bucket_requests.iter().filter(|bucket_request| !bucket_request.shared) {
            if let Ok(bucket) = buckets.after_taking(bucket_request, now) {
                buckets.by_key.insert(bucket_request.key, (bucket, bucket_request.rate));
            }
        }
        Ok(())
    }

    /// Returns the tokens that [`Controls::take`] took, because the shared bucket of `empty` turned out to have none.
    /// `bucket` is its stored state, which is kept so that the next call is refused without reading the store.
    pub(crate) fn give_back(&self, bucket_requests: &[BucketRequest], empty: &BucketRequest, bucket: Bucket) {
        let mut buckets = lock(&self.buckets);
        for bucket_request in bucket_requests.iter().filter(|bucket_request| !bucket_request.shared) {
            buckets.by_key.entry(bucket_request.key).and_modify(|(bucket, rate)| bucket.give_back(rate));
        }
        if buckets.by_key.len() < BUCKETS_MAX {
            buckets.by_key.insert(empty.key, (bucket, empty.rate));
        }
    }

    /// Asks the circuit of `tool` for one attempt, and creates the circuit at its first use. The error is the wait.
    pub(crate) fn admit(
        &self,
        rule: &CircuitRule,
        tool: &Arc<str>,
        now: Timestamp,
        report: impl Fn(Fact),
    ) -> Result<CircuitPermit, Duration> {
        let key = (rule.position, rule.breaker, rule.group.as_ref().unwrap_or(tool).clone());
        let new = || {
            let circuit = Circuit::new(rule.breaker);
            report(Fact::Circuit { from: None, to: circuit.state() });
            Arc::new(Mutex::new(circuit))
        };
        let circuit = lock(&self.circuits).entry(key).or_insert_with(new).clone();
        let admission = update_circuit(&report, &circuit, |circuit| circuit.admit(now))?;
        Ok(CircuitPermit { circuit, admission: Some(admission) })
    }
}

impl Buckets {
    /// Returns what a bucket would be after one token is taken, or the wait for a token. It changes nothing.
    fn after_taking(&self, bucket_request: &BucketRequest, now: Timestamp) -> Result<Bucket, Duration> {
        match self.by_key.get(&bucket_request.key) {
            Some((bucket, _)) => bucket.take(&bucket_request.rate, now),
            None if self.by_key.len() >= BUCKETS_MAX && !bucket_request.shared => Err(SWEEP_INTERVAL),
            None => Bucket::default().take(&bucket_request.rate, now),
        }
    }

    /// Drops the buckets that are full again, at most once in each interval, whichever way the clock has moved.
    fn sweep(&mut self, now: Timestamp) {
        if self.swept_at.until(now).max(now.until(self.swept_at)) >= SWEEP_INTERVAL {
            self.by_key.retain(|_, (bucket, rate)| now < bucket.full_at(rate));
            self.swept_at = now;
        }
    }
}

impl CircuitPermit {
    /// Tells the circuit what the attempt showed of the upstream.
    pub(crate) fn settle(mut self, health: Health, report: impl Fn(Fact)) {
        if let Some(admission) = self.admission.take() {
            update_circuit(&report, &self.circuit, |circuit| circuit.settle(admission, health));
        }
    }
}

impl Drop for CircuitPermit {
    fn drop(&mut self) {
        if let Some(admission) = self.admission {
            lock(&self.circuit).settle(admission, Health::Unclear);
        }
    }
}

/// Runs `update` on a circuit, and reports a change of its state once the lock is released.
fn update_circuit<T>(report: impl Fn(Fact), circuit: &Mutex<Circuit>, update: impl FnOnce(&mut Circuit) -> T) -> T {
    let mut circuit = lock(circuit);
    let from = circuit.state();
    let output = update(&mut circuit);
    let to = circuit.state();
    drop(circuit);
    if from != to {
        report(Fact::Circuit { from: Some(from), to });
    }
    output
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bucket_request(number: usize) -> BucketRequest {
        let mut key = [0; 32];
        key[..size_of::<usize>()].copy_from_slice(&number.to_le_bytes());
        let rate = Rate { tokens: 1, every: Duration::from_secs(2), burst: 1 };
        BucketRequest { key: Digest::from_bytes(key), rate, shared: false }
    }

    #[test]
    fn a_flood_of_keys_is_bounded_and_idle_ones_are_forgotten() {
        let controls = Controls::default();
        let now = Timestamp::from_micros(5_000_000);
        let admitted =
            (0..BUCKETS_MAX + 50).filter(|number| controls.take(&[bucket_request(*number)], now).is_ok()).count();
        assert_eq!((admitted, lock(&controls.buckets).by_key.len()), (BUCKETS_MAX, BUCKETS_MAX));
        assert!(
            controls.take(&[bucket_request(0)], now.plus(SWEEP_INTERVAL)).is_err(),
            "a sweep forgot a bucket in use"
        );
        assert!(controls.take(&[bucket_request(0)], now.plus(2 * SWEEP_INTERVAL)).is_ok());
        assert_eq!(lock(&controls.buckets).by_key.len(), 1);
    }
}
