//! Keeps secrets and the contents of files out of the ledger.
//!
//! A secret is what a contract's `redact` paths name, a member that is named like one or that a schema marks as one,
//! and any copy of these within the session.
//!
//! Decisions are made on real values. What is stored is a *view*, in which each secret, each value derived from one and
//! the contents of each file are a [mark](marks). The real value is *sealed*, which means encrypted with the host's
//! key, and stored beside its view.

#[cfg_attr(not(feature = "sealing"), path = "no_cipher.rs")]
mod cipher;
mod contents;
mod copies;
mod key;
pub(crate) mod marks;
mod paths;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::{fmt, mem};

use self::contents::Contents;
pub(crate) use self::copies::{CopyDetector, Needles, decodings};
pub use self::key::SealingKey;
pub(crate) use self::key::{check_cipher, missing, unusable};
use crate::base::difference::Difference;
use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::base::exact::{Json, Object, Text};
use crate::contract::Contract;
use crate::lang::expr::Root;
use crate::lang::names;
use crate::lang::schema::Schema;
use crate::ledger::Payload;
use crate::model::call_error::CallError;

/// Redacts for one step. Until it has learnt of something to hide, it changes nothing and costs next to nothing.
#[derive(Clone)]
pub(crate) struct Redactor {
    contract: Arc<Contract>,
    /// The schemas of the tool that mark a member as secret.
    schemas: Vec<Schema>,
    /// The names under which the step's stored views hide a secret. They stand in for a schema that is not at hand.
    hidden_names: BTreeSet<String>,
    sealing_key: Option<SealingKey>,
    /// The key of the ledger's hashes, once it has been read. Every process gets the same hashes from it.
    ledger_key: Option<[u8; 32]>,
    /// Whether real values are sealed beside their views.
    seals: bool,
    /// Whether the tool works on files, so that its values may hold their contents.
    has_contents: bool,
    contents: Contents,
    /// Whether a member of the arguments is a secret by its name or its schema.
    has_secret_args: bool,
    /// Whether a member of any of the step's values is.
    has_secret_members: bool,
    /// Whether one of the step's values has a secret of any kind.
    has_secrets: bool,
    /// The secrets that the step has seen so far.
    copies: CopyDetector,
    /// Those of the session's earlier steps, if there were any.
    earlier: Option<Arc<CopyDetector>>,
}

/// Which of a step's values is being redacted. That decides which `redact` paths apply.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ValueRole<'a> {
    Args,
    Result,
    /// The snapshot of the capture with this name.
    Snapshot(&'a str),
    /// A value that no `redact` path leads into.
    Elsewhere,
    /// A value that no reader of the ledger needs. If the step has anything to hide, it is hidden whole.
    Private,
}

impl Redactor {
    /// `offered` is the tool's own schema of its arguments. Values are sealed only once there are
    /// [keys](Self::set_keys).
    pub(crate) fn new(contract: Arc<Contract>, offered: Option<&Schema>) -> Self {
        let schemas = contract.input_schema.iter().chain(&contract.output_schema).chain(offered);
        Self {
            schemas: schemas.filter(|schema| schema.marks_any_secret()).cloned().collect(),
            hidden_names: BTreeSet::new(),
            sealing_key: None,
            ledger_key: None,
            seals: false,
            has_contents: contract.handles_files(),
            contents: Contents::default(),
            has_secret_args: false,
            has_secret_members: false,
            has_secrets: !contract.redact.is_empty(),
            copies: CopyDetector::default(),
            earlier: None,
            contract,
        }
    }

    pub(crate) fn set_keys(&mut self, sealing_key: Option<&SealingKey>, ledger_key: Option<[u8; 32]>) {
        // What a contract itself redacts is kept only if it will be needed.
        self.seals |= sealing_key.is_some() && (!self.is_declared() || self.contract.needs_values());
        self.sealing_key = sealing_key.cloned();
        self.ledger_key = ledger_key;
    }

