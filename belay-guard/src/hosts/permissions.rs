//! Finds the settings, outside the maps of servers, that say which servers and tools a host may use without asking.

use std::collections::BTreeMap;

use serde_json::Value;

use super::servers::{is_empty, is_map_of_servers};

/// Permissions that count only at exactly this path, since their names are common words.
const PLACES: [&str; 17] = [
    // Gemini CLI
    "admin",
    "general.defaultApprovalMode",
    "mcp.allowed",
    "mcp.autoAllowInHeadless",
    "mcp.excluded",
    "mcp.serverCommand",
    "security",
    "tools",
    // Zed
    "agent.default_profile",
    "agent.profiles",
    "assistant.default_profile",
    "assistant.profiles",
    // Claude Code, and opencode
    "permissions",
    "permission",
    // Gemini CLI's flat layout, where an empty list means something
    "allowMCPServers",
    "coreTools",
    "autoAccept",
];
/// Permissions that count at any depth, such as within a project. Below the top level, an empty value is ignored.
const KEYS: [&str; 20] = [
    // Gemini CLI
    "adminPolicyPaths",
    "allowedTools",
    "excludeMCPServers",
    "excludeTools",
    "mcpServerCommand",
    "policyPaths",
    // Zed
    "always_allow_tool_actions",
    "tool_permissions",
    // Claude Code
    "allowManagedMcpServersOnly",
    "allowedMcpServers",
    "deniedMcpServers",
    "disabledMcpServers",
    "disabledMcpjsonServers",
    "enableAllProjectMcpServers",
    "enabledMcpServers",
    "enabledMcpjsonServers",
    // Codex
    "approval_policy",
    "sandbox_mode",
    "sandbox_workspace_write",
    "trust_level",
];
/// VS Code's permissions, whose keys contain the dots and are not nested.
const PREFIXES: [&str; 2] = ["chat.mcp.", "chat.tools."];

/// Returns each such setting by its place, such as `mcp.allowed`.
pub(super) fn find(settings: &Value) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    gather(settings, "", &mut found);
    found
}

fn gather(value: &Value, above: &str, found: &mut BTreeMap<String, Value>) {
    for (key, member) in value.as_object().into_iter().flatten() {
        let place = if above.is_empty() { key.clone() } else { format!("{above}.{key}") };
        if is_map_of_servers(key, &place, member) {
            continue;
        }
        let is_permission = PLACES.contains(&place.as_str())
            || PREFIXES.iter().any(|prefix| place.starts_with(prefix))
            || (KEYS.contains(&key.as_str()) && (above.is_empty() || !is_empty(member)));
        if !is_permission {
            gather(member, &place, found);
            continue;
        }
        // A key with a dot in it can spell the same place as a nested one, and must not hide it.
        let mut place = place;
        while found.contains_key(&place) {
            place.push('+');
        }
        found.insert(place, member.clone());
    }
}
