//! Which server a session's calls went to, so that its undo calls are never sent to another.
//!
//! A server is described by the settings that select it. Credentials are left out, because a new one selects the
//! same server. Any other setting may still hold a secret, so all but paths and origins are kept as hashes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::id::SessionId;
use crate::base::server_name;

/// Starts a recorded setting that is a hash, and not the value itself.
const HASH_MARK: char = '#';
const WORD_BYTES_MAX: usize = 12;
const DIFFERENCES_SHOWN: usize = 5;
const SHOWN_BYTES_MAX: usize = 512;

/// A name with one of these words holds a credential.
const CREDENTIAL_WORDS: [&str; 9] = ["auth", "bearer", "cookie", "jwt", "pass", "pat", "pwd", "sig", "signature"];
/// So does one with a word that ends like this, such as `apiKey`.
const CREDENTIAL_ENDINGS: [&str; 9] =
    ["authorization", "credential", "credentials", "key", "passphrase", "passwd", "password", "secret", "token"];

/// A name that ends in one of these says where something is, as `AUTH_DB` does, whatever its other words.
const PLACE_WORDS: [&str; 16] = [
    "database",
    "db",
    "dir",
    "directory",
    "domain",
    "endpoint",
    "folder",
    "host",
    "port",
    "project",
    "realm",
    "region",
    "server",
    "tenant",
    "uri",
    "url",
];
/// After one of these, `key` is an identifier, as in `JIRA_PROJECT_KEY`.
const KEYED_THINGS: [&str; 6] = ["board", "partition", "project", "space", "team", "workspace"];

/// The user and password of a web address, the password of any other URL, an HTTP credential, and tokens whose issuers
/// mark them with a prefix. On the web the user is often an API key, and a database's user may select the project.
static BARE_CREDENTIALS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let prefixes = "sk[-_]|rk_|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|eyJ|AKIA|ASIA|AIza";
    let in_urls = r"(https?://)[^/?#\s]*@|(://[^/?#\s:]*):[^/?#\s]*(@)";
    Regex::new(&format!(r#"{in_urls}|\b(?:Bearer|Basic) +[^\s"',]+|(?:^|[=\s])(?:{prefixes})[\w.-]{{12,}}"#)).ok()
});
/// `name=value` in a query or a connection string, and `name: value` in a header or in JSON.
static PAIRS: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r#"([\w.-]+)"?(?:=|: *"|: +)([^&;,?"\s]*)"#).ok());

/// Where a transport sends its calls. A session records it, and a rewind through another server is refused.
///
/// ```
/// use belay_core::Server;
///
/// let crm = |url| Server::new("CRM").setting("URL", url);
/// assert_eq!(crm("postgres://bot:old@db/crm"), crm("postgres://bot:new@db/crm"));
/// assert_ne!(crm("postgres://bot:old@db/crm"), crm("postgres://bot:old@db/staging"));
/// ```
#[derive(Clone, Eq, PartialEq)]
pub struct Server {
    name: String,
    named: Option<String>,
    settings: BTreeMap<String, String>,
}

