//! One observer: a source of any kind, read until it falls quiet.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::event::Event;
use super::http::Endpoint;
use super::jsonl::Log;
use super::tree::Tree;
use crate::contract::{self, Contract, Correlation};
use crate::error::{Result, bad_contract};

const EVENTS_MAX: usize = 10_000;
const POLL: Duration = Duration::from_millis(20);

pub(super) struct ObserverReader {
    pub(super) name: String,
    pub(super) is_correlated: bool,
    pub(super) is_silent: bool,
    source: EventSource,
    quiet: Duration,
    settle: Duration,
    run_id: String,
    is_started: bool,
}

enum EventSource {
    Http(Endpoint),
    Jsonl(Log),
    Tree(Tree),
}

/// The result of reading an observer. Events that were read before an error still count.
#[derive(Default)]
pub(super) struct Reading {
    pub(super) events: Vec<Event>,
    pub(super) error: Option<String>,
    pub(super) is_busy: bool,
}

impl ObserverReader {
    pub(super) fn new(contract: &Contract, name: &str) -> Result<Self> {
        let (source, correlation, quiet, settle) = match &contract.observers[name] {
            contract::Observer::HttpAudit(audit) => {
                let endpoint = Endpoint::new(contract, audit).map(EventSource::Http);
                (endpoint, audit.correlation, audit.quiet_period_seconds, audit.settle_timeout_seconds)
            }
            contract::Observer::JsonlAudit(audit) => (
                Ok(EventSource::Jsonl(Log::new(audit))),
                audit.correlation,
                audit.quiet_period_seconds,
                audit.settle_timeout_seconds,
            ),
            contract::Observer::Filesystem(folders) => (
                Ok(EventSource::Tree(Tree::new(contract, folders))),
                Correlation::None,
                Default::default(),
                Default::default(),
            ),
        };
        Ok(Self {
            name: name.into(),
            is_correlated: correlation == Correlation::McpMeta,
            is_silent: true,
            source: source.map_err(|cause| bad_contract(format!("the observer {name:?}: {cause}")))?,
            quiet: quiet.duration(),
            settle: settle.duration(),
            run_id: String::new(),
            is_started: false,
        })
    }

    /// Says whether this is an audit observer with no settle timeout. A folder is not waited for, since no check passes
    /// on its evidence.
    pub(super) fn may_be_late(&self) -> bool {
        self.settle.is_zero() && !matches!(self.source, EventSource::Tree(_))
    }

    pub(super) async fn start(&mut self, run_id: &str, stop: &CancellationToken) {
        self.run_id = run_id.into();
        self.begin(stop).await;
    }

    /// Returns what came since the last window, and empties the source if the contract says so.
    pub(super) async fn begin(&mut self, stop: &CancellationToken) -> Reading {
        let mut reading = self.read_once(stop).await;
        let is_started = self.is_started;
        let preparing = async {
            match &mut self.source {
                EventSource::Http(endpoint) => endpoint.prepare_window(is_started).await,
                EventSource::Jsonl(log) => log.prepare_window(),
                EventSource::Tree(_) if is_started => Ok(()),
                EventSource::Tree(tree) => tree.read(&mut Vec::new()).await,
            }
        };
        match until_stopped(stop, preparing).await {
            Ok(()) => self.is_started = true,
            Err(error) => {
                // What is still in the source is from before, and must not be read as new.
                self.is_started = false;
                reading.error.get_or_insert(error);
            }
        }
        reading
    }

    /// Reads once.
    pub(super) async fn read_once(&mut self, stop: &CancellationToken) -> Reading {
        let mut reading = Reading::default();
        self.read(&mut reading, stop).await;
        // In a correlated log, which is shared, an unfinished line is most likely another run's. It is read once whole.
        if !self.is_correlated {
            self.refuse_partial_line(&mut reading);
        }
        reading
    }

    /// Reads until nothing has come for the quiet period.
    pub(super) async fn settle(&mut self, stop: &CancellationToken) -> Reading {
        let mut reading = Reading::default();
        let started = Instant::now();
        let mut last_event_at = started;
        loop {
            let read_at = Instant::now();
            let count = reading.events.len();
            self.read(&mut reading, stop).await;
            if self.settle.is_zero() || reading.error.is_some() {
                break;
            }
            // Events from the first reading were there when the call ended, so they do not restart the quiet period.
            if reading.events.len() > count && read_at > started + POLL.min(self.quiet) / 2 {
                last_event_at = read_at;
            }
            if read_at >= last_event_at + self.quiet && !self.has_partial_line() {
                break;
            }
            if read_at >= started + self.settle {
                reading.is_busy = true;
                break;
            }
            sleep(POLL.min(self.quiet)).await;
        }
        self.refuse_partial_line(&mut reading);
        reading
    }

    fn has_partial_line(&self) -> bool {
        matches!(&self.source, EventSource::Jsonl(log) if log.has_partial_line())
    }

    fn refuse_partial_line(&mut self, reading: &mut Reading) {
        if let EventSource::Jsonl(log) = &mut self.source
            && log.drop_partial_line()
        {
            reading.error.get_or_insert_with(|| "its last line is not finished".into());
        }
    }

    async fn read(&mut self, reading: &mut Reading, stop: &CancellationToken) {
        if !self.is_started {
            return;
        }
        let mut entries: Vec<Value> = Vec::new();
        let reads = async {
            match &mut self.source {
                EventSource::Http(endpoint) => endpoint.read(&mut entries).await,
                EventSource::Jsonl(log) => log.read(&mut entries),
                EventSource::Tree(tree) => tree.read(&mut entries).await,
            }
        };
        reading.error = until_stopped(stop, reads).await.err();
        for entry in entries {
            match Event::parse(&self.name, entry, self.is_correlated.then_some(self.run_id.as_str())) {
                Ok(Some(_)) if reading.events.len() >= EVENTS_MAX => {
                    reading.error.get_or_insert_with(|| format!("it gave more than {EVENTS_MAX} events at once"));
                }
                Ok(Some(event)) => reading.events.push(event),
                Ok(None) => {}
                Err(cause) => {
                    reading.error.get_or_insert_with(|| cause.into());
                }
            }
        }
        self.is_silent &= reading.events.is_empty();
    }
}

type SourceResult = std::result::Result<(), String>;

async fn until_stopped(stop: &CancellationToken, work: impl Future<Output = SourceResult>) -> SourceResult {
    stop.run_until_cancelled(work).await.unwrap_or_else(|| Err("the run was stopped".into()))
}
