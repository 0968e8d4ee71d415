//! A set of contracts as the ledger keeps it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;

use super::set::load;
use super::{Contract, ContractSet};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::json;
use crate::base::limits::Limits;
use crate::base::reference::key;

/// Its contracts are compiled as they are asked for, since a rewind needs
/// few of them.
#[derive(Debug, Default)]
pub(crate) struct PinnedContracts {
    written: BTreeMap<String, Box<RawValue>>,
    compiled: BTreeMap<String, Arc<Contract>>,
}

impl PinnedContracts {
    pub(crate) fn new(bytes: &[u8], set_hash: &str) -> Result<Self, Error> {
        if set_hash.strip_prefix("sha256:").and_then(Digest::from_hex) != Some(Digest::sha256(&[bytes])) {
            return Err(Error::integrity("the stored contracts do not have the session's `set_hash`"));
        }
        Ok(Self { written: serde_json::from_slice(bytes).map_err(unreadable)?, compiled: BTreeMap::new() })
    }

    pub(crate) fn get(&mut self, tool: &str, version: Option<&str>) -> Result<Option<Arc<Contract>>, Error> {
        let key = key(tool, version);
        if let Some(contract) = self.compiled.get(&key) {
            return Ok(Some(contract.clone()));
        }
        let Some(written) = self.written.get(&key) else { return Ok(None) };
        let contract = Arc::new(reload(written)?.0);
        self.compiled.insert(key, contract.clone());
        Ok(Some(contract))
    }

    /// Returns the contracts of all versions of a tool.
    pub(crate) fn all(&mut self, tool: &str) -> Result<Vec<Arc<Contract>>, Error> {
        let keys = self.written.range(tool.to_owned()..).map(|(key, _)| key).take_while(|key| key.starts_with(tool));
        let keys: Vec<String> =
            keys.filter(|key| matches!(key.as_bytes().get(tool.len()), None | Some(b'@'))).cloned().collect();
        keys.iter().filter_map(|key| self.get(key, None).transpose()).collect()
    }

    pub(crate) fn into_set(self) -> Result<ContractSet, Error> {
        self.written
            .values()
            .map(|written| reload(written))
            .collect::<Result<Vec<_>, _>>()
            .map(|loaded| ContractSet::assemble(loaded, Default::default()))
    }
}

fn reload(written: &RawValue) -> Result<(Contract, Value), Error> {
    load(&json::parse(written.get().as_bytes()).map_err(unreadable)?, &Limits::widest()).map_err(unreadable)
}

fn unreadable(cause: impl fmt::Display) -> Error {
    Error::new(
        Code::ContractInvalid,
        format!(
            "the session's stored contracts cannot be read ({cause}); use the Belay that wrote them, or a newer one"
        ),
    )
}

impl Contract {
    /// Compiles one contract from the text that [`ContractSet::written_text`] gave.
    pub(crate) fn from_written_text(text: &str) -> Result<Self, Error> {
        Ok(reload(serde_json::from_str(text).map_err(unreadable)?)?.0)
    }
}
