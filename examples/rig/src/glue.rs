//! All that joins Belay to rig. Give the agent these [`tools`] and no others, and [`Keys`] as its last hook.

use belay::{Call, Outcome, Session, Value, json};
use rig_agent::agent::{AgentHook, DispatchAction, DispatchEvent, HookContext};
use rig_agent::tool::{DynamicTool, ToolExecutionError as Error, ToolOutput};

pub async fn tools(session: &Session) -> Result<Vec<DynamicTool>, Box<dyn std::error::Error>> {
    let offer = |tool: belay::ListedTool| {
        let (session, name, schema) = (session.clone(), tool.model_name.as_str().try_into()?, tool.parameters());
        let call = move |keyed| Box::pin(govern(session.clone(), tool.name.clone(), keyed)) as _;
        Ok(DynamicTool::new(name, tool.summary.unwrap_or_default(), schema, call))
    };
    session.tools().await?.into_iter().map(offer).collect()
}

async fn govern(session: Session, tool: String, keyed: Value) -> Result<ToolOutput, Error> {
    let (key, args): (String, String) = serde_json::from_value(keyed["call"].clone()).map_err(Error::from_error)?;
    let call = Call::new(tool, serde_json::from_str(&args).map_err(Error::from_error)?).idempotency_key(key);
    match session.govern_and_wait(call).await.map_err(Error::from_error)? {
        done @ Outcome::Done(_) => Ok(done.to_json().into()),
        other => Err(Error::other(other.to_string()).with_model_output(other.to_json().into())),
    }
}

/// Names a run, also when it is resumed. Only a hook sees a call's id, so this one sends it along as a key.
pub struct Keys(pub String);

impl AgentHook for Keys {
    async fn on_dispatch(&self, _: &HookContext, event: DispatchEvent<'_>) -> DispatchAction {
        let Some((id, args)) = event.call_id.zip(event.tool_args()) else { return DispatchAction::Proceed };
        DispatchAction::rewrite_tool_args(event.kind, json!({ "call": [format!("{}/{id}", self.0), args] }))
    }
}
