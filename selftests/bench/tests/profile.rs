// SPDX-License-Identifier: GPL-2.0

use std::{fs, process::Command};

#[test]
fn results_without_a_profile_are_refused() {
    let results = tempfile::NamedTempFile::new().unwrap();
    fs::write(&results, r#"{"samples": [], "timed": [], "export": []}"#).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_sluice-bench"))
        .args(["--no-run", "--profile", "--from"])
        .arg(results.path())
        .output()
        .unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(error.contains("--timing ideal"), "{error}");
    assert_eq!(output.status.code(), Some(1));
}
