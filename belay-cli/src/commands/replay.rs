//! `belay replay`

use belay::{Governor, Principal, RequestId, Session, StepStatus, json};

use super::execute::{AgentFlags, outcome_json, report};
use super::inspect::find;
use crate::ledger::Location;
use crate::output::exact;
use crate::output::{BAD, GOOD, Out, Styled, WARNING};
use crate::result::{Result, invalid};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The id that the read was made under
    request_id: RequestId,
    /// Say whether it would run, and call nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    agent: AgentFlags,
}

pub(crate) async fn run(Args { request_id, dry_run, agent }: Args, out: &Out) -> Result {
    let find_recorded = async |governor: &Governor| {
        let mut found = find(&governor.operator(Principal::new("reader")?), &request_id).await?;
        found.retain(|recorded| recorded.call.status != StepStatus::Planned);
        found.pop().ok_or_else(|| invalid(format!("request {request_id} only made a plan; there is nothing to replay")))
    };
    if dry_run {
        let check = async |governor: &Governor, session: &Session| {
            session.replay_dry_run(&find_recorded(governor).await?).await
        };
        let obstacle = agent.act(Location::open_existing, out, check).await?;
        let (code, message) = obstacle.as_ref().map(|problem| (problem.code, &problem.message)).unzip();
        let outcome_json =
            json!({ "replay_of": request_id, "can_execute": code.is_none(), "code": code, "message": message });
        out.either(&outcome_json, || match message {
            Some(message) => out.line(Styled(BAD, format!("It would not run: {message}"))),
            None => out.line(Styled(GOOD, "Nothing is known to stand in its way.")),
        });
        return Ok(obstacle.is_none().into());
    }
    let request = belay::new_request_id()?;
    let work = async |governor: &Governor, session: &Session| {
        let replay = session.replay(&find_recorded(governor).await?, Some(request.clone())).await?;
        Ok((outcome_json(&replay.outcome, &request, session), replay))
    };
    let (mut outcome_json, replay) = agent.act(Location::open_existing, out, work).await?;
    outcome_json["replay_of"] = exact(&request_id);
    outcome_json["drifted"] = exact(&replay.drifted);
    out.either(&outcome_json, || {
        report(&replay.outcome, &request, out);
        match replay.drifted {
            Some(true) => out.line(Styled(WARNING, "The answer is not the one that was recorded.")),
            Some(false) => out.line(Styled(GOOD, "The answer is the one that was recorded.")),
            None => {}
        }
    });
    Ok((replay.drifted == Some(false)).into())
}
