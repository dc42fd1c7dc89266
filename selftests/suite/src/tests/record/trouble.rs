// SPDX-License-Identifier: GPL-2.0

//! A refusal names its cause and its cure, and a recorder that fails harms neither the program nor
//! the truth.

use std::fs;

use anyhow::{ensure, Result};

use super::{Shell, Test, NOBODY, ROOT};
use crate::ktap::skip_unless;
use crate::process::{wait_until, Process};
use crate::rig::Rig;
use crate::system::Setting;
use crate::tests::command::{detached, BUSY, FAILED};

/// It ignores Ctrl-C, and leaves a file once it has run to its end.
const PROGRAM: &str =
    "sh -c 'trap \"\" INT; ./sluice_server go-on 2 60000 >/dev/null; touch ended'";

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("record.refused.bad_requests", bad_requests),
        Test::new("record.refused.locked_memory", locked_memory),
        Test::new("record.refused.stock_driver", stock_driver),
        Test::new("record.busy_etr", busy_etr),
        Test::new("record.survives.full_disk", full_disk),
        Test::new("record.survives.kill", kill),
        Test::new("record.survives.signals", signals),
        Test::new("record.survives.starved", starved),
    ]
}

/// `line` must be refused with `words`, and leave an earlier recording alone.
fn refused(shell: &Shell, line: &str, status: i32, words: &[&str]) -> Result<String> {
    let ran = shell
        .run(&format!("echo earlier >perf.data; {line}"))?
        .expect(status, words)?;
    let files = shell.run("cat perf.data*; ls ran")?.output;
    ensure!(files == "earlier\n", "`{line}` has left {files}");
    Ok(ran.messages)
}

fn bad_requests(rig: &Rig) -> Result<()> {
    let shell = Shell::new(rig, NOBODY)?;
    for (options, words) in [
        ("./nothing", ["./nothing", "No such file"]),
        (
            "-o /perf.data touch ran",
            ["/perf.data", "Permission denied"],
        ),
        ("--last 1M -o none/x touch ran", ["none/x", "No such file"]),
        ("--last 1M --on nowhere touch ran", ["`nowhere`", "nm -C"]),
        (
            "--last 1M --on memcpy touch ran",
            ["`memcpy`", "its caller"],
        ),
        ("-p 1", ["PID 1", "as root"]),
        ("-p 4000000", ["no process", "4000000"]),
    ] {
        refused(&shell, &format!("$SLUICE record {options}"), FAILED, &words)?;
    }
    shell
        .run("$SLUICE record sh -c 'exit 5'")?
        .expect(5, &["perf.data: complete"])?;
    ensure!(
        shell.run("cat perf.data.old")?.output == "earlier\n",
        "the old file is gone"
    );
    let _paranoia = Setting::new("/proc/sys/kernel/perf_event_paranoid", 3)?;
    // Only Debian's kernels know that level.
    match shell.run("$SLUICE record true")? {
        ran if ran.status == 0 => Ok(()),
        ran => ran.expect(FAILED, &["perf_event_paranoid=2"]).map(drop),
    }
}

fn locked_memory(rig: &Rig) -> Result<()> {
    let shell = Shell::new(rig, NOBODY)?;
    let line = |size: &str| format!("ulimit -l 4096; $SLUICE record --last {size} touch ran");
    let messages = refused(&shell, &line("64M"), FAILED, &["ulimit -l", "--last "])?;
    let cure = messages
        .split("--last ")
        .nth(1)
        .and_then(|rest| rest.split(',').next());
    shell
        .run(&line(cure.unwrap_or_default()))?
        .expect(0, &["complete"])
        .map(drop)
}

fn stock_driver(rig: &Rig) -> Result<()> {
    let shell = Shell::new(rig, ROOT)?;
    let words = ["stock driver", "sluice attach"];
    detached(rig, || {
        refused(&shell, "$SLUICE record touch ran", FAILED, &words).map(drop)
    })
}

