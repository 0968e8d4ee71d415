//! The edges of typed tools: the shapes of their values, mistakes in a toolbox, secrets, panics and deploys.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use belay::permit::Begun;
use belay::testing::Judge;
use belay::tools::{Context, Contract, Data, Mutation, NoUndo, Read, Toolbox, Undo, cents};
use belay::{CallError, Error, Tools, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fixture::*;

/// The world of these tools: values by key.
#[derive(Default)]
struct Shelf(Mutex<BTreeMap<String, Value>>);

impl Shelf {
    fn all(&self) -> Value {
        json!(*self.0.lock().unwrap())
    }

    fn get<V: Data>(&self, key: &str) -> V {
        serde_json::from_value(self.all()[key].clone()).unwrap()
    }

    /// Null takes the key off the shelf.
    fn put(&self, key: &str, value: impl Serialize) {
        let mut values = self.0.lock().unwrap();
        values.insert(key.into(), json!(value));
        values.retain(|_, value| !value.is_null());
    }
}

type Cx = Context<Shelf>;

/// A rig whose governor has typed tools too.
struct Typed {
    rig: Rig,
    shelf: Arc<Shelf>,
}

impl Typed {
    async fn new(tools: Toolbox<Shelf>) -> Self {
        let shelf = Arc::new(Shelf::default());
        Self { rig: Rig::with(|builder| builder.transport(tools.with_state(shelf.clone()))).await, shelf }
    }

    fn process(&self, tools: Toolbox<Shelf>) -> Governor {
        self.rig.process().transport(tools.with_state(self.shelf.clone())).build().unwrap()
    }
}

fn only<T: Mutation<Shelf>>() -> Toolbox<Shelf> {
    Toolbox::default().mutation::<T>()
}

fn call(tool: &impl Mutation<Shelf>) -> Call {
    tool.to_call().unwrap()
}

fn mistake(tools: Toolbox<Shelf>) -> Error {
    Governor::builder().transport(tools.with_state(Shelf::default())).build().unwrap_err()
}

#[derive(Deserialize, JsonSchema, Serialize)]
#[schemars(bound = "", rename = "Glance")]
struct Glance<V> {
    key: String,
    #[serde(skip)]
    answer: PhantomData<V>,
}

fn glance<V>(key: &str) -> Glance<V> {
    Glance { key: key.into(), answer: PhantomData }
}

impl<V: Data> Read<Shelf> for Glance<V> {
    type Output = V;

    async fn run(self, cx: &Cx) -> Result<V, CallError> {
        Ok(cx.app().get(&self.key))
    }
}

/// Puts a value on the shelf, and answers with the old one.
#[derive(Deserialize, JsonSchema, Serialize)]
#[schemars(rename = "Swap")]
struct Swap<V> {
    key: String,
    new: V,
}

fn swap<V>(new: V) -> Swap<V> {
    Swap { key: "top".into(), new }
}

impl<V: Data + JsonSchema + Clone + PartialEq> Mutation<Shelf> for Swap<V> {
    type Output = V;
    type Capture = Glance<V>;
    type Undo = Self;

    fn contract() -> Contract<Self, Shelf> {
        Contract::new().updates("shelf", 1)
    }

    fn capture(&self) -> Glance<V> {
        glance(&self.key)
    }

    async fn run(self, cx: &Cx) -> Result<V, CallError> {
        let old = cx.app().get(&self.key);
        cx.app().put(&self.key, self.new);
        Ok(old)
    }

    /// There is an undo only if the snapshot and the result have both reached it intact.
    fn undo(&self, before: &V, old: &V) -> Option<Self> {
        (before == old).then(|| Self { key: self.key.clone(), new: old.clone() })
    }
}

async fn assert_swaps_back<V: Data + JsonSchema + Clone + PartialEq>(old: V, new: V) {
    let Typed { rig, shelf } = Typed::new(only::<Swap<V>>()).await;
    shelf.put("top", &old);
    let start = shelf.all();
    let done = rig.run(call(&swap(new.clone()))).await;
    assert_eq!((done.result, done.not_undoable), (json!(old), None));
    assert_eq!(shelf.all()["top"], json!(new));

    let report = rig.rewind(Rewind::all()).await;
    assert_eq!(shelf.all(), start);
    assert!(report.is_fully_verified(), "{report}");
}

#[derive(Clone, Deserialize, JsonSchema, PartialEq, Serialize)]
struct Id(u64);

/// It looks like the wrapper in which expressions see an answer that is no object.
#[derive(Clone, Deserialize, JsonSchema, PartialEq, Serialize)]
struct Cell<V> {
    value: V,
}

#[derive(Clone, Deserialize, JsonSchema, PartialEq, Serialize)]
enum Lamp {
    Off,
    Dimmed { percent: u8 },
}

#[tokio::test(start_paused = true)]
async fn a_result_and_a_snapshot_of_any_shape_reach_the_undo() {
    assert_swaps_back(Id(u64::MAX), Id(1)).await;
    assert_swaps_back(String::new(), "$args.key".to_owned()).await;
    assert_swaps_back("$args.key".to_owned(), String::new()).await;
    assert_swaps_back(false, true).await;
    assert_swaps_back(0.1 + 0.2, 1e300).await;
    assert_swaps_back(Vec::new(), vec![1, 2]).await;
    assert_swaps_back((1, 'a'), (2, 'b')).await;
    assert_swaps_back(Lamp::Off, Lamp::Dimmed { percent: 5 }).await;
    assert_swaps_back(Lamp::Dimmed { percent: 5 }, Lamp::Off).await;
    assert_swaps_back(Cell { value: 1 }, Cell { value: 2 }).await;
    assert_swaps_back(BTreeMap::new(), BTreeMap::from([(1, 2)])).await;
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_absent_before_or_after_is_put_back() {
    assert_swaps_back(None, Some(Id(1))).await;
    assert_swaps_back(Some(Id(1)), None).await;
    assert_swaps_back(None, Some(Cell { value: 1 })).await;
    assert_swaps_back(Some(Cell { value: 1 }), None).await;
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_reads_in_two_ways_gets_no_undo_and_not_a_wrong_one() {
    type Ambiguous = Option<Cell<Option<u8>>>;
    let Typed { rig, shelf } = Typed::new(only::<Swap<Ambiguous>>()).await;
    let done = rig.run(call(&swap::<Ambiguous>(Some(Cell { value: Some(1) })))).await;
    assert!(done.not_undoable.unwrap().contains("give its type another field"));
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Irreversible]);
    assert_eq!(shelf.all(), json!({ "top": { "value": 1 } }));
}

/// Has no fields, no result, no capture and no undo.
#[derive(Deserialize, JsonSchema, Serialize)]
struct Ring;

impl Mutation<Shelf> for Ring {
    type Output = ();
    type Capture = ();
    type Undo = NoUndo;

    fn contract() -> Contract<Self, Shelf> {
        Contract::new().executes("bell", 1)
    }

    fn capture(&self) {}

    async fn run(self, cx: &Cx) -> Result<(), CallError> {
        cx.app().put("rung", true);
        Ok(())
    }

    fn undo(&self, (): &(), (): &()) -> Option<NoUndo> {
        None
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_with_no_undo_waits_for_a_person_and_stays() {
    let Typed { rig, shelf } = Typed::new(only::<Ring>()).await;
    let approval = rig.park(call(&Ring)).await;
    assert_eq!(shelf.all(), json!({}));
    rig.operator.approve(&approval).await.unwrap();
    rig.run(bare("ring")).await;
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Irreversible]);
    assert_eq!(shelf.all(), json!({ "rung": true }));
}

/// Where a [`Write`] goes wrong.
#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq, Serialize)]
enum Flaw {
    None,
    NoUndo,
    PanicInSize,
    PanicInCapture,
    PanicInRun,
    PanicInUndo,
}

/// Writes to `top`. Its contract says that it updates `SIZE` things.
#[derive(Deserialize, JsonSchema, Serialize)]
#[schemars(rename = "Write")]
struct Write<const SIZE: u64 = 1> {
    text: Option<String>,
    flaw: Flaw,
}

fn write(flaw: Flaw) -> Call {
    call(&Write::<1> { text: Some("new".into()), flaw })
}

impl<const SIZE: u64> Mutation<Shelf> for Write<SIZE> {
    type Output = ();
    type Capture = Glance<Option<String>>;
    type Undo = Self;

    fn contract() -> Contract<Self, Shelf> {
        let size = |call: &Self| if call.flaw == Flaw::PanicInSize { panic!("in the size") } else { 1 };
        Contract::new().updates("shelf", SIZE).creates("line", size)
    }

    fn capture(&self) -> Self::Capture {
        assert!(self.flaw != Flaw::PanicInCapture);
        glance("top")
    }

    async fn run(self, cx: &Cx) -> Result<(), CallError> {
        cx.app().put("top", self.text);
        assert!(self.flaw != Flaw::PanicInRun);
        Ok(())
    }

    fn undo(&self, before: &Option<String>, (): &()) -> Option<Self> {
        assert!(self.flaw != Flaw::PanicInUndo);
        (self.flaw != Flaw::NoUndo).then(|| Self { text: before.clone(), flaw: Flaw::None })
    }
}

#[tokio::test(start_paused = true)]
async fn an_undo_of_none_is_known_before_a_call_with_no_result() {
    let Typed { rig, shelf } = Typed::new(only::<Write>()).await;
    let approval = rig.park(write(Flaw::NoUndo)).await;
    assert_eq!(shelf.all(), json!({}));
    rig.operator.approve(&approval).await.unwrap();
    assert!(rig.run(write(Flaw::NoUndo)).await.not_undoable.is_some());
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Irreversible]);
    assert_eq!(shelf.all(), json!({ "top": "new" }));
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_contracts_code_lets_nothing_run_unseen() {
    let Typed { rig, shelf } = Typed::new(only::<Write>()).await;
    for flaw in [Flaw::PanicInSize, Flaw::PanicInCapture, Flaw::PanicInUndo] {
        let outcome = rig.govern(write(flaw)).await;
        assert!(matches!(outcome, Outcome::Pending(_) | Outcome::Refused(_)), "{outcome}");
        assert_eq!(shelf.all(), json!({}));
    }
    rig.run(write(Flaw::None)).await;
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_tool_leaves_its_step_unknown() {
    let Typed { rig, shelf } = Typed::new(only::<Write>()).await;
    assert_eq!(unknown(rig.govern(write(Flaw::PanicInRun)).await), Code::StepIndeterminate);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Indeterminate]);
    assert_eq!(shelf.all(), json!({ "top": "new" }));
}

