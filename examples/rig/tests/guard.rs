//! The guard's hashes must not change with serde_json's `preserve_order`, which rig turns on.

use belay_guard::{Baseline, HostSnapshot};
use serde_json::json;

/// The SHA-256 of `{"host":"desk","host_controls":{},"servers":{"a":{"command":"x","transport":"stdio"}}}`.
const FINGERPRINT: &str = "dc4e1d865989bff6edf8a51011979bfa2a3b731f1817160b904daaad6f78d737";
/// The SHA-256 of `{"name":"a","description":"b"}`, and of the same with sorted keys.
const TOOL_DIGESTS: [&str; 2] = [
    "a4757e0431c81a494982250b58f5890ec92bab68bec5090501855c0105637eb4",
    "bd32a937d435bbeacc1cb7d28c6609bdc559437b56fd0377227aa26100d374d5",
];

#[test]
fn a_hash_is_of_sorted_keys() {
    let folder = tempfile::tempdir().unwrap();
    let settings = folder.path().join("desk.json");
    std::fs::write(&settings, r#"{"servers": {"a": {"type": "stdio", "command": "x"}}}"#).unwrap();
    assert_eq!(json!(HostSnapshot::capture(settings, None).unwrap())["fingerprint"], FINGERPRINT);
}

#[test]
fn a_baseline_with_digests_of_unsorted_keys_still_matches() {
    let baseline = |digest: &str| {
        let file = json!({
            "format_version": 1, "captured_at": "", "target": "", "fingerprint": "", "probes": {},
            "tools": { "a": { "name": "a", "description": "b" } }, "tool_digests": { "a": digest },
        });
        serde_json::from_value::<Baseline>(file).unwrap()
    };
    let [unsorted, sorted] = TOOL_DIGESTS.map(baseline);
    assert!(!unsorted.compare(&sorted).is_detected());
    assert!(unsorted.compare(&baseline(FINGERPRINT)).is_detected());
}
