//! Thirty-two clients at once, over REST, against two services on one store.

use std::sync::Arc;

use belay::{Store, json};
use belay_fixtures::schema::Schema;
use belay_postgres::PostgresStore;
use futures_util::future::join_all;

use crate::service::{Client, Heard, OPEN, Service, Switched, World};

const CLIENTS: usize = 32;

async fn at_once<F>(services: &[Service; 2], who: &str, send: impl Fn(Client, usize) -> F) -> Vec<Heard>
where
    F: Future<Output = Heard> + Send + 'static,
{
    let clients: Vec<_> = (0..CLIENTS).map(|n| (services[n % 2].client(who, &[]), n)).collect();
    let tasks = clients.into_iter().map(|(client, n)| tokio::spawn(send(client, n)));
    join_all(tasks).await.into_iter().map(Result::unwrap).collect()
}

fn count(heard: &[Heard], gist: &str) -> usize {
    heard.iter().filter(|heard| heard.gist() == gist).count()
}

async fn race(stores: [impl Store + Clone; 2]) {
    let (world, [a, b]) = (Arc::<World>::default(), stores.clone());
    let policy = format!("{OPEN}rate_limits: [{{ match: bank.balance, calls: 1, every: 1h, burst: 5, shared: true }}]");
    let services = [Service::on(&policy, a, &world, |it| it).await, Service::on(&policy, b, &world, |it| it).await];
    let mut keys = 0;
    for round in 0..3 {
        // Each service has its session before the race, so that neither has a call of the other's to put in doubt.
        let who = format!("racer{round}");
        for service in &services {
            service.client(&who, &[]).preview("bank.charge", json!({ "cents": 9 })).await;
        }
        let preview =
            async |cents: u32| services[0].client(&who, &[]).preview("bank.charge", json!({ "cents": cents })).await;

        let (previewed, before) = (preview(1).await, world.calls().len());
        let heard = at_once(&services, &who, |client, n| {
            let previewed = previewed.clone();
            async move { client.confirm(&previewed, &format!("key{n}")).await }
        });
        let heard = heard.await;
        let counts = [count(&heard, "200 success"), count(&heard, "409 mutation_confirmation_invalid")];
        assert_eq!((counts, world.calls().len() - before), ([1, CLIENTS - 1], 1), "{heard:?}");

        let previewed = preview(2).await;
        let heard = at_once(&services, &who, |client, _| {
            let previewed = previewed.clone();
            async move { client.confirm(&previewed, "same").await }
        });
        let heard = heard.await;
        let fresh = heard.iter().filter(|it| it.status == 200 && it.body["replayed"].is_null()).count();
        let answered = count(&heard, "200 success") + count(&heard, "409 idempotency_in_progress");
        assert_eq!((fresh, answered, world.calls().len() - before), (1, CLIENTS, 2), "{heard:?}");
        keys += 2;
        assert_eq!(stores[0].scan("key/", None, 500).await.unwrap().len(), keys);

        let heard =
            at_once(
                &services,
                &who,
                |client, _| async move { client.call("default", "bank.balance", json!({})).await },
            );
        let heard = heard.await;
        let counts = [count(&heard, "200 success"), count(&heard, "429 rate_limited")];
        assert_eq!((counts, world.calls().len() - before), ([5, CLIENTS - 5], 7), "{heard:?}");
    }

    // With no session yet, and one name for both services, they take it from each other all the while.
    let (call, before) = (
        json!({ "tool": "bank.charge@1.0.0", "arguments": { "cents": 3 }, "idempotency_key": "k" }),
        world.calls().len(),
    );
    let heard = at_once(&services, "cold", |client, _| {
        let call = call.clone();
        async move { client.post("/v1/sessions/job/calls", call).await }
    });
    let heard = heard.await;
    assert!(world.calls().len() - before == 1 && count(&heard, "200 success") > 0, "{heard:?}");
    assert!(services[0].governor.verify().await.unwrap().is_sound());
}

#[tokio::test(flavor = "multi_thread")]
async fn races_give_one_dispatch_in_memory() {
    let store = Switched::default();
    race([store.clone(), store]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn races_give_one_dispatch_on_postgresql() {
    let schema = Schema::new();
    let connect = async || PostgresStore::connect(schema.url.as_str()).await.unwrap();
    race([connect().await, connect().await]).await;
}
