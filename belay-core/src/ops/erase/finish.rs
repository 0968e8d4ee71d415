//! The last stage of an erasure: the records, the blobs, and the note of who made it.

use std::task::{Poll, ready};

use super::Erasure;
use super::records::ErasedSteps;
use super::sweep::Sweep;
use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::base::limits::Limits;
use crate::base::principal::Principal;
use crate::machine::{CommitOnce, CommitStatus, Cx, Draft, Handle, Job, Machine, PollResult, RecordPages, Slot};
use crate::model::store::{Change, Record};
use crate::records::erasures::{ErasureRecord, LOG_PREFIX, PENDING_PREFIX, Pending};

impl Machine<()> {
    /// Ends an erasure that has `done` this to sessions. It cleans the records, and deletes those of `blobs` that
    /// nothing refers to. Pass the digests of all the store's blobs. Any journal will do.
    pub fn finish_erasure(done: &Erasure, blobs: Vec<Digest>, by: &Principal, limits: &Limits) -> Self {
        let record = (!done.sessions.is_empty()).then(|| ErasureRecord {
            at: Default::default(),
            by: by.name().into(),
            sessions_removed: done.sessions.iter().filter(|session| session.removed).count() as u64,
            steps: done.steps(),
        });
        let job = Finishing {
            phase: Phase::Logging(CommitOnce::default()),
            record,
            key: None,
            erased: ErasedSteps::default(),
            pending: Vec::new(),
            sweep: Sweep::new(blobs),
        };
        Self::new(job, limits)
    }
}

struct Finishing {
    phase: Phase,
    record: Option<ErasureRecord>,
    /// The key of that record, which stays the same if its commit is tried again.
    key: Option<String>,
    erased: ErasedSteps,
    /// The keys of the notes that say so.
    pending: Vec<String>,
    sweep: Sweep,
}

enum Phase {
    Logging(CommitOnce<()>),
    ReadingPending(RecordPages),
    /// Each page of records is one commit. With the key that the page follows.
    Cleaning(RecordPages, String),
    /// With the key that the page follows, and its last key.
    Committing(Handle<CommitStatus>, [String; 2]),
    Sweeping,
}

impl Job for Finishing {
    type Output = ();

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<()> {
        let cleaning = |after: &str| Phase::Cleaning(RecordPages::new("").after(after.into()), after.into());
        loop {
            self.phase = match &mut self.phase {
                Phase::Logging(commit) => {
                    let now = cx.now.as_micros();
                    let key = self.key.get_or_insert_with(|| format!("{LOG_PREFIX}{now:020}/{}", cx.entropy.version()));
                    ready!(commit.run(cx, |cx| draft_log(cx, key, self.record.as_ref())))?;
                    Phase::ReadingPending(RecordPages::new(PENDING_PREFIX))
                }
                Phase::ReadingPending(pages) => {
                    while let Some(slots) = ready!(pages.next::<Pending>(cx))? {
                        for slot in slots {
                            self.pending.push(slot.key().into());
                            if let Some(pending) = slot.value {
                                self.erased.add(pending);
                            }
                        }
                    }
                    if self.pending.is_empty() { Phase::Sweeping } else { cleaning("") }
                }
                Phase::Cleaning(pages, after) => match ready!(pages.next_stored(cx)) {
                    Some(records) => {
                        let last = records.last().map(|(key, _)| key.clone()).unwrap_or_default();
                        let keys = [after.clone(), last];
                        let changes = self.changes(cx, records)?;
                        if changes.is_empty() {
                            cleaning(&keys[1])
                        } else {
                            Phase::Committing(cx.commit(Draft::of_records(changes)), keys)
                        }
                    }
                    None => Phase::Sweeping,
                },
                Phase::Committing(commit, [after, last]) => match ready!(cx.reply(*commit)) {
                    CommitStatus::Landed => cleaning(last),
                    CommitStatus::Conflicted => cleaning(after),
                },
                Phase::Sweeping => return self.sweep.run(cx),
            };
        }
    }
}

impl Finishing {
    /// The notes sort after every record that is cleaned, so each is deleted only once its work is done.
    fn changes(&self, cx: &mut Cx<'_>, records: Vec<(String, Record)>) -> Result<Vec<Change>, Error> {
        let mut changes = Vec::new();
        for (key, record) in records {
            if self.pending.binary_search(&key).is_ok() {
                changes.push(Slot::<Pending>::read(key, Some(&record))?.delete());
            } else {
                changes.extend(self.erased.clean(key, &record, cx.entropy)?);
            }
        }
        Ok(changes)
    }
}

fn draft_log(cx: &mut Cx<'_>, key: &str, record: Option<&ErasureRecord>) -> PollResult<((), Draft)> {
    let slot = ready!(cx.unlikely_record::<ErasureRecord>(key.into()))?;
    let record = record.filter(|_| slot.value.is_none()).map(|record| ErasureRecord { at: cx.now, ..record.clone() });
    Poll::Ready(Ok(((), Draft::of_records(Vec::from_iter(record.map(|record| slot.put(&record, None, cx.entropy)))))))
}
