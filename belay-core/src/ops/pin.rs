//! Pins what an upstream says about its tools, at first sight.
//!
//! A tool's description is read by the model, and its hints can spare it a contract, so a server
//! that changes them later has changed what was trusted. Such a tool is refused until an operator
//! has seen the difference and accepted it.

use std::collections::{BTreeMap, BTreeSet};
use std::task::{Poll, ready};

use serde::Serialize;
use serde_json::Value;

use crate::base::difference::{self, Difference};
use crate::model::server::Server;

use crate::base::error::{Code, Error};
use crate::base::json::{self, Sorted};
use crate::base::limits::{Bound, Limits};
use crate::base::principal::Principal;
use crate::base::time::Timestamp;
use crate::machine::{Cx, Draft, Machine, PollResult, Scan, Slot, from_fn};
use crate::model::tool::ToolInfo;
use crate::records::pin::{self, PREFIX, Pin};
use crate::session::rules::{Catalog, ChangedTool};

const BOUND: Bound = Bound { name: "the limit on a tool's metadata", bytes: 2 << 20, depth: 100 };

/// A tool whose metadata is pinned.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PinnedTool {
    /// Whose tool it is, without what may be a credential.
    pub upstream: String,
    /// Its name.
    pub name: String,
    /// The metadata that is trusted.
    pub pinned: Value,
    /// When that was first seen, or accepted.
    pub pinned_at: Timestamp,
    /// Who accepted it, if it replaced earlier metadata.
    pub accepted_by: Option<String>,
    /// What the upstream offered last, if that is something else. The tool is refused meanwhile.
    pub changed_to: Option<Value>,
    #[serde(skip)]
    key: String,
}

impl PinnedTool {
    /// Lists where the offered metadata differs from the pinned, up to twenty places.
    pub fn differences(&self) -> Vec<Difference> {
        let mut differences = Vec::new();
        if let Some(offered) = &self.changed_to {
            difference::collect("tool", Some(&(&self.pinned).into()), Some(&offered.into()), &mut differences);
        }
        differences
    }
}

fn canonical_text(tool: &str, metadata: &Value) -> Result<String, Error> {
    let too_large =
        |excess| Error::new(Code::LimitExceeded, format!("the metadata of {tool:?} is {excess}; mend the server"));
    let bytes = json::write_bounded(&Sorted::new(metadata, BOUND.depth), BOUND).map_err(too_large)?;
    Ok(String::from_utf8(bytes).unwrap_or_default())
}

/// Some servers make a schema's `required` from a set, so that its order changes with each start.
fn is_same_tool(pinned: &str, offered: &str) -> bool {
    let in_order = |text: &str| {
        let mut metadata = json::parse(text.as_bytes()).ok()?;
        sort_required(&mut metadata);
        Some(metadata)
    };
    pinned == offered || in_order(pinned).is_some_and(|pinned| Some(pinned) == in_order(offered))
}

fn sort_required(part: &mut Value) {
    if let Some(Value::Array(names)) = part.get_mut("required") {
        names.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
    }
    match part {
        Value::Array(items) => items.iter_mut().for_each(sort_required),
        Value::Object(members) => members.values_mut().for_each(sort_required),
        _ => {}
    }
}

impl Catalog {
    /// Checks the tools of one server, so that a host can leave them out in place of failing for all.
    ///
    /// # Errors
    /// If two have the same name, or the metadata of one is too large to pin.
    pub fn check_listing<'a>(tools: impl IntoIterator<Item = &'a ToolInfo>) -> Result<(), Error> {
        let mut names = BTreeSet::new();
        for tool in tools {
            if !names.insert(&tool.name) {
                return Err(Self::named_twice(&tool.name));
            }
            if let Some((_, metadata)) = &tool.pin {
                canonical_text(&tool.name, metadata)?;
            }
        }
        Ok(())
    }
}

impl Machine<Catalog> {
    /// Makes the catalog of these tools, pinning those that ask for it and are new, and marking
    /// those that have changed. Any journal will do.
    pub fn catalog(tools: Vec<ToolInfo>, limits: &Limits) -> Self {
        let mut scan = Scan::new(PREFIX);
        Self::new(from_fn(move |cx| pin_tools(cx, &tools, &mut scan)), limits)
    }
}

