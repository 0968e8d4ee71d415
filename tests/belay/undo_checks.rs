//! "Undone" and "verified" hold even where a contract is wrong.

use std::sync::{Arc, Mutex};

use belay::{CallError, Tools};

use crate::fixture::*;

const STREET: &str = "street: $state.before.street";
const CITY: &str = "city: $state.before.city";

/// One record, whose `rev` counts its writes. `patch` changes some fields, and `replace` drops the rest.
struct Book {
    record: Arc<Mutex<Value>>,
    /// What the next `delete` answers with, in place of acting.
    delete_error: Arc<Mutex<Option<CallError>>>,
    session: Session,
    operator: Operator,
}

impl Book {
    async fn with(contracts: &[(&str, String)]) -> Self {
        let record = Arc::new(Mutex::new(json!({ "street": "Old St", "city": "Oslo", "rev": 1 })));
        let write = |keeps: bool| {
            let record = record.clone();
            move |fields: Value| {
                let refuses = fields["refuse"] == true;
                write(&mut record.lock().unwrap(), fields, keeps);
                async move { if refuses { Err(CallError::rejected("no")) } else { Ok(json!({ "id": 7 })) } }
            }
        };
        let (read, delete) = (record.clone(), record.clone());
        let delete_error = Arc::new(Mutex::new(None));
        let next_error = delete_error.clone();
        let tools = Tools::new()
            .read("get", move |_: Value| {
                let found = match read.lock().unwrap().clone() {
                    Value::Null => Err(CallError::tool_error("no such record")),
                    record if record["unreachable"] == true => Err(CallError::lost("the connection was reset")),
                    record => Ok(record),
                };
                async { found }
            })
            .mutation("patch", write(true))
            .mutation("replace", write(false))
            .mutation("create", write(false))
            .mutation("delete", move |_: Value| {
                let error = next_error.lock().unwrap().take();
                if error.is_none() {
                    delete.lock().unwrap().take();
                }
                async { error.map_or(Ok(()), Err) }
            });
        let contracts =
            ContractSet::from_yaml(&contracts.iter().map(|(tool, rest)| contract(tool, rest)).collect::<String>());
        let governor = Governor::builder().contracts(contracts.unwrap()).transport(tools).build().unwrap();
        Self {
            record,
            delete_error,
            session: governor.start(agent()).await.unwrap(),
            operator: governor.operator(person()),
        }
    }

    async fn call(&self, tool: &str, args: Value) -> Done {
        done(self.session.govern(Call::new(tool, args)).await.unwrap())
    }

    async fn move_house(&self) {
        self.call("patch", json!({ "street": "New Rd", "city": "Rome" })).await;
    }

    fn edit(&self, fields: Value) {
        write(&mut self.record.lock().unwrap(), fields, true);
    }

    fn field(&self, name: &str) -> Value {
        self.record.lock().unwrap()[name].clone()
    }

    async fn rewind(&self, rewind: Rewind) -> Report {
        self.operator.rewind(self.session.id(), rewind).await.unwrap()
    }
}

fn write(record: &mut Value, fields: Value, keeps: bool) {
    let rev = record["rev"].as_u64().unwrap_or(0) + 1;
    if !keeps {
        *record = json!({});
    }
    record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    record["rev"] = rev.into();
}

fn contract(tool: &str, rest: &str) -> String {
    format!(
        "- {{ belay_contract: '0.2', tool: {tool}, reversibility: reversible, effects: [{{ type: update, resource: address, count: 1 }}], {rest} }}\n"
    )
}

fn patch(capture: &str, undo_tool: &str, args: &str) -> (&'static str, String) {
    (
        "patch",
        format!(
            "capture: {{ as: before, tool: get, args: {{ id: 7 }}, {capture} }}, undo: {{ tool: {undo_tool}, args: {{ {args} }} }}"
        ),
    )
}

fn create(check: &str) -> (&'static str, String) {
    ("create", format!("undo: {{ tool: delete, args: {{ id: $result.id }} }}, {check}"))
}

