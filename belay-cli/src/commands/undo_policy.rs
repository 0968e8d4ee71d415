//! Chooses the policy for `rewind` and `resolve`, which a lost or broken file must not block.

use std::path::Path;

use belay::{Error, Operator, Policy, SessionId};

use crate::config::Config;
use crate::output::Out;
use crate::paths;
use crate::result::Result;

/// Returns the policy of the flag or the wrap file, or if that cannot be loaded, the session's own.
pub(super) async fn undo_policy(
    config: &Config,
    flag: Option<&Path>,
    reader: &Operator,
    session: &SessionId,
    out: &Out,
) -> Result<Policy> {
    let unusable = match config.policy(flag) {
        Ok(policy) => return Ok(policy),
        Err(error) => error,
    };
    if let Some(policy) = reader.session_policy(session).await? {
        out.warn(format!("using the session's own policy, from the ledger, in place of the file: {unusable}"));
        return Ok(policy);
    }
    // A session without its policy in the ledger was written by an older Belay, which read an empty file as the default
    // policy.
    let path = flag.map(Path::to_owned).or_else(|| config.policy.as_ref().map(|path| config.resolve(path)));
    if path.is_some_and(|path| paths::read_text(&path).is_ok_and(|text| text.trim().is_empty())) {
        out.warn(format!("using the default policy in place of the file: {unusable}"));
        return Ok(Policy::default());
    }
    let message = format!("{unusable}; the ledger has only the hash of this session's policy, so it cannot stand in");
    Err(Error::new(unusable.code(), message))
}
