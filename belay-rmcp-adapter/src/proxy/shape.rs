//! Gives a result the form that the client's era requires, whatever era it came from.

use belay::exact::Json;

use crate::protocol::Object;

const CACHEABLE: [&str; 6] =
    ["prompts/list", "resources/list", "resources/read", "resources/templates/list", "server/discover", "tools/list"];

pub(super) fn for_modern(method: &str, result: &mut Object) {
    let is_complete = *result.get_or_insert("resultType", "complete") == "complete";
    if is_complete && CACHEABLE.contains(&method) {
        result.get_or_insert("ttlMs", 0_u64);
        result.get_or_insert("cacheScope", "private");
    }
}

/// A legacy client takes only objects as structured content, and only schemas of objects for it.
pub(super) fn for_legacy(result: &mut Object) {
    for key in ["resultType", "ttlMs", "cacheScope"] {
        result.remove(key);
    }
    if result.get("structuredContent").is_some_and(|structured| !structured.is_object())
        && let Some(structured) = result.remove("structuredContent").filter(|structured| !structured.is_null())
    {
        let mut blocks = result.get("content").and_then(Json::as_array).into_iter().flatten();
        let says_it =
            |text: &str| structured == text || Json::parse(text.as_bytes()).is_ok_and(|said| said == structured);
        if !blocks.any(|block| block["text"].as_str().is_some_and(says_it)) {
            push_text(result, structured.to_string());
        }
    }
    let tools = result.get_mut("tools").and_then(Json::as_array_mut).into_iter().flatten();
    for tool in tools.filter_map(Json::as_object_mut) {
        if tool.get("outputSchema").is_some_and(|schema| schema["type"] != "object") {
            tool.remove("outputSchema");
        }
    }
}

/// Adds a text block to a tool result.
pub(super) fn push_text(result: &mut Object, text: impl Into<Json>) {
    let block = Json::from_iter([("type", "text".into()), ("text", text.into())]);
    match result.get_mut("content") {
        Some(Json::Array(blocks)) => blocks.push(block),
        _ => {
            result.insert("content", vec![block]);
        }
    }
}
