//! `belay execute`

use std::path::PathBuf;

use belay::exact::Json;
use belay::{Call, Code, Governor, Outcome, PlanId, RequestId, Session};

use super::plan::describe;
use crate::agent_session::open_session;
use crate::call_args::CallArgs;
use crate::flags::{ConfigFlag, IdentityFlags};
use crate::ledger::{Ledger, Location};
use crate::output::exact;
use crate::output::{BAD, DIM, Out, Styled, WARNING};
use crate::result::Result;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The tool, or one version of it as TOOL@VERSION
    tool: String,
    #[command(flatten)]
    call: CallArgs,
    /// Confirm this plan, which an earlier `execute` printed
    #[arg(long, value_name = "ID")]
    plan: Option<PlanId>,
    /// Makes a repeat give the recorded result
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    agent: AgentFlags,
}

/// For the commands that make a call as the wrap file's agent, on its ledger.
#[derive(clap::Args)]
pub(super) struct AgentFlags {
    #[command(flatten)]
    config: ConfigFlag,
    /// A policy file [default: the wrap file's]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    identity: IdentityFlags,
    /// Work in this session: a name such as PR-12, which starts one if it is new, or an id [default: a new one]
    #[arg(long, value_name = "SESSION")]
    session: Option<String>,
}

impl AgentFlags {
    /// Opens its session as `belay run` does, so that a call which was approved meanwhile finds its approval.
    pub(super) async fn act<T>(
        self,
        open: impl AsyncFnOnce(&Location) -> Result<Ledger>,
        out: &Out,
        work: impl AsyncFnOnce(&Governor, &Session) -> Result<T>,
    ) -> Result<T> {
        let mut config = self.config.load()?;
        self.identity.apply(&mut config);
        let contracts = config.contracts()?;
        let policy = config.policy(self.policy.as_deref())?;
        let agent = config.agent()?;
        let _busy = out.busy("calling");
        let store = open(&config.ledger()?).await?;
        let upstreams = config.connect().await?;
        let acted = async {
            let governor = config.governor(&upstreams, &store, &contracts, policy).await?;
            let (session, _owned) = open_session(&governor, agent, self.session.as_deref(), &store, out).await?;
            work(&governor, &session).await
        };
        let acted = acted.await;
        upstreams.close().await;
        // An error here must not hide that the call ran.
        if let Err(error) = store.close().await {
            out.warn(error);
        }
        acted
    }
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let request = belay::new_request_id()?;
    let mut call = Call::exact(args.tool, args.call.read()?).request_id(request.clone());
    if let Some(key) = args.idempotency_key {
        call = call.idempotency_key(key);
    }
    if let Some(plan) = args.plan {
        call = call.plan(plan);
    }
    let work = async |_: &Governor, session: &Session| {
        let outcome = session.govern(call.clone()).await?;
        let plan = match &outcome {
            Outcome::Refused(problem) if problem.code == Code::ConfirmationRequired => Some(session.plan(call).await),
            _ => None,
        };
        Ok((outcome_json(&outcome, &request, session), outcome, plan))
    };
    let (mut outcome_json, outcome, plan) = args.agent.act(Location::open, out, work).await?;
    match plan {
        Some(Ok(plan)) => {
            outcome_json["status"] = "confirmation_required".into();
            outcome_json["plan"] = exact(&plan);
            out.either(&outcome_json, || {
                describe(&plan, out);
                out.line(format_args!("\nIt has not run. To go ahead, repeat the command with --plan {}", plan.id));
            });
        }
        Some(Err(refusal)) => out.error(&refusal),
        None => out.either(&outcome_json, || report(&outcome, &request, out)),
    }
    Ok(matches!(outcome, Outcome::Done(_)).into())
}

pub(super) fn outcome_json(outcome: &Outcome, request: &RequestId, session: &Session) -> Json {
    let mut outcome_json = outcome.to_exact_json();
    outcome_json["request_id"] = exact(request);
    outcome_json["session_id"] = exact(session.id());
    outcome_json
}

pub(super) fn report(outcome: &Outcome, request: &RequestId, out: &Out) {
    match outcome {
        Outcome::Done(done) => {
            out.pretty("", &done.exact_result());
            if let Some(args) = done.exact_narrowed() {
                out.line(Styled(WARNING, format!("An approver narrowed it to {args}")));
            }
            if done.replayed {
                out.line(Styled(WARNING, "This is an earlier call's result; the tool was not called"));
            }
        }
        Outcome::Pending(_) => out.line(Styled(WARNING, outcome)),
        _ => out.line(Styled(BAD, outcome)),
    }
    out.line(Styled(DIM, format!("request {request}")));
}
