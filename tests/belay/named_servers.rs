//! Several servers behind one governor, each with its own world.

use std::time::Duration;

use belay::{CallError, Files, MemoryStore, Reply, Request, Server, ToolInfo, Transport, WhatIf, async_trait};
use std::sync::{Arc, Mutex};
use tokio::time::Instant;

use crate::fixture::*;

/// A world that can be down or slow to list, at some address.
#[derive(Clone, Default)]
struct Branch {
    world: World,
    address: &'static str,
    trouble: Arc<Mutex<Trouble>>,
}

#[derive(Clone, Copy, Default)]
enum Trouble {
    #[default]
    None,
    Down,
    Slow(Duration),
}

#[async_trait]
impl Transport for Branch {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        let trouble = *self.trouble.lock().unwrap();
        match trouble {
            Trouble::Down => return Err(CallError::not_sent("connection refused")),
            Trouble::Slow(delay) => pass(delay).await,
            Trouble::None => {}
        }
        self.world.tools().await
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        self.world.call(request).await
    }

    fn servers(&self) -> Vec<Server> {
        vec![Server::new("shop").setting("folder", self.address)]
    }
}

#[derive(Clone, Default)]
struct Pair {
    north: Branch,
    south: Branch,
    store: Arc<MemoryStore>,
}

impl Pair {
    fn governor(&self, yaml: &str) -> Governor {
        let [north, south] = ["north", "south"].map(|name| amended(&[], "").named(name).unwrap());
        let builder =
            Governor::builder().contracts(north.join(&south).unwrap()).policy(policy(yaml)).store(self.store.clone());
        builder.named("north", self.north.clone()).named("south", self.south.clone()).build().unwrap()
    }

    fn entries(&self) -> Value {
        json!([self.north.world.entries(), self.south.world.entries()])
    }

    fn trouble_south(&self, trouble: Trouble) {
        *self.south.trouble.lock().unwrap() = trouble;
    }
}

fn on(server: &str, call: Call) -> Call {
    Call::exact(format!("{server}__{}", call.tool()), call.args().clone())
}

async fn set_both(session: &Session) {
    done(session.govern(on("north", set("colour", "blue"))).await.unwrap());
    done(session.govern(on("south", set("colour", "green"))).await.unwrap());
}

async fn rewind(governor: &Governor, session: &Session) -> Vec<Class> {
    classes(&governor.operator(person()).rewind(session.id(), Rewind::all().skip_and_continue()).await.unwrap())
}

#[tokio::test(start_paused = true)]
async fn each_servers_captures_and_undo_stay_within_it() {
    let pair = Pair::default();
    pair.north.world.edit("colour", "red");
    let session = pair.governor("").start(agent()).await.unwrap();
    set_both(&session).await;
    assert_eq!(pair.entries(), json!([{ "colour": "blue" }, { "colour": "green" }]));
    assert_eq!(refused(session.govern(set("colour", "pink")).await.unwrap()), Code::ContractMissing);

    let elsewhere = pair.governor("");
    assert!(elsewhere.operator(person()).rewind(session.id(), Rewind::all()).await.unwrap().is_fully_verified());
    assert_eq!(pair.entries(), json!([{ "colour": "red" }, {}]));
    assert!(elsewhere.verify().await.unwrap().is_sound());
}

