//! Writes the contract of a typed mutation.
//!
//! It is an ordinary contract, which any process can read. Where YAML would have an expression, it calls a function that
//! is registered under the tool's name.

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use belay_core::exact::Json;
use belay_core::{CallError, Functions, ToolInfo};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Before, Context, Mutation, NoUndo, Read, Toolbox, Undo, json as convert};

/// The name of a typed mutation's capture, so that policy sees its snapshot as `$state.before`.
const BEFORE: &str = "before";

type Registration<App> = Box<dyn FnOnce(Toolbox<App>) -> Toolbox<App>>;

/// What a [`Mutation`] does, and how it behaves. It gives what a contract in YAML would, and meets the same checks.
///
/// The kinds and resources of its effects are fixed, so that a rule of the policy which matches none is still found. Each
/// size is [computed](Computed) for each call.
#[must_use]
pub struct Contract<T, App = ()> {
    /// The members of the contract that are settled, as it is written.
    members: Map<String, Value>,
    effects: Vec<Value>,
    /// The members that all its captures share.
    capture_options: Map<String, Value>,
    created: Option<Value>,
    key_field: Option<&'static str>,
    functions: Functions,
    /// Each adds a tool that the contract calls.
    registrations: Vec<Registration<App>>,
    tool: PhantomData<fn(T)>,
}

/// A size or a currency of an effect: a constant, `|call: &Self| ...`, or `|call: &Self, before: &Before| ...`.
///
/// A closure may give a number, a decimal as text, or for a count a list. The ledger keeps the size in the clear, so do
/// not compute it from a secret. `How` only tells the three apart.
pub trait Computed<T, App, How> {
    /// Returns the contract's text for it, and registers under `name` any function that this calls.
    #[doc(hidden)]
    fn write(self, name: &str, functions: &mut Functions) -> Value;
}

impl<T, App> Computed<T, App, ()> for u64 {
    fn write(self, _: &str, _: &mut Functions) -> Value {
        self.into()
    }
}

impl<T, App> Computed<T, App, ()> for &'static str {
    fn write(self, _: &str, _: &mut Functions) -> Value {
        self.into()
    }
}

impl<T: Mutation<App>, App, F, V: Serialize> Computed<T, App, (V,)> for F
where
    F: Fn(&T) -> V + Send + Sync + 'static,
{
    fn write(self, name: &str, functions: &mut Functions) -> Value {
        code(functions, name, Inputs::default(), move |inputs| convert::write(&self(&inputs.call()?)))
    }
}

impl<T: Mutation<App>, App, F, V: Serialize> Computed<T, App, (V, V)> for F
where
    F: Fn(&T, &Before<T, App>) -> V + Send + Sync + 'static,
{
    fn write(self, name: &str, functions: &mut Functions) -> Value {
        let reads = Inputs { before: has_capture::<T, App>(), output: false };
        code(functions, name, reads, move |inputs| convert::write(&self(&inputs.call()?, &inputs.before()?)))
    }
}

/// Turns hundredths into the amount that policy compares, such as 1999 into 19.99.
pub fn cents(cents: u64) -> String {
    format!("{}.{:02}", cents / 100, cents % 100)
}