#[tokio::test(start_paused = true)]
async fn another_process_builds_the_undo_of_a_permit_that_it_finishes() {
    let typed = Typed::new(only::<Swap<u8>>()).await;
    typed.shelf.put("top", 1);
    let Begun::Permitted(permit) = typed.rig.session.begin(call(&swap(2_u8))).await.unwrap() else { panic!() };
    typed.shelf.put("top", 2);
    let finished = typed.process(only::<Swap<u8>>()).finish(&permit.detach(), Ok(1)).await.unwrap();
    assert_eq!(done(finished).not_undoable, None);
    assert!(typed.rig.rewind(Rewind::all()).await.is_fully_verified());
    assert_eq!(typed.shelf.all(), json!({ "top": 1 }));
}

#[tokio::test(start_paused = true)]
async fn a_process_without_the_tool_does_not_cost_a_step_its_undo() {
    let typed = Typed::new(only::<Swap<u8>>()).await;
    typed.shelf.put("top", 1);
    let Begun::Permitted(permit) = typed.rig.session.begin(call(&swap(2_u8))).await.unwrap() else { panic!() };
    typed.shelf.put("top", 2);
    let id = permit.detach();
    assert_eq!(typed.rig.elsewhere().finish(&id, Ok(1)).await.unwrap_err().code(), Code::InvalidRequest);

    done(typed.rig.governor.finish(&id, Ok(1)).await.unwrap());
    assert!(typed.rig.rewind(Rewind::all()).await.is_fully_verified());
    assert_eq!(typed.shelf.all(), json!({ "top": 1 }));
}

