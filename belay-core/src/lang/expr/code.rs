//! The host's own functions, which the contract of a tool that is written in Rust calls as `code('name', ...)`.
//!
//! A contract stays data that any process can read. Only what is computed at the time of a call needs the functions.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::base::exact::Json;

type HostFunction = dyn Fn(&[&Json]) -> Result<Json, String> + Send + Sync;

/// Functions for the expressions of [contracts with code](crate::ContractSet::with_code), by name.
#[derive(Clone, Default)]
pub struct Functions(BTreeMap<String, Arc<HostFunction>>);

impl Functions {
    /// Adds a function of the values that follow its name in `code(...)`. It must be quick, do no I/O and never panic,
    /// and may be called more than once for one call. Its error says why there is no value.
    pub fn insert(
        &mut self,
        name: impl Into<String>,
        function: impl Fn(&[&Json]) -> Result<Json, String> + Send + Sync + 'static,
    ) {
        self.0.insert(name.into(), Arc::new(function));
    }

    /// Adds all the functions of `other`.
    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.iter().map(|(name, function)| (name.clone(), function.clone())));
    }

    pub(crate) fn renamed(&self, rename: impl Fn(&str) -> String) -> Self {
        Self(self.0.iter().map(|(name, function)| (rename(name), function.clone())).collect())
    }

    pub(super) fn get(&self, name: &str) -> Option<&HostFunction> {
        self.0.get(name).map(Arc::as_ref)
    }
}

impl fmt::Debug for Functions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
