//! A read that needs an approval, or that a cap adds up.
//!
//! Any other read is recorded once, with its answer. This one is charged by a commit of its own before it is sent,
//! so that neither parallel reads nor abandoned ones reach the tool more often than was allowed.

use serde_json::Value;

use super::record::failed;
use super::{Phase, Step};
use crate::base::error::Error;
use crate::ledger::event::ResultRecorded;
use crate::machine::{Cx, Draft, Suspend};
use crate::model::outcome::{Done, Outcome, Problem};
use crate::records::account;

#[derive(Clone, Copy, Debug)]
pub(super) enum Stage {
    /// The charge is on its way to the store.
    Charging,
    Sent,
    /// An attempt has failed, and another is to follow.
    Pausing,
    Recording,
}

impl Step {
    /// Takes a read from its charge, which has landed, to its outcome.
    pub(super) fn run_metered(&mut self, cx: &mut Cx<'_>, step: u64, mut stage: Stage) -> Result<Outcome, Suspend> {
        loop {
            self.phase = Phase::Metered(step, stage);
            stage = match stage {
                Stage::Charging => return self.send_metered(cx, step),
                Stage::Sent if self.absorb_read(cx)? => Stage::Recording,
                Stage::Sent => Stage::Pausing,
                Stage::Pausing => {
                    self.gate.retry_state.pause()?;
                    let Err(problem) = self.gate.check_deadline_and_circuit(cx) else {
                        return self.send_metered(cx, step);
                    };
                    self.read = Some((self.gate.prepared().map_err(Error::from)?.args.clone(), Err(problem)));
                    Stage::Recording
                }
                Stage::Recording => return self.record_metered(cx, step),
            };
        }
    }

    fn send_metered(&mut self, cx: &Cx<'_>, step: u64) -> Result<Outcome, Suspend> {
        self.phase = Phase::Metered(step, Stage::Sent);
        Err(self.gate.send_read(cx)?)
    }

    fn record_metered(&mut self, cx: &mut Cx<'_>, step: u64) -> Result<Outcome, Suspend> {
        let prepared = self.gate.prepared().map_err(Error::from)?;
        if cx.take_commit_proof().is_some()
            && let Some((_, answer)) = self.read.take()
        {
            return Ok(match answer {
                Ok((reply, _)) => Outcome::Done(Done {
                    result: reply.result,
                    verbatim: reply.verbatim,
                    ..self.read_done(step).map_err(Error::from)?
                }),
                Err(problem) => Outcome::Failed(problem.at(step)),
            });
        }
        let mut draft = Draft::default();
        match &self.read {
            Some((_, Err(problem))) => {
                if let Some(read) = cx.state.open_reads.get(&step) {
                    account::refund(cx, &read.tallies, read.began_at, &mut draft)?;
                }
                draft.push(step, failed(prepared, problem));
            }
            answer => {
                let digest = answer.as_ref().and_then(|(_, answer)| Some(answer.as_ref().ok()?.1));
                draft.push(step, ResultRecorded { approval_id: None, blob: None, digest, omitted: None, result: None });
            }
        }
        self.gate.retry_state.record(Some(step), &mut draft);
        Err(Suspend::Commit(draft))
    }

    /// Returns the outcome of a read, without its answer.
    pub(super) fn read_done(&self, step: u64) -> Result<Done, Problem> {
        let args = &self.gate.prepared()?.args;
        Ok(Done {
            step,
            result: Value::Null,
            verbatim: None,
            replayed: false,
            recovered: false,
            narrowed: self.gate.is_narrowed().then(|| (**args).clone()),
            not_undoable: None,
        })
    }
}
