//! The tools that the fixtures' sessions called. Every fixture depends on what they do, so only add to them.

use std::sync::{Arc, Mutex};

use belay::{Call, CallError, Reply, Request, ToolInfo, Transport, Value, async_trait, json};
use tokio::sync::Notify;

/// A charge for this order takes effect and is never answered.
pub(crate) const HUNG_ORDER: &str = "o-hung";
pub(crate) const OLD_SECRET: &str = "correct horse battery staple";

pub(crate) struct World {
    state: Mutex<Value>,
    mutations: Mutex<Vec<String>>,
    pub(crate) hung: Notify,
}

/// The entries before any session. The banner is too large to stay inside an event.
pub(crate) fn first_entries() -> Value {
    let theme =
        json!({ "zoom": 1.25, "name": "caf\u{e9} \u{1f9d7}\n\"\\\0", "ids": [u64::MAX, -1, 1e-17], "dark": null });
    json!({ "theme": theme, "banner": "ab".repeat(4_200), "password": OLD_SECRET, "motto": "onward", "title": "draft" })
}

pub(crate) fn set(key: &str, value: impl Into<Value>) -> Call {
    Call::new("set", json!({ "value": value.into(), "key": key }))
}

pub(crate) fn charge(order: &str, euros: u64) -> Call {
    Call::new("charge", json!({ "order": order, "euros": euros }))
}

pub(crate) fn mail(to: &str) -> Call {
    Call::new("mail", json!({ "to": to, "subject": "Your order" }))
}

impl World {
    pub(crate) fn new(state: Value) -> Arc<Self> {
        Arc::new(Self { state: state.into(), mutations: Mutex::default(), hung: Notify::new() })
    }

    pub(crate) fn state(&self) -> Value {
        self.state.lock().unwrap().clone()
    }

    /// Returns the mutations that came since it was last asked, each as its tool and what it was done to.
    pub(crate) fn take_mutations(&self) -> Vec<String> {
        std::mem::take(&mut self.mutations.lock().unwrap())
    }

    fn apply(&self, tool: &str, args: &Value) -> Value {
        let mut state = self.state.lock().unwrap();
        let name = ["key", "order", "id", "to"].iter().find_map(|key| args[key].as_str()).unwrap();
        match tool {
            "get" => return json!({ "value": state["entries"][name] }),
            "find_charge" => return json!({ "id": state["charges"].get(name).map(|_| name) }),
            "set" | "set_secret" => state["entries"][name] = args["value"].clone(),
            "charge" => state["charges"][name] = args["euros"].clone(),
            "refund" => drop(state["charges"].as_object_mut().unwrap().remove(name).unwrap()),
            "mail" => state["mails"].as_array_mut().unwrap().push(name.into()),
            _ => panic!("there is no tool {tool}"),
        }
        self.mutations.lock().unwrap().push(format!("{tool} {name}"));
        json!({ "id": name })
    }
}

#[async_trait]
impl Transport for World {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        let get = ToolInfo::new("get").read_only(true).pinned("shop", json!({ "title": "Get", "hints": ["read"] }));
        let mutations = ["set", "set_secret", "charge", "refund", "mail"].map(ToolInfo::new);
        Ok([get, ToolInfo::new("find_charge").read_only(true)].into_iter().chain(mutations).collect())
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let result = self.apply(request.tool(), request.args());
        if request.tool() == "charge" && request.args()["order"] == HUNG_ORDER {
            self.hung.notify_one();
            std::future::pending::<()>().await;
        }
        Ok(result.into())
    }
}