#[tokio::test(start_paused = true)]
async fn another_process_builds_the_undo_of_a_step_that_it_resolves() {
    let typed = Typed::new(only::<Swap<u8>>()).await;
    typed.shelf.put("top", 1);
    typed.rig.crash_during(call(&swap(2_u8))).await;
    pass(60 * MINUTE).await;

    let (elsewhere, id) = (typed.process(only::<Swap<u8>>()), typed.rig.session.id());
    elsewhere.resume(id, agent()).await.unwrap();
    let operator = elsewhere.operator(person());
    operator.resolve(id, 1, Resolution::applied().with_result(json!(1))).await.unwrap();
    // Past its deadline a step gets no snapshot from after the call, so only `force` undoes it.
    let report = operator.rewind(id, Rewind::all().force()).await.unwrap();
    assert_eq!(typed.shelf.all(), json!({ "top": 1 }), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_release_without_the_mutation_rewinds_with_its_capture_and_undo_alone() {
    let typed = Typed::new(only::<Write>()).await;
    typed.rig.run(write(Flaw::None)).await;
    let leftovers = Toolbox::default().internal_read::<Glance<Option<String>>>().internal_undo::<Write>();
    let operator = typed.process(leftovers).operator(person());
    assert!(operator.rewind(typed.rig.session.id(), Rewind::all()).await.unwrap().is_fully_verified());
    assert_eq!(typed.shelf.all(), json!({}));
}

#[tokio::test(start_paused = true)]
async fn a_changed_typed_contract_is_refused_until_the_session_is_upgraded() {
    let typed = Typed::new(only::<Write<1>>()).await;
    let id = typed.rig.session.id();
    typed.rig.run(write(Flaw::None)).await;
    let approval = typed.rig.park(write(Flaw::NoUndo)).await;
    let newer = call(&Write::<2> { text: Some("newer".into()), flaw: Flaw::None });

    let next = typed.process(only::<Write<2>>());
    assert_eq!(next.operator(person()).approve(&approval).await.unwrap_err().code(), Code::ContractDrift);
    let resumed = next.resume(id, agent()).await.unwrap();
    assert_eq!(refused(resumed.govern(newer.clone()).await.unwrap()), Code::ContractDrift);
    assert!(resumed.tools().await.unwrap().iter().all(|tool| tool.name != "write"));
    assert_eq!(typed.shelf.all(), json!({ "top": "new" }));

    done(next.upgrade(id, agent()).await.unwrap().govern(newer).await.unwrap());
    assert_eq!(typed.shelf.all(), json!({ "top": "newer" }));
    assert!(next.operator(person()).rewind(id, Rewind::all()).await.unwrap().is_fully_verified());
    assert_eq!(typed.shelf.all(), json!({}));
}

/// Defines a tool that puts `true` under its own name, and has the contract `$contract`.
macro_rules! marking {
    ($tool:ty, $contract:expr) => {
        marking!($tool, $contract, NoUndo);
    };
    ($tool:ty, $contract:expr, $undo:ty) => {
        impl Mutation<Shelf> for $tool {
            type Output = ();
            type Capture = ();
            type Undo = $undo;

            fn contract() -> Contract<Self, Shelf> {
                $contract
            }

            fn capture(&self) {}

            async fn run(self, cx: &Cx) -> Result<(), CallError> {
                cx.app().put(cx.tool(), true);
                Ok(())
            }

            fn undo(&self, (): &(), (): &()) -> Option<$undo> {
                None
            }
        }
    };
}

#[tokio::test(start_paused = true)]
async fn a_changed_doc_comment_voids_nothing() {
    /// Rings the bell, in other words than before.
    #[derive(Deserialize, JsonSchema, Serialize)]
    #[schemars(rename = "Ring")]
    struct Reworded;
    marking!(Reworded, Contract::new().executes("bell", 1));

    let typed = Typed::new(only::<Ring>()).await;
    let approval = typed.rig.park(call(&Ring)).await;
    let next = typed.process(only::<Reworded>());
    next.operator(person()).approve(&approval).await.unwrap();
    done(next.resume(typed.rig.session.id(), agent()).await.unwrap().govern(call(&Ring)).await.unwrap());
    assert_eq!(typed.shelf.all(), json!({ "ring": true }));
}

#[test]
fn two_tools_of_one_name_are_found_when_the_governor_is_built() {
    #[derive(Deserialize, JsonSchema, Serialize)]
    struct Both;
    marking!(Both, Contract::new());
    impl Read<Shelf> for Both {
        type Output = ();

        async fn run(self, _: &Cx) -> Result<(), CallError> {
            Ok(())
        }
    }

    for (tools, words) in [
        (only::<Write<1>>().mutation::<Write<2>>(), "two types are tools called `write`"),
        (only::<Write>().read::<Glance<u8>>(), "two types are tools called `glance`"),
        (only::<Ring>().mutation::<Ring>(), "two contracts"),
        (Toolbox::default().read::<Both>().mutation::<Both>(), "both a read and a mutation"),
    ] {
        let error = mistake(tools);
        assert!(error.code() == Code::ContractInvalid && error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn a_name_that_yaml_or_another_transport_has_is_refused() {
    let builder = || Governor::builder().transport(only::<Ring>().with_state(Shelf::default()));
    let yaml = "{ belay_contract: '0.2', tool: ring, reversibility: irreversible, effects: [] }";
    let error = builder().contracts(ContractSet::from_yaml(yaml).unwrap()).build().unwrap_err();
    assert_eq!(error.code(), Code::ContractInvalid);

    let twice = builder().transport(Tools::new().mutation("ring", |()| async { Ok(()) })).build().unwrap();
    assert!(twice.check().await.unwrap_err().to_string().contains(r#"two tools are called "ring""#));
}

#[test]
fn an_undo_whose_arguments_are_no_object_is_found_before_any_call() {
    #[derive(Deserialize, JsonSchema, Serialize)]
    struct Mark;
    marking!(Mark, Contract::new(), Unmark);
    #[derive(Deserialize, JsonSchema, Serialize)]
    struct Unmark(u64);
    impl Undo<Shelf> for Unmark {
        async fn apply(self, _: &Cx) -> Result<(), CallError> {
            Ok(())
        }
    }
    assert!(mistake(only::<Mark>()).to_string().contains("the arguments of `unmark` are no JSON object"));
}

#[test]
fn a_misspelt_key_or_member_is_found_when_the_governor_is_built() {
    #[derive(Deserialize, JsonSchema, Serialize)]
    struct Keyed {
        order: u64,
    }
    marking!(Keyed, Contract::new().idempotency_key("ordre"));
    assert!(mistake(only::<Keyed>()).to_string().contains("no field `ordre`"));

    #[derive(Deserialize, JsonSchema, Serialize)]
    struct Confirmed;
    marking!(Confirmed, Contract::new().with("confrim", true.into()));
    assert!(mistake(only::<Confirmed>()).to_string().contains("confrim"));
}

#[test]
fn a_toolbox_with_no_state_serves_a_judge_and_no_governor() {
    #[derive(Deserialize, JsonSchema, Serialize)]
    struct Pay {
        cents: u64,
    }
    marking!(Pay, Contract::new().spends("account", |call: &Self| cents(call.cents), "EUR"));

    let cap =
        "{ defaults: { irreversible: allow }, caps: [{ max_amount: { value: 1.05, currency: EUR }, over: deny }] }";
    let judge = Judge::new(ContractSet::default(), policy(cap)).tools(&only::<Pay>()).unwrap();
    for (cents, verdict) in [(105, Verdict::Allow), (106, Verdict::Deny), (u64::MAX, Verdict::Deny)] {
        assert_eq!(judge.verdict(call(&Pay { cents })).unwrap(), verdict);
    }
    assert!(Governor::builder().transport(only::<Pay>()).build().unwrap_err().to_string().contains("with_state"));
}

#[derive(Clone, Deserialize, JsonSchema, PartialEq, Serialize)]
struct Login {
    password: String,
    #[schemars(extend("writeOnly" = true))]
    pin: u64,
}

#[tokio::test(start_paused = true)]
async fn secrets_reach_the_tool_and_its_undo_and_not_the_ledger() {
    let typed = Typed::new(only::<Swap<Login>>()).await;
    let old = Login { password: "old-hunter-2".into(), pin: 1 };
    typed.shelf.put("top", &old);
    let new = Login { password: "new-hunter-3".into(), pin: 918_273_645_546 };
    assert_eq!(typed.rig.run(call(&swap(new.clone()))).await.not_undoable, None);
    assert_eq!(typed.shelf.all(), json!({ "top": new }));

    let preview = typed.rig.rewind(Rewind::all().dry_run()).await;
    assert!(!preview.to_string().contains("hunter"), "{preview}");
    let operator = typed.process(only::<Swap<Login>>()).operator(person());
    let report = operator.rewind(typed.rig.session.id(), Rewind::all()).await.unwrap();
    assert_eq!(typed.shelf.all(), json!({ "top": old }), "{report}");
    for secret in ["old-hunter-2", "new-hunter-3", "918273645546"] {
        assert!(!typed.rig.holds(secret).await, "{secret}");
    }
}

/// Its undo passes the old password on in another form, and under an everyday name.
#[derive(Deserialize, JsonSchema, Serialize)]
struct SetPassword {
    password: String,
}

#[derive(Deserialize, JsonSchema, Serialize)]
struct PutBack {
    reversed: String,
}

impl Mutation<Shelf> for SetPassword {
    type Output = ();
    type Capture = Glance<Login>;
    type Undo = PutBack;

    fn contract() -> Contract<Self, Shelf> {
        Contract::new().updates("login", 1)
    }

    fn capture(&self) -> Glance<Login> {
        glance("top")
    }

    async fn run(self, cx: &Cx) -> Result<(), CallError> {
        cx.app().put("top", Login { password: self.password, pin: 1 });
        Ok(())
    }

    fn undo(&self, before: &Login, (): &()) -> Option<PutBack> {
        Some(PutBack { reversed: before.password.chars().rev().collect() })
    }
}

impl Undo<Shelf> for PutBack {
    async fn apply(self, cx: &Cx) -> Result<(), CallError> {
        SetPassword { password: self.reversed.chars().rev().collect() }.run(cx).await
    }
}

#[tokio::test(start_paused = true)]
async fn what_an_undo_computes_from_a_secret_is_sealed_too() {
    let Typed { rig, shelf } = Typed::new(only::<SetPassword>()).await;
    shelf.put("top", Login { password: "old-hunter-2".into(), pin: 1 });
    rig.run(call(&SetPassword { password: "new-hunter-3".into() })).await;
    let report = rig.rewind(Rewind::all()).await;
    assert_eq!(shelf.all()["top"]["password"], "old-hunter-2", "{report}");
    for secret in ["hunter", "retnuh"] {
        assert!(!rig.holds(secret).await, "{secret}");
    }
}

#[derive(Clone, Deserialize, JsonSchema, Serialize)]
struct Tray {
    items: Vec<u8>,
    combination: String,
    revision: u64,
}

/// Empties the tray, which takes `seconds`, and answers whether there was anything in it.
#[derive(Deserialize, JsonSchema, Serialize)]
struct Empty {
    order: u64,
    seconds: u32,
    badge: String,
}

#[derive(Deserialize, JsonSchema, Serialize)]
struct Fill {
    items: Vec<u8>,
}

impl Mutation<Shelf> for Empty {
    type Output = bool;
    type Capture = Glance<Tray>;
    type Undo = Fill;

    fn contract() -> Contract<Self, Shelf> {
        Contract::new()
            .deletes("item", |_: &Self, before: &Tray| before.items.clone())
            .spends("fee", |call: &Self| call.order, |_: &Self| "EUR")
            .ignoring(["revision"])
            .idempotency_key("order")
            .timeout(5 * SECOND)
            .with("redact", json!(["$args.badge", "$state.before.combination"]))
    }

    fn capture(&self) -> Glance<Tray> {
        glance("top")
    }

    async fn run(self, cx: &Cx) -> Result<bool, CallError> {
        pass(self.seconds * SECOND).await;
        let had_items = !cx.app().get::<Tray>("top").items.is_empty();
        fill(cx.app(), Vec::new());
        Ok(had_items)
    }

    fn undo(&self, before: &Tray, had_items: &bool) -> Option<Fill> {
        had_items.then(|| Fill { items: before.items.clone() })
    }
}

impl Undo<Shelf> for Fill {
    async fn apply(self, cx: &Cx) -> Result<(), CallError> {
        fill(cx.app(), self.items);
        Ok(())
    }
}

fn fill(shelf: &Shelf, items: Vec<u8>) {
    let revision = shelf.get::<Option<Tray>>("top").map_or(0, |tray| tray.revision + 1);
    shelf.put("top", Tray { items, combination: "left-9-right-4".into(), revision });
}

async fn tray_with(items: &[u8]) -> Typed {
    let typed = Typed::new(only::<Empty>()).await;
    fill(&typed.shelf, items.to_vec());
    typed
}

fn empty() -> Call {
    empty_in(0)
}

fn empty_in(seconds: u32) -> Call {
    call(&Empty { order: 1, seconds, badge: "badge-4711".into() })
}

#[tokio::test(start_paused = true)]
async fn policy_judges_a_size_that_comes_from_the_snapshot() {
    let Typed { rig, shelf } = tray_with(&[1, 2, 3]).await;
    rig.governor.set_policy(policy("caps: [{ match: { resource: item }, max_count: 2, over: deny }]")).await.unwrap();
    assert_eq!(refused(rig.govern(empty()).await), Code::PolicyDenied);
    fill(&shelf, vec![1, 2]);
    rig.run(empty()).await;
    assert_eq!(shelf.all()["top"]["items"], json!([]));
}

#[tokio::test(start_paused = true)]
async fn an_ignored_field_is_no_conflict_and_a_redacted_one_is_not_stored() {
    let Typed { rig, shelf } = tray_with(&[1, 2]).await;
    rig.run(empty()).await;
    fill(&shelf, Vec::new());
    let report = rig.rewind(Rewind::all()).await;
    assert!(report.is_fully_verified(), "{report}");
    assert_eq!(shelf.all()["top"]["items"], json!([1, 2]));
    assert!(!rig.holds("left-9-right-4").await);
    assert!(!rig.holds("badge-4711").await);
}

#[tokio::test(start_paused = true)]
async fn a_repeat_with_the_same_key_field_does_not_run() {
    let Typed { rig, shelf } = tray_with(&[1]).await;
    rig.run(empty()).await;
    fill(&shelf, vec![2]);
    assert!(rig.run(empty()).await.replayed);
    assert_eq!(shelf.all()["top"]["items"], json!([2]));
}

#[tokio::test(start_paused = true)]
async fn a_call_past_its_timeout_is_unknown() {
    let Typed { rig, .. } = tray_with(&[1]).await;
    assert_eq!(unknown(rig.govern(empty_in(6)).await), Code::StepIndeterminate);
}

#[tokio::test(start_paused = true)]
async fn an_undo_of_none_that_depends_on_the_result_is_told_after_the_call() {
    let Typed { rig, shelf } = tray_with(&[]).await;
    assert!(rig.run(empty()).await.not_undoable.is_some());
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Irreversible]);
    assert_eq!(shelf.all()["top"]["revision"], 1);
}
