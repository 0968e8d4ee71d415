//! Makes the call that an approver has cut down.

use super::prepared::{PreparedCall, serialise_args};
use crate::base::exact::Json;
use crate::model::outcome::Problem;
use crate::session::rules::{Catalog, Rules};

pub(super) fn narrow(
    prepared: &PreparedCall,
    patch: Json,
    rules: &Rules,
    catalog: &Catalog,
) -> Result<PreparedCall, Problem> {
    let mut args = (*prepared.args).clone();
    merge_patch(&mut args, patch);
    let payload = serialise_args(&mut args, rules)?;
    let mut narrowed = PreparedCall::new(prepared.contract.clone(), prepared.kind, args, payload, rules, catalog);
    narrowed.set_redactor(prepared.redactor.clone());
    Ok(narrowed)
}

/// RFC 7396.
fn merge_patch(target: &mut Json, patch: Json) {
    let Json::Object(patch) = patch else {
        *target = patch;
        return;
    };
    let mut members = if let Json::Object(members) = target.take() { members } else { Default::default() };
    // New members are added together, since each addition sorts the keys.
    let mut patched = Vec::new();
    members.retain(|key, _| !patch.get_exact(key).is_some_and(Json::is_null));
    for (key, patch) in patch.into_iter().filter(|(_, patch)| !patch.is_null()) {
        let mut member = members.get_exact(&key).cloned().unwrap_or_default();
        merge_patch(&mut member, patch);
        patched.push((key, member));
    }
    members.extend(patched);
    *target = members.into();
}
