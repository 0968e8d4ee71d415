//! A plain MCP client for testing a server, on which `belay-guard` is built.
//!
//! **Nothing here is governed**: a [`Probe`] sends what it is given, under no contract or policy, and records nothing.
//!
//! Unlike an [`Upstream`](crate::Upstream), a probe never reconnects, so its owner knows which requests shared an MCP
//! session. Results and refusals come back as the server gave them, and [`Overheard`] has all else that it sent.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use belay_rmcp_adapter::probe::{Failure, Place, Probe};
//! use tokio_util::sync::CancellationToken;
//!
//! # async fn run() -> Result<(), Failure> {
//! let args = vec!["server.py".into()];
//! let server = Place::Child { command: "/usr/bin/python3".into(), args, env: Vec::new(), dir: None };
//! let mut probe = Probe::open(server, Duration::from_secs(20), CancellationToken::new()).await?;
//! let tools = probe.list("tools/list", "tools").await;
//! probe.close().await;
//! println!("the server has {} tools", tools?.len());
//! # Ok(())
//! # }
//! ```

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use belay::exact::{Json, Object};
use serde_json::{Value, json};
use tokio::sync::broadcast::{self, error::TryRecvError};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::child::Program;
use super::connection::Connection;
use super::delivery::LinkError;
use super::http::Address;
use super::inbox::{Events, Inbox};
use super::link::Outgoing;
use super::settings::Destination;
use super::transcript::Transcript;
pub use super::transcript::{Overheard, Refusal};
use crate::caller::{Caller, LogFilter};
pub use crate::http_client::{client, describe};
use crate::protocol::{LISTS, LogLevel, Notification, hop};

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
    /// A Streamable HTTP endpoint, and the HTTP client to reach it with. Build that from [`client`], and give it any
    /// credentials as default headers.
    Http(reqwest::Url, reqwest::Client),
}

/// A connection that makes one request at a time, each within a timeout. The [module](self) has an example.
///
/// If a request times out, is stopped, or has its future dropped, the server is asked to cancel it, and may carry it
/// out all the same. No request is sent twice. Dropping the probe ends a child process; [`Probe::close`] also waits
/// until the process has gone.
pub struct Probe {
    connection: Connection,
    timeout: Duration,
    stop: CancellationToken,
    notifications: broadcast::Receiver<Notification>,
    transcript: Arc<Mutex<Transcript>>,
}

/// Why a request has no result. Each text gives the cause, for a person to read.
#[derive(Clone, Debug)]
pub enum Failure {
    /// The server refused the request, with a JSON-RPC error or an HTTP status.
    Refused(Refusal),
    /// No answer came within the timeout. The request may have been carried out.
    TimedOut(String),
    /// The request did not reach the server.
    NotSent(String),
    /// No usable answer came. The request may have been carried out.
    Lost(String),
}

impl Probe {
    /// Starts or reaches the server, shakes hands, and asks it to log at the level `debug`.
    ///
    /// `timeout` limits the handshake, and each later request. Cancelling `stop` ends either at once. If the future is
    /// dropped, a child process is ended.
    ///
    /// # Errors
    /// If the handshake fails. No child process is left running then.
    pub async fn open(place: Place, timeout: Duration, stop: CancellationToken) -> Result<Self, Failure> {
        let destination = match place {
            Place::Child { command, args, env, dir } => Destination::Child(Program {
                command: command.into(),
                args: args.into_iter().map(Into::into).collect(),
                env: env.into_iter().map(|(name, value)| (name, Some(value))).collect(),
                dir,
                is_isolated: true,
            }),
            Place::Http(url, client) => Destination::Http(Address::with_client(url, client)),
        };
        let events = Arc::new(Events::new());
        let notifications = events.subscribe();
        let transcript = Arc::<Mutex<Transcript>>::default();
        let inbox = Arc::new(Inbox::new(events).for_probe(transcript.clone()));
        let started = Instant::now();
        match (Connection::open(&destination, inbox.clone(), timeout, &stop).await, inbox.take_refusal()) {
            (Ok(connection), _) => {
                let probe = Self { connection, timeout, stop, notifications, transcript };
                probe.ask_for_logs().await;
                Ok(probe)
            }
            (Err(_), Some(refusal)) => Err(Failure::Refused(refusal)),
            (Err(_), None) if started.elapsed() >= timeout => {
                Err(Failure::TimedOut(format!("the server did not answer the handshake within {timeout:?}")))
            }
            (Err(cause), None) => Err(Failure::NotSent(cause)),
        }
    }

