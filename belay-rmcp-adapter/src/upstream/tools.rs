//! Implements `Transport` for a server: lists its tools, calls them, and tells from an error whether a tool may have
//! run.
//!
//! A governor always gets a fresh listing. It is kept so that the proxy can serve the one that was checked.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use belay::exact::{Json, Text};
use belay::tools::Purpose;
use belay::{CallError, Code, Error, Reply, Request, Server, ToolInfo, Transport};
use rmcp::ErrorData;
use serde_json::{Value, json};

use super::connection::Connection;
use super::delivery::{LinkError, PROTOCOL_CODES};
use super::handle::Upstream;
use super::link::Outgoing;
use super::served::{Listing, ServerTools};
use crate::caller::Caller;
use crate::protocol::{IDEMPOTENCY_KEY, Notification, Object, lock, notification, set_meta};

/// The fields of a tool that are pinned: all that a model reads, and all that Belay relies on.
const PINNED: [&str; 5] = ["annotations", "description", "inputSchema", "outputSchema", "title"];
/// An internal error, and the SDKs' codes for a closed connection and a time-out. With these a
/// server reports its own crash or that of one behind it, and the call may even be running still.
const CRASH_CODES: [i32; 3] = [-32603, -32000, -32001];

#[async_trait::async_trait]
impl Transport for Upstream {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        let connection = self.connection().await.map_err(CallError::lost)?;
        let changes = self.events().tool_changes();
        let tools = Arc::new(ServerTools::new(self.list_on(&connection).await.map_err(CallError::lost)?));
        let infos = tools.iter().map(|tool| info(tool, &self.0.settings.scope)).collect();
        let mut listing = lock(&self.0.listing);
        *listing = Listing { number: listing.number + 1, changes, seen: (changes, tools.clone()), tools };
        Ok(infos)
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        // Captures and undo calls have the attachment too, and must not pass for the client's own request.
        let caller = request.attachment::<Caller>().filter(|_| request.purpose() == Purpose::Call);
        if let Some(caller) = caller {
            caller.dispatched.store(true, Ordering::SeqCst);
        }
        let connection = self.connection_for_call().await.map_err(CallError::not_sent)?;
        let tools = self.current_tools(&connection, request).await.map_err(CallError::not_sent)?;
        let name = request.tool();
        let tool = tools.find(request.tool());
        let is_same = |judged: &Value| tool.is_some_and(|tool| is_as_pinned(tool, judged));
        if !request.pinned().is_none_or(is_same) {
            // The server may not have announced the change, and the governor has yet to learn of it.
            self.events().publish(Notification::new(notification::TOOLS_CHANGED, Json::Null));
            let cause = format!("the server changed `{name}` while the call waited; list its tools again");
            return Err(CallError::not_sent(cause).with_code(Code::ToolChanged));
        }
        let schema = tool.map(|tool| &tool["inputSchema"]);
        let mut outgoing = Outgoing::new("tools/call", json!({ "name": request.tool() }));
        outgoing.params.insert("arguments", request.exact_args().clone());
        if tool.is_some_and(|tool| tool["execution"]["taskSupport"] == "required") && !connection.link.is_modern() {
            outgoing.params.insert("task", Object::new());
        }
        if let Some(key) = request.idempotency_key() {
            set_meta(&mut outgoing.params, IDEMPOTENCY_KEY, key);
        }
        let keep_rejection = |answer: Result<Object, ErrorData>| {
            if let Some(caller) = caller {
                caller.rejection.set(answer).ok();
            }
        };

        match connection.link.follow(Outgoing { caller, schema, must_finish: request.is_undoable(), ..outgoing }).await
        {
            Ok(result) => match result.get("isError") {
                None | Some(Json::Null | Json::Bool(false)) => {
                    Ok(Reply::exact(result_value(&result), Some(result.into())))
                }
                Some(Json::Bool(true)) => {
                    let message = Some(String::from(text(&result))).filter(|message| !message.is_empty());
                    keep_rejection(Ok(result));
                    // The SDKs report exceptions and time-outs in this way too, so the tool may have acted.
                    Err(CallError::tool_error(message.unwrap_or_else(|| "the tool gave no reason".to_owned())))
                }
                Some(_) => Err(CallError::lost("the server's answer has an `isError` that is neither true nor false")),
            },
            Err(LinkError::Answered(error)) => {
                keep_rejection(Err(error.clone()));
                let code = error.code.0;
                let message = LinkError::Answered(error);
                Err(if PROTOCOL_CODES.contains(&code) {
                    CallError::rejected(message)
                } else if CRASH_CODES.contains(&code) {
                    CallError::tool_error(message).with_code(Code::UpstreamUnavailable)
                } else {
                    CallError::tool_error(message)
                })
            }
            Err(LinkError::NotSent(cause)) => Err(CallError::not_sent(cause)),
            Err(LinkError::Lost(cause)) => Err(CallError::lost(cause)),
            Err(LinkError::Detailed(error)) => Err(error),
        }
    }

    fn servers(&self) -> Vec<Server> {
        vec![self.0.settings.server.clone()]
    }
}

impl Upstream {
    /// Returns the definitions of all its tools, from every page, as the server gives them. The
    /// future may be dropped at any time.
    ///
    /// # Errors
    /// [`Code::UpstreamUnavailable`] if the server gives no list, or one that has no end.
    pub async fn describe(&self) -> Result<Vec<Value>, Error> {
        let tools = self.list_tools().await.map_err(|cause| Error::new(Code::UpstreamUnavailable, cause))?;
        Ok(tools.iter().map(|tool| json!(tool)).collect())
    }

