//! Taking users' data out of a ledger, which still verifies afterwards.
//!
//! ```
//! use belay::erasure::Selection;
//! use belay::{Call, Governor, Principal, Tools, Value, json};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), belay::Error> {
//! let tools = Tools::new().read("find_customer", |_: Value| async { Ok("found") });
//! let governor = Governor::builder().transport(tools).build()?;
//! let session = governor.start(Principal::new("support-bot")?).await?;
//! session.govern(Call::new("find_customer", json!({ "email": "ada@example.com" }))).await?;
//!
//! let operator = governor.operator(Principal::new("dana")?);
//! let erased = operator.erase(Selection::Matching("ada@example.com".into())).await?;
//! assert!(erased.is_complete());
//! assert_eq!(erased.steps(), 1);
//! # Ok(())
//! # }
//! ```

use std::path::Path;
use std::time::Duration;

pub use belay_core::erasure::{Erasure, ErasureRecord, Kept, Selection, SessionErasure};
use belay_core::{Digest, Error, Export, Machine, SigningKey};

use crate::disk::{blocking, create_folder};
use crate::operator::Operator;

const BLOBS_PER_PAGE: usize = 10_000;

impl Operator {
    /// Erases what is selected from the ledger's events, records, blobs and files, and records who did it. An erased
    /// step cannot be undone. What is still open is [kept](Erasure::kept).
    ///
    /// It reads the whole ledger, and the store rewrites its files, so other writers may have to wait. If the future is
    /// dropped or the process dies, the ledger verifies, and the next erasure finishes the work.
    ///
    /// # Errors
    /// If the session is unknown or the text too short, or if the store fails or cannot erase.
    pub async fn erase(&self, selection: Selection) -> Result<Erasure, Error> {
        self.carry_out(self.plan_erasure(selection).await?).await
    }

    /// Removes each session that has had no event for this long, whole, as [`Operator::erase`] removes data. To keep
    /// signed copies, [plan](Operator::plan_prune) it and [archive](Operator::archive) the plan first.
    ///
    /// # Errors
    /// As for [`Operator::erase`].
    pub async fn prune(&self, older_than: Duration) -> Result<Erasure, Error> {
        self.carry_out(self.plan_prune(older_than).await?).await
    }

    /// Says what [`Operator::erase`] would do. It only reads.
    ///
    /// # Errors
    /// If the session is unknown or the text too short, or if the store fails.
    pub async fn plan_erasure(&self, selection: Selection) -> Result<Erasure, Error> {
        self.run(None, Machine::plan_erasure(selection, &self.host.rules)).await
    }

    /// Says what [`Operator::prune`] would do. It only reads.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn plan_prune(&self, older_than: Duration) -> Result<Erasure, Error> {
        self.plan_erasure(Selection::IdleSince(self.host.now().minus(older_than))).await
    }

    /// Writes a signed bundle of each session of a plan, as `SESSION.json` in `folder`. The bundles have the sealed
    /// values too, since they are about to be the only copy.
    ///
    /// # Errors
    /// As for [`Operator::export`].
    pub async fn archive(&self, plan: &Erasure, key: &SigningKey, folder: impl AsRef<Path>) -> Result<(), Error> {
        let folder = folder.as_ref();
        let to_create = folder.to_owned();
        blocking(move || create_folder(&to_create)).await?;
        for SessionErasure { session, .. } in &plan.sessions {
            let export = Export::new(session.clone(), key.clone()).with_sealed_values();
            self.export_with(export, folder.join(format!("{session}.json")), |_| {}).await?;
        }
        Ok(())
    }

    /// Erases what a plan names, and no more, and says what it did. What has been used or opened since is kept.
    ///
    /// # Errors
    /// As for [`Operator::erase`].
    pub async fn carry_out(&self, mut plan: Erasure) -> Result<Erasure, Error> {
        let limits = self.host.rules.limits();
        // Listed first, so that a store that cannot erase says so before anything has changed.
        let blobs = self.blobs().await?;
        let sessions = std::mem::take(&mut plan.sessions);
        let mut done = plan;
        for planned in sessions {
            let journal = planned.journal().cloned();
            done.extend(self.run(journal.as_ref(), Machine::erase_session(planned, &self.person, limits)).await?);
        }
        self.run(None, Machine::finish_erasure(&done, blobs, &self.person, limits)).await?;
        self.host.store.compact().await?;
        Ok(done)
    }

    async fn blobs(&self) -> Result<Vec<Digest>, Error> {
        let mut blobs = Vec::new();
        loop {
            let page = self.host.store.blobs(blobs.last().copied(), BLOBS_PER_PAGE).await?;
            if page.is_empty() {
                return Ok(blobs);
            }
            blobs.extend(page);
        }
    }
}