impl Server {
    /// Names the kind of server, such as `MCP server`. Servers are compared with those of the same name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), named: None, settings: BTreeMap::new() }
    }

    /// Says that it serves only the tools of this [named](crate::named) server, and so concerns only their steps.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: format!("{} `{name}`", self.name), named: Some(name.into()), ..self }
    }

    /// Adds something that selects the server, such as `URL` or `variable DATABASE`. One that is named like a
    /// credential is left out, and so are the credentials within a value.
    #[must_use]
    pub fn setting(mut self, name: impl Into<String>, value: &str) -> Self {
        let name = name.into();
        if !names_a_credential(&name) {
            self.settings.insert(name, without_credentials(value));
        }
        self
    }

    /// Adds a program's arguments, without the values of options such as `--api-key`.
    #[must_use]
    pub fn arguments(mut self, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut follows_credential_option = false;
        for (number, argument) in (1_u64..).zip(arguments) {
            let argument = argument.as_ref();
            if !follows_credential_option || argument.starts_with("--") {
                self = self.setting(format!("argument {number}"), argument);
            }
            follows_credential_option =
                argument.starts_with('-') && !argument.contains('=') && names_a_credential(argument);
        }
        self
    }

    /// Returns a URL or a command line as it may be stored and shown. A part of a URL's path that is no plain word may
    /// be a credential, and becomes a short hash. So does a token that its issuer marks with a prefix.
    ///
    /// ```
    /// let shown = belay_core::Server::shown("https://example.org/s/9fK2x7Qm/mcp");
    /// assert!(shown.starts_with("https://example.org/s/#") && shown.ends_with("/mcp"));
    /// ```
    pub fn shown(text: &str) -> String {
        let hashed = |part: &str| format!("{HASH_MARK}{:.4}", Digest::blake3(part.as_bytes()));
        let show_word = |word: &str| match word.split_once("://") {
            Some((scheme, rest)) => {
                let show =
                    |(at, part): (usize, &str)| if at == 0 || is_plain_word(part) { part.into() } else { hashed(part) };
                format!("{scheme}://{}", rest.split('/').enumerate().map(show).collect::<Vec<String>>().join("/"))
            }
            None if BARE_CREDENTIALS.as_ref().is_none_or(|bare| bare.is_match(word)) => hashed(word),
            None => word.to_owned(),
        };
        text.split(' ').map(show_word).collect::<Vec<_>>().join(" ")
    }

    /// Returns the form for the ledger, in which each value that may hold a secret is hashed. The session's id salts
    /// the hashes.
    fn recorded(&self, session: &SessionId) -> RecordedServer {
        let keep = |(name, value): (&String, &String)| {
            if is_fit_to_show(value) {
                return (name.clone(), value.clone());
            }
            let hash = Digest::of_parts(&[session.as_str().as_bytes(), value.as_bytes()]);
            (name.clone(), format!("{HASH_MARK}{hash:.16}"))
        };
        RecordedServer {
            name: self.name.clone(),
            named: self.named.clone(),
            settings: self.settings.iter().map(keep).collect(),
        }
    }
}

/// Leaves out the values, which may hold a secret that no rule knows by its name.
impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("name", &self.name).field("settings", &self.settings.keys()).finish()
    }
}

/// A server as the ledger keeps it.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) struct RecordedServer {
    name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) named: Option<String>,
    settings: BTreeMap<String, String>,
}

pub(crate) fn record(servers: &[Server], session: &SessionId) -> Vec<RecordedServer> {
    servers.iter().map(|server| server.recorded(session)).collect()
}

/// Says how the current servers differ from those that a session recorded, if they do. A recorded server that is
/// missing now is no mismatch, since nothing can be sent to it. But it is a mismatch if all are missing and a server of
/// another kind is there instead.
///
/// Only the servers that a call of `tool` may reach are compared. With no tool, those are the ones without a name.
pub(crate) fn mismatch(
    recorded: &[RecordedServer],
    current: &[Server],
    session: &SessionId,
    tool: Option<&str>,
) -> Option<String> {
    let is_recorded = |name: &&str| recorded.iter().any(|server| server.named.as_deref() == Some(name));
    let named = tool.and_then(server_name::split).map(|(server, _)| server).filter(is_recorded);
    let recorded: Vec<_> = recorded.iter().filter(|server| server.named.as_deref() == named).collect();
    let mut current = record(current, session);
    current.retain(|server| server.named.as_deref() == named);
    let same_name = |then: &RecordedServer| current.iter().find(|now| now.name == then.name);
    if recorded.iter().all(|then| same_name(then).is_none()) {
        let (then, now) = recorded.first().zip(current.first())?;
        return Some(format!("it used the {}, and there is only the {} here", then.name, now.name));
    }
    let mut changed = recorded.iter().filter(|then| !current.contains(then));
    changed.find_map(|then| Some(then.differences(same_name(then)?)))
}

impl RecordedServer {
    fn differences(&self, now: &Self) -> String {
        let names: BTreeSet<_> = self.settings.keys().chain(now.settings.keys()).collect();
        let differing = names.into_iter().filter_map(|name| match (self.settings.get(name), now.settings.get(name)) {
            (then, now) if then == now => None,
            (None, _) => Some(format!("{name} was not set")),
            (_, None) => Some(format!("{name} is no longer set")),
            (Some(then), Some(now)) if then.starts_with(HASH_MARK) || now.starts_with(HASH_MARK) => {
                Some(format!("{name} has another value"))
            }
            (Some(then), Some(now)) => Some(format!("{name} was `{then}`, and is `{now}`")),
        });
        let shown: Vec<_> = differing.take(DIFFERENCES_SHOWN).collect();
        format!("the {}'s {}", self.name, shown.join("; its "))
    }
}

