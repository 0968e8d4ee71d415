//! `belay benchmark`, which must leave a real ledger as it is.

use crate::fixture::Desk;
use crate::postgres::owned_schema;

#[test]
fn it_times_as_many_calls_as_asked_on_the_users_kind_of_store() {
    for (desk, store) in [(Desk::bare(), "memory"), (Desk::wrapped(), "sqlite")] {
        let before = desk.files();
        let data = desk.belay("benchmark run --iterations 23 --concurrency 4 --json").expect(0).json();
        assert_eq!(data["store"], store);
        for (at, workload) in ["read", "mutation"].into_iter().enumerate() {
            let figures = &data["workloads"][at];
            assert!(
                figures["workload"] == workload && figures["calls"] == 23 && figures["error_rate"] == 0.0,
                "{data}"
            );
        }
        assert!(desk.belay("benchmark --iterations 1").expect(0).out.contains("1 call of each kind, by 1 client"));
        assert!(desk.files() == before, "{:?}", desk.files().keys());
    }
}

#[test]
fn an_interrupt_leaves_nothing_behind() {
    let desk = Desk::wrapped();
    let before = desk.files();
    let ran = desk.interrupt(&mut desk.command("benchmark --iterations 10000 --concurrency 8")).expect(2);
    assert!(ran.err.contains("stopped before the end"), "{}", ran.err);
    assert!(desk.files() == before, "{:?}", desk.files().keys());
}

#[test]
fn what_it_cannot_run_is_refused_with_the_cause() {
    let desk = Desk::bare();
    for (flags, cause) in [
        ("--iterations 0", "1..=10000"),
        ("--iterations 10001", "1..=10000"),
        ("--concurrency 501", "1..=500"),
        ("--concurrency 101", "raise --iterations"),
        ("suite", "invalid value"),
        ("-c missing.json", "there is no missing.json"),
    ] {
        let ran = desk.belay(&format!("benchmark {flags}")).expect(2);
        assert!(ran.err.contains(cause), "{flags}: {}", ran.err);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_runs_in_a_scratch_schema_and_drops_it() {
    let ((schema, _), desk) = (owned_schema().await, Desk::bare());
    let data = desk.belay(&format!("benchmark --iterations 8 --concurrency 4 --json --db {}", schema.url));
    let data = data.expect(0).json();
    let (_, scratch) = data["scratch"].as_str().unwrap().split_once("search_path%3D").unwrap();
    assert!(scratch.starts_with("belay_scratch_") && data["workloads"][1]["calls"] == 8, "{data}");
    assert_eq!(schema.number(&format!("SELECT count(*) FROM pg_namespace WHERE nspname = '{scratch}'")).await, 0);
    assert_eq!(schema.number(&format!("SELECT count(*) FROM pg_tables WHERE schemaname = '{}'", schema.name)).await, 0);
}
