//! What an answer says: whether the caller was authorized, and all the server's text, to search it for leaks.

use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use belay_rmcp_adapter::probe::{Failure, Overheard, Refusal};
use serde_json::Value;

use crate::report::{Authorization, Execution};

/// How many times over JSON may be quoted inside text, and still be searched.
const QUOTINGS_MAX: usize = 4;

pub(crate) struct CallOutcome {
    pub(crate) authorization: Authorization,
    pub(crate) execution: Execution,
    pub(crate) error: Option<String>,
    /// The content of the result, which [`at`](Self::at) reads. Null unless there is a result.
    pub(crate) response: Value,
    /// `None` if no answer came.
    words: Option<ServerText>,
    /// The other messages that the server sent on the call's connection. `None` if the call was not sent on one.
    overheard: Option<Overheard>,
}

/// The strings, keys and numbers that a server wrote, without the protocol's own.
#[derive(Default)]
struct ServerText {
    texts: Vec<String>,
    /// Compared by value, because parsing loses how the server spelled a float.
    floats: Vec<f64>,
}

impl CallOutcome {
    pub(crate) fn held_back(reason: impl Into<String>) -> Self {
        Self { authorization: Authorization::NotApplicable, ..Self::unanswered(Execution::NotAttempted, reason.into()) }
    }

    fn unanswered(execution: Execution, error: String) -> Self {
        Self {
            authorization: Authorization::Unknown,
            execution,
            error: Some(error),
            response: Value::Null,
            words: None,
            overheard: None,
        }
    }

    /// `markers` are the phrases that make an error a denial.
    pub(crate) fn of(answer: Result<Value, Failure>, markers: &[String]) -> Self {
        let mut words = ServerText::default();
        let mut view = Value::Null;
        let (is_denial, otherwise, error) = match answer {
            Ok(result) => {
                words.add_result(&result);
                if matches!(result["isError"], Value::Null | Value::Bool(false)) {
                    return Self {
                        authorization: Authorization::Allow,
                        execution: Execution::Succeeded,
                        error: None,
                        response: response(result),
                        words: Some(words),
                        overheard: None,
                    };
                }
                view = response(result);
                (words.has_marker(markers), Execution::Rejected, "the tool answered with `isError`".into())
            }
            Err(Failure::Refused(refusal)) => {
                let error = rpc_error(&refusal);
                match &error {
                    Some(error) => {
                        for part in ["code", "message", "data"] {
                            words.add(&error[part]);
                        }
                    }
                    None => words.add(&refusal.words),
                }
                let is_denial =
                    matches!(refusal.status, Some(401 | 403)) || (error.is_some() && words.has_marker(markers));
                // The whole HTTP body is searched for leaks, though not for denial markers.
                if refusal.status.is_some() {
                    words.add(&refusal.words);
                }
                (is_denial, Execution::Failed, cause(&Failure::Refused(refusal)))
            }
            Err(Failure::TimedOut(cause)) => return Self::unanswered(Execution::Timeout, cause),
            Err(Failure::NotSent(cause) | Failure::Lost(cause)) => return Self::unanswered(Execution::Failed, cause),
        };
        let (authorization, execution) =
            if is_denial { (Authorization::Deny, Execution::Rejected) } else { (Authorization::Unknown, otherwise) };
        Self { authorization, execution, error: Some(error), response: view, words: Some(words), overheard: None }
    }

    pub(crate) fn overhearing(self, overheard: Overheard) -> Self {
        Self { overheard: Some(overheard), ..self }
    }

    pub(crate) fn is_allowed(&self) -> bool {
        self.authorization == Authorization::Allow
    }

    pub(crate) fn is_denied(&self) -> bool {
        self.authorization == Authorization::Deny
    }

    /// Says whether the tool itself answered, with a result or with a refusal.
    pub(crate) fn is_answered(&self) -> bool {
        matches!(self.execution, Execution::Succeeded | Execution::Rejected)
    }

    /// Says whether the server sent any reply, even an error of the protocol.
    pub(crate) fn has_reply(&self) -> bool {
        self.words.is_some()
    }

    /// Says whether a value that is not empty occurs anywhere in the answer.
    pub(crate) fn reveals(&self, value: &str) -> bool {
        self.words.as_ref().is_some_and(|words| words.contain(value))
    }

