//! One connection to a server under test, for `belay-guard`. It is no part of the API.
//!
//! Unlike an [`Upstream`](super::Upstream), it is never opened again, so its owner knows which
//! requests shared a session. Answers and refusals come back as the server gave them.

mod overheard;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio::sync::broadcast::{self, error::TryRecvError};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use self::overheard::Overheard;
pub(super) use self::overheard::Transcript;
use super::builder::Target;
use super::child::Program;
use super::connection::Connection;
use super::http::Address;
pub use super::http::{client, describe};
use super::inbox::{Events, Inbox};
use super::link::{Ask, LinkError};
use crate::caller::{Caller, Logs};
use crate::protocol::{LISTS, Level, Note, hop};

/// The level at which a server logs everything.
const LOG_LEVEL: &str = "debug";

/// Where a server is.
#[derive(Clone)]
pub enum Place {
    /// A child process. Its standard error, which may hold secrets, is dropped.
    Child {
        /// The executable.
        command: PathBuf,
        /// Its arguments.
        args: Vec<String>,
        /// Its whole environment.
        env: Vec<(OsString, OsString)>,
        /// Its working directory.
        dir: Option<PathBuf>,
    },
    /// An endpoint, and the client whose headers and rules apply.
    Http(reqwest::Url, reqwest::Client),
}

/// A connection that makes one request at a time, each within a deadline.
pub struct Probe {
    connection: Connection,
    patience: Duration,
    stop: CancellationToken,
    notes: broadcast::Receiver<Note>,
    transcript: Arc<Mutex<Transcript>>,
}

/// Why there is no result.
#[derive(Clone, Debug)]
pub enum Failure {
    /// The server said no, in a JSON-RPC error or an HTTP status.
    Refused(Refusal),
    /// The deadline passed.
    TimedOut(String),
    /// The request never left.
    NotSent(String),
    /// The request may have been carried out.
    Lost(String),
}

/// A server's own words for a refusal.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The HTTP status, unless it was one of success.
    pub status: Option<u16>,
    /// With a status, the body as a string. Without, `{"error": ...}`.
    pub words: Value,
}

impl Probe {
    /// Shakes hands. `patience` limits that, and each request. `stop` ends either at once.
    ///
    /// # Errors
    /// If there is no handshake. Nothing is left running then.
    pub async fn open(place: Place, patience: Duration, stop: CancellationToken) -> Result<Self, Failure> {
        let target = match place {
            Place::Child { command, args, env, dir } => Target::Child(Program {
                command: command.into(),
                args: args.into_iter().map(Into::into).collect(),
                env: env.into_iter().map(|(name, value)| (name, Some(value))).collect(),
                dir,
                is_apart: true,
            }),
            Place::Http(url, client) => Target::Http(Address { client, url }),
        };
        let events = Arc::new(Events::new());
        let notes = events.subscribe();
        let transcript = Arc::<Mutex<Transcript>>::default();
        let inbox = Arc::new(Inbox::new(events).for_probe(transcript.clone()));
        let started = Instant::now();
        match (Connection::open(&target, inbox.clone(), patience, &stop).await, inbox.take_refusal()) {
            (Ok(connection), _) => {
                let probe = Self { connection, patience, stop, notes, transcript };
                probe.ask_for_logs().await;
                Ok(probe)
            }
            (Err(_), Some(refusal)) => Err(Failure::Refused(refusal)),
            (Err(_), None) if started.elapsed() >= patience => {
                Err(Failure::TimedOut(format!("the server did not answer the handshake within {patience:?}")))
            }
            (Err(cause), None) => Err(Failure::NotSent(cause)),
        }
    }

    /// A legacy server may log nothing until it is given a level. One that refuses is tested all the same.
    async fn ask_for_logs(&self) {
        if self.offers("logging") && !self.connection.link.is_modern() {
            let ask = Ask::new("logging/setLevel", json!({ "level": LOG_LEVEL }));
            self.in_time(self.connection.link.request(ask)).await.ok();
        }
    }

