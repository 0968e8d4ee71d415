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
use self::observer::{Observer, Reading};
use crate::contract::Contract;
use crate::error::Result;

/// The most events that a run keeps from outside all windows.
const STRAYS_MAX: usize = 10_000;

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
pub(crate) struct Stray {
    pub(crate) event: Event,
    /// How many windows had ended when it came.
    pub(crate) after: usize,
    /// A connection was opened meanwhile, so the server's start may be its cause.
    pub(crate) at_start: bool,
}

/// All that the observers saw in a run.
#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) windows: Vec<Window>,
    pub(crate) strays: Vec<Stray>,
    /// The observers that reported no event at all.
    pub(crate) silent: Vec<String>,
}

pub(crate) struct Watch<'a> {
    contract: &'a Contract,
    observers: Vec<Observer>,
    run_id: String,
    /// The window of each correlated call.
    operations: HashMap<String, usize>,
    seen: Seen,
    last_call: Option<Instant>,
    stop: CancellationToken,
}

impl<'a> Watch<'a> {
    /// Reads no source yet.
    pub(crate) fn new(contract: &'a Contract, stop: CancellationToken) -> Result<Self> {
        let observers = contract.observers.keys().map(|name| Observer::new(contract, name)).collect::<Result<_>>()?;
        let (run_id, operations, seen) = Default::default();
        Ok(Self { contract, observers, run_id, operations, seen, last_call: None, stop })
    }

    /// Passes over what the sources hold from before the run. One that fails here is tried again.
    pub(crate) async fn start(&mut self, run_id: &str) {
        self.run_id = run_id.into();
        join_all(self.observers.iter_mut().map(|observer| observer.start(run_id, &self.stop))).await;
    }

    /// Opens a window, and returns its number. `at_start` says that a connection has just been opened.
    pub(crate) async fn begin(&mut self, tool: &str, at_start: bool) -> usize {
        let readings = join_all(self.observers.iter_mut().map(|observer| observer.begin(&self.stop))).await;
        let number = self.seen.windows.len();
        self.seen.windows.push(Window { tool: tool.into(), ..Window::default() });
        // An event that could not be read may have been the last call's.
        self.sort(readings, number, at_start, None, number.saturating_sub(1));
        number
    }

    pub(crate) fn window(&self, number: usize) -> &Window {
        &self.seen.windows[number]
    }

    /// Returns the `_meta` for a call in the open window, if any observer wants one.
    pub(crate) fn stamp(&mut self) -> Option<Value> {
        self.observers.iter().find(|observer| observer.is_correlated)?;
        let operation = format!("{}{:020x}", self.run_id, self.operations.len());
        self.operations.insert(operation.clone(), self.seen.windows.len().checked_sub(1)?);
        Some(json!({ CORRELATION: { "version": 1, "run_id": self.run_id, "guard_operation_id": operation } }))
    }

    /// Closes the open window, once its observers have settled.
    pub(crate) async fn end(&mut self) {
        self.last_call = Some(Instant::now());
        let readings = join_all(self.observers.iter_mut().map(|observer| observer.settle(&self.stop))).await;
        let number = self.seen.windows.len().saturating_sub(1);
        self.sort(readings, number, false, Some(number), number);
    }

    /// Lets `wait` pass since the last call, unless every audit source says itself how late it can be,
    /// and no check looks for a value that a late notification could leak.
    pub(crate) async fn linger(&self, wait: Duration) {
        let may_be_late = self.observers.iter().any(Observer::may_be_late) || self.contract.looks_for_leaks();
        if let Some(last_call) = self.last_call.filter(|_| may_be_late) {
            self.stop.run_until_cancelled(tokio::time::sleep(wait.saturating_sub(last_call.elapsed()))).await;
        }
    }

    /// Reads every source a last time. One that fails now may be hiding any call's late event.
    pub(crate) async fn finish(mut self) -> Seen {
        if self.last_call.is_some() {
            let readings = join_all(self.observers.iter_mut().map(|observer| observer.sweep(&self.stop))).await;
            if !self.stop.is_cancelled() {
                self.sort(readings, self.seen.windows.len(), false, None, 0);
            }
            let silent = self.observers.iter().filter(|observer| observer.is_silent);
            self.seen.silent = silent.map(|observer| observer.name.clone()).collect();
        }
        self.seen
    }

    /// Files what each observer read. A failure counts against the windows from `blamed` on.
    fn sort(&mut self, readings: Vec<Reading>, after: usize, at_start: bool, open: Option<usize>, blamed: usize) {
        let Seen { windows, strays, .. } = &mut self.seen;
        for (observer, mut reading) in self.observers.iter().zip(readings) {
            for event in reading.events {
                if let Some(operation) = &event.operation {
                    if let Some(window) = self.operations.get(operation).and_then(|number| windows.get_mut(*number)) {
                        window.events.push(event);
                    }
                    continue;
                }
                // One that names another tool may be an inner call of this one, or a late effect of that one.
                let window = open.and_then(|number| windows.get_mut(number));
                let named = event.tool().filter(|tool| self.contract.tools.contains_key(*tool));
                if window.as_ref().is_none_or(|window| named.is_some_and(|tool| tool != window.tool)) {
                    if strays.len() < STRAYS_MAX {
                        strays.push(Stray { event: event.clone(), after, at_start });
                    } else {
                        reading.error = Some(format!("more than {STRAYS_MAX} events came outside any call"));
                    }
                }
                if let Some(window) = window {
                    window.events.push(event);
                }
            }
            for window in windows.iter_mut().skip(blamed) {
                if let Some(error) = &reading.error {
                    window.errors.entry(observer.name.clone()).or_insert_with(|| error.clone());
                }
                window.busy.extend(reading.is_busy.then(|| observer.name.clone()));
            }
        }
    }
}
