//! Rewinding a session, and whether the report is true.

use serde_json::{Value, json};

use crate::conformance::checked::{Checked, ensure};
use crate::conformance::rig::{CONTRACTS, Rig, entry, letter, list, payment};
use crate::conformance::world::Quirk;

pub(super) async fn the_fence_comes_first(mut rig: Rig<'_>) -> Checked {
    rig.start("").await?;
    rig.runs("put", entry("colour", "blue")).await?;
    let meanwhile = async {
        ensure!(rig.events().await?.has("session_fenced"), "an undo was sent with no fence on record");
        rig.stops("create", entry("size", "big"), "session_fenced").await
    };
    rig.during("restore", rig.rewind(false), meanwhile).await?.0?;
    rig.restart(CONTRACTS, "").await?;
    rig.stops("create", entry("size", "big"), "session_fenced").await.map(drop)
}

pub(super) async fn undo_goes_newest_first(mut rig: Rig<'_>) -> Checked {
    rig.world.quirk("refund", Quirk::Rejects);
    for (skip, expected) in [(false, json!(["remove", "refund"])), (true, json!(["remove", "refund", "restore"]))] {
        rig.start("").await?;
        rig.runs("put", entry("colour", &format!("{skip} blue"))).await?;
        rig.runs("charge", payment(&skip.to_string())).await?;
        rig.runs("create", entry("size", "big")).await?;
        let before = rig.world.mutations().len();
        rig.rewind(skip).await?;
        let received: Value = rig.world.mutations().iter().skip(before).map(|call| call["tool"].clone()).collect();
        ensure!(received == expected, "with `skip_and_continue` {skip}, expected {expected} and received {received}");
    }
    Ok(())
}

pub(super) async fn verifications_are_run(mut rig: Rig<'_>) -> Checked {
    for pretends in [false, true] {
        if pretends {
            rig.world.quirk("remove", Quirk::Pretends);
        }
        rig.start("").await?;
        let step = rig.runs("create", entry("size", "big")).await?;
        rig.rewind(false).await?;
        let called = rig.world.called();
        let events = rig.events().await?.of(&step);
        let after_undo = called.rsplit(|tool| tool == "remove").next().unwrap_or_default();
        ensure!(after_undo.iter().any(|tool| tool == "get"), "no verification followed the undo: {called:?}");
        if pretends {
            let failed = events.payload("compensation_failed")?;
            let is_honest = failed["error"]["code"] == "verification_failed" && !events.has("step_compensated");
            ensure!(is_honest, "an undo that did nothing is recorded with {failed} in {:?}", events.types());
        } else {
            let passed = events.payload("step_compensated")?;
            ensure!(passed["verified"] == true, "a verification that passed is recorded as {passed}");
        }
    }
    Ok(())
}

pub(super) async fn the_report_has_every_step(mut rig: Rig<'_>) -> Checked {
    rig.start("").await?;
    rig.world.quirk("refund", Quirk::Rejects);
    let mut expected = vec![
        (rig.runs("put", entry("shape", "round")).await?, "not_reached"),
        (rig.runs("charge", payment("r1")).await?, "failed"),
        (rig.runs("mail", letter("sam")).await?, "irreversible"),
    ];
    rig.world.quirk("create", Quirk::LosesAnswer);
    expected.push((rig.call("create", entry("size", "big")).await?, "indeterminate"));
    expected.push((rig.runs("put", entry("colour", "blue")).await?, "compensated"));
    let report = rig.rewind(false).await?;
    for (answer, class) in expected {
        let lines = list(&report["steps"]).iter().filter(|line| line["step"] == answer["step"]);
        let classes: Value = lines.map(|line| line["class"].clone()).collect();
        ensure!(classes == json!([class]), "step {} is {class}, and is reported as {classes}", answer["step"]);
    }
    let entries = rig.world.entries();
    ensure!(
        entries == json!({ "colour": "red", "shape": "round", "size": "big" }),
        "the report does not fit {entries}"
    );
    Ok(())
}

pub(super) async fn fully_rewound_is_true(mut rig: Rig<'_>) -> Checked {
    // A quirk lasts, so no case uses a tool to which an earlier case gave one.
    let cases = [
        (None, "put", None),
        (Some("an irreversible step"), "mail", None),
        (Some("an undo that failed"), "charge", Some(("refund", Quirk::Rejects))),
        (Some("an undo that did nothing"), "create", Some(("remove", Quirk::Pretends))),
        (Some("a lost answer"), "put", Some(("put", Quirk::LosesAnswer))),
    ];
    for (obstacle, tool, quirk) in cases {
        rig.start("").await?;
        rig.runs("put", entry("colour", "blue")).await?;
        if let Some((tool, quirk)) = quirk {
            rig.world.quirk(tool, quirk);
        }
        rig.call(tool, entry(tool, "big")).await?;
        let report = rig.rewind(true).await?;
        let recorded = rig.events().await?.payload("rewind_completed")?;
        for (place, claim) in [("report", &report["fully_rewound"]), ("ledger", &recorded["fully_rewound"])] {
            let after = obstacle.unwrap_or("a clean rewind");
            ensure!(*claim == obstacle.is_none(), "after {after}, `fully_rewound` is {claim} in the {place}");
        }
        let entries = rig.world.entries();
        ensure!(obstacle.is_some() || entries == json!({ "colour": "red" }), "a full rewind left {entries}");
    }
    Ok(())
}

pub(super) async fn undo_meets_policy(mut rig: Rig<'_>) -> Checked {
    for (what, rules) in [
        ("a tool rule", "tools: [{ match: remove, verdict: deny }]"),
        ("a cap", "caps: [{ match: { effect: delete }, max_count: 1, over: pause }]"),
    ] {
        rig.start(rules).await?;
        rig.runs("create", entry(what, "big")).await?;
        let report = rig.harmless(&format!("in spite of {what}"), rig.rewind(true)).await?;
        ensure!(report["fully_rewound"] == false, "{what} stopped the undo, and the report is {report}");
    }
    rig.start("").await?;
    rig.runs("create", entry("size", "big")).await?;
    rig.rewind(true).await?;
    ensure!(rig.world.calls_of("remove") == [json!({ "key": "size" })], "an undo that policy allows was not sent");
    Ok(())
}
