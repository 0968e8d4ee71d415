//! Drafts a contract from the tools that a server lists.
//!
//! The server is not trusted to say what is allowed, so the draft permits no write and claims
//! nothing. Text from the server is never written as `${...}`, or the next run would send the
//! server that variable's value.

use std::path::Path;

use belay::{Code, Error};
use belay_core::yaml::Node;
use serde_json::{Map, Value, json};

use crate::connect::Connector;
use crate::contract::{Contract, is_variable};
use crate::disk;
use crate::error::{Result, invalid};
use crate::probe::with_text_replaced;
use crate::redact::Redactor;

const IDENTITY: &str = "review_identity";
const UNKNOWN: &str = "REVIEW_REQUIRED";
const READS: [&str; 7] = ["get", "list", "read", "search", "find", "lookup", "query"];
const WRITES: [&str; 8] = ["create", "update", "delete", "write", "send", "run", "execute", "apply"];

/// Drafts a [`Contract`] from the tools that a server lists, for a person to review.
///
/// The draft permits no destructive test, and claims nothing about side effects. Credentials are given as the names
/// of environment variables, and are written as `${NAME}`.
///
/// ```no_run
/// use belay_guard::Draft;
///
/// # async fn draft() -> Result<(), belay_guard::Error> {
/// let draft = Draft::http("shop", "http://localhost:8000/mcp").bearer_token_env("SHOP_TOKEN");
/// for note in draft.write("contract.yaml").await? {
///     println!("{note}");
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Draft {
    server: Value,
    identity: Value,
    variables: Vec<String>,
    infers_read_only: bool,
}

impl Draft {
    /// Describes a server that is reached by Streamable HTTP.
    pub fn http(name: &str, url: &str) -> Self {
        Self::of(json!({ "name": name, "transport": "streamable-http", "url": url, "verify_tls": true }))
    }

    /// Describes a server that is a child process.
    pub fn stdio(name: &str, command: &str, args: &[String], cwd: Option<&str>) -> Self {
        Self::of(json!({ "name": name, "transport": "stdio", "command": command, "args": args, "cwd": cwd }))
    }

    fn of(server: Value) -> Self {
        let identity = json!({ "description": "Replace this with the callers that the server really has." });
        Self { server, identity, variables: Vec::new(), infers_read_only: false }
    }

    /// Sends the value of the environment variable `source` as a bearer token.
    pub fn bearer_token_env(mut self, source: &str) -> Self {
        self.identity["headers"]["Authorization"] = format!("Bearer {}", self.refer_to(source)).into();
        self
    }

    /// Sets the variable `child` in the server's process to the value of this process's variable `source`, for the
    /// draft's one identity.
    pub fn identity_env(mut self, child: &str, source: &str) -> Self {
        self.identity["environment"][child] = self.refer_to(source).into();
        self
    }

    /// As [`identity_env`](Self::identity_env), but also for every identity that is added to the draft later.
    pub fn server_env(mut self, child: &str, source: &str) -> Self {
        self.server["environment"][child] = self.refer_to(source).into();
        self
    }

    /// Marks as `read_only` the tools whose names suggest it. A run calls such tools even without
    /// `destructive_tests`, so check each one.
    pub fn infer_read_only(self, infers_read_only: bool) -> Self {
        Self { infers_read_only, ..self }
    }

    fn refer_to(&mut self, source: &str) -> String {
        self.variables.push(source.into());
        format!("${{{source}}}")
    }

    /// Lists the server's tools, calls none, and writes the draft. Returns what must be done before it
    /// can run. If the future is dropped, the server's processes end.
    ///
    /// # Errors
    /// If a variable is not set, the tools cannot be listed, or the file cannot be written.
    pub async fn write(self, path: impl AsRef<Path>) -> Result<Vec<String>> {
        if !self.variables.iter().all(|name| is_variable(name)) {
            return Err(invalid("a variable's name is unusable; give the name, in capitals, and not the value"));
        }
        let head =
            json!({ "version": 1, "server": self.server, "identities": { IDENTITY: self.identity }, "tools": {} });
        let contract =
            Contract::parse("the flags".as_ref(), &Node::from(head).to_string(), &|name| std::env::var(name).ok())?;

        // Naming the server is consent to list its tools, so it is allowed for this listing. The written draft does
        // not allow it: the user must do that before a run calls any tool.
        let mut allowed = contract.clone();
        let url = contract.server.url.as_deref().and_then(|url| url::Url::parse(url).ok());
        let (list, entry) = match url.as_ref().and_then(url::Url::host_str) {
            Some(host) => ("target_allowlist", host),
            None => ("allowed_stdio_commands", contract.server.command.as_deref().unwrap_or_default()),
        };
        allowed.safety.target_allowlist.push(entry.into());
        allowed.safety.allowed_stdio_commands.push(entry.into());
        let listings = crate::doctor::list(&allowed).await?;
        let redactor = contract.redactor();
        let Some(tools) = listings.tools() else {
            let cause = redactor.text(&listings.errors().into_values().collect::<String>());
            return Err(Error::new(Code::UpstreamUnavailable, format!("the tools cannot be listed: {cause}")));
        };

        let mut notes =
            vec!["Drafted from the server's own list. Review who may call each tool, and with what.".into()];
        if Connector::new(&contract).is_err() {
            notes.push(format!("Add {:?} to `safety.{list}` if this server is yours to test.", redactor.text(entry)));
        }
        let tools: Value = tools.into_iter().map(|(name, tool)| (name, self.tool(name, tool, &redactor))).collect();
        let metadata = json!({ "generated_draft": true, "generated_at": disk::now(), "notes": notes });
        let sections = [
            ("version", json!(1)),
            ("metadata", metadata),
            ("server", self.server),
            ("identities", json!({ IDENTITY: self.identity })),
            ("tools", tools),
            ("observers", json!({})),
            ("temporal_integrity", json!({ "enabled": false })),
            ("safety", json!(contract.safety)),
            ("alerts", json!({ "enabled": false })),
        ];
        let sections = sections.map(|(key, section)| Node::from(json!({ key: section })).to_string());
        disk::write(path.as_ref(), &sections.join("\n"))?;
        Ok(notes)
    }

