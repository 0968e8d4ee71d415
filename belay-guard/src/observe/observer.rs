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

/// The most that one reading takes from a source.
pub(super) const BYTES_MAX: usize = 16 << 20;
const EVENTS_MAX: usize = 10_000;
const POLL: Duration = Duration::from_millis(20);

pub(super) struct Observer {
    pub(super) name: String,
    pub(super) is_correlated: bool,
    pub(super) is_silent: bool,
    source: Source,
    quiet: Duration,
    settle: Duration,
    run_id: String,
    is_started: bool,
}

enum Source {
    Http(Endpoint),
    Jsonl(Log),
    Tree(Tree),
}

/// Events that were read before an error still count.
#[derive(Default)]
pub(super) struct Reading {
    pub(super) events: Vec<Event>,
    pub(super) error: Option<String>,
    pub(super) is_busy: bool,
}

impl Observer {
    pub(super) fn new(contract: &Contract, name: &str) -> Result<Self> {
        let (source, correlation, quiet, settle) = match &contract.observers[name] {
            contract::Observer::HttpAudit(it) => {
                let endpoint = Endpoint::new(contract, it).map(Source::Http);
                (endpoint, it.correlation, it.quiet_period_seconds, it.settle_timeout_seconds)
            }
            contract::Observer::JsonlAudit(it) => {
                (Ok(Source::Jsonl(Log::new(it))), it.correlation, it.quiet_period_seconds, it.settle_timeout_seconds)
            }
            contract::Observer::Filesystem(it) => {
                (Ok(Source::Tree(Tree::new(contract, it))), Correlation::None, Default::default(), Default::default())
            }
        };
        Ok(Self {
            name: name.into(),
            is_correlated: correlation == Correlation::McpMeta,
            is_silent: true,
            source: source.map_err(|flaw| bad_contract(format!("the observer {name:?}: {flaw}")))?,
            quiet: quiet.duration(),
            settle: settle.duration(),
            run_id: String::new(),
            is_started: false,
        })
    }

    /// A folder has no settings for settling, and completes no coverage.
    pub(super) fn may_be_late(&self) -> bool {
        self.settle.is_zero() && !matches!(self.source, Source::Tree(_))
    }

    pub(super) async fn start(&mut self, run_id: &str, stop: &CancellationToken) {
        self.run_id = run_id.into();
        self.begin(stop).await;
    }

    /// Returns what came since the last window, and empties the source if the contract says so.
    pub(super) async fn begin(&mut self, stop: &CancellationToken) -> Reading {
        let mut reading = self.sweep(stop).await;
        let is_started = self.is_started;
        let rewinding = async {
            match &mut self.source {
                Source::Http(endpoint) => endpoint.rewind(is_started).await,
                Source::Jsonl(log) => log.rewind(),
                Source::Tree(_) if is_started => Ok(()),
                Source::Tree(tree) => tree.read(&mut Vec::new()).await,
            }
        };
        match until_stopped(stop, rewinding).await {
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
    pub(super) async fn sweep(&mut self, stop: &CancellationToken) -> Reading {
        let mut reading = Reading::default();
        self.read(&mut reading, stop).await;
        // On a shared log, it is most likely another's, and is read once it is whole.
        if !self.is_correlated {
            self.refuse_half_line(&mut reading);
        }
        reading
    }

    /// Reads until nothing has come for the quiet period.
    pub(super) async fn settle(&mut self, stop: &CancellationToken) -> Reading {
        let (mut reading, started) = (Reading::default(), Instant::now());
        let mut news = started;
        loop {
            let (asked, count) = (Instant::now(), reading.events.len());
            self.read(&mut reading, stop).await;
            if self.settle.is_zero() || reading.error.is_some() {
                break;
            }
            // What the first look finds was there when the call ended.
            if reading.events.len() > count && asked > started + POLL.min(self.quiet) / 2 {
                news = asked;
            }
            if asked >= news + self.quiet && !self.has_half_line() {
                break;
            }
            if asked >= started + self.settle {
                reading.is_busy = true;
                break;
            }
            sleep(POLL.min(self.quiet)).await;
        }
        self.refuse_half_line(&mut reading);
        reading
    }

    fn has_half_line(&self) -> bool {
        matches!(&self.source, Source::Jsonl(log) if log.has_half_line())
    }

    fn refuse_half_line(&mut self, reading: &mut Reading) {
        if let Source::Jsonl(log) = &mut self.source
            && log.drop_half_line()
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
                Source::Http(endpoint) => endpoint.read(&mut entries).await,
                Source::Jsonl(log) => log.read(&mut entries),
                Source::Tree(tree) => tree.read(&mut entries).await,
            }
        };
        reading.error = until_stopped(stop, reads).await.err();
        for entry in entries {
            match Event::parse(&self.name, entry, self.is_correlated.then_some(self.run_id.as_str())) {
                Ok(Some(_)) if reading.events.len() >= EVENTS_MAX => {
                    reading.error.get_or_insert_with(|| format!("it gave more than {EVENTS_MAX} events at once"));
                }
                Ok(event) => reading.events.extend(event),
                Err(flaw) => drop(reading.error.get_or_insert_with(|| flaw.into())),
            }
        }
        self.is_silent &= reading.events.is_empty();
    }
}

type Done = std::result::Result<(), String>;

async fn until_stopped(stop: &CancellationToken, work: impl Future<Output = Done>) -> Done {
    stop.run_until_cancelled(work).await.unwrap_or_else(|| Err("the run was stopped".into()))
}
