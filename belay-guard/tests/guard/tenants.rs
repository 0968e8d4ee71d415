//! Adding identities to a contract from a list of tenants.

use std::fs;

use belay_guard::{Contract, expand_tenants};
use serde_json::{Value, json};

const LIBRARY: &str = include_str!("files/library.yaml");
const BRANCHES: &str = include_str!("files/branches.csv");
const ROLES: &str = include_str!("files/roles.yaml");

/// Loads what was written, with each `X_TOKEN` set to its own name.
fn expand(base: &str, list: impl AsRef<[u8]>, roles: &str) -> Result<Value, String> {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["base.yaml", "list.csv", "roles.yaml", "out/all.yaml"].map(|name| folder.path().join(name));
    paths
        .iter()
        .zip([base.as_bytes(), list.as_ref(), roles.as_bytes()])
        .for_each(|(path, text)| fs::write(path, text).unwrap());
    if let Err(error) = expand_tenants(&paths[0], &paths[1], &paths[2], &paths[3]) {
        assert!(!paths[3].exists());
        return Err(error.to_string().replace(&format!("{}/", folder.path().display()), ""));
    }
    Ok(json!(Contract::load_with(&paths[3], |name| name.ends_with("_TOKEN").then(|| name.into())).unwrap()))
}

#[test]
fn each_row_gets_its_roles_tools_plus_allowed_minus_denied() {
    let contract = expand(LIBRARY, BRANCHES, ROLES).unwrap();
    let permitted = |tool: &str| &contract["tools"][tool]["permitted_identities"];
    assert_eq!(permitted("loan_show"), &json!(["harbour_desk", "hillside_desk", "meadow_reader"]));
    assert_eq!(permitted("loan_renew"), &json!(["harbour_desk", "meadow_reader"]));
    let identities = &contract["identities"];
    assert_eq!(identities["hillside_desk"]["headers"], json!({ "Authorization": "Bearer HILLSIDE_TOKEN" }));
    assert_eq!(identities["hillside_desk"]["description"], "Desk, first floor");
    assert_eq!(identities["meadow_reader"]["tenant"], "meadow");
    // The base's own variable was written as a variable, and not as its default.
    assert_eq!(identities["harbour_desk"]["headers"]["Authorization"], "Bearer HARBOUR_TOKEN");
}

#[test]
fn a_stdio_identity_gets_variables_in_place_of_a_header() {
    let list = "tenant,identity,role,credential_env\n007,no,guest,NO_TOKEN";
    let roles = "roles: { guest: { permitted_tools: [film_view] } }\ncredential: { stdio_env: PASS }";
    let identity = &expand(include_str!("files/darkroom.yaml"), list, roles).unwrap()["identities"]["no"];
    let variables =
        json!({ "PASS": "NO_TOKEN", "MCP_GUARD_IDENTITY": "no", "MCP_GUARD_TENANT": "007", "MCP_GUARD_ROLE": "guest" });
    assert_eq!((&identity["environment"], &identity["headers"]), (&variables, &json!({})));
}

#[test]
fn a_list_as_a_spreadsheet_saves_it_means_the_same() {
    let saved = "\u{feff}Branches, spring;;\r\n\r\nTenant;Identity; ROLE ;Credential Env;Description;Allow Tools;deny-tools;Floor;\r\n\
                 hillside;hillside_desk;librarian ;HILLSIDE_TOKEN;Desk, first floor;;loan_renew;1;\r\n;;;;;;;;\r\n\
                 meadow;meadow_reader;reader;MEADOW_TOKEN;;\"loan_renew; loan_show\"\r\n\r\n";
    assert_eq!(expand(LIBRARY, saved, ROLES), expand(LIBRARY, BRANCHES, ROLES));
}

#[test]
fn excels_unicode_text_means_the_same_and_its_legacy_csv_is_not_guessed_at() {
    let list = "tenant,identity,role,credential_env\nZoë,zoe,reader,ZOE_TOKEN\n";
    let unicode = format!("\u{feff}{}", list.replace(',', "\t").replace('\n', "\r\n"));
    let unicode: Vec<u8> = unicode.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(expand(LIBRARY, unicode, ROLES).unwrap()["identities"]["zoe"]["tenant"], "Zoë");
    let legacy: Vec<u8> = list.chars().map(|c| c as u8).collect();
    assert!(expand(LIBRARY, legacy, ROLES).unwrap_err().starts_with("list.csv:2: this is not UTF-8"));
}

#[test]
fn a_list_that_could_mislead_is_refused_with_its_line() {
    for (sound, broken, said) in [
        ("role,", "", "list.csv:1: the header lacks `role`"),
        ("deny_tools", "deny_tool", "list.csv:1: there is no column `deny_tool`; did you mean `deny_tools`?"),
        ("description", "Role", "list.csv:1: there are two columns `role`"),
        ("\nmeadow,", "\n\n\n,", "list.csv:5: `tenant` is empty"),
        ("meadow_reader", "hillside_desk", "list.csv:3: `hillside_desk` is on line 2 already"),
        (",reader", ",Reader", "list.csv:3: roles.yaml has no role `Reader`; did you mean `reader`?"),
        (",,loan_renew", ",,loan_renw", "list.csv:2: base.yaml has no tool `loan_renw`; did you mean `loan_renew`?"),
        (",,loan_renew", ",,loan_renew,loan_show", "list.csv:2: this row has more cells than the header"),
        ("floor\"", "floor", "list.csv:2: a quote opens here and is not closed"),
        ("MEADOW_TOKEN", "sesame-123", "list.csv:3: `credential_env` is not the name of a variable"),
    ] {
        let error = expand(LIBRARY, BRANCHES.replacen(sound, broken, 1), ROLES).unwrap_err();
        assert!(error.starts_with(said) && !error.contains("sesame"), "{error}");
    }
}

#[test]
fn a_flaw_in_the_roles_or_the_base_is_named_in_its_own_file() {
    for (base, roles, said) in [
        (LIBRARY.into(), ROLES.replace("loan_renew", "shred"), "roles.yaml:3: base.yaml has no tool `shred`"),
        (LIBRARY.into(), ROLES.replace("tools: []", "tool: []"), "roles.yaml:5: roles.reader.permitted_tool: there is"),
        (LIBRARY.replace("verify_tls", "tls"), ROLES.into(), "base.yaml:9: server.tls: there is no such key"),
    ] {
        let error = expand(&base, BRANCHES, &roles).unwrap_err();
        assert!(error.starts_with(said), "{error}");
    }
}
