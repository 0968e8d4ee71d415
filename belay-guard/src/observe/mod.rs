//! Collects side effects from a contract's observers, and sorts them by the call that they came in.
//!
//! A window is the time of one call. Sources are also read between windows and after the last, so
//! no event goes unread because it was late. This module judges nothing.

mod event;
mod http;
mod jsonl;
mod observer;
mod tree;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::event::CORRELATION;
pub(crate) use self::event::Event;
use self::observer::{ObserverReader, Reading};
use crate::contract::Contract;
use crate::error::Result;

/// The most events that a run keeps from outside all windows.
const UNATTRIBUTED_MAX: usize = 10_000;

/// What was seen during one call, or during the attempts of one replay.
#[derive(Default)]
pub(crate) struct Window {
    pub(crate) tool: String,
    pub(crate) events: Vec<Event>,
    /// What went wrong with each observer that failed.
    pub(crate) errors: BTreeMap<String, String>,
    /// The observers that had not fallen quiet when their time was up.
    pub(crate) busy: Vec<String>,
}

/// An event that cannot be tied to one window.
pub(crate) struct UnattributedEvent {
    pub(crate) event: Event,
    /// How many windows had ended when it came.
    pub(crate) after: usize,
    /// A connection was opened meanwhile, so the server's start may be its cause.
    pub(crate) at_start: bool,
}

/// All that the observers saw in a run.
#[derive(Default)]
pub(crate) struct Observations {
    pub(crate) windows: Vec<Window>,
    pub(crate) unattributed: Vec<UnattributedEvent>,
    /// The observers that reported no event at all.
    pub(crate) silent: Vec<String>,
}

/// When in the run some readings were taken.
struct Timing {
    /// How many windows had ended.
    after: usize,
    /// A connection had just been opened.
    at_start: bool,
    /// The window that was open.
    open: Option<usize>,
    /// An observer's failure is recorded in this window and all later ones.
    first_affected: usize,
}

/// Reads all observers around each call.
pub(crate) struct EventCollector<'a> {
    contract: &'a Contract,
    observers: Vec<ObserverReader>,
    run_id: String,
    /// The window of each correlated call.
    operations: HashMap<String, usize>,
    observations: Observations,
    last_call: Option<Instant>,
    stop: CancellationToken,
}

impl<'a> EventCollector<'a> {
    /// Reads no source yet.
    pub(crate) fn new(contract: &'a Contract, stop: CancellationToken) -> Result<Self> {
        let observers =
            contract.observers.keys().map(|name| ObserverReader::new(contract, name)).collect::<Result<_>>()?;
        let (run_id, operations, observations) = Default::default();
        Ok(Self { contract, observers, run_id, operations, observations, last_call: None, stop })
    }

    /// Skips what the sources hold from before the run. A source that fails now is tried again at the first window.
    pub(crate) async fn start(&mut self, run_id: &str) {
        self.run_id = run_id.into();
        join_all(self.observers.iter_mut().map(|observer| observer.start(run_id, &self.stop))).await;
    }

    /// Opens a window, and returns its number. `at_start` says that a connection has just been opened.
    pub(crate) async fn begin(&mut self, tool: &str, at_start: bool) -> usize {
        let readings = join_all(self.observers.iter_mut().map(|observer| observer.begin(&self.stop))).await;
        let number = self.observations.windows.len();
        self.observations.windows.push(Window { tool: tool.into(), ..Window::default() });
        // An event that could not be read may have been the last call's.
        let first_affected = number.saturating_sub(1);
        self.record(readings, Timing { after: number, at_start, open: None, first_affected });
        number
    }

    pub(crate) fn window(&self, number: usize) -> &Window {
        &self.observations.windows[number]
    }

    /// Returns the `_meta` for a call in the open window, if any observer wants one.
    pub(crate) fn correlation_meta(&mut self) -> Option<Value> {
        if !self.observers.iter().any(|observer| observer.is_correlated) {
            return None;
        }
        let operation = format!("{}{:020x}", self.run_id, self.operations.len());
        self.operations.insert(operation.clone(), self.observations.windows.len().checked_sub(1)?);
        Some(json!({ CORRELATION: { "version": 1, "run_id": self.run_id, "guard_operation_id": operation } }))
    }

    /// Closes the open window, once its observers have settled.
    pub(crate) async fn end(&mut self) {
        self.last_call = Some(Instant::now());
        let readings = join_all(self.observers.iter_mut().map(|observer| observer.settle(&self.stop))).await;
        let number = self.observations.windows.len().saturating_sub(1);
        self.record(readings, Timing { after: number, at_start: false, open: Some(number), first_affected: number });
    }

    /// Waits until `wait` has passed since the last call. There is no wait if every audit observer has a settle
    /// timeout of its own, and no check looks for a value that a late notification could leak.
    pub(crate) async fn wait_for_late_events(&self, wait: Duration) {
        let may_be_late = self.observers.iter().any(ObserverReader::may_be_late) || self.contract.looks_for_leaks();
        if let Some(last_call) = self.last_call.filter(|_| may_be_late) {
            self.stop.run_until_cancelled(tokio::time::sleep(wait.saturating_sub(last_call.elapsed()))).await;
        }
    }

    /// Reads every source a last time. A failure now counts against every window, since any call may have had a late
    /// event.
    pub(crate) async fn finish(mut self) -> Observations {
        if self.last_call.is_some() {
            let readings = join_all(self.observers.iter_mut().map(|observer| observer.read_once(&self.stop))).await;
            if !self.stop.is_cancelled() {
                let after = self.observations.windows.len();
                self.record(readings, Timing { after, at_start: false, open: None, first_affected: 0 });
            }
            let silent = self.observers.iter().filter(|observer| observer.is_silent);
            self.observations.silent = silent.map(|observer| observer.name.clone()).collect();
        }
        self.observations
    }

    /// Assigns each event to its window, or keeps it as unattributed, and records the observers' failures.
    fn record(&mut self, readings: Vec<Reading>, timing: Timing) {
        let Timing { after, at_start, open, first_affected } = timing;
        let Observations { windows, unattributed, .. } = &mut self.observations;
        for (observer, mut reading) in self.observers.iter().zip(readings) {
            for event in reading.events {
                if let Some(operation) = &event.operation {
                    if let Some(window) = self.operations.get(operation).and_then(|number| windows.get_mut(*number)) {
                        window.events.push(event);
                    }
                    continue;
                }
                // An event that names another tool may come from the open call using that tool, or late from an
                // earlier call of that tool. So it counts for the open window, and is also kept as unattributed.
                let window = open.and_then(|number| windows.get_mut(number));
                let named = event.tool().filter(|tool| self.contract.tools.contains_key(*tool));
                if window.as_ref().is_none_or(|window| named.is_some_and(|tool| tool != window.tool)) {
                    if unattributed.len() < UNATTRIBUTED_MAX {
                        unattributed.push(UnattributedEvent { event: event.clone(), after, at_start });
                    } else {
                        reading.error = Some(format!("more than {UNATTRIBUTED_MAX} events came outside any call"));
                    }
                }
                if let Some(window) = window {
                    window.events.push(event);
                }
            }
            for window in windows.iter_mut().skip(first_affected) {
                if let Some(error) = &reading.error {
                    window.errors.entry(observer.name.clone()).or_insert_with(|| error.clone());
                }
                if reading.is_busy {
                    window.busy.push(observer.name.clone());
                }
            }
        }
    }
}