    pub(crate) fn set_earlier_secrets(&mut self, earlier: Option<Arc<CopyDetector>>) {
        self.earlier = earlier;
    }

    /// Says whether the contract has `redact` paths.
    pub(crate) fn is_declared(&self) -> bool {
        !self.contract.redact.is_empty()
    }

    /// Says whether there is nothing to hide so far.
    pub(crate) fn is_empty(&self) -> bool {
        !self.has_secrets && !self.has_contents
    }

    pub(crate) fn has_secrets(&self) -> bool {
        self.has_secrets
    }

    /// Says whether the digest of the call has to be keyed, and so by the ledger's key.
    pub(crate) fn keys_the_call(&self) -> bool {
        self.is_declared() || self.has_secret_args
    }

    /// Fails if the step has something to hide that an undo or a repeat may need, and no key to seal it with.
    pub(crate) fn check_key(&self) -> Result<(), Error> {
        if self.is_empty() || self.sealing_key.is_some() || !self.contract.needs_values() {
            return Ok(());
        }
        let what = if self.has_secrets { "a secret" } else { "the contents of files" };
        Err(missing(&format!("`{}` handles {what}, which an undo or a repeated call may need", self.contract.tool)))
    }

    /// Says whether a value that is needed later has been hidden for good, for want of a key.
    pub(crate) fn loses(&self, real: &Payload, stored: &Payload) -> bool {
        self.sealing_key.is_none() && self.contract.needs_values() && !stored.keeps(real)
    }

    /// Seals real values from now on, if there is a sealing key. Returns whether the real values can be read back from
    /// the ledger later, which they also can if nothing is hidden.
    pub(crate) fn enable_sealing(&mut self) -> bool {
        self.seals = self.sealing_key.is_some();
        self.seals || self.is_empty()
    }

    /// Takes note of the secrets in a value, so that they and their copies are hidden in all that follows.
    pub(crate) fn learn(&mut self, role: ValueRole<'_>, value: &Json) {
        if self.is_declared() {
            let copies = &mut self.copies;
            paths::each_secret(&self.contract, role, &mut value.clone(), &mut |secret| copies.learn(secret));
        }
        if self.has_contents {
            self.contents.learn(value);
        }
        let has_secret_members = self.learn_members(value);
        self.has_secret_args |= has_secret_members && matches!(role, ValueRole::Args);
        self.has_secret_members |= has_secret_members;
        self.has_secrets = self.has_secrets
            || has_secret_members
            || self.earlier.as_ref().is_some_and(|earlier| earlier.finds_copy_within(value));
    }

    /// Takes note of a value that is a secret as a whole.
    pub(crate) fn learn_secret(&mut self, secret: &Json) {
        self.copies.learn(secret);
        self.has_secrets = true;
    }

    /// Takes note of all the secrets that a view of `real` hides.
    pub(crate) fn learn_from_view(&mut self, real: &Json, view: &Json) {
        if self.has_contents {
            self.contents.learn(real);
        }
        marks::each_secret("", real, view, &mut |name, secret| {
            self.learn_secret(secret);
            // `redact` paths say themselves where their secrets are.
            if !self.is_declared() {
                self.hidden_names.insert(name.into());
            }
        });
    }

    /// Takes note of what a patch sets where the view of its target has a mark.
    pub(crate) fn learn_like(&mut self, patch: &Json, target: &Json) {
        match (patch, target) {
            (Json::Object(members), Json::Object(_)) => {
                for (name, member) in members.iter() {
                    self.learn_like(member, &target[name.as_str()]);
                }
            }
            _ if marks::has_contents(target) => self.has_contents = true,
            _ if target.as_str().is_some_and(marks::is_mark) => self.learn_secret(patch),
            _ => {}
        }
    }

