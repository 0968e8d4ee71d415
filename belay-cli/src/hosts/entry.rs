//! Translates a host's entry for a server into a server of a wrap file.
//!
//! A reference to a secret becomes `${NAME}` in the wrap file, and Belay's entry has the host set `NAME`. So the host
//! still resolves it. An error here is the reason why the server stays where it is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use belay::Value;

use super::disk;
use super::places::{Host, Place, Scope};
use super::references::{Piece, escaped, input_variable, is_name, per_project};
use crate::config::UpstreamConfig;
use crate::http_tools::environment;

const COMMON_KEYS: [&str; 7] = ["type", "command", "args", "env", "url", "disabled", "enabled"];
/// Keys that only describe a server, or that only spare it the host's own questions.
const DROPPED_KEYS: [&str; 8] =
    ["alwaysAllow", "autoApprove", "comment", "description", "gallery", "name", "trust", "version"];
const TOOL_RULE_KEYS: [&str; 7] = [
    "default_tools_approval_mode",
    "disabledTools",
    "disabled_tools",
    "enabled_tools",
    "excludeTools",
    "includeTools",
    "tools",
];
const LOGIN_KEYS: [&str; 7] =
    ["auth", "authProviderType", "headersHelper", "http_headers_helper", "oauth", "oauth_resource", "scopes"];

/// A server that can go behind Belay. It is not `Debug`, since it may hold secrets.
#[derive(Default)]
pub(crate) struct Movable {
    pub(super) server: UpstreamConfig,
    /// The variables that Belay's entry must get, and from where.
    pub(super) needs: BTreeMap<String, Origin>,
    /// The entry's `envFile`, as it is written.
    pub(super) env_file: Option<String>,
}

#[derive(Clone)]
pub(super) enum Origin {
    /// The host's environment, through this reference. Codex has no references, and lists names in `env_vars`.
    Environment(String),
    /// An input of VS Code, through this reference.
    Input(String),
    /// The `envFile`, which has this value now.
    File(String),
}

pub(super) fn is_disabled(entry: &Value) -> bool {
    entry["disabled"] == true || entry["enabled"] == false
}

/// Says whether an entry is `belay run`.
pub(super) fn is_belay(entry: &Value) -> bool {
    let program = entry["command"].as_str().and_then(|path| path.rsplit(['/', '\\']).next());
    let subcommand = entry["args"].as_array().and_then(|args| args.iter().find(|arg| *arg != "--json"));
    matches!(program, Some("belay" | "belay.exe")) && subcommand.is_some_and(|arg| arg == "run")
}

impl Movable {
    pub(super) fn new(place: &Place, entry: &Value) -> Result<Self, String> {
        check_keys(place.host, entry)?;
        let mut movable = Self::default();
        match (text(entry, "command")?, text(entry, "httpUrl")?.or(text(entry, "url")?)) {
            (Some(command), None) => movable.read_child(place, entry, command)?,
            (None, Some(url)) => movable.read_http(place, entry, url)?,
            _ => return Err("it needs either a `command` or a `url`; correct it".into()),
        }
        let seconds = entry["startup_timeout_sec"].as_f64();
        let millis = seconds.map(|seconds| seconds * 1_000.0).or(entry["startup_timeout_ms"].as_f64());
        movable.server.start_timeout_ms = millis.map(|millis| millis as u32);
        movable.server.check()?;
        Ok(movable)
    }

    /// Names the program or the machine. The rest of a command line or a URL may hold a secret.
    pub(crate) fn summary(&self) -> String {
        let url = self.server.url.as_deref().unwrap_or_default();
        let machine = url.split(['/', '?', '#']).nth(2).and_then(|authority| authority.rsplit('@').next());
        let program = self.server.command.as_deref().and_then(|command| command.rsplit(['/', '\\']).next());
        program.and_then(|program| program.split(' ').next()).or(machine).unwrap_or_default().to_owned()
    }

