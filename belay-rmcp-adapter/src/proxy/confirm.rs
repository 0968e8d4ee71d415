//! Preview and confirmation in a form that a model can use: one more argument, which the server never sees.
//!
//! The argument is added to the tool's schema in place. Wrapping the schema in another would break its `$ref`s.

use std::collections::BTreeSet;

use belay::exact::Json;
use belay::{Call, Plan, PlanId};
use serde_json::json;

const ARGUMENT: &str = "belay_confirm";

/// How many parts of one schema are given the argument.
const PARTS_MAX: usize = 256;

/// Takes the confirmation out of a call's arguments.
///
/// A value that is not a plan id is ignored. Some models must fill in every argument, and an error here would tell a
/// caller without access that the tool exists.
pub(super) fn take(args: &mut Json) -> Option<PlanId> {
    args.as_object_mut()?.remove(ARGUMENT)?.as_str()?.parse().ok()
}

/// Attaches a plan to a call, with the plan's id as the idempotency key. A confirmation that is sent twice then gets
/// the first one's result, instead of being told to plan again.
pub(super) fn confirmed(call: Call, plan: PlanId) -> Call {
    call.idempotency_key(plan.as_str()).plan(plan)
}

/// Adds a plan, and what to do with it, to the refusal of an unconfirmed call.
pub(super) fn offer(outcome_meta: &mut Json, plan: &Plan) {
    let mut shown = Json::of(plan).unwrap_or_default();
    // The caller already has the arguments, and they may be large.
    if let Some(plan) = shown.as_object_mut() {
        plan.remove("args");
    }
    outcome_meta["plan"] = shown;
    outcome_meta["status"] = "confirmation_required".into();
    outcome_meta["message"] = format!(
        "This call has not run. Check its plan, and to go ahead make the same call again with the argument `{ARGUMENT}` set to \"{}\".",
        plan.id
    )
    .into();
}

/// Tells a caller whose plan was turned down how to get another.
pub(super) fn advise(outcome_meta: &mut Json) {
    outcome_meta["next"] = format!("For a new plan, make the call without `{ARGUMENT}`.").into();
}

/// Adds the argument to a listed tool's input schema, and to each subschema that describes the same object: those
/// under `$ref`, `then`, `else`, `allOf`, `anyOf` and `oneOf`.
pub(super) fn advertise(tool: &mut Json) {
    let description = "Leave this out at first: the call then changes nothing, and answers with a plan. To go ahead, repeat the call with that plan's id here.";
    let Some(schema) = tool.get_mut("inputSchema") else { return };
    let mut pending = vec![String::new()];
    let mut seen = BTreeSet::new();
    while seen.len() < PARTS_MAX
        && let Some(place) = pending.pop()
    {
        let Some(part) = follow_pointer(schema, &place).and_then(Json::as_object_mut) else { continue };
        if !seen.insert(place.clone()) {
            continue;
        }
        if let Some(target) = part.get("$ref").and_then(Json::as_str)
            && let Some(pointer) = target.strip_prefix('#')
        {
            pending.push(pointer.to_owned());
        }
        for key in ["then", "else"] {
            if part.contains_key(key) {
                pending.push(format!("{place}/{key}"));
            }
        }
        for key in ["allOf", "anyOf", "oneOf"] {
            let count = part.get(key).and_then(Json::as_array).map_or(0, Vec::len);
            pending.extend((0..count.min(PARTS_MAX)).map(|at| format!("{place}/{key}/{at}")));
        }

        if let Some(names) = part.get_mut("propertyNames") {
            *names = Json::from_iter([("anyOf", vec![names.take(), json!({ "const": ARGUMENT }).into()])]);
        }
        if let Some(max) = part.get("maxProperties").and_then(Json::as_u64) {
            part.insert("maxProperties", max.saturating_add(1));
        }
        if let Json::Object(properties) = part.get_or_insert("properties", json!({})) {
            properties.insert(ARGUMENT, json!({ "type": "string", "description": description }));
        }
    }
}

/// Returns what a JSON pointer (RFC 6901) leads to.
fn follow_pointer<'a>(root: &'a mut Json, pointer: &str) -> Option<&'a mut Json> {
    let mut tokens = pointer.split('/');
    tokens.next().filter(|before_first| before_first.is_empty())?;
    tokens.try_fold(root, |part, token| match part {
        Json::Array(items) => items.get_mut(token.parse::<usize>().ok()?),
        other => other.get_mut(&token.replace("~1", "/").replace("~0", "~")),
    })
}

#[cfg(test)]
mod tests {
    use belay::{Governor, Outcome, Principal, ToolInfo, Tools, Value};

    use super::*;

    /// Asks Belay's own validator.
    async fn fits(schema: &Value, args: Value) -> bool {
        let info = ToolInfo::new("t").read_only(true).input_schema(schema.clone());
        let tools = Tools::new().tool(info, |_: Value| async { Ok(1) });
        let governor = Governor::builder().transport(tools).build().unwrap();
        let session = governor.start(Principal::new("bot").unwrap()).await.unwrap();
        matches!(session.govern(Call::new("t", args)).await.unwrap(), Outcome::Done(_))
    }

    #[tokio::test]
    async fn a_closed_schema_takes_the_argument_and_keeps_its_references() {
        let closed = json!({ "properties": { "id": { "$ref": "#/$defs/id" } }, "additionalProperties": false });
        let few =
            json!({ "properties": closed["properties"], "maxProperties": 1, "propertyNames": { "enum": ["id"] } });
        let parts = [json!({ "$ref": "#/$defs/closed" }), json!({ "oneOf": [closed, { "required": ["never"] }] })];
        for mut schema in parts.into_iter().chain([few, closed.clone()]) {
            schema["$defs"] = json!({ "id": { "type": "integer" }, "closed": closed });
            assert!(!fits(&schema, json!({ "id": 1, ARGUMENT: "x" })).await, "{schema}");
            let mut tool = Json::from(json!({ "inputSchema": schema }));
            advertise(&mut tool);
            let schema = &tool["inputSchema"].to_value();
            assert!(fits(schema, json!({ "id": 1, ARGUMENT: "x" })).await, "{schema}");
            assert!(fits(schema, json!({ "id": 1 })).await, "{schema}");
            assert!(!fits(schema, json!({ "id": "1" })).await, "{schema}");
            assert!(!fits(schema, json!({ "id": 1, "other": 1 })).await, "{schema}");
        }
    }
}
