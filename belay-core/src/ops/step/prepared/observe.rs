//! Asks tools about the world before a call: where its paths lead, its snapshots, and the rows that it would touch.

use super::{PreparedCall, Question, TakenSnapshot};
use crate::base::error::Code;
use crate::base::exact::{Json, Object};
use crate::base::server_name::FILE_TOOLS;
use crate::contract::ToolCall;
use crate::exec::capture_set::{self};
use crate::exec::retry_state::{AttemptKind, RetryState};
use crate::machine::{Cx, PollResult};
use crate::model::call_error::CallError;
use crate::model::origin::Purpose;
use crate::model::outcome::Problem;
use crate::model::stop::Stop;
use crate::model::tool::Request;
use crate::ops::step::dry_run;
use crate::ops::step::paths::{PathQuestion, Paths};
use crate::policy::CallKind;
use crate::records::overlap::Versions;
use crate::session::rules::{Catalog, Rules};
use std::task::{Poll, ready};
use std::time::Duration;

impl PreparedCall {
    /// Makes the reads that come before policy's verdict, unless they are made already: it has the paths resolved,
    /// makes each capture, and then has the rows of an SQL statement counted.
    pub(crate) fn observe(
        &mut self,
        cx: &mut Cx<'_>,
        rules: &Rules,
        catalog: &Catalog,
        retry_state: &mut RetryState,
    ) -> PollResult<(), Stop> {
        ready!(self.resolve_paths(cx, rules, catalog, retry_state))?;
        ready!(self.make_captures(cx, rules, catalog, retry_state))?;
        self.count_rows(cx, rules, catalog, retry_state)
    }

    fn resolve_paths(
        &mut self,
        cx: &mut Cx<'_>,
        rules: &Rules,
        catalog: &Catalog,
        retry_state: &mut RetryState,
    ) -> PollResult<(), Stop> {
        if !self.contract.paths.is_empty() && matches!(self.paths, Paths::Unresolved) {
            let scope = self.scope(cx, cx.state.next_step(), &rules.limits);
            self.paths = match PathQuestion::new(&self.contract, &scope, &rules.policy, catalog) {
                Ok(Some(question)) => {
                    let wait = retry_state.time_left(cx, rules, &self.contract)?;
                    return self.ask(cx, question.request.clone(), wait, Question::Paths(question.into()));
                }
                Ok(None) => Paths::AsSpelled,
                Err(problem) => Paths::Refused(problem.into()),
            };
        }
        match &self.paths {
            Paths::Refused(problem) => Poll::Ready(Err(Problem::clone(problem).into())),
            _ => Poll::Ready(Ok(())),
        }
    }

    fn make_captures(
        &mut self,
        cx: &mut Cx<'_>,
        rules: &Rules,
        catalog: &Catalog,
        retry_state: &mut RetryState,
    ) -> PollResult<(), Stop> {
        let tool = &self.contract.tool;
        let failed = |cause: &str| {
            Problem::new(Code::CaptureFailed, format!("`{tool}` was not called, because its capture {cause}"))
        };
        if let Some(cause) = &self.unanswered {
            return Poll::Ready(Err(failed(&format!("{cause}; try again later")).caused_by(cause).into()));
        }
        while let Some(capture) = self.contract.captures.get(self.taken.len()) {
            let writes = catalog.reached_by(&capture.tool).is_some_and(|offered| offered.read_only == Some(false));
            if writes && !capture.dry_run && rules.contracts.get(&capture.tool).is_none() {
                let cause =
                    format!("`{}` is not known to be a read; give that tool a contract that says so", capture.tool);
                return Poll::Ready(Err(failed(&cause).into()));
            }
            let call = match ToolCall::fill(
                &capture.tool,
                &capture.args,
                &self.scope(cx, cx.state.next_step(), &rules.limits),
            ) {
                Ok(call) => call,
                Err(gap) => {
                    let payload = Err(format!("its arguments cannot be built: {gap}"));
                    self.taken.push(TakenSnapshot { call: None, payload });
                    continue;
                }
            };
            if self.kind != CallKind::Read && capture.is_watched() {
                let thing = capture_set::thing(cx, &self.contract, capture, &call, &self.redactor);
                ready!(self.versions.note(cx, thing))?;
            }
            if call.tool.starts_with(FILE_TOOLS) {
                ready!(cx.note_last_sweep())?;
            }
            let wait = retry_state.admit(cx, rules, &self.contract, &call.tool)?;
            return self.ask(cx, call.request(), wait, Question::Capture(call));
        }
        Poll::Ready(Ok(()))
    }

