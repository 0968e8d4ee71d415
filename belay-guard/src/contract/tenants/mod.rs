//! Adds an identity to a contract for each row of a list of tenants. Variables stay as they are written.

mod sheet;

use std::collections::HashMap;
use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use self::sheet::Row;
use super::variables::{expand, is_variable};
use super::{Contract, Transport};
use crate::disk;
use crate::error::{Result, bad_contract, invalid};
use crate::yaml::{Content, Flaw, Node, Within, choices};

#[derive(Deserialize)]
struct Roles {
    roles: IndexMap<String, Role>,
    #[serde(default)]
    credential: Credential,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Role {
    #[serde(default)]
    permitted_tools: Vec<String>,
    #[serde(default, rename = "description")]
    _description: Value,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Credential {
    http_header: String,
    http_prefix: String,
    stdio_env: String,
}

impl Default for Credential {
    fn default() -> Self {
        Self { http_header: "Authorization".into(), http_prefix: "Bearer".into(), stdio_env: "MCP_GUARD_TOKEN".into() }
    }
}

/// Writes the contract `base` to `output`, with an identity for each row of the CSV file `tenants`, which
/// may call the tools that the file `roles` gives its role. Returns the names of those identities.
///
/// # Errors
/// If a file is broken, a required cell is empty, an identity is there twice, or a role or tool is not known.
pub fn expand_tenants(base: &Path, tenants: &Path, roles: &Path, output: &Path) -> Result<Vec<String>> {
    let (mut document, policy) = (parse(base)?, parse(roles)?);
    let Roles { roles: known_roles, credential } =
        policy.read().map_err(|flaw| invalid(flaw.explain(roles, &policy)))?;
    let rows = sheet::read(tenants)?;
    let original = document.clone();
    let blame = |flaw: Flaw| bad_contract(flaw.explain(base, &original));
    let transport = transport(&document).map_err(blame)?;
    let tools: Vec<_> = members(&mut document, &["tools"]).map_err(blame)?.keys().cloned().collect();
    let hint = |name: &str| choices(name, tools.iter().map(String::as_str));

    let mut lines = HashMap::new();
    for row in &rows {
        let refuse = |cause: String| invalid(format!("{}:{}: {cause}", tenants.display(), row.line));
        if let Some(first) = lines.insert(&row.identity, row.line) {
            return Err(refuse(format!("`{}` is on line {first} already; keep one of the two", row.identity)));
        }
        // It is not shown, because it may be the credential itself.
        if !is_variable(&row.credential_env) {
            return Err(refuse("`credential_env` is not the name of a variable; write one such as NORTH_TOKEN".into()));
        }
        let Some(role) = known_roles.get(&row.role) else {
            let hint = choices(&row.role, known_roles.keys().map(String::as_str));
            return Err(refuse(format!("{} has no role `{}`; {hint}", roles.display(), row.role)));
        };
        let unknown = |name: &String| format!("{} has no tool `{name}`; {}", base.display(), hint(name));
        if let Some(name) = row.allow_tools.iter().chain(&row.deny_tools).find(|name| !tools.contains(name)) {
            return Err(refuse(unknown(name)));
        }
        if let Some(name) = role.permitted_tools.iter().find(|name| !tools.contains(name)) {
            let line = policy.line(&["roles", &row.role, "permitted_tools"]);
            return Err(invalid(format!("{}:{line}: {}", roles.display(), unknown(name))));
        }

        let identities = members(&mut document, &["identities"]).map_err(blame)?;
        identities.insert(row.identity.clone(), identity(row, &credential, transport).into());
        for tool in &tools {
            let permitted = items(&mut document, &["tools", tool], "permitted_identities").map_err(blame)?;
            let is_own = |item: &Node| matches!(&item.content, Content::Scalar(name) if *name == row.identity);
            if row.deny_tools.contains(tool) {
                permitted.retain(|item| !is_own(item));
            } else if (role.permitted_tools.contains(tool) || row.allow_tools.contains(tool))
                && !permitted.iter().any(is_own)
            {
                permitted.push(json!(row.identity).into());
            }
        }
    }
    let [tenants, roles] = [tenants, roles].map(|path| path.file_name().unwrap_or_default().display());
    let note = format!("Identities were added from {tenants}, with the roles of {roles}.");
    items(&mut document, &["metadata"], "notes").map_err(blame)?.push(json!(note).into());

    // Where the base needs variables that are not set here, it is checked when it is loaded.
    let mut expanded = document.clone();
    let is_credential = |name: &str| rows.iter().any(|row| row.credential_env == name);
    if expand(&mut expanded, &|name| std::env::var(name).ok().or_else(|| is_credential(name).then(String::new))).is_ok()
    {
        Contract::build(base, expanded)?;
    }
    disk::write(output, &document.to_string())?;
    Ok(rows.into_iter().map(|row| row.identity).collect())
}

fn parse(path: &Path) -> Result<Node> {
    Node::parse(&disk::read_text(path)?).map_err(|cause| invalid(format!("{}:{cause}", path.display())))
}

fn transport(document: &Node) -> std::result::Result<Transport, Flaw> {
    let Some(mut node) = document.child("server").and_then(|server| server.child("transport")).cloned() else {
        return Ok(Transport::default());
    };
    expand(&mut node, &|name| std::env::var(name).ok()).and_then(|_| node.read()).within("transport").within("server")
}

fn identity(row: &Row, credential: &Credential, transport: Transport) -> Value {
    let Row { tenant, identity: name, role, .. } = row;
    let description = if row.description.is_empty() { format!("{role} for {tenant}") } else { row.description.clone() };
    let mut identity = json!({ "tenant": tenant, "role": role, "description": description });
    let variable = format!("${{{}}}", row.credential_env);
    if transport == Transport::Stdio {
        identity["environment"] =
            json!({ "MCP_GUARD_IDENTITY": name, "MCP_GUARD_TENANT": tenant, "MCP_GUARD_ROLE": role });
        identity["environment"][&credential.stdio_env] = variable.into();
    } else {
        identity["headers"][&credential.http_header] =
            format!("{} {variable}", credential.http_prefix.trim()).trim().into();
    }
    identity
}

/// Returns the map at a place, which is made if it is missing.
fn members<'a>(node: &'a mut Node, place: &[&str]) -> std::result::Result<&'a mut IndexMap<String, Node>, Flaw> {
    let Content::Map(own) = &mut node.content else { return Err(Flaw::new("expected `key: value` pairs")) };
    let Some((step, rest)) = place.split_first() else { return Ok(own) };
    members(own.entry(step.to_string()).or_insert_with(|| json!({}).into()), rest).within(step)
}

/// Returns the list under `key` of the map at a place, which is made if it is missing.
fn items<'a>(node: &'a mut Node, place: &[&str], key: &str) -> std::result::Result<&'a mut Vec<Node>, Flaw> {
    match &mut members(node, place)?.entry(key.into()).or_insert_with(|| json!([]).into()).content {
        Content::List(items) => Ok(items),
        _ => place.iter().rfold(Err(Flaw::new("expected a list; write `[]` for none")).within(key), Within::within),
    }
}
