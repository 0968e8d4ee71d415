//! Pins what an upstream says about its tools, at first sight.
//!
//! A tool's description is read by the model, and its hints can spare it a contract, so a server
//! that changes them later has changed what was trusted. Such a tool is refused until an operator
//! has seen the difference and accepted it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::difference::{self, Difference};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::json::{self, Sorted};
use crate::base::limits::{Bound, Limits};
use crate::base::principal::Principal;
use crate::base::time::Timestamp;
use crate::machine::{Cx, Draft, Job, Machine, Scan, Slot, Suspend};
use crate::model::outcome::Problem;
use crate::model::tool::ToolInfo;
use crate::session::rules::{Catalog, Changed};

const PREFIX: &str = "pin/";
const BOUND: Bound = Bound { name: "the limit on a tool's metadata", bytes: 2 << 20, depth: 100 };

/// A tool whose metadata is pinned.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PinnedTool {
    /// Whose tool it is.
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
}

impl PinnedTool {
    /// Lists where the offered metadata differs from the pinned, up to twenty places.
    pub fn differences(&self) -> Vec<Difference> {
        let mut differences = Vec::new();
        self.changed_to
            .iter()
            .for_each(|offered| difference::collect("tool", Some(&self.pinned), Some(offered), &mut differences));
        differences
    }
}

/// A pin's record. Metadata is kept as its canonical text.
#[derive(Clone, Debug, Deserialize, Serialize)]
struct Pin {
    upstream: String,
    name: String,
    pinned: String,
    pinned_at: Timestamp,
    accepted_by: Option<String>,
    changed_to: Option<String>,
}

impl Changed {
    /// Looks at the record again, so that accepting a tool needs no restart.
    pub(crate) fn refusal(&self, cx: &Cx<'_>) -> Result<Option<Problem>, Suspend> {
        let pin = cx.record::<Pin>(self.key.clone())?.value;
        let message = "this tool's description, schemas or hints have changed since it was first seen, so it was not called; an operator has to review it";
        Ok(pin.is_none_or(|pin| pin.pinned != self.offered).then(|| Problem::new(Code::ToolChanged, message)))
    }
}

fn key(upstream: &str, tool: &str) -> String {
    Digest::of_parts(&[upstream.as_bytes(), tool.as_bytes()]).under(PREFIX)
}

fn text(tool: &str, metadata: &Value) -> Result<String, Error> {
    let too_large =
        |excess| Error::new(Code::LimitExceeded, format!("the metadata of {tool:?} is {excess}; mend the server"));
    let bytes = json::write_bounded(&Sorted::new(metadata, BOUND.depth), BOUND).map_err(too_large)?;
    Ok(String::from_utf8(bytes).unwrap_or_default())
}

struct Pinning {
    tools: Vec<ToolInfo>,
    scan: Scan<Pin>,
}

impl Machine<Catalog> {
    /// Makes the catalog of these tools, pinning those that ask for it and are new, and marking
    /// those that have changed. Any journal will do.
    pub fn catalog(tools: Vec<ToolInfo>, limits: &Limits) -> Self {
        Self::new(Pinning { tools, scan: Scan::new(PREFIX) }, limits)
    }
}

impl Job for Pinning {
    type Output = Catalog;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Catalog, Suspend> {
        let mut pins =
            if self.tools.iter().any(|tool| tool.pin.is_some()) { self.scan.run(cx)? } else { BTreeMap::new() };
        let (mut catalog, mut draft) = (Catalog::new(&self.tools)?, Draft::default());
        for (name, (upstream, metadata)) in self.tools.iter().filter_map(|tool| Some((&tool.name, tool.pin.as_ref()?)))
        {
            let (key, offered) = (key(upstream, name), text(name, metadata)?);
            let mut slot = pins.remove(&key).unwrap_or_else(|| Slot::absent(key.clone()));
            let pin = match slot.value.take() {
                Some(pin) => {
                    let changed_to = (pin.pinned != offered).then_some(offered);
                    changed_to
                        .iter()
                        .for_each(|offered| catalog.mark(name, Changed { key: key.clone(), offered: offered.clone() }));
                    (pin.changed_to != changed_to).then_some(Pin { changed_to, ..pin })
                }
                None => Some(Pin {
                    upstream: upstream.clone(),
                    name: name.clone(),
                    pinned: offered,
                    pinned_at: cx.now,
                    accepted_by: None,
                    changed_to: None,
                }),
            };
            draft.records.extend(pin.map(|pin| slot.put(&pin, None, cx.entropy)));
        }
        // Whether or not this lands, the next run reads the pins again and finds what is left to write.
        if draft.records.is_empty() { Ok(catalog) } else { Err(Suspend::Commit(draft)) }
    }
}

struct ListingPins(Scan<Pin>);

impl Machine<Vec<PinnedTool>> {
    /// Lists the pinned tools of all upstreams. Any journal will do.
    pub fn pinned_tools(limits: &Limits) -> Self {
        Self::new(ListingPins(Scan::new(PREFIX)), limits)
    }
}

impl Job for ListingPins {
    type Output = Vec<PinnedTool>;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Vec<PinnedTool>, Suspend> {
        let parse =
            |text: &str| json::parse(text.as_bytes()).map_err(|_| Error::integrity("a tool's pin cannot be read"));
        let mut tools = Vec::new();
        for Pin { upstream, name, pinned, pinned_at, accepted_by, changed_to } in
            self.0.run(cx)?.into_values().filter_map(|slot| slot.value)
        {
            tools.push(PinnedTool {
                upstream,
                name,
                pinned: parse(&pinned)?,
                pinned_at,
                accepted_by,
                changed_to: changed_to.as_deref().map(parse).transpose()?,
            });
        }
        tools.sort_by(|a, b| (&a.upstream, &a.name).cmp(&(&b.upstream, &b.name)));
        Ok(tools)
    }
}

struct Accepting {
    seen: PinnedTool,
    by: Principal,
}

impl Machine<()> {
    /// Trusts the metadata that `seen` was changed to, and no later change. Any journal will do.
    pub fn accept_tool(seen: PinnedTool, by: Principal, limits: &Limits) -> Self {
        Self::new(Accepting { seen, by }, limits)
    }
}

impl Job for Accepting {
    type Output = ();

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<(), Suspend> {
        let PinnedTool { upstream, name, changed_to, .. } = &self.seen;
        let Some(seen) = changed_to.as_ref().map(|seen| text(name, seen)).transpose()? else { return Ok(()) };
        let mut slot = cx.record::<Pin>(key(upstream, name))?;
        match slot.value.take() {
            Some(pin) if pin.pinned == seen => Ok(()),
            Some(pin) if pin.changed_to.as_ref() == Some(&seen) => {
                let pin = Pin {
                    pinned: seen,
                    pinned_at: cx.now,
                    accepted_by: Some(self.by.name().into()),
                    changed_to: None,
                    ..pin
                };
                let mut draft = Draft::default();
                draft.records.push(slot.put(&pin, None, cx.entropy));
                Err(Suspend::Commit(draft))
            }
            _ => Err(Error::new(
                Code::ToolChanged,
                format!("{name:?} has changed again; look at the new difference before accepting it"),
            )
            .into()),
        }
    }
}
