//! A rule that would do nothing is refused before any call, and keeps nobody from rewinding.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use belay::{CallError, Error, Limits, Reply, Request, Source, ToolInfo, Tools, Transport, async_trait};
use tokio::time::Instant;

use crate::fixture::*;

fn build(yaml: &str) -> Result<Governor, Error> {
    builder(&World::default(), Instant::now()).policy(policy(yaml)).build()
}

#[test]
fn build_refuses_what_the_contracts_alone_show_to_be_dead() {
    let policies = [
        "caps: [{ match: { resource: entries }, max_count: 1, over: deny }]",
        "caps: [{ match: { effect: delete, resource: entry }, max_count: 1, over: deny }]",
        "caps: [{ match: { resource: '{card,mail}' }, max_amount: { value: 1, currency: EUR }, over: deny }]",
        "quiet_hours: [{ between: ['01:00', '02:00'], scope: { effect: send, resource: Mail }, verdict: pause }]",
        "tools:\n  - { match: '*', verdict: allow }\n  - { match: mail, verdict: deny, optional: true }",
        "tools: [{ match: 'c*', verdict: allow }, { match: charge, when: $args.amount > 5, verdict: deny }]",
        "tools: [{ match: set, verdict: pause }, { match: mail, verdict: pause }, { match: '{mail,set}', verdict: deny }]",
        "tools: [{ match: set, when: $args.a, verdict: allow }, { match: set, when: $args.a, verdict: pause }]",
        "quiet_hours:\n  - { between: ['22:00', '06:00'], verdict: pause }\n  - { between: ['23:00', '01:00'], scope: { effect: send }, verdict: deny }",
    ];
    let errors = policies.map(|yaml| format!("{:?}", build(yaml).unwrap_err()));
    insta::assert_snapshot!(errors.join("\n"), @r#"
    policy_invalid: policy:1: caps[0].match.resource: no contract has the resource `entries`; the nearest is `entry`; correct it, or add `optional: true` if it may be absent
    policy_invalid: policy:1: caps[0].match.resource: no effect on `entry` has this rule's type and quantity (it has `create`, `update`); correct it, or add `optional: true` if it may be absent
    policy_invalid: policy:1: caps[0].match.resource: no effect on `mail` has this rule's type and quantity (it has `send`); correct it, or add `optional: true` if it may be absent
    policy_invalid: policy:1: quiet_hours[0].scope.resource: no contract has the resource `Mail`; the nearest is `mail`; correct it, or add `optional: true` if it may be absent
    policy_invalid: policy:3: tools[1]: this rule never applies, because the first that fits wins; put it before `tools[0]`, or remove it
    policy_invalid: policy:1: tools[1]: this rule never applies, because the first that fits wins; put it before `tools[0]`, or remove it
    policy_invalid: policy:1: tools[2]: this rule never applies, because the first that fits wins; put it before `tools[0]`, or remove it
    policy_invalid: policy:1: tools[1]: this rule never applies, because the first that fits wins; put it before `tools[0]`, or remove it
    policy_invalid: policy:3: quiet_hours[1]: this rule never applies, because the first that fits wins; put it before `quiet_hours[0]`, or remove it
    "#);
}

#[tokio::test(start_paused = true)]
async fn a_name_that_no_tool_has_stops_every_call_and_no_rewind() {
    let mut errors = Vec::new();
    for yaml in [
        "tools: [{ match: find-charge, verdict: deny }]",
        "tools: [{ match: 'charge,refund', verdict: pause }]",
        "tools: [{ match: '{charge,refnd}', verdict: deny }]",
        "tools: [{ match: mail@1.0.0, verdict: deny }]",
        "caps: [{ match: { effect: read, resource: gets }, max_count: 1, over: deny }]",
        "rate_limits: [{ match: Mail, calls: 1, every: 1h }]",
        "circuits: [{ match: stocks }]",
    ] {
        let rig = Rig::new().await;
        rig.run(set("colour", "blue")).await;
        let governor = rig.process().policy(policy(yaml)).build().unwrap();
        let error = governor.start(agent()).await.unwrap().govern(charge(5, "a")).await.unwrap_err();
        assert_eq!(governor.check().await, Err(error.clone()));
        assert_eq!(rig.world.count("charge"), 0, "{yaml}");
        errors.push(format!("{error:?}"));

        let report = governor.operator(person()).rewind(rig.session.id(), Rewind::all()).await.unwrap();
        assert!(report.is_fully_rewound(), "{report}");
        assert_eq!(rig.world.entries(), start(), "{yaml}");
    }
    insta::assert_snapshot!(errors.join("\n"), @r#"
    policy_invalid: policy:1: tools[0].match: no tool is called `find-charge`; the nearest is `find_charge`; correct it, or add `optional: true` if it may be absent
    policy_invalid: policy:1: tools[0].match: no tool is called `charge,refund`; for several names write "{charge,refund}"; correct it, or add `optional: true` if it may be absent
    policy_invalid: policy:1: tools[0].match: no tool is called `refnd`; the nearest is `refund`; correct it, or add `optional: true` if it may be absent
    policy_invalid: policy:1: tools[0].match: no tool is called `mail@1.0.0`; the nearest is `mail`; correct it, or add `optional: true` if it may be absent
    policy_invalid: policy:1: caps[0].match.resource: no contract has the resource `gets`; the nearest is `get`; correct it, or add `optional: true` if it may be absent
    policy_invalid: policy:1: rate_limits[0].match: no tool is called `Mail`; the nearest is `mail`; correct it, or add `optional: true` if it may be absent
    policy_invalid: policy:1: circuits[0].match: no tool is called `stocks`; the nearest is `stock`; correct it, or add `optional: true` if it may be absent
    "#);
}

#[tokio::test(start_paused = true)]
async fn rules_that_can_apply_or_that_fail_closed_are_accepted() {
    for yaml in [
        "tools: [{ match: nothing, verdict: deny, optional: true }]",
        "tools: [{ match: nothing, verdict: allow }, { match: 'drop_*', verdict: deny }]",
        "tools: [{ match: refund, verdict: pause }, { match: wipe, verdict: deny }]",
        "tools: [{ match: charge, verdict: pause }, { match: charge, when: $args.amount > 5, verdict: deny }]",
        "tools: [{ match: mail, verdict: allow }, { match: '{mail,charge}', verdict: deny }]",
        "caps: [{ match: { resource: nothing }, max_count: 1, over: deny, optional: true }]",
        "caps: [{ match: { effect: read, resource: get }, max_count: 1, over: deny }]",
        "caps: [{ match: { effect: execute }, max_count: 1, over: deny }]",
        "quiet_hours: [{ between: ['23:00', '01:00'], verdict: deny }, { between: ['22:00', '06:00'], verdict: pause }]",
        "quiet_hours: [{ between: ['22:00', '06:00'], verdict: deny }, { between: ['05:00', '23:00'], scope: { effect: send }, verdict: pause }]",
        "rate_limits: [{ match: nothing, calls: 1, every: 1h, optional: true }]",
    ] {
        let rig = Rig::with_policy(yaml).await;
        rig.run(set("colour", "blue")).await;
        assert_eq!(rig.world.entries()["colour"], "blue", "{yaml}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_governor_without_contracts_rewinds_under_a_policy_that_build_would_refuse() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    let dead = policy("tools: [{ match: '*', verdict: allow }, { match: mail, verdict: deny }]");
    let governor = rig.process().contracts(ContractSet::default()).policy(dead).build().unwrap();
    let report = governor.operator(person()).rewind(rig.session.id(), Rewind::all()).await.unwrap();
    assert!(report.is_fully_rewound(), "{report}");
    assert_eq!(rig.world.entries(), start());
    let refused = governor.start(agent()).await.unwrap().govern(get("colour")).await.unwrap_err();
    assert_eq!(refused.code(), Code::PolicyInvalid);
}

#[derive(Default)]
struct Server {
    is_down: AtomicBool,
    has_dropped_peek: AtomicBool,
    calls: AtomicUsize,
}

#[async_trait]
impl Transport for Server {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        if self.is_down.load(Ordering::SeqCst) {
            return Err(CallError::not_sent("connection refused"));
        }
        let mut tools = vec![ToolInfo::new("look").read_only(true)];
        if !self.has_dropped_peek.load(Ordering::SeqCst) {
            tools.push(ToolInfo::new("peek").read_only(true));
        }
        Ok(tools)
    }

    async fn call(&self, _: &Request) -> Result<Reply, CallError> {
        self.calls.fetch_add(1, Ordering::SeqCst);
        Ok(Value::Null.into())
    }
}

#[tokio::test]
async fn a_server_that_is_down_or_drops_a_tool_later_makes_no_rule_dead() {
    let server = Arc::new(Server::default());
    server.is_down.store(true, Ordering::SeqCst);
    let rules = policy("tools: [{ match: peek, verdict: deny }]");
    let governor = Governor::builder().transport(server.clone()).policy(rules).build().unwrap();
    let session = governor.start(agent()).await.unwrap();
    assert_eq!(session.govern(bare("look")).await.unwrap_err().code(), Code::UpstreamUnavailable);

    server.is_down.store(false, Ordering::SeqCst);
    assert_eq!(refused(session.govern(bare("peek")).await.unwrap()), Code::PolicyDenied);
    server.has_dropped_peek.store(true, Ordering::SeqCst);
    session.refresh_tools().await.unwrap();
    done(session.govern(bare("look")).await.unwrap());
    assert_eq!(server.calls.load(Ordering::SeqCst), 1);
}

#[test]
fn an_amount_may_not_escape_a_spend_cap_through_its_effect_type() {
    let amount = "amount: { value: $args.amount, currency: EUR }";
    let build = |effects: &str, more_caps: &str| {
        let tip =
            format!("- {{ belay_contract: '0.2', tool: tip, reversibility: irreversible, effects: [{effects}] }}");
        let cap = "{ match: { effect: spend }, max_amount: { value: 100, currency: EUR }, over: deny }";
        Governor::builder().contracts(amended(&[], &tip)).policy(policy(&format!("caps: [{cap}{more_caps}]"))).build()
    };
    let sent = format!("{{ type: send, resource: card, {amount} }}");
    insta::assert_snapshot!(build(&sent, "").unwrap_err(), @r#"
    policy:1: caps[0].match: `tip` has an `amount` in an effect of type `send`, which this cap on `spend` does not see; make that effect a `spend`, remove `effect` here, or add a `max_amount` cap for `send`
    "#);
    build(&sent, ", { match: { effect: send }, max_amount: { value: 9, currency: EUR }, over: deny }").unwrap();
    build(&format!("{sent}, {{ type: spend, resource: card, {amount} }}"), "").unwrap();
    build(&format!("{{ type: read, resource: card, {amount} }}"), "").unwrap();
}

#[tokio::test]
async fn a_tool_that_changes_things_cannot_be_declared_a_read() {
    let read = "belay_contract: '0.2', tool: pay, effects: [{ type: read, resource: card }]";
    let plain = format!("- {{ {read}, reversibility: irreversible }}");
    let undone_by =
        |tool: &str| format!("- {{ {read}, reversibility: reversible, undo: {{ tool: {tool}, args: {{}} }} }}");
    let hinted = |read_only| ToolInfo::new("pay").read_only(read_only).pinned("server", json!({}));
    let mut errors = Vec::new();
    for (contracts, pay, runs) in [
        (plain.clone(), ToolInfo::new("pay").read_only(false), false),
        (undone_by("repay"), ToolInfo::new("pay"), false),
        (undone_by("charge"), ToolInfo::new("pay"), false),
        (plain.clone(), hinted(false), true),
        (plain, ToolInfo::new("pay"), true),
        (undone_by("pay"), hinted(false), true),
        (undone_by("stock"), ToolInfo::new("pay"), true),
    ] {
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = calls.clone();
        let tools = Tools::new().mutation("repay", |()| async { Ok(()) }).tool(pay, move |()| {
            counted.fetch_add(1, Ordering::SeqCst);
            async { Ok(()) }
        });
        let called = async {
            let governor = Governor::builder().contracts(amended(&[], &contracts)).transport(tools).build()?;
            governor.start(agent()).await?.govern(bare("pay")).await
        };
        errors.extend(called.await.err().map(|error| format!("{error:?}")));
        assert_eq!(calls.load(Ordering::SeqCst), usize::from(runs), "{contracts}");
    }
    insta::assert_snapshot!(errors.join("\n"), @r#"
    contract_invalid: the contracts make `pay` a read, but the host registered it as a mutation; declare what it changes, or register it as a read
    contract_invalid: the contracts make `pay` a read, but its undo, `repay`, is no read; declare what it changes, or remove the undo and say `irreversible`
    contract_invalid: the contracts make `pay` a read, but its undo, `charge`, is no read; declare what it changes, or remove the undo and say `irreversible`
    "#);
}

#[test]
fn a_policy_file_with_nothing_in_it_is_refused() {
    let load = |text: &str| Policy::from_source(Source::new("p.yaml", text.as_bytes()), &Limits::default());
    for empty in ["", "\n", "\u{feff}\r\n"] {
        assert!(load(empty).unwrap_err().to_string().starts_with("p.yaml: the file is empty"), "{empty:?}");
    }
    for deliberate in ["{}", "# No rules yet.\n"] {
        assert_eq!(load(deliberate).unwrap().hash(), Policy::default().hash());
    }
}

#[tokio::test(start_paused = true)]
async fn a_conditional_deny_beats_an_earlier_pause_and_an_approval_of_it() {
    let pause = "{ match: charge, verdict: pause }";
    let rig = Rig::with_policy(&format!("tools: [{pause}]")).await;
    rig.operator.approve(&rig.park(charge(500, "large")).await).await.unwrap();

    let stricter = policy(&format!("tools: [{pause}, {{ match: 'c*', when: $args.amount > 100, verdict: deny }}]"));
    let session = rig.process().policy(stricter).build().unwrap().resume(rig.session.id(), agent()).await.unwrap();
    assert_eq!(refused(session.govern(charge(500, "large")).await.unwrap()), Code::PolicyDenied);
    assert!(matches!(session.govern(charge(5, "small")).await.unwrap(), Outcome::Pending(_)));
    assert_eq!(rig.world.count("charge"), 0);
}

#[tokio::test(start_paused = true)]
async fn the_ledger_keeps_the_policy_of_the_last_start_or_resume() {
    let rig = Rig::new().await;
    let kept = async || rig.elsewhere().operator(person()).session_policy(rig.session.id()).await.unwrap().unwrap();
    assert_eq!(kept().await.hash(), Policy::default().hash());

    let full = policy(
        "belay_policy: '0.2'
timezone: Europe/Madrid
access: [{ match: '*', verdict: allow }]
defaults: { anomaly: { z_score_threshold: 2.5 } }
caps: [{ max_amount: { value: 19.99, currency: EUR }, per: identity, window: 1d, over: pause }]
tools: [{ match: restore, when: $args.key == 'colour', verdict: pause, optional: true }]
quiet_hours: [{ between: ['01:00', '02:00'], verdict: deny }]
rate_limits: [{ calls: 9, every: 1s }]
circuits: [{ match: '*' }]
approvals: { expires: 2h }",
    );
    let governor = rig.process().policy(full.clone()).build().unwrap();
    done(governor.resume(rig.session.id(), agent()).await.unwrap().govern(set("colour", "blue")).await.unwrap());
    assert_eq!(kept().await.hash(), full.hash());
    let started = governor.start(agent()).await.unwrap();
    assert_eq!(rig.operator.session_policy(started.id()).await.unwrap().unwrap().hash(), full.hash());

    let operator = rig.process().policy(kept().await).build().unwrap().operator(person());
    assert_eq!(classes(&operator.rewind(rig.session.id(), Rewind::all()).await.unwrap()), [Class::Paused]);
    assert_eq!(rig.world.entries()["colour"], "blue");
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn an_access_deny_that_matches_no_tool_stops_every_call_unless_it_is_optional() {
    for (optional, calls) in [(false, 0), (true, 1)] {
        let deny = format!("{{ match: Charge, verdict: deny, optional: {optional} }}");
        let rig = Rig::with_policy(&format!("access: [{{ match: '*', verdict: allow }}, {deny}]")).await;
        let code = rig.session.govern(charge(5, "a")).await.err().map(|error| error.code());
        assert_eq!(code, (!optional).then_some(Code::PolicyInvalid));
        assert_eq!(rig.world.count("charge"), calls);
    }
}