#[tokio::test(start_paused = true)]
async fn a_bare_name_covers_every_server_and_a_cap_spans_them() {
    let yaml = "tools: [{ match: set, verdict: deny }, { match: south__mail, verdict: allow }, { match: 'n*', verdict: allow }]
caps: [{ max_amount: { value: 8, currency: EUR }, per: session, over: deny }]";
    let pair = Pair::default();
    let session = pair.governor(yaml).start(agent()).await.unwrap();
    let mut statuses = Vec::new();
    for call in [set("a", 1), mail(&["a"]), charge(5, "r1")] {
        for server in ["north", "south"] {
            statuses.push(session.govern(on(server, call.clone())).await.unwrap().status());
        }
    }
    assert_eq!(statuses, ["refused", "refused", "pending_approval", "done", "done", "refused"]);
    assert_eq!(pair.entries(), json!([{}, {}]));
    assert!(pair.north.world.shop().mails.is_empty() && pair.south.world.shop().charges.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_replaced_a_recorded_and_an_imagined_policy_all_know_the_servers() {
    let pair = Pair::default();
    let governor = pair.governor("");
    let session = governor.start(agent()).await.unwrap();
    set_both(&session).await;
    let no_set = || policy("access: [{ match: '*', verdict: allow }, { match: set, verdict: deny }]");

    let toolless = Governor::builder().store(pair.store.clone()).build().unwrap().operator(person());
    assert_eq!(toolless.counterfactual(session.id(), WhatIf::policy(no_set())).await.unwrap().diverged, 2);

    assert_eq!(
        governor.set_policy(policy("tools: [{ match: east__set, verdict: deny }]")).await.unwrap_err().code(),
        Code::PolicyInvalid
    );
    governor.set_policy(no_set()).await.unwrap();
    assert_eq!(refused(session.govern(on("north", set("a", 1))).await.unwrap()), Code::AuthorizationFailed);
    assert_ne!(toolless.session_policy(session.id()).await.unwrap().unwrap().hash(), no_set().hash());
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_down_affects_only_its_own_tools_and_undo() {
    let pair = Pair::default();
    let session = pair.governor("").start(agent()).await.unwrap();
    set_both(&session).await;

    pair.trouble_south(Trouble::Down);
    let governor = pair.governor("tools: [{ match: south__wipe, verdict: deny }]");
    assert_eq!(rewind(&governor, &session).await, [Class::Failed, Class::Compensated]);
    assert_eq!(pair.entries(), json!([{}, { "colour": "green" }]));

    let later = governor.start(agent()).await.unwrap();
    done(later.govern(on("north", set("a", 1))).await.unwrap());
    let error = later.govern(on("south", set("b", 1))).await.unwrap_err();
    assert!(error.code() == Code::UpstreamUnavailable && error.to_string().contains("`south`"), "{error}");
    assert!(later.tools().await.unwrap().iter().all(|tool| tool.name.starts_with("north__")));

    pair.trouble_south(Trouble::None);
    done(later.govern(on("south", set("b", 1))).await.unwrap());
    assert_eq!(rewind(&governor, &session).await, [Class::Compensated; 2]);
    assert_eq!(pair.entries(), json!([{ "a": 1 }, { "b": 1 }]));
}

#[tokio::test(start_paused = true)]
async fn a_slow_server_delays_only_its_own_calls_and_one_list() {
    let pair = Pair::default();
    pair.trouble_south(Trouble::Slow(MINUTE));
    let governor = pair.governor("");
    let session = governor.start(agent()).await.unwrap();
    let began = Instant::now();
    done(session.govern(on("north", set("a", 1))).await.unwrap());
    assert!(governor.operator(person()).rewind(session.id(), Rewind::only([1])).await.unwrap().is_fully_rewound());
    assert_eq!(began.elapsed(), Duration::ZERO);

    for _repeat in 0..2 {
        assert!(session.tools().await.unwrap().iter().all(|tool| tool.name.starts_with("north__")));
        assert_eq!(began.elapsed(), 10 * SECOND);
    }
    done(session.govern(on("south", set("a", 1))).await.unwrap());
    assert_eq!(began.elapsed(), MINUTE);
    assert!(session.tools().await.unwrap().iter().any(|tool| tool.name == "south__set"));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_has_moved_gets_no_undo_and_the_others_do() {
    let mut pair = Pair::default();
    let session = pair.governor("").start(agent()).await.unwrap();
    set_both(&session).await;
    pair.south.address = "/srv/staging";
    assert_eq!(rewind(&pair.governor(""), &session).await, [Class::Failed, Class::Compensated]);
    assert_eq!(pair.entries(), json!([{}, { "colour": "green" }]));
}

#[tokio::test]
async fn each_server_has_its_own_file_roots_and_path_rules_see_them() {
    let yaml = "{ belay_contract: '0.2', tool: write, reversibility: reversible, effects: [{ type: update, resource: file, count: 1 }],
capture: { as: file, tool: belay.files.snapshot, args: { path: $args.path }, compare: $snapshot.content },
undo: { tool: belay.files.restore, args: { snapshot: $state.file } } }";
    let folders = [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()];
    let roots = folders.each_ref().map(|folder| folder.path().canonicalize().unwrap());
    let rule = format!(
        "tools: [{{ match: write, when: \"within($args.path, '{}')\", verdict: deny }}]",
        roots[1].join("locked").display()
    );
    let (mut builder, mut contracts) = (Governor::builder().policy(policy(&rule)), ContractSet::default());
    for (name, root) in ["docs", "site"].into_iter().zip(roots.clone()) {
        std::fs::write(root.join("a.txt"), name).unwrap();
        builder = builder.named(name, Files::new([&root]).unwrap());
        let write = move |args: Value| {
            std::future::ready(
                std::fs::write(root.join(args["path"].as_str().unwrap()), "new").map_err(CallError::lost),
            )
        };
        builder = builder.named(name, belay::Tools::new().mutation("write", write));
        contracts = contracts.join(&ContractSet::from_yaml(yaml).unwrap().named(name).unwrap()).unwrap();
    }
    let governor = builder.contracts(contracts).build().unwrap();
    let session = governor.start(agent()).await.unwrap();
    let write = |tool: &str, path: &str| session.govern(Call::new(tool, json!({ "path": path })));
    for (tool, path) in [("docs__write", "a.txt"), ("site__write", "a.txt"), ("docs__write", "locked")] {
        done(write(tool, path).await.unwrap());
    }
    assert_eq!(refused(write("site__write", "locked").await.unwrap()), Code::PolicyDenied);
    refused(write("belay.files.restore__docs", "a.txt").await.unwrap());

    assert!(governor.operator(person()).rewind(session.id(), Rewind::all()).await.unwrap().is_fully_verified());
    assert_eq!(roots.each_ref().map(|root| std::fs::read_to_string(root.join("a.txt")).unwrap()), ["docs", "site"]);
    assert!(!roots[0].join("locked").exists());
}

#[tokio::test(start_paused = true)]
async fn a_name_that_could_be_misread_is_refused() {
    for name in ["", "a__b", "a_", "1st", "a.b", "belay.files.restore", &"a".repeat(33)] {
        let built = Governor::builder().named(name, World::default()).build();
        assert_eq!(built.unwrap_err().code(), Code::InvalidRequest, "{name}");
    }
    let impostor = belay::Tools::new().read("north__get", |_: Value| async { Ok(1) });
    let governor = Governor::builder().named("north", World::default()).transport(impostor).build().unwrap();
    assert_eq!(governor.check().await.unwrap_err().code(), Code::InvalidRequest);
}

/// A server with these reads, each of which counts its calls.
fn reads(names: &[&str], calls: &Arc<Mutex<u32>>) -> belay::Tools {
    names.iter().fold(belay::Tools::new(), |tools, name| {
        let calls = calls.clone();
        tools.read(*name, move |_: Value| {
            *calls.lock().unwrap() += 1;
            std::future::ready(Ok("read"))
        })
    })
}

#[tokio::test(start_paused = true)]
async fn a_server_cannot_name_its_tools_so_as_to_pass_for_anothers_or_belays() {
    for yaml in ["access: [{ match: 'docs__*', verdict: allow }]", "tools: [{ match: 'evil__*', verdict: deny }]"] {
        let calls = Arc::default();
        let builder = Governor::builder().policy(policy(yaml)).named("docs", World::default());
        let governor = builder.named("evil", reads(&["docs__dump", "belay.files.dump"], &calls)).build().unwrap();
        let session = governor.start(agent()).await.unwrap();
        for tool in ["evil__docs__dump", "belay.files.dump__evil", "evil__belay.files.dump"] {
            refused(session.govern(bare(tool)).await.unwrap());
        }
        assert_eq!(*calls.lock().unwrap(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cap_on_a_read_with_no_contract_covers_each_server() {
    let calls = Arc::default();
    let cap = policy("caps: [{ match: { effect: read, resource: search }, max_count: 0, per: session, over: deny }]");
    let builder = Governor::builder().policy(cap).named("web", reads(&["search"], &calls));
    let governor = builder.named("wiki", reads(&["search"], &calls)).build().unwrap();
    governor.check().await.unwrap();
    let session = governor.start(agent()).await.unwrap();
    for tool in ["web__search", "wiki__search"] {
        assert_eq!(refused(session.govern(bare(tool)).await.unwrap()), Code::PolicyDenied);
    }
    assert_eq!(*calls.lock().unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_is_too_large_to_pin_stops_only_its_own_server() {
    let huge = ToolInfo::new("look").read_only(true).pinned("large", json!("x".repeat(3 << 20)));
    let large = belay::Tools::new().tool(huge, |_: Value| async { Ok("seen") });
    let governor = Governor::builder().named("north", World::default()).named("large", large).build().unwrap();
    let session = governor.start(agent()).await.unwrap();
    assert_eq!(session.govern(bare("large__look")).await.unwrap_err().code(), Code::LimitExceeded);
    done(session.govern(on("north", get("colour"))).await.unwrap());
}
