//! What a type implements to be a tool.

use belay_core::{Call, CallError, Code, Error};
use heck::ToSnakeCase as _;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Context, Contract, json};

/// A value that the ledger can keep and give back. Every such type implements this.
pub trait Data: Serialize + DeserializeOwned + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Send + 'static> Data for T {}

/// What a mutation's capture saw before the call.
pub type Before<T, App> = <<T as Mutation<App>>::Capture as Read<App>>::Output;

/// A tool that changes nothing. An agent can call it, and a mutation can have it as its capture.
pub trait Read<App = ()>: Data + JsonSchema {
    /// What it answers. For a thing that may not exist, use an `Option`.
    type Output: Data;

    /// Returns the tool's name, by default that of the type in snake case.
    fn name() -> String {
        Self::schema_name().to_snake_case()
    }

    /// Runs the tool. It must not block its thread, or no deadline can end it.
    fn run(self, cx: &Context<App>) -> impl Future<Output = Result<Self::Output, CallError>> + Send;

    /// Returns the call of this tool with these arguments.
    ///
    /// # Errors
    /// If they cannot be written as JSON.
    fn to_call(&self) -> Result<Call, Error> {
        call(Self::name(), self)
    }
}

/// A tool that changes something, with its contract.
///
/// [`capture`](Self::capture) and [`undo`](Self::undo) only build calls. They may be called more than once, and in another
/// process than the tool runs in, so they must depend on nothing but their arguments.
pub trait Mutation<App = ()>: Data + JsonSchema {
    /// What it answers.
    type Output: Data;
    /// The read that shows what it changes, or `()` for none. Belay makes that before and after the call, and again at a
    /// rewind, to see anyone else's change and to check the undo.
    type Capture: Read<App>;
    /// The tool that takes it back, which may be this one, or [`NoUndo`].
    type Undo: Undo<App>;

    /// Returns the tool's name, by default that of the type in snake case.
    fn name() -> String {
        Self::schema_name().to_snake_case()
    }

    /// Says what a call does, for policy to judge.
    fn contract() -> Contract<Self, App>;

    /// Returns the read of what this call changes.
    fn capture(&self) -> Self::Capture;

    /// Runs the tool. The [kind](CallError) of its error is what the ledger will say about the world. A panic counts as a
    /// lost answer.
    fn run(self, cx: &Context<App>) -> impl Future<Output = Result<Self::Output, CallError>> + Send;

    /// Returns the call that takes this one back, or `None` if this one cannot be. If `Output` is `()`, that is asked before
    /// the call too, and policy then treats a `None` as it does an unmet condition.
    fn undo(&self, before: &Before<Self, App>, output: &Self::Output) -> Option<Self::Undo>;

    /// Returns the call of this tool with these arguments.
    ///
    /// # Errors
    /// If they cannot be written as JSON.
    fn to_call(&self) -> Result<Call, Error> {
        call(Self::name(), self)
    }
}

/// A tool that takes a mutation back. Implement it for one that no agent may call. Every [`Mutation`] is one already.
pub trait Undo<App = ()>: Data + JsonSchema {
    /// Returns the tool's name, by default that of the type in snake case. The ledger keeps it with each step, so a step
    /// can be undone only while a tool of that name takes the arguments that were recorded.
    fn undo_name() -> String {
        Self::schema_name().to_snake_case()
    }

    /// Runs the tool. Its errors mean what those of a mutation do.
    fn apply(self, cx: &Context<App>) -> impl Future<Output = Result<(), CallError>> + Send;
}

impl<App: Send + Sync + 'static, T: Mutation<App>> Undo<App> for T {
    fn undo_name() -> String {
        T::name()
    }

    async fn apply(self, cx: &Context<App>) -> Result<(), CallError> {
        self.run(cx).await.map(drop)
    }
}

/// The capture of a mutation that has none.
impl<App: Send + Sync + 'static> Read<App> for () {
    type Output = ();

    async fn run(self, _: &Context<App>) -> Result<(), CallError> {
        Ok(())
    }
}

/// The undo of a mutation that is irreversible. There is no value of this type.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, Serialize)]
pub enum NoUndo {}

impl<App: Send + Sync + 'static> Mutation<App> for NoUndo {
    type Output = ();
    type Capture = ();
    type Undo = Self;

    fn contract() -> Contract<Self, App> {
        Contract::new()
    }

    fn capture(&self) {}

    async fn run(self, _: &Context<App>) -> Result<(), CallError> {
        match self {}
    }

    fn undo(&self, (): &(), (): &()) -> Option<Self> {
        None
    }
}

fn call(name: String, args: &impl Serialize) -> Result<Call, Error> {
    let unusable = |why| Error::new(Code::InvalidRequest, format!("the arguments of `{name}` are unusable: {why}"));
    let args = json::write_arguments(args).map_err(unusable)?;
    Ok(Call::exact(name, args))
}
