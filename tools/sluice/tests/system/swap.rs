// SPDX-License-Identifier: GPL-2.0

//! Swapping the drivers, and failing to.

use anyhow::Result;
use sluice::system::{Busy, Swapped, SLUICE};

use crate::board::*;

const LATE: [&str; 5] = [TMC, CATU, CTI, TRBE, SLUICE];

type Action = fn(&Board) -> Result<Swapped>;
const ATTACH: Action = |board| board.swap().attach(false);
const REPLACE: Action = |board| board.swap().attach(true);
const DETACH: Action = |board| board.swap().detach();

/// The modules in the order in which they were loaded, what is asked, and the order it must match.
const CASES: [(&[&str], Action, &[&str]); 9] = [
    (&STOCK, ATTACH, &ALL),
    (&LATE, ATTACH, &ALL),
    (&LATE, REPLACE, &ALL),
    (&ALL, REPLACE, &ALL),
    (&[TMC], ATTACH, &[SLUICE, TMC]),
    (&[], ATTACH, &[SLUICE]),
    (&ALL, DETACH, &STOCK),
    (&LATE, DETACH, &STOCK),
    (&[SLUICE], DETACH, &[TMC, CTI, TRBE]),
];

#[test]
fn a_swap_ends_as_a_boot_in_the_right_order_would() {
    for (before, action, after) in CASES {
        let board = Board::booted(before);
        assert!(action(&board).unwrap().changed);
        assert_eq!(
            board.state(),
            Board::booted(after).state(),
            "from {before:?}"
        );
    }
}

#[test]
fn a_second_swap_touches_nothing() {
    for (modules, action) in [(&ALL[..], ATTACH), (&STOCK, DETACH)] {
        let board = Board::booted(modules);
        assert!(!action(&board).unwrap().changed);
        assert_eq!(board.calls.get(), 0);
    }
}

#[test]
fn a_module_from_insmod_is_attached_without_its_file() {
    let board = Board::booted(&LATE);
    board.not_installed.set(Some(SLUICE));
    ATTACH(&board).unwrap();
    assert_eq!(board.state(), Board::booted(&ALL).state());
}

#[test]
fn a_failure_of_any_step_restores_drivers_and_settings() {
    for (modules, action, _) in CASES {
        let trial = Board::booted(modules);
        action(&trial).unwrap();
        for failing in 0..trial.calls.get() {
            let board = Board::booted(modules);
            let setting = match modules.first() {
                Some(&SLUICE) => format!("{DEVICES}/tmc_etr0/flow/drain_period_us"),
                Some(_) => format!("{DEVICES}/tmc_etr0/buffer_size"),
                None => "unrelated".into(),
            };
            board.write(&setting, "4096");
            let before = board.state();
            board.failing_calls.replace(vec![failing]);
            let message = action(&board).unwrap_err().to_string();
            let expected = format!("fault {failing}; the drivers are back as they were");
            assert!(message.ends_with(&expected), "{modules:?}: {message}");
            assert_eq!(
                (board.state(), board.read(&setting)),
                (before, "4096".into())
            );
        }
    }
}

#[test]
fn a_failure_to_restore_is_told_and_does_not_end_the_attempt() {
    let board = Board::booted(&STOCK);
    // Loading Sluice, and then the last of the stock modules.
    board.failing_calls.replace(vec![4, 7]);
    let message = ATTACH(&board).unwrap_err().to_string();
    assert!(
        message.contains("fault 4; and cannot restore") && message.contains("fault 7"),
        "{message}"
    );
    assert_eq!(board.state().0, [TMC, CATU, TRBE]);
}

#[test]
fn a_driver_that_declines_the_sinks_is_a_failure() {
    for (modules, action, declining, cause) in [
        (&STOCK[..], ATTACH, SLUICE, "took no sink"),
        (&ALL, DETACH, TRBE, "trbe1 has no driver"),
    ] {
        let board = Board::booted(modules);
        board.declining.set(Some(declining));
        let before = board.state();
        let message = action(&board).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert_eq!(board.state(), before);
    }
}

#[test]
fn nothing_is_unloaded_that_could_not_be_replaced() {
    for (modules, action, missing) in [
        (&STOCK[..], ATTACH, SLUICE),
        (&STOCK, ATTACH, CATU),
        (&ALL, DETACH, TMC),
    ] {
        let board = Board::booted(modules);
        board.not_installed.set(Some(missing));
        assert_eq!(
            action(&board).unwrap_err().to_string(),
            format!("{missing} not found")
        );
        assert_eq!(board.calls.get(), 0);
    }
}

#[test]
fn a_recording_makes_both_refuse() {
    for (modules, action, file, value) in [
        (&STOCK[..], ATTACH, format!("sys/module/{TMC}/refcnt"), "2"),
        (&STOCK, ATTACH, format!("{DEVICES}/etm1/enable_source"), "1"),
        (&ALL, DETACH, format!("sys/module/{SLUICE}/refcnt"), "1"),
    ] {
        let board = Board::booted(modules);
        board.write(&file, value);
        assert!(action(&board).unwrap_err().is::<Busy>());
        assert_eq!(board.calls.get(), 0);
    }
}