    /// Returns the secrets of this step that the session's later steps are to look for, and does not know yet.
    pub(crate) fn news(&self) -> Needles {
        self.copies.distinctive_beyond(self.earlier.as_deref())
    }

    /// Returns the view of `$state`.
    pub(crate) fn view_state(&self, state: &Json) -> Json {
        let snapshots = state.as_object().into_iter().flat_map(Object::iter);
        snapshots
            .map(|(name, snapshot)| (name.clone(), self.view(ValueRole::Snapshot(name), snapshot.clone())))
            .collect()
    }

    /// Returns `value` with a mark in place of each secret, each copy of one, and the contents of each file.
    pub(crate) fn view(&self, role: ValueRole<'_>, value: Json) -> Json {
        let mut view = self.without_secrets(role, value);
        if self.has_contents {
            self.contents.hide(None, &mut view, &|contents| self.mark(marks::CONTENTS, contents).into());
        }
        view
    }

    /// Returns `value` as a person may see it, with only its secrets hidden.
    pub(crate) fn without_secrets(&self, role: ValueRole<'_>, real: Json) -> Json {
        if matches!(role, ValueRole::Private) && !self.is_empty() {
            return self.mark(marks::SECRET, &real).into();
        }
        if !self.has_secrets {
            return real;
        }
        // With its secrets set to null, `allowed` differs from `real` exactly where a mark has to go.
        let mut allowed = real.clone();
        let all_found = paths::each_secret(&self.contract, role, &mut allowed, &mut |secret| *secret = Json::Null);
        self.blank_members(&mut allowed);
        // A tool's answer that lacks a `redact` path may have the secret somewhere else, so all of it is hidden.
        if !all_found && !matches!(role, ValueRole::Args) {
            allowed = Json::Null;
        }
        self.hide(real, Some(&allowed), true)
    }

    /// Returns the form of a value for the ledger.
    pub(crate) fn redact<'p>(&self, role: ValueRole<'_>, real: &'p Payload) -> Cow<'p, Payload> {
        if self.is_empty() {
            return Cow::Borrowed(real);
        }
        Cow::Owned(self.to_payload(real, |value| self.view(role, value)))
    }

    /// Redacts a value that a template built, such as an undo call. `from_views` builds the same value from views
    /// alone. Wherever the two values differ, the real one was derived from something hidden.
    pub(crate) fn redact_derived(&self, real: Payload, from_views: impl FnOnce() -> Option<Payload>) -> Payload {
        if self.is_empty() {
            return real;
        }
        let from_views = from_views().and_then(|from_views| Json::parse(from_views.bytes()).ok());
        self.to_payload(&real, |value| self.hide(value, from_views.as_ref(), false))
    }

    /// Hides the secrets in a difference between two snapshots. Under `redact` paths, both values are left out.
    pub(crate) fn redact_difference(&self, difference: Difference) -> Difference {
        if !self.has_secrets {
            return difference;
        }
        let Difference { path, exact_expected, exact_found, .. } = difference;
        if self.is_declared() || path.split(['.', '[']).any(|name| names::sounds_secret(name) || self.is_marked(name)) {
            return Difference::new(self.text(path), None, None);
        }
        let [expected, found] =
            [exact_expected, exact_found].map(|side| side.map(|side| self.without_secrets(ValueRole::Elsewhere, side)));
        Difference::new(self.text(path), expected.as_ref(), found.as_ref())
    }

    /// Hashes a digest again with the key, under `redact` paths. A plain digest of data with a secret could be tested
    /// against guesses. The result depends on the contract alone, so it can name a record.
    pub(crate) fn digest(&self, digest: Digest) -> Digest {
        if self.is_declared() { self.hash(digest.as_bytes()) } else { digest }
    }

    /// Does the same for the digest of a call, also if a member of its arguments is a secret.
    pub(crate) fn call_digest(&self, digest: Digest) -> Digest {
        if self.keys_the_call() { self.hash(digest.as_bytes()) } else { digest }
    }

