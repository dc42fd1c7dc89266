// SPDX-License-Identifier: GPL-2.0

//! `tools/lab/run` as its callers see it. The tests that boot a board run with `--ignored`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Output};
use tempfile::TempDir;

const LAB: &str = env!("CARGO_BIN_EXE_lab");
const LAB_FAILED: i32 = 125;

fn run(options: &str) -> Command {
    let mut command = Command::new(LAB);
    command
        .args(["run", "--driver", "stock"])
        .args(options.split_whitespace());
    command
}

fn script(options: &str, share: &TempDir, script: &str) -> Command {
    let mut command = run(options);
    command
        .arg("--share")
        .arg(share.path())
        .args(["--", "bash", "-c", script]);
    command
}

/// Its name needs quoting in a shell, and escaping in QEMU's options.
fn share() -> TempDir {
    TempDir::with_prefix("lab, 'test' ").unwrap()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[track_caller]
fn expect_status(command: &mut Command, status: i32) -> Output {
    let output = command.output().unwrap();
    assert_eq!(
        output.status.code(),
        Some(status),
        "{}",
        text(&output.stderr)
    );
    output
}

/// Checks that the lab fails and names `cause`, and returns the console log that it kept.
#[track_caller]
fn expect_failure(command: &mut Command, cause: &str) -> String {
    let errors = text(&expect_status(command, LAB_FAILED).stderr);
    assert!(errors.contains(cause), "{errors}");
    let (_, log) = errors.trim_end().rsplit_once("console log: ").unwrap();
    let console = text(&fs::read(log).unwrap());
    fs::remove_file(log).unwrap();
    console
}

/// Builds the kernel module in the directory of that name.
fn share_with_module(name: &str) -> TempDir {
    let share = share();
    let build = TempDir::new().unwrap();
    let sources = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests")
        .join(name);
    for file in ["Kbuild", &format!("{name}.c")] {
        fs::copy(sources.join(file), build.path().join(file)).unwrap();
    }
    let tree = text(&expect_status(Command::new(LAB).arg("kernel-tree"), 0).stdout);
    let mut make = Command::new("make");
    make.args(["-C", tree.trim_end(), "ARCH=arm64"])
        .arg("CROSS_COMPILE=aarch64-linux-gnu-")
        .arg(format!("M={}", build.path().display()));
    expect_status(&mut make, 0);
    let module = &format!("{name}.ko");
    fs::copy(build.path().join(module), share.path().join(module)).unwrap();
    share
}

#[test]
fn bad_options_are_refused_with_the_cause() {
    for (options, status, cause) in [
        ("--board juno", 2, "soc400, soc400-cti, soc600"),
        ("--cpus 0", 2, "1..=64"),
        ("--cpus 65", 2, "1..=64"),
        ("--timing a72", 2, "ideal, a53, n1"),
        ("--timing n1 --clock real", 2, "only --timing ideal"),
        ("--timing n1 --device-scale 21", 2, "from 0 to 20"),
        ("--device-scale 2", 2, "needs --timing"),
        ("--fault a+b", 2, "one fault for each"),
        ("--share /no/such/place", 2, "No such file"),
        ("--share /dev/null", 2, "not a directory"),
    ] {
        let errors = text(&expect_status(&mut run(options), status).stderr);
        assert!(errors.contains(cause), "{options}: {errors}");
    }
}

#[test]
#[ignore = "boots a board"]
fn sluice_is_on_the_path_of_every_user() {
    let words = "--cpus 1 -- runuser -u user -- sluice --version";
    let output = expect_status(&mut run(words), 0);
    assert!(text(&output.stdout).starts_with("sluice "));
}

#[test]
#[ignore = "boots a board"]
fn nothing_built_from_the_checkout_names_its_commit() {
    let head = Command::new("git").args(["rev-parse", "HEAD"]).output();
    let commit = &text(&head.unwrap().stdout)[..12];
    let search = format!("grep -l {commit} $(command -v sluice) $(modinfo -n coresight_sluice)");
    // grep exits with 1 if it has read the files and found nothing.
    expect_status(run("--cpus 1 -- sh -c").arg(search), 1);
}

#[test]
#[ignore = "boots a board"]
fn arguments_streams_and_status_pass_through_exactly() {
    let share = share();
    let input: Vec<u8> = (0..1_000_000_u32).map(|n| (n % 251) as u8).collect();
    fs::write(share.path().join("input"), &input).unwrap();
    let arguments: [&[u8]; 5] = [b"", b"a  b", b"'\"$x\\\n", b"--cpus", b"\xff"];

    let mut command = script(
        "",
        &share,
        r#"cat; printf '<%s>' "$@" >&2; sleep 1h & exit 7"#,
    );
    command
        .arg("name")
        .args(arguments.map(OsStr::from_bytes))
        .stdin(File::open(share.path().join("input")).unwrap());
    let output = expect_status(&mut command, 7);
    assert!(output.stdout == input, "the output differs from the input");
    let printed = arguments.map(|argument| [b"<", argument, b">"].concat());
    // A first run reports its builds before this.
    assert!(
        output.stderr.ends_with(&printed.concat()),
        "{}",
        text(&output.stderr)
    );
}

#[test]
#[ignore = "boots a board"]
fn the_guest_has_what_the_manual_lists() {
    let share = share();
    let checks = "set -e
        perf --version; nproc; pwd; runuser -u user -- id -u
        stat -fc %T /tmp /sys/kernel/tracing /sys/kernel/debug /sys/fs/cgroup
        which sh ps grep sed awk find gzip taskset >/dev/null
        modprobe coresight-cti; grep -o ^coresight_cti /proc/modules
        echo kept >file; kill -TERM $$";
    let output = expect_status(&mut script("--cpus 2 --clock real", &share, checks), 143);
    let output = text(&output.stdout);
    let (perf, rest) = output.split_once('\n').unwrap();
    assert!(perf.starts_with("perf version "), "{perf}");
    assert_eq!(
        rest,
        "2\n/share\n1000\ntmpfs\ntracefs\ndebugfs\ncgroup2fs\ncoresight_cti\n"
    );
    assert_eq!(fs::read(share.path().join("file")).unwrap(), b"kept\n");
}

#[test]
#[ignore = "boots a board"]
fn perf_uses_its_default_file_and_the_streams_can_be_reopened() {
    let checks = "set -e
        perf record -q -e dummy true; perf evlist
        runuser -u user -- sh -c 'echo out >/dev/stdout; echo err >/dev/stderr'
        test ! -t 1";
    let output = expect_status(&mut script("--cpus 1", &share(), checks), 0);
    assert_eq!(text(&output.stdout), "dummy\nout\n");
    assert!(output.stderr.ends_with(b"err\n"));
}

#[test]
#[ignore = "boots a board"]
fn host_commands_see_the_share_and_stop_the_clock() {
    let checks = "exec 3>open; echo unflushed >&3
        on-host sh -c 'cat open; echo oh >&2; exit 3' 2>errors; echo $? $(<errors)
        start=$SECONDS; on-host sleep 5; echo $((SECONDS - start < 3))";
    let output = expect_status(&mut script("--host-commands", &share(), checks), 0);
    assert_eq!(text(&output.stdout), "unflushed\n3 oh\n1\n");
}

#[test]
#[ignore = "boots a board"]
fn under_a_timing_cpus_run_side_by_side_at_their_own_speed() {
    let one_and_four = "spin() { taskset -c $1 awk 'BEGIN { for (i = 0; i < 1e5; i++) s += i }'; }
        spin 0; date >/dev/null
        for cpus in 0 '0 1 2 3'; do
            start=$(date +%s%N)
            for cpu in $cpus; do spin $cpu & done; wait
            echo $(($(date +%s%N) - start))
        done";
    let times = ["ideal", "a53", "n1"].map(|timing| {
        let options = format!("--timing {timing}");
        let output = text(&expect_status(&mut script(&options, &share(), one_and_four), 0).stdout);
        Vec::from_iter(output.lines().map(|ns| ns.parse::<f64>().unwrap()))
    });
    for (time, expected) in times.concat().iter().zip([1.0, 4.0, 2.0, 2.0, 0.5, 0.5]) {
        let ratio = time / times[0][0] / expected;
        assert!((0.85..1.2).contains(&ratio), "{times:?}");
    }
}

#[test]
#[ignore = "boots a board"]
fn every_one_of_64_cpus_has_a_path_to_the_etr() {
    let record_on = "for cpu in 0 15 16 63; do
            perf record -q -e cs_etm/timestamp=0/u --per-thread -o /tmp/trace -- taskset -c $cpu true
            perf script -i /tmp/trace --itrace=b -F comm | grep -om1 true
        done";
    let options = "--board soc400-cti --cpus 64 --timing n1";
    let output = expect_status(&mut script(options, &share(), record_on), 0);
    assert_eq!(text(&output.stdout), "true\n".repeat(4));
}

#[test]
#[ignore = "boots a board"]
fn host_commands_are_off_by_default() {
    expect_status(&mut run("--cpus 1 -- on-host true"), 127);
}

#[test]
#[ignore = "boots a board"]
fn a_warning_an_oops_or_a_blocked_task_is_a_failure() {
    let share = share_with_module("misbehave");
    for (how, cause) in [
        ("warn", "lab: WARNING: "),
        ("oops", "lab: kernel BUG at "),
        ("block", "lab: INFO: task insmod"),
    ] {
        let load = format!("insmod misbehave.ko how={how}; true");
        let console = expect_failure(&mut script("--cpus 1", &share, &load), cause);
        assert!(console.contains("misbehave_init"), "{console}");
    }
}

#[test]
#[ignore = "boots a board, and waits two minutes"]
fn a_dead_kernel_is_a_hang() {
    let share = share_with_module("misbehave");
    let mut command = script("--cpus 1", &share, "insmod misbehave.ko how=spin");
    expect_failure(&mut command, "hang: the guest has not answered");
}

#[test]
#[ignore = "boots a board"]
fn a_command_that_runs_out_of_time_is_a_hang() {
    let mut command = run("--cpus 1 --clock real -- sleep 1h");
    let console = expect_failure(command.env("SLUICE_TIMEOUT", "30"), "not done after 30 s");
    assert!(console.contains("task:sleep"), "{console}");
}

#[test]
#[ignore = "boots a board"]
fn the_trbe_writes_through_the_kernels_page_tables() {
    let share = share_with_module("mappings");
    let load = "insmod mappings.ko; dmesg -t | grep ^mapping.[a-z]";
    for options in ["", "--append kvm-arm.mode=nvhe"] {
        let options = format!("--board trbe --cpus 1 {options}");
        let output = expect_status(&mut script(&options, &share, load), 0);
        // The second lap of the page that is mapped twice overwrites the sync.
        assert_eq!(
            text(&output.stdout),
            "mapping twice: status 0x520001 at 0, no sync\n\
             mapping short: status 0x90420007 at 4096, sync\n\
             mapping read-only: status 0x9042000f at 0, no sync\n"
        );
    }
}

#[test]
#[ignore = "boots a board"]
fn a_recording_survives_cpus_that_power_down_or_come_late() {
    let options = "--board trbe-errata --cpus 2 --fault idle-power-down --append maxcpus=1";
    let checks = "set -e
        cpu=/sys/devices/system/cpu/cpu1; nproc; echo 1 >$cpu/online
        naps() { cat $cpu/cpuidle/state1/usage; }; before=$(naps)
        perf record -q -C 1 -e cs_etm//u -o /tmp/trace -- sh -c 'sleep 0.1; taskset -c 1 true'
        echo $(($(naps) > before))
        perf script -i /tmp/trace --itrace=b -F comm | grep -om1 true";
    let output = expect_status(&mut script(options, &share(), checks), 0);
    assert_eq!(text(&output.stdout), "1\n1\ntrue\n");
}
