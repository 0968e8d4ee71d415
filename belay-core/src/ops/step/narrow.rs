//! Makes the call that an approver has cut down.

use serde_json::Value;

use super::prepared::{PreparedCall, serialise_args};
use crate::model::outcome::Problem;
use crate::session::rules::{Catalog, Rules};

pub(super) fn narrow(
    prepared: &PreparedCall,
    patch: Value,
    rules: &Rules,
    catalog: &Catalog,
) -> Result<PreparedCall, Problem> {
    let mut args = (*prepared.args).clone();
    merge_patch(&mut args, patch);
    let payload = serialise_args(&mut args, rules)?;
    let mut narrowed = PreparedCall::new(prepared.contract.clone(), prepared.kind, args, payload, catalog);
    narrowed.set_redactor(prepared.redactor.clone());
    Ok(narrowed)
}

/// RFC 7396.
fn merge_patch(target: &mut Value, patch: Value) {
    let Value::Object(patch) = patch else {
        *target = patch;
        return;
    };
    let mut members = if let Value::Object(members) = target.take() { members } else { Default::default() };
    for (key, patch) in patch {
        match patch {
            Value::Null => drop(members.remove(&key)),
            patch => merge_patch(members.entry(key).or_insert(Value::Null), patch),
        }
    }
    *target = members.into();
}
