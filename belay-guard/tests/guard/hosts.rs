//! Snapshots of hosts' settings.

use std::fs;

use belay_guard::HostSnapshot;
use serde_json::{Value, json};
use tempfile::TempDir;

const EDITOR: &str = include_str!("files/editor.json");
/// What MCP Behaviour Guard 0.6.2 writes for it.
const EDITOR_FORMAT_1: &str = include_str!("files/editor-snapshot-1.json");

struct Host(TempDir);

impl Host {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn file(&self, name: &str, text: &str) -> std::path::PathBuf {
        fs::write(self.0.path().join(name), text).unwrap();
        self.0.path().join(name)
    }

    fn capture(&self, name: &str, text: &str) -> Result<Value, String> {
        let captured = HostSnapshot::capture(self.file(name, text), None).map(|snapshot| json!(snapshot));
        captured.map_err(|error| error.to_string().replace(&format!("{}/", self.0.path().display()), ""))
    }

    fn check(&self, snapshot: &Value, name: &str, text: &str) -> Value {
        let snapshot = HostSnapshot::load(self.file("snapshot", &snapshot.to_string())).unwrap();
        json!(snapshot.check(self.file(name, text)).unwrap())
    }

    /// A snapshot whose digests take one round, and so no time.
    fn quick(&self, name: &str, text: &str) -> Value {
        let mut snapshot = self.capture("none.json", "{ servers: {} }").unwrap();
        snapshot["digests"]["rounds"] = json!(1);
        let added = self.check(&snapshot, name, text)["added_servers"].clone();
        snapshot["servers"] =
            added.as_array().unwrap().iter().map(|name| (name.as_str().unwrap(), json!({}))).collect();
        let changed = self.check(&snapshot, name, text)["changed_servers"].clone();
        snapshot["servers"] =
            changed.as_object().unwrap().iter().map(|(name, it)| (name, it["after"].clone())).collect();
        snapshot
    }
}