    fn read_child(&mut self, place: &Place, entry: &Value, command: &str) -> Result<(), String> {
        self.server.command = Some(fixed(place, command)?);
        for arg in texts(entry, "args")? {
            let arg = self.refer(place, &arg)?;
            self.server.args.push(arg);
        }
        let own = pairs(entry, "env")?;
        if let Some(written) = text(entry, "envFile")? {
            self.env_file = Some(written.to_owned());
            self.server.host_env_file = Some(env_file_path(place, written)?);
            for (name, value) in read_env_file(place, written)? {
                if !own.contains_key(&name) {
                    self.server.env.insert(name.clone(), format!("${{{name}}}"));
                    self.need(name, Origin::File(value))?;
                }
            }
        }
        for name in texts(entry, "env_vars")? {
            // Codex passes on a variable only if it is set, so one that is not set here must not become required.
            // The wrap file names it all the same, which keeps it from the other servers.
            let default = if environment(&name).is_some() { "" } else { ":-" };
            self.server.env.insert(name.clone(), format!("${{{name}{default}}}"));
            self.need(name, Origin::Environment(String::new()))?;
        }
        for (name, value) in own {
            let value = self.refer(place, &value)?;
            self.server.env.insert(name, value);
        }

        let folder = text(entry, "cwd")?.map(|folder| fixed(place, folder)).transpose()?;
        let folder = folder.map(|folder| in_home(place, &folder));
        if place.scope == Scope::User && place.host != Host::ClaudeDesktop {
            let is_relative = |word: &String| word == "." || word.starts_with("./") || word.starts_with("..");
            let has_relative = self.server.command.iter().chain(&self.server.args).any(is_relative);
            if folder.as_ref().map_or(has_relative, |folder| folder.is_relative()) {
                return Err(per_project());
            }
        }
        let base = place.working_folder();
        self.server.cwd = Some(folder.map_or_else(|| base.to_owned(), |folder| base.join(folder)));
        Ok(())
    }

    fn read_http(&mut self, place: &Place, entry: &Value, url: &str) -> Result<(), String> {
        let kind = entry["type"].as_str();
        // To Gemini CLI a bare `url` means SSE, and `httpUrl` means Streamable HTTP.
        let is_sse_by_default = place.host == Host::Gemini && entry["httpUrl"].is_null();
        if kind.map_or(is_sse_by_default || url.ends_with("/sse"), |kind| kind == "sse") {
            return Err("it uses the old SSE transport; give it the server's Streamable HTTP address".into());
        }
        if place.host == Host::ClaudeDesktop {
            return Err("Claude Desktop starts only commands from this file; use `belay wrap --url`".into());
        }
        self.server.url = Some(self.refer(place, url)?);
        for (name, value) in pairs(entry, "headers")?.into_iter().chain(pairs(entry, "http_headers")?) {
            let value = self.refer(place, &value)?;
            self.server.headers.insert(name, value);
        }
        let named = pairs(entry, "env_http_headers")?.into_iter().map(|(header, name)| (header, "", name));
        let bearer = text(entry, "bearer_token_env_var")?.map(|name| ("Authorization".into(), "Bearer ", name.into()));
        for (header, scheme, name) in named.chain(bearer) {
            self.server.headers.insert(header, format!("{scheme}${{{name}}}"));
            self.need(name, Origin::Environment(String::new()))?;
        }
        Ok(())
    }

    /// Rewrites a value in the wrap file's syntax, and notes the variables that it needs.
    fn refer(&mut self, place: &Place, value: &str) -> Result<String, String> {
        let mut rewritten = String::new();
        let mut literal = String::new();
        for piece in place.pieces(value)? {
            let (name, default, origin) = match piece {
                Piece::Text(text) => {
                    literal += &text;
                    continue;
                }
                Piece::Variable { name, default: None, written } => {
                    (name.to_owned(), String::new(), Origin::Environment(written.to_owned()))
                }
                // The default goes in the wrap file, since another server may have another for the same variable.
                Piece::Variable { name, default: Some(default), .. } => {
                    (name.to_owned(), format!(":-{default}"), Origin::Environment(format!("${{{name}:-}}")))
                }
                Piece::Input { id, written } => (input_variable(id), String::new(), Origin::Input(written.to_owned())),
            };
            if literal.ends_with('$') {
                return Err("it has a `$` just before a variable; put that in the variable's value".into());
            }
            rewritten += &format!("{}${{{name}{default}}}", escaped(&std::mem::take(&mut literal)));
            self.need(name, origin)?;
        }
        Ok(rewritten + &escaped(&literal))
    }

    fn need(&mut self, name: String, origin: Origin) -> Result<(), String> {
        if !is_name(&name) {
            return Err("the name of one of its variables has more than letters, digits and `_`; correct it".into());
        }
        if self.needs.get(&name).is_some_and(|known| known.differs_from(&origin)) {
            return Err(format!("it gets the variable {name} from two sources; keep one"));
        }
        self.needs.insert(name, origin);
        Ok(())
    }
}