    fn count_rows(
        &mut self,
        cx: &mut Cx<'_>,
        rules: &Rules,
        catalog: &Catalog,
        retry_state: &mut RetryState,
    ) -> PollResult<(), Stop> {
        if let (Some(statement), None) = (&self.contract.sql, &self.rows) {
            match dry_run::request(statement, &self.scope(cx, cx.state.next_step(), &rules.limits), catalog) {
                Ok(request) => {
                    let wait = retry_state.time_left(cx, rules, &self.contract)?;
                    return self.ask(cx, request.clone(), wait, Question::Rows(request.into()));
                }
                Err(why) => self.rows = Some(Err(why)),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Sends a read. The gate is run again from the top when it is answered, and begins with [`PreparedCall::receive`].
    fn ask<T>(&mut self, cx: &mut Cx<'_>, request: Request, wait: Duration, question: Question) -> Poll<T> {
        self.read = Some(cx.read(Purpose::Capture, request, wait).carrying(question));
        Poll::Pending
    }

    /// Takes the answer to the read that is out, if one is.
    pub(crate) fn receive(&mut self, cx: &mut Cx<'_>, rules: &Rules, retry_state: &mut RetryState) -> Poll<()> {
        let Some(read) = &mut self.read else { return Poll::Ready(()) };
        let (reply, question) = ready!(read.reply(cx));
        self.read = None;
        let reply = reply.map(|reply| reply.result);
        match question {
            Question::Paths(question) => {
                let reply = reply.map_err(|error| self.redactor.error(error));
                self.paths = match question.read_answer(reply, &self.contract, &self.args) {
                    Ok(resolved) => Paths::Resolved(resolved.into()),
                    Err(problem) => Paths::Refused(problem.into()),
                };
            }
            Question::Capture(call) => self.receive_capture(cx, call, reply, rules, retry_state),
            Question::Rows(request) => {
                let count = |statement| dry_run::count(statement, &request, reply, &self.redactor);
                self.rows = self.contract.sql.as_ref().map(count);
            }
        }
        Poll::Ready(())
    }

    fn receive_capture(
        &mut self,
        cx: &mut Cx<'_>,
        call: ToolCall,
        reply: Result<Json, CallError>,
        rules: &Rules,
        retry_state: &mut RetryState,
    ) {
        let Some(capture) = self.contract.captures.get(self.taken.len()) else { return };
        retry_state.observe(cx, AttemptKind::Capture, reply.as_ref().err().map(CallError::code));
        if let Err(mut error @ (CallError::NotSent(_) | CallError::Lost(_))) = reply {
            if !retry_state.retry(cx, rules, &self.contract, &call.tool, &mut error) {
                let error = self.redactor.error(error);
                self.unanswered = Some(error.reason_with_text(format!("`{}` got no answer: {error}", call.tool)));
            }
            return;
        }
        let fits = match &reply {
            Ok(result) => self.contract.check_unwrapped(Some(&capture.name), result),
            Err(_) => Ok(()),
        };
        let snapshot = capture.snapshot(reply, &mut self.redactor, &rules.limits);
        let payload = match fits.and(snapshot) {
            Ok((snapshot, payload)) => {
                self.state[&*capture.name] = snapshot;
                Ok(payload)
            }
            Err(why) => Err(why),
        };
        self.taken.push(TakenSnapshot { call: Some(call), payload });
    }

    /// Forgets the snapshots, for when the world may have moved on.
    pub(crate) fn forget(&mut self) {
        self.state = Object::new().into();
        self.unanswered = None;
        self.rows = None;
        self.taken.clear();
        self.paths = Paths::Unresolved;
        self.versions = Versions::default();
    }
}
