//! Puts into words what has happened to a session between its calls: rewinds, redos, mended undos and new rules.

use belay::store::EventView;
use belay::{SessionId, Store, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::result::{Result, invalid};

const LINES_PER_PAGE: usize = 256;
/// How many steps or tools one line names.
const NAMED_MAX: usize = 10;

/// One thing that an operator or the host has done to a session.
#[derive(Serialize)]
pub(crate) struct Act {
    pub(crate) at: Timestamp,
    /// The session's latest step at that time, or 0 if it had none.
    pub(crate) after_step: u64,
    /// The type of the event that it starts with.
    pub(crate) event: String,
    pub(crate) text: String,
}

/// Lists a session's acts, oldest first.
pub(crate) async fn read(store: &impl Store, session: &SessionId) -> Result<Vec<Act>> {
    let mut view = EventView::new(session.clone());
    let mut history = History::default();
    loop {
        let page = store.events(session, view.stored_head().count, LINES_PER_PAGE).await?;
        if page.events.is_empty() {
            return Ok(history.acts);
        }
        for line in &page.events {
            for event in view.expand(line)? {
                history.add(&event)?;
            }
        }
    }
}

#[derive(Deserialize)]
struct Header {
    at: Timestamp,
    step_seq: Option<u64>,
    #[serde(rename = "type")]
    name: String,
}

/// The members that are shown, of all the events that are.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Payload {
    by: Option<String>,
    changed: Vec<String>,
    force: bool,
    #[serde(alias = "fully_redone")]
    fully_rewound: bool,
    only: Vec<u64>,
    /// The first and the last step of each run.
    steps: Vec<(u64, u64)>,
    temporary: bool,
    to_step: Option<u64>,
    unchecked: Option<String>,
}

#[derive(Default)]
struct History {
    acts: Vec<Act>,
    last_step: u64,
    has_contracts: bool,
    /// Whether the fence that the next rewind or redo has set is temporary. That commit has the fence first.
    new_fence: Option<bool>,
    /// The rewind or redo that has not ended: its place in `acts`, and its text without the end.
    open: Option<(usize, String)>,
    /// The event before this one has ended a rewind or a redo at this time.
    ended_at: Option<Timestamp>,
}

impl History {
    fn add(&mut self, event: &[u8]) -> Result<()> {
        let Header { at, step_seq, name } = parse(event)?;
        let step = step_seq.unwrap_or_default();
        self.last_step = self.last_step.max(step);
        let follows_an_end = self.ended_at.take() == Some(at);
        let text = match name.as_str() {
            "session_fenced" => {
                self.new_fence = Some(payload(event)?.temporary);
                return Ok(());
            }
            "rewind_requested" => self.begin("rewind", &payload(event)?),
            "redo_requested" => self.begin("redo", &payload(event)?),
            "rewind_completed" | "redo_completed" => {
                self.end(payload(event)?.fully_rewound, at);
                return Ok(());
            }
            // A temporary fence is lifted in the commit that ends its rewind or redo.
            "session_reopened" if follows_an_end => return Ok(()),
            "session_reopened" => format!("{} reopened the session", payload(event)?.by.unwrap_or_default()),
            "session_closed" => "the session was closed".into(),
            "policy_changed" => "the policy was replaced".into(),
            "contract_set_pinned" if self.has_contracts => describe_upgrade(&payload(event)?.changed),
            "contract_set_pinned" => {
                self.has_contracts = true;
                return Ok(());
            }
            "compensation_rebuilt" => {
                format!("{} had the undo of step {step} rebuilt", payload(event)?.by.unwrap_or_default())
            }
            "step_compensated" => {
                let Payload { by: Some(by), unchecked, .. } = payload(event)? else { return Ok(()) };
                let reason = unchecked.map(|reason| format!(": {reason}")).unwrap_or_default();
                format!("{by} marked step {step} as undone by hand{reason}")
            }
            _ => return Ok(()),
        };
        self.acts.push(Act { at, after_step: self.last_step, event: name, text });
        Ok(())
    }

    /// Returns the text of a rewind or a redo that has not ended, and notes it for the event that ends it.
    fn begin(&mut self, kind: &str, request: &Payload) -> String {
        let by = request.by.as_deref().unwrap_or_default();
        let forced = if request.force { "forced " } else { "" };
        let fence = match self.new_fence.take() {
            Some(true) => ", holding the agent's changes meanwhile",
            Some(false) => ", which fenced the session",
            None => "",
        };
        let text = format!("{by} began a {forced}{kind} of {}{fence}", request.chosen_steps());
        let unended = format!("{text}; it has not ended");
        self.open = Some((self.acts.len(), text));
        unended
    }

    fn end(&mut self, is_full: bool, at: Timestamp) {
        self.ended_at = Some(at);
        if let Some((place, text)) = self.open.take()
            && let Some(act) = self.acts.get_mut(place)
        {
            act.text = format!("{text}; {}", if is_full { "done in full" } else { "not done in full" });
        }
    }
}

impl Payload {
    fn chosen_steps(&self) -> String {
        let runs: Vec<_> = self.only.iter().map(|step| (*step, *step)).chain(self.steps.iter().copied()).collect();
        let name =
            |(first, last): &(u64, u64)| if first == last { first.to_string() } else { format!("{first}-{last}") };
        match (runs.as_slice(), self.to_step) {
            ([], None | Some(0)) => "all steps".into(),
            ([], Some(kept)) => format!("the steps after {kept}"),
            ([(first, last)], _) if first == last => format!("step {first}"),
            _ => format!("steps {}", list(&runs.iter().map(name).collect::<Vec<_>>())),
        }
    }
}

fn describe_upgrade(changed: &[String]) -> String {
    let upgraded = "the contracts were upgraded";
    if changed.is_empty() { upgraded.into() } else { format!("{upgraded}, with new terms for {}", list(changed)) }
}

fn list(names: &[String]) -> String {
    match names.split_at_checked(NAMED_MAX) {
        Some((named, rest)) if !rest.is_empty() => format!("{} and {} more", named.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

fn payload(event: &[u8]) -> Result<Payload> {
    #[derive(Deserialize)]
    struct Body {
        payload: Payload,
    }
    parse(event).map(|Body { payload }| payload)
}

fn parse<T: DeserializeOwned>(event: &[u8]) -> Result<T> {
    serde_json::from_slice(event)
        .map_err(|error| invalid(format!("an event cannot be read ({error}); check the ledger with `belay verify`")))
}
