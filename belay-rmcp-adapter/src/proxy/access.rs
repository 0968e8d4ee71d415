//! Asks the access rules about each resource and prompt that a message names.
//!
//! A request for a forbidden resource or prompt never reaches the server, and gets the same answer whether or not
//! the thing exists. Lists and notifications leave the forbidden ones out.

use belay::Session;
use belay::exact::Json;
use rmcp::ErrorData;

use crate::protocol::{Notification, Object, notification};

/// The access of the agent that a proxy serves.
#[derive(Clone, Copy)]
pub(super) struct Access<'a>(pub(super) &'a Session);

impl Access<'_> {
    pub(super) fn check_request(self, method: &str, params: &Object) -> Result<(), ErrorData> {
        let param = |name: &str| params.get(name).unwrap_or(&Json::Null);
        match method {
            "resources/read" | "resources/subscribe" => self.check_resource(param("uri")),
            "prompts/get" => self.check_prompt(param("name")),
            "completion/complete" if param("ref")["type"] == "ref/prompt" => self.check_prompt(&param("ref")["name"]),
            "completion/complete" if param("ref")["type"] == "ref/resource" => {
                self.check_resource(&param("ref")["uri"])
            }
            "completion/complete" if self.0.owner().limits_access() => {
                Err(ErrorData::invalid_params("`ref` must be of type `ref/prompt` or `ref/resource`", None))
            }
            _ => Ok(()),
        }
    }

    /// Removes what the agent may not know of from the server's answer to a request.
    pub(super) fn filter_answer(self, method: &str, params: &Object, answer: &mut Object) {
        match method {
            "resources/list" => retain(answer.get_mut("resources"), |it| self.may_read(&it["uri"])),
            "resources/templates/list" => {
                retain(answer.get_mut("resourceTemplates"), |it| self.may_read(&it["uriTemplate"]));
            }
            // A resource such as a folder may be answered with others.
            "resources/read" => retain(answer.get_mut("contents"), |it| self.may_read(&it["uri"])),
            "prompts/list" => retain(answer.get_mut("prompts"), |it| self.may_get(&it["name"])),
            "completion/complete" => self.filter_completion(params, answer),
            _ => {}
        }
    }

    pub(super) fn may_subscribe(self, uri: &str) -> bool {
        self.0.owner().may_read_resource(uri)
    }

    pub(super) fn may_receive(self, event: &Notification) -> bool {
        match event.method.as_str() {
            notification::RESOURCE_UPDATED => self.may_read(event.params.get("uri").unwrap_or(&Json::Null)),
            notification::RESOURCES_CHANGED => self.0.owner().may_read_some_resource(),
            notification::PROMPTS_CHANGED => self.0.owner().may_get_some_prompt(),
            _ => true,
        }
    }

    /// Each value that completes a URI template reveals a resource, so only those that the agent may read are kept.
    fn filter_completion(self, params: &Object, answer: &mut Object) {
        let param = |name: &str| params.get(name).unwrap_or(&Json::Null);
        let template = param("ref")["uri"].as_str().filter(|_| self.0.owner().limits_access());
        let (Some(template), Some(Json::Object(completion))) = (template, answer.get_mut("completion")) else {
            return;
        };
        let mut arguments = param("context")["arguments"].as_object().cloned().unwrap_or_default();
        let name = param("argument")["name"].as_str().unwrap_or_default();
        retain(completion.get_mut("values"), |value| {
            arguments.insert(name, value.clone());
            self.0.owner().may_read_resource(&expand(template, &arguments))
        });
        completion.remove("total");
    }

    fn check_resource(self, uri: &Json) -> Result<(), ErrorData> {
        if self.may_read(uri) {
            return Ok(());
        }
        let message = "there is no such resource that this caller may use; ask for an access rule with `resource`";
        Err(ErrorData::resource_not_found(message, None))
    }

    fn check_prompt(self, name: &Json) -> Result<(), ErrorData> {
        if self.may_get(name) {
            return Ok(());
        }
        let message = "there is no such prompt that this caller may use; ask for an access rule with `prompt`";
        Err(ErrorData::invalid_params(message, None))
    }

    /// No rule can judge a URI that is not text, so it passes only where there are no rules.
    fn may_read(self, uri: &Json) -> bool {
        let owner = self.0.owner();
        uri.as_str().map_or(!owner.limits_access(), |uri| owner.may_read_resource(uri))
    }

    fn may_get(self, name: &Json) -> bool {
        let owner = self.0.owner();
        name.as_str().map_or(!owner.limits_access(), |name| owner.may_get_prompt(name))
    }
}

fn retain(list: Option<&mut Json>, keep: impl FnMut(&Json) -> bool) {
    if let Some(Json::Array(entries)) = list {
        entries.retain(keep);
    }
}

/// Fills in the path of an RFC 6570 template. A variable that has no value yet stays as it is written.
fn expand(template: &str, arguments: &Object) -> String {
    let mut uri = String::new();
    let mut rest = template;
    while let Some((before, opened)) = rest.split_once('{')
        && let Some((expression, after)) = opened.split_once('}')
    {
        uri.push_str(before);
        let names = expression.trim_start_matches(['+', '#', '.', '/']);
        let operator = expression.strip_suffix(names).unwrap_or_default().trim_start_matches('+');
        for name in names.split(',') {
            uri.push_str(operator);
            match arguments.get(name.trim_end_matches('*')).and_then(Json::as_str) {
                Some(value) => uri.push_str(value),
                None => uri.extend(["{", name, "}"]),
            }
        }
        rest = after;
    }
    uri + rest
}
