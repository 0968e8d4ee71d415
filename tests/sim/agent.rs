//! An agent: it makes calls, retries them well and badly, and resumes its session after a crash.

use std::sync::Arc;

use belay::{ApprovalId, Call, Code, Outcome, Principal, Session, SessionId, Value, json};
use futures_util::future::{join, join_all};

use crate::erasing::LOADS;
use crate::faults::Work;
use crate::process::Process;
use crate::sim::Sim;
use crate::world::{Attempt, PAYMENTS, SHARED_KEY, keys_of};
use crate::{people, permits, revising};

const TRIES_MAX: usize = 4;

/// The first snapshot that a resume skips to comes after this many links.
pub(crate) const LINKS_BEFORE_SNAPSHOT: u64 = 256;

/// Payments that several agents set out to make, under the same key.
const SHARED_PAYMENTS: [(&str, i64); 4] = [("tip", 10), ("charge", 20), ("book", 30), ("charge", 50)];

#[derive(Clone)]
struct Agent {
    sim: Sim,
    principal: Principal,
    process: Process,
    session: Session,
    /// Its session's position in the ledger.
    position: usize,
}

pub(crate) async fn run(sim: Sim, is_long: bool) {
    let (principal, saga) = (Principal::new(sim.pick(&["ada", "ada", "ada", "bob"])).unwrap(), sim.one_in(3));
    let Some(mut agent) = open(&sim, &principal, None, saga).await else { return };
    if is_long {
        agent.lengthen().await;
    }
    for _ in 0..sim.some(2) {
        sim.idle(1).await;
        if is_long && sim.one_in(2) {
            let Some(resumed) = open(&sim, &principal, Some(agent.session.id()), false).await else { return };
            agent = resumed;
        }
        if sim.extras().permits_in_four > 0 && sim.one_in(2) {
            let mut others = vec![agent.clone(); sim.pick(&[1, 1, 2])];
            join(join_all(others.iter_mut().map(Agent::work)), agent.work()).await;
        } else if sim.one_in(6) {
            join(agent.clone().work(), agent.work()).await;
        } else {
            agent.work().await
        }
        if sim.extras().revises && sim.one_in(2) {
            agent.work_on_after_a_revision().await;
        }
    }
    if saga && sim.one_in(2) {
        let report = agent.process.run("aborts", agent.session.abort()).await;
        report.into_iter().flatten().for_each(|report| people::note(&sim, "abort", &report));
    } else if sim.one_in(6) {
        agent.process.run("closes", agent.session.close()).await;
    }
}

/// Resumes some session in some process, whatever its agent is doing.
pub(crate) async fn usurp(sim: &Sim, position: usize) {
    let (id, name) = {
        let chain = &sim.state().ledger.sessions[position];
        (chain.id.clone(), chain.agent.clone())
    };
    open(sim, &Principal::new(name).unwrap(), Some(&id), false).await;
}

async fn open(sim: &Sim, principal: &Principal, resume: Option<&SessionId>, saga: bool) -> Option<Agent> {
    for _ in 0..TRIES_MAX {
        let (process, who) = (sim.any_process(), principal.clone());
        let opened = match resume {
            Some(id) if sim.extras().deploys && sim.one_in(2) => {
                process.run("upgrades", process.governor.upgrade(id, who)).await
            }
            Some(id) => process.run("resumes", process.governor.resume(id, who)).await,
            None if saga => process.run("starts a saga", process.governor.start_saga(who)).await,
            None => process.run("starts a session", process.governor.start(who)).await,
        };
        match opened {
            Some(Ok(session)) => {
                process.sessions.lock().unwrap().push(session.clone());
                let position = sim.state().ledger.position(session.id().as_str()).unwrap();
                return Some(Agent { sim: sim.clone(), principal: principal.clone(), process, session, position });
            }
            Some(Err(error)) if error.code() == Code::SessionClosed => break,
            _ => sim.idle(1).await,
        }
    }
    None
}

impl Agent {
    /// Makes calls that are refused, until a snapshot is due in the middle of the work that follows.
    async fn lengthen(&mut self) {
        let sim = self.sim.clone();
        let wanted = LINKS_BEFORE_SNAPSHOT - sim.below(8);
        for _ in 0..2 * wanted {
            if sim.state().ledger.sessions[self.position].links >= wanted {
                return;
            }
            let answer = self.process.run("rambles", self.session.govern(Call::new("nonsense", json!({})))).await;
            if !matches!(answer, Some(Ok(_))) {
                sim.idle(1).await;
                let Some(resumed) = open(&sim, &self.principal, Some(self.session.id()), false).await else { return };
                *self = resumed;
            }
        }
    }

    /// Has a person undo some steps, and takes up the next job after that or in the middle of it.
    async fn work_on_after_a_revision(&mut self) {
        let revision = revising::revise(self.sim.clone(), self.position);
        if self.sim.one_in(3) {
            revision.await;
            self.work().await;
        } else {
            let work = async {
                self.sim.a_few_calls().await;
                self.work().await;
            };
            let (revised, ()) = join(tokio::spawn(revision), work).await;
            revised.unwrap();
        }
    }

