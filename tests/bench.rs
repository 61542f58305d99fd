//! `weft bench` from the outside, on libfabric's own `shm` provider. No test looks at a time.

use std::{fs, path::Path, process::Command};

use serde_json::Value;

/// Whether the command succeeded, and the rows of its JSON.
fn bench(name: &str, arguments: &[&str]) -> (bool, Vec<Value>) {
    let json = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("bench-{name}.json"));
    let output = Command::new(env!("CARGO_BIN_EXE_weft"))
        .args(["bench", "--runs", "1", "--time", "1ms", "--json"])
        .arg(&json)
        .args(arguments)
        .output()
        .unwrap();
    let report: Value = serde_json::from_slice(&fs::read(json).unwrap()).unwrap();
    (output.status.success(), report["rows"].as_array().unwrap().clone())
}

#[test]
fn every_pattern_moves_checked_data() {
    let cases = "latency+touch,latency+both,stream+untagged+unaligned,stream+both+touch,\
        latency+write,stream+read+both,stream+fetch-add,latency+posted=9+unexpected=9,\
        latency+idle=2,latency+addresses=9,all-to-all=3";
    let (succeeded, rows) = bench("patterns", &["-p", "shm", "-s", "9,5001", "-c", cases]);
    assert!(succeeded);
    assert_eq!(rows.len(), 21);
    for row in rows {
        assert!(row["results"][0]["median_ns"].is_f64(), "{row}");
    }
}

#[test]
fn a_missing_peer_is_a_gap_but_a_missing_subject_is_a_failure() {
    let (succeeded, rows) = bench("gap", &["-p", "shm,absent", "-s", "8", "-c", "latency"]);
    assert!(succeeded);
    assert_eq!(rows[0]["results"][1]["problem"]["kind"], "not-offered");
    assert!(!bench("failure", &["-p", "absent,shm", "-s", "8", "-c", "latency"]).0);
}

#[test]
fn a_rank_that_never_answers_is_reported_as_hung() {
    // The launcher takes the command line as arguments and never starts it.
    let silent = "perl -e sleep(60)";
    let arguments = ["-p", "shm", "-s", "8", "-c", "latency", "--timeout", "200ms"];
    let (_, rows) = bench("hung", &[&arguments[..], &["--remote", silent]].concat());
    assert_eq!(rows[0]["results"][0]["problem"]["kind"], "hung");
}
