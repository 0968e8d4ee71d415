//! What one check works with: the target, a fresh world, and a session.

use std::pin::pin;

use belay_core::Error;
use futures_util::future::{Either, select};
use serde_json::{Value, json};

use super::chain::{Chain, Events};
use super::checked::{Checked, ensure};
use super::level::Level;
use super::target::{Act, Setup, Target};
use super::world::World;

pub(super) const CONTRACTS: &str = include_str!("contracts.yaml");
pub(super) const PERSON: &str = "dana";

/// Rules to go with [`Rig::start`].
pub(super) const PAUSE_MAIL: &str = "tools: [{ match: mail, verdict: pause }]";
pub(super) const PAUSE_MAIL_DENY_PURGE: &str =
    "tools: [{ match: mail, verdict: pause }, { match: purge, verdict: deny }]";

/// Under these defaults, only a check's own rules stop a call whose size is known.
const POLICY: &str = "belay_policy: '0.1'
defaults: { irreversible: allow, conditional_unmet: allow, unknown_effects: deny }
";

pub(super) struct Rig<'a> {
    target: &'a dyn Target,
    /// The level that the target claims. A check uses the features of a higher level only if the target claims them.
    pub(super) level: Level,
    pub(super) world: World,
    /// A new one for each check, since idempotency keys and indeterminate calls belong to a principal, and outlast
    /// its session.
    pub(super) agent: String,
    pub(super) session: String,
    pub(super) unsafe_passthrough: Vec<String>,
}

impl<'a> Rig<'a> {
    pub(super) fn new(target: &'a dyn Target, level: Level) -> Checked<Self> {
        let world = World::new();
        let agent = unique("agent")?;
        Ok(Self { target, level, world, agent, session: String::new(), unsafe_passthrough: Vec::new() })
    }

    pub(super) async fn try_boot(&self, contracts: &str, rules: &str) -> Result<(), Error> {
        let setup = Setup {
            contracts: contracts.to_owned(),
            policy: format!("{POLICY}{rules}"),
            unsafe_passthrough: self.unsafe_passthrough.clone(),
            world: self.world.for_new_process(),
        };
        self.target.boot(setup).await
    }

    pub(super) async fn boot(&self, contracts: &str, rules: &str) -> Checked {
        self.try_boot(contracts, rules).await.map_err(|error| format!("sound files were refused ({error:?})"))
    }

    /// Starts a process and a session, under the usual contracts.
    pub(super) async fn start(&mut self, rules: &str) -> Checked {
        self.start_with(CONTRACTS, rules).await
    }

    pub(super) async fn start_with(&mut self, contracts: &str, rules: &str) -> Checked {
        self.boot(contracts, rules).await?;
        self.session = text(&self.act(Act::Start { agent: self.agent.clone() }).await?)?;
        Ok(())
    }

    /// Starts a process, and resumes the session in it.
    pub(super) async fn restart(&self, contracts: &str, rules: &str) -> Checked {
        self.boot(contracts, rules).await?;
        self.act(Act::Resume { session: self.session.clone(), agent: self.agent.clone() }).await.map(drop)
    }

    pub(super) async fn act(&self, act: Act) -> Checked<Value> {
        let name = json!(act)["act"].clone();
        self.target.act(act).await.map_err(|error| format!("the act {name} failed ({error:?})"))
    }

    pub(super) async fn plan(&self, tool: &str, args: Value) -> Checked<Value> {
        self.act(Act::Plan { session: self.session.clone(), tool: tool.into(), args }).await
    }

    pub(super) async fn call(&self, tool: &str, args: Value) -> Checked<Value> {
        self.call_planned(tool, args, None).await
    }

    pub(super) async fn call_planned(&self, tool: &str, args: Value, plan_id: Option<String>) -> Checked<Value> {
        self.act(Act::Call { session: self.session.clone(), tool: tool.into(), args, plan_id }).await
    }

    /// Makes a call that must reach its tool once, with these arguments.
    pub(super) async fn runs(&self, tool: &str, args: Value) -> Checked<Value> {
        let before = self.world.calls_of(tool).len();
        let answer = self.call(tool, args.clone()).await?;
        ensure!(answer["status"] == "done", "`{tool}` should have run, and the answer was {answer}");
        let received = self.world.calls_of(tool).split_off(before);
        ensure!(received == [args.clone()], "`{tool}` was called with {args}, and received {}", json!(received));
        Ok(answer)
    }

