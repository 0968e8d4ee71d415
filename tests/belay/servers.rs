//! A session is undone only through the server that it used.

use belay::{CallError, Reply, Request, Server, ToolInfo, Transport, async_trait};

use crate::fixture::*;

struct Shop(World, Option<String>);

#[async_trait]
impl Transport for Shop {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        self.0.tools().await
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        self.0.call(request).await
    }

    fn servers(&self) -> Vec<Server> {
        self.1.iter().map(|url| Server::new("shop").setting("URL", url)).collect()
    }
}

fn governor(store: &Flaky, world: &World, url: Option<&str>) -> Governor {
    let shop = Shop(world.clone(), url.map(Into::into));
    Governor::builder().contracts(amended(&[], "")).store(store.clone()).transport(shop).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn another_server_is_refused_until_an_operator_says_that_it_has_moved() {
    let (store, north, south) = (Flaky::new(), World::default(), World::default());
    let session = governor(&store, &north, Some("https://bot:tangerine@north.example")).start(agent()).await.unwrap();
    done(session.govern(charge(10, "r1")).await.unwrap());
    let events = store.events(session.id(), 0, 99).await.unwrap().events.concat();
    assert!(!String::from_utf8(events).unwrap().contains("tangerine"));

    let wrong = governor(&store, &south, Some("https://south.example")).operator(person());
    for rewind in [Rewind::all().dry_run(), Rewind::all().force()] {
        let error = wrong.rewind(session.id(), rewind).await.unwrap_err();
        assert_eq!(error.code(), Code::ServerMismatch);
        assert!(
            error.to_string().contains("URL was `https://north.example`, and is `https://south.example`"),
            "{error}"
        );
    }
    assert_eq!(south.count("refund"), 0);
    done(session.govern(charge(11, "not fenced")).await.unwrap());

    let rotated = governor(&store, &north, Some("https://bot:periwinkle@north.example")).operator(person());
    assert!(rotated.rewind(session.id(), Rewind::to_step(1)).await.unwrap().is_fully_rewound());
    let moved = governor(&store, &north, Some("https://new.example")).operator(person());
    assert!(moved.rewind(session.id(), Rewind::all().server_moved()).await.unwrap().is_fully_rewound());
    assert_eq!(north.shop().refunds, [2, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_session_that_was_resumed_on_another_server_sends_each_undo_to_its_own() {
    let (store, north, south) = (Flaky::new(), World::default(), World::default());
    let [first, second] =
        [(&north, "https://north"), (&south, "https://south")].map(|(it, url)| governor(&store, it, Some(url)));
    let session = first.start(agent()).await.unwrap();
    done(session.govern(charge(10, "r1")).await.unwrap());
    done(second.resume(session.id(), agent()).await.unwrap().govern(charge(20, "r2")).await.unwrap());
    let report = second.operator(person()).rewind(session.id(), Rewind::all()).await.unwrap();
    assert_eq!(classes(&report), [Class::Compensated, Class::Failed]);
    assert!(first.operator(person()).rewind(session.id(), Rewind::all()).await.unwrap().is_fully_rewound());
    assert_eq!((north.count("refund"), south.count("refund")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_session_that_recorded_no_server_is_rewound_through_any() {
    let (store, world) = (Flaky::new(), World::default());
    let session = governor(&store, &world, None).start(agent()).await.unwrap();
    done(session.govern(charge(10, "r1")).await.unwrap());
    let operator = governor(&store, &world, Some("https://north")).operator(person());
    assert!(operator.rewind(session.id(), Rewind::all()).await.unwrap().is_fully_rewound());
}
