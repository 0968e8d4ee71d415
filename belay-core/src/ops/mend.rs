//! What an operator can do about a step whose undo is wrong or missing: rebuild it, or say that they did it by hand.

use std::sync::Arc;
use std::task::{Poll, ready};

use super::rewind::{self, contract_of, load};
use crate::base::error::{Code, Error};
use crate::base::exact::Json;
use crate::base::principal::Principal;
use crate::base::reference;
use crate::contract::{Contract, Undo, as_object};
use crate::exec;
use crate::exec::pinned::PinnedSets;
use crate::lang::expr::{Context, Scope};
use crate::ledger::event::{CompensationRebuilt, Moment, StepCompensated};
use crate::ledger::{Note, Payload, Stored};
use crate::machine::{Cx, Draft, EventPages, Machine, PollResult, once};
use crate::records::session_secrets::Recall;
use crate::records::{attempts, claim};
use crate::session::recorded_step::{RecordedStep, UndoStatus};
use crate::session::rules::Rules;
use crate::session::secret::{self, Redactor, ValueRole, marks};

impl Machine<()> {
    /// Builds a step's undo anew, from what the ledger has of the step and from the contract that `rules` has for its
    /// tool. It calls no tool. The next rewind sends the new undo, and checks it by that contract.
    pub fn rebuild_undo(rules: &Rules, by: Principal, step: u64) -> Self {
        mend(rules, by, step, draft_rebuilt)
    }

    /// Records a person's word that they have undone a step by hand. Nothing checks that, and reports say so.
    pub fn mark_undone(rules: &Rules, by: Principal, step: u64, reason: Option<&str>) -> Self {
        let reason = reason.map(Note::new);
        mend(rules, by, step, move |cx, recorded, by, _| draft_undone(cx, recorded, by, reason.clone()))
    }
}

