//! The secrets that a session has met, so that its later steps hide their copies.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use super::secret::{CopyDetector, Needles};

/// A session looks for this many texts. Past that, it forgets the oldest.
pub(crate) const KNOWN_MAX: usize = 1_000;

#[derive(Default)]
pub(crate) struct KnownSecrets {
    /// Oldest first.
    needles: VecDeque<(String, bool)>,
    detector: Option<Arc<CopyDetector>>,
    /// The session's epoch when those of other processes were last read. Nobody else has had a session of epoch 0.
    pub(crate) read_in_epoch: u64,
}

impl KnownSecrets {
    pub(crate) fn detector(&self) -> Option<Arc<CopyDetector>> {
        self.detector.clone()
    }

    pub(crate) fn add(&mut self, news: impl IntoIterator<Item = (String, bool)>) {
        let known: Needles = self.needles.iter().cloned().collect();
        self.needles.extend(news.into_iter().filter(|(needle, _)| !known.contains_key(needle)));
        self.needles.drain(..self.needles.len().saturating_sub(KNOWN_MAX));
        if !self.needles.is_empty() {
            self.detector = Some(Arc::new(CopyDetector::of(self.needles.iter().cloned().collect())));
        }
    }
}

impl fmt::Debug for KnownSecrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KnownSecrets").finish_non_exhaustive()
    }
}
