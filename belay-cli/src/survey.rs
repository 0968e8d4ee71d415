//! Starts a server once, to learn its tools and which contracts would govern them.

use std::time::Duration;

use belay::{ContractSet, Limits, Value};
use belay_rmcp_adapter::Pack;
use indicatif::ProgressStyle;

use crate::output::{Out, brief, plain};
use crate::prompt;
use crate::result::{Result, invalid};
use crate::wrapped::Wrapped;

/// A first start through `npx` or `uvx` downloads the server, and ending that midway leaves their cache broken.
const PATIENCE: Duration = Duration::from_secs(600);
const DESCRIPTION_CHARS_MAX: usize = 200;

/// What a server has said about itself.
pub(crate) struct Survey {
    /// The definitions of its tools.
    pub(crate) tools: Vec<Value>,
    /// The pack that fits the server.
    pub(crate) pack: Option<Pack>,
}

impl Wrapped<'_> {
    /// Starts the server, lists its tools and stops it. It waits for `start_timeout_ms` if that is set, and otherwise
    /// for ten minutes, and shows that it does.
    pub(crate) async fn survey(&self, out: &Out) -> Result<Survey> {
        if self.upstream.command.is_none() && self.upstream.url.is_none() {
            return Err(invalid("the wrap file has no MCP server to ask; write the contracts by hand"));
        }
        let mut builder = self.upstream_builder()?;
        if self.upstream.start_timeout_ms.is_none() {
            builder = builder.start_timeout(PATIENCE);
        }
        let busy = out.busy("starting");
        if let Ok(style) = ProgressStyle::with_template("{spinner} {msg} ({elapsed})") {
            busy.set_style(style);
        }
        let name = self.name.unwrap_or("the server");
        busy.set_message(format!("starting {}; a first start may download it, which can take minutes", plain(name)));
        let upstream = builder.connect().await?;
        let tools = upstream.describe().await;
        upstream.close().await;
        let tools = tools?;
        let pack = Pack::all().find(|pack| self.fits(*pack, &tools));
        Ok(Survey { tools, pack })
    }

    /// A pack's undo would be wrong for a server that only shares some names with the official one. So the server must
    /// have every tool of the pack, and folders if the pack takes snapshots.
    fn fits(&self, pack: Pack, tools: &[Value]) -> bool {
        let packs = [pack.name().to_owned()];
        let with_pack = Wrapped { packs: &packs, ..*self };
        let is_offered = |name: &String| tools.iter().any(|tool| tool["name"] == name.as_str());
        tools_of(pack).iter().all(is_offered) && with_pack.check_folders().is_ok()
    }
}

impl Survey {
    /// Returns a contract file for the tools that the pack does not cover, if there are any.
    pub(crate) async fn draft(&self, out: &Out) -> Option<String> {
        let covered = self.pack.map(tools_of).unwrap_or_default();
        let is_covered = |tool: &Value| covered.iter().any(|name| tool["name"] == name.as_str());
        let rest: Vec<_> = self.tools.iter().filter(|tool| !is_covered(tool)).cloned().collect();
        if rest.is_empty() {
            return None;
        }
        Some(draft(rest, out).await)
    }
}

/// Drafts a contract for each tool. A person at a terminal is asked about each one that does not say whether it reads,
/// since every call of it would otherwise wait for an approval.
pub(crate) async fn draft(mut tools: Vec<Value>, out: &Out) -> String {
    if prompt::is_possible(out) {
        for tool in tools.iter_mut().filter(|tool| has_no_hint(tool)) {
            if prompt::confirm(question(tool)).await
                && let Some(tool) = tool.as_object_mut()
            {
                tool.insert("annotations".into(), belay::json!({ "readOnlyHint": true }));
            }
        }
    }
    belay_rmcp_adapter::draft_contracts(&tools)
}

fn has_no_hint(tool: &Value) -> bool {
    let hints = &tool["annotations"];
    !hints["readOnlyHint"].is_boolean() && hints["destructiveHint"] != true
}

fn question(tool: &Value) -> String {
    let name = plain(tool["name"].as_str().unwrap_or_default());
    let description = tool["description"].as_str().and_then(|text| text.trim().lines().next());
    let description = plain(brief(description.unwrap_or("no description"), DESCRIPTION_CHARS_MAX));
    format!("{name}: {description}\n  Does it only read, whatever its arguments? If not, each call waits for a person.")
}

fn tools_of(pack: Pack) -> Vec<String> {
    let contracts = ContractSet::from_sources([pack.source()], &Limits::default()).unwrap_or_default();
    contracts.tools().map(String::from).collect()
}
