//! Replaces what may be secret in a server's entry with a digest, so that it cannot be read and a change still shows.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU32;

use ring::pbkdf2;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::digest::{hex, random_hex, sorted_json};
use crate::error::{Result, invalid};
use crate::redact::{holds_credential, takes_credential};

const ROUNDS: NonZeroU32 = NonZeroU32::MIN.saturating_add(99_999);
const ROUNDS_MAX: u32 = 2_000_000;
/// Limits the time for one file, since each digest takes some tens of milliseconds.
const DIGESTS_MAX: usize = 2_000;
/// The parts of a URL's path that are shown. Any other may be the credential, as it is for many hosted servers.
const PLAIN_SEGMENTS: [&str; 10] = ["", "api", "http", "mcp", "messages", "sse", "stream", "v1", "v2", "v3"];

/// What a permission may say. These are no secrets, and a reader of a difference needs to see them.
const PLAIN_WORDS: [&str; 4] = ["allow", "ask", "confirm", "deny"];

/// How the digests of one snapshot are made: PBKDF2 with HMAC-SHA-256.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Scheme {
    salt: String,
    rounds: NonZeroU32,
}

impl Scheme {
    pub(super) fn fresh() -> Result<Self> {
        Ok(Self { salt: random_hex(16)?, rounds: ROUNDS })
    }

    pub(super) fn is_affordable(&self) -> bool {
        self.rounds.get() <= ROUNDS_MAX
    }
}

/// Replaces values with their digests under one [`Scheme`].
pub(super) struct SecretHasher<'a> {
    scheme: &'a Scheme,
    digests: RefCell<HashMap<String, String>>,
}

impl<'a> SecretHasher<'a> {
    pub(super) fn new(scheme: &'a Scheme) -> Self {
        Self { scheme, digests: RefCell::default() }
    }

    /// Fails if there were too many values. Those past the limit were replaced by empty strings, so the results
    /// must not be used.
    pub(super) fn finish(self) -> Result<()> {
        if self.digests.borrow().len() > DIGESTS_MAX {
            return Err(invalid(format!("the settings have more than {DIGESTS_MAX} values to hide; split the file")));
        }
        Ok(())
    }

