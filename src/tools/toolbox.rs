//! Typed tools as a transport, which brings their contracts along.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use belay_core::{CallError, Code, ContractSet, Error, Functions, Reply, Request, ToolInfo};
use futures_util::FutureExt as _;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::closures::{Running, no_such_tool};
use super::{Context, Data, Mutation, Read, Undo, json};
use crate::Transport;
use crate::permit::to_reply;

const NO_STATE: &str = "the toolbox has no state for its tools; give it some with `Toolbox::with_state`";

/// Typed tools that share the host's state, as a [`Transport`]. The governor takes their contracts from it.
///
/// A mutation brings its capture and its undo along. No agent sees those, unless they are added in their own right.
///
/// The default toolbox has no tools and no state. A [test of policy](crate::testing::Judge::tools) needs no state, so a
/// host whose state is a database lists its tools on that, and adds the state [last](Toolbox::with_state).
#[must_use]
pub struct Toolbox<App = ()> {
    app: Option<Arc<App>>,
    tools: BTreeMap<String, Tool<App>>,
    contracts: Vec<Value>,
    functions: Functions,
    /// The first mistake, which is reported when the governor is built.
    mistake: Option<String>,
}

struct Tool<App> {
    info: ToolInfo,
    /// The type of its arguments.
    kind: TypeId,
    start: Start<App>,
}

type Start<App> = Box<dyn Fn(Context<App>) -> Result<Running, CallError> + Send + Sync>;

impl<App: Send + Sync + 'static> Toolbox<App> {
    /// Starts with no tools. Each gets `app` from its [`Context`].
    pub fn new(app: App) -> Self {
        Self::default().with_state(app)
    }

    /// Sets the state that each tool gets from its [`Context`]. It may be in an `Arc` that the host goes on using.
    pub fn with_state(self, app: impl Into<Arc<App>>) -> Self {
        Self { app: Some(app.into()), ..self }
    }

    /// Offers a read to agents.
    pub fn read<T: Read<App>>(self) -> Self {
        self.add_read::<T>(describe::<T>(T::name()))
    }

    /// Offers a mutation to agents, under its contract.
    pub fn mutation<T: Mutation<App>>(self) -> Self {
        let info = describe::<T>(T::name()).read_only(false);
        T::contract().add_to(self.add(info, |call: T, cx| async move { call.run(&cx).await }))
    }

    /// Adds an undo that no mutation names any more, for the steps in the ledger that still do.
    pub fn internal_undo<T: Undo<App>>(self) -> Self {
        let info = describe::<T>(T::undo_name()).read_only(false).internal();
        self.add(info, |call: T, cx| async move { call.apply(&cx).await })
    }

    /// Adds a capture that no mutation names any more, for the steps in the ledger that still do.
    pub fn internal_read<T: Read<App>>(self) -> Self {
        self.add_read::<T>(describe::<T>(T::name()).internal())
    }

    fn add_read<T: Read<App>>(self, info: ToolInfo) -> Self {
        self.add(info.read_only(true), |call: T, cx| async move { call.run(&cx).await })
    }

    /// Adds a tool, unless it is there already. One that agents may call replaces the same one kept from them.
    pub(super) fn add<T: Data, R: Serialize + 'static, F>(
        mut self,
        info: ToolInfo,
        run: impl Fn(T, Context<App>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<R, CallError>> + Send + 'static,
    {
        let kind = TypeId::of::<T>();
        if let Some(mistake) = self.mistake_in(&info, kind) {
            self.report(mistake);
            return self;
        }
        if self.tools.get(&info.name).is_some_and(|added| info.internal || !added.info.internal) {
            return self;
        }
        let start = move |cx: Context<App>| {
            let call = json::read_arguments(cx.exact_args()).map_err(CallError::rejected)?;
            Ok(run(call, cx).map(to_reply).boxed())
        };
        self.tools.insert(info.name.clone(), Tool { info, kind, start: Box::new(start) });
        self
    }

    fn mistake_in(&self, info: &ToolInfo, kind: TypeId) -> Option<String> {
        let name = &info.name;
        // Otherwise the undo of a call would be found unusable only once that call had been made.
        if !info.input_schema.as_ref().is_none_or(json::allows_only_objects) {
            return Some(format!("the arguments of `{name}` are no JSON object; make it a struct with named fields"));
        }
        let added = self.tools.get(name)?;
        if added.kind != kind {
            return Some(format!("two types are tools called `{name}`; give one of them another name"));
        }
        let is_both = added.info.read_only != info.read_only;
        is_both.then(|| format!("`{name}` is both a read and a mutation; give one of them another name"))
    }

    pub(super) fn add_contract(&mut self, written: Value, functions: &Functions) {
        self.contracts.push(written);
        self.functions.extend(functions);
    }

    pub(super) fn report(&mut self, mistake: String) {
        self.mistake.get_or_insert(mistake);
    }
}

impl<App> Toolbox<App> {
    pub(crate) fn listed(&self) -> Vec<ToolInfo> {
        self.tools.values().map(|tool| tool.info.clone()).collect()
    }

    pub(crate) fn contract_set(&self) -> Result<ContractSet, Error> {
        if let Some(mistake) = &self.mistake {
            return Err(Error::new(Code::ContractInvalid, mistake));
        }
        ContractSet::with_code(self.contracts.iter().cloned(), self.functions.clone())
    }
}

fn describe<T: JsonSchema>(name: String) -> ToolInfo {
    let (description, schema) = json::describe::<T>();
    let mut info = ToolInfo::new(name).input_schema(schema);
    info.description = description;
    info
}

#[async_trait]
impl<App: Send + Sync + 'static> Transport for Toolbox<App> {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        Ok(self.listed())
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let tool = request.route(|name| self.tools.get(name)).ok_or_else(|| no_such_tool(request))?;
        let app = self.app.clone().ok_or_else(|| CallError::not_sent(NO_STATE))?;
        (tool.start)(Context::new(app, request.clone()))?.await
    }

    fn contracts(&self) -> Result<ContractSet, Error> {
        if self.app.is_none() {
            return Err(Error::new(Code::InvalidRequest, NO_STATE));
        }
        self.contract_set()
    }
}

impl<App> Default for Toolbox<App> {
    fn default() -> Self {
        Self {
            app: None,
            tools: BTreeMap::new(),
            contracts: Vec::new(),
            functions: Functions::default(),
            mistake: None,
        }
    }
}

impl<App> fmt::Debug for Toolbox<App> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.tools.keys()).finish()
    }
}
