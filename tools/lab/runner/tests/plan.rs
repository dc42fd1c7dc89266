// SPDX-License-Identifier: GPL-2.0

//! Resuming a plan. The test that boots boards runs with `--ignored`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use tempfile::TempDir;

const LAB: &str = env!("CARGO_BIN_EXE_lab");

/// On the host it is `test NAME`, and does what the file NAME says.
const SCRIPT: &str = r#"echo "ran $1"; . "$(dirname "$0")/$1""#;

struct Files(TempDir);

impl Files {
    fn new(files: &[(&str, &str)]) -> Self {
        let this = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| this.write(name, text));
        this
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Returns the names of the lines that ran, and the last line of output.
    fn run(&self, lab: &mut Command, flags: &str, plan: &str) -> (String, String) {
        let programs = TempDir::new_in(self.0.path()).unwrap();
        fs::copy(self.path("test"), programs.path().join("test")).unwrap();
        let mut lab = lab
            .args(["plan", "--jobs=2", "--programs"])
            .arg(programs.path())
            .args(flags.split_whitespace())
            .args(["--", "sh", "test"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        write!(lab.stdin.take().unwrap(), "{plan}").unwrap();
        let output = lab.wait_with_output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let last = text.lines().last().unwrap_or_default();
        assert_eq!(output.status.success(), last.ends_with(" 0 failed"));
        let mut ran: Vec<_> = text
            .lines()
            .filter_map(|l| l.strip_prefix("ran "))
            .collect();
        ran.sort();
        (ran.join(" "), last.to_owned())
    }

    /// Line `c` names no input.
    fn on_host(&self, flags: &str) -> (String, String) {
        let mut lab = Command::new(LAB);
        for variable in ["CHECKOUT", "CACHE", "BUILD_ROOT", "BUILD"] {
            lab.env(format!("SLUICE_{variable}"), self.0.path());
        }
        let plan = "host a -- sh test a\nhost b -- sh test b\nhost -- sh test c\n";
        self.run(lab.env("CARGO_TARGET_DIR", "."), flags, plan)
    }
}

fn three_lines(b: &str) -> Files {
    Files::new(&[("test", SCRIPT), ("a", ""), ("b", b), ("c", "")])
}

fn outcome(ran: &str, summary: &str) -> (String, String) {
    (ran.to_owned(), summary.to_owned())
}

#[test]
fn an_interrupted_plan_resumes_and_its_summary_covers_all() {
    let files = three_lines("[ -e spare ] || kill -KILL $PPID");
    assert_eq!(files.on_host("--resume"), outcome("a b", "ran b"));
    files.write("spare", "");
    let resumed = files.on_host("--resume");
    assert_eq!(resumed, outcome("b c", "3 passed, 0 failed"));
}

#[test]
fn a_failed_line_runs_again() {
    let files = three_lines("false");
    for ran in ["a b c", "b c"] {
        let resumed = files.on_host("--resume");
        assert_eq!(resumed, outcome(ran, "2 passed, 1 failed"));
    }
}

#[test]
fn a_line_runs_again_when_its_input_changes_or_on_request() {
    let files = three_lines("");
    files.on_host("--resume");
    files.write("a", "true");
    for (flags, ran) in [
        ("--resume", "a c"),
        ("", "a b c"),
        ("--resume --afresh", "a b c"),
        ("--resume", "c"),
    ] {
        assert_eq!(files.on_host(flags), outcome(ran, "3 passed, 0 failed"));
    }
}

#[test]
fn a_pass_is_not_kept_if_its_input_changed_under_it() {
    let files = three_lines("");
    for _ in 0..2 {
        files.write("b", "echo >b");
        assert!(files.on_host("--resume").0.contains('b'));
    }
}

#[test]
#[ignore = "boots boards"]
fn a_boot_runs_again_when_its_module_or_its_test_changes() {
    let files = Files::new(&[]);
    let module = files.path("module");
    let built = "cat $(modinfo -n coresight_sluice)";
    let fetch = ["run", "--cpus", "1", "--", "sh", "-c", built];
    let mut bytes = Command::new(LAB).args(fetch).output().unwrap().stdout;
    fs::write(&module, &bytes).unwrap();
    // The directory's name keeps earlier runs of this test out of it.
    let test = format!("echo ran $1; echo ok 1 {}", module.display());
    files.write("test", &test);

    let expect = |ran| {
        let plan = "--cpus 1 -- sluice\n--cpus 1 --driver stock -- stock\n";
        let mut lab = Command::new(LAB);
        let resumed = files.run(lab.env("SLUICE_MODULE", &module), "--resume", plan);
        assert_eq!(resumed, outcome(ran, "2 passed, 0 failed"));
    };
    expect("sluice stock");
    expect("");
    bytes.push(0);
    fs::write(&module, &bytes).unwrap();
    expect("sluice");
    files.write("test", &format!("{test} changed"));
    expect("sluice stock");
}