    pub(super) fn entry(&self, entry: &Value) -> Value {
        let field = |name: &str, value: &Value| match (name, value) {
            ("transport" | "cwd", Value::String(text)) if !text.contains(":-") => value.clone(),
            ("url", Value::String(url)) => self.url(url).into(),
            ("command" | "args", Value::String(line)) => self.words(line.split(' ')).join(" ").into(),
            ("command" | "args", Value::Array(words)) => {
                let words: Vec<_> =
                    words.iter().map(|word| word.as_str().map_or_else(|| sorted_json(word), String::from)).collect();
                self.words(words.iter().map(String::as_str)).into()
            }
            _ => self.structure(value, name != "other"),
        };
        entry.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), field(name, value))).collect()
    }

    /// Replaces each string with its digest. A number is replaced too if `secret` is set or its key looks secret.
    pub(super) fn structure(&self, value: &Value, secret: bool) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Number(number) if secret => self.text(&number.to_string()).into(),
            Value::Array(items) => items.iter().map(|item| self.structure(item, secret)).collect(),
            Value::Object(members) => {
                let member = |(key, member): (&String, _)| {
                    (key.clone(), self.structure(member, secret || holds_credential(key)))
                };
                members.iter().map(member).collect()
            }
            _ => value.clone(),
        }
    }

    /// As [`structure`](Self::structure), and also keeps verdicts and the names of the host's servers.
    pub(super) fn permission(&self, value: &Value, servers: &BTreeMap<String, Value>) -> Value {
        match value {
            Value::String(text) if PLAIN_WORDS.contains(&text.as_str()) || servers.contains_key(text) => value.clone(),
            Value::Array(items) => items.iter().map(|item| self.permission(item, servers)).collect(),
            Value::Object(members) => {
                let hide = |key: &str, member| {
                    if holds_credential(key) { self.structure(member, true) } else { self.permission(member, servers) }
                };
                members.iter().map(|(key, member)| (key.clone(), hide(key, member))).collect()
            }
            _ => self.structure(value, false),
        }
    }

    fn words<'w>(&self, words: impl Iterator<Item = &'w str>) -> Vec<String> {
        let mut is_secret = false;
        let hide = |word: &str| {
            let hidden = if is_secret { self.text(word) } else { self.word(word) };
            is_secret = takes_credential(word) || word.ends_with(':') || word.eq_ignore_ascii_case("bearer");
            hidden
        };
        words.map(hide).collect()
    }

    fn word(&self, word: &str) -> String {
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        match word.split_once('=').filter(|(name, _)| is_name(name) && !looks_random(name)) {
            Some((flag, value)) if flag.starts_with('-') && !takes_credential(flag) && !value.contains('=') => {
                format!("{flag}={}", self.word(value))
            }
            Some((name, value)) => format!("{name}={}", self.text(value)),
            // A script, a header or some JSON may hold anything.
            None if word.contains([' ', '\t', '\n', '"', '\'']) => self.text(word),
            None if word.contains("://") => self.url(word),
            None if word.contains(":-") || word.contains('=') || has_password(word) || looks_random(word) => {
                self.text(word)
            }
            None => word.into(),
        }
    }

    /// Splits the URL by hand, because a URL with `${...}` in it may not parse.
    fn url(&self, url: &str) -> String {
        let Some((scheme, rest)) = url.split_once("://").filter(|_| !url.contains(":-")) else { return self.text(url) };
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#', ';']).unwrap_or(rest.len()));
        let (user, authority) = match authority.rsplit_once('@') {
            // A `/` in a password makes the authority seem to end before the `@`, so hash the whole URL.
            _ if rest.contains('@') && authority.contains(':') => return format!("{scheme}://{}", self.text(url)),
            Some((user, host)) => (self.text(user) + "@", host),
            None => (String::new(), authority),
        };
        let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let segment = |part: &str| if PLAIN_SEGMENTS.contains(&part) { part.into() } else { self.text(part) };
        let pair = |pair: &str| match pair.split_once('=').filter(|(name, _)| !looks_random(name)) {
            Some((name, value)) => format!("{name}={}", self.text(value)),
            None => self.text(pair),
        };
        let path: Vec<_> = path.split('/').map(segment).collect();
        let query =
            query.strip_prefix('?').map(|query| format!("?{}", Vec::from_iter(query.split('&').map(pair)).join("&")));
        format!("{scheme}://{user}{authority}{}{}", path.join("/"), query.unwrap_or_default())
    }

    /// Keeps a reference such as `${env:TOKEN}`, unless it has a default.
    fn text(&self, text: &str) -> String {
        let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        if name
            .is_some_and(|name| !name.contains(":-") && name.chars().all(|c| c.is_alphanumeric() || "_-.:".contains(c)))
        {
            return text.into();
        }
        let mut digests = self.digests.borrow_mut();
        if digests.len() > DIGESTS_MAX {
            return String::new();
        }
        let derive = || {
            let Scheme { salt, rounds } = self.scheme;
            let mut digest = [0; 8];
            pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, *rounds, salt.as_bytes(), text.as_bytes(), &mut digest);
            format!("pbkdf2:{}", hex(&digest))
        };
        digests.entry(text.into()).or_insert_with(derive).clone()
    }
}

/// As in `user:password@host`.
fn has_password(word: &str) -> bool {
    word.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
}

/// A long run of letters and digits is a key more often than a word.
fn looks_random(word: &str) -> bool {
    let is_mixed = |run: &str| run.contains(|c: char| c.is_ascii_digit()) && run.contains(char::is_alphabetic);
    word.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| run.len() >= 12 && is_mixed(run))
}