    /// A legacy server may log nothing until it is given a level. If it refuses the level, the probe goes on without
    /// logs.
    async fn ask_for_logs(&self) {
        if self.offers("logging") && !self.connection.link.is_modern() {
            let outgoing = Outgoing::new("logging/setLevel", json!({ "level": LOG_LEVEL }));
            self.with_timeout(self.connection.link.request(outgoing)).await.ok();
        }
    }

    /// Sends `tools/call` with `params`, such as `{"name": "search", "arguments": {}}`, and asks for its progress and
    /// logs.
    ///
    /// `schema` is the tool's input schema, which says which arguments must also be sent as HTTP headers. Returns the
    /// result, which is `Ok` even if it has `isError`, and a view of the other messages from the start of the call on.
    pub async fn call(&mut self, params: Value, schema: Option<&Value>) -> (Result<Value, Failure>, Overheard) {
        let overheard = Overheard::from_now(&self.transcript);
        let logs = LogLevel::parse(Some(&LOG_LEVEL.into())).map_or(LogFilter::Off, LogFilter::From);
        let meta = Object::from_iter([(hop::PROGRESS, true)]);
        let (caller, _) = Caller::new(meta, logs, CancellationToken::new());
        let schema = schema.map(Json::from);
        let outgoing =
            Outgoing { caller: Some(&caller), schema: schema.as_ref(), ..Outgoing::new("tools/call", params) };
        (self.with_timeout(self.connection.link.request(outgoing)).await.map(|result| json!(result)), overheard)
    }

    /// Makes one request, and returns its `result`. For `tools/call`, `schema` is as for [`Probe::call`].
    ///
    /// # Errors
    /// If the server refuses the request, or gives no usable answer in time.
    pub async fn request(&mut self, method: &str, params: Value, schema: Option<&Value>) -> Result<Value, Failure> {
        let schema = schema.map(Json::from);
        let outgoing = Outgoing { schema: schema.as_ref(), ..Outgoing::new(method, params) };
        self.with_timeout(self.connection.link.request(outgoing)).await.map(|result| json!(result))
    }

    /// Requests every page of `method`, such as `tools/list`, and joins the arrays that the pages have under `key`.
    /// The timeout is for all pages together.
    ///
    /// # Errors
    /// If a page does not come, a cursor repeats, or the list goes on past 1,000 pages, 10,000 entries or 64 MiB.
    pub async fn list(&mut self, method: &str, key: &str) -> Result<Vec<Value>, Failure> {
        let entries = self.with_timeout(self.connection.link.list(method, key)).await?;
        Ok(entries.iter().map(|entry| json!(entry)).collect())
    }

    /// Says whether the server announced a capability, such as `prompts`.
    pub fn offers(&self, capability: &str) -> bool {
        !self.connection.server_info.capabilities[capability].is_null()
    }

    /// Returns the `instructions` that the server gave in the handshake.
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

    /// Returns the method of each notification that a list has changed, such as `notifications/tools/list_changed`,
    /// that came since this was last called.
    pub fn changes(&mut self) -> Vec<String> {
        let mut methods = Vec::new();
        for _ in 0..=self.notifications.len() {
            match self.notifications.try_recv() {
                Ok(notification) if LISTS.iter().any(|(.., changed)| *changed == notification.method) => {
                    methods.push(notification.method)
                }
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

    async fn with_timeout<T>(&self, work: impl Future<Output = Result<T, LinkError>>) -> Result<T, Failure> {
        let answer = self.stop.run_until_cancelled(tokio::time::timeout(self.timeout, work)).await;
        match (answer, self.connection.link.inbox.take_refusal()) {
            (Some(Ok(Ok(result))), _) => Ok(result),
            (None, _) => Err(Failure::Lost("the run was interrupted".to_owned())),
            (Some(Err(_)), _) => Err(Failure::TimedOut(format!("the server gave no answer within {:?}", self.timeout))),
            (_, Some(refusal)) => Err(Failure::Refused(refusal)),
            (Some(Ok(Err(LinkError::NotSent(cause)))), None) => Err(Failure::NotSent(cause)),
            (Some(Ok(Err(error))), None) => Err(Failure::Lost(error.to_string())),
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
