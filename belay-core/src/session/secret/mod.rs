//! Keeps the values that a contract redacts out of the ledger.
//!
//! Decisions are made on real values. What is stored is a *view*, in which each secret, each copy
//! of one and each value derived from one is a keyed hash. If the real value will be needed again,
//! it is sealed beside its view.

mod copies;
mod key;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use self::copies::Copies;
pub use self::key::SealingKey;
pub(crate) use self::key::unusable;
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::json::{self, Sorted};
use crate::contract::Contract;
use crate::lang::expr::{Root, Segment};
use crate::ledger::Payload;
use crate::model::call_error::CallError;

/// What stands for a secret starts with this.
const MARK: &str = "redacted:";

/// Redacts for one step. For a contract without `redact` it is empty, and changes nothing.
#[derive(Clone, Default)]
pub(crate) struct Redactor(Option<Box<RedactorState>>);

#[derive(Clone)]
struct RedactorState {
    contract: Arc<Contract>,
    hashing_key: [u8; 32],
    sealing_key: Option<SealingKey>,
    /// Real values are sealed beside their views.
    keeps: bool,
    copies: Copies,
}

/// Which value of a step is meant.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ValueRole<'a> {
    Args,
    Result,
    Snapshot(&'a str),
    /// One that no `redact` path leads into, so only copies are hidden.
    Elsewhere,
    /// One that nobody needs to see, and that is hidden whole.
    Private,
}

impl Redactor {
    pub(crate) fn with_keys(contract: Arc<Contract>, hashing_key: [u8; 32], sealing_key: Option<SealingKey>) -> Self {
        let keeps = contract.needs_sealing();
        Self(Some(Box::new(RedactorState { contract, hashing_key, sealing_key, keeps, copies: Copies::default() })))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// From now on seals real values if it can. Returns whether they can then be had back.
    pub(crate) fn keep(&mut self) -> bool {
        self.0.as_mut().is_none_or(|cover| {
            cover.keeps = cover.sealing_key.is_some();
            cover.keeps
        })
    }

    /// Takes note of the secrets in a value, so that their copies are hidden in all that follows.
    pub(crate) fn learn(&mut self, place: ValueRole<'_>, value: &Value) {
        let Some(cover) = &mut self.0 else { return };
        let RedactorState { contract, copies, .. } = &mut **cover;
        each_secret(contract, place, &mut value.clone(), &mut |secret| copies.learn(secret));
    }

    /// Takes note of all that a view of `real` hides.
    pub(crate) fn learn_from_view(&mut self, real: &Value, view: &Value) {
        if let Some(cover) = &mut self.0 {
            each_difference(real, view, &mut |hidden| cover.copies.learn(hidden));
        }
    }

    /// Returns the view of `$state`.
    pub(crate) fn view_state(&self, state: &Value) -> Value {
        let snapshots = state.as_object().into_iter().flatten();
        snapshots
            .map(|(name, snapshot)| (name.clone(), self.view(ValueRole::Snapshot(name), snapshot.clone())))
            .collect()
    }

    pub(crate) fn view(&self, place: ValueRole<'_>, mut value: Value) -> Value {
        let Some(cover) = &self.0 else { return value };
        let real = value.clone();
        let all_found = each_secret(&cover.contract, place, &mut value, &mut |secret| *secret = Value::Null);
        // A tool's answer that lacks a path may have the secret in another place.
        if !all_found && !matches!(place, ValueRole::Args) {
            value = Value::Null;
        }
        cover.hide(real, Some(&value), true)
    }

    /// Returns the form of a value for the ledger.
    pub(crate) fn redact<'p>(&self, place: ValueRole<'_>, real: &'p Payload) -> Cow<'p, Payload> {
        let Some(cover) = &self.0 else { return Cow::Borrowed(real) };
        Cow::Owned(cover.pack(real, |value| self.view(place, value)))
    }

    /// Conceals a value that a template built. `shadow` builds it again from views alone: where the
    /// two differ, a secret had a part in it.
    pub(crate) fn redact_derived(&self, real: Payload, shadow: impl FnOnce() -> Option<Payload>) -> Payload {
        let Some(cover) = &self.0 else { return real };
        let shadow = shadow().and_then(|shadow| json::parse(shadow.bytes()).ok());
        cover.pack(&real, |value| cover.hide(value, shadow.as_ref(), false))
    }

    /// Keys a digest, which could otherwise be matched against guesses at a secret.
    pub(crate) fn digest(&self, digest: Digest) -> Digest {
        self.0.as_ref().map_or(digest, |cover| cover.hash(digest.as_bytes()))
    }

    pub(crate) fn text(&self, text: String) -> String {
        match &self.0 {
            Some(cover) => cover.copies.strike(&text),
            None => text,
        }
    }

    /// Returns what the ledger keeps of a message that ends with the tool's own words. Where the result
    /// has secrets, so may an error that comes in its place, and nothing tells them from the rest.
    pub(crate) fn quoting<'t>(&self, message: &'t str) -> Cow<'t, str> {
        let blind = self.0.iter().any(|cover| cover.contract.redact.iter().any(|path| path.root == Root::Result));
        match message.split_once(": ").filter(|_| blind) {
            Some((lead, _)) => format!("{lead}: [redacted]").into(),
            None => message.into(),
        }
    }

    pub(crate) fn error(&self, mut error: CallError) -> CallError {
        let text = &mut error.reason_mut().text;
        *text = self.text(std::mem::take(text));
        error
    }
}

