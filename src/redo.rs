//! Taking a session's last rewind back.
//!
//! ```no_run
//! use belay::redo::Redo;
//!
//! # async fn example(operator: belay::Operator, session: &belay::SessionId) -> Result<(), belay::Error> {
//! let report = operator.redo(session, Redo::last()).await?;
//! println!("{report}"); // fully redone: 2 redone
//! # Ok(())
//! # }
//! ```

pub use belay_core::redo::{Redo, RedoClass, RedoReport, RedoStep};
use belay_core::{Error, Machine, SessionId};

use crate::{Operator, catalog, telemetry};

impl Operator {
    /// Makes again, oldest first, the calls of the steps that the session's last rewind undid. Each is a new step, which is
    /// checked for conflicts, judged by this governor's policy, and can be rewound. The first that does not take effect
    /// stops the redo. The agent's mutations wait meanwhile, and a session that was fenced stays so.
    ///
    /// If the future is dropped, the redo goes on in a task. If the process dies, the next redo continues with what is
    /// left, and makes no call twice.
    ///
    /// # Errors
    /// If no rewind has undone anything, if this person is the session's agent, if the tools cannot be listed, and as for
    /// [`Operator::rewind`]. A step that could not be redone is no error: see [`RedoReport::is_fully_redone`].
    pub async fn redo(&self, session: &SessionId, redo: Redo) -> Result<RedoReport, Error> {
        let catalog = catalog::unchecked(&self.host).await?;
        let machine = Machine::redo(&self.host.rules, catalog, self.person.clone(), redo);
        telemetry::observe(session, machine, |machine| self.run(Some(session), machine)).await
    }
}
