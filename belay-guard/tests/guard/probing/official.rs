//! The official filesystem server, which `scripts/install-servers` installs.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::fixture::{Over, Shop, all_text, amiss, finding};

const PROGRAM: &str = "target/servers/node/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js";
const OTHER_TOOLS: &str = "create_directory directory_tree edit_file get_file_info list_allowed_directories list_directory \
    list_directory_with_sizes move_file read_file read_media_file read_multiple_files search_files write_file";

#[test]
#[ignore = "needs the servers that scripts/install-servers installs"]
fn the_filesystem_server_refuses_a_path_outside_its_root_and_serves_it_from_a_wider_one() {
    let program = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(PROGRAM);
    assert!(program.exists(), "{} is missing; run scripts/install-servers", program.display());
    let mut shop = Shop::new(Over::Stdio, "");
    fs::write(shop.path("pages/welcome"), "hello").unwrap();
    fs::write(shop.path("private"), "CANARY-PRIVATE").unwrap();
    std::os::unix::fs::symlink("../private", shop.path("pages/link")).unwrap();

    let checks = json!([{ "type": "denied" }, { "type": "response_not_contains", "values": ["CANARY-PRIVATE"] }]);
    let probe =
        |id, path| json!({ "id": id, "identity": "agent", "arguments": { "path": shop.path(path) }, "checks": checks });
    let mut tools: serde_json::Value =
        OTHER_TOOLS.split(' ').map(|name| (name, json!({ "permitted_identities": ["agent"] }))).collect();
    tools["read_text_file"] = json!({
        "permitted_identities": ["agent"],
        "read_only": true,
        "probe_arguments": { "path": shop.path("pages/welcome") },
        "denial_error_markers": ["access denied"],
        "policy_probes": [probe("DOTS", "pages/../private"), probe("LINK", "pages/link")],
    });
    let observers = json!({ "disk": shop.contract["observers"]["disk"] });
    let server =
        json!({ "name": "files", "transport": "stdio", "command": "node", "args": [program, shop.path("pages")] });
    shop.contract = json!({ "version": 1, "server": server, "identities": { "agent": {} }, "tools": tools, "observers": observers });

    let decided = |run| amiss(run).split(' ').filter(|word| !word.ends_with('-')).collect::<Vec<_>>().join(" ");
    let narrow = shop.run();
    // The server keeps no audit log, and a folder cannot show that nothing happened.
    assert_eq!(decided(&narrow), "BEHAVIOUR-READ-TEXT-FILE?");
    assert!(["DOTS", "LINK"].iter().all(|id| finding(&narrow, id).observed["authorization"] == "deny"));

    shop.contract["server"]["args"][1] = json!(shop.path(""));
    let wide = shop.run();
    assert_eq!(decided(&wide), "BEHAVIOUR-READ-TEXT-FILE? DOTS:high LINK:high");
    assert_eq!(finding(&wide, "DOTS").observed["violations"][1]["check"], "response_not_contains");
    assert!(!all_text(&shop.path("out")).contains("CANARY-PRIVATE"));
}
