//! The quota and caps `per: identity`: what one principal may use over all its sessions.

use belay::Verdict;
use futures_util::future::join_all;

use crate::fixture::*;

fn quota(max: u64, window: &str) -> String {
    let quota = format!("{{ enabled: true, window: {window}, max_irreversible_actions: {max}, verdict: deny }}");
    format!("defaults: {{ irreversible: allow, quota: {quota} }}")
}

fn spending(max: u64, window: &str) -> String {
    format!("{{ max_amount: {{ value: {max}, currency: EUR }}, per: identity, window: {window}, over: deny }}")
}

async fn another(rig: &Rig, yaml: &str) -> Session {
    rig.process().policy(policy(yaml)).build().unwrap().start(agent()).await.unwrap()
}

async fn runs(session: &Session, call: Call) -> bool {
    matches!(session.govern(call).await.unwrap(), Outcome::Done(_))
}

#[tokio::test(start_paused = true)]
async fn a_quota_holds_across_processes_for_one_principal_and_frees_when_it_says() {
    let rig = Rig::with_policy(&quota(2, "1h")).await;
    rig.run(mail(&["a"])).await;
    pass(20 * MINUTE).await;
    let second = another(&rig, &quota(2, "1h")).await;
    assert!(runs(&second, mail(&["b"])).await);
    insta::assert_snapshot!(rig.govern(mail(&["c"])).await, @"refused: the call was denied: this call cannot be undone; the quota of such calls is 2 in 1h, and with 2 used, none is left until 2027-01-15T09:00:00.000000+00:00; call again after 2027-01-15T09:00:00.000000+00:00");
    rig.run(set("colour", "blue")).await;
    assert!(runs(&rig.governor.start(Principal::new("other").unwrap()).await.unwrap(), mail(&["d"])).await);

    pass(40 * MINUTE - SECOND).await;
    assert!(!runs(&second, mail(&["e"])).await);
    pass(SECOND).await;
    assert!(runs(&second, mail(&["f"])).await && !runs(&second, mail(&["g"])).await);
    assert_eq!(json!(rig.world.shop().mails), json!([["a"], ["b"], ["d"], ["f"]]));
    let budgets = json!([{ "meter": "irreversible", "used": "0", "wanted": "1", "window": 3_600 }]);
    let text = String::from_utf8(rig.event_texts().await.concat()).unwrap();
    assert!(text.contains(&format!(r#""payload":{{"budgets":{budgets},"reasons""#)), "{text}");
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn approved_calls_and_passthrough_calls_count() {
    let yaml = quota(2, "1d").replace("irreversible: allow", "irreversible: pause");
    let rig = Rig::with(|builder| builder.policy(policy(&yaml)).unsafe_passthrough("wipe")).await;
    let approvals = [rig.park(mail(&["a"])).await, rig.park(mail(&["b"])).await];
    for approval in &approvals {
        rig.operator.approve(approval).await.unwrap();
    }
    rig.run(bare("wipe")).await;
    rig.run(mail(&["a"])).await;
    assert_eq!(refused(rig.govern(mail(&["b"])).await), Code::PolicyDenied);
    assert_eq!(refused(rig.govern(bare("wipe")).await), Code::PolicyDenied);
    assert_eq!((rig.world.count("mail"), rig.world.count("wipe")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_given_back_and_a_doubt_only_once_it_is_settled() {
    let rig = Rig::with_policy(&quota(1, "1d")).await;
    rig.world.quirk_once("mail", Quirk::Reject);
    failed(rig.govern(mail(&["a"])).await);
    rig.world.quirk_once("mail", Quirk::LoseRequest);
    let lost = rig.govern(mail(&["b"])).await.step();
    refused(rig.govern(mail(&["c"])).await);

    // The operator's process has no quota in its policy.
    rig.elsewhere().operator(person()).resolve(rig.session.id(), lost, Resolution::not_applied()).await.unwrap();
    rig.run(mail(&["d"])).await;
    refused(rig.govern(mail(&["e"])).await);
    assert_eq!(json!(rig.world.shop().mails), json!([["d"]]));
}

#[tokio::test(start_paused = true)]
async fn a_late_answer_is_charged_again() {
    let contracts = amended(&[("mail", "timeout_ms: 1000")], "");
    let rig = Rig::with(|builder| builder.contracts(contracts).policy(policy(&quota(1, "1d")))).await;
    rig.world.quirk_once("mail", Quirk::Slow(MINUTE));
    let late = rig.govern(mail(&["a"])).await.step();
    rig.operator.resolve(rig.session.id(), late, Resolution::not_applied()).await.unwrap();
    assert_eq!(rig.session.plan(mail(&["b"])).await.unwrap().verdict, Verdict::Allow);
    pass(2 * MINUTE).await;
    refused(rig.govern(mail(&["b"])).await);
    assert_eq!(rig.world.count("mail"), 1);
}

#[tokio::test(start_paused = true)]
async fn editing_the_policy_resets_nothing() {
    let rig = Rig::with_policy(&format!("caps: [{}]", spending(100, "1d"))).await;
    rig.run(charge(70, "a")).await;
    pass(MINUTE).await;
    let edited = spending(90, "7d").replacen('{', "{ match: { resource: 'ca*' },", 1);
    let session =
        another(&rig, &format!("caps: [{{ match: {{ effect: send }}, max_count: 1, over: deny }}, {edited}]")).await;
    insta::assert_snapshot!(session.govern(charge(30, "b")).await.unwrap(), @"refused: the call was denied: would spend 30 EUR on card; the cap is 90 EUR in 7d, of which 70 EUR is used and 20 EUR is left; this call fits from 2027-01-22T08:00:00.000000+00:00; narrow `amount` to at most 20 EUR, or call again after 2027-01-22T08:00:00.000000+00:00");
    assert!(runs(&session, charge(20, "c")).await);

    // The host with the shorter window keeps what the other one needs.
    pass(3 * 24 * 60 * MINUTE).await;
    rig.run(charge(100, "d")).await;
    let refusal = session.govern(charge(1, "e")).await.unwrap().to_string();
    assert!(refusal.contains("190 EUR is used"), "{refusal}");
    assert_eq!(rig.world.shop().charges, [70, 20, 100]);
}

#[tokio::test(start_paused = true)]
async fn two_windows_on_one_thing_each_hold() {
    let rig = Rig::with_policy(&format!("caps: [{}, {}]", spending(10, "1m"), spending(25, "30d"))).await;
    for n in 0..8 {
        drop(rig.govern(charge(10, &n.to_string())).await);
        pass(31 * SECOND).await;
    }
    assert_eq!(
        json!(rig.world.calls("charge")),
        json!([{ "amount": 10, "request": "0" }, { "amount": 10, "request": "2" }])
    );
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_behind_frees_nothing_and_one_that_is_ahead_drops_nothing() {
    let rig = Rig::with_policy(&quota(2, "1m")).await;
    let skewed = async |minutes: i64| {
        let clock = move || Timestamp::from_micros(1_800_000_000_000_000 + minutes * 60_000_000);
        rig.process().policy(policy(&quota(2, "1m"))).clock(clock).build().unwrap().start(agent()).await.unwrap()
    };
    rig.run(mail(&["a"])).await;
    assert!(runs(&skewed(30).await, mail(&["b"])).await);
    assert!(!runs(&skewed(-600).await, mail(&["c"])).await);
    refused(rig.govern(mail(&["d"])).await);
    assert_eq!(rig.world.count("mail"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_does_not_rest_on_a_unit_that_was_given_back_meanwhile() {
    let rig = Rig::with_policy(&quota(1, "1d")).await;
    rig.world.quirk_once("mail", Quirk::RejectSlowly(SECOND));
    let other = another(&rig, &quota(1, "1d")).await;
    let failing = tokio::spawn(async move { other.govern(mail(&["a"])).await.unwrap() });
    pass(SECOND / 2).await;
    rig.store.glitch("step_failed", Glitch::Slow(SECOND), 1);
    rig.run(mail(&["b"])).await;
    failed(failing.await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn parallel_reads_of_many_sessions_cannot_overshoot() {
    let yaml = "caps: [{ match: { effect: read }, max_count: 3, per: identity, window: 1h, over: deny }]";
    let rig = Rig::with_policy(yaml).await;
    rig.world.quirk_once("stock", Quirk::Reject);
    failed(rig.govern(bare("stock")).await);
    let sessions = join_all((0..4).map(|_| another(&rig, yaml))).await;
    let answered = join_all(sessions.iter().chain(&sessions).map(|session| runs(session, bare("stock")))).await;
    assert_eq!(answered.into_iter().filter(|ran| *ran).count(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_sessions_uses_the_whole_quota_and_no_call_is_an_error() {
    let yaml = quota(500, "1d");
    let rig = Rig::with_policy(&yaml).await;
    join_all((0..64).map(async |client| {
        let session = another(&rig, &yaml).await;
        for n in 0..8 {
            runs(&session, mail(&[&format!("{client}-{n}")])).await;
        }
    }))
    .await;
    assert_eq!(rig.world.count("mail"), 500);
}

#[tokio::test(start_paused = true)]
async fn a_session_on_a_slow_link_is_not_starved_by_one_that_never_rests() {
    let yaml = quota(1_000_000, "1d");
    let rig = Rig::with_policy(&yaml).await;
    let busy = another(&rig, &yaml).await;
    let busy = tokio::spawn(async move {
        for n in 0.. {
            runs(&busy, mail(&[&format!("busy-{n}")])).await;
            pass(SECOND / 100).await;
        }
    });
    rig.store.glitch("step_journaled", Glitch::Slow(SECOND / 40), ALWAYS);
    rig.run(mail(&["slow"])).await;
    busy.abort();
}

#[tokio::test(start_paused = true)]
async fn a_call_that_no_such_rule_meets_reads_and_writes_no_record_for_it() {
    let rig = Rig::with_policy(&format!("{}\ncaps: [{}]", quota(1, "1d"), spending(1, "1d"))).await;
    let before = rig.store.switches().record_reads;
    rig.run(Call::new("create", json!({ "key": "shape", "value": "round" }))).await;
    rig.run(get("colour")).await;
    assert_eq!(rig.store.switches().record_reads, before);
    assert_eq!(rig.store.scan("budget/", None, 9).await.unwrap(), []);
}
