//! Turns what the driver does and what the core reports into spans, events and metrics.
//!
//! Everything here is made of fixed words, codes and numbers, apart from the tool's name and the
//! session's id in spans. The labels of a success are literals, which the `metrics` crate keeps in
//! statics. So with no recorder or subscriber installed, a call that succeeds allocates nothing here.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use belay_core::permit::Begun;
use belay_core::redo::RedoReport;
use belay_core::store::StoreError;
use belay_core::{Code, Error, Fact, Input, Machine, Outcome, Plan, Report, Request, SessionId};
use metrics::{counter, gauge};
use tokio::time::Instant;
use tracing::field::{Empty, display};
use tracing::{Instrument as _, Span, debug, debug_span, info, info_span};

/// Registers a metric by `operation` and `outcome`.
macro_rules! by_outcome {
    ($kind:ident, $name:literal, $operation:expr, $ending:expr) => {
        match ($operation, $ending) {
            ("read", Ending::Success) => metrics::$kind!($name, "operation" => "read", "outcome" => "success"),
            ("mutation", Ending::Success) => metrics::$kind!($name, "operation" => "mutation", "outcome" => "success"),
            (operation, ending) => metrics::$kind!($name, "operation" => operation, "outcome" => ending.to_string()),
        }
    };
}

/// The value of the `outcome` label.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Ending {
    Success,
    /// The host has got a permit. The call is counted when that is finished.
    Permitted,
    /// The future was dropped. A mutation whose intent is committed runs on, and its attempt span has the result.
    Cancelled,
    Failure(Code),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Success => f.write_str("success"),
            Self::Permitted => f.write_str("permitted"),
            Self::Cancelled => f.write_str("cancelled"),
            Self::Failure(code) => code.fmt(f),
        }
    }
}

/// The answer of an operation that gets a span of its own: a call, a plan or a rewind.
pub(crate) trait Observed: Sized {
    fn span() -> Span;

    fn ending(&self, _: &Span) -> Ending {
        Ending::Success
    }

    fn count(_operation: &'static str, _: Ending, _took: Duration) {}
}

impl Observed for Outcome {
    fn span() -> Span {
        info_span!("belay.call", session = Empty, tool = Empty, operation = Empty, step = Empty, outcome = Empty)
    }

    fn ending(&self, span: &Span) -> Ending {
        span.record("step", self.step());
        match self {
            Self::Done(_) => Ending::Success,
            Self::Pending(_) => Ending::Failure(Code::ApprovalRequired),
            Self::Refused(problem) | Self::Failed(problem) | Self::Unknown(problem) => Ending::Failure(problem.code),
        }
    }

    fn count(operation: &'static str, ending: Ending, took: Duration) {
        by_outcome!(counter, "belay_calls_total", operation, ending).increment(1);
        by_outcome!(histogram, "belay_call_duration_seconds", operation, ending).record(took);
    }
}

impl Observed for Begun {
    fn span() -> Span {
        info_span!("belay.begin", session = Empty, tool = Empty, operation = Empty, step = Empty, outcome = Empty)
    }

    fn ending(&self, span: &Span) -> Ending {
        match self {
            Self::Answered(outcome) => outcome.ending(span),
            Self::Permitted(permit) => {
                span.record("step", permit.id().step());
                Ending::Permitted
            }
        }
    }

    fn count(operation: &'static str, ending: Ending, took: Duration) {
        if !matches!(ending, Ending::Permitted) {
            Outcome::count(operation, ending, took);
        }
    }
}

impl Observed for RedoReport {
    fn span() -> Span {
        info_span!("belay.redo", session = Empty, fully_redone = Empty, outcome = Empty)
    }

    fn ending(&self, span: &Span) -> Ending {
        span.record("fully_redone", self.is_fully_redone());
        Ending::Success
    }
}

impl Observed for Plan {
    fn span() -> Span {
        info_span!("belay.plan", session = Empty, tool = Empty, operation = Empty, outcome = Empty)
    }

    fn count(operation: &'static str, ending: Ending, _: Duration) {
        by_outcome!(counter, "belay_plans_total", operation, ending).increment(1);
    }
}

impl Observed for Report {
    fn span() -> Span {
        info_span!("belay.rewind", session = Empty, fully_rewound = Empty, outcome = Empty)
    }

