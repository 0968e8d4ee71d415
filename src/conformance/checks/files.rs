//! What a contract or a policy may say. Each refusal is paired with a similar file that loads.

use belay_core::Code;
use serde_json::{Value, json};

use crate::conformance::checked::{Checked, ensure};
use crate::conformance::level::Level;
use crate::conformance::rig::{Rig, entry};

const UNDO: &str = "undo: { tool: remove, args: { key: $args.key } }";
const CONDITIONS: &str = "conditions: [\"$args.value == 'draft'\"]";

fn contract(reversibility: &str, lines: &[&str]) -> String {
    let effects = "effects: [{ type: create, resource: entry, count: '1' }]";
    format!("belay_contract: '0.1'\ntool: create\nreversibility: {reversibility}\n{effects}\n{}", lines.join("\n"))
}

async fn refuses(rig: &Rig<'_>, contracts: &str, rules: &str, code: Code, what: &str) -> Checked {
    match rig.try_boot(contracts, rules).await {
        Ok(()) => Err(format!("{what} was accepted")),
        Err(error) if error.code() == code => Ok(()),
        Err(error) => Err(format!("{what} should give `{code}`, and gave {error:?}")),
    }
}

async fn is_invalid(rig: &Rig<'_>, contract: &str, what: &str) -> Checked {
    refuses(rig, contract, "", Code::ContractInvalid, what).await
}

pub(super) async fn reversible_has_an_undo(rig: Rig<'_>) -> Checked {
    rig.boot(&contract("reversible", &[UNDO]), "").await?;
    is_invalid(&rig, &contract("reversible", &[]), "a reversible contract with no undo").await
}

pub(super) async fn irreversible_has_no_undo(rig: Rig<'_>) -> Checked {
    rig.boot(&contract("irreversible", &[]), "").await?;
    is_invalid(&rig, &contract("irreversible", &[UNDO]), "an irreversible contract with an undo").await
}

pub(super) async fn conditional_needs_its_conditions(mut rig: Rig<'_>) -> Checked {
    is_invalid(&rig, &contract("conditional", &[UNDO]), "a conditional contract with no conditions").await?;
    is_invalid(&rig, &contract("conditional", &[CONDITIONS]), "a conditional contract with no undo").await?;
    rig.start_with(&contract("conditional", &[UNDO, CONDITIONS]), "").await?;
    for (value, met) in [("draft", true), ("final", false)] {
        let step = rig.runs("create", entry(value, value)).await?;
        let undo = rig.events().await?.of(&step).payload("compensation_registered")?;
        let fits = undo["reversible"] == met && undo["undo"].is_null() != met;
        ensure!(fits, "a step whose condition was {met} is recorded with {undo}");
    }
    Ok(())
}

pub(super) async fn expressions_keep_to_the_grammar(rig: Rig<'_>) -> Checked {
    let places = |expression: &str| {
        let undo = json!({ "tool": "remove", "args": { "key": expression } });
        let conditions = Value::from_iter([expression]);
        [
            contract("reversible", &[&format!("undo: {undo}")]),
            contract("conditional", &[UNDO, &format!("conditions: {conditions}")]),
        ]
    };
    for sound in places("$args.key") {
        rig.boot(&sound, "").await?;
    }
    for expression in ["$args.key.upper()", "$args.key; 1", "$env.HOME", "$args.key ==", "$args.key or eval('1')"] {
        for contract in places(expression) {
            refuses(&rig, &contract, "", Code::ExpressionInvalid, &format!("the expression `{expression}`")).await?;
        }
    }
    Ok(())
}

pub(super) async fn unknown_keys_are_refused(rig: Rig<'_>) -> Checked {
    let sound = contract("reversible", &[UNDO]);
    rig.boot(&sound, "").await?;
    for (place, contract) in [
        ("a contract", format!("{sound}\nsurprise: 1")),
        ("an undo", sound.replace("tool: remove,", "tool: remove, surprise: 1,")),
        ("an effect", sound.replace("type: create,", "type: create, surprise: 1,")),
    ] {
        is_invalid(&rig, &contract, &format!("an unknown key in {place}")).await?;
    }
    if rig.level < Level::L2 {
        return Ok(());
    }
    let rules =
        "tools: [{ match: mail, verdict: deny }]\ncaps: [{ match: { effect: send }, max_count: 1, over: deny }]";
    rig.boot(&sound, rules).await?;
    for (place, rules) in [
        ("a policy", format!("{rules}\nsurprise: 1")),
        ("a tool rule", rules.replace("match: mail,", "match: mail, surprise: 1,")),
        ("a cap", rules.replace("max_count: 1,", "max_count: 1, surprise: 1,")),
    ] {
        refuses(&rig, &sound, &rules, Code::PolicyInvalid, &format!("an unknown key in {place}")).await?;
    }
    Ok(())
}
