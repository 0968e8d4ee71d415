//! Adds an identity to a contract for each row of a list of tenants. Variables stay as they are written.

mod sheet;

use std::collections::HashMap;
use std::path::Path;

use belay_core::yaml::{Diagnostic, Located as _, Node, suggest};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use self::sheet::Row;
use super::variables::{expand, is_variable};
use super::{Contract, TransportKind, contract_error};
use crate::disk;
use crate::error::{Result, invalid};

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

/// Writes a copy of the contract `base` to `output`, with an identity for each row of the CSV file `tenants`. Returns
/// the names of those identities.
///
/// The CSV file has the columns `tenant`, `identity`, `role` and `credential_env`, and may have `description`,
/// `allow_tools` and `deny_tools`. The YAML file `roles` lists the `permitted_tools` of each of its `roles`. An
/// identity may call the tools of its role and its `allow_tools`, apart from its `deny_tools`. Credentials are written
/// as `${NAME}`, never as values.
///
/// # Errors
/// If a file is broken, a required cell is empty, an identity is there twice, or a role or tool is not known.
pub fn expand_tenants(base: &Path, tenants: &Path, roles: &Path, output: &Path) -> Result<Vec<String>> {
    let mut document = parse(base)?;
    let roles_document = parse(roles)?;
    let Roles { roles: known_roles, credential } =
        roles_document.read().map_err(|diagnostic| invalid(roles_document.explain(roles.display(), &diagnostic)))?;
    let rows = sheet::read(tenants)?;
    let original = document.clone();
    let blame = |diagnostic: Diagnostic| contract_error(base, &original, &diagnostic);
    let transport = transport(&document).map_err(blame)?;
    let tools = map_at(&mut document, &["tools"]).map_err(blame)?;
    let tools: Vec<String> = tools.keys().into_iter().flatten().map(String::from).collect();
    let hint = |name: &str| suggest(name, tools.iter().map(String::as_str));

    let mut lines = HashMap::new();
    for row in &rows {
        let refuse = |cause: String| invalid(format!("{}:{}: {cause}", tenants.display(), row.line));
        if let Some(first) = lines.insert(&row.identity, row.line) {
            return Err(refuse(format!("`{}` is on line {first} already; keep one of the two", row.identity)));
        }
        // The message leaves out the cell, which may hold the credential itself.
        if !is_variable(&row.credential_env) {
            return Err(refuse("`credential_env` is not the name of a variable; write one such as NORTH_TOKEN".into()));
        }
        let Some(role) = known_roles.get(&row.role) else {
            let hint = suggest(&row.role, known_roles.keys().map(String::as_str));
            return Err(refuse(format!("{} has no role `{}`; {hint}", roles.display(), row.role)));
        };
        let unknown = |name: &String| format!("{} has no tool `{name}`; {}", base.display(), hint(name));
        if let Some(name) = row.allow_tools.iter().chain(&row.deny_tools).find(|name| !tools.contains(name)) {
            return Err(refuse(unknown(name)));
        }
        if let Some(name) = role.permitted_tools.iter().find(|name| !tools.contains(name)) {
            let line = roles_document.line(&["roles".into(), row.role.as_str().into(), "permitted_tools".into()]);
            return Err(invalid(format!("{}:{line}: {}", roles.display(), unknown(name))));
        }

        let entry = member_at(&mut document, &["identities"], &row.identity, Value::Null).map_err(blame)?;
        *entry = identity(row, &credential, transport).into();
        for tool in &tools {
            let permitted = items(&mut document, &["tools", tool], "permitted_identities").map_err(blame)?;
            let is_own = |item: &Node| item.read::<String>().is_ok_and(|name| name == row.identity);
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

    // Validate the result, unless it needs variables that are not set now. It is then validated when it is loaded.
    let mut expanded = document.clone();
    let is_credential = |name: &str| rows.iter().any(|row| row.credential_env == name);
    let variable = |name: &str| std::env::var(name).ok().or_else(|| is_credential(name).then(String::new));
    if expand(&mut expanded, &variable).is_ok() {
        Contract::build(base, expanded)?;
    }
    disk::write(output, &document.to_string())?;
    Ok(rows.into_iter().map(|row| row.identity).collect())
}

fn parse(path: &Path) -> Result<Node> {
    Node::parse_v1_1(&disk::read_text(path)?).map_err(|cause| invalid(format!("{}:{cause}", path.display())))
}

fn transport(document: &Node) -> std::result::Result<TransportKind, Diagnostic> {
    let Some(mut node) = document.member("server").and_then(|server| server.member("transport")).cloned() else {
        return Ok(TransportKind::default());
    };
    expand(&mut node, &|name| std::env::var(name).ok()).and_then(|_| node.read()).at("transport").at("server")
}

fn identity(row: &Row, credential: &Credential, transport: TransportKind) -> Value {
    let Row { tenant, identity: name, role, .. } = row;
    let description = if row.description.is_empty() { format!("{role} for {tenant}") } else { row.description.clone() };
    let mut identity = json!({ "tenant": tenant, "role": role, "description": description });
    let variable = format!("${{{}}}", row.credential_env);
    if transport == TransportKind::Stdio {
        identity["environment"] =
            json!({ "MCP_GUARD_IDENTITY": name, "MCP_GUARD_TENANT": tenant, "MCP_GUARD_ROLE": role });
        identity["environment"][&credential.stdio_env] = variable.into();
    } else {
        identity["headers"][&credential.http_header] =
            format!("{} {variable}", credential.http_prefix.trim()).trim().into();
    }
    identity
}

const NOT_A_MAP: &str = "expected `key: value` pairs";

/// Returns the map at `path`. Maps that are missing on the way are added.
fn map_at<'a>(node: &'a mut Node, path: &[&str]) -> std::result::Result<&'a mut Node, Diagnostic> {
    let Some((step, rest)) = path.split_first() else {
        return if node.keys().is_some() { Ok(node) } else { Err(Diagnostic::new(NOT_A_MAP)) };
    };
    let member = node.member_or_insert(step, json!({})).ok_or_else(|| Diagnostic::new(NOT_A_MAP))?;
    map_at(member, rest).at(*step)
}

/// Returns the value under `key` of the map at `path`, after adding it as `default` if it is missing.
fn member_at<'a>(
    node: &'a mut Node,
    path: &[&str],
    key: &str,
    default: Value,
) -> std::result::Result<&'a mut Node, Diagnostic> {
    map_at(node, path)?.member_or_insert(key, default).ok_or_else(|| Diagnostic::new(NOT_A_MAP))
}

/// Returns the list under `key` of the map at `path`. A list that is missing is added.
fn items<'a>(node: &'a mut Node, path: &[&str], key: &str) -> std::result::Result<&'a mut Vec<Node>, Diagnostic> {
    let list = member_at(node, path, key, json!([]))?.items_mut();
    let mut list = list.ok_or_else(|| Diagnostic::new("expected a list; write `[]` for none")).at(key);
    for step in path.iter().rev() {
        list = list.at(*step);
    }
    list
}