fn busy_etr(rig: &Rig) -> Result<()> {
    skip_unless(!rig.sink.is_per_cpu(), "needs a shared sink")?;
    let shell = Shell::new(rig, ROOT)?;
    let mut rival =
        shell.command("exec perf record -q -e cs_etm//u -o rival sh -c '>started; sleep 60'")?;
    let rival = Process::spawn("perf", &mut rival)?;
    wait_until("perf records", || {
        Ok(rig.scratch().join("started").exists())
    })?;
    let owner = format!("PID {}, perf,", rival.pid().as_raw_pid());
    refused(&shell, "$SLUICE record touch ran", BUSY, &[&owner]).map(drop)
}

/// The program must end, without a wait for the throttle's timeout.
fn expect_unharmed(shell: &Shell, line: &str, status: i32, words: &[&str]) -> Result<()> {
    let (rig, before) = (shell.rig, shell.rig.sink.stats()?);
    shell.run(line)?.expect(status, words)?;
    let ended = rig.scratch().join("ended");
    wait_until("the program has ended", || Ok(ended.exists()))?;
    let timeouts = rig.sink.stats()?.since(&before)?.get("throttle_timeouts")?;
    ensure!(timeouts == 0, "the program was held until the timeout");
    Ok(fs::remove_file(ended)?)
}

fn full_disk(rig: &Rig) -> Result<()> {
    let shell = Shell::new(rig, ROOT)?;
    for options in ["", "--last 1M"] {
        let line = format!(
            "mkdir -p small; mount -t tmpfs -o size=256k none small; \
             $SLUICE record {options} -o small/perf.data {PROGRAM}; status=$?; \
             $SLUICE report small/perf.data; umount small; exit $status"
        );
        expect_unharmed(&shell, &line, FAILED, &["No space left", "did not finish"])?;
    }
    Ok(())
}

/// The recorder is stopped first, so that the program is being held.
fn kill(rig: &Rig) -> Result<()> {
    let shell = Shell::new(rig, NOBODY)?;
    let line = format!(
        "ulimit -l 512; $SLUICE record {PROGRAM} & until test -s perf.data; do sleep 0.01; done; \
         kill -STOP $!; sleep 0.5; test ! -e ended && kill -KILL $! && $SLUICE report"
    );
    expect_unharmed(&shell, &line, FAILED, &["did not finish"])?;
    let line = format!(
        "$SLUICE record true; $SLUICE record --last 1M {PROGRAM} 2>log & \
         until test -s log; do sleep 0.01; done; kill -KILL $! && $SLUICE report"
    );
    expect_unharmed(&shell, &line, FAILED, &["No such file"])
}

/// A snapshot holds no task, so the data ring fills while the recorder is stopped.
fn starved(rig: &Rig) -> Result<()> {
    let line = "$SLUICE record --last 1M taskset -c 0 sh -c \
                'kill -STOP $PPID; ./sluice_server exit 2 5000 1; kill -CONT $PPID'";
    let words = ["incomplete", "data ring"];
    Shell::new(rig, ROOT)?
        .run(line)?
        .expect(0, &words)
        .map(drop)
}

fn signals(rig: &Rig) -> Result<()> {
    let shell = Shell::new(rig, ROOT)?;
    let program = PROGRAM
        .replace("touch", "sleep 1; touch")
        .replace("INT;", "INT; touch ready;");
    for (signals, status) in [
        ("kill -INT -$!", 0),
        ("kill -HUP $!", 0),
        ("kill -TERM $!; sleep 0.001; kill -TERM $!", 0),
        ("kill -INT -$!; sleep 0.3; kill -INT -$!", 130),
    ] {
        let line = format!(
            "set -m; rm -f ready; $SLUICE record {program} & \
             until test -e ready; do sleep 0.01; done; {signals}; wait $!; status=$?; \
             $SLUICE report >&2; exit $status"
        );
        expect_unharmed(&shell, &line, status, &["perf.data: complete"])?;
    }
    Ok(())
}