fn pin_tools(cx: &mut Cx<'_>, tools: &[ToolInfo], scan: &mut Scan<Pin>) -> PollResult<Catalog> {
    let needs_pins = tools.iter().any(|tool| tool.pin.is_some());
    let mut pins = if needs_pins { ready!(scan.run(cx))? } else { BTreeMap::new() };
    let mut catalog = Catalog::new(tools)?;
    let mut changes = Vec::new();
    for ToolInfo { name, pin, .. } in tools {
        let Some((upstream, metadata)) = pin else { continue };
        let key = pin::key(upstream, name);
        let offered = canonical_text(name, metadata)?;
        let upstream = Server::shown(upstream);
        let mut slot = pins.remove(&key).unwrap_or_else(|| Slot::absent(key.clone()));
        let updated = match slot.value.take() {
            Some(pin) => {
                let changed_to = (!is_same_tool(&pin.pinned, &offered)).then_some(offered);
                if let Some(offered) = &changed_to {
                    catalog.mark_changed(name, ChangedTool { key, offered: offered.clone() });
                }
                if pin.changed_to == changed_to && pin.upstream == upstream {
                    continue;
                }
                Pin { upstream, changed_to, ..pin }
            }
            None => Pin {
                upstream,
                name: name.clone(),
                pinned: offered,
                pinned_at: cx.now,
                accepted_by: None,
                changed_to: None,
            },
        };
        changes.push(slot.put(&updated, None, cx.entropy));
    }
    if changes.is_empty() { Poll::Ready(Ok(catalog)) } else { cx.commit_and_rerun(Draft::of_records(changes)) }
}

impl Machine<Vec<PinnedTool>> {
    /// Lists the pinned tools of all upstreams. Any journal will do.
    pub fn pinned_tools(limits: &Limits) -> Self {
        let mut scan = Scan::new(PREFIX);
        Self::new(from_fn(move |cx| list(cx, &mut scan)), limits)
    }
}

fn list(cx: &mut Cx<'_>, scan: &mut Scan<Pin>) -> PollResult<Vec<PinnedTool>> {
    let parse = |text: &str| json::parse(text.as_bytes()).map_err(|_| Error::integrity("a tool's pin cannot be read"));
    let mut tools = Vec::new();
    for (key, slot) in ready!(scan.run(cx))? {
        let Some(pin) = slot.value else { continue };
        tools.push(PinnedTool {
            key,
            upstream: pin.upstream,
            name: pin.name,
            pinned: parse(&pin.pinned)?,
            pinned_at: pin.pinned_at,
            accepted_by: pin.accepted_by,
            changed_to: pin.changed_to.as_deref().map(parse).transpose()?,
        });
    }
    tools.sort_by(|a, b| (&a.upstream, &a.name).cmp(&(&b.upstream, &b.name)));
    Poll::Ready(Ok(tools))
}

impl Machine<()> {
    /// Trusts the metadata that `seen` was changed to, and no later change. Any journal will do.
    pub fn accept_tool(seen: PinnedTool, by: Principal, limits: &Limits) -> Self {
        Self::new(from_fn(move |cx| accept(cx, &seen, &by)), limits)
    }
}

fn accept(cx: &mut Cx<'_>, seen: &PinnedTool, by: &Principal) -> PollResult<()> {
    let PinnedTool { key, name, changed_to, .. } = seen;
    let Some(changed_to) = changed_to else { return Poll::Ready(Ok(())) };
    let seen = canonical_text(name, changed_to)?;
    let mut slot = ready!(cx.record::<Pin>(key.clone()))?;
    match slot.value.take() {
        Some(pin) if pin.pinned == seen => Poll::Ready(Ok(())),
        Some(pin) if pin.changed_to.as_ref() == Some(&seen) => {
            let accepted_by = Some(by.name().into());
            let pin = Pin { pinned: seen, pinned_at: cx.now, accepted_by, changed_to: None, ..pin };
            let change = slot.put(&pin, None, cx.entropy);
            cx.commit_and_rerun(Draft::of_records([change]))
        }
        _ => {
            let message = format!("{name:?} has changed again; look at the new difference before accepting it");
            Poll::Ready(Err(Error::new(Code::ToolChanged, message)))
        }
    }
}
