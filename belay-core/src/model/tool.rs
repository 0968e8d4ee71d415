//! What passes between the core and a transport.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use crate::base::digest::Digest;
use crate::base::exact::{Json, Twin};
use crate::base::reference;
use crate::model::origin::Origin;

/// What a transport says about one of its tools.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolInfo {
    /// The name that calls and contracts use. `tool@version` offers that version alone, and comes
    /// before `tool`, which offers any.
    pub name: String,
    /// Whether the tool only reads, if the transport knows. A read needs no contract.
    pub read_only: Option<bool>,
    /// What it does, for a model. A contract's `summary` comes first.
    pub description: Option<String>,
    /// A JSON Schema for its arguments, used when the contract has none.
    pub input_schema: Option<Value>,
    /// The tool serves captures and undo only: an agent can neither see nor call it.
    pub internal: bool,
    /// The upstream's name and the metadata to pin. See [`ToolInfo::pinned`].
    pub(crate) pin: Option<(String, Value)>,
    /// The hash of [`ToolInfo::address`].
    pub(crate) address: Option<Digest>,
}

impl ToolInfo {
    /// Describes a tool of which only the name is known.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            read_only: None,
            description: None,
            input_schema: None,
            internal: false,
            pin: None,
            address: None,
        }
    }

    /// Says whether the tool only reads.
    #[must_use]
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only: Some(read_only), ..self }
    }

    /// Says what it does, for a model.
    #[must_use]
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { description: Some(description.into()), ..self }
    }

    /// Gives the schema of its arguments.
    #[must_use]
    pub fn input_schema(self, schema: Value) -> Self {
        Self { input_schema: Some(schema), ..self }
    }

    /// Pins `metadata`, which is all that `upstream` says about the tool, at first sight. If it is
    /// ever different, the tool is refused until an operator accepts the change.
    #[must_use]
    pub fn pinned(self, upstream: impl Into<String>, metadata: Value) -> Self {
        Self { pin: Some((upstream.into(), metadata)), ..self }
    }

    /// Says where its calls go, such as a URL. A plan or an approval holds only while that stays the same.
    /// Only a hash of it is recorded.
    #[must_use]
    pub fn address(self, address: &str) -> Self {
        Self { address: Some(Digest::blake3(address.as_bytes())), ..self }
    }

    /// Keeps the tool from agents.
    #[must_use]
    pub fn internal(self) -> Self {
        Self { internal: true, ..self }
    }
}

/// One call for a transport to make.
#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) tool: Arc<str>,
    pub(crate) version: Option<Arc<str>>,
    pub(crate) args: Arc<Json>,
    /// `args` as a `Value`, made when a transport first asks for that.
    pub(crate) value: OnceLock<Arc<Value>>,
    pub(crate) idempotency_key: Option<Box<str>>,
    pub(crate) attachment: Option<Attachment>,
    pub(crate) undoable: bool,
    pub(crate) is_approved: bool,
    pub(crate) pinned: Option<Arc<Value>>,
    pub(crate) expected: Option<Arc<Vec<Value>>>,
    pub(crate) only_compares: bool,
    pub(crate) origin: Origin,
}

/// Whatever a host passes along with a call, for its own transport.
pub type Attachment = Arc<dyn Any + Send + Sync>;

impl Request {
    /// Makes a request by hand, as the tests of a transport do.
    pub fn new(tool: impl Into<Arc<str>>, args: impl Into<Arc<Value>>) -> Self {
        let value: Arc<Value> = args.into();
        let request = Self::exact(tool, Json::from(&*value));
        Self { value: value.into(), ..request }
    }

    /// Makes a request by hand, from arguments that keep their order and their digits.
    pub fn exact(tool: impl Into<Arc<str>>, args: impl Into<Arc<Json>>) -> Self {
        Self {
            tool: tool.into(),
            version: None,
            args: args.into(),
            value: OnceLock::new(),
            idempotency_key: None,
            attachment: None,
            undoable: false,
            is_approved: false,
            pinned: None,
            expected: None,
            only_compares: false,
            origin: Origin::default(),
        }
    }

    /// Returns the tool's name.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// Returns the exact version that is meant: that of the call's contract, or the one that a
    /// capture or an undo names.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// Finds what serves this call, among things that are kept by [name](ToolInfo::name).
    pub fn route<T>(&self, by_name: impl Fn(&str) -> Option<T>) -> Option<T> {
        route(&self.tool, self.version(), by_name)
    }

    /// Returns the [metadata](ToolInfo::pinned) that the tool had when an agent's call was judged. A transport
    /// that finds the tool changed since should not send the call.
    pub fn pinned(&self) -> Option<&Value> {
        self.pinned.as_deref()
    }

    /// Returns the arguments as the [nearest](Json::to_value) `Value`, with sorted keys and rounded fractions. A
    /// transport that passes them on as JSON should send [`Request::exact_args`].
    pub fn args(&self) -> &Value {
        self.value.get_or_init(|| self.args.to_value().into())
    }