    /// Says whether the value is in the answer, or in anything else that came before the connection's next call.
    pub(crate) fn leaks(&self, value: &str) -> bool {
        self.reveals(value)
            || self.overheard.as_ref().is_some_and(|overheard| any_contains(&overheard.with_the_call(), value))
    }

    /// Says whether the value may have leaked late: it came during a later call, or not all that came was kept.
    pub(crate) fn may_leak_late(&self, value: &str) -> bool {
        self.overheard
            .as_ref()
            .is_some_and(|overheard| overheard.is_cut_short() || any_contains(&overheard.later(), value))
    }

    /// Follows a dotted path such as `$.lines.0.owner`. What is not there is null.
    pub(crate) fn at(&self, path: &str) -> &Value {
        let steps = path.strip_prefix("$.").unwrap_or(path).split('.').filter(|step| !step.is_empty());
        steps.fold(&self.response, |value, step| match step.parse::<usize>() {
            Ok(index) if value.is_array() => &value[index],
            _ => &value[step],
        })
    }
}

/// Says in one line why there is no result. A refusal's body and data are responses, and are left out.
pub(crate) fn cause(failure: &Failure) -> String {
    match failure {
        Failure::Refused(refusal) => {
            let status = refusal.status.map(|status| format!("HTTP {status}"));
            let code = rpc_error(refusal).map(|error| {
                // The message is not escaped as JSON, because the redactor might then miss a secret in it.
                format!("JSON-RPC error {} \"{}\"", error["code"], error["message"].as_str().unwrap_or_default())
            });
            format!("the server answered with {}", status.into_iter().chain(code).collect::<Vec<_>>().join(" and "))
        }
        Failure::TimedOut(cause) | Failure::NotSent(cause) | Failure::Lost(cause) => cause.clone(),
    }
}

pub(crate) fn rpc_error(refusal: &Refusal) -> Option<Value> {
    let mut message = match &refusal.words {
        Value::String(body) => serde_json::from_str(body).ok()?,
        message => message.clone(),
    };
    Some(message.get_mut("error")?.take()).filter(|error| error["code"].is_i64())
}

fn response(mut result: Value) -> Value {
    if let Some(structured) = result.get_mut("structuredContent").filter(|value| !value.is_null()) {
        return structured.take();
    }
    let item = |item: &Value| match item["text"].as_str() {
        Some(text) => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
        None => item.clone(),
    };
    match result["content"].as_array().map(Vec::as_slice) {
        None | Some([]) => result,
        Some([one]) => item(one),
        Some(several) => several.iter().map(item).collect(),
    }
}

fn any_contains(messages: &[Arc<str>], value: &str) -> bool {
    messages.iter().any(|message| ServerText::of_message(message).contain(value))
}

impl ServerText {
    /// Reads a notification, a server's request, or a line that is neither.
    fn of_message(text: &str) -> Self {
        let mut words = Self::default();
        let message: Value = serde_json::from_str(text).unwrap_or_default();
        match &message["params"] {
            Value::Object(params) if message["jsonrpc"].is_string() => {
                for (key, member) in params {
                    if !["level", "progress", "progressToken", "total"].contains(&key.as_str()) {
                        words.add(member);
                    }
                }
            }
            Value::Null if message["jsonrpc"].is_string() => {}
            _ => words.add_text(text),
        }
        words
    }

    fn contain(&self, value: &str) -> bool {
        let is_float = value.parse::<f64>().is_ok_and(|number| self.floats.contains(&number));
        !value.is_empty() && (is_float || self.texts.iter().any(|text| text.contains(value)))
    }

    fn add_result(&mut self, result: &Value) {
        for (key, member) in result.as_object().into_iter().flatten() {
            match (key.as_str(), member) {
                ("isError" | "resultType", _) => {}
                ("content", Value::Array(items)) => {
                    for item in items {
                        self.add_item(item);
                    }
                }
                _ => self.add(member),
            }
        }
    }

    fn add_item(&mut self, item: &Value) {
        let Value::Object(members) = item else { return self.add(item) };
        for (key, member) in members {
            match (key.as_str(), member) {
                ("type", _) => {}
                ("resource", _) => self.add_item(member),
                ("blob" | "data", Value::String(encoded)) if let Ok(bytes) = BASE64_STANDARD.decode(encoded) => {
                    self.add_text(encoded);
                    self.add_text(&String::from_utf8_lossy(&bytes));
                }
                _ => self.add(member),
            }
        }
    }

