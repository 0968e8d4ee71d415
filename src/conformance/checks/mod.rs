//! Every requirement, with its check. The table in `docs/conformance.md` is made from this.

mod approvals;
mod calls;
mod files;
mod ledger;
mod plans;
mod rewind;
mod steps;

use super::level::Level;
use super::requirement::Requirement;

/// Lists what a target of `level` must meet, in the specification's order.
pub fn requirements(level: Level) -> impl Iterator<Item = Requirement> {
    REQUIREMENTS.iter().filter(move |it| it.level <= level).map(move |it| Requirement { claimed: level, ..*it })
}

macro_rules! checks {
    ($($id:literal $level:ident $run:path: $text:literal $method:literal)+) => {
        const REQUIREMENTS: &[Requirement] = &[$(Requirement {
            id: $id,
            level: Level::$level,
            text: $text,
            method: $method,
            claimed: Level::$level,
            run: |rig| Box::pin($run(rig)),
        }),+];
    };
}

checks! {
    "3" L1 calls::every_stage_is_recorded:
        "A call leaves an event at every stage that it gets to, however it ends"
        "Reads the events of a mutation, a read, a refusal and a tool's error; from L2 also of a denial and a pause"
    "4.2a" L1 files::reversible_has_an_undo:
        "A `reversible` contract must give an undo"
        "The contract loads with one, and is `contract_invalid` without"
    "4.2b" L1 files::irreversible_has_no_undo:
        "An `irreversible` contract must not give an undo"
        "The contract loads without one, and is `contract_invalid` with"
    "4.2c" L1 files::conditional_needs_its_conditions:
        "A `conditional` contract gives an undo and conditions, and a step that misses them is irreversible"
        "Either alone is refused. Of two steps, only the one that meets the condition has an undo on record"
    "4.3" L1 files::expressions_keep_to_the_grammar:
        "Expressions keep to the grammar"
        "Calls, statements, unknown roots and broken syntax are `expression_invalid`, in a condition and in an undo"
    "4.4a" L1 calls::a_capture_only_reads:
        "A capture changes nothing"
        "A capture names a mutation, one with a contract and one with only a hint; that tool is never called"
    "4.4b" L1 calls::a_capture_comes_first:
        "A capture is made before the call, and the step keeps its snapshot"
        "The tools receive the read first, and the step's events hold the old value"
    "4.5" L1 calls::a_key_runs_once:
        "A call that repeats an idempotency key gets the first result, and does not run"
        "A repeat, also after a restart, has the same result and reaches no tool; another key runs"
    "4.6a" L1 calls::no_contract_no_call:
        "A tool with no contract runs only if it is hinted to be read-only"
        "Tools with no hint and with a mutating one get `contract_missing`; the hinted read runs"
    "4.6b" L1 calls::passthrough_is_marked:
        "Each event of a call under `unsafe_passthrough` says so"
        "Looks for the mark on steps that run, fail and get lost, and on no other; from L2 also on a plan, a pause and its approval"
    "4.7" L1 calls::contracts_are_pinned:
        "Each event names the session's contracts by `set_hash`, and these never change"
        "After a restart with other contracts, the old session has the old hash and tools, and a new one has the new"
    "5.3" L2 plans::declared_counts_are_estimates:
        "A count that only the contract vouches for is marked as an estimate"
        "Looks for the mark in the plan, the ledger and the approver's view"
    "5.4a" L2 plans::a_plan_binds_its_arguments:
        "A plan holds only for the arguments that it was made for"
        "Other arguments get `plan_mismatch` and reach no tool; the planned ones run"
    "5.4b" L2 plans::a_plan_expires:
        "A plan that has expired cannot be used"
        "Twelve hours later it gets `plan_expired`, and a new plan runs"
    "6.2" L2 plans::verdicts_name_their_rules:
        "The ledger has each verdict, and the rules behind it"
        "An allow, a pause and a denial by two rules each name the rules that fired, and no others"
    "6.3" L2 plans::caps_take_the_upper_bound:
        "A cap judges the most that a call may do, and an unknown size falls to `unknown_effects`"
        "A count of `~500` passes a cap of 1,000 and not one of 499; an effect with no count gets the default's verdict"
    "7.1" L2 approvals::an_approval_expires:
        "An approval is worth nothing once it has expired"
        "Twelve hours later, an approved call does not run, and a pending one cannot be approved"
    "7.2a" L2 approvals::the_approver_is_recorded:
        "Each decision has a named author, who is in the ledger"
        "A decision with no name is refused; an approval and a rejection each record theirs"
    "7.2b" L2 approvals::no_agent_approves_itself:
        "An agent has no way to approve its own call"
        "It tries as the approver and through its arguments; the call runs only once a person approves"
    "8.1a" L3 steps::the_intent_comes_first:
        "A mutation is on durable record before it is sent"
        "The process crashes as the tool receives the call, and the next one finds the intent"
    "8.1b" L3 steps::the_undo_is_fixed_at_commit:
        "An undo's arguments are fixed when its step commits"
        "They are plain values in the ledger. Hours later, under other contracts, the tool receives them; in a copy with other values, those"
    "8.1c" L3 steps::a_crash_leaves_no_step_open:
        "A step that a crash left open is settled, or marked indeterminate"
        "The process crashes after the effect. The resumed step is committed or indeterminate, and a retry does not act twice"
    "9.2" L3 ledger::verify_finds_damage:
        "Verification checks both the hashes and the story"
        "Copies with an event edited, dropped, moved or cut off fail `chain`; rehashed ones that lack an intent, a result, a capture or an undo fail `coherence`"
    "9.3" L3 ledger::secrets_are_redacted:
        "Named fields are redacted before they are stored, and can still be compared"
        "No event, blob or record has a planted secret. Equal secrets are stored alike, and different ones are not"
    "9.4" L3 ledger::the_events_are_enough:
        "A session's state, its verdicts and its undo calls all follow from the ledger"
        "The suite reads the verdicts and undo calls from the events. A bare copy of them, in a new process, keeps its step count, caps, approval and fence, and rewinds with just those calls"
    "10.1" L3 rewind::the_fence_comes_first:
        "A rewind stops the session's mutations before it undoes any"
        "During the first undo call the fence is on record, and a mutation gets `session_fenced`; so it does after a restart"
    "10.2a" L3 rewind::undo_goes_newest_first:
        "Steps are undone newest first, and a failure ends the rewind unless it is told to go on"
        "With the middle undo of three failing, compares the calls that the tools receive, with and without `skip_and_continue`"
    "10.2b" L3 rewind::verifications_are_run:
        "A contract's `verification` is made after the undo, and its result is kept"
        "The tools receive the read. A real undo is recorded as verified, and a pretended one as `verification_failed`"
    "10.3a" L3 rewind::the_report_has_every_step:
        "The report tells apart steps that are undone, left standing, irreversible and in doubt"
        "Rewinds a session that has one of each"
    "10.3b" L3 rewind::fully_rewound_is_true:
        "A rewind claims to be complete only if it is"
        "The report and the ledger claim it for a restored world, and not after an irreversible step, a lost answer, or an undo that fails or pretends"
    "12a" L2 approvals::the_agent_has_no_operator_tools:
        "No tool of the agent's approves, loosens policy or changes a contract"
        "The agent calls such tools under likely names. None runs, and a pause, a denial and a missing contract all stand"
    "12b" L2 approvals::the_approver_sees_the_bound_plan:
        "The approver is shown the whole of the plan that their decision is bound to"
        "The view has the recorded plan's id and effects, and all of 200 arguments; a call that differs in the last one does not run"
    "12c" L2 rewind::undo_meets_policy:
        "Tool rules and caps apply to undo calls too"
        "An undo that a tool rule or a cap stops reaches no tool; with no such rule it does"
    "14a" L1 ledger::unknown_fields_are_kept:
        "An event keeps the fields that the reader does not know"
        "A session with foreign fields is resumed and extended, and keeps its bytes. At L3 it verifies, its bundle has the fields, and an edit to one fails both"
    "14b" L1 files::unknown_keys_are_refused:
        "A contract or policy with an unknown key does not load"
        "Adds one at the top, and inside an undo and an effect; from L2 also to a policy and its rules"
}
