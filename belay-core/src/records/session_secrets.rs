//! The sealed records from which a process that resumes a session learns which secrets it has met.
//!
//! Each commit that meets new ones adds a record of its own, so none has to be read before a call.

use std::task::{Poll, ready};
use std::time::Duration;

use crate::base::id::SessionId;
use crate::base::json;
use crate::ledger::StepRef;
use crate::machine::{Awaited, Cx, Draft, PollResult, Slot, keys};
use crate::model::store::Record;
use crate::session::known_secrets::KNOWN_MAX;
use crate::session::rules::Rules;
use crate::session::secret::{Needles, Redactor, SealingKey};

pub(crate) const PREFIX: &str = "secret/";
const KEPT: Duration = Duration::from_secs(30 * 24 * 3_600);

/// Returns what the keys of a session's records begin with.
fn key_prefix(session: &SessionId) -> String {
    format!("{PREFIX}{session}/")
}

/// Reads from a record's key which step met its secrets. That of a plan is 0.
pub(crate) fn origin(key: &str) -> Option<StepRef> {
    let (session, rest) = key.strip_prefix(PREFIX)?.split_once('/')?;
    Some(StepRef { session: session.parse().ok()?, step: rest.split_once('/')?.1.parse().ok()? })
}

/// Has the session's later steps look for the secrets that a step has met. The draft must have an event.
pub(crate) fn remember(cx: &mut Cx<'_>, redactor: &Redactor, rules: &Rules, draft: &mut Draft) {
    if !redactor.has_secrets() {
        return;
    }
    let news: Needles = redactor.news().into_iter().take(KNOWN_MAX).collect();
    if news.is_empty() {
        return;
    }
    if let Some(key) = &rules.sealing_key {
        // The newest sorts first.
        let name = format!("{}{:020}/{}", key_prefix(cx.session), u64::MAX - cx.head.count, draft.step().unwrap_or(0));
        let sealed = key.seal(&json::to_vec(&news));
        draft.records.push(Slot::absent(name).put(&sealed, Some(cx.now.plus(KEPT)), cx.entropy));
    }
    cx.local.secrets.add(news);
}

/// Reads a session's records.
#[derive(Debug, Default)]
pub(crate) struct Recall {
    scan: Awaited<Vec<(String, Record)>>,
    is_scanning: bool,
    /// The records that are still to be opened, oldest last.
    sealed: Option<Vec<Vec<u8>>>,
    found: Vec<(String, bool)>,
    has_run: bool,
}

impl Recall {
    /// For the session's owner, who has met every secret since its last resume.
    pub(crate) fn run(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> PollResult<()> {
        if self.is_scanning || cx.local.secrets.read_in_epoch != cx.state.epoch {
            ready!(self.read(cx, rules))?;
            cx.local.secrets.read_in_epoch = cx.state.epoch;
        }
        Poll::Ready(Ok(()))
    }

    /// For any other job, since another process may have met more. It reads them only the first time.
    pub(crate) fn run_once(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> PollResult<()> {
        if !self.has_run {
            ready!(self.read(cx, rules))?;
            self.has_run = true;
        }
        Poll::Ready(Ok(()))
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.is_scanning
    }

    fn read(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> PollResult<()> {
        // With no key none could be opened.
        if rules.sealing_key.is_none() {
            return Poll::Ready(Ok(()));
        }
        self.is_scanning = true;
        let sealed = match &mut self.sealed {
            Some(sealed) => sealed,
            None => {
                let start = key_prefix(cx.session);
                let records = ready!(self.scan.poll(cx, |cx| cx.scan(PREFIX, Some(start.clone()))));
                let own = records.into_iter().take_while(|(key, _)| key.starts_with(&start));
                self.sealed.insert(own.filter_map(|(key, record)| Slot::read(key, Some(&record)).ok()?.value).collect())
            }
        };
        while let Some(oldest) = sealed.last() {
            let open = |key: &_| serde_json::from_slice::<Needles>(&SealingKey::open(key, oldest)?).ok();
            // A process with the wrong key can still read, and is refused any call that has a secret of its own.
            self.found.extend(ready!(keys::open(cx, rules.sealing_key.as_ref(), open)).unwrap_or_default());
            sealed.pop();
        }

        cx.local.secrets.add(std::mem::take(self).found);
        Poll::Ready(Ok(()))
    }
}
