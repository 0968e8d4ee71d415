//! What a host is likely to write first.

use std::future::ready;
use std::sync::{Arc, Mutex};

use belay::{MemoryStore, Tools, Transport};

use crate::fixture::*;

mod a_store_behind_pointers {
    use super::*;

    belay::store_suite!(Arc::new(Box::new(MemoryStore::new()) as Box<dyn Store>));
}

#[tokio::test]
async fn a_store_and_a_transport_can_be_chosen_at_run_time() {
    let world = World::default();
    let store: Arc<dyn Store> = Arc::new(MemoryStore::new());
    let transport: Box<dyn Transport> = Box::new(Arc::new(world.clone()));
    let governor = Governor::builder().contracts(amended(&[], "")).store(store.clone()).transport(transport);
    let session = governor.build().unwrap().start(agent()).await.unwrap();
    done(session.govern(set("colour", "blue")).await.unwrap());
    assert_eq!(world.entries(), json!({ "colour": "blue" }));
    assert_eq!(&store.sessions(None, 9).await.unwrap()[0].id, session.id());
}

#[tokio::test]
async fn a_tool_that_takes_unit_is_called_with_no_arguments_only() {
    let governor = Governor::builder().transport(Tools::new().read("now", |()| ready(Ok(7)))).build().unwrap();
    let session = governor.start(agent()).await.unwrap();
    assert_eq!(done(session.govern(Call::new("now", json!({}))).await.unwrap()).result, 7);
    assert_eq!(session.govern(Call::new("now", json!({ "zone": "UTC" }))).await.unwrap().status(), "failed");
}

/// Both tools answer with plain text: the note as it is, or as it was.
async fn note_taker(undo_text: &str) -> (Arc<Mutex<Value>>, Governor, Session) {
    let contract = format!(
        "{{ belay_contract: '0.2', tool: write, reversibility: reversible, capture: {{ tool: read, as: before }},
            effects: [{{ type: update, resource: note, count: 1 }}],
            undo: {{ tool: write, args: {{ text: {undo_text} }} }} }}"
    );
    let note = Arc::new(Mutex::new(json!("old")));
    let (read, written) = (note.clone(), note.clone());
    let tools = Tools::new()
        .read("read", move |_: Value| ready(Ok(read.lock().unwrap().clone())))
        .mutation("write", move |args: Value| {
            ready(Ok(std::mem::replace(&mut *written.lock().unwrap(), args["text"].clone())))
        });
    let governor = Governor::builder().contracts(ContractSet::from_yaml(&contract).unwrap()).transport(tools);
    let governor = governor.build().unwrap();
    let session = governor.start(agent()).await.unwrap();
    (note, governor, session)
}

#[tokio::test]
async fn an_undo_never_writes_the_wrapper_of_a_plain_answer() {
    let write = || Call::new("write", json!({ "text": "new" }));
    let (note, _, session) = note_taker("$state.before").await;
    let Outcome::Pending(pending) = session.govern(write()).await.unwrap() else { panic!("it was not paused") };
    assert!(pending.explanation.to_string().contains("write `$state.before.value`"), "{}", pending.explanation);
    assert_eq!(*note.lock().unwrap(), "old");

    for (undo_text, rewound_to) in [("$result", "new"), ("$result.value", "old"), ("$state.before.value", "old")] {
        let (note, governor, session) = note_taker(undo_text).await;
        let why_not = done(session.govern(write()).await.unwrap()).not_undoable;
        assert_eq!(why_not.is_some_and(|why| why.contains("write `$result.value`")), undo_text == "$result");
        let report = governor.operator(person()).rewind(session.id(), Rewind::all()).await.unwrap();
        assert_eq!((note.lock().unwrap().clone(), report.is_fully_rewound()), (json!(rewound_to), rewound_to == "old"));
    }
}
