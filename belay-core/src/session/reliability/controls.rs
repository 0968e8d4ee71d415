//! The buckets and circuits that all the sessions of one host share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::circuit::{Health, Pass};
use super::{Bucket, Circuit};
use crate::base::digest::Digest;
use crate::base::time::Timestamp;
use crate::policy::{BucketRequest, CircuitRule, Rate};
use crate::session::fact::Fact;

/// Past this many buckets in use, a call that needs a new one is refused.
const BUCKETS_MAX: usize = 100_000;
const SWEEPS_APART: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Controls {
    buckets: Mutex<Buckets>,
    /// By rule and by tool or group. Only tools that are offered get here, which bounds it.
    circuits: Mutex<BTreeMap<CircuitKey, Arc<Mutex<Circuit>>>>,
}

type CircuitKey = (usize, Arc<str>);

#[derive(Debug, Default)]
struct Buckets {
    /// Each with its rate. Of one in the store this is the last reading, and it can hold no more than that.
    by_key: BTreeMap<Digest, (Bucket, Rate)>,
    swept_at: Timestamp,
}

/// Leave for one attempt. Dropping it frees its place, and says nothing of the upstream.
#[derive(Debug)]
pub(crate) struct CircuitPermit {
    circuit: Arc<Mutex<Circuit>>,
    pass: Option<Pass>,
}

impl Controls {
    /// Takes a token from each local bucket, or from none. Then it returns the longest wait, with the
    /// position of its request. A shared bucket that is known to be empty refuses too.
    pub(crate) fn take(&self, bucket_requests: &[BucketRequest], now: Timestamp) -> Result<(), (Duration, usize)> {
        let mut buckets = lock(&self.buckets);
        buckets.sweep(now);
        let waits = bucket_requests
            .iter()
            .zip(0..)
            .filter_map(|(bucket_request, at)| Some((buckets.after(bucket_request, now).err()?, at)));
        waits.max().map_or(Ok(()), Err)?;
        for bucket_request in bucket_requests.iter().filter(|bucket_request| !bucket_request.shared) {
            if let Ok(bucket) = buckets.after(bucket_request, now) {
                buckets.by_key.insert(bucket_request.key, (bucket, bucket_request.rate));
            }
        }
        Ok(())
    }

    /// Takes back [`Controls::take`], because the store's bucket of `empty` turned out to be as given.
    pub(crate) fn give_back(&self, bucket_requests: &[BucketRequest], empty: &BucketRequest, bucket: Bucket) {
        let mut buckets = lock(&self.buckets);
        for bucket_request in bucket_requests.iter().filter(|bucket_request| !bucket_request.shared) {
            buckets.by_key.entry(bucket_request.key).and_modify(|(bucket, rate)| bucket.give_back(rate));
        }
        if buckets.by_key.len() < BUCKETS_MAX {
            buckets.by_key.insert(empty.key, (bucket, empty.rate));
        }
    }

    pub(crate) fn admit(
        &self,
        rule: &CircuitRule,
        tool: &Arc<str>,
        now: Timestamp,
        report: impl Fn(Fact),
    ) -> Result<CircuitPermit, Duration> {
        let key = (rule.position, rule.group.as_ref().unwrap_or(tool).clone());
        let new = || {
            let circuit = Circuit::new(rule.breaker);
            report(Fact::Circuit { from: None, to: circuit.state() });
            Arc::new(Mutex::new(circuit))
        };
        let circuit = lock(&self.circuits).entry(key).or_insert_with(new).clone();
        let pass = change(&report, &circuit, |circuit| circuit.admit(now))?;
        Ok(CircuitPermit { circuit, pass: Some(pass) })
    }
}

impl Buckets {
    fn after(&self, bucket_request: &BucketRequest, now: Timestamp) -> Result<Bucket, Duration> {
        match self.by_key.get(&bucket_request.key) {
            Some((bucket, _)) => bucket.take(&bucket_request.rate, now),
            None if self.by_key.len() >= BUCKETS_MAX && !bucket_request.shared => Err(SWEEPS_APART),
            None => Bucket::default().take(&bucket_request.rate, now),
        }
    }

    fn sweep(&mut self, now: Timestamp) {
        if self.swept_at.until(now).max(now.until(self.swept_at)) >= SWEEPS_APART {
            self.by_key.retain(|_, (bucket, rate)| now < bucket.full_at(rate));
            self.swept_at = now;
        }
    }
}

impl CircuitPermit {
    pub(crate) fn settle(mut self, health: Health, report: impl Fn(Fact)) {
        if let Some(pass) = self.pass.take() {
            change(&report, &self.circuit, |circuit| circuit.settle(pass, health));
        }
    }
}

impl Drop for CircuitPermit {
    fn drop(&mut self) {
        if let Some(pass) = self.pass {
            lock(&self.circuit).settle(pass, Health::Unclear);
        }
    }
}

fn change<T>(report: impl Fn(Fact), circuit: &Mutex<Circuit>, change: impl FnOnce(&mut Circuit) -> T) -> T {
    let mut circuit = lock(circuit);
    let (from, output, to) = (circuit.state(), change(&mut circuit), circuit.state());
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
        let (controls, now) = (Controls::default(), Timestamp::from_micros(5_000_000));
        let admitted =
            (0..BUCKETS_MAX + 50).filter(|number| controls.take(&[bucket_request(*number)], now).is_ok()).count();
        assert_eq!((admitted, lock(&controls.buckets).by_key.len()), (BUCKETS_MAX, BUCKETS_MAX));
        assert!(controls.take(&[bucket_request(0)], now.plus(SWEEPS_APART)).is_err(), "a sweep forgot a bucket in use");
        assert!(controls.take(&[bucket_request(0)], now.plus(2 * SWEEPS_APART)).is_ok());
        assert_eq!(lock(&controls.buckets).by_key.len(), 1);
    }
}
