//! Runs a contract again and again, and tells a webhook what is newly wrong.
//!
//! An alert is recorded only after the webhook accepts it, and the record is deleted when its finding goes away. So
//! delivery is at least once: an outage loses no alert, and a finding that comes back is sent again.

mod webhook;

use std::fmt;
use std::path::PathBuf;

use belay::{Code, Error, Escaped};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::webhook::Webhook;
use crate::contract::{Alerts, Contract};
use crate::digest::hash;
use crate::error::Result;
use crate::history::History;

use crate::report::{Finding, SavedRun, Severity, Status};
use crate::run::{RunOptions, run, stoppable};

/// Watches a server: each [`cycle`](Self::cycle) reads the contract anew, runs it and sends alerts.
#[must_use]
pub struct Monitor {
    path: PathBuf,
    options: RunOptions,
    webhook_url: Option<String>,
    minimum_severity: Option<Severity>,
    /// The last contract that loaded. If the file stops loading, this one's webhook gets the alert.
    contract: Option<Contract>,
}

/// What one cycle of a [`Monitor`] did.
#[derive(Debug)]
#[non_exhaustive]
pub struct Cycle {
    /// The run, or why there was none.
    pub run: Result<SavedRun>,
    /// The ids of the findings that the webhook took.
    pub sent: Vec<String>,
    /// The ids of the findings that were not sent, because an earlier cycle had sent them.
    pub suppressed: Vec<String>,
    /// What went wrong with alerts. Those that were not taken are tried again in the next cycle.
    pub faults: Vec<Error>,
    /// Whether `stop` completed. A run that it cut short sends no alerts.
    pub stopped: bool,
}

impl Monitor {
    /// Watches the server of a contract file.
    pub fn new(contract: impl Into<PathBuf>, options: RunOptions) -> Self {
        Self { path: contract.into(), options, webhook_url: None, minimum_severity: None, contract: None }
    }

    /// Sends alerts here, whatever the contract's `alerts` say.
    ///
    /// # Errors
    /// If it is no HTTP or HTTPS URL.
    pub fn webhook_url(self, url: String) -> Result<Self> {
        webhook::parse(&url).map(|_| Self { webhook_url: Some(url), ..self })
    }

    /// Sends alerts from this severity up, whatever the contract says.
    pub fn minimum_severity(self, severity: Severity) -> Self {
        Self { minimum_severity: Some(severity), ..self }
    }

    /// Runs the contract as [`run`] does, and sends the alerts. If it cannot be run, that is an alert.
    pub async fn cycle(&mut self, stop: impl Future<Output = ()>) -> Cycle {
        let token = CancellationToken::new();
        let work = async {
            let run = match Contract::load(&self.path) {
                Ok(contract) => run(self.contract.insert(contract), &self.options, token.cancelled()).await,
                Err(error) => Err(error),
            };
            let mut cycle = Cycle { run, sent: Vec::new(), suppressed: Vec::new(), faults: Vec::new(), stopped: false };
            if let Some(Err(fault)) = token.run_until_cancelled(self.alert(&mut cycle)).await {
                cycle.faults.push(fault);
            }
            Cycle { stopped: token.is_cancelled(), ..cycle }
        };
        stoppable(token.clone(), stop, Box::pin(work)).await
    }

    async fn alert(&self, cycle: &mut Cycle) -> Result<()> {
        let contract = self.contract.as_ref();
        let unset = Alerts::default();
        let alerts = contract.map_or(&unset, |contract| &contract.alerts);
        let Some(url) = self.webhook_url.as_ref().or(alerts.webhook_url.as_ref().filter(|_| alerts.enabled)) else {
            return Ok(());
        };
        let mut webhook = Webhook::new(url)?;
        let redactor = contract.map(Contract::redactor).unwrap_or_default();
        let (server, target) = contract
            .map(|contract| (redactor.text(&contract.server.name), contract.server.target()))
            .unwrap_or_default();
        let minimum = self.minimum_severity.unwrap_or(alerts.minimum_severity);
        let (findings, run_id) = match &cycle.run {
            Ok(SavedRun { report, .. }) => {
                let severe = report
                    .ranked()
                    .into_iter()
                    .filter(|finding| finding.needs_attention() && finding.severity >= minimum);
                (severe.cloned().collect(), Some(&report.run_id))
            }
            Err(error) => (vec![could_not_run(redactor.text(&error.to_string()))], None),
        };
        // One history may serve several monitors, and each may clear only its own records.
        let scope = hash(&json!(std::path::absolute(&self.path).as_ref().unwrap_or(&self.path).to_string_lossy()));
        let fingerprints = findings.iter().map(|finding| {
            hash(&json!([
                scope,
                server,
                target,
                finding.test_id,
                finding.category,
                finding.status,
                finding.severity,
                finding.title
            ]))
        });
        let fingerprints: Vec<_> = fingerprints.collect();

        // Without the history, alerts are repeated rather than lost.
        let mut history = ok_or_record(History::open(&self.options.database).await, &mut cycle.faults);
        if let Some(history) = history.as_mut().filter(|_| cycle.run.is_ok()) {
            ok_or_record(history.clear_alerts(&scope, &fingerprints).await, &mut cycle.faults);
        }
        for (finding, fingerprint) in findings.iter().zip(&fingerprints) {
            let Finding { test_id, title, severity, .. } = finding;
            if let Some(history) = history.as_mut().filter(|_| alerts.only_new) {
                let age = ok_or_record(history.hours_since_alert(fingerprint).await, &mut cycle.faults).flatten();
                if age.is_some_and(|hours| alerts.repeat_after_hours.is_none_or(|after| hours < after)) {
                    cycle.suppressed.push(test_id.clone());
                    continue;
                }
            }
            let subject =
                if contract.is_some() { format!("{server} ({target})") } else { self.path.display().to_string() };
            let text = format!("Belay Guard: {} {test_id} on {subject}: {title}", severity.to_string().to_uppercase());
            let mut alert = json!({
                "text": Escaped(&text).to_string(), "run_id": run_id, "target": target, "server": server, "finding": finding,
            });
            if let Err(cause) = webhook.post(&alert).await {
                let message = format!("the webhook did not take the alert for {test_id} ({cause}); check its URL");
                cycle.faults.push(Error::new(Code::UpstreamUnavailable, message));
                continue;
            }
            cycle.sent.push(test_id.clone());
            if let Some(history) = &mut history {
                alert["scope"] = json!(scope);
                ok_or_record(history.record_alert(fingerprint, finding, &alert).await, &mut cycle.faults);
            }
        }
        if let Some(history) = history {
            history.close().await;
        }
        Ok(())
    }
}

/// Leaves out the webhook's URL.
impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").field("contract", &self.path).finish_non_exhaustive()
    }
}

fn ok_or_record<T>(result: Result<T>, faults: &mut Vec<Error>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(fault) => {
            faults.push(fault);
            None
        }
    }
}

/// The finding for a contract that could not be run. It is sent whatever the minimum severity is, because silence
/// would look like a pass.
fn could_not_run(cause: String) -> Finding {
    let mut finding = Finding::new("MONITOR-001", "monitor", "The contract could not be run", Status::Error);
    finding.severity = Severity::High;
    finding.observed = cause.into();
    finding.remediation = Some("Mend what `observed` names. Until then nothing is tested.".into());
    finding
}
