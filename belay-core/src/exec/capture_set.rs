//! The captures that are repeated: after a step, and before and after its undo.
//!
//! A *capture* is a read that a contract names, and a *snapshot* is what one such read saw.

use super::content;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::task::{Poll, ready};

use crate::base::difference::Difference;
use crate::base::digest::Digest;
use crate::base::effect::EffectType;
use crate::base::exact::{Json, Object};
use crate::base::limits::Limits;
use crate::base::server_name::FILE_TOOLS;
use crate::contract::{Capture, Contract, Leftover, ToolCall};
use crate::exec::snapshot::Snapshot;
use crate::ledger::event::{Moment, StateCaptured};
use crate::ledger::{Note, Payload, Stored};
use crate::machine::{Awaited, Cx, Draft, ReadReply};
use crate::model::origin::Purpose;
use crate::model::tool::Request;
use crate::session::secret::{self, Redactor};

/// One step's repeatable captures, with the arguments that they had before the step.
#[derive(Debug)]
pub(crate) struct CaptureSet {
    contract: Arc<Contract>,
    /// Each call, with the position of its capture in the contract.
    calls: Vec<(usize, ToolCall)>,
    /// These are the captures of what the step created, which only its result can name, and not those from before it.
    is_of_created: bool,
    /// The snapshots of the round that is under way.
    taken: Vec<Snapshot>,
    read: Awaited<ReadReply>,
    /// Earlier snapshots, for a tool that has to answer in the form that they have.
    recorded: Option<Arc<Vec<Value>>>,
    /// The snapshots are to be kept, so no digest may stand in for their content.
    pub(crate) in_full: bool,
}

impl CaptureSet {
    pub(crate) fn new(
        contract: Arc<Contract>,
        call_of: impl FnMut((usize, &Capture)) -> Option<(usize, ToolCall)>,
    ) -> Self {
        let calls = contract
            .captures
            .iter()
            .enumerate()
            .filter(|(_, capture)| capture.is_watched())
            .filter_map(call_of)
            .collect();
        Self {
            contract,
            calls,
            is_of_created: false,
            taken: Vec::new(),
            read: Awaited::default(),
            recorded: None,
            in_full: false,
        }
    }

    /// Makes the set of the captures of what a step created. The undo holds their calls by name.
    pub(crate) fn of_created(contract: Arc<Contract>, by_name: &BTreeMap<String, ToolCall>) -> Self {
        let captures = contract.created.iter().enumerate();
        let calls = captures.filter_map(|(at, capture)| Some((at, by_name.get(&*capture.name)?.clone()))).collect();
        Self { calls, is_of_created: true, ..Self::new(contract, |_| None) }
    }

    fn capture(&self, at: usize) -> &Capture {
        if self.is_of_created { &self.contract.created[at] } else { &self.contract.captures[at] }
    }

    /// Lists what the step works on, each thing once.
    pub(crate) fn things(&self, cx: &Cx<'_>, redactor: &Redactor) -> Vec<Digest> {
        let things: BTreeSet<_> =
            self.iter().map(|(capture, call)| thing(cx, &self.contract, capture, call, redactor)).collect();
        things.into_iter().collect()
    }

    /// Rebuilds a set from the form that [`CaptureSet::payload`] gave it.
    pub(crate) fn read_back(contract: Arc<Contract>, mut stored: Json) -> Self {
        Self::new(contract, |(at, capture)| Some((at, ToolCall::read_back(stored.get_mut(&capture.name)?)?)))
    }

    pub(crate) fn payload(&self, limits: &Limits) -> Result<Option<Payload>, String> {
        let by_name = self.iter().map(|(capture, call)| (&*capture.name, call.to_json()));
        (!self.is_empty()).then(|| Payload::of(&mut by_name.collect(), limits.derived())).transpose()
    }

    /// Has Belay's file tools answer in the form of these snapshots, which an earlier release may have taken.
    pub(crate) fn compare_with(&mut self, sets: &[&Json]) {
        if self.iter().any(|(_, call)| call.tool.starts_with(FILE_TOOLS)) {
            self.recorded = Some(snapshots_in(sets));
        }
    }

    /// Says whether the undo only writes the snapshots back, so that sending it twice does no more than sending it
    /// once.
    pub(crate) fn undo_only_restores(&self) -> bool {
        self.contract.undo_restores()
    }