    fn tool(&self, name: &str, tool: &Value, redactor: &Redactor) -> Value {
        let description = tool["description"].as_str();
        let words = format!("{name} {}", description.unwrap_or_default()).to_lowercase();
        let reads = READS.iter().any(|verb| words.starts_with(verb)) && !WRITES.iter().any(|verb| words.contains(verb));
        json!({
            "description": with_text_replaced(&json!(description.map(|text| redactor.text(text))), "${", "$ {"),
            "permitted_identities": [IDENTITY],
            "probe_arguments": arguments(&tool["inputSchema"], redactor),
            "read_only": self.infers_read_only && reads,
            "allowed_network_destinations": null,
            "allowed_filesystem_writes": null,
            "allowed_process_commands": null,
            "forbidden_side_effects": [],
        })
    }
}

fn arguments(schema: &Value, redactor: &Redactor) -> Value {
    let is_required =
        |name: &str| schema["required"].as_array().is_some_and(|names| names.iter().any(|required| required == name));
    let properties = schema["properties"].as_object().into_iter().flat_map(Map::iter);
    let wanted = properties
        .filter(|(name, property)| is_required(name) || property.get("default").or(property.get("example")).is_some());
    wanted.map(|(name, property)| (name, example(property, redactor))).collect()
}

fn example(schema: &Value, redactor: &Redactor) -> Value {
    if let Some(given) =
        ["default", "example", "const"].iter().find_map(|key| schema.get(key)).or(schema["enum"].get(0))
    {
        let is_harmless = !given.to_string().contains("${") && redactor.value(given) == *given;
        return if is_harmless { given.clone() } else { UNKNOWN.into() };
    }
    let kinds = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    match kinds.iter().filter_map(Value::as_str).find(|kind| *kind != "null") {
        Some("integer" | "number") => {
            schema.get("minimum").filter(|minimum| minimum.is_number()).cloned().unwrap_or(json!(0))
        }
        Some("boolean") => false.into(),
        Some("array") => json!([]),
        Some("object") => arguments(schema, redactor),
        _ if schema["format"] == "email" => "review@example.test".into(),
        _ => UNKNOWN.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_the_required_and_the_suggested() {
        let schema = json!({
            "required": ["a", "b", "c", "d", "e", "f", "g"],
            "properties": {
                "a": { "type": "integer", "minimum": 3 },
                "b": { "type": ["null", "boolean"] },
                "c": { "enum": ["x", "y"] },
                "d": { "type": "string", "format": "email" },
                "e": { "type": "object", "required": ["n"], "properties": { "n": { "type": "array" }, "o": {} } },
                "f": { "type": "number", "minimum": "${HOME}" },
                "g": true,
                "h": { "example": [7] },
                "i": { "type": "string" },
            },
        });
        let expected = json!({
            "a": 3, "b": false, "c": "x", "d": "review@example.test", "e": { "n": [] }, "f": 0, "g": UNKNOWN, "h": [7],
        });
        assert_eq!(arguments(&schema, &Redactor::default()), expected);
    }

    #[test]
    fn a_read_is_inferred_only_on_request_and_with_no_word_of_a_write() {
        let reads = |infers, name, description| {
            let draft = Draft::http("", "").infer_read_only(infers);
            draft.tool(name, &json!({ "description": description }), &Redactor::default())["read_only"] == true
        };
        assert!(reads(true, "Get_note", "Shows a note."));
        assert!(
            !reads(false, "get_note", "") && !reads(true, "note_get", "") && !reads(true, "get_note", "Deletes it.")
        );
    }
}
