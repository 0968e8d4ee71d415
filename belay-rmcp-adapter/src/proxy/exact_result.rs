//! Gets a tool's result through rmcp unchanged.
//!
//! rmcp's types sort keys, round numbers and drop what they do not know. So the handler gives rmcp an empty result with
//! the real one as text in its `_meta`, and the real one is put back as the response leaves. The text travels with the
//! message, so this also works for one that rmcp replays on a resumed stream.

use axum::body::{Body, Bytes};
use axum::response::Response;
use belay::exact::Json;
use futures_util::TryStreamExt as _;
use memchr::memmem;
use rmcp::model::CallToolResult;
use serde_json::json;

use crate::protocol::{Object, object, set_meta};

const KEY: &str = "belay/exact_result";

pub(super) fn wrap(result: Object) -> CallToolResult {
    let mut wrapper = CallToolResult::success(Vec::new());
    wrapper.meta = serde_json::from_value(json!({ KEY: Json::from(result).to_string() })).ok();
    wrapper
}

/// Keeps a server's answer to another method from passing for a wrapper, and so from getting round the access rules.
pub(super) fn disarm(result: &mut Object) {
    if let Some(Json::Object(meta)) = result.get_mut("_meta") {
        meta.remove(KEY);
    }
}

/// Unwraps each result in a response. rmcp makes one frame of a JSON body, and one of each event.
pub(super) fn unwrap_in(response: Response) -> Response {
    response.map(|body| Body::from_stream(body.into_data_stream().map_ok(|frame| unwrap(&frame).unwrap_or(frame))))
}

fn unwrap(frame: &[u8]) -> Option<Bytes> {
    // A message is one line, which in an event follows `data:`.
    let key_at = memmem::find(frame, KEY.as_bytes())?;
    let line_start = memchr::memrchr(b'\n', &frame[..key_at]).map_or(0, |at| at + 1);
    let start = line_start + memchr::memchr(b'{', &frame[line_start..])?;
    let end = memchr::memchr(b'\n', &frame[start..]).map_or(frame.len(), |length| start + length);

    let mut message = Json::parse(&frame[start..end]).ok()?;
    let mut added = object(message.get_mut("result")?.get_mut("_meta")?.take());
    let mut result = object(Json::parse(added.remove(KEY)?.as_str()?.as_bytes()).ok()?);
    for (key, value) in added {
        set_meta(&mut result, &key, value);
    }
    message["result"] = result.into();
    Some([&frame[..start], &message.to_vec(), &frame[end..]].concat().into())
}