impl<T: Mutation<App>, App: Send + Sync + 'static> Contract<T, App> {
    /// Starts with no effects. The default policy pauses such a call, since its size is unknown.
    pub fn new() -> Self {
        Self {
            members: Map::new(),
            effects: Vec::new(),
            capture_options: Map::new(),
            created: None,
            key_field: None,
            functions: Functions::default(),
            registrations: Vec::new(),
            tool: PhantomData,
        }
    }

    /// It makes this many of `resource`, such as `crm.note`.
    pub fn creates<How>(self, resource: &str, count: impl Computed<T, App, How>) -> Self {
        self.effect("create", resource, "count", count)
    }

    /// It changes this many of `resource`.
    pub fn updates<How>(self, resource: &str, count: impl Computed<T, App, How>) -> Self {
        self.effect("update", resource, "count", count)
    }

    /// It removes this many of `resource`.
    pub fn deletes<How>(self, resource: &str, count: impl Computed<T, App, How>) -> Self {
        self.effect("delete", resource, "count", count)
    }

    /// It runs this many of `resource`.
    pub fn executes<How>(self, resource: &str, count: impl Computed<T, App, How>) -> Self {
        self.effect("execute", resource, "count", count)
    }

    /// It sends a message to this many people.
    pub fn sends<How>(self, resource: &str, recipients: impl Computed<T, App, How>) -> Self {
        self.effect("send", resource, "recipients", recipients)
    }

    /// It moves money. The amount is in whole units of the currency, as in the policy: see [`cents`].
    pub fn spends<How, CurrencyHow>(
        mut self,
        resource: &str,
        amount: impl Computed<T, App, How>,
        currency: impl Computed<T, App, CurrencyHow>,
    ) -> Self {
        let value = amount.write(&self.effect_function("amount"), &mut self.functions);
        let currency = currency.write(&self.effect_function("currency"), &mut self.functions);
        self.effects
            .push(json!({ "type": "spend", "resource": resource, "amount": { "value": value, "currency": currency } }));
        self
    }

    /// Names the read of what a call has made, which only its output can name. A rewind then sees anyone's later change
    /// to that as a conflict, and counts the undo as verified if the read gives `None` afterwards.
    pub fn created<R: Read<App>>(mut self, read: impl Fn(&T, &T::Output) -> R + Send + Sync + 'static) -> Self {
        let name = format!("{}.created.{}", T::name(), R::name());
        let args = code(&mut self.functions, &name, Inputs { before: false, output: true }, move |inputs| {
            convert::write_arguments(&read(&inputs.call()?, &inputs.output()?))
        });
        self.created = Some(json!({ "as": "created", "tool": R::name(), "args": args }));
        self.registrations.push(Box::new(Toolbox::internal_read::<R>));
        self
    }

    /// Says how to find out whether a call with a lost answer took effect: `find` gives its output if so, and `None` if
    /// not. It must change nothing. To tell the call from others like it, store its [key](crate::Request::call_key) with
    /// what it writes, and look that up.
    pub fn reconcile<F>(mut self, find: impl Fn(T, Context<App>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<T::Output>, CallError>> + Send + 'static,
    {
        let name = format!("{}.reconcile", T::name());
        let rule =
            json!({ "tool": name, "args": "$args", "applied_if": "$result.applied", "result": "$result.output" });
        let tool = move |call, cx| {
            let finding = find(call, cx);
            async move { finding.await.map(|output| Finding { applied: output.is_some(), output }) }
        };
        let info = ToolInfo::new(name).read_only(true).internal();
        self.registrations.push(Box::new(move |toolbox| toolbox.add::<T, _, _>(info, tool)));
        self.with("reconcile", rule)
    }

    /// The tool itself tolerates a repeat, so a call whose answer was lost is sent again.
    pub fn idempotent(self) -> Self {
        self.with("idempotent", true.into())
    }

    /// A repeat with the same value in this field gets the recorded result.
    pub fn idempotency_key(self, field: &'static str) -> Self {
        Self { key_field: Some(field), ..self }.with("idempotency_key", format!("$args.{field}").into())
    }

    /// Sets how long a call has, with its capture.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with("timeout_ms", u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX).into())
    }

    /// Leaves fields that change by themselves, such as `updated_at`, out of every comparison of its snapshots.
    pub fn ignoring<'a>(mut self, fields: impl IntoIterator<Item = &'a str>) -> Self {
        self.capture_options.insert("ignore".into(), fields.into_iter().collect());
        self
    }

    /// The same capture shows another thing in each scope, as it does if each tenant numbers its own customers. Without
    /// this, two scopes' calls on the same id at the same time are conflicts for a rewind.
    pub fn per_scope(mut self) -> Self {
        self.capture_options.insert("per_scope".into(), true.into());
        self
    }

    /// Sets any other member of a contract as YAML would have it, such as `retry`, `confirm` or `redact`.
    pub fn with(mut self, member: &str, value: Value) -> Self {
        self.members.insert(member.into(), value);
        self
    }

    fn effect<How>(mut self, kind: &str, resource: &str, measure: &str, size: impl Computed<T, App, How>) -> Self {
        let size = size.write(&self.effect_function(measure), &mut self.functions);
        self.effects.push(json!({ "type": kind, "resource": resource, measure: size }));
        self
    }

    fn effect_function(&self, measure: &str) -> String {
        format!("{}.effects.{}.{measure}", T::name(), self.effects.len())
    }

    /// Adds the contract to a toolbox, with the tools that it calls.
    pub(super) fn add_to(mut self, mut toolbox: Toolbox<App>) -> Toolbox<App> {
        let (summary, schema) = convert::describe::<T>();
        if let Some(field) = self.key_field.filter(|field| schema["properties"].get(field).is_none()) {
            toolbox.report(format!(
                "`{}` has no field `{field}` to be its idempotency key; name one that it has",
                T::name()
            ));
        }
        let mut written = json!({ "belay_contract": "0.2", "tool": T::name(), "code": true, "input_schema": schema });
        if let Some(summary) = summary {
            written["summary"] = summary.into();
        }
        written["reversibility"] = "irreversible".into();
        let mut captures: Vec<_> = self.capture().into_iter().chain(self.created.take()).collect();
        for capture in captures.iter_mut().filter_map(Value::as_object_mut) {
            capture.extend(self.capture_options.clone());
        }
        if !captures.is_empty() {
            written["capture"] = captures.into();
        }
        if let Some(undo) = self.undo() {
            written["reversibility"] = "reversible".into();
            written["undo"] = undo;
        }
        written["effects"] = self.effects.into();
        for (member, value) in self.members {
            written[member] = value;
        }
        toolbox.add_contract(written, &self.functions);
        self.registrations.into_iter().fold(toolbox, |toolbox, register| register(toolbox))
    }

    fn capture(&mut self) -> Option<Value> {
        if !has_capture::<T, App>() {
            return None;
        }
        let tool = <T::Capture as Read<App>>::name();
        let name = format!("{}.capture.{tool}", T::name());
        let args = code(&mut self.functions, &name, Inputs::default(), |inputs| {
            convert::write_arguments(&inputs.call::<T>()?.capture())
        });
        self.registrations.push(Box::new(Toolbox::internal_read::<T::Capture>));
        Some(json!({ "as": BEFORE, "tool": tool, "args": args }))
    }

    fn undo(&mut self) -> Option<Value> {
        if TypeId::of::<T::Undo>() == TypeId::of::<NoUndo>() {
            return None;
        }
        let tool = <T::Undo as Undo<App>>::undo_name();
        let name = format!("{}.undo.{tool}", T::name());
        let reads = Inputs { before: has_capture::<T, App>(), output: TypeId::of::<T::Output>() != TypeId::of::<()>() };
        let args = code(&mut self.functions, &name, reads, |inputs| {
            let undo = inputs.call::<T>()?.undo(&inputs.before()?, &inputs.output()?);
            convert::write_arguments(&undo.ok_or("the tool gives none for this call")?)
        });
        self.registrations.push(Box::new(Toolbox::internal_undo::<T::Undo>));
        Some(json!({ "tool": tool, "args": args }))
    }
}

