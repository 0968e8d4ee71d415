//! Keeps the values that a contract redacts out of the ledger.
//!
//! Decisions are made on real values. What is stored is a *view*, in which each secret, each copy
//! of one and each value derived from one is a keyed hash. If the real value will be needed again,
//! it is *sealed*, which means encrypted with the host's key, and stored beside its view.

mod copies;
mod key;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use self::copies::CopyDetector;
pub use self::key::SealingKey;
pub(crate) use self::key::unusable;
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::exact::{Json, Object, Text};
use crate::contract::Contract;
use crate::lang::expr::{Root, Segment};
use crate::ledger::Payload;
use crate::model::call_error::CallError;

/// In a view, each secret is replaced by this prefix and its keyed hash.
const MARK: &str = "redacted:";

/// Redacts for one step. For a contract without `redact` it is empty, and changes nothing.
#[derive(Clone, Default)]
pub(crate) struct Redactor(Option<Box<RedactorState>>);

/// What a redactor has if its contract has `redact` paths.
#[derive(Clone)]
struct RedactorState {
    contract: Arc<Contract>,
    /// Keys the hashes of secrets, so that a reader who has only the hashes cannot test guesses against them.
    hashing_key: [u8; 32],
    sealing_key: Option<SealingKey>,
    /// Whether real values are sealed beside their views.
    seals: bool,
    /// The secrets that the step has seen so far.
    copies: CopyDetector,
}

/// Which of a step's values is being redacted. That decides which `redact` paths apply.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ValueRole<'a> {
    Args,
    Result,
    /// The snapshot of the capture with this name.
    Snapshot(&'a str),
    /// A value that no `redact` path leads into, so only copies of known secrets are hidden.
    Elsewhere,
    /// A value that no reader of the ledger needs, and that is hidden whole.
    Private,
}

impl Redactor {
    pub(crate) fn with_keys(contract: Arc<Contract>, hashing_key: [u8; 32], sealing_key: Option<SealingKey>) -> Self {
        let seals = contract.needs_sealing();
        Self(Some(Box::new(RedactorState {
            contract,
            hashing_key,
            sealing_key,
            seals,
            copies: CopyDetector::default(),
        })))
    }

    /// Says whether there is nothing to redact.
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Seals real values from now on, if there is a sealing key. Returns whether the real values can be read back from
    /// the ledger later, which they also can if nothing is redacted.
    pub(crate) fn enable_sealing(&mut self) -> bool {
        let Some(state) = &mut self.0 else { return true };
        state.seals = state.sealing_key.is_some();
        state.seals
    }

    /// Takes note of the secrets in a value, so that their copies are hidden in all that follows.
    pub(crate) fn learn(&mut self, role: ValueRole<'_>, value: &Json) {
        let Some(state) = &mut self.0 else { return };
        let RedactorState { contract, copies, .. } = &mut **state;
        each_secret(contract, role, &mut value.clone(), &mut |secret| copies.learn(secret));
    }

    /// Takes note of all that a view of `real` hides.
    pub(crate) fn learn_from_view(&mut self, real: &Json, view: &Json) {
        if let Some(state) = &mut self.0 {
            each_difference(real, view, &mut |hidden| state.copies.learn(hidden));
        }
    }

    /// Returns the view of `$state`.
    pub(crate) fn view_state(&self, state: &Json) -> Json {
        let snapshots = state.as_object().into_iter().flat_map(Object::iter);
        snapshots
            .map(|(name, snapshot)| (name.clone(), self.view(ValueRole::Snapshot(name), snapshot.clone())))
            .collect()
    }

    /// Returns `value` with each secret, and each copy of one, replaced by its keyed hash.
    pub(crate) fn view(&self, role: ValueRole<'_>, mut value: Json) -> Json {
        let Some(state) = &self.0 else { return value };
        let real = value.clone();
        // With its secrets set to null, `value` differs from `real` exactly where a hash has to go.
        let all_found = each_secret(&state.contract, role, &mut value, &mut |secret| *secret = Json::Null);
        // A tool's answer that lacks a `redact` path may have the secret somewhere else, so all of it is hidden.
        if !all_found && !matches!(role, ValueRole::Args) {
            value = Json::Null;
        }
        state.hide(real, Some(&value), true)
    }