/// Says whether a path into a view leads to anything redacted, or through it.
pub(crate) fn hides(view: &Value, path: &[Segment]) -> bool {
    let rest = path.get(1..).unwrap_or_default();
    match (view, path.first()) {
        (Value::String(text), _) => text.starts_with(MARK),
        (Value::Object(members), Some(Segment::Key(key))) if members.contains_key(key) => hides(&members[key], rest),
        (Value::Object(members), first) => {
            members.iter().any(|(key, member)| key.starts_with(MARK) || (first.is_none() && hides(member, rest)))
        }
        (Value::Array(items), Some(Segment::Index(at))) => items.get(*at).is_some_and(|item| hides(item, rest)),
        (Value::Array(items), _) => items.iter().any(|item| hides(item, rest)),
        _ => false,
    }
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Veil").finish_non_exhaustive()
    }
}

impl RedactorState {
    fn hash(&self, bytes: &[u8]) -> Digest {
        Digest::from_bytes(blake3::keyed_hash(&self.hashing_key, bytes).into())
    }

    fn mark(&self, secret: &Value) -> String {
        format!("{MARK}{:.32}", self.hash(&json::to_vec(&Sorted::new(secret, json::DEPTH_MAX))))
    }

    /// Replaces each part of `real` that `allowed` does not have, and with `copies` each copy of a secret.
    fn hide(&self, real: Value, allowed: Option<&Value>, copies: bool) -> Value {
        let is_copy = |text: &str| copies && self.copies.are_in(text);
        match (real, allowed) {
            (Value::Object(real), Some(Value::Object(allowed))) if real.keys().all(|key| allowed.contains_key(key)) => {
                let member = |(key, member): (String, Value)| {
                    let member = self.hide(member, allowed.get(&key), copies);
                    (if is_copy(&key) { self.mark(&key.into()) } else { key }, member)
                };
                real.into_iter().map(member).collect()
            }
            (Value::Array(real), Some(Value::Array(allowed))) if real.len() == allowed.len() => {
                real.into_iter().zip(allowed).map(|(item, allowed)| self.hide(item, Some(allowed), copies)).collect()
            }
            (real, _) => match &real {
                _ if allowed != Some(&real) => self.mark(&real).into(),
                Value::String(text) if is_copy(text) => self.mark(&real).into(),
                Value::Number(number) if is_copy(&number.to_string()) => self.mark(&real).into(),
                _ => real,
            },
        }
    }

    fn pack(&self, real: &Payload, view: impl FnOnce(Value) -> Value) -> Payload {
        let view = json::parse(real.bytes()).map_or_else(|_| self.mark(&Value::Null).into(), view);
        let view = Payload::from_json(json::to_vec(&Sorted::new(&view, json::DEPTH_MAX)));
        match &self.sealing_key {
            Some(key) if self.keeps && view.bytes() != real.bytes() => view.with_sealed(&key.seal(real.bytes())),
            _ => view,
        }
    }
}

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

pub(crate) fn is_in_args(contract: &Contract, args: &Value) -> bool {
    let mut found = false;
    each_secret(contract, ValueRole::Args, &mut args.clone(), &mut |secret| found |= !secret.is_null());
    found
}

/// Visits what the contract's `redact` paths name in a value. Returns whether each led somewhere.
fn each_secret(
    contract: &Contract,
    place: ValueRole<'_>,
    value: &mut Value,
    visit: &mut dyn FnMut(&mut Value),
) -> bool {
    if matches!(place, ValueRole::Private) {
        return descend(value, &[], visit);
    }
    contract.redact.iter().fold(true, |all_found, path| {
        let after_first = path.segments.get(1..).unwrap_or_default();
        all_found
            & match (place, path.root) {
                // Expressions see a result that is not an object as `{"value": ...}`.
                (ValueRole::Result, Root::Result) if !value.is_object() => descend(value, after_first, visit),
                (ValueRole::Args, Root::Args) | (ValueRole::Result, Root::Result) => {
                    descend(value, &path.segments, visit)
                }
                (ValueRole::Snapshot(name), _) if path.reads_capture(name) => descend(value, after_first, visit),
                _ => true,
            }
    })
}

/// A value of another shape than the path expects may still hold the secret, and so is one as a whole.
fn descend(value: &mut Value, segments: &[Segment], visit: &mut dyn FnMut(&mut Value)) -> bool {
    match (value, segments) {
        (Value::Object(members), [Segment::Key(key), rest @ ..]) => {
            members.get_mut(key).is_some_and(|member| descend(member, rest, visit))
        }
        (Value::Array(items), [Segment::Index(at), rest @ ..]) => {
            items.get_mut(*at).is_some_and(|item| descend(item, rest, visit))
        }
        (Value::Array(items), [Segment::Every, rest @ ..]) => {
            items.iter_mut().fold(true, |all_found, item| all_found & descend(item, rest, visit))
        }
        (value, _) => {
            visit(value);
            true
        }
    }
}

fn each_difference(real: &Value, view: &Value, visit: &mut dyn FnMut(&Value)) {
    match (real, view) {
        (Value::Object(real), Value::Object(view)) => {
            for (key, member) in real {
                each_difference(member, view.get(key).unwrap_or(&Value::Null), visit);
            }
        }
        (Value::Array(real), Value::Array(view)) if real.len() == view.len() => {
            real.iter().zip(view).for_each(|(item, shown)| each_difference(item, shown, visit))
        }
        (real, view) if real != view => visit(real),
        _ => {}
    }
}
