//! Finding steps, sessions and approvals across sessions.

use belay::search::Query;
use belay::{ApprovalState, StepStatus};

use crate::fixture::*;

/// Three sessions of two agents, which take turns at a call a minute. Each call sets the entry that has its number.
async fn busy() -> Rig {
    let rig = Rig::new().await;
    let mut sessions = vec![rig.session.clone()];
    for name in ["bot", "clerk"] {
        pass(SECOND).await;
        sessions.push(rig.governor.start(Principal::new(name).unwrap()).await.unwrap());
    }
    for number in 0..12 {
        pass(MINUTE).await;
        done(sessions[number % 3].govern(set(&format!("entry-{number:02}"), number)).await.unwrap());
    }
    rig
}

async fn numbers(rig: &Rig, query: Query) -> Vec<u64> {
    let mut numbers = Vec::new();
    for found in rig.operator.find_steps(query).await.unwrap().items {
        numbers.push(rig.operator.step_args(&found.step).await.unwrap()["value"].as_u64().unwrap());
    }
    numbers
}

#[tokio::test(start_paused = true)]
async fn each_condition_narrows_the_steps() {
    let rig = busy().await;
    let all = rig.operator.find_steps(Query::new()).await.unwrap().items;
    assert_eq!(numbers(&rig, Query::new()).await, Vec::from_iter(0..12));
    assert_eq!(numbers(&rig, Query::new().since(all[4].step.at).until(all[7].step.at)).await, [4, 5, 6]);
    assert_eq!(numbers(&rig, Query::new().agent("clerk")).await, [2, 5, 8, 11]);
    assert_eq!(numbers(&rig, Query::new().text("ENTRY-1").tool("set")).await, [10, 11]);
    assert_eq!(numbers(&rig, Query::new().tool("get")).await, [0; 0]);
    assert!(rig.rewind(Rewind::to_step(2)).await.is_fully_rewound());
    assert_eq!(numbers(&rig, Query::new().status(StepStatus::Compensated)).await, [6, 9]);
}

#[tokio::test(start_paused = true)]
async fn pages_skip_and_repeat_nothing_even_within_one_instant() {
    let rig = busy().await;
    for number in 12..17 {
        rig.run(set("same-time", number)).await;
    }
    for size in [1, 2, 5, 17] {
        let (mut query, mut listed) = (Query::new().limit(size), Vec::new());
        loop {
            listed.extend(numbers(&rig, query.clone()).await);
            let Some(next) = rig.operator.find_steps(query.clone()).await.unwrap().next else { break };
            query = query.after(next);
        }
        listed[11..].sort_unstable();
        assert_eq!(listed, Vec::from_iter(0..17), "{size}");
    }
    for query in [Query::new().limit(0), Query::new().after("nonsense")] {
        assert_eq!(rig.operator.find_steps(query).await.unwrap_err().code(), Code::InvalidRequest);
    }
}

#[tokio::test(start_paused = true)]
async fn a_text_is_found_in_a_large_value_and_as_it_reads_and_not_in_a_secret() {
    let rig = Rig::new().await;
    rig.run(set("large", format!("{}needle{}", noise(1, 300_000), noise(2, 300_000)))).await;
    rig.run(set("quoted", "say \"Ünïcode\"\n")).await;
    rig.run(set("login", json!({ "password": "correct horse" }))).await;
    for (text, steps) in [("needle", &[1][..]), ("\"ünïcode\"", &[2]), ("correct horse", &[])] {
        let found = rig.operator.find_steps(Query::new().text(text)).await.unwrap().items;
        assert_eq!(found.iter().map(|found| found.step.step).collect::<Vec<_>>(), steps, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_search_from_a_time_and_a_restart_read_no_older_session() {
    let rig = Rig::new().await;
    for _ in 0..200 {
        done(rig.governor.start(agent()).await.unwrap().govern(get("colour")).await.unwrap());
    }
    pass(5 * MINUTE).await;
    rig.run(set("colour", 1)).await;
    let since = rig.operator.log(rig.session.id()).await.unwrap()[0].at;
    rig.store.switches().event_reads = 0;
    assert_eq!(numbers(&rig, Query::new().since(since)).await, [1]);
    assert_eq!(rig.governor.unfinished(&agent()).await.unwrap(), []);
    assert!(rig.store.switches().event_reads < 5);
}

#[tokio::test(start_paused = true)]
async fn sessions_and_approvals_are_found_too() {
    let rig = busy().await;
    let first = rig.operator.find_sessions(Query::new().agent("bot").limit(1)).await.unwrap();
    assert_eq!(&first.items[0].id, rig.session.id());
    let rest = rig.operator.find_sessions(Query::new().after(first.next.unwrap())).await.unwrap();
    assert_eq!(rest.items.iter().map(|session| &*session.initiated_by).collect::<Vec<_>>(), ["bot", "clerk"]);

    let rejected = rig.park(mail(&["ana@example.org"])).await;
    pass(SECOND).await;
    let pending = rig.park(mail(&["ben@example.org"])).await;
    rig.operator.decide(&rejected, Decision::reject()).await.unwrap();
    let ids = async |query, state| -> Vec<_> {
        rig.operator.find_approvals(query, state).await.unwrap().items.into_iter().map(|found| found.id).collect()
    };
    assert_eq!(ids(Query::new().tool("mail"), None).await, [rejected.clone(), pending.clone()]);
    assert_eq!(ids(Query::new(), Some(ApprovalState::Rejected)).await, [rejected]);
    assert_eq!(ids(Query::new().text("ben@"), None).await, [pending]);
}