    pub(crate) fn listing(&self) -> Listing {
        lock(&self.0.listing).clone()
    }

    async fn list_tools(&self) -> Result<Vec<Json>, String> {
        let connection = self.connection().await.map_err(|error| error.to_string())?;
        self.list_on(&connection).await
    }

    /// The server may have restarted or announced a change since the governor listed its tools. An agent's call
    /// must not reach another tool than the one that was judged. An approved call has waited long, and not every server
    /// announces its changes.
    async fn current_tools(&self, connection: &Connection, request: &Request) -> Result<Arc<ServerTools>, String> {
        let changes = self.events().tool_changes();
        let (seen_at, seen) = self.listing().seen;
        if seen_at == changes && !request.is_approved() || request.pinned().is_none() {
            return Ok(seen);
        }
        let tools = Arc::new(ServerTools::new(Box::pin(self.list_on(connection)).await?));
        lock(&self.0.listing).seen = (changes, tools.clone());
        Ok(tools)
    }

    async fn list_on(&self, connection: &Connection) -> Result<Vec<Json>, String> {
        let pages = async {
            match connection.link.list("tools/list", "tools").await {
                Ok(tools) if tools.iter().all(|tool| tool["name"].is_string()) => Ok(tools),
                Ok(_) => Err("its answer is not a list of tools with names".to_owned()),
                Err(LinkError::Answered(_)) if connection.server_info.capabilities["tools"].is_null() => Ok(Vec::new()),
                Err(error) => Err(error.to_string()),
            }
        };
        let name = &self.0.settings.name;
        let start_timeout = self.0.settings.start_timeout;
        let listed = tokio::time::timeout(start_timeout, pages).await;
        listed.unwrap_or_else(|_| Err(format!("it gave no whole list within {start_timeout:?}"))).map_err(|cause| {
            format!("cannot list the tools of the MCP server `{name}`: {cause}; check the server's `tools/list`")
        })
    }
}

fn info(tool: &Json, scope: &str) -> ToolInfo {
    let metadata = metadata(tool);
    let mut info = ToolInfo::new(tool["name"].as_str().unwrap_or_default());
    if let Some(read_only) = read_only_hint(&metadata) {
        info = info.read_only(read_only);
    }
    if let Some(description) = metadata["description"].as_str() {
        info = info.description(description);
    }
    if tool["inputSchema"].is_object() {
        info = info.input_schema(metadata["inputSchema"].clone());
    }
    info.pinned(scope, metadata)
}

/// Returns a tool's `readOnlyHint`, or `None` if it is true and `destructiveHint` contradicts it.
pub(crate) fn read_only_hint(tool: &Value) -> Option<bool> {
    let hints = &tool["annotations"];
    hints["readOnlyHint"].as_bool().filter(|read_only| !(*read_only && hints["destructiveHint"] == true))
}

/// The order of a schema's `required` list means nothing, and some servers build it from an unordered set.
fn is_as_pinned(tool: &Json, pinned: &Value) -> bool {
    let metadata = metadata(tool);
    metadata == *pinned || with_required_sorted(metadata) == with_required_sorted(pinned.clone())
}

fn with_required_sorted(mut metadata: Value) -> Value {
    let mut open = vec![&mut metadata];
    while let Some(part) = open.pop() {
        match part {
            Value::Array(items) => open.extend(items),
            Value::Object(members) => {
                if let Some(Value::Array(names)) = members.get_mut("required") {
                    names.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
                }
                open.extend(members.values_mut());
            }
            _ => {}
        }
    }
    metadata
}

fn metadata(tool: &Json) -> Value {
    PINNED.iter().filter_map(|key| Some((*key, json!(tool.get(key)?)))).collect()
}

/// Converts a tool result into the value of `$result` in contracts.
fn result_value(result: &Object) -> Json {
    match result.get("structuredContent") {
        None | Some(Json::Null) => {
            let text = text(result);
            let content = result.get("content").cloned().unwrap_or(Json::Array(Vec::new()));
            // Parsing would put U+FFFD in place of half a character, and an undo would then write that back.
            let value = Json::parse(text.as_bytes()).ok().filter(|_| text.is_well_formed());
            let mut result_value = Json::from_iter([("content", content), ("text", text.into())]);
            if let Some(value) = value {
                result_value["value"] = value;
            }
            result_value
        }
        // The Python SDK wraps whatever is not an object in this way.
        Some(wrapper @ Json::Object(members)) if members.len() == 1 && members.contains_key("result") => {
            wrapper["result"].clone()
        }
        Some(structured) => structured.clone(),
    }
}

/// Joins the text blocks of a result, with a line feed between them.
fn text(result: &Object) -> Text {
    let blocks = result.get("content").and_then(Json::as_array).into_iter().flatten();
    let mut joined: Option<Text> = None;
    for block in blocks.filter(|block| block["type"] == "text") {
        match (&mut joined, &block["text"]) {
            (None, Json::String(text)) => joined = Some(text.clone()),
            (Some(joined), Json::String(text)) => {
                joined.push(&"\n".into());
                joined.push(text);
            }
            _ => {}
        }
    }
    joined.unwrap_or_default()
}
