//! The tools of `contracts.yaml`, acting on the [`World`].

use std::sync::Arc;

use belay::{CallError, Reply, Request, ToolInfo, Transport, async_trait, json};

use super::hooks::Fate;
use super::orders::Point;
use crate::world::{Effect, World};

pub(super) struct Tools {
    pub(super) world: World,
    pub(super) fate: Arc<Fate>,
}

#[async_trait]
impl Transport for Tools {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        let names = ["find", "remove", "add", "add_reconciled", "add_idempotent", "add_blind", "add_forever"];
        Ok(names.map(|name| ToolInfo::new(name).read_only(name == "find")).into())
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let item = request.args()["item"].as_str().unwrap();
        let effects = self.world.effects(item);
        match request.tool() {
            "find" => return Ok(json!({ "present": matches!(effects.last(), Some(Effect::Added(_))) }).into()),
            "remove" => {
                self.fate.pass(Point::Removing);
                self.world.record(item, &Effect::Removed);
                self.fate.pass(Point::Removed);
            }
            _ if request.args()["unwanted"] == true => return Err(CallError::rejected("nobody wants it")),
            tool => {
                self.fate.pass(Point::Adding);
                let effect = Effect::Added(request.idempotency_key().map(String::from));
                let seen = tool == "add_idempotent" && request.idempotency_key().is_some() && effects.contains(&effect);
                if !seen {
                    self.world.record(item, &effect);
                }
                self.fate.pass(Point::Added);
            }
        }
        Ok(json!({ "item": item }).into())
    }
}