const ABSENT: &str = "absent_if: \"contains($error.message, 'no such')\"";

#[tokio::test(start_paused = true)]
async fn a_field_that_the_undo_forgets_is_reported_with_its_old_value_and_the_rewind_goes_on() {
    for args in [STREET.to_owned(), format!("{STREET}, city: $args.city")] {
        let book = Book::with(&[patch("ignore: [rev]", "patch", &args)]).await;
        book.call("patch", json!({ "street": "Mid Ln", "city": "Oslo" })).await;
        book.move_house().await;
        let report = book.rewind(Rewind::all()).await;
        assert_eq!(classes(&report), [Class::Incomplete, Class::Compensated], "{report}");
        assert!(report.to_string().contains(r#"$state.before.city: expected "Oslo", found "Rome""#), "{report}");
        assert_eq!(book.field("street"), "Old St");

        book.edit(json!({ "city": "Bonn" }));
        assert_eq!(book.rewind(Rewind::all().dry_run()).await.steps[0].class, Class::Incomplete);
        assert_eq!(book.rewind(Rewind::all()).await.steps[0].differences.len(), 1);
        book.edit(json!({ "city": "Oslo" }));
        assert!(book.rewind(Rewind::all()).await.is_fully_verified());
    }
}

#[tokio::test(start_paused = true)]
async fn a_field_that_the_undo_drops_is_reported_and_one_that_a_person_changed_is_not() {
    let book = Book::with(&[patch("ignore: [rev]", "replace", STREET)]).await;
    book.call("patch", json!({ "street": "New Rd" })).await;
    let report = book.rewind(Rewind::all()).await;
    assert!(report.to_string().contains(r#"city: expected "Oslo", found nothing"#), "{report}");

    let book = Book::with(&[patch("ignore: [rev]", "patch", STREET)]).await;
    book.call("patch", json!({ "street": "New Rd" })).await;
    book.edit(json!({ "city": "Bonn" }));
    assert!(book.rewind(Rewind::all()).await.is_fully_verified());
    assert_eq!([book.field("street"), book.field("city")], ["Old St", "Bonn"]);
}

#[tokio::test(start_paused = true)]
async fn an_undo_with_args_for_state_does_not_write_over_a_persons_edit() {
    let book = Book::with(&[patch("ignore: [rev]", "patch", &format!("{STREET}, city: $args.city"))]).await;
    book.move_house().await;
    book.edit(json!({ "city": "Bonn" }));
    assert_eq!(classes(&book.rewind(Rewind::all()).await), [Class::Conflict]);
    assert_eq!(book.field("city"), "Bonn");
}

#[tokio::test(start_paused = true)]
async fn the_report_gives_the_line_that_exempts_a_revision_and_compare_still_decides() {
    let both = format!("{STREET}, {CITY}");
    for (capture, args, is_full) in
        [("", &*both, false), ("ignore: [rev]", &both, true), ("compare: $snapshot.street", STREET, true)]
    {
        let book = Book::with(&[patch(capture, "patch", args)]).await;
        book.move_house().await;
        let report = book.rewind(Rewind::all()).await;
        assert_eq!(report.is_fully_rewound(), is_full, "{report}");
        assert_eq!(report.to_string().contains("`ignore: [rev]`"), !is_full, "{report}");
    }
}

#[test]
fn a_path_without_its_dollar_is_refused_at_load() {
    let (tool, rest) = patch("", "patch", "city: state.before.city");
    let error = ContractSet::from_yaml(&contract(tool, &rest)).unwrap_err().to_string();
    assert!(error.contains("write `$state.before.city`"), "{error}");
    let (tool, rest) = patch("", "patch", "city: \"$('state.before.city')\"");
    ContractSet::from_yaml(&contract(tool, &rest)).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_when_on_a_missing_path_leaves_the_step_standing() {
    let book = Book::with(&[("patch", "undo: { tool: delete, when: $result.misspelt }".into())]).await;
    let why = book.call("patch", json!({ "city": "Rome" })).await.not_undoable.unwrap();
    assert!(why.contains("`$result.misspelt` is missing"), "{why}");
    assert_eq!(classes(&book.rewind(Rewind::all()).await), [Class::Irreversible]);
}

#[tokio::test(start_paused = true)]
async fn captures_that_saw_no_change_verify_no_undo_call() {
    let rig = Rig::with_contracts(&[("charge", "capture: { as: colour, tool: get, args: { key: colour } }")], "").await;
    rig.run(set("shape", "round")).await;
    rig.run(charge(10, "r1")).await;
    rig.world.quirk("refund", Quirk::Pretend);
    let report = rig.rewind(Rewind::all()).await;
    assert_eq!(report.summary(), "fully rewound: 2 undone (1 unchecked)");
    assert!(report.is_fully_rewound() && !report.is_fully_verified() && !report.steps[0].verified);
}

#[tokio::test(start_paused = true)]
async fn a_persons_edit_to_a_created_record_is_a_conflict_and_force_saves_it() {
    let read = format!("tool: get, args: {{ id: $result.id }}, {ABSENT}");
    for check in [format!("capture: {{ as: made, {read} }}"), format!("verification: {{ {read}, expect: not_found }}")]
    {
        let book = Book::with(&[create(&check)]).await;
        book.call("create", json!({ "city": "Rome" })).await;
        book.edit(json!({ "note": "a day of work" }));
        assert_eq!(classes(&book.rewind(Rewind::all().dry_run()).await), [Class::Conflict]);
        assert_eq!(classes(&book.rewind(Rewind::all()).await), [Class::Conflict]);
        assert_eq!(book.field("note"), "a day of work");

        assert!(book.rewind(Rewind::all().force()).await.is_fully_verified());
        assert_eq!(book.field("note"), Value::Null);
        let log = book.operator.log(book.session.id()).await.unwrap();
        assert_eq!(book.operator.step_data(&log[0]).await.unwrap().overwritten[0].after["note"], "a day of work");
    }
}

#[tokio::test(start_paused = true)]
async fn force_does_not_delete_a_created_record_that_it_cannot_save() {
    let check = format!("capture: {{ as: made, tool: get, args: {{ id: $result.id }}, {ABSENT} }}");
    let book = Book::with(&[create(&check)]).await;
    book.call("create", json!({ "city": "Rome" })).await;
    book.edit(json!({ "note": "a day of work", "unreachable": true }));
    assert_eq!(classes(&book.rewind(Rewind::all().force()).await), [Class::Failed]);
    assert_eq!(book.field("note"), "a day of work");
}

#[tokio::test(start_paused = true)]
async fn the_revision_that_a_rewind_moves_on_itself_is_no_edit_of_a_created_record() {
    let check = format!("verification: {{ tool: get, args: {{ id: $result.id }}, expect: not_found, {ABSENT} }}");
    let book = Book::with(&[create(&check), patch("ignore: [rev]", "patch", STREET)]).await;
    book.call("create", json!({ "street": "First St" })).await;
    book.call("patch", json!({ "street": "New Rd" })).await;
    assert!(book.rewind(Rewind::all().dry_run()).await.would_fully_rewind());
    assert!(book.rewind(Rewind::all()).await.is_fully_verified());
    assert!(book.record.lock().unwrap().is_null());
}

#[tokio::test(start_paused = true)]
async fn an_error_that_the_contract_does_not_know_is_no_proof_of_absence() {
    let book = Book::with(&[create("verification: { tool: get, args: { id: $result.id }, expect: not_found }")]).await;
    book.call("create", json!({ "city": "Rome" })).await;
    let report = book.rewind(Rewind::all()).await;
    assert_eq!(report.summary(), "fully rewound: 1 undone (1 unchecked)");
    assert!(report.steps[0].detail.contains("`absent_if`"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_later_change_to_any_field_that_the_step_changed_is_a_conflict() {
    let book = Book::with(&[patch("ignore: [rev]", "replace", STREET)]).await;
    book.move_house().await;
    book.edit(json!({ "city": "Bonn" }));
    assert_eq!(classes(&book.rewind(Rewind::all()).await), [Class::Conflict]);
    assert_eq!(book.field("city"), "Bonn");
}

#[tokio::test(start_paused = true)]
async fn what_later_steps_have_left_behind_is_no_conflict_for_an_older_one() {
    let book = Book::with(&[patch("", "patch", STREET)]).await;
    book.move_house().await;
    book.call("patch", json!({ "street": "Last Ln", "city": "Bonn" })).await;
    assert_eq!(classes(&book.rewind(Rewind::all()).await), [Class::Incomplete; 2]);
    assert_eq!(book.field("street"), "Old St");
}

#[tokio::test(start_paused = true)]
async fn a_persons_field_that_the_undo_wipes_is_reported_with_its_value() {
    let book = Book::with(&[patch("ignore: [rev]", "replace", &format!("{STREET}, {CITY}"))]).await;
    book.move_house().await;
    book.edit(json!({ "phone": "555" }));
    for rewind in [Rewind::all(), Rewind::all().dry_run(), Rewind::all()] {
        let report = book.rewind(rewind).await;
        assert_eq!(classes(&report), [Class::Incomplete]);
        assert!(report.to_string().contains(r#"phone: expected "555", found nothing"#), "{report}");
        assert!(!report.to_string().contains("ignore"), "{report}");
    }
    book.edit(json!({ "phone": "555" }));
    assert!(book.rewind(Rewind::all()).await.is_fully_rewound());
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_is_taken_up_again_looks_at_the_created_record_again() {
    let made = format!("capture: {{ as: made, tool: get, args: {{ id: $result.id }}, {ABSENT} }}");
    let undo = "undo: [{ tool: patch, args: { archived: true } }, { tool: delete }]";
    for is_edited in [false, true] {
        let book = Book::with(&[("create", format!("{made}, {undo}"))]).await;
        book.call("create", json!({ "city": "Rome" })).await;
        *book.delete_error.lock().unwrap() = Some(CallError::rejected("busy"));
        assert_eq!(classes(&book.rewind(Rewind::all()).await), [Class::Failed]);
        if is_edited {
            book.edit(json!({ "note": "a day of work" }));
        }
        assert_eq!(book.rewind(Rewind::all()).await.is_fully_rewound(), !is_edited);
        assert_eq!(book.field("note").is_string(), is_edited);
    }
}

#[tokio::test(start_paused = true)]
async fn nor_is_an_idempotent_undo_sent_again_over_an_edit() {
    let made = format!("capture: {{ as: made, tool: get, args: {{ id: $result.id }}, {ABSENT} }}");
    let delete = ("delete", "idempotent: true, undo: { tool: create }".to_owned());
    for is_edited in [false, true] {
        let book = Book::with(&[create(&made), delete.clone()]).await;
        book.call("create", json!({ "city": "Rome" })).await;
        *book.delete_error.lock().unwrap() = Some(CallError::tool_error("busy"));
        assert_eq!(classes(&book.rewind(Rewind::all()).await), [Class::Indeterminate]);
        if is_edited {
            book.edit(json!({ "note": "a day of work" }));
        }
        assert_eq!(book.rewind(Rewind::all()).await.is_fully_rewound(), !is_edited);
        assert_eq!(book.field("note").is_string(), is_edited);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_not_believed_if_any_captured_field_has_changed() {
    let book = Book::with(&[patch("ignore: [rev]", "patch", STREET)]).await;
    unknown(book.session.govern(Call::new("patch", json!({ "city": "Rome", "refuse": true }))).await.unwrap());
    assert_eq!(book.field("city"), "Rome");
}

#[tokio::test(start_paused = true)]
async fn an_error_is_not_cleared_by_a_capture_if_the_undo_needs_the_result() {
    let contract = "capture: { as: other, tool: get }, undo: { tool: patch, args: { id: $result.id } }";
    let book = Book::with(&[("delete", contract.into())]).await;
    *book.delete_error.lock().unwrap() = Some(CallError::tool_error("timed out"));
    unknown(book.session.govern(Call::new("delete", json!({}))).await.unwrap());
}
