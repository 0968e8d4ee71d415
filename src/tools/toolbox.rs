//! Typed tools as a transport, which brings their contracts along.

use std::any::TypeId;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use belay_core::{CallError, Code, ContractSet, Error, Functions, Reply, Request, ToolInfo};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{Context, Data, Mutation, Read, Tools, Undo, json};
use crate::Transport;

/// Typed tools that share the host's state, as a [`Transport`]. The governor takes their contracts from it.
///
/// A mutation brings its capture and its undo along. No agent sees those, unless they are added in their own right.
#[must_use]
pub struct Toolbox<App = ()> {
    app: Arc<App>,
    tools: Tools,
    /// The type of each tool, and whether it is kept from agents.
    added: HashMap<String, (TypeId, bool)>,
    contracts: Vec<Value>,
    functions: Functions,
    /// The first mistake, which is reported when the governor is built.
    mistake: Option<String>,
}

impl<App: Send + Sync + 'static> Toolbox<App> {
    /// Starts with no tools. Each gets `app` from its [`Context`].
    pub fn new(app: App) -> Self {
        Self::sharing(Arc::new(app))
    }

    /// Does what [`Toolbox::new`] does, for state that the host goes on using.
    pub fn sharing(app: Arc<App>) -> Self {
        Self {
            app,
            tools: Tools::new(),
            added: HashMap::new(),
            contracts: Vec::new(),
            functions: Functions::default(),
            mistake: None,
        }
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
    pub(super) fn add<T: Data, R: Serialize, F>(
        mut self,
        info: ToolInfo,
        run: impl Fn(T, Context<App>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<R, CallError>> + Send + 'static,
    {
        match self.added.get(&info.name) {
            Some((kind, _)) if *kind != TypeId::of::<T>() => {
                self.report(format!("two types are tools called `{}`; give one of them another name", info.name));
                return self;
            }
            Some((_, is_internal)) if info.internal || !is_internal => return self,
            Some(_) => self.tools.remove(&info.name),
            None => {}
        }
        self.added.insert(info.name.clone(), (TypeId::of::<T>(), info.internal));
        let app = self.app.clone();
        let tools =
            self.tools.tool_with_request(info, move |call, request| run(call, Context::new(app.clone(), request)));
        Self { tools, ..self }
    }

    pub(super) fn add_contract(&mut self, written: Value, functions: &Functions) {
        self.contracts.push(written);
        self.functions.extend(functions);
    }

    pub(super) fn report(&mut self, mistake: String) {
        self.mistake.get_or_insert(mistake);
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
        self.tools.tools().await
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        self.tools.serve(request)?.await
    }

    fn contracts(&self) -> Result<ContractSet, Error> {
        if let Some(mistake) = &self.mistake {
            return Err(Error::new(Code::ContractInvalid, mistake));
        }
        ContractSet::with_code(self.contracts.iter().cloned(), self.functions.clone())
    }
}

impl<App> fmt::Debug for Toolbox<App> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tools.fmt(f)
    }
}