    /// Returns the form of a value for the ledger.
    pub(crate) fn redact<'p>(&self, role: ValueRole<'_>, real: &'p Payload) -> Cow<'p, Payload> {
        let Some(state) = &self.0 else { return Cow::Borrowed(real) };
        Cow::Owned(state.to_payload(real, |value| self.view(role, value)))
    }

    /// Redacts a value that a template built, such as an undo call. `from_views` builds the same value from views
    /// alone. Wherever the two values differ, the real one was derived from a secret.
    pub(crate) fn redact_derived(&self, real: Payload, from_views: impl FnOnce() -> Option<Payload>) -> Payload {
        let Some(state) = &self.0 else { return real };
        let from_views = from_views().and_then(|from_views| Json::parse(from_views.bytes()).ok());
        state.to_payload(&real, |value| state.hide(value, from_views.as_ref(), false))
    }

    /// Hashes a digest again with the key. A plain digest of data with a secret could be tested against guesses.
    pub(crate) fn digest(&self, digest: Digest) -> Digest {
        self.0.as_ref().map_or(digest, |state| state.hash(digest.as_bytes()))
    }

    /// Removes the copies of secrets from a message.
    pub(crate) fn text(&self, text: String) -> String {
        match &self.0 {
            Some(state) => state.copies.redact(&text),
            None => text,
        }
    }

    /// Returns what the ledger keeps of a message of the form `cause: the tool's own words`. If the contract redacts
    /// part of the result, the tool's error may hold the same secrets. No path can find them there, so all the tool's
    /// words are dropped.
    pub(crate) fn redact_tool_message<'t>(&self, message: &'t str) -> Cow<'t, str> {
        let Some(state) = &self.0 else { return message.into() };
        let result_has_secrets = state.contract.redact.iter().any(|path| path.root == Root::Result);
        if result_has_secrets && let Some((cause, _)) = message.split_once(": ") {
            return format!("{cause}: [redacted]").into();
        }
        message.into()
    }

    /// Removes the copies of secrets from the text of an error.
    pub(crate) fn error(&self, mut error: CallError) -> CallError {
        let text = &mut error.reason_mut().text;
        *text = self.text(std::mem::take(text));
        error
    }
}

/// Says whether a path into a view leads to anything redacted, or through it.
pub(crate) fn hides(view: &Json, path: &[Segment]) -> bool {
    let rest = path.get(1..).unwrap_or_default();
    match (view, path.first()) {
        (Json::String(text), _) => text.starts_with(MARK),
        (Json::Object(members), Some(Segment::Key(key))) if members.contains_key(key) => {
            hides(&view[key.as_str()], rest)
        }
        (Json::Object(members), first) => {
            members.iter().any(|(key, member)| key.starts_with(MARK) || (first.is_none() && hides(member, rest)))
        }
        (Json::Array(items), Some(Segment::Index(at))) => items.get(*at).is_some_and(|item| hides(item, rest)),
        (Json::Array(items), _) => items.iter().any(|item| hides(item, rest)),
        _ => false,
    }
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}

impl RedactorState {
    fn hash(&self, bytes: &[u8]) -> Digest {
        Digest::from_bytes(blake3::keyed_hash(&self.hashing_key, bytes).into())
    }

    /// Returns the text that stands for a secret in a view.
    fn mark(&self, secret: &Json) -> String {
        format!("{MARK}{:.32}", self.hash(&secret.to_canonical()))
    }

    /// Replaces each part of `real` that is not the same in `allowed` with its hash. If `copies` is true, each copy of
    /// a known secret is replaced too.
    fn hide(&self, real: Json, allowed: Option<&Json>, copies: bool) -> Json {
        let is_copy = |text: &str| copies && self.copies.finds_copy_in(text);
        match (real, allowed) {
            (Json::Object(real), Some(Json::Object(allowed)))
                if real.keys().all(|key| allowed.get_exact(key).is_some()) =>
            {
                let member = |(key, member): (Text, Json)| {
                    let member = self.hide(member, allowed.get_exact(&key), copies);
                    let key = if is_copy(&key) { self.mark(&key.into()).into() } else { key };
                    (key, member)
                };
                real.into_iter().map(member).collect()
            }
            (Json::Array(real), Some(Json::Array(allowed))) if real.len() == allowed.len() => {
                real.into_iter().zip(allowed).map(|(item, allowed)| self.hide(item, Some(allowed), copies)).collect()
            }
            (real, _) => match &real {
                _ if allowed != Some(&real) => self.mark(&real).into(),
                Json::String(text) if is_copy(text) => self.mark(&real).into(),
                Json::Number(number) if is_copy(&number.to_string()) => self.mark(&real).into(),
                _ => real,
            },
        }
    }