    fn ending(&self, span: &Span) -> Ending {
        span.record("fully_rewound", self.is_fully_rewound());
        Ending::Success
    }
}

/// Records and counts the ending when it is dropped, so that work which is cancelled is counted too.
struct ReportOnDrop<F: Fn(Ending)> {
    span: Span,
    ending: Ending,
    count: F,
}

impl<F: Fn(Ending)> Drop for ReportOnDrop<F> {
    fn drop(&mut self) {
        ignore_panic(|| {
            self.span.record("outcome", display(self.ending));
            (self.count)(self.ending);
        });
    }
}

/// Runs a machine in the span of its kind.
pub(crate) async fn observe<T: Observed, F: Future<Output = Result<T, Error>>>(
    session: &SessionId,
    machine: Machine<T>,
    run: impl FnOnce(Machine<T>) -> F,
) -> Result<T, Error> {
    let (tool, mutates) = machine.tool().unzip();
    let span = none_if_disabled(T::span());
    let began = Instant::now();
    let operation = mutates.map_or("unknown", operation);
    span.record("session", session.as_str()).record("tool", tool).record("operation", operation);
    let count = |ending| T::count(operation, ending, began.elapsed());
    let mut guard = ReportOnDrop { span, ending: Ending::Cancelled, count };
    let answer = run(machine).instrument(guard.span.clone()).await;
    guard.ending = match &answer {
        Ok(answer) => answer.ending(&guard.span),
        Err(error) => Ending::Failure(error.code()),
    };
    answer
}

/// Opens the span of one request to a tool, which is the `number`th of its operation.
pub(crate) fn attempt(request: &Request, mutates: bool, number: u32) -> Attempt<impl Fn(Ending) + use<>> {
    let operation = operation(mutates);
    let span = info_span!("belay.attempt", tool = request.tool(), operation, number, outcome = Empty, status = Empty);
    let count = move |ending| by_outcome!(counter, "belay_attempts_total", operation, ending).increment(1);
    Attempt(ReportOnDrop { span: none_if_disabled(span), ending: Ending::Cancelled, count })
}

pub(crate) struct Attempt<F: Fn(Ending)>(ReportOnDrop<F>);

impl<F: Fn(Ending)> Attempt<F> {
    pub(crate) fn span(&self) -> Span {
        self.0.span.clone()
    }

    pub(crate) fn end(mut self, input: Input) -> Input {
        self.0.ending = match &input {
            Input::Reply(Ok(_)) => Ending::Success,
            Input::Reply(Err(error)) => {
                self.0.span.record("status", error.status());
                Ending::Failure(error.code())
            }
            _ => Ending::Failure(Code::UpstreamTimeout),
        };
        input
    }
}

pub(crate) fn commit_span() -> Span {
    none_if_disabled(debug_span!("belay.commit", outcome = Empty))
}

pub(crate) fn committed(span: &Span, input: &Input) {
    let failure = match input {
        Input::StoreError(StoreError::Conflict) => Some("conflict"),
        Input::StoreError(StoreError::Uncertain(_)) => Some("uncertain"),
        Input::StoreError(_) => Some("failed"),
        _ => None,
    };
    ignore_panic(|| {
        span.record("outcome", failure.unwrap_or("success"));
        match failure {
            Some(outcome) => counter!("belay_store_commits_total", "outcome" => outcome).increment(1),
            None => counter!("belay_store_commits_total", "outcome" => "success").increment(1),
        }
    });
}

pub(crate) fn store_failed() {
    ignore_panic(|| counter!("belay_store_failures_total").increment(1));
}

pub(crate) fn emit(fact: Fact) {
    macro_rules! report {
        ($event:literal, $metric:literal, $outcome:tt) => {{
            debug!(name: $event, outcome = $outcome, $event);
            counter!($metric, "outcome" => $outcome).increment(1)
        }};
    }
    ignore_panic(|| match fact {
        Fact::Claim("new") => report!("belay.claim", "belay_idempotency_claims_total", "new"),
        Fact::Claim(outcome) => report!("belay.claim", "belay_idempotency_claims_total", outcome),
        Fact::Approval(outcome) => report!("belay.approval", "belay_approvals_total", outcome),
        Fact::Retry(outcome) => report!("belay.retry", "belay_retries_total", outcome),
        Fact::Rewind(outcome) => report!("belay.rewound", "belay_rewinds_total", outcome),
        Fact::Circuit { from, to } => {
            gauge!("belay_circuits", "state" => to).increment(1);
            if let Some(from) = from {
                gauge!("belay_circuits", "state" => from).decrement(1);
                counter!("belay_circuit_transitions_total", "from_state" => from, "to_state" => to).increment(1);
                info!(name: "belay.circuit", from, to, "belay.circuit");
            }
        }
        _ => {}
    });
}

/// Once any crate turns on `tracing/log`, a disabled span still looks up its fields and logs each time it is entered.
/// `Span::none` does neither.
fn none_if_disabled(span: Span) -> Span {
    if span.is_disabled() { Span::none() } else { span }
}

fn operation(mutates: bool) -> &'static str {
    if mutates { "mutation" } else { "read" }
}

/// A panic in the host's metrics recorder must not stop the driver before it has recorded a call's outcome.
fn ignore_panic(report: impl FnOnce()) {
    drop(catch_unwind(AssertUnwindSafe(report)));
}
