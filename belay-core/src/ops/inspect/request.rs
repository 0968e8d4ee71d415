//! Finds calls by their request id, without reading their sessions from the start.
//!
//! The [index](request_index) says only where to look. What is reported is read from the chain, link by link.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, ready};

use serde::Serialize;
use serde_json::Value;

use super::log::LoggedStep;
use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::base::exact::Json;
use crate::base::id::{PlanId, RequestId, SessionId};
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::ledger::event::RequestReceived;
use crate::ledger::{Entry, Event};
use crate::machine::{Awaited, Cx, Job, LINKS_PER_PAGE, Machine, PollResult, RecordPages, Slot, read_link};
use crate::model::call::Operation;
use crate::model::store::{Head, Page};
use crate::records::request_index::{self, RequestPosition};
use crate::session::recorded_step::{RecordedStep, StepStatus};

const USES_MAX: usize = 512;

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
    #[serde(skip)]
    pub args: Value,
    /// `args`, with its order and its digits.
    #[serde(rename = "args")]
    pub exact_args: Json,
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

struct FindingRequest {
    id: RequestId,
    /// `None` once all the uses of the id are known.
    index: Option<RecordPages>,
    /// One for each use of the id that is still to be read.
    readers: VecDeque<RequestReader>,
    found: Vec<RecordedCall>,
}

impl Machine<Vec<RecordedCall>> {
    /// Finds the calls and plans of any session that had this request id: the first 512, oldest first.
    /// Any journal will do.
    pub fn inspect(id: RequestId, limits: &Limits) -> Self {
        let index = Some(RecordPages::new(request_index::PREFIX).after(request_index::key_prefix(&id)));
        Self::new(FindingRequest { id, index, readers: VecDeque::new(), found: Vec::new() }, limits)
    }
}

impl Job for FindingRequest {
    type Output = Vec<RecordedCall>;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Vec<RecordedCall>> {
        while let Some(index) = &mut self.index {
            let page = ready!(index.next_stored(cx)).unwrap_or_default();
            let start = request_index::key_prefix(&self.id);
            let may_go_on = page.last().is_some_and(|(key, _)| key.starts_with(&start));
            for (key, record) in page.into_iter().take_while(|(key, _)| key.starts_with(&start)) {
                let position = Slot::<RequestPosition>::read(key, Some(&record))?.value;
                self.readers.extend(position.filter(|it| cx.may_see(it.scope.as_deref())).map(RequestReader::new));
            }
            if !may_go_on || self.readers.len() >= USES_MAX {
                self.readers.truncate(USES_MAX);
                self.index = None;
            }
        }
        let readers = &mut self.readers;
        while let Some(reader) = readers.front_mut() {
            let args = ready!(reader.read(cx, &self.id))?;
            self.found.extend(readers.pop_front().and_then(|reader| reader.into_call(&self.id, args)));
            cx.forget_blobs();
        }
        Poll::Ready(Ok(std::mem::take(&mut self.found)))
    }
}

/// Reads one request's events, up to the one that it was answered with.
struct RequestReader {
    position: RequestPosition,
    head: Head,
    page: Awaited<Page>,
    /// The step number that the request's events have, if any, and their fold.
    call: Option<(Option<u64>, RecordedStep)>,
    result_digest: Option<Digest>,
    is_answered: bool,
    is_erased: bool,
}

impl RequestReader {
    fn new(position: RequestPosition) -> Self {
        let head = Head { count: position.count, hash: position.hash };
        Self {
            position,
            head,
            page: Awaited::default(),
            call: None,
            result_digest: None,
            is_answered: false,
            is_erased: false,
        }
    }

    /// Reads the events, and returns the call's arguments.
    fn read(&mut self, cx: &mut Cx<'_>, id: &RequestId) -> PollResult<Json> {
        loop {
            if self.is_answered
                && let Some((_, recorded)) = &self.call
            {
                return cx.load(&recorded.args);
            }
            let page =
                ready!(self.page.poll(cx, |cx| cx.events(&self.position.session, self.head.count, LINKS_PER_PAGE)));
            self.read_page(id, &page)?;
        }
    }