/// Says whether a part of a path is a word such as `mcp`, or a version such as `v1`.
fn is_plain_word(part: &str) -> bool {
    let is_version = part.len() <= 3 && part.starts_with('v');
    is_version || (part.len() <= WORD_BYTES_MAX && part.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-'))
}

fn names_a_credential(name: &str) -> bool {
    let name = name.to_lowercase();
    let is_credential =
        |word: &str| CREDENTIAL_WORDS.contains(&word) || CREDENTIAL_ENDINGS.iter().any(|end| word.ends_with(end));
    let words: Vec<_> = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    match words[..] {
        ["no", ..] => false,
        [.., last] if PLACE_WORDS.contains(&last) => false,
        [.., thing, "key"] if KEYED_THINGS.contains(&thing) => false,
        _ => words.into_iter().any(is_credential),
    }
}

fn without_credentials(value: &str) -> String {
    let (Some(bare), Some(pairs)) = (&*BARE_CREDENTIALS, &*PAIRS) else { return String::new() };
    let value = bare.replace_all(value, "$1$2$3");
    let redact = |pair: &regex::Captures<'_>| {
        let name = &pair[1];
        let kept = if names_a_credential(name) { name } else { &pair[0] };
        kept.to_owned()
    };
    pairs.replace_all(&value, redact).into_owned()
}

/// Says whether a value can be recorded in the clear. An absolute path, or a URL with nothing after its host, helps a
/// person to recognise the server and is no secret.
fn is_fit_to_show(value: &str) -> bool {
    let is_plain = |text: &str, more: &str| text.chars().all(|c| c.is_alphanumeric() || more.contains(c));
    let is_origin =
        |(scheme, host): (&str, &str)| is_plain(scheme, "") && is_plain(host.trim_end_matches('/'), ".-:[]");
    let is_path = value.starts_with('/') && is_plain(value, "/._-@ ");
    value.len() <= SHOWN_BYTES_MAX && (is_path || value.split_once("://").is_some_and(is_origin))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotated_credential_is_the_same_server_and_is_not_kept() {
        let server = |secret: &str| {
            Server::new("MCP server")
                .arguments(["--api-key", secret, &format!("--token={secret}"), "-e", &format!("GITHUB_PAT={secret}")])
                .setting("variable SLACK_BOT_TOKEN", secret)
                .setting("header Authorization", secret)
                .setting("a", &format!("postgres://me:{secret}@db/shop?sslmode=require&password={secret}"))
                .setting("b", &format!("https://example.org/mcp?apiKey={secret}&team=7"))
                .setting("c", &format!("Authorization: Bearer {secret}"))
                .setting("d", &format!(r#"{{"X-Api-Key": "{secret}", "Version": "2"}}"#))
                .setting("e", &format!("Server=db;Pwd={secret};Database=shop"))
                .setting("f", &format!("ghp_{secret}"))
                .setting("g", &format!("https://{secret}:@example.org"))
        };
        assert_eq!(server("tangerine-otter").settings, server("periwinkle-heron").settings);
    }

    #[test]
    fn a_place_that_is_named_like_a_credential_still_selects_the_server() {
        let servers = |place: &str| {
            let server = || Server::new("MCP server");
            [
                server().setting("variable AUTH_DB", place),
                server().setting("variable JIRA_PROJECT_KEY", place),
                server().arguments(["--no-auth", place]),
                server().setting("URL", &format!("postgres://postgres.{place}:pw@pooler/postgres")),
            ]
        };
        for (one, other) in servers("live").into_iter().zip(servers("staging")) {
            assert_ne!(one, other);
        }
    }

    #[test]
    fn what_selects_a_server_is_named_and_only_paths_and_origins_are_shown() {
        let session = "s_1".parse().unwrap();
        let server = |file: &str, team: &str| {
            [Server::new("MCP server")
                .setting("variable FILE", file)
                .setting("URL", &format!("https://h/x?token=t&team={team}"))]
        };
        let recorded = record(&server("/srv/a.jsonl", "7"), &session);
        let differs = |file, team| mismatch(&recorded, &server(file, team), &session, None);
        assert_eq!(differs("/srv/a.jsonl", "7"), None);
        assert_eq!(differs("/srv/a.jsonl", "8").unwrap(), "the MCP server's URL has another value");
        let moved = "the MCP server's variable FILE was `/srv/a.jsonl`, and is `/srv/b.jsonl`";
        assert_eq!(differs("/srv/b.jsonl", "7").unwrap(), moved);
        assert_eq!(mismatch(&recorded, &[], &session, None), None);
        assert!(mismatch(&recorded, &[Server::new("HTTP tool `pay`")], &session, None).is_some());
    }
}