    /// Returns the arguments as policy judged them and the ledger has them.
    pub fn exact_args(&self) -> &Json {
        &self.args
    }

    /// Returns a key to forward to an upstream that deduplicates. It stays the same across the tries of one call, and
    /// changes once that is undone, so that the upstream acts again. Every undo call has one too.
    pub fn idempotency_key(&self) -> Option<&str> {
        self.idempotency_key.as_deref()
    }

    /// Returns what the host attached to the [call](crate::Call::attach) or to the [operation](crate::Machine::attach),
    /// if it has this type.
    pub fn attachment<T: Any>(&self) -> Option<&T> {
        self.attachment.as_ref()?.downcast_ref()
    }

    /// Replaces what [`Request::attachment`] returns.
    #[must_use]
    pub fn attach(self, attachment: impl Any + Send + Sync) -> Self {
        Self { attachment: Some(Arc::new(attachment)), ..self }
    }

    /// Says whether this is a mutation whose undo will be built from its answer. A transport that
    /// is asked to cancel such a call does better to let it finish.
    pub fn is_undoable(&self) -> bool {
        self.undoable
    }

    /// Says whether the call has waited for a person. Its tool may have changed since it was listed, so a transport that
    /// is not told of every change should look again.
    pub fn is_approved(&self) -> bool {
        self.is_approved
    }

    /// Returns the request for another tool, such as the bare name of a [named](crate::named) server's.
    #[must_use]
    pub fn for_tool(self, tool: impl Into<Arc<str>>) -> Self {
        Self { tool: tool.into(), ..self }
    }

    /// For an undo call, returns the snapshots of the step's captures that it may write over. A tool that finds
    /// anything else, apart from its own work, has met someone's later change and should refuse.
    pub fn expected(&self) -> impl Iterator<Item = &Value> {
        self.expected.iter().flat_map(|snapshots| snapshots.iter())
    }

    /// Adds a snapshot to those that [`Request::expected`] returns.
    #[must_use]
    pub fn expecting(mut self, snapshot: Value) -> Self {
        Arc::make_mut(self.expected.get_or_insert_default()).push(snapshot);
        self
    }

    /// Says whether this is a capture that is repeated only to be compared. Nothing will be restored from its
    /// answer, so a digest may stand in for content that is too large to keep.
    pub fn only_compares(&self) -> bool {
        self.only_compares
    }

    /// Makes [`Request::only_compares`] true.
    #[must_use]
    pub fn for_comparison(self) -> Self {
        Self { only_compares: true, ..self }
    }
}

/// Looks for `tool@version`, and then for `tool`, which serves any version.
pub(crate) fn route<T>(tool: &str, version: Option<&str>, by_name: impl Fn(&str) -> Option<T>) -> Option<T> {
    version.and_then(|_| by_name(&reference::key(tool, version))).or_else(|| by_name(tool))
}

/// What a tool returned. `Reply::from(value)` is all that most transports need.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The result, as contracts see it and as the ledger keeps it.
    pub result: Value,
    /// The answer in the transport's own form, if that is more than the result. It is handed back
    /// with the outcome, also when that is replayed.
    pub verbatim: Option<Value>,
    exact_result: Twin,
    exact_verbatim: Twin,
}

impl Reply {
    /// Adds the answer in the transport's own form.
    #[must_use]
    pub fn verbatim(self, verbatim: Value) -> Self {
        Self { verbatim: Some(verbatim), ..self }
    }

    /// Makes a reply that keeps the order and the digits of a result, and of the answer in the transport's own form.
    pub fn exact(result: Json, verbatim: Option<Json>) -> Self {
        let (result, exact_result) = Twin::split(result);
        let (verbatim, exact_verbatim) = verbatim.map(Twin::split).unzip();
        Self { result, verbatim, exact_result, exact_verbatim: exact_verbatim.unwrap_or_default() }
    }

    /// Returns [`Reply::result`] with its order and its digits.
    pub fn exact_result(&self) -> Json {
        self.exact_result.join(&self.result)
    }
}

impl From<Value> for Reply {
    fn from(result: Value) -> Self {
        Self { result, ..Self::default() }
    }
}

/// A [`Reply`] in the form that the core works on.
#[derive(Debug, Default)]
pub(crate) struct ExactReply {
    pub(crate) result: Json,
    pub(crate) verbatim: Option<Json>,
}

impl From<Reply> for ExactReply {
    fn from(Reply { result, verbatim, exact_result, exact_verbatim }: Reply) -> Self {
        Self {
            result: exact_result.into_exact(result),
            verbatim: verbatim.map(|verbatim| exact_verbatim.into_exact(verbatim)),
        }
    }
}

impl From<Json> for ExactReply {
    fn from(result: Json) -> Self {
        Self { result, verbatim: None }
    }
}
