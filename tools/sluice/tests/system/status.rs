// SPDX-License-Identifier: GPL-2.0

//! Each finding appears for its cause, and only then.

use serde_json::json;
use sluice::system::{Severity, Status, User, SLUICE};
use Severity::{Degrades, Note, Stops};

use crate::board::*;

fn root() -> User {
    User {
        is_privileged: true,
        perf_features: Some(
            "  zstd: [ on  ]\n  libopencsd: [ on  ]  # HAVE_CSTRACE_SUPPORT".into(),
        ),
    }
}

/// Each finding's ID and severity, and what its cause names before a colon.
#[track_caller]
fn expect(board: &Board, user: &User, expected: &[(&str, Severity, &str)]) {
    let status = Status::of(&board.sysfs, user);
    let findings = status.findings.iter();
    let found: Vec<_> = findings
        .map(|found| {
            (
                found.id,
                found.severity,
                found.cause.split_once(": ").unwrap_or_default().0,
            )
        })
        .collect();
    assert_eq!(found, expected);
    assert_eq!(
        status.is_good(),
        expected.iter().all(|finding| finding.1 == Note)
    );
    let text = status.to_string();
    assert_eq!(text.matches("Cure: ").count(), expected.len(), "{text}");
}

#[test]
fn the_json_has_these_names() {
    let board = Board::booted(&[SLUICE, TMC]);
    board.remove(&format!("{DEVICES}/trbe1"));
    board.write(&format!("{DEVICES}/tmc_etr0/stats/wraps"), "3");
    let status = Status::of(&board.sysfs, &root());
    let wraps = &status.findings[0];
    assert_eq!(
        serde_json::to_value(&status).unwrap(),
        json!({
            "sinks": [
                {"name": "tmc_etf0", "driver": "stock", "mode": null, "flow": {}, "stats": {}},
                {
                    "name": "tmc_etr0", "driver": "sluice", "mode": "cti",
                    "flow": {"drain_period_us": 0, "throttle": 1}, "stats": {"wraps": 3},
                },
            ],
            "findings": [{"id": "wraps", "severity": "note", "cause": wraps.cause, "cure": wraps.cure}],
        })
    );
}

#[test]
fn stock_drivers() {
    expect(&Board::booted(&ALL), &root(), &[]);
    let board = Board::booted(&STOCK);
    expect(
        &board,
        &root(),
        &[("stock_driver", Degrades, "tmc_etr0, trbe1")],
    );
    board.remove(&format!("sys/module/{TRBE}"));
    let expected = [
        ("stock_driver", Degrades, "tmc_etr0"),
        ("stock_built_in", Degrades, "trbe1"),
    ];
    expect(&board, &root(), &expected);
}

#[test]
fn broken_paths() {
    expect(
        &Board::booted(&[]),
        &root(),
        &[("no_sink", Stops, "cpu0, cpu1")],
    );
    // Without the ETF's driver, only the CPU with a TRBE has a sink.
    expect(
        &Board::booted(&[SLUICE]),
        &root(),
        &[("no_sink", Degrades, "cpu0")],
    );

    let board = Board::booted(&ALL);
    board.remove(&format!("{DEVICES}/tmc_etf0/connections"));
    expect(&board, &root(), &[("small_sink", Degrades, "cpu0")]);
    board.remove(&format!("{PMU}/cpu0"));
    expect(&board, &root(), &[("no_source", Degrades, "cpu0")]);
    board.write("sys/devices/system/cpu/cpu0/online", "0");
    expect(&board, &root(), &[]);
    board.remove(PMU);
    expect(&board, &root(), &[("no_source", Stops, "cpu1")]);
    board.remove("sys/bus/coresight");
    expect(&board, &root(), &[("no_coresight", Stops, "")]);
}

#[test]
fn settings() {
    let board = Board::booted(&ALL);
    let set = |file, value| board.write(&format!("{DEVICES}/tmc_etr0/flow/{file}"), value);
    set("drain_period_us", "5000");
    expect(&board, &root(), &[]);
    set("mode", "timer");
    set("throttle", "0");
    let expected = [
        ("throttle_off", Degrades, "tmc_etr0"),
        ("fixed_period", Degrades, "tmc_etr0"),
        ("timer_mode", Note, "tmc_etr0"),
    ];
    expect(&board, &root(), &expected);
}

#[test]
fn a_recording_stops_another_unless_there_is_a_trbe() {
    let board = Board::booted(&ALL);
    board.write(&format!("sys/module/{SLUICE}/refcnt"), "1");
    expect(&board, &root(), &[("busy", Note, "")]);
    board.remove(&format!("{DEVICES}/trbe1"));
    expect(&board, &root(), &[("busy", Stops, "")]);
}

