//! Counts the requests in flight, so that no caller can crowd out the others or an operator.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use belay::{Code, Error};

const TOTAL_MAX: usize = 1_024;
const PER_CALLER_MAX: usize = 256;

#[derive(Clone, Default)]
pub(super) struct ConcurrencyLimiter(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    all: usize,
    by_caller: HashMap<String, usize>,
}

/// Counts one request as in flight, until it is dropped.
pub(super) struct Permit(ConcurrencyLimiter, String);

impl ConcurrencyLimiter {
    pub(super) fn try_acquire(&self, caller: &str) -> Result<Permit, Error> {
        let mut counts = self.counts();
        if counts.all >= TOTAL_MAX || counts.by_caller.get(caller).is_some_and(|count| *count >= PER_CALLER_MAX) {
            let message = "too many requests are in flight, so this one did not run; try again shortly";
            return Err(Error::new(Code::RateLimited, message));
        }
        counts.all += 1;
        *counts.by_caller.entry(caller.into()).or_default() += 1;
        Ok(Permit(self.clone(), caller.into()))
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Counts { all, by_caller } = &mut *self.0.counts();
        *all -= 1;
        match by_caller.get_mut(&self.1) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                by_caller.remove(&self.1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_caller_gets_a_quarter_of_the_room_and_gives_it_back() {
        let limiter = ConcurrencyLimiter::default();
        let fill = |caller: &str| std::iter::from_fn(|| limiter.try_acquire(caller).ok()).collect::<Vec<_>>();
        let permits = ["a", "b", "c", "d", "e"].map(fill);
        assert_eq!(permits.each_ref().map(Vec::len), [256, 256, 256, 256, 0]);
        drop(permits);
        assert_eq!(fill("e").len(), 256);
        assert!(limiter.counts().by_caller.is_empty());
    }
}
