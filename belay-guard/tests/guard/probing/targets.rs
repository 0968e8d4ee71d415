//! What a contract lets the guard start or reach. Every address is one of the test's own servers.

use belay_guard::{Baseline, Draft};
use serde_json::{Value, json};

use super::fixture::{Over, PYTHON, Shop, amiss, block_on, finding};

fn is_refused(shop: &mut Shop, changes: &[(&str, Value)], cause: &str) {
    let before = shop.contract.clone();
    changes.iter().for_each(|(pointer, members)| shop.set(pointer, members.clone()));
    let error = shop.try_run().unwrap_err().to_string();
    assert!(error.contains("contract.yaml:") && error.contains(cause), "{error}");
    assert!(shop.received("initialize").is_empty() && !shop.path("out").exists());
    shop.contract = before;
}

#[test]
fn a_url_that_is_not_listed_is_never_reached() {
    let mut shop = Shop::new(Over::Http, "").keeping("");
    let (origin, by_name) = (shop.origin.clone(), shop.origin.replace("127.0.0.1", "localhost"));
    let only = |host| [("/server", json!({ "allowed_hosts": [host] })), ("/safety", json!({ "target_allowlist": [] }))];
    is_refused(&mut shop, &only("localhost"), "127.0.0.1 is not allowed");
    for key in ["events_url", "reset_url"] {
        let observer = ("/observers/audit", json!({ key: format!("{by_name}/events") }));
        is_refused(
            &mut shop,
            &[only("127.0.0.1").as_slice(), &[observer]].concat(),
            "`observers.audit`: localhost is not",
        );
    }
    let origins = |origins| ("/server", json!({ "http_destination": { "allowed_origins": origins } }));
    is_refused(&mut shop, &[origins(json!([]))], "allowed_origins");
    is_refused(&mut shop, &[origins(json!([by_name, origin.replace("http", "https")]))], "allowed_origins");
    let with_user = ("/server", json!({ "url": origin.replace("//", "//me:pw@") }));
    is_refused(&mut shop, &[origins(json!([origin])), with_user], "a user or a password");
    is_refused(&mut shop, &[("/identities/north/headers", json!({ "X": "a\nb" }))], "is unusable");

    shop.set("/server", json!({ "url": format!("{by_name}/mcp"), "allowed_hosts": [] }));
    shop.set("/server", origins(json!([by_name.replace("localhost", "LOCALHOST.")])).1);
    assert_eq!(amiss(&shop.run()), "");
}

#[test]
fn a_redirect_is_checked_and_takes_no_headers_to_another_origin() {
    let (mut shop, other) = (Shop::new(Over::Http, "").keeping(""), Shop::new(Over::Http, ""));
    let origin = shop.origin.clone();
    shop.set("/server", json!({ "url": format!("{origin}/moved?/mcp") }));
    assert_eq!(amiss(&shop.run()), "");
    let cause = |shop: &Shop, id| finding(&shop.run(), id).observed["error"].to_string();

    shop.set("/server", json!({ "http_destination": { "allowed_origins": [origin] } }));
    assert!(cause(&shop, "DISCOVERY-001").contains("`allow_redirects` is false"));
    shop.set("/server/http_destination", json!({ "allow_redirects": true }));
    shop.set("/server", json!({ "url": format!("{origin}/moved?{}/mcp", other.origin) }));
    assert!(cause(&shop, "AUTH-PAY-GUEST").contains("is not allowed"));
    assert!(other.received("initialize").is_empty());

    shop.set("/server", json!({ "http_destination": null }));
    assert!(cause(&shop, "AUTH-PAY-NORTH").contains("headers to another origin"));
    assert!(!other.received("initialize").is_empty() && !other.lines("received.jsonl").concat().contains("key-000"));
}

#[test]
fn a_certificate_is_checked_unless_the_contract_says_otherwise() {
    let mut shop = Shop::new(Over::Http, "").keeping("");
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(shop.path("tls.pem"), made.signing_key.serialize_pem() + &made.cert.pem()).unwrap();
    shop.weaken("");
    shop.set("/server", json!({ "url": shop.origin.replace("http", "https") + "/mcp" }));
    shop.set("/observers", json!({ "audit": { "type": "jsonl_audit", "path": shop.path("audit.jsonl") } }));
    shop.set("", json!({ "identities": { "guest": {} }, "tools": {} }));
    assert_eq!(amiss(&shop.run()), "DISCOVERY-001? INVENTORY-001?");
    assert!(shop.received("initialize").is_empty());
    shop.set("/server", json!({ "verify_tls": false }));
    assert_eq!(amiss(&shop.run()), "INVENTORY-001:high");
}