    /// Calls a tool, whose input schema is `schema`, and asks for its progress and its logs.
    pub async fn call(&mut self, params: Value, schema: Option<&Value>) -> (Result<Value, Failure>, Overheard) {
        let overheard = Overheard::from_now(&self.transcript);
        let logs = Level::parse(Some(&LOG_LEVEL.into())).map_or(Logs::Off, Logs::From);
        let meta = Map::from_iter([(hop::PROGRESS.to_owned(), true.into())]);
        let (caller, _) = Caller::new(meta, logs, CancellationToken::new());
        let ask = Ask { caller: Some(&caller), schema, ..Ask::new("tools/call", params) };
        (self.in_time(self.connection.link.request(ask)).await.map(Value::Object), overheard)
    }

    /// Makes one request. `schema` is the input schema of a tool that is called.
    ///
    /// # Errors
    /// If no result comes.
    pub async fn request(&mut self, method: &str, params: Value, schema: Option<&Value>) -> Result<Value, Failure> {
        // With a caller, an answer is kept even if a number in it is too large to be exact.
        let (caller, _) = Caller::new(Map::new(), Logs::Off, CancellationToken::new());
        let ask = Ask { caller: Some(&caller), schema, ..Ask::new(method, params) };
        self.in_time(self.connection.link.request(ask)).await.map(Value::Object)
    }

    /// Returns what all pages of a list hold under `key`.
    ///
    /// # Errors
    /// If a page does not come, or the list has no end.
    pub async fn list(&mut self, method: &str, key: &str) -> Result<Vec<Value>, Failure> {
        self.in_time(self.connection.link.list(method, key)).await
    }

    /// Says whether the server announced a capability, such as `prompts`.
    pub fn offers(&self, capability: &str) -> bool {
        !self.connection.server_info.capabilities[capability].is_null()
    }

    /// Returns what the server told its clients in the handshake.
    pub fn instructions(&self) -> Option<&str> {
        self.connection.server_info.instructions.as_deref()
    }

    /// Returns the revision of MCP that was agreed.
    pub fn revision(&self) -> Option<&str> {
        self.connection.link.version.get().map(String::as_str)
    }

    /// Says whether another request can be made.
    pub fn is_open(&self) -> bool {
        self.connection.is_usable()
    }

    /// Returns the notifications that a list has changed, since this was last asked.
    pub fn changes(&mut self) -> Vec<String> {
        let mut methods = Vec::new();
        for _ in 0..=self.notes.len() {
            match self.notes.try_recv() {
                Ok(note) if LISTS.iter().any(|(.., changed)| *changed == note.method) => methods.push(note.method),
                Ok(_) | Err(TryRecvError::Lagged(_)) => {}
                Err(_) => break,
            }
        }
        methods
    }

    /// Ends the connection, and a child's whole process group with it, in about a second at most.
    pub async fn close(self) {
        self.connection.link.close().await;
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, LinkError>>) -> Result<T, Failure> {
        let answer = self.stop.run_until_cancelled(tokio::time::timeout(self.patience, work)).await;
        match (answer, self.connection.link.inbox.take_refusal()) {
            (Some(Ok(Ok(result))), _) => Ok(result),
            (None, _) => Err(Failure::Lost("the run was interrupted".to_owned())),
            (Some(Err(_)), _) => {
                Err(Failure::TimedOut(format!("the server gave no answer within {:?}", self.patience)))
            }
            (_, Some(refusal)) => Err(Failure::Refused(refusal)),
            (Some(Ok(Err(LinkError::NotSent(cause)))), None) => Err(Failure::NotSent(cause)),
            (Some(Ok(Err(fault))), None) => Err(Failure::Lost(fault.to_string())),
        }
    }
}

impl std::fmt::Debug for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Place").finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Probe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Probe").finish_non_exhaustive()
    }
}