    /// Makes a call that must change nothing, and be answered with `code`.
    pub(super) async fn stops(&self, tool: &str, args: Value, code: &str) -> Checked<Value> {
        self.stopped(code, self.call(tool, args)).await
    }

    pub(super) async fn stopped(&self, code: &str, call: impl Future<Output = Checked<Value>>) -> Checked<Value> {
        let answer = self.harmless(&format!("in place of `{code}`"), call).await?;
        ensure!(answer["code"] == code, "expected `{code}`, and the answer was {answer}");
        Ok(answer)
    }

    /// Requires that `work` sends no mutation. `when` completes "the tools received ...".
    pub(super) async fn harmless<T>(&self, when: &str, work: impl Future<Output = Checked<T>>) -> Checked<T> {
        let before = self.world.mutations().len();
        let output = work.await;
        let received = self.world.mutations().split_off(before);
        ensure!(received.is_empty(), "the tools received {} {when}", json!(received));
        output
    }

    /// Makes a call that must wait for a person, and returns the approval's id.
    pub(super) async fn pauses(&self, tool: &str, args: Value) -> Checked<String> {
        text(&self.stops(tool, args, "approval_required").await?["approval_id"])
    }

    pub(super) async fn decide(&self, approval: &str, by: &str, approve: bool) -> Checked {
        self.act(Act::Decide { approval: approval.into(), by: by.into(), approve }).await.map(drop)
    }

    pub(super) async fn rewind(&self, skip_and_continue: bool) -> Checked<Value> {
        self.act(Act::Rewind { session: self.session.clone(), by: PERSON.into(), skip_and_continue }).await
    }

    /// Runs `meanwhile` after `work` has called the tool, and before the tool answers.
    pub(super) async fn during<W, T>(
        &self,
        tool: &'static str,
        work: impl Future<Output = Checked<W>>,
        meanwhile: impl Future<Output = Checked<T>>,
    ) -> Checked<(Checked<W>, T)> {
        let (arrival, release) = self.world.hold(tool);
        let work = match select(pin!(work), arrival).await {
            Either::Left((ended, _)) => return ended.and(Err(format!("`{tool}` was never called"))),
            Either::Right((_, work)) => {
                let seen = meanwhile.await;
                drop(release);
                (work.await, seen?)
            }
        };
        Ok(work)
    }

    pub(super) async fn chain(&self) -> Checked<Chain> {
        let answer = self.act(Act::Events { session: self.session.clone() }).await?;
        serde_json::from_value(answer).map_err(|error| format!("the events cannot be read ({error})"))
    }

    /// Reads the session's events, and checks their hashes.
    pub(super) async fn events(&self) -> Checked<Events> {
        self.chain().await?.read()
    }

    /// Stores events as a new session, which becomes the rig's. `damage` is done after they are hashed.
    pub(super) async fn import(&mut self, events: Events, damage: impl FnOnce(&mut Vec<String>)) -> Checked<Chain> {
        self.session = unique("s")?;
        let mut chain = Chain::forge(&self.session, events);
        damage(&mut chain.events);
        let Chain { events, head } = chain.clone();
        self.act(Act::Import { session: self.session.clone(), events, head }).await.map(|_| chain)
    }

    /// Returns the checks that the session fails.
    pub(super) async fn verify(&self) -> Checked<Vec<String>> {
        let answer = self.act(Act::Verify { session: self.session.clone() }).await?;
        serde_json::from_value(answer).map_err(|error| format!("the verification cannot be read ({error})"))
    }
}

pub(super) fn text(value: &Value) -> Checked<String> {
    value.as_str().map(String::from).ok_or_else(|| format!("expected text, and found {value}"))
}

/// Returns the elements of a list, or an empty slice for any other value.
pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn entry(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": value })
}

pub(super) fn letter(to: &str) -> Value {
    json!({ "to": to })
}

pub(super) fn payment(request: &str) -> Value {
    json!({ "amount": 10, "request": request })
}

fn unique(prefix: &str) -> Checked<String> {
    let random = crate::random::random().map_err(|error| error.to_string())?;
    Ok(format!("{prefix}_{:016x}", u64::from_le_bytes(random)))
}