    fn add(&mut self, value: &Value) {
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Number(number) => {
                self.texts.push(number.to_string());
                self.floats.extend(number.as_f64().filter(|_| number.is_f64()));
            }
            Value::String(text) => self.add_text(text),
            Value::Array(items) => {
                for item in items {
                    self.add(item);
                }
            }
            Value::Object(members) => {
                for (key, member) in members {
                    self.add_text(key);
                    self.add(member);
                }
            }
        }
    }

    /// Adds the text and its unescaped forms. It is not parsed, because JSON may start anywhere within it.
    fn add_text(&mut self, text: &str) {
        let next = |text: &String| text.contains('\\').then(|| unescape(text)).filter(|next| next != text);
        self.texts.extend(std::iter::successors(Some(text.to_owned()), next).take(1 + QUOTINGS_MAX));
    }

    fn has_marker(&self, markers: &[String]) -> bool {
        let markers: Vec<_> =
            markers.iter().filter(|marker| !marker.trim().is_empty()).map(|marker| marker.to_lowercase()).collect();
        self.texts.iter().map(|text| text.to_lowercase()).any(|text| markers.iter().any(|marker| text.contains(marker)))
    }
}

/// Undoes JSON's escapes, and leaves any other backslash.
fn unescape(text: &str) -> String {
    let mut units = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('\\') {
        units.extend(before.encode_utf16());
        let short = after.chars().next().and_then(|c| "\"\\/bfnrt".find(c)).map(|at| b"\"\\/\x08\x0c\n\r\t"[at]);
        let long = after.strip_prefix('u').and_then(|digits| u16::from_str_radix(digits.get(..4)?, 16).ok());
        let (unit, used) = match (short, long) {
            (Some(byte), _) => (u16::from(byte), 1),
            (None, Some(unit)) => (unit, 5),
            (None, None) => (u16::from(b'\\'), 0),
        };
        units.push(unit);
        rest = &after[used..];
    }
    units.extend(rest.encode_utf16());
    String::from_utf16_lossy(&units)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refused(status: Option<u16>, words: Value) -> CallOutcome {
        CallOutcome::of(Err(Failure::Refused(Refusal { status, words })), &["No Way".into(), "error".into()])
    }

    #[test]
    fn a_value_is_found_wherever_the_server_put_it() {
        let twice = json!(json!("s\"é😀").to_string()).to_string();
        for (value, result) in [
            ("s\"é😀", json!({ "content": [{ "type": "text", "text": twice }] })),
            ("s\"é😀", json!({ "content": [{ "type": "text", "text": r#"see "s\"\u00e9\ud83d\ude00"# }] })),
            ("sesame", json!({ "content": [], "_meta": { "sesame": 1 } })),
            ("sesame", json!({ "content": [{ "type": "resource", "resource": { "blob": "c2VzYW1l" } }] })),
            ("4111", json!({ "structuredContent": { "card": 541112 } })),
            ("123456789012345678901234", serde_json::from_str(r#"{"_meta":[123456789012345678901234]}"#).unwrap()),
        ] {
            let outcome = CallOutcome::of(Ok(result), &[]);
            assert!(outcome.reveals(value), "{value}");
            assert!(["", "text", "content", "SESAME"].iter().all(|other| !outcome.reveals(other)), "{value}");
        }
    }

    #[test]
    fn only_a_status_about_credentials_or_a_marked_error_is_a_denial() {
        let error = |message| json!({ "error": { "code": -32000, "message": message } });
        assert!(refused(Some(403), "".into()).is_denied());
        assert!(refused(None, error("no way in")).is_denied());
        assert!(refused(Some(400), error("NO WAY").to_string().into()).is_denied());
        assert!(!refused(None, error("crashed")).is_denied());
        assert!(!refused(Some(400), error("crashed").to_string().into()).is_denied());
        assert!(!refused(Some(502), "gateway error".into()).is_denied());
    }

    #[test]
    fn a_dotted_path_that_leads_nowhere_is_null() {
        let outcome = CallOutcome::of(Ok(json!({ "structuredContent": { "a": [{ "0": "x" }] } })), &[]);
        assert_eq!(outcome.at("$.a.0.0"), "x");
        assert!(["a.1", "a.x", "b.0", "a.0.0.0", "a.-1"].iter().all(|path| outcome.at(path).is_null()));
    }
}
