//! The HTTP headers in which a modern request repeats parts of its body.
//!
//! They are built from the body that is sent, so they agree with it after an approver has narrowed
//! a call, and for captures and undo calls.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use belay::exact::{Json, Object};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

pub(super) fn mirror(message: &Json, schema: Option<&Json>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let params = &message["params"];
    add(&mut headers, "mcp-method", &message["method"]);
    match message["method"].as_str() {
        Some("tools/call" | "prompts/get") => add(&mut headers, "mcp-name", &params["name"]),
        Some("resources/read") => add(&mut headers, "mcp-name", &params["uri"]),
        Some("tasks/get" | "tasks/update" | "tasks/cancel") => add(&mut headers, "mcp-name", &params["taskId"]),
        _ => {}
    }
    let Some(schema) = schema else { return headers };
    let mut open = vec![(schema, &params["arguments"])];
    while let Some((schema, value)) = open.pop() {
        if let Some(name) = schema["x-mcp-header"].as_str() {
            add(&mut headers, &format!("mcp-param-{name}"), value);
        }
        let properties = schema["properties"].as_object().into_iter().flat_map(Object::iter);
        open.extend(properties.filter_map(|(name, schema)| Some((schema, value.get(name)?))));
    }
    headers
}

fn add(headers: &mut HeaderMap, name: &str, value: &Json) {
    let text = match value {
        Json::String(text) if is_plain(text) => text.to_string(),
        Json::String(text) => format!("=?base64?{}?=", BASE64_STANDARD.encode(text.as_str())),
        Json::Bool(_) | Json::Number(_) => value.to_string(),
        _ => return,
    };
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(text)) {
        headers.try_insert(name, value).ok();
    }
}

fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text.trim() == text && !text.starts_with("=?base64?")
}