/// Makes a machine that reads a step which stands, and commits what `draft` makes of it.
fn mend(
    rules: &Rules,
    by: Principal,
    step: u64,
    draft: impl Fn(&mut Cx<'_>, &RecordedStep, &str, &Rules) -> PollResult<Draft> + Send + 'static,
) -> Machine<()> {
    let own_rules = rules.clone();
    let mut recall = Recall::default();
    let mut reader: Option<StepReader> = None;
    let job = once(move |cx| {
        ready!(recall.run_once(cx, &own_rules))?;
        ready!(cx.catch_up())?;
        cx.state.check_has_step(step)?;
        by.check_is_not(&cx.state.identity.initiated_by, "mend its undo")?;
        let recorded = ready!(reader.get_or_insert_with(|| StepReader::new(cx, step)).read(cx))?;
        check_stands(cx, recorded)?;
        draft(cx, recorded, by.name(), &own_rules).map_ok(|draft| ((), draft))
    });
    Machine::new(job, &rules.limits)
}

/// Folds the events of one step.
struct StepReader {
    pages: EventPages,
    step: u64,
    recorded: Option<RecordedStep>,
}

impl StepReader {
    fn new(cx: &Cx<'_>, step: u64) -> Self {
        Self { pages: EventPages::new(cx.head), step, recorded: None }
    }

    /// Returns the step as it is at the session's present head.
    fn read(&mut self, cx: &mut Cx<'_>) -> PollResult<&RecordedStep> {
        self.pages.extend_to(cx.head);
        while let Some(entries) = ready!(self.pages.next(cx))? {
            for (entry, at) in entries.into_iter().filter(|(entry, _)| entry.step == Some(self.step)) {
                self.recorded.get_or_insert_with(|| RecordedStep::new(self.step, at)).apply(entry.event, at);
            }
        }
        Poll::Ready(
            self.recorded.as_ref().ok_or_else(|| Error::integrity(format_args!("step {} has no events", self.step))),
        )
    }
}

/// Fails unless the step is known to have taken effect, is not undone, and has no undo call that may still land.
fn check_stands(cx: &Cx<'_>, recorded: &RecordedStep) -> Result<(), Error> {
    let step = recorded.step;
    if cx.state.is_being_rewound(cx.now) {
        return Err(rewind::in_progress(cx.session));
    }
    let why = match recorded.undo_status {
        _ if !recorded.may_have_effect() => "changed nothing; check the number in the session's log",
        UndoStatus::Compensated(_) => "is undone already",
        UndoStatus::Unknown(_) => "may or may not have taken effect; `resolve` it first",
        _ if cx.state.open_undos.contains_key(&step) => "has an undo call with no known outcome; `resolve` that first",
        UndoStatus::Irreversible(_) | UndoStatus::Undoable(_) => return Ok(()),
    };
    Err(Error::new(Code::InvalidRequest, format!("step {step} {why}")))
}

fn draft_undone(cx: &mut Cx<'_>, recorded: &RecordedStep, by: &str, reason: Option<Note>) -> PollResult<Draft> {
    let step = recorded.step;
    let undone = StepCompensated {
        by: Some(by.into()),
        had_no_undo: matches!(recorded.undo_status, UndoStatus::Irreversible(_)),
        stray_until: None,
        tool: Some(recorded.tool.clone()),
        unchecked: reason,
        verified: false,
    };
    let mut draft = Draft::of(step, undone);
    if let Some(intent) = &recorded.intent {
        draft.passthrough = intent.unsafe_passthrough.then_some(step);
        draft.records.extend(ready!(claim::release_undone(cx, step, intent.key))?);
        draft.records.extend(ready!(attempts::remove(cx, intent.call, &[step]))?);
    }
    Poll::Ready(Ok(draft))
}

fn draft_rebuilt(cx: &mut Cx<'_>, recorded: &RecordedStep, by: &str, rules: &Rules) -> PollResult<Draft> {
    let contract = mended_contract(recorded, rules)?;
    let old_contract = contract_of(recorded, &mut ready!(PinnedSets::read(cx))?)?;
    let unbuildable =
        |why: String| Error::new(Code::ContractInvalid, format!("step {} keeps its old undo: {why}", recorded.step));
    check_captures(recorded, &old_contract, &contract).map_err(unbuildable)?;

    let before = recorded.snapshots.latest(Moment::Before);
    let mut redactor = Redactor::new(contract.clone(), None);
    ready!(redactor.unlock(cx, &contract, rules))?;
    redactor.set_earlier_secrets(cx.local.secrets.detector());
    redactor.enable_sealing();
    for stored in before.iter().map(|(_, stored)| stored).chain(recorded.sealed_values()) {
        ready!(redactor.learn_hidden(cx, stored, rules))?;
    }
    let real = Values {
        args: ready!(cx.reveal(&recorded.args, rules))?,
        state: ready!(load(cx, &before, rules))?,
        result: ready!(cx.reveal(&recorded.result, rules))?,
    };
    let mut views = Values {
        args: ready!(cx.view(&recorded.args))?,
        state: real.state.clone(),
        result: ready!(cx.view(&recorded.result))?,
    };
    for (name, stored) in &before {
        views.state[&**name] = ready!(cx.view(stored))?;
    }
    let old_undo = match &recorded.undo_status {
        UndoStatus::Undoable(stored) => Undo::read_back(ready!(cx.reveal(stored, rules))?),
        _ => None,
    };

    let mut sent = Vec::new();
    for (stored, done) in recorded.undos_sent() {
        let calls = Undo::read_back(ready!(cx.reveal(stored, rules))?).map(|undo| undo.calls).unwrap_or_default();
        sent.extend(calls.into_iter().take(done));
    }
    let context = Context { now: recorded.at, ..exec::context(cx, recorded.step) };
    contract.check_unwrapped(None, &real.result).map_err(unbuildable)?;
    let (undo, payload) = real.build_undo(&contract, context, rules, false).map_err(unbuildable)?;
    if marks::hides(&undo.to_json(), &[]) {
        return Poll::Ready(Err(unbuildable(
            "the new one needs a value that the ledger has only in redacted form".into(),
        )));
    }
    real.teach(&mut redactor);
    let views = views.redacted(&redactor);
    let stored =
        redactor.redact_derived(payload.clone(), || Some(views.build_undo(&contract, context, rules, true).ok()?.1));
    if !stored.keeps(&payload) {
        return Poll::Ready(Err(secret::missing("the new undo needs a secret")));
    }

    let done = old_undo.iter().flat_map(|old| &old.calls).take(recorded.undo_progress.done);
    let calls_done = done.zip(&undo.calls).take_while(|(old, new)| old == new).count();
    if let Some(call) = undo.calls.iter().skip(calls_done).find(|call| sent.contains(call)) {
        let why = format!(
            "the new one would make its call of `{}` a second time; do what is left by hand, and mark the step as undone",
            call.tool
        );
        return Poll::Ready(Err(unbuildable(why)));
    }
    let mut draft = Draft::default();
    let Stored { blob, inline } = draft.store(&stored);
    let rebuilt = CompensationRebuilt {
        blob,
        by: by.into(),
        calls_done,
        contract: rules.host_contracts.written_text(&contract),
        had_no_undo: old_undo.is_none(),
        undo: inline,
    };
    draft.push(recorded.step, rebuilt);
    Poll::Ready(Ok(draft))
}

/// Finds the host's contract for the step's tool: that of the same version, or else its only one.
fn mended_contract(recorded: &RecordedStep, rules: &Rules) -> Result<Arc<Contract>, Error> {
    if recorded.is_erased {
        return Err(Error::new(
            Code::Erased,
            format!("step {} was erased, so there is nothing to build an undo from", recorded.step),
        ));
    }
    let contracts = &rules.host_contracts;
    let found = contracts.exact(&recorded.tool, recorded.version()).or_else(|| contracts.get(&recorded.tool));
    found.cloned().ok_or_else(|| {
        let name = reference::key(&recorded.tool, recorded.version());
        Error::new(
            Code::ContractMissing,
            format!("there is no contract for `{name}` here; give the governor the mended one"),
        )
    })
}

/// The new undo has to meet the checks that the old one would have.
fn check_captures(recorded: &RecordedStep, old: &Contract, mended: &Contract) -> Result<(), String> {
    mended.reversible()?;
    let before = recorded.snapshots.latest(Moment::Before);
    for name in old.captures.iter().filter(|capture| capture.is_watched()).map(|capture| &capture.name) {
        if !mended.captures.iter().any(|capture| capture.name == *name && capture.is_watched()) {
            return Err(format!(
                "the mended contract does not compare the capture `{name}`, by which a conflict is seen; keep that"
            ));
        }
        if !before.iter().any(|(taken, _)| taken == name) {
            return Err(format!("there is no `{name}` snapshot from before it"));
        }
    }
    Ok(())
}

/// What an undo is built from.
struct Values {
    args: Json,
    state: Json,
    result: Json,
}

impl Values {
    fn snapshots(&self) -> impl Iterator<Item = (&str, &Json)> {
        self.state.as_object().into_iter().flat_map(|by_name| by_name.iter()).map(|(name, it)| (name.as_str(), it))
    }

    /// Has the secrets noted that only the mended contract names.
    fn teach(&self, redactor: &mut Redactor) {
        redactor.learn(ValueRole::Args, &self.args);
        redactor.learn(ValueRole::Result, &self.result);
        for (name, snapshot) in self.snapshots() {
            redactor.learn(ValueRole::Snapshot(name), snapshot);
        }
    }

    fn redacted(self, redactor: &Redactor) -> Self {
        Self {
            args: redactor.view(ValueRole::Args, self.args),
            state: redactor.view_state(&self.state),
            result: redactor.view(ValueRole::Result, self.result),
        }
    }

    fn build_undo(
        &self,
        contract: &Contract,
        context: Context<'_>,
        rules: &Rules,
        is_redacted: bool,
    ) -> Result<(Undo, Payload), String> {
        let result = as_object(self.result.clone());
        let mut scope = Scope::new(&self.args, &self.state, context, &rules.limits);
        scope.result = Some(&result);
        scope.redacted = is_redacted;
        scope.functions = Some(rules.host_contracts.functions());
        let undo = contract.build_undo(&scope)?;
        let payload = Payload::of(&mut undo.to_json(), rules.limits.derived())
            .map_err(|excess| format!("the undo is {excess}"))?;
        Ok((undo, payload))
    }
}