#[test]
fn digests_are_slow_and_salted_anew_for_each_snapshot() {
    let (host, text) = (Host::new(), r#"{"mcpServers": {"a": {"command": "x", "env": {"PIN": 1234}}}}"#);
    let [one, other] = [(); 2].map(|()| host.capture("desk.json", text).unwrap());
    assert_eq!((&one["host"], &one["digests"]["rounds"]), (&json!("desk"), &json!(100_000)));
    assert_ne!(one["servers"]["a"]["environment"]["PIN"], other["servers"]["a"]["environment"]["PIN"]);
    assert_eq!(host.check(&one, "desk.json", text)["drift_detected"], false);
}

#[test]
fn no_secret_is_in_a_snapshot_and_a_change_to_any_shows() {
    let host = Host::new();
    for entry in [
        r#"args: ["postgres://me:hush@db/main"]"#,
        r#"args: ["--db=postgres://me:hush/x@db/main"]"#,
        r#"args: ["me:hush@db"]"#,
        r#"args: ["--key", "hush"]"#,
        r#"args: ["--api-key=hush"]"#,
        r#"args: ["-e", "DB_PASS=hush"]"#,
        r#"args: ["--env=DB=hush"]"#,
        r#"args: ["--header", "X-Id:hush"]"#,
        r#"args: ["--no-token", "hush"]"#,
        r#"args: ["${T:-hush}"]"#,
        r#"args: ["sk-9hush41x7Qp2Lm"]"#,
        r#"args: ["-c", "serve --as hush"]"#,
        r#"args: "--token hush""#,
        r#"command: "curl -H X-Id: hush""#,
        r#"url: "https://a.test/s/hush/mcp""#,
        r#"url: "https://a.test/mcp?x=hush""#,
        r#"url: "https://a.test/mcp#hush""#,
        r#"url: "https://a.test/mcp", serverUrl: "https://hush.test""#,
        r#"env: { TOKEN_URL: "hush" }"#,
        r#"env: { A: "${T:-hush}" }"#,
        r#"env: { A: "${A}hush${B}" }"#,
        r#"env: { A: "a" }, environment: { B: "hush" }"#,
        r#"headers: { Authorization: "Bearer hush" }"#,
        r#"oauth: { clientSecret: ["hush"] }"#,
    ] {
        let text = format!("{{ servers: {{ a: {{ {entry} }} }} }}");
        let snapshot = host.quick("host.json", &text);
        assert_eq!(host.check(&snapshot, "host.json", &text)["drift_detected"], false, "{entry}");
        let drift = host.check(&snapshot, "host.json", &text.replace("hush", "hush2"));
        assert!(drift["drift_detected"] == true && drift["changed_servers"]["a"].is_object(), "{entry}");
        assert!(!format!("{snapshot}{drift}").contains("hush"), "{drift}");
    }
}

#[test]
fn what_tells_servers_apart_stays_readable() {
    let entry = json!({
        "transport": "stdio",
        "command": "npx",
        "args": ["-y", "@scope/server@1.2.3", "/home/dana/notes", "--port=80", "--token", "${env:T}"],
        "url": "https://a.test:8443/v1/mcp",
        "cwd": "${workspaceFolder}/a b",
    });
    assert_eq!(
        Host::new().quick("host.json", &json!({ "servers": { "a": entry } }).to_string())["servers"]["a"],
        entry
    );
}

#[test]
fn every_map_of_servers_is_tracked() {
    let (host, one) = (Host::new(), "{ a: { command: 'x' } }");
    let snapshot = host.quick("host.json", &format!("{{ servers: {one} }}"));
    let all = format!(
        "{{ servers: {one}, mcpServers: {one}, mcp: {{ servers: {one} }}, projects: {{ '/p': {{ mcpServers: {one} }} }} }}"
    );
    let drift = host.check(&snapshot, "host.json", &all);
    assert_eq!(drift["added_servers"], json!(["mcp.servers/a", "mcpServers/a", "projects./p.mcpServers/a"]));
    assert_eq!((&drift["drift_detected"], &drift["changed_servers"]), (&json!(true), &json!({})));
    assert_eq!(host.check(&snapshot, "host.json", "{ servers: {} }")["removed_servers"], json!(["a"]));
    let profile =
        host.check(&snapshot, "host.json", &format!("{{ servers: {one}, profiles: {{ w: {{ servers: {one} }} }} }}"));
    assert_eq!(profile["added_servers"], json!(["profiles.w.servers/a"]));
    let loosened = host.check(&snapshot, "host.json", &format!("{{ servers: {one}, sandbox: {{ on: false }} }}"));
    assert_eq!(loosened["host_controls"], json!({ "before": {}, "after": { "sandbox": { "on": false } } }));
    assert_eq!(loosened["drift_detected"], true);
}

#[test]
fn codexs_toml_is_read_and_servers_that_bypass_belay_are_named() {
    let codex = r#"
        [mcp_servers.governed]
        command = 'C:\bin\belay.exe'
        args = ["run", "-c", "belay.wrap.json"]
        [mcp_servers.bare]
        command = "node"
        args = ["belay", "run"]
        env = { NOTES_TOKEN = "hush" }
        [mcp_servers.off]
        command = "node"
        enabled = false
        [mcp_servers.remote]
        url = "https://a.test/mcp"
    "#;
    let host = Host::new();
    let drift = host.check(&host.quick("config.toml", codex), "config.toml", &codex.replace("hush", "other"));
    assert_eq!(drift["bypassing_belay"], json!(["bare", "remote"]));
    assert_eq!(drift["changed_servers"].as_object().unwrap().keys().collect::<Vec<_>>(), ["bare"]);
}

#[test]
fn a_snapshot_of_format_1_still_works_and_its_secrets_do_not_spread() {
    let (host, old) = (Host::new(), serde_json::from_str(EDITOR_FORMAT_1).unwrap());
    let same = host.check(&old, "editor.json", EDITOR);
    assert_eq!((&same["drift_detected"], &same["secrets_compared"]), (&json!(false), &json!(false)));
    let drift = host.check(&old, "editor.json", &EDITOR.replace("compass.js", "other.js"));
    assert_eq!(drift["changed_servers"]["compass"]["after"]["args"][0], "other.js");
    assert!(EDITOR_FORMAT_1.contains("hush-4") && !drift.to_string().contains("hush"), "{drift}");
}

#[test]
fn json5_is_read_as_json5_with_tabs_and_a_byte_order_mark() {
    let snapshot = Host::new().capture("host.json", "\u{feff}{\r\n\tservers: {a:{command:'a'}}, /* b */\r\n}").unwrap();
    assert_eq!(snapshot["servers"], json!({ "a": { "command": "a", "transport": "stdio" } }));
}

#[test]
fn broken_settings_are_refused_with_the_place_and_no_value() {
    for (name, text, said) in [
        ("a.json", "{ servers: {\n a: {}, a: {} } }", "a.json:1:12: this object has the key `a` twice"),
        ("a.json", "{ servers: {\n a: 'hush' b: 1 } }", "a.json:2:12: expected comma"),
        ("a.json", "servers:\n  a: hush", "a.json:1:1: expected"),
        ("a.json", "{ theme: 'hush' }", "a.json: it has no `servers`"),
        ("a.json", "{ mcpServers: ['hush'] }", "a.json: `mcpServers` is not a map"),
        ("a.json", &"[".repeat(100_000), "a.json:1:65: this is nested too deep"),
        ("a.toml", "[mcp_servers.a]\nx = 'hush'\nx = 1", "a.toml:3:1: duplicate key"),
        ("a.toml", "[mcp_servers.a]\nx = hush", "a.toml:2:5: "),
    ] {
        let error = Host::new().capture(name, text).unwrap_err();
        assert!(error.starts_with(said) && !error.contains("hush"), "{error}");
    }
}

#[test]
fn a_wider_permission_is_drift() {
    let host = Host::new();
    for (place, settings) in [
        ("mcp.allowed", "mcp: { allowed: [X] }"),
        ("mcp.excluded", "mcp: { excluded: [X] }"),
        ("tools", "tools: { allowed: [X] }"),
        ("allowMCPServers", "allowMCPServers: [X]"),
        ("agent.tool_permissions", "agent: { tool_permissions: { tools: { 'mcp:a:drop': { default: X } } } }"),
        ("agent.always_allow_tool_actions", "agent: { always_allow_tool_actions: X }"),
        ("agent.profiles", "agent: { profiles: { ask: { context_servers: { a: { tools: { drop: X } } } } } }"),
        ("permissions", "permissions: { allow: [X] }"),
        ("projects./p.enabledMcpjsonServers", "projects: { '/p': { enabledMcpjsonServers: [X] } }"),
        ("chat.tools.global.autoApprove", "'chat.tools.global.autoApprove': X"),
    ] {
        let file = |value: &str| format!("{{ theme: {value}, {} }}", settings.replace('X', value));
        let snapshot = host.capture("host.json", &file("false")).unwrap();
        let restyled = file("false").replace("theme: false", "theme: true");
        assert_eq!(host.check(&snapshot, "host.json", &restyled)["drift_detected"], false, "{place}");
        let drift = host.check(&snapshot, "host.json", &file("true"));
        assert!(drift["drift_detected"] == true && drift["bypassing_belay"] == json!([]), "{drift}");
        assert_ne!(drift["host_controls"]["before"][place], drift["host_controls"]["after"][place], "{drift}");
    }
}

#[test]
fn a_permission_shows_its_verdicts_and_servers_and_no_other_text() {
    let text = "{ mcpServers: { a: {} }, mcp: { allowed: ['a'] }, permissions: { mode: 'ask', allow: ['curl hush'] } }";
    let controls = Host::new().capture("host.json", text).unwrap()["host_controls"].take();
    assert_eq!((&controls["mcp.allowed"], &controls["permissions"]["mode"]), (&json!(["a"]), &json!("ask")));
    assert!(!controls.to_string().contains("hush"), "{controls}");
}

const ZED: &str = include_str!("files/zed.json");

#[test]
fn zeds_nested_command_is_read_as_a_command() {
    let snapshot = Host::new().capture("zed.json", ZED).unwrap();
    assert_eq!(snapshot["bypassing_belay"], json!(["bare"]));
    let notes = &snapshot["servers"]["notes"];
    assert_eq!((&notes["command"], &notes["args"]), (&json!("belay"), &json!(["run", "-c", "notes.json"])));
    assert!(!snapshot.to_string().contains("hush"), "{snapshot}");
}

#[test]
fn a_snapshot_of_format_2_is_compared_by_what_it_holds() {
    let (host, old) = (Host::new(), serde_json::from_str(include_str!("files/zed-snapshot-2.json")).unwrap());
    let same = host.check(&old, "zed.json", ZED);
    assert_eq!((&same["drift_detected"], &same["permissions_compared"]), (&json!(false), &json!(false)));
    assert_eq!(same["bypassing_belay"], json!(["bare"]));
    assert!(host.check(&old, "zed.json", &ZED.replace("hush", "other"))["changed_servers"]["notes"].is_object());
}