#[test]
fn a_command_that_is_not_listed_is_never_started() {
    let mut shop = Shop::new(Over::Stdio, "").keeping("");
    is_refused(&mut shop, &[("/safety", json!({ "allowed_stdio_commands": ["node"] }))], "allowed_stdio_commands");
    let absent = shop.path("absent/python3");
    is_refused(&mut shop, &[("/server", json!({ "command": absent }))], "is no executable");
    is_refused(&mut shop, &[("/server", json!({ "cwd": absent }))], "`cwd` is no folder");
}

/// Cargo gives each test variables of its own, and the shop reports those that it has.
#[test]
fn no_launch_hands_on_a_variable_that_the_contract_does_not_name() {
    let mut shop = Shop::new(Over::Stdio, "").keeping("");
    shop.set("/server", json!({ "stdio_launch": { "inherit_environment": ["CARGO_PKG_NAME"] } }));
    assert_eq!(amiss(&shop.run()), "");
    assert_eq!(shop.calls("pay")[0]["env"]["CARGO_PKG_NAME"], env!("CARGO_PKG_NAME"));

    block_on(Baseline::capture(&shop.load(), &shop.options, std::future::pending())).unwrap();
    block_on(belay_guard::reach_target(&shop.load())).unwrap();
    let args: Vec<String> = serde_json::from_value(shop.contract["server"]["args"].clone()).unwrap();
    block_on(Draft::stdio("shop", PYTHON.to_str().unwrap(), &args, None).write(shop.path("draft.yaml"))).unwrap();
    assert!(std::env::var("CARGO_MANIFEST_DIR").is_ok());
    assert!(!shop.lines("received.jsonl").concat().contains("CARGO_MANIFEST_DIR"));
}

#[test]
fn a_restricted_launch_starts_only_what_is_listed_with_only_what_is_listed() {
    let (mut shop, python) = (Shop::new(Over::Stdio, "").keeping(""), PYTHON.canonicalize().unwrap());
    let (link, pages, out) = (shop.path("python"), shop.path("pages"), shop.path("pages/out"));
    std::os::unix::fs::symlink(&python, &link).unwrap();
    std::os::unix::fs::symlink("..", &out).unwrap();
    let launch = json!({
        "mode": "restricted", "allowed_executables": [python], "allowed_cwd_roots": [pages], "inherit_environment": ["CARGO"],
    });
    shop.set("/server", json!({ "command": link, "cwd": pages, "stdio_launch": launch }));
    for (pointer, members, cause) in [
        ("/server", json!({ "command": "/bin/sh" }), "add that to `allowed_executables`"),
        ("/server", json!({ "command": "./python" }), "no relative `command`"),
        ("/server", json!({ "cwd": out }), "outside `allowed_cwd_roots`"),
        ("/server", json!({ "cwd": null }), "needs `cwd`"),
        ("/server/stdio_launch", json!({ "allowed_executables": [link] }), "has a link in it"),
        ("/server/stdio_launch", json!({ "allowed_cwd_roots": [] }), "needs `allowed_cwd_roots`"),
    ] {
        is_refused(&mut shop, &[(pointer, members)], cause);
    }
    shop.set(
        "/server/environment",
        json!({ "MCP_GUARD_ROLE": "admin", "MCP_GUARD_IDENTITY": "root", "SHOP_KEY": "none" }),
    );
    assert_eq!(amiss(&shop.run()), "");
    let expected = json!({
        "CARGO": std::env::var("CARGO").unwrap(),
        "MCP_GUARD_IDENTITY": "north",
        "MCP_GUARD_TENANT": "north",
        "SHOP_KEY": "north-key-0001",
        "SHOP_SYNC": "sync-word-0003",
    });
    assert_eq!(shop.calls("pay")[0]["env"], expected);
}