impl Origin {
    /// Says whether two origins of one variable may give it different values.
    pub(super) fn differs_from(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Environment(_), Self::Environment(_)) | (Self::File(_), Self::File(_)) => false,
            (Self::Input(one), Self::Input(other)) => one != other,
            _ => true,
        }
    }
}

/// Refuses a key whose meaning would be lost.
fn check_keys(host: Host, entry: &Value) -> Result<(), String> {
    let own: &[&str] = match host {
        Host::ClaudeCode | Host::ClaudeDesktop => &["headers", "timeout"],
        Host::Cursor | Host::Vscode => &["cwd", "envFile", "headers", "timeout"],
        Host::Gemini => &["cwd", "headers", "httpUrl", "timeout"],
        Host::Codex => &[
            "bearer_token_env_var",
            "cwd",
            "env_http_headers",
            "env_vars",
            "http_headers",
            "required",
            "startup_timeout_ms",
            "startup_timeout_sec",
            "tool_timeout_sec",
        ],
    };
    for (key, value) in entry.as_object().ok_or("it is not an object; correct it")? {
        let key = key.as_str();
        // An empty list of the tools to allow is a rule too.
        let is_empty_list =
            value.as_array().is_some_and(Vec::is_empty) && !["enabled_tools", "includeTools"].contains(&key);
        let is_unused = is_empty_list || value.is_null() || *value == false || key.starts_with(['_', '/']);
        if is_unused || [&COMMON_KEYS, &DROPPED_KEYS[..], own].iter().any(|keys| keys.contains(&key)) {
            continue;
        }
        return Err(if TOOL_RULE_KEYS.contains(&key) {
            format!("its `{key}` would stop applying; remove that, and write it as a policy")
        } else if LOGIN_KEYS.contains(&key) {
            format!("the host logs in to it (`{key}`); use `belay wrap --url` and `belay login` instead")
        } else {
            format!("Belay cannot keep the meaning of its `{key}`; remove that if it is not needed")
        });
    }
    match entry["type"].as_str() {
        None | Some("stdio" | "http" | "sse" | "streamable-http" | "streamableHttp") => Ok(()),
        Some(_) => Err("its `type` is neither stdio nor Streamable HTTP; use one of those".into()),
    }
}

/// Resolves a path, which a wrap file takes as it is written.
pub(super) fn fixed(place: &Place, value: &str) -> Result<String, String> {
    let resolve = |piece| match piece {
        Piece::Text(text) => Ok(text),
        _ => Err("its command, folder or `envFile` depends on a variable; write the path out".to_owned()),
    };
    place.pieces(value)?.into_iter().map(resolve).collect()
}

pub(super) fn in_home(place: &Place, path: &str) -> PathBuf {
    Path::new(path).strip_prefix("~").map_or_else(|_| path.into(), |rest| place.home.join(rest))
}

pub(super) fn read_env_file(place: &Place, written: &str) -> Result<BTreeMap<String, String>, String> {
    let path = env_file_path(place, written)?;
    let text = disk::read(&path).map_err(|error| format!("its `envFile` cannot be read: {error}"))?;
    let lines = dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes());
    // The parser's error quotes the line.
    lines
        .collect::<Result<_, _>>()
        .map_err(|_| format!("{} has a line that is not NAME=VALUE; quote its value", path.display()))
}

fn env_file_path(place: &Place, written: &str) -> Result<std::path::PathBuf, String> {
    Ok(place.working_folder().join(in_home(place, &fixed(place, written)?)))
}

pub(super) fn text<'a>(entry: &'a Value, key: &str) -> Result<Option<&'a str>, String> {
    match &entry[key] {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text)),
        _ => Err(format!("its `{key}` is not text; correct it")),
    }
}

pub(super) fn texts(entry: &Value, key: &str) -> Result<Vec<String>, String> {
    let texts = match &entry[key] {
        Value::Null => Some(Vec::new()),
        Value::Array(items) => items.iter().map(scalar).collect(),
        _ => None,
    };
    texts.ok_or_else(|| format!("its `{key}` is not a list of texts; make it one"))
}

pub(super) fn pairs(entry: &Value, key: &str) -> Result<BTreeMap<String, String>, String> {
    let pairs = match &entry[key] {
        Value::Null => Some(BTreeMap::new()),
        Value::Object(members) => members.iter().map(|(name, value)| Some((name.clone(), scalar(value)?))).collect(),
        _ => None,
    };
    pairs.ok_or_else(|| format!("its `{key}` is not a map from names to texts; make it one"))
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
