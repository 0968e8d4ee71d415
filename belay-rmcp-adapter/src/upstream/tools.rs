//! A server's tools as a transport: the listing, the call, and what an answer says of the world.
//!
//! Nothing is cached: a listing is kept only so that the proxy can serve the one that was checked.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use belay::{CallError, Reply, Request, ToolInfo, Transport};
use rmcp::ErrorData;
use serde_json::{Value, json};

use super::connection::Connection;
use super::{Ask, Fault, Served, Upstream};
use crate::caller::Caller;
use crate::numbers;
use crate::protocol::{IDEMPOTENCY_KEY, Object, excerpt, lock, set_meta};

const PAGES_MAX: usize = 1000;
const TOOLS_MAX: usize = 10_000;
/// All that a model reads of a tool, and all that Belay believes of it.
const PINNED: [&str; 5] = ["annotations", "description", "inputSchema", "outputSchema", "title"];
/// An internal error, and the SDKs' codes for a closed connection and a time-out. With these a
/// server reports its own crash or that of one behind it, and does not say that nothing changed.
const CRASH_CODES: [i32; 3] = [-32603, -32000, -32001];

/// The last listing that a governor was given.
#[derive(Clone, Default)]
pub(crate) struct Listing {
    /// How many there have been.
    pub(crate) number: u64,
    /// The count of tool changes at which it was last known to be true.
    changes: u64,
    pub(crate) tools: Arc<Served>,
}

#[async_trait::async_trait]
impl Transport for Upstream {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        let changes = self.events().tool_changes();
        let tools = self.list_tools().await.map_err(CallError::lost)?;
        let infos = tools.iter().map(|tool| info(tool, &self.0.settings.scope)).collect();
        let mut listing = lock(&self.0.listing);
        *listing = Listing { number: listing.number + 1, changes, tools: Arc::new(Served::new(tools)) };
        Ok(infos)
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let caller = request.attachment::<Caller>();
        if let Some(caller) = caller {
            caller.dispatched.store(true, Ordering::SeqCst);
        }
        let connection = self.connection().await.map_err(CallError::not_sent)?;
        let Listing { number, changes, tools } = self.listing();
        let checked = caller.and_then(|caller| caller.checked.get());
        let (changes, judged) = checked.map_or((changes, &tools), |checked| (checked.changes, &checked.tools));
        if number > 0 && changes != self.events().tool_changes() {
            Box::pin(self.confirm(&connection, request.tool(), judged)).await.map_err(CallError::not_sent)?;
        }
        let schema = tools.find(request.tool()).map(|tool| &tool["inputSchema"]);
        let mut ask = Ask::new("tools/call", json!({ "name": request.tool() }));
        // Not in `json!`, which would rebuild the arguments through serde.
        ask.params.insert("arguments".to_owned(), request.args().clone());
        if let Some(key) = request.idempotency_key() {
            set_meta(&mut ask.params, IDEMPOTENCY_KEY, key.into());
        }
        let keep = |words: Result<Object, ErrorData>| caller.map(|caller| caller.rejection.set(words).ok());

        match connection.link.request(Ask { caller, schema, must_finish: request.is_undoable(), ..ask }).await {
            Ok(result) => match result.get("isError") {
                None | Some(Value::Null | Value::Bool(false)) => Ok(Reply::from(view(&result)).verbatim(result.into())),
                Some(Value::Bool(true)) => {
                    let said = Some(text(&result)).filter(|said| !said.is_empty());
                    keep(Ok(result));
                    Err(CallError::rejected(said.unwrap_or_else(|| "the tool gave no reason".to_owned())))
                }
                Some(_) => Err(CallError::lost("the server's answer has an `isError` that is neither true nor false")),
            },
            Err(Fault::Answered(error)) => {
                let kind = if CRASH_CODES.contains(&error.code.0) { CallError::lost } else { CallError::rejected };
                keep(Err(error.clone()));
                Err(kind(Fault::Answered(error).to_string()))
            }
            Err(Fault::NotSent(cause)) => Err(CallError::not_sent(cause)),
            Err(Fault::Lost(cause)) => Err(CallError::lost(cause)),
        }
    }
}

impl Upstream {
    pub(crate) fn listing(&self) -> Listing {
        lock(&self.0.listing).clone()
    }

