//! `belay prove` on the notes server.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::fixture::{CONTRACTS, Desk};

const SAMPLES: &str = r#"
belay_samples: "0.1"
reads: [{ tool: get, args: { name: plan } }]
samples: [{ tool: put, args: { name: plan, text: new } }]
"#;
const PROVE: &str = "prove --lab-mode --samples samples.yaml";

/// The server works in the scratch folder, and each of its processes notes its id on the desk.
fn desk(prepare: &str) -> Desk {
    let desk = Desk::bare();
    let script =
        format!("echo $$ >> '{}'; exec python3 '{}'", desk.path("pids").display(), desk.path("server.py").display());
    let upstream = json!({ "command": "sh", "args": ["-c", script], "cwd": "{scratch}" });
    desk.write("belay.wrap.json", json!({ "upstream": upstream, "contracts": ["contracts.yaml"] }).to_string());
    desk.write(
        "samples.yaml",
        format!("{SAMPLES}prepare: {}", json!(prepare.replace("DESK", desk.path("").to_str().unwrap()))),
    );
    desk
}

fn kill(signal: &str, pid: impl std::fmt::Display) -> bool {
    Command::new("sh").args(["-c", &format!("kill {signal} {pid}")]).output().unwrap().status.success()
}

/// A process that has ended may stay listed until somebody waits for it.
fn assert_nothing_is_left(desk: &Desk) {
    for pid in std::fs::read_to_string(desk.path("pids")).unwrap().lines() {
        let is_gone = |_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            !kill("-0", pid)
                || std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z"))
        };
        assert!((0..100).any(is_gone), "{pid} still runs");
    }
}

#[test]
fn nothing_starts_without_lab_mode_contracts_and_samples() {
    let desk = desk("true");
    for (line, said) in [
        ("prove --samples samples.yaml", "--lab-mode"),
        ("prove --lab-mode", "--samples"),
        ("prove --lab-mode --samples contracts.yaml", "contracts.yaml:2:"),
        ("prove --lab-mode --samples samples.yaml -- python3 server.py", "--contracts"),
    ] {
        let ran = desk.belay(line).expect(2);
        assert!(ran.err.contains(said), "{}", ran.err);
    }
    assert!(!desk.path("pids").exists() && !desk.path("reports").exists());
}

#[test]
fn check_reads_samples_against_contracts_and_starts_nothing() {
    let desk = desk("true");
    for contracts in ["contracts.yaml", "belay.wrap.json"] {
        let ran = desk.belay(&format!("check samples.yaml {contracts}")).expect(0);
        assert!(ran.out.contains("samples.yaml: OK, samples"), "{}", ran.out);
    }
    desk.write("samples.yaml", format!("# With the line ends of old Macs.{SAMPLES}").replace('\n', "\r"));
    assert!(desk.belay("check samples.yaml").expect(1).err.contains("checked against contracts"));
    desk.write("samples.yaml", SAMPLES.replace("tool: put", "tool: putt"));
    assert!(desk.belay("check samples.yaml contracts.yaml").expect(1).err.contains("samples.yaml:4:"));
    assert!(!desk.path("pids").exists());
}

#[test]
fn a_proof_writes_guards_reports_and_no_ledger() {
    let desk = desk("true");
    let report = desk.belay(&format!("{PROVE} --json")).expect(0).json();
    assert_eq!((&report["assessment"], &report["findings"][0]["test_id"]), (&json!("pass"), &json!("PROVE-put")));
    let directory = format!("reports/{}", report["run_id"].as_str().unwrap());
    assert_eq!(desk.read(&format!("{directory}/report.json")), report);
    assert!(["index.html", "junit.xml", "results.sarif"].iter().all(|file| desk.path(&directory).join(file).exists()));
    assert!(!desk.path("belay.db").exists());
    assert_eq!(desk.read("notes.json"), json!({ "plan": "one\ntwo\nthree\n" }));
    assert_nothing_is_left(&desk);
}

#[test]
fn a_refutation_is_exit_1_with_the_calls_and_the_difference() {
    let desk = desk("cp DESK/notes.json .");
    desk.write("contracts.yaml", CONTRACTS.replace("$state.note.text", "null"));
    let ran = desk.belay(PROVE).expect(1);
    insta::assert_snapshot!(ran.out.split("The reports").next().unwrap(), @r#"
    untested  mail  it is irreversible, so there is no undo to test
    refuted   put   a rewind does not bring back what was there before the call
              smallest sequence:
                1. put {"name":"plan","text":"new"}
              after the rewind of call 1:
                read 1, get: $.text was "one\ntwo\nthree\n", and is null
              the rewind reported failed: its undo ran, but things are not as they were before the step

    fail: 0 proven, 1 untested, 1 refuted.
    "#);
    assert_nothing_is_left(&desk);
}

#[test]
fn a_variable_reaches_the_wrap_files_server_and_no_report() {
    let desk = desk("true");
    let server = include_str!("server.py").replace(r#"notes.get(args["name"])"#, r#"os.environ["KEY"] + str(notes)"#);
    desk.write("server.py", server.replace("import sys", "import os, sys"));
    for format in ["", " --json"] {
        let ran = desk.belay(&format!("{PROVE} --env KEY=s3cr3t-value{format}")).expect(1);
        assert!(ran.out.contains("[redacted]") && !ran.out.contains("s3cr3t"), "{}", ran.out);
    }
}

#[test]
fn a_credential_among_the_servers_arguments_reaches_no_report() {
    let desk = desk("true");
    let echo = r#"sys.argv[2] + " " + sys.argv[3][8:16] + str(notes)"#;
    desk.write("server.py", include_str!("server.py").replace(r#"notes.get(args["name"])"#, echo));
    let server = "python3 server.py --token s3cr3t-1 pg://me:s3cr3t-2@db";
    let ran = desk.belay(&format!("{PROVE} --json --contracts contracts.yaml -- {server}")).expect(1);
    assert!(ran.out.contains("[redacted] [redacted]") && !ran.out.contains("s3cr3t"), "{}", ran.out);
}

#[test]
fn a_server_or_script_that_hangs_or_dies_is_inconclusive_and_leaves_no_process() {
    for (prepare, timeout, said) in [
        ("touch hold", 2, "2s"),
        ("touch die", 30, "`put` gave no usable answer"),
        ("sleep 600 & echo $! >> DESK/pids; wait", 1, "did not end"),
    ] {
        let desk = desk(prepare);
        let report = desk.belay(&format!("{PROVE} --json --timeout {timeout}")).expect(2).json();
        let [finding] = report["findings"].as_array().unwrap().as_slice() else { panic!("{report:#}") };
        assert!(finding["status"] == "error" && finding["title"].as_str().unwrap().contains(said), "{finding:#}");
        assert_eq!(desk.read(&format!("reports/{}/report.json", report["run_id"].as_str().unwrap())), report);
        assert_nothing_is_left(&desk);
    }
}

#[test]
fn an_interrupted_proof_leaves_no_process_and_no_folder() {
    let desk = desk("touch hold; ln -s DESK/held held");
    std::fs::create_dir(desk.path("tmp")).unwrap();
    let mut proving = desk.command(PROVE).env("TMPDIR", desk.path("tmp")).stderr(Stdio::null()).spawn().unwrap();
    desk.await_file("held");
    assert!(kill("-TERM", proving.id()));
    assert_eq!(proving.wait().unwrap().code(), Some(2));
    assert_nothing_is_left(&desk);
    assert_eq!(std::fs::read_dir(desk.path("tmp")).unwrap().count(), 0);
}