impl<T: Mutation<App>, App: Send + Sync + 'static> Default for Contract<T, App> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, App> fmt::Debug for Contract<T, App> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Contract").field("effects", &self.effects).finish_non_exhaustive()
    }
}

/// What a `reconcile` read answers.
#[derive(Serialize)]
struct Finding<Output> {
    applied: bool,
    output: Option<Output>,
}

fn has_capture<T: Mutation<App>, App>() -> bool {
    TypeId::of::<T::Capture>() != TypeId::of::<()>()
}

/// What a function reads besides the call's arguments. Belay tells from that when it can be called.
#[derive(Clone, Copy, Default)]
struct Inputs {
    before: bool,
    output: bool,
}

/// The values that a function is called with. One that it does not read is null, from which `()` is read.
struct Given<'a> {
    args: &'a Json,
    before: &'a Json,
    output: &'a Json,
}

impl Given<'_> {
    fn call<T: super::Data>(&self) -> Result<T, String> {
        convert::read_arguments(self.args)
    }

    fn before<B: super::Data>(&self) -> Result<B, String> {
        convert::read_answer(self.before)
    }

    fn output<O: super::Data>(&self) -> Result<O, String> {
        convert::read_answer(self.output)
    }
}

/// Registers a function, and returns the expression that calls it.
fn code(
    functions: &mut Functions,
    name: &str,
    reads: Inputs,
    function: impl Fn(&Given<'_>) -> Result<Json, String> + Send + Sync + 'static,
) -> Value {
    functions.insert(name, move |values| {
        let mut values = values.iter().copied();
        let mut next_if = |is_read: bool| if is_read { values.next() } else { None }.unwrap_or(&Json::Null);
        let given = Given { args: next_if(true), before: next_if(reads.before), output: next_if(reads.output) };
        // The step has to be recorded whatever the host's code does.
        catch_unwind(AssertUnwindSafe(|| function(&given))).unwrap_or_else(|_| Err("the tool's code panicked".into()))
    });
    let before = if reads.before { format!(", $state.{BEFORE}") } else { String::new() };
    let output = if reads.output { ", $result" } else { "" };
    format!("$(code({name:?}, $args{before}{output}))").into()
}
