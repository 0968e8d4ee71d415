//! The rules that a host keeps outside a server's entry. They go by name, and a server behind Belay has another.

use std::path::PathBuf;

use belay::Value;

use super::places::{Host, Place, Scope, claude_project_key, claude_state, folder_or};
use super::{disk, edit};
use crate::result::Result;

#[derive(Default)]
pub(super) struct Rules {
    /// The servers that are switched off.
    disabled: Vec<String>,
    /// Each list of the only servers that may run.
    allowed: Vec<Vec<String>>,
    /// Texts that may name a server or a tool, each with its file.
    patterns: Vec<(PathBuf, String)>,
}

impl Rules {
    pub(super) fn read(place: &Place) -> Result<Self> {
        let mut rules = Self::default();
        match place.host {
            Host::ClaudeCode => rules.read_claude_code(place)?,
            Host::Gemini => rules.read_gemini(place)?,
            _ => {}
        }
        Ok(rules)
    }

    pub(super) fn disables(&self, server: &str) -> bool {
        let is_it = |name: &String| name.eq_ignore_ascii_case(server);
        self.disabled.iter().any(is_it) || self.allowed.iter().any(|names| !names.iter().any(is_it))
    }

    /// Returns the reason to leave a server alone, if a rule has `name` as a whole word.
    pub(super) fn naming(&self, name: &str) -> Option<String> {
        // Hosts put `_` for other characters in the names of tools.
        let words = |text: &str| format!("_{}_", text.replace(|c: char| !c.is_alphanumeric() && c != '-', "_"));
        let (file, _) = self.patterns.iter().find(|(_, pattern)| words(pattern).contains(&words(name)))?;
        Some(format!("a rule in {} names `{name}`, and would stop applying; write it as a policy", file.display()))
    }

    fn read_claude_code(&mut self, place: &Place) -> Result<()> {
        let mut state = optional(&claude_state(&place.home))?;
        if place.scope == Scope::User {
            // A server of the user's is in every project, and so would be on again in one that has turned it off.
            let projects = state["projects"].as_object().into_iter().flat_map(|all| all.values());
            let off = projects.flat_map(|project| strings(&project["disabledMcpServers"]));
            self.patterns.extend(off.map(|name| (claude_state(&place.home), name)));
        }
        let project = state.get_mut("projects").and_then(|all| all.get_mut(claude_project_key(&place.project)));
        let project = project.map(Value::take).unwrap_or_default();
        self.disabled.extend(strings(&project["disabledMcpServers"]));
        let mut refused = strings(&project["disabledMcpjsonServers"]);

        let user = folder_or("CLAUDE_CONFIG_DIR", place.home.join(".claude")).join("settings.json");
        let local = ["settings.json", "settings.local.json"].map(|name| place.project.join(".claude").join(name));
        for file in local.into_iter().chain([user]) {
            let settings = optional(&file)?;
            refused.extend(strings(&settings["disabledMcpjsonServers"]));
            let permissions = &settings["permissions"];
            let rules = [&permissions["deny"], &permissions["ask"], &settings["hooks"]].into_iter().flat_map(strings);
            // Only the part of `mcp__SERVER__TOOL` that names the server: `git` is also a word of `mcp__hub__git_push`.
            for rule in rules {
                let servers = rule.split("mcp__").skip(1).filter_map(|rest| rest.split("__").next());
                self.patterns.extend(servers.map(|server| (file.clone(), server.to_owned())));
            }
        }
        if place.scope == Scope::Project {
            self.disabled.extend(refused);
        }
        Ok(())
    }

    fn read_gemini(&mut self, place: &Place) -> Result<()> {
        let switches = optional(&place.home.join(".gemini/mcp-server-enablement.json"))?;
        let off = switches.as_object().into_iter().flatten().filter(|(_, switch)| switch["enabled"] == false);
        self.disabled.extend(off.map(|(name, _)| name.clone()));
        for folder in [&place.home, &place.project].map(|folder| folder.join(".gemini")) {
            let file = folder.join("settings.json");
            let settings = optional(&file)?;
            self.disabled
                .extend([&settings["mcp"]["excluded"], &settings["excludeMCPServers"]].into_iter().flat_map(strings));
            let allowed = [&settings["mcp"]["allowed"], &settings["allowMCPServers"]].map(strings);
            self.allowed.extend(allowed.into_iter().filter(|names| !names.is_empty()));
            let excluded = [&settings["tools"]["exclude"], &settings["excludeTools"]].into_iter().flat_map(strings);
            // One with brackets, as `run_shell_command(git)`, is about a tool of the host's own.
            self.patterns.extend(excluded.filter(|tool| !tool.contains('(')).map(|tool| (file.clone(), tool)));

            let policies = folder.join("policies").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            for file in policies.filter(|file| file.extension().is_some_and(|extension| extension == "toml")) {
                let policy = optional(&file)?;
                let rules = policy["rule"].as_array().into_iter().flatten().filter(|rule| rule["decision"] != "allow");
                let names = rules.flat_map(|rule| [&rule["mcpName"], &rule["toolName"]]).flat_map(strings);
                self.patterns.extend(names.map(|name| (file.clone(), name)));
            }
        }
        Ok(())
    }

    /// Like [`Rules::naming`], for a rule that is just the bare name of one of these tools.
    pub(super) fn naming_tool(&self, tools: &[Value]) -> Option<String> {
        let (_, name) =
            self.patterns.iter().find(|(_, name)| tools.iter().any(|tool| tool["name"] == name.as_str()))?;
        self.naming(name)
    }
}

fn optional(file: &std::path::Path) -> Result<Value> {
    if file.exists() { edit::parse(file, &disk::read(file)?) } else { Ok(Value::Null) }
}

/// Lists every text in a value, at any depth.
fn strings(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(members) => members.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}
