//! Preview and confirmation in a form that a model can use: one more argument, which the server never sees.
//!
//! The argument is added to the tool's schema where it stands. Nesting the schema would break its references.

use std::collections::BTreeSet;

use belay::{Call, Plan, PlanId};
use serde_json::{Value, json};

const ARGUMENT: &str = "belay_confirm";

/// How many parts of one schema are given the argument.
const PARTS_MAX: usize = 256;

/// Takes the confirmation out of a call's arguments. What is no id counts as none, since some models must fill in
/// every argument, and an error of its own would tell a caller without access that the tool is there.
pub(super) fn take(args: &mut Value) -> Option<PlanId> {
    args.as_object_mut()?.remove(ARGUMENT)?.as_str()?.parse().ok()
}

/// The id is the key too, unless there is another. A confirmation that is sent twice is then told the first one's
/// result, and not to plan again.
pub(super) fn confirmed(call: Call, plan: PlanId) -> Call {
    call.idempotency_key(plan.as_str()).plan(plan)
}

/// Adds a plan, and what to do with it, to the refusal of an unconfirmed call.
pub(super) fn offer(facts: &mut Value, plan: &Plan) {
    let mut shown = json!(plan);
    // The caller has them, and they may be large.
    shown.as_object_mut().map(|plan| plan.remove("args"));
    facts["plan"] = shown;
    facts["status"] = "confirmation_required".into();
    facts["message"] = format!(
        "This call has not run. Check its plan, and to go ahead make the same call again with the argument `{ARGUMENT}` set to \"{}\".",
        plan.id
    )
    .into();
}

/// Tells a caller whose plan was turned down how to get another.
pub(super) fn advise(facts: &mut Value) {
    facts["next"] = format!("For a new plan, make the call without `{ARGUMENT}`.").into();
}

/// Adds the argument to a listed tool: to its schema, and to each part of that which applies to the arguments whole.
pub(super) fn advertise(tool: &mut Value) {
    let description = "Leave this out at first: the call then changes nothing, and answers with a plan. To go ahead, repeat the call with that plan's id here.";
    let Some(schema) = tool.get_mut("inputSchema") else { return };
    let (mut pending, mut seen) = (vec![String::new()], BTreeSet::new());
    while let Some(place) = pending.pop().filter(|_| seen.len() < PARTS_MAX) {
        let part = schema.pointer_mut(&place).and_then(Value::as_object_mut);
        let Some(part) = part.filter(|_| seen.insert(place.clone())) else { continue };
        pending.extend(part.get("$ref").and_then(|target| Some(target.as_str()?.strip_prefix('#')?.to_owned())));
        pending
            .extend(["then", "else"].iter().filter(|key| part.contains_key(**key)).map(|key| format!("{place}/{key}")));
        for key in ["allOf", "anyOf", "oneOf"] {
            let count = part.get(key).and_then(Value::as_array).map_or(0, Vec::len);
            pending.extend((0..count.min(PARTS_MAX)).map(|at| format!("{place}/{key}/{at}")));
        }
        if let Some(names) = part.get_mut("propertyNames") {
            *names = json!({ "anyOf": [names.take(), { "const": ARGUMENT }] });
        }
        if let Some(max) = part.get("maxProperties").and_then(Value::as_u64) {
            part.insert("maxProperties".into(), max.saturating_add(1).into());
        }
        if let Value::Object(properties) = part.entry("properties").or_insert_with(|| json!({})) {
            properties.insert(ARGUMENT.into(), json!({ "type": "string", "description": description }));
        }
    }
}

#[cfg(test)]
mod tests {
    use belay::{Governor, Outcome, Principal, ToolInfo, Tools};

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
            let mut tool = json!({ "inputSchema": schema });
            advertise(&mut tool);
            let schema = &tool["inputSchema"];
            assert!(fits(schema, json!({ "id": 1, ARGUMENT: "x" })).await, "{schema}");
            assert!(fits(schema, json!({ "id": 1 })).await, "{schema}");
            assert!(!fits(schema, json!({ "id": "1" })).await, "{schema}");
            assert!(!fits(schema, json!({ "id": 1, "other": 1 })).await, "{schema}");
        }
    }
}