    /// Picks a job, and keeps at it for a while.
    async fn work(&mut self) {
        let (sim, (tool, mut args)) = (self.sim.clone(), self.job());
        if args.get("key").is_some() && sim.state().erases && sim.one_in(2) {
            args["load"] = sim.pick(&LOADS).into();
        }
        for _ in 0..TRIES_MAX {
            let code = match self.govern(tool, &args).await {
                // Now and then it does not notice that it has succeeded.
                Some(Ok(Outcome::Done(_))) if !sim.one_in(5) => return,
                Some(Ok(Outcome::Done(_))) => continue,
                Some(Ok(Outcome::Pending(pending))) => {
                    self.await_people(&pending.approval).await;
                    continue;
                }
                Some(Ok(Outcome::Refused(it) | Outcome::Failed(it) | Outcome::Unknown(it))) => Some(it.code),
                Some(Err(error)) => Some(error.code()),
                None => None,
            };
            if matches!(code, Some(Code::PolicyDenied | Code::SessionClosed))
                || sim.one_in(if code == Some(Code::SessionFenced) { 2 } else { 5 })
            {
                return;
            }
            sim.idle(sim.pick(&[1, 1, 8])).await;
            if code == Some(Code::SessionTakenOver) || !self.process.link.is_alive() {
                let Some(resumed) = open(&sim, &self.principal, Some(self.session.id()), false).await else { return };
                *self = resumed;
            }
            if PAYMENTS.contains(&tool) && sim.one_in(3) {
                args["request"] = format!("new{}", sim.state().tick()).into();
            }
        }
    }

    fn job(&self) -> (&'static str, Value) {
        let (sim, [a, b]) = (&self.sim, keys_of(self.position));
        let (work, job) = {
            let mut state = sim.state();
            (state.mix.work, 1_000 + state.tick())
        };
        let key = if sim.one_in(3) { &b } else { &a };
        let payment = |job, amount| json!({ "job": job, "request": format!("r{job}"), "amount": amount });
        match (work, sim.below(20)) {
            (Work::SharedEntry, _) => (sim.pick(&["set", "put"]), json!({ "job": job, "key": SHARED_KEY })),
            (Work::Any, 0) => ("get", json!({ "key": key })),
            (Work::Any, 1) => ("wipe", json!({ "job": job, "key": key })),
            (Work::Any, 2 | 3) => ("mail", json!({ "job": job, "amount": 9 })),
            (Work::Any, 4..=10) => (sim.pick(&PAYMENTS), payment(job, sim.pick(&[10, 30, 40, 40, 50]))),
            (Work::Any, 11) | (Work::SharedPayments, _) => {
                let (tool, amount) = sim.pick(&SHARED_PAYMENTS);
                let job = amount + if self.principal.name() == "ada" { 100 } else { 200 };
                let mut args = payment(job, amount);
                // The same key for another call.
                if sim.one_in(10) {
                    args["job"] = (job + 1).into();
                }
                (tool, args)
            }
            _ => match sim.pick(&["set", "put", "paint", "pair"]) {
                "pair" => ("pair", json!({ "job": job, "key": a, "other": b })),
                tool => (tool, json!({ "job": job, "key": key })),
            },
        }
    }

    async fn govern(&self, tool: &str, args: &Value) -> Option<Result<Outcome, belay::Error>> {
        let (sim, session) = (&self.sim, self.position);
        let number = sim.state().answers.len();
        sim.state().answers.push(None);
        let call = Call::new(tool, args.clone()).attach(Arc::new(Attempt { session, number }));
        let what = std::fmt::from_fn(|f| write!(f, "attempt {number}, S{session} {tool} {args}"));
        let permits_in_four = sim.extras().permits_in_four;
        let answer = if permits_in_four > 0 && sim.below(4) < permits_in_four {
            permits::govern(&self.process, what, &self.session, call, number).await
        } else {
            self.process.run(what, self.session.govern(call)).await
        };
        sim.state().answers[number].clone_from(&answer);
        if answer.is_none() {
            sim.state().gave_up(number);
        }
        match answer.iter().flatten().next() {
            Some(Outcome::Done(done)) if done.recovered => sim.saw("outcome recovered"),
            Some(Outcome::Done(done)) if done.replayed => sim.saw("outcome replayed"),
            Some(Outcome::Done(done)) if done.narrowed.is_some() => sim.saw("outcome narrowed"),
            Some(Outcome::Done(_)) => sim.saw("outcome done"),
            Some(Outcome::Pending(it)) if it.explanation.dimensions.iter().any(|it| it.name == "repeat") => {
                sim.saw("repeat paused")
            }
            Some(Outcome::Pending(_)) => sim.saw("outcome pending"),
            Some(Outcome::Refused(problem)) if problem.code == Code::PolicyDenied => problem
                .explanation
                .iter()
                .flat_map(|it| &it.dimensions)
                .for_each(|it| sim.saw(format_args!("denied by {}", it.rule))),
            Some(Outcome::Refused(problem)) => sim.saw(format_args!("refused {}", problem.code)),
            Some(Outcome::Failed(problem)) => {
                sim.saw(format_args!("failed {}", problem.code));
                problem.rewind.iter().for_each(|report| people::note(sim, "saga", report));
            }
            Some(Outcome::Unknown(_)) => sim.saw("outcome unknown"),
            None => {}
        }
        answer
    }

    async fn await_people(&self, approval: &ApprovalId) {
        let decisions = tokio::spawn(people::deliberate(self.sim.clone(), approval.clone()));
        match self.sim.below(4) {
            0 => drop(self.process.run("waits", self.session.wait(approval)).await),
            1 => self.sim.idle(1).await,
            _ => return decisions.await.unwrap(),
        }
        self.sim.state().stragglers.push(decisions);
    }
}