    /// Makes the payload for the ledger: the view of `real`, with `real` sealed beside it if that is wanted and the two
    /// differ.
    fn to_payload(&self, real: &Payload, view: impl FnOnce(Json) -> Json) -> Payload {
        let view = Json::parse(real.bytes()).map_or_else(|_| self.mark(&Json::Null).into(), view);
        let view = Payload::from_json(view.to_vec());
        match &self.sealing_key {
            Some(key) if self.seals && view.bytes() != real.bytes() => view.with_sealed(&key.seal(real.bytes())),
            _ => view,
        }
    }
}

/// Fails if the contract's secrets have to be sealed and there is no key.
pub(crate) fn check_key(contract: &Contract, key: Option<&SealingKey>) -> Result<(), Error> {
    if key.is_some() || !contract.needs_sealing() {
        return Ok(());
    }
    let message = format!(
        "`{}` redacts values that an undo or a repeated call may need, and there is no sealing key; give one as `sealing_key`",
        contract.tool
    );
    Err(Error::new(Code::SealingKeyInvalid, message))
}

/// Says whether `args` has a value at any of the contract's `redact` paths.
pub(crate) fn is_in_args(contract: &Contract, args: &Json) -> bool {
    let mut found = false;
    each_secret(contract, ValueRole::Args, &mut args.clone(), &mut |secret| found |= !secret.is_null());
    found
}

/// Visits what the contract's `redact` paths name in a value. Returns whether each led somewhere.
fn each_secret(contract: &Contract, role: ValueRole<'_>, value: &mut Json, visit: &mut dyn FnMut(&mut Json)) -> bool {
    if matches!(role, ValueRole::Private) {
        return visit_at(value, &[], visit);
    }
    let mut all_found = true;
    for path in &contract.redact {
        let after_first = path.segments.get(1..).unwrap_or_default();
        let segments = match (role, path.root) {
            // Expressions see a result that is not an object as `{"value": ...}`.
            (ValueRole::Result, Root::Result) if !value.is_object() => after_first,
            (ValueRole::Args, Root::Args) | (ValueRole::Result, Root::Result) => &path.segments,
            (ValueRole::Snapshot(name), _) if path.reads_capture(name) => after_first,
            _ => continue,
        };
        all_found &= visit_at(value, segments, visit);
    }
    all_found
}

/// Visits what `segments` lead to, and returns whether they led somewhere. A value that has another shape than the path
/// expects may still hold the secret, so it is visited whole.
fn visit_at(value: &mut Json, segments: &[Segment], visit: &mut dyn FnMut(&mut Json)) -> bool {
    match (value, segments) {
        (Json::Object(members), [Segment::Key(key), rest @ ..]) => {
            members.get_mut(key).is_some_and(|member| visit_at(member, rest, visit))
        }
        (Json::Array(items), [Segment::Index(at), rest @ ..]) => {
            items.get_mut(*at).is_some_and(|item| visit_at(item, rest, visit))
        }
        (Json::Array(items), [Segment::Every, rest @ ..]) => {
            let mut all_found = true;
            for item in items {
                all_found &= visit_at(item, rest, visit);
            }
            all_found
        }
        (value, _) => {
            visit(value);
            true
        }
    }
}

/// Visits each part of `real` that its view hides.
fn each_difference(real: &Json, view: &Json, visit: &mut dyn FnMut(&Json)) {
    match (real, view) {
        (Json::Object(real), Json::Object(view)) => {
            for (key, member) in real.iter() {
                each_difference(member, view.get_exact(key).unwrap_or(&Json::Null), visit);
            }
        }
        (Json::Array(real), Json::Array(view)) if real.len() == view.len() => {
            for (item, shown) in real.iter().zip(view) {
                each_difference(item, shown, visit);
            }
        }
        (real, view) if real != view => visit(real),
        _ => {}
    }
}