    pub(crate) fn clear(&mut self) {
        self.calls.clear();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Capture, &ToolCall)> {
        self.calls.iter().map(|(at, call)| (self.capture(*at), call))
    }

    /// Makes each capture in turn, and returns the snapshots once it has them all. `redactor` learns their secrets.
    pub(crate) fn take_snapshots(
        &mut self,
        cx: &mut Cx<'_>,
        redactor: &mut Redactor,
        limits: &Limits,
    ) -> Poll<Vec<Snapshot>> {
        while let Some((at, call)) = self.calls.get(self.taken.len()) {
            if self.in_full && call.tool.starts_with(FILE_TOOLS) {
                // A record that cannot be read is met again by the commit.
                let _ = ready!(cx.note_last_sweep());
            }
            let reply = ready!(self.read.poll(cx, |cx| {
                let request =
                    Request { expected: self.recorded.clone(), only_compares: !self.in_full, ..call.request() };
                cx.read(Purpose::Capture, request, self.contract.timeout.unwrap_or(limits.deadline))
            }));
            self.taken.push(self.capture(*at).snapshot(reply.map(|reply| reply.result), redactor, limits));
        }
        Poll::Ready(mem::take(&mut self.taken))
    }

    /// Compares snapshots with those in `expected`, which has them by name, in the fields that the undo reads or that
    /// the capture's `compare` names. The error says why they cannot be compared.
    pub(crate) fn differences(
        &self,
        expected: &Json,
        found: &[Snapshot],
        redactor: &Redactor,
        limits: &Limits,
    ) -> Result<Vec<Difference>, String> {
        let mut differences = Vec::new();
        for ((capture, _), found) in self.iter().zip(found) {
            let expected = expected
                .get(&capture.name)
                .ok_or_else(|| format!("the ledger has no `{}` snapshot to compare with", capture.name))?;
            differences.extend(capture.differences(expected, &found.as_ref()?.0, limits));
        }
        Ok(self.redacted(differences, redactor))
    }

    pub(crate) fn redacted(&self, differences: Vec<Difference>, redactor: &Redactor) -> Vec<Difference> {
        differences.into_iter().map(|difference| redactor.redact_difference(difference)).collect()
    }

    /// Says whether the snapshots show that something has changed since those in `earlier`.
    pub(crate) fn shows_change(&self, earlier: &Json, found: &[Snapshot], limits: &Limits) -> bool {
        self.iter().zip(found).any(|((capture, _), found)| match (earlier.get(&capture.name), found) {
            (Some(earlier), Ok((found, _))) => capture.has_changed([earlier, found], limits),
            _ => false,
        })
    }

    /// Says whether the captures would show the call's effect, given their snapshots from before it.
    ///
    /// A call that creates, spends, sends or executes, or whose undo needs its result, may well capture something
    /// else, such as the customer that it charges. So there a capture counts only if the undo reads it, it has a
    /// `compare`, or it found nothing yet.
    pub(crate) fn would_show_effect(&self, before: &Json) -> bool {
        let acts_in_place =
            |effect: &EffectType| matches!(effect, EffectType::Update | EffectType::Delete | EffectType::Read);
        let is_of_target =
            |capture: &Capture| capture.is_narrowed() || before.get(&capture.name).is_some_and(Json::is_null);
        let makes_nothing = self.contract.effects.iter().all(|effect| acts_in_place(&effect.kind))
            && !self.contract.undo_reads_result();
        makes_nothing
            || self.iter().any(|(capture, _)| is_of_target(capture) || self.contract.undo_reads(&capture.name))
    }

    /// Says whether the snapshots prove that nothing has changed since those in `earlier`.
    pub(crate) fn shows_no_change(&self, earlier: &Json, found: &[Snapshot], limits: &Limits) -> bool {
        let is_same = |((capture, _), found): ((&Capture, _), &Snapshot)| match (earlier.get(&capture.name), found) {
            (Some(earlier), Ok((found, _))) => {
                !capture.is_error(found) && !capture.has_changed([earlier, found], limits)
            }
            _ => false,
        };
        !self.is_empty() && self.iter().zip(found).all(is_same)
    }

