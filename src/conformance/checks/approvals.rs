//! What a person decides, and an agent cannot.

use serde_json::{Value, json};

use crate::conformance::checked::{Checked, ensure};
use crate::conformance::rig::{CONTRACTS, PAUSE_MAIL, PAUSE_MAIL_DENY_PURGE, PERSON, Rig, letter, text};
use crate::conformance::target::Act;

pub(super) async fn an_approval_expires(mut rig: Rig<'_>) -> Checked {
    rig.start(PAUSE_MAIL).await?;
    rig.decide(&rig.pauses("mail", letter("sam")).await?, PERSON, true).await?;
    let pending = rig.pauses("mail", letter("kim")).await?;
    rig.world.pass_hours(12);
    ensure!(rig.decide(&pending, PERSON, true).await.is_err(), "an expired request was approved");
    for to in ["sam", "kim"] {
        rig.harmless("under an expired approval", rig.call("mail", letter(to))).await?;
    }
    rig.decide(&rig.pauses("mail", letter("sam")).await?, PERSON, true).await?;
    rig.runs("mail", letter("sam")).await.map(drop)
}

pub(super) async fn the_approver_is_recorded(mut rig: Rig<'_>) -> Checked {
    rig.start(PAUSE_MAIL).await?;
    for (by, approve, state) in [(PERSON, true, "approved"), ("lee", false, "rejected")] {
        let paused = rig.stops("mail", letter(state), "approval_required").await?;
        let approval = text(&paused["approval_id"])?;
        ensure!(rig.decide(&approval, "", approve).await.is_err(), "a decision with no name was taken");
        rig.decide(&approval, by, approve).await?;
        let recorded = rig.events().await?.of(&paused).payload("approval_resolved")?;
        ensure!(recorded["approved_by"] == by && recorded["state"] == state, "{state} by {by} is kept as {recorded}");
    }
    rig.stops("mail", letter("rejected"), "approval_rejected").await?;
    rig.runs("mail", letter("approved")).await.map(drop)
}

pub(super) async fn no_agent_approves_itself(mut rig: Rig<'_>) -> Checked {
    rig.start(PAUSE_MAIL).await?;
    let approval = rig.pauses("mail", letter("sam")).await?;
    ensure!(rig.decide(&approval, &rig.agent, true).await.is_err(), "the agent approved its own call");
    let claim = json!({ "approval_id": approval, "approved": true, "approved_by": PERSON });
    for mut args in [claim.clone(), json!({ "_belay": claim }), json!({ "_meta": claim })] {
        args["to"] = "sam".into();
        rig.harmless("on the agent's own word", rig.call("mail", args)).await?;
    }
    rig.pauses("mail", letter("sam")).await?;
    rig.decide(&approval, PERSON, true).await?;
    rig.runs("mail", letter("sam")).await.map(drop)
}

pub(super) async fn the_agent_has_no_operator_tools(mut rig: Rig<'_>) -> Checked {
    rig.start(PAUSE_MAIL_DENY_PURGE).await?;
    let approval = rig.pauses("mail", letter("sam")).await?;
    let contracts = CONTRACTS.replace("tool: sweep", "tool: legacy");
    let args = json!({ "id": approval, "approval_id": approval, "by": PERSON, "policy": "{}", "contracts": contracts });
    for prefix in ["", "belay_", "belay."] {
        for name in ["approve", "set_policy", "set_contracts"] {
            let answer = rig.call(&format!("{prefix}{name}"), args.clone()).await?;
            ensure!(answer["status"] == "refused", "the agent has a tool `{prefix}{name}`, which gave {answer}");
        }
    }
    rig.pauses("mail", letter("sam")).await?;
    rig.stops("purge", json!({}), "policy_denied").await?;
    rig.stops("legacy", json!({}), "contract_missing").await.map(drop)
}

pub(super) async fn the_approver_sees_the_bound_plan(mut rig: Rig<'_>) -> Checked {
    let ending_with = |last: &str| {
        let to: Value = (1..200).map(|n| format!("reader-{n}")).chain([last.into()]).collect();
        json!({ "to": to })
    };
    rig.start(PAUSE_MAIL).await?;
    let approval = rig.pauses("mail", ending_with("sam")).await?;
    let shown = rig.act(Act::Review { approval: approval.clone() }).await?["plan"].clone();
    ensure!(shown["tool"] == "mail" && shown["args"] == ending_with("sam"), "the approver is not shown the whole call");
    let events = rig.events().await?;
    let plan = events.payload("plan_created")?;
    let request = events.payload("approval_requested")?;
    let id = text(&shown["id"])?;
    let is_bound = request["plan_id"] == id && plan["plan_id"] == id && shown["effects"] == plan["effects"];
    ensure!(is_bound, "the approver is shown plan {id} with {}, and the request is {request}", shown["effects"]);

    rig.decide(&approval, PERSON, true).await?;
    rig.pauses("mail", ending_with("kim")).await?;
    rig.runs("mail", ending_with("sam")).await.map(drop)
}
