//! Gets messages through rmcp unchanged.
//!
//! rmcp's types sort keys, round numbers and drop what they do not know. So rmcp is given an envelope: a message of the
//! right type, with the real result or parameters as text in its `_meta`. Those are put back as the response leaves.
//! The text travels with the message, so this also works for one that rmcp replays on a resumed stream.

use axum::body::{Body, Bytes};
use axum::response::Response;
use belay::exact::Json;
use futures_util::TryStreamExt as _;
use memchr::memmem;
use serde_json::{Value, json};

use crate::protocol::{Object, hop, object, set_meta};

const KEY: &str = "belay/exact";

/// Returns the `_meta` of the envelope of a result or of parameters.
pub(super) fn seal(contents: Object) -> Value {
    json!({ KEY: Json::from(contents).to_string() })
}

/// Returns what [`seal`] was given.
pub(super) fn open(sealed: &Json) -> Option<Object> {
    Json::parse(sealed[KEY].as_str()?.as_bytes()).ok().map(object)
}

/// Opens each envelope in a response. rmcp makes one frame of a JSON body, and one of each event.
pub(super) fn open_in(response: Response) -> Response {
    let open = |frame: Bytes| open_frame(&frame).unwrap_or(frame);
    response.map(|body| Body::from_stream(body.into_data_stream().map_ok(open)))
}

fn open_frame(frame: &[u8]) -> Option<Bytes> {
    // A message is one line, which in an event follows `data:`.
    let key_at = memmem::find(frame, KEY.as_bytes())?;
    let line_start = memchr::memrchr(b'\n', &frame[..key_at]).map_or(0, |at| at + 1);
    let start = line_start + memchr::memchr(b'{', &frame[line_start..])?;
    let end = memchr::memchr(b'\n', &frame[start..]).map_or(frame.len(), |length| start + length);

    let mut message = Json::parse(&frame[start..end]).ok()?;
    let part = if message["result"].is_object() { "result" } else { "params" };
    let meta = message.get(part)?.get("_meta")?;
    let mut contents = open(meta)?;
    // rmcp keeps the modern subscriptions, and marks their notifications.
    if let Some(subscription) = meta.get(hop::SUBSCRIPTION) {
        set_meta(&mut contents, hop::SUBSCRIPTION, subscription.clone());
    }
    message[part] = contents.into();
    Some([&frame[..start], &message.to_vec(), &frame[end..]].concat().into())
}
