//! What a machine asks of its driver, and what the driver reports back.

use std::sync::Arc;
use std::time::Duration;

use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::base::id::SessionId;
use crate::model::call_error::CallError;
use crate::model::store::{Commit, Listed, Page, Record, StoreError};
use crate::model::tool::{Reply, Request};

/// The next thing for a driver to do. Each says which [`Input`] reports on it; any action on the
/// store may be answered with [`Input::StoreError`] instead. The list is closed: no release adds to it.
#[derive(Debug)]
pub enum Action<T> {
    /// Wait until no other machine of this [`Owner`](crate::Owner) has the turn, and keep the turn
    /// until [`Action::Answer`]. Then [`Input::Ready`].
    Turn,
    /// Call a tool that only reads. Then [`Input::Reply`], or [`Input::Silence`] after the time.
    Read(Request, Duration),
    /// Call a tool that changes something, exactly once; its intent is durable. Then
    /// [`Input::Reply`], or [`Input::Silence`] after the time, leaving the call running.
    Dispatch(Request, Duration),
    /// Wait this much longer for the dispatched call. Then as for [`Action::Dispatch`].
    Await(Duration),
    /// Commit to the store. Then [`Input::Ready`].
    Commit(Arc<Commit>),
    /// Read a session's lines. Then [`Input::Page`].
    Events {
        /// The session to read lines from.
        session: SessionId,
        /// How many to skip.
        after: u64,
        /// How many to read at most.
        limit: usize,
    },
    /// Read a record. Then [`Input::Record`].
    Record(String),
    /// Read records in the order of their keys. Then [`Input::Records`].
    Scan {
        /// What the keys start with.
        prefix: &'static str,
        /// The last key seen.
        after: Option<String>,
        /// How many to read at most.
        limit: usize,
    },
    /// Read a blob. Then [`Input::Blob`].
    Blob(Digest),
    /// List sessions in the order of their ids. Then [`Input::Sessions`].
    Sessions {
        /// The last id seen.
        after: Option<SessionId>,
        /// How many to list at most.
        limit: usize,
    },
    /// Wait. Then [`Input::Ready`].
    Sleep(Duration),
    /// Give this to the caller. It comes once. Unless the machine
    /// [is finished](crate::Machine::is_finished), go on in the background with [`Input::Ready`].
    Answer(Result<T, Error>),
    /// Nothing is left to do.
    Stop,
}

/// What came of an [`Action`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Input {
    /// The action is done and has nothing to report. Also the first input.
    Ready,
    /// A tool answered, or its transport failed.
    Reply(Result<Reply, CallError>),
    /// The tool has not answered yet.
    Silence,
    /// Lines of a session.
    Page(Page),
    /// A record, if there is one.
    Record(Option<Record>),
    /// Records with their keys.
    Records(Vec<(String, Record)>),
    /// A blob, if there is one.
    Blob(Option<Vec<u8>>),
    /// Sessions.
    Sessions(Vec<Listed>),
    /// The store did not do it.
    StoreError(StoreError),
}