#[test]
fn attach_is_no_cure_for_an_etr_that_sluice_declines() {
    let board = Board::booted(&ALL);
    board.write(&format!("{DEVICES}/tmc_etr1/enable_sink"), "0");
    expect(&board, &root(), &[("stock_driver", Degrades, "tmc_etr1")]);
    board.link(&format!("{DEVICES}/tmc_etr1/connections/out:0"), "catu0");
    expect(&board, &root(), &[("stock_driver", Degrades, "tmc_etr1")]);
    board.remove(&format!("{DEVICES}/tmc_etr1"));
    board.write("sys/devices/etr1/tmc_etr1/enable_sink", "0");
    board.write("sys/devices/etr1/of_node/memory-region", "");
    board.link(
        &format!("{DEVICES}/tmc_etr1"),
        "../../../devices/etr1/tmc_etr1",
    );
    expect(&board, &root(), &[("stock_only", Degrades, "tmc_etr1")]);
    assert!(!board.swap().attach(false).unwrap().changed);
    assert_eq!(board.calls.get(), 0);
}

#[test]
fn a_sink_that_refuses_the_default_ring_gives_the_size() {
    let board = Board::booted(&ALL);
    let file = format!("{DEVICES}/trbe1/flow/min_ring_kb");
    board.write(&file, "128");
    expect(&board, &root(), &[]);
    board.write(&file, "256");
    expect(&board, &root(), &[("min_ring", Note, "trbe1")]);
    let findings = Status::of(&board.sysfs, &root()).findings;
    assert_eq!(findings[0].cure, "record with -m,256K");
}

#[test]
fn kernel_configuration() {
    let board = Board::booted(&ALL);
    board.write("boot/config-7.3.0", "CONFIG_PID_IN_CONTEXTIDR=y");
    expect(&board, &root(), &[]);
    board.write("boot/config-7.3.0", "# CONFIG_PID_IN_CONTEXTIDR is not set");
    expect(&board, &root(), &[("no_context_id", Degrades, "")]);
}

#[test]
fn users() {
    let board = Board::booted(&ALL);
    let mut user = User {
        is_privileged: false,
        ..root()
    };
    expect(&board, &user, &[("paranoid", Stops, "")]);
    board.write("proc/sys/kernel/perf_event_paranoid", "2");
    expect(&board, &user, &[]);
    user.perf_features = Some("  zstd: [ on  ]\n  libopencsd: [ OFF ]".into());
    expect(&board, &user, &[("no_decoder", Note, "")]);
    user.perf_features = None;
    expect(&board, &user, &[("no_perf", Stops, "")]);
}

#[test]
fn a_kernel_without_the_module_is_not_told_to_attach() {
    let board = Board::booted(&[TMC, TRBE]);
    board.write("proc/sys/kernel/osrelease", "7.4.1+deb13-arm64");
    let cure = |id| {
        let findings = Status::of(&board.sysfs, &root()).findings.into_iter();
        let mut cures = findings.filter_map(|found| (found.id == id).then_some(found.cure));
        cures.next().unwrap_or_default()
    };
    assert!(cure("no_module").contains("make install"));
    assert!(cure("stock_driver").starts_with("get a module"));

    board.write("var/lib/dkms/coresight-sluice/0.1.0/source", "");
    assert!(cure("no_module").contains("linux-source-7.4, and run sudo dkms autoinstall"));

    let index = "lib/modules/7.4.1+deb13-arm64/modules.dep";
    board.write(
        index,
        "updates/dkms/coresight_sluice.ko.xz: coresight.ko.xz",
    );
    assert_eq!(cure("no_module"), "");
    assert_eq!(cure("stock_driver"), "sluice attach");
}

#[test]
fn an_old_perf_is_named_only_on_a_kernel_that_has_moved_the_timestamp_term() {
    let board = Board::booted(&[SLUICE, TMC]);
    for (version, format, is_named) in [
        ("6.12.57", "config:4-7", true),
        ("6.12.57", "config:28", false),
        ("7.0.1", "config:4-7", false),
    ] {
        board.write(
            "sys/bus/event_source/devices/cs_etm/format/timestamp",
            format,
        );
        let user = User {
            perf_features: Some(format!("perf version {version}\n")),
            ..root()
        };
        let findings = Status::of(&board.sysfs, &user).findings;
        assert_eq!(
            findings.iter().any(|found| found.id == "old_perf"),
            is_named
        );
    }
}
