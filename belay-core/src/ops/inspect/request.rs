//! Finds calls by their request id, without reading their sessions from the start.
//!
//! Each use of an id has a record of its own, so no use can hide another and none has to be read before
//! a call. The record says only where to look. What is reported is read from the chain, link by link.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{LoggedStep, StepStatus};
use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::base::id::{PlanId, RequestId, SessionId};
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::ledger::event::RequestReceived;
use crate::ledger::{Entry, Event};
use crate::machine::{Cx, Input, Job, Machine, Slot, Suspend, read_event};
use crate::model::call::Operation;
use crate::model::store::{Change, Head, Page};

const PREFIX: &str = "request/";

/// A call or a plan that was made under a request id, as it stood when it was answered.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RecordedCall {
    /// The id.
    pub request_id: RequestId,
    /// The session. Its log says what has become of the call since.
    pub session: SessionId,
    /// The [name](crate::Principal::name) of who asked.
    pub principal: String,
    /// The roles that they had.
    pub roles: Vec<String>,
    /// The scopes that they had.
    pub scopes: Vec<String>,
    /// The access rule that decided, such as `access[2]`; `access` if none matched.
    pub access_rule: Option<Arc<str>>,
    /// The step. Its number is 0 for a plan.
    #[serde(flatten)]
    pub call: LoggedStep,
    /// The version of the tool's contract.
    pub version: Option<Arc<str>>,
    /// The arguments, redacted; null if they were not recorded.
    pub args: Value,
    /// The plan that was made or named, by the hash that the ledger knows it by.
    pub plan: Option<PlanId>,
    /// The digest of a read's result.
    pub result_digest: Option<Digest>,
    /// The request that this one replayed.
    pub replay_of: Option<RequestId>,
    #[serde(skip)]
    pub(crate) operation: Option<Operation>,
    #[serde(skip)]
    pub(crate) contract: Option<Digest>,
}

/// Where a request's commit begins.
#[derive(Deserialize, Serialize)]
struct Mark {
    count: u64,
    hash: Digest,
    principal: String,
    session: SessionId,
}

/// Returns the record for a commit at the present head that starts with the request's `request_received` event.
pub(crate) fn index_request(cx: &mut Cx<'_>, id: &RequestId) -> Change {
    let (Head { count, hash }, session) = (cx.head, cx.session.clone());
    let key = format!("{PREFIX}{id}/{:020}/{session}/{count:020}", cx.now.as_micros());
    Slot::absent(key).put(
        &Mark { count, hash, principal: cx.state.identity.initiated_by.clone(), session },
        None,
        cx.entropy,
    )
}

struct FindingRequest {
    id: RequestId,
    marks: Option<VecDeque<Mark>>,
    reading: Option<RequestReader>,
    found: Vec<RecordedCall>,
}

struct RequestReader {
    head: Head,
    /// The call so far, and the step that its events have.
    call: Option<(Option<u64>, RecordedCall)>,
    answered: bool,
}

impl Machine<Vec<RecordedCall>> {
    /// Finds the calls and plans of any session that had this request id: the first 512, oldest first.
    /// Any journal will do.
    pub fn inspect(id: RequestId, limits: &Limits) -> Self {
        Self::new(FindingRequest { id, marks: None, reading: None, found: Vec::new() }, limits)
    }
}

impl Job for FindingRequest {
    type Output = Vec<RecordedCall>;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Vec<RecordedCall>, Suspend> {
        let start = format!("{PREFIX}{}/", self.id);
        let marks = match &mut self.marks {
            Some(marks) => marks,
            None => {
                let Some(Input::Records(records)) = cx.input() else { return Err(Suspend::Scan(PREFIX, Some(start))) };
                let own = records.into_iter().take_while(|(key, _)| key.starts_with(&start));
                let marks =
                    own.filter_map(|(key, record)| Slot::read(key, Some(&record)).map(|it| it.value).transpose());
                self.marks.insert(marks.collect::<Result<_, _>>()?)
            }
        };
        while let Some(mark) = marks.front() {
            let head = Head { count: mark.count, hash: mark.hash };
            let reading = self.reading.get_or_insert(RequestReader { head, call: None, answered: false });
            if let Some(Input::Page(page)) = cx.input() {
                reading.read(&self.id, mark, &page)?;
            }
            let Some((_, call)) = reading.call.as_ref().filter(|_| reading.answered) else {
                return Err(Suspend::Events(mark.session.clone(), reading.head.count));
            };
            self.found.push(RecordedCall { args: cx.load(&call.call.args)?, ..call.clone() });
            self.reading = None;
            marks.pop_front();
            cx.forget_blobs();
        }
        Ok(std::mem::take(&mut self.found))
    }
}

impl RequestReader {
    /// Reads the whole page, since only what follows an event vouches for it.
    fn read(&mut self, id: &RequestId, mark: &Mark, page: &Page) -> Result<(), Error> {
        let astray = || Error::integrity(format_args!("session {} does not hold request {id} as it did", mark.session));
        for (at, event) in page.events.iter().enumerate() {
            let (head, entry) = read_event(&mark.session, self.head, event)?;
            if head.count < page.head.count && at > 0 && at + 1 == page.events.len() {
                return Ok(());
            }
            self.head = head;
            match (&mut self.call, entry) {
                (None, Some((Entry { step, event: Event::RequestReceived(received) }, at)))
                    if received.request_id.as_ref() == Some(id) =>
                {
                    self.answered = received.repeats.is_some();
                    self.call = Some((step, RecordedCall::new(id, mark, step, received, at)));
                }
                (None, _) => return Err(astray()),
                (Some((step, call)), Some((entry, _))) if entry.step == *step && !self.answered => {
                    self.answered = call.apply(entry)
                }
                _ => {}
            }
        }
        let ended = self.head.count >= page.head.count;
        if self.call.is_none() || page.events.is_empty() || (ended && self.head != page.head) {
            return Err(astray());
        }
        self.answered |= ended;
        Ok(())
    }
}

impl RecordedCall {
    fn new(id: &RequestId, mark: &Mark, step: Option<u64>, received: RequestReceived, at: Timestamp) -> Self {
        let mut call = LoggedStep::new(step.or(received.repeats).unwrap_or(0), at);
        if received.repeats.is_some() {
            call.tool = received.tool;
            call.status = StepStatus::Indeterminate;
            call.detail = Some("it took up this earlier step".into());
        }
        Self {
            request_id: id.clone(),
            session: mark.session.clone(),
            principal: mark.principal.clone(),
            roles: received.roles,
            scopes: received.scopes,
            access_rule: received.access.map(|access| access.rule),
            call,
            version: received.version,
            args: Value::Null,
            plan: received.plan_id,
            result_digest: None,
            replay_of: received.replay_of,
            operation: received.operation,
            contract: received.contract,
        }
    }

    /// Returns whether the event is the one that the request was answered with.
    fn apply(&mut self, Entry { step, event }: Entry) -> bool {
        let answers = match &event {
            Event::PlanCreated(plan) if step.is_none() => {
                self.call.status = StepStatus::Planned;
                self.plan = Some(plan.plan_id.clone());
                false
            }
            Event::PolicyEvaluated(_) => self.call.status == StepStatus::Planned,
            Event::ResultRecorded(result) => {
                self.result_digest = result.digest;
                result.digest.is_some()
            }
            Event::ApprovalRequested(_)
            | Event::StepCommitted(_)
            | Event::StepFailed(_)
            | Event::StepIndeterminate(_)
            | Event::StepReplayed(_) => true,
            _ => false,
        };
        self.call.apply(event);
        answers
    }
}
