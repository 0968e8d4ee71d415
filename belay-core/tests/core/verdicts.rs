//! Defaults, tool rules, quiet hours and anomalies.

use belay_core::Outcome;
use belay_fixtures::host::Host;
use serde_json::json;

fn at(policy: &str, time: &str) -> Host {
    let mut host = Host::new(policy);
    host.now = serde_json::from_value(time.into()).unwrap();
    host
}

#[test]
fn each_default_stops_its_own_kind_of_call() {
    for verdict in ["pause", "deny"] {
        let denying = "defaults: { irreversible: deny, conditional_unmet: deny, unknown_effects: deny }";
        let mut host = Host::new(if verdict == "deny" { denying } else { "" });
        for (tool, args, rule) in [
            ("burn", json!({}), "irreversible"),
            ("soft", json!({ "ids": 1 }), "conditional_unmet"),
            ("delete", json!({}), "unknown_effects"),
            ("uncounted", json!({}), "unknown_effects"),
            ("vague", json!({}), "unknown_effects"),
        ] {
            assert_eq!(host.verdict(tool, args), format!("{verdict} defaults.{rule}"));
        }
        assert_eq!(host.verdict("list", json!({})), "allow");
        assert_eq!(host.verdict("soft", json!({ "ids": 1, "soft": true })), "allow");
    }
}

#[test]
fn the_first_tool_rule_wins_and_replaces_only_the_defaults_on_undo() {
    let mut host = Host::new(
        "tools: [{ match: 'b*', verdict: allow }, { match: soft, verdict: allow }, { match: '*', verdict: deny }]",
    );
    assert_eq!(host.verdict("burn", json!({})), "allow tools[0]");
    assert_eq!(host.verdict("soft", json!({ "ids": 1 })), "allow tools[1]");
    assert_eq!(host.verdict("soft", json!({})), "pause defaults.unknown_effects tools[1]");
    assert_eq!(host.verdict("list", json!({})), "deny tools[2]");
}

#[test]
fn a_when_in_doubt_never_makes_a_verdict_milder() {
    let rule = |verdict| format!("{{ match: burn, when: $args.n > 1, verdict: {verdict} }}");
    let then = |verdict| format!("{}, {{ match: burn, verdict: {verdict} }}", rule("pause"));
    for (rules, default, [holds, fails, doubt]) in [
        (rule("allow"), "pause", ["allow tools[0]", "pause defaults.irreversible", "pause defaults.irreversible"]),
        (rule("deny"), "pause", ["deny tools[0]", "pause defaults.irreversible", "deny tools[0]"]),
        (
            rule("pause"),
            "deny",
            ["pause tools[0]", "deny defaults.irreversible", "deny defaults.irreversible tools[0]"],
        ),
        (then("deny"), "pause", ["pause tools[0]", "deny tools[1]", "deny tools[1]"]),
        (then("allow"), "pause", ["pause tools[0]", "allow tools[1]", "pause tools[0] defaults.irreversible"]),
    ] {
        let mut host = Host::new(&format!("defaults: {{ irreversible: {default} }}\ntools: [{rules}]"));
        for (args, want) in
            [(json!({ "n": 2 }), holds), (json!({ "n": 1 }), fails), (json!({}), doubt), (json!({ "n": "x" }), doubt)]
        {
            assert_eq!(host.verdict("burn", args.clone()), want, "{rules} on {args}");
        }
    }
}

#[test]
fn a_when_sees_captures_and_the_principal() {
    let policy = |rows| {
        format!(
            "tools: [{{ match: purge, verdict: deny, when: \"len($state.old.rows) > {rows} and $context.principal == 'bot'\" }}]"
        )
    };
    assert_eq!(Host::new(&policy(3)).verdict("purge", json!({})), "deny tools[0]");
    assert_eq!(Host::new(&policy(4)).verdict("purge", json!({})), "allow");
}

#[test]
fn quiet_hours_include_the_start_exclude_the_end_and_follow_the_zone() {
    for (zone, between, time, quiet) in [
        ("UTC", "22:00, 06:00", "2025-01-10T21:59:59.999999Z", false),
        ("UTC", "22:00, 06:00", "2025-01-10T22:00:00Z", true),
        ("UTC", "22:00, 06:00", "2025-01-11T05:59:59.999999Z", true),
        ("UTC", "22:00, 06:00", "2025-01-11T06:00:00Z", false),
        ("UTC", "9:00, 24:00", "2025-01-10T23:59:59Z", true),
        ("UTC", "9:00, 24:00", "2025-01-11T00:00:00Z", false),
        ("Asia/Kolkata", "22:00, 06:00", "2025-01-10T16:30:00Z", true),
        ("Europe/Madrid", "22:00, 06:00", "2025-01-10T20:30:00Z", false),
        ("Europe/Madrid", "22:00, 06:00", "2025-07-10T20:30:00Z", true),
        // In spring the hour from two to three does not happen, and in autumn it happens twice.
        ("Europe/Madrid", "02:00, 03:00", "2025-03-30T00:59:59Z", false),
        ("Europe/Madrid", "02:00, 03:00", "2025-03-30T01:00:00Z", false),
        ("Europe/Madrid", "02:00, 03:00", "2025-10-26T00:30:00Z", true),
        ("Europe/Madrid", "02:00, 03:00", "2025-10-26T01:30:00Z", true),
        ("Europe/Madrid", "02:00, 03:00", "2025-10-26T02:00:00Z", false),
    ] {
        let policy = format!("timezone: {zone}\nquiet_hours: [{{ between: [{between}], verdict: deny }}]");
        let want = if quiet { "deny quiet_hours[0]" } else { "allow" };
        assert_eq!(at(&policy, time).verdict("list", json!({})), want, "{zone} {between} at {time}");
    }
}

