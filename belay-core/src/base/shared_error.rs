//! Another library's error, kept as the source of one of Belay's.

use std::error::Error;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// An error that clones share, or none. It takes no part in comparisons, and is never recorded.
#[derive(Clone, Default)]
pub(crate) struct SharedError(Option<Arc<AssertUnwindSafe<Box<dyn Error + Send + Sync>>>>);

impl SharedError {
    pub(crate) fn new(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(Some(Arc::new(AssertUnwindSafe(error.into()))))
    }

    pub(crate) fn get(&self) -> Option<&(dyn Error + 'static)> {
        let shared = self.0.as_ref()?;
        Some(&*shared.0)
    }
}

impl PartialEq for SharedError {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for SharedError {}

/// Leaves the error out, since no secret in it has been redacted.
impl fmt::Debug for SharedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Some(..)" } else { "None" })
    }
}
