//! The contracts of one named server.

use serde_json::Value;

use super::{ContractSet, definition};
use crate::base::error::{Code, Error};
use crate::base::server_name::{check_name, qualify};

/// The keys of a contract that hold a call of a tool, or a list of them.
const CALLS: [&str; 4] = ["capture", "undo", "verification", "reconcile"];
/// How an expression that Belay has written begins a call of a tool's Rust code.
const CODE_CALL: &str = "$(code(\"";

impl ContractSet {
    /// Returns these contracts for the tools of a named server. Each is then for `NAME__tool`, and its captures and its
    /// undo stay within that server. [Join](ContractSet::join) the sets of all servers.
    ///
    /// # Errors
    /// If no server can have that name, or the set has a tool definition of SentinelMCP.
    pub fn named(&self, server: &str) -> Result<Self, Error> {
        check_name(server)?;
        let mut renamed = Vec::new();
        for (key, mut contract) in self.written() {
            if definition::is_definition(&contract) {
                let message =
                    format!("`{key}` is a tool definition, which no named server can have; write it as a contract");
                return Err(Error::new(Code::ContractInvalid, message));
            }
            rename_tools(&mut contract, server);
            if contract["code"] == true {
                rename_functions(&mut contract, server);
            }
            renamed.push((qualify(server, &key), contract));
        }
        Self::load_written(renamed, self.functions().renamed(|function| format!("{server}/{function}")))
    }
}

fn rename_tools(contract: &mut Value, server: &str) {
    let rename = |call: &mut Value| {
        if let Some(Value::String(tool)) = call.get_mut("tool") {
            *tool = qualify(server, tool);
        }
    };
    rename(contract);
    for key in CALLS {
        match contract.get_mut(key) {
            Some(Value::Array(calls)) => calls.iter_mut().for_each(rename),
            Some(call) => rename(call),
            None => {}
        }
    }
}

/// Two servers may have tools of one name with different code.
fn rename_functions(part: &mut Value, server: &str) {
    match part {
        Value::String(text) => {
            if let Some(rest) = text.strip_prefix(CODE_CALL) {
                *text = format!("{CODE_CALL}{server}/{rest}");
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| rename_functions(item, server)),
        Value::Object(members) => members.values_mut().for_each(|member| rename_functions(member, server)),
        _ => {}
    }
}
