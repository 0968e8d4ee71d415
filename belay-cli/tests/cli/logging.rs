use serde_json::json;

use crate::fixture::Desk;

#[test]
fn the_log_lists_the_steps_of_all_sessions_that_match() {
    let desk = Desk::wrapped();
    desk.host().put("invoice-4711", "paid");
    let mut host = desk.host();
    for number in 0..110 {
        host.call("get", json!({ "name": format!("note-{number}") }));
    }
    host.mail();

    let tools = |flags: &str| -> Vec<String> {
        let steps = desk.belay(&format!("log --json {flags}")).expect(0).json();
        steps.as_array().unwrap().iter().map(|step| step["tool"].as_str().unwrap().to_owned()).collect()
    };
    assert_eq!(tools("--since 1h").len(), 112);
    assert_eq!(tools("--limit 2"), ["put", "get"]);
    assert_eq!(tools("--grep INVOICE-4711"), ["put"]);
    assert_eq!(tools("--status paused --agent agent"), ["mail"]);
    assert_eq!(tools("--status changed"), tools("--status undoable"));
    assert_eq!(tools("--until 2020-01-01"), [""; 0]);
    let table = desk.belay("log --tool put").expect(0).out;
    assert!(table.ends_with("1  agent           changed    put name=\"invoice-4711\" text=\"paid\"\n"), "{table}");
    assert!(desk.belay("log --since yesterday").expect(2).err.contains("`90d`"));
}

#[test]
fn no_cell_of_the_csv_is_a_formula_or_acts_on_a_terminal() {
    let desk = Desk::wrapped();
    let mut host = desk.host();
    host.call("=cmd|calc", json!({ "note": "a\",=1+1\n\u{1b}[2J\u{202e}" }));
    host.call("@SUM(1)", json!({}));
    let text = desk.belay("log --csv").expect(0).out;
    assert!(!text.contains(['\u{1b}', '\u{202e}']));

    let rows: Vec<_> = csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!((&rows[0][5], &rows[1][5]), ("'=cmd|calc", "'@SUM(1)"));
    let args: serde_json::Value = serde_json::from_str(&rows[0][7]).unwrap();
    assert_eq!(args["note"], "a\",=1+1\n\u{1b}[2J\u{202e}");
    assert!(!rows.iter().flatten().any(|cell| cell.starts_with(['=', '+', '-', '@'])));
}
