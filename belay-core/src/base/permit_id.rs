//! The id by which any process finishes a call that another has begun.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};

use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::{Entropy, SessionId};

/// Names the permit for one call that its host runs. Whoever has it can say what came of the call, so treat it as a
/// secret. The ledger has only its hash.
#[derive(Clone, Deserialize, Eq, PartialEq)]
#[serde(try_from = "String")]
pub struct PermitId {
    session: SessionId,
    step: u64,
    secret: Digest,
}

impl PermitId {
    pub(crate) fn generate(session: &SessionId, step: u64, entropy: &mut Entropy) -> Self {
        Self { session: session.clone(), step, secret: Digest::from_bytes(entropy.take()) }
    }

    /// Returns the session of the call.
    pub fn session(&self) -> &SessionId {
        &self.session
    }

    /// Returns the call's number in the session.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// Returns what the ledger keeps of it.
    pub(crate) fn hashed(&self) -> Digest {
        Digest::blake3(self.secret.as_bytes())
    }
}

impl FromStr for PermitId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let read = || {
            let (session, rest) = text.split_once('.')?;
            let (step, secret) = rest.split_once('.')?;
            Some(Self { session: session.parse().ok()?, step: step.parse().ok()?, secret: Digest::from_hex(secret)? })
        };
        read()
            .ok_or_else(|| Error::new(Code::InvalidRequest, "that is not the id of a permit; pass the id on unchanged"))
    }
}

impl TryFrom<String> for PermitId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl Serialize for PermitId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for PermitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.session, self.step, self.secret)
    }
}

/// Leaves the secret out.
impl fmt::Debug for PermitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.*", self.session, self.step)
    }
}