    pub(super) async fn list_tools(&self) -> Result<Vec<Value>, String> {
        let connection = self.connection().await.map_err(|error| error.to_string())?;
        self.list_on(&connection).await
    }

    /// The server may have restarted or announced a change since the governor listed its tools. A call must not
    /// reach another tool than the one that the governor judged.
    async fn confirm(&self, connection: &Connection, name: &str, judged: &Served) -> Result<(), String> {
        let (changes, now) = (self.events().tool_changes(), Served::new(self.list_on(connection).await?));
        // A restart that has changed nothing costs one listing, and not one for each later call.
        let mut listing = lock(&self.0.listing);
        if *listing.tools == now {
            listing.changes = changes;
        }
        match now.find(name).map(metadata) == judged.find(name).map(metadata) {
            true => Ok(()),
            false => Err(format!("the server changed `{name}` after it was listed; list its tools again")),
        }
    }

    async fn list_on(&self, connection: &Connection) -> Result<Vec<Value>, String> {
        let pages = async {
            let (mut tools, mut cursors, mut params) = (Vec::new(), HashSet::new(), Value::Null);
            while cursors.len() < PAGES_MAX && tools.len() <= TOOLS_MAX {
                let mut page = match connection.link.request(Ask::new("tools/list", params)).await {
                    Err(Fault::Answered(_)) if connection.greeting.capabilities["tools"].is_null() => return Ok(tools),
                    page => page.map_err(|fault| fault.to_string())?,
                };
                match page.remove("tools") {
                    Some(Value::Array(more)) if more.iter().all(|tool| tool["name"].is_string()) => tools.extend(more),
                    _ => return Err("its answer is not a list of tools with names".to_owned()),
                }
                // An empty cursor is a cursor like any other.
                let Some(Value::String(cursor)) = page.remove("nextCursor") else { return Ok(tools) };
                if !cursors.insert(cursor.clone()) {
                    return Err(format!(
                        "it repeats the cursor {}, so its list has no end",
                        excerpt(cursor.as_bytes())
                    ));
                }
                params = json!({ "cursor": cursor });
            }
            Err(format!("its list goes on past {PAGES_MAX} pages or {TOOLS_MAX} tools"))
        };
        let (name, patience) = (&self.0.settings.name, self.0.settings.start_timeout);
        let listed = tokio::time::timeout(patience, pages).await;
        listed.unwrap_or_else(|_| Err(format!("it gave no whole list within {patience:?}"))).map_err(|cause| {
            format!("cannot list the tools of the MCP server `{name}`: {cause}; check the server's `tools/list`")
        })
    }
}

fn info(tool: &Value, scope: &str) -> ToolInfo {
    let mut info = ToolInfo::new(tool["name"].as_str().unwrap_or_default());
    if let Some(read_only) = tool["annotations"]["readOnlyHint"].as_bool() {
        info = info.read_only(read_only);
    }
    if tool["inputSchema"].is_object() {
        info = info.input_schema(tool["inputSchema"].clone());
    }
    info.pinned(scope, metadata(tool))
}

fn metadata(tool: &Value) -> Value {
    PINNED.iter().filter_map(|key| Some((*key, tool.get(key)?.clone()))).collect()
}

/// Returns what contracts know as `$result`.
fn view(result: &Object) -> Value {
    match result.get("structuredContent") {
        None | Some(Value::Null) => {
            let text = text(result);
            let mut view = json!({ "content": result.get("content").unwrap_or(&json!([])) });
            if let Ok(value) = serde_json::from_str::<Value>(&text)
                && numbers::first(text.as_bytes()).is_none()
            {
                view["value"] = value;
            }
            view["text"] = text.into();
            view
        }
        // The Python SDK wraps whatever is not an object in this way.
        Some(Value::Object(members)) if members.len() == 1 && members.contains_key("result") => {
            members["result"].clone()
        }
        Some(structured) => structured.clone(),
    }
}

fn text(result: &Object) -> String {
    let blocks = result.get("content").and_then(Value::as_array).into_iter().flatten();
    let texts = blocks.filter(|block| block["type"] == "text").filter_map(|block| block["text"].as_str());
    texts.collect::<Vec<_>>().join("\n")
}