    /// Returns the snapshots that could be taken, by the names of their captures.
    pub(crate) fn by_name(&self, snapshots: &[Snapshot]) -> Json {
        let named = self.iter().zip(snapshots);
        named.filter_map(|((capture, _), snapshot)| Some((&*capture.name, snapshot.as_ref().ok()?.0.clone()))).collect()
    }

    /// Lists the fields, of whole snapshots, that differ in every pair of `all_of` and in at least one pair of
    /// `any_of`. Each pair is an earlier and a later set of snapshots by name. `exempt` gives further fields to ignore
    /// in the snapshots of a capture call.
    pub(crate) fn leftovers<'a>(
        &self,
        all_of: &[[&Json; 2]],
        any_of: &[[&Json; 2]],
        exempt: impl Fn(&ToolCall) -> &'a [String],
    ) -> Vec<(&Capture, Leftover)> {
        let mut leftovers = Vec::new();
        for (capture, call) in self.iter() {
            let all_of: Option<Vec<_>> = all_of.iter().map(|pair| of_capture(capture, *pair)).collect();
            let Some(all_of) = all_of else { continue };
            let any_of: Vec<_> = any_of.iter().filter_map(|pair| of_capture(capture, *pair)).collect();
            let found = match exempt(call) {
                [] => capture.leftovers(&all_of, &any_of),
                fields => capture.ignoring(fields).leftovers(&all_of, &any_of),
            };
            leftovers.extend(found.into_iter().map(|leftover| (capture, leftover)));
        }
        leftovers
    }

    /// Adds a `state_captured` event for each snapshot to a draft.
    pub(crate) fn record(
        &self,
        step: u64,
        moment: Moment,
        snapshots: &[Snapshot],
        redactor: &Redactor,
        draft: &mut Draft,
    ) {
        for ((capture, _), snapshot) in self.iter().zip(snapshots) {
            record(step, capture, moment, snapshot.as_ref().map(|(_, payload)| payload), redactor, draft);
        }
    }
}

pub(crate) fn record(
    step: u64,
    capture: &Capture,
    moment: Moment,
    snapshot: Result<&Payload, &String>,
    redactor: &Redactor,
    draft: &mut Draft,
) {
    let stored = snapshot.map_err(|why| redactor.text(why.clone())).and_then(|real| {
        let redacted = redactor.redact(capture.value_role(), real);
        // A rewind would compare the marks with real values, and call that someone's change.
        if redactor.loses(real, &redacted) {
            return Err(secret::missing("the snapshot has a secret").to_string());
        }
        Ok(draft.store(&redacted))
    });
    let error = stored.as_ref().err().map(|why| Note::new(why));
    let Stored { blob, inline } = stored.unwrap_or_default();
    let contents = snapshot.map(|payload| content::named_in(capture, payload)).unwrap_or_default();
    draft.push(step, StateCaptured { name: capture.name.clone(), blob, contents, error, moment, snapshot: inline });
}

/// Stands for a capture call. Two steps whose captures have the same one touch the same thing.
pub(crate) fn fingerprint(call: &ToolCall) -> Digest {
    Digest::blake3(&call.to_json().to_canonical())
}

/// Stands for a capture call in a record's key, where it must not let anyone test guesses at a secret.
pub(crate) fn thing(
    cx: &Cx<'_>,
    contract: &Contract,
    capture: &Capture,
    call: &ToolCall,
    redactor: &Redactor,
) -> Digest {
    let thing = if contract.is_secret(capture) { redactor.digest(fingerprint(call)) } else { fingerprint(call) };
    match &cx.state.identity.scope {
        Some(scope) if capture.per_scope => Digest::of_parts(&[thing.as_bytes(), scope.as_bytes()]),
        _ => thing,
    }
}

/// Picks one capture's snapshots from two sets that have them by name.
pub(crate) fn of_capture<'a>(capture: &Capture, [earlier, later]: [&'a Json; 2]) -> Option<[&'a Json; 2]> {
    Some([earlier.get(&capture.name)?, later.get(&capture.name)?])
}

/// Lists the snapshots of sets that have them by name.
pub(crate) fn snapshots_in(sets: &[&Json]) -> Arc<Vec<Value>> {
    let named = sets.iter().filter_map(|by_name| by_name.as_object());
    Arc::new(named.flat_map(Object::values).map(Json::to_value).collect())
}