    /// Does the same for the digest of something that an approver saw, also if a member of a snapshot is a secret.
    pub(crate) fn preview_digest(&self, digest: Digest) -> Digest {
        // With no key, a change has to show all the same.
        let has_key = self.ledger_key.is_some() || self.sealing_key.is_some();
        if has_key && (self.is_declared() || self.has_secret_members) { self.hash(digest.as_bytes()) } else { digest }
    }

    /// Does the same for the digest of a value that is not kept, also if a member of it is a secret.
    pub(crate) fn digest_of(&self, value: &Json, digest: Digest) -> Digest {
        let is_keyed = self.is_declared() || (self.sealing_key.is_some() && self.has_secret_member(value));
        if is_keyed { self.hash(digest.as_bytes()) } else { digest }
    }

    /// Removes the copies of secrets from a message.
    pub(crate) fn text(&self, text: String) -> String {
        self.detectors().fold(text, |text, copies| copies.redact(&text))
    }

    /// Returns what the ledger keeps of a message of the form `cause: the tool's own words`. If the contract redacts
    /// part of the result, the tool's error may hold the same secrets. No path can find them there, so all the tool's
    /// words are dropped.
    pub(crate) fn redact_tool_message<'t>(&self, message: &'t str) -> Cow<'t, str> {
        let result_has_secrets = self.contract.redact.iter().any(|path| path.root == Root::Result);
        if result_has_secrets && let Some((cause, _)) = message.split_once(": ") {
            return format!("{cause}: [redacted]").into();
        }
        self.without_contents(message)
    }

    /// Cuts a message off where it begins to quote a file.
    pub(crate) fn without_contents<'t>(&self, message: &'t str) -> Cow<'t, str> {
        match self.contents.quote_in(message).filter(|_| self.has_contents) {
            Some(quote) => format!("{} [redacted]", message[..quote].trim_end()).into(),
            None => message.into(),
        }
    }

    /// Removes the copies of secrets from the text of an error.
    pub(crate) fn error(&self, mut error: CallError) -> CallError {
        let text = &mut error.reason_mut().text;
        *text = self.text(mem::take(text));
        error
    }

    fn detectors(&self) -> impl Iterator<Item = &CopyDetector> {
        self.has_secrets.then_some(&self.copies).into_iter().chain(self.earlier.as_deref())
    }

    fn is_secret_member(&self, name: &str, value: &Json) -> bool {
        names::is_secret(name, value) || (self.is_marked(name) && !value.is_null())
    }

    fn is_marked(&self, name: &str) -> bool {
        self.schemas.iter().any(|schema| schema.marks_secret(name)) || self.hidden_names.contains(name)
    }

    fn has_secret_member(&self, value: &Json) -> bool {
        match value {
            Json::Object(members) => members
                .iter()
                .any(|(name, member)| self.is_secret_member(name, member) || self.has_secret_member(member)),
            Json::Array(items) => items.iter().any(|item| self.has_secret_member(item)),
            _ => false,
        }
    }

    /// Learns each member that is a secret by its name or its schema, and says whether there is one.
    fn learn_members(&mut self, value: &Json) -> bool {
        let mut has_any = false;
        match value {
            Json::Object(members) => {
                for (name, member) in members.iter() {
                    if self.is_secret_member(name, member) {
                        self.copies.learn_member(member);
                        has_any = true;
                    } else {
                        has_any |= self.learn_members(member);
                    }
                }
            }
            Json::Array(items) => {
                for item in items {
                    has_any |= self.learn_members(item);
                }
            }
            _ => {}
        }
        has_any
    }

    fn blank_members(&self, value: &mut Json) {
        match value {
            Json::Object(members) => {
                for (name, member) in members.iter_mut() {
                    if self.is_secret_member(name, member) {
                        *member = Json::Null;
                    }
                    self.blank_members(member);
                }
            }
            Json::Array(items) => {
                for item in items {
                    self.blank_members(item);
                }
            }
            _ => {}
        }
    }

    /// With no key at all, every hash is the same, since any other could be tested against guesses.
    fn hash(&self, bytes: &[u8]) -> Digest {
        let key = self.ledger_key.or_else(|| self.sealing_key.as_ref().map(SealingKey::hashing_key));
        key.map(|key| Digest::from_bytes(blake3::keyed_hash(&key, bytes).into())).unwrap_or_default()
    }

    fn mark(&self, prefix: &str, hidden: &Json) -> String {
        format!("{prefix}{:.1$}", self.hash(&hidden.to_canonical()), marks::HASH_DIGITS)
    }

    /// Replaces each part of `real` that is not the same in `allowed` with a mark. If `copies` is true, each copy of a
    /// known secret is replaced too.
    fn hide(&self, real: Json, allowed: Option<&Json>, copies: bool) -> Json {
        let is_copy = |text: &str| copies && self.detectors().any(|copies| copies.finds_copy_in(text));
        let mark = |secret: &Json| self.mark(marks::SECRET, secret);
        match (real, allowed) {
            (Json::Object(real), Some(Json::Object(allowed)))
                if real.keys().all(|key| allowed.get_exact(key).is_some()) =>
            {
                let member = |(key, member): (Text, Json)| {
                    let member = self.hide(member, allowed.get_exact(&key), copies);
                    let key = if is_copy(&key) { mark(&key.into()).into() } else { key };
                    (key, member)
                };
                real.into_iter().map(member).collect()
            }
            (Json::Array(real), Some(Json::Array(allowed))) if real.len() == allowed.len() => {
                real.into_iter().zip(allowed).map(|(item, allowed)| self.hide(item, Some(allowed), copies)).collect()
            }
            (_, Some(contents)) if !copies && marks::is_contents(contents) => contents.clone(),
            (real, _) => match &real {
                _ if allowed != Some(&real) => mark(&real).into(),
                Json::String(text) if is_copy(text) => mark(&real).into(),
                Json::Number(number) if is_copy(&number.to_string()) => mark(&real).into(),
                _ => real,
            },
        }
    }

    /// Makes the payload for the ledger: the view of `real`, with `real` sealed beside it if that is wanted and the two
    /// differ.
    fn to_payload(&self, real: &Payload, view: impl FnOnce(Json) -> Json) -> Payload {
        let view = Json::parse(real.bytes()).map_or_else(|_| self.mark(marks::SECRET, &Json::Null).into(), view);
        let view = Payload::from_json(view.to_vec());
        match &self.sealing_key {
            Some(key) if self.seals && view.bytes() != real.bytes() => {
                view.with_sealed(real.bytes(), |real| key.seal(real), |real| key.seal_frames(real))
            }
            _ => view,
        }
    }
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}

/// Fails if what the contract redacts has to be sealed, and there is no key.
pub(crate) fn check_key(contract: &Contract, key: Option<&SealingKey>) -> Result<(), Error> {
    if key.is_some() || contract.redact.is_empty() || !contract.needs_values() {
        return Ok(());
    }
    Err(missing(&format!("`{}` redacts values that an undo or a repeated call may need", contract.tool)))
}

/// Says whether the arguments of a call with no contract have a member that sounds like a secret or a file's contents.
pub(crate) fn may_hide_part_of(args: &Json) -> bool {
    let is_hidden = |(name, member): (&Text, &Json)| {
        let has_lines = member.as_str().is_some_and(|text| text.contains('\n'));
        let is_contents = names::always_holds_contents(name) || (has_lines && names::holds_contents(name));
        is_contents || names::is_secret(name, member) || may_hide_part_of(member)
    };
    match args {
        Json::Object(members) => members.iter().any(is_hidden),
        Json::Array(items) => items.iter().any(may_hide_part_of),
        _ => false,
    }
}