#[test]
fn undeclared_effects_meet_every_quiet_hour_but_no_exemption() {
    let policy = "quiet_hours:
  - { between: ['22:00', '06:00'], scope: { effect: read }, verdict: allow }
  - { between: ['22:00', '06:00'], scope: { effect: send }, verdict: deny }";
    let mut host = at(policy, "2025-01-10T23:00:00Z");
    assert_eq!(host.verdict("post", json!({ "to": 1 })), "deny quiet_hours[1]");
    assert_eq!(host.verdict("delete", json!({ "ids": 1 })), "allow");
    assert_eq!(host.verdict("vague", json!({})), "deny quiet_hours[1] defaults.unknown_effects");
    assert_eq!(host.verdict("raw", json!({})), "deny quiet_hours[1]");
    assert_eq!(host.judge("list", json!({})).suggested_action, None);
}

fn trained(policy: &str, calls: usize, count: u64) -> Host {
    let mut host = Host::new(policy);
    (0..calls).for_each(|_| host.done("delete", json!({ "ids": count })));
    host
}

#[test]
fn an_anomaly_needs_enough_samples_and_a_real_jump() {
    for (policy, calls, usual, count, want) in [
        ("", 9, 1, 500, "allow"),
        ("", 10, 1, 4, "allow"),
        ("", 10, 1, 5, "pause defaults.anomaly"),
        ("", 10, 100, 175, "allow"),
        ("", 10, 100, 176, "pause defaults.anomaly"),
        ("defaults: { anomaly: { min_samples: 2, verdict: deny } }", 2, 1, 5, "deny defaults.anomaly"),
        ("defaults: { anomaly: { enabled: false } }", 10, 1, 500, "allow"),
        ("defaults: { anomaly: { exclude: ['del*'] } }", 10, 1, 500, "allow"),
        ("caps: [{ max_count: 25, over: pause }]", 10, 1, 500, "pause caps[0]"),
    ] {
        assert_eq!(trained(policy, calls, usual).verdict("delete", json!({ "ids": count })), want, "{policy} {count}");
    }
}

#[test]
fn only_committed_steps_of_the_same_tool_train_the_baseline() {
    let mut host = trained("", 10, 1);
    for _ in 0..20 {
        assert!(matches!(host.govern("delete", json!({ "ids": 4, "fail": true })), Outcome::Failed(_)));
        assert!(matches!(host.govern("delete", json!({ "ids": 50 })), Outcome::Pending(_)));
        host.done("soft", json!({ "ids": 50, "soft": true }));
    }
    assert_eq!(host.verdict("delete", json!({ "ids": 5 })), "pause defaults.anomaly");
}

#[test]
fn each_rule_explains_itself_and_shows_no_argument() {
    let policy = "timezone: Europe/Madrid
tools: [{ match: batch, when: $args.key > 1, verdict: deny }]
quiet_hours: [{ between: ['22:00', '06:00'], scope: { effect: send }, verdict: pause }]";
    let mut host = trained(policy, 10, 2);
    let calls = [
        ("list", json!({})),
        ("burn", json!({})),
        ("soft", json!({ "ids": 1, "soft": false })),
        ("batch", json!({ "key": "secret" })),
        ("delete", json!({ "ids": 40 })),
        ("post", json!({ "to": 1 })),
        ("post", json!({})),
    ];
    insta::assert_snapshot!(calls.map(|(tool, args)| host.judge(tool, args).to_string()).join("\n"), @r#"
    no rule stands in the way
    `burn` is irreversible
    this call could not be undone: the condition `$args.soft` does not hold
    policy forbids `batch` when `$args.key > 1`, which cannot be ruled out: expected a number of at most 28 digits, found text
    would delete 40; the 10 earlier calls of `delete` averaged 2.0; narrow `ids` to at most 5
    it is quiet hours, from 22:00 to 06:00 Europe/Madrid; call again after 06:00 Europe/Madrid
    the number of recipients of "send chat" is unknown: `$args.to` is missing; also, it is quiet hours, from 22:00 to 06:00 Europe/Madrid
    "#);
}