    /// Reads the whole page, since only the hash in the next link shows that a link is unchanged.
    fn read_page(&mut self, id: &RequestId, page: &Page) -> Result<(), Error> {
        let session = self.position.session.clone();
        let changed = || Error::integrity(format_args!("session {session} does not hold request {id} as it did"));
        for (index, line) in page.events.iter().enumerate() {
            let link = read_link(&session, self.head, line)?;
            // The page's last link is read again with the next page, which has its hash.
            if link.head.count < page.head.count && index > 0 && index + 1 == page.events.len() {
                return Ok(());
            }
            self.head = link.head;
            for entry in link.entries {
                match (&self.call, entry) {
                    (_, Entry { event: Event::StateRecorded(_), .. }) => {}
                    (None, Entry { event: Event::StepErased(_), .. }) => self.is_erased = true,
                    (None, Entry { step, event: Event::RequestReceived(received) })
                        if received.request_id.as_ref() == Some(id) =>
                    {
                        self.start(step, received, link.at);
                    }
                    (None, _) => return Err(changed()),
                    (Some((step, _)), entry) if entry.step == *step && !self.is_answered => self.apply(entry, link.at),
                    _ => {}
                }
            }
        }
        let is_last_page = self.head.count >= page.head.count;
        if self.call.is_none() || page.events.is_empty() || (is_last_page && self.head != page.head) {
            return Err(changed());
        }
        self.is_answered |= is_last_page;
        Ok(())
    }

    fn start(&mut self, step: Option<u64>, received: RequestReceived, at: Timestamp) {
        let mut recorded = RecordedStep::new(step.or(received.repeats).unwrap_or(0), at);
        if received.repeats.is_some() {
            recorded.tool = received.tool.clone();
            recorded.status = StepStatus::Indeterminate;
            recorded.detail = Some("it took up this earlier step".into());
            self.is_answered = true;
        }
        recorded.apply(received.into(), at);
        self.call = Some((step, recorded));
    }

    fn apply(&mut self, Entry { step, event }: Entry, at: Timestamp) {
        let Some((_, recorded)) = &mut self.call else { return };
        match &event {
            Event::PlanCreated(_) if step.is_none() => recorded.status = StepStatus::Planned,
            Event::PolicyEvaluated(_) => self.is_answered = recorded.status == StepStatus::Planned,
            Event::ResultRecorded(result) => {
                self.result_digest = result.digest;
                self.is_answered = result.digest.is_some() || (self.is_erased && recorded.intent.is_none());
            }
            Event::ApprovalRequested(_)
            | Event::StepCommitted(_)
            | Event::StepFailed(_)
            | Event::StepIndeterminate(_)
            | Event::StepReplayed(_) => self.is_answered = true,
            _ => {}
        }
        recorded.apply(event, at);
    }

    fn into_call(self, id: &RequestId, args: Json) -> Option<RecordedCall> {
        let (step, mut recorded) = self.call?;
        recorded.is_erased |= self.is_erased;
        let received = recorded.request.take()?;
        let plan_made = recorded.plan.as_ref().filter(|_| step.is_none()).map(|plan| plan.plan_id.clone());
        Some(RecordedCall {
            request_id: id.clone(),
            session: self.position.session,
            principal: self.position.principal,
            roles: received.roles,
            scopes: received.scopes,
            access_rule: received.access.map(|access| access.rule),
            call: recorded.into(),
            version: received.version,
            args: args.to_value(),
            exact_args: args,
            plan: plan_made.or(received.plan_id),
            result_digest: self.result_digest,
            replay_of: received.replay_of,
            operation: received.operation,
            contract: received.contract,
        })
    }
}
