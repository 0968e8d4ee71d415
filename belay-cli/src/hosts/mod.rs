//! The MCP settings of agents' hosts: where they are, what they mean, and how to change them and change them back.
//!
//! A server is moved only if it will be started as before, and if no rule of the host stops applying to it. No message
//! quotes a value from the settings, since any may be a secret.

mod disk;
mod edit;
mod entry;
mod launch;
mod moving;
mod places;
mod plan;
mod record;
mod references;
mod rules;
mod secrets;

pub(crate) use self::launch::{Launch, Tool, Unstartable};
pub(crate) use self::moving::Outcome;
pub(crate) use self::places::{Host, Place};
pub(crate) use self::plan::{Fate, Plan};
pub(crate) use self::record::Restoration;
