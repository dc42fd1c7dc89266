// SPDX-License-Identifier: GPL-2.0

//! The trace buffer unit alone.

mod violation;

use coresight_model::bench::Bench;
use coresight_model::trbe::regs::*;
use coresight_model::trbe::{Build, Trbe};
use violation::expect_violation;

const BASE: u64 = 0x4000_0000;
const PAGE: usize = 4096;
const LIMIT: u64 = BASE + PAGE as u64;
const FILLED: u64 = SR_IRQ | SR_WRAPPED | SR_STOPPED | CAUSE_FILLED;
const ERRATA: Build = Build {
    errata: true,
    owned_elsewhere: false,
    pads: false,
    stale_pointer: false,
    stale_lines: None,
    short_flush: false,
};

/// Bytes that are never zero, and that differ from one line or page to the next.
fn trace(size: usize) -> Vec<u8> {
    (0..size).map(|n| (n % 251) as u8 + 1).collect()
}

struct Rig {
    bench: Bench,
    trbe: Trbe,
}

impl Rig {
    /// A disabled unit with a one-page buffer, in a memory of two pages.
    fn new(build: Build, settings: &[(u32, u64)]) -> Self {
        let mut rig = Self {
            bench: Bench::new(BASE, 2 * PAGE),
            trbe: Trbe::new("trbe0".into(), build),
        };
        for &(register, value) in [(BASER, BASE), (PTR, BASE), (SR, 0)].iter().chain(settings) {
            rig.write(register, value);
        }
        rig.trbe.synchronise();
        rig
    }

    fn running(build: Build, modes: u64, settings: &[(u32, u64)]) -> Self {
        let mut rig = Self::new(build, settings);
        rig.write(LIMITR, LIMIT | modes | ENABLE);
        assert_eq!(rig.bench.violations, [""; 0]);
        rig
    }

    fn plain() -> Self {
        Self::running(Build::default(), FILL | IGNORE_TRIGGER, &[])
    }

    fn write(&mut self, register: u32, value: u64) {
        self.trbe.write(&mut self.bench, register, value);
    }

    fn read(&mut self, register: u32) -> u64 {
        self.trbe.read(&mut self.bench, register)
    }

    fn feed(&mut self, size: usize) {
        self.trbe.accept(&mut self.bench, &trace(size));
    }

    fn flush(&mut self) {
        self.trbe.flush(&mut self.bench);
    }

    fn disable(&mut self) {
        self.write(LIMITR, 0);
        self.trbe.synchronise();
    }

    /// The pointer's offset, and the status.
    fn state(&mut self) -> (u64, u64) {
        (self.read(PTR) - BASE, self.read(SR))
    }

    #[track_caller]
    fn expect(&mut self, text: &str) {
        expect_violation(&mut self.bench.violations, text);
    }
}

#[test]
fn part_of_a_line_waits_for_a_flush() {
    let mut rig = Rig::plain();
    rig.feed(100);
    assert_eq!((rig.state(), rig.bench.memory[64]), ((64, 0), 0));
    rig.flush();
    assert_eq!(rig.state(), (100, 0));
    assert_eq!(rig.bench.memory[..100], trace(100));
}

#[test]
fn a_disable_loses_what_waits_and_what_follows() {
    for while_disabled in [None, Some(100)] {
        let mut rig = Rig::plain();
        rig.feed(100);
        rig.disable();
        if let Some(size) = while_disabled {
            rig.feed(size);
        }
        rig.write(LIMITR, LIMIT | ENABLE);
        rig.flush();
        assert_eq!(rig.state(), (64, 0));
    }
}

#[test]
fn a_padding_unit_keeps_its_pointer_aligned() {
    let build = Build {
        pads: true,
        ..Build::default()
    };
    let mut rig = Rig::running(build, IGNORE_TRIGGER, &[]);
    rig.feed(100);
    rig.flush();
    assert_eq!(rig.state(), (128, 0));
    assert_eq!(rig.bench.memory[100..128], [0x70; 28]);
}

#[test]
fn each_fill_mode_wraps_in_its_own_way() {
    for (mode, state, first_line) in [
        (FILL, (0, FILLED), 0),
        (WRAP, (128, SR_IRQ | SR_WRAPPED), PAGE),
        (CIRCULAR, (128, SR_WRAPPED), PAGE),
    ] {
        let mut rig = Rig::running(Build::default(), mode | IGNORE_TRIGGER, &[]);
        rig.feed(PAGE + 128);
        assert_eq!(rig.state(), state);
        assert_eq!(rig.bench.memory[..64], trace(2 * PAGE)[first_line..][..64]);
        assert_eq!(rig.bench.memory[PAGE..], [0; PAGE]);
    }
}

#[test]
fn a_trigger_event_flushes_and_then_acts() {
    for (mode, status, end) in [
        (STOP_ON_TRIGGER, SR_IRQ | SR_STOPPED | CAUSE_TRIGGER, 300),
        (IRQ_ON_TRIGGER, SR_IRQ, 384),
        (IGNORE_TRIGGER, 0, 384),
    ] {
        let mut rig = Rig::running(Build::default(), mode, &[(SR, SR_TRIGGERED), (TRG, 256)]);
        rig.feed(200);
        assert_eq!((rig.read(TRG), rig.trbe.wants_flush()), (64, false));
        rig.feed(100);
        assert_eq!(rig.trbe.wants_flush(), mode != IGNORE_TRIGGER);
        assert!(!rig.trbe.irq());
        rig.flush();
        rig.feed(100);
        assert_eq!(rig.state(), (end, status | SR_TRIGGERED));
    }
}

#[test]
fn the_count_runs_only_after_a_trigger() {
    let mut rig = Rig::running(Build::default(), IRQ_ON_TRIGGER, &[(TRG, 128)]);
    rig.feed(256);
    assert_eq!(rig.read(TRG), 128);
    rig.trbe.detect_trigger();
    rig.feed(64);
    assert_eq!(rig.read(TRG), 64);
}

#[test]
fn a_zero_count_fires_only_for_a_first_trigger() {
    for (status, fires) in [(0, true), (SR_TRIGGERED, false)] {
        let mut rig = Rig::running(Build::default(), IRQ_ON_TRIGGER, &[(SR, status), (TRG, 0)]);
        rig.feed(128);
        rig.trbe.detect_trigger();
        assert_eq!(rig.trbe.wants_flush(), fires);
    }
}

#[test]
fn filling_during_the_triggers_flush_hides_the_trigger() {
    let settings = [(SR, SR_TRIGGERED), (TRG, 64), (PTR, LIMIT - 128)];
    let mut rig = Rig::running(Build::default(), FILL | STOP_ON_TRIGGER, &settings);
    rig.feed(200);
    rig.flush();
    assert_eq!(rig.state(), (0, FILLED | SR_TRIGGERED));
}

#[test]
fn the_errata_write_at_the_base_and_past_the_limit_when_full() {
    let mut rig = Rig::running(ERRATA, FILL | IGNORE_TRIGGER, &[]);
    rig.feed(2 * PAGE);
    let sent = trace(2 * PAGE);
    assert_eq!(rig.state(), (192, FILLED));
    assert_eq!(rig.bench.memory[..192], sent[PAGE..][..192]);
    assert_eq!(rig.bench.memory[192..PAGE + 64], sent[192..PAGE + 64]);
    assert_eq!(rig.bench.memory[PAGE + 64], 0);
}

#[test]
fn the_errata_misplace_the_first_line_after_any_other_wrap() {
    let mut rig = Rig::running(ERRATA, WRAP | IGNORE_TRIGGER, &[]);
    rig.feed(PAGE + 128);
    let sent = trace(PAGE + 128);
    assert_eq!(rig.bench.memory[..64], sent[..64]);
    assert_eq!(rig.bench.memory[PAGE..][..64], sent[PAGE..][..64]);
    assert_eq!(rig.bench.memory[64..128], sent[PAGE + 64..]);
}

#[test]
fn a_stray_write_that_faults_is_a_violation() {
    let mut rig = Rig::running(ERRATA, FILL | IGNORE_TRIGGER, &[]);
    rig.bench.memory.truncate(PAGE);
    rig.feed(PAGE + 64);
    rig.expect("past the limit");
}

#[test]
fn an_external_abort_leaves_a_pointer_that_cannot_restart() {
    let mut rig = Rig::plain();
    rig.bench.memory.truncate(128);
    rig.feed(1000);
    assert_eq!(rig.state(), (128, 0x9046_0010));
    rig.disable();
    rig.write(SR, 0);
    rig.trbe.synchronise();
    rig.write(LIMITR, LIMIT | ENABLE);
    rig.expect("external abort");
}

#[test]
fn a_misaligned_value_that_the_unit_left_can_be_restored() {
    let mut rig = Rig::running(
        Build::default(),
        IRQ_ON_TRIGGER,
        &[(SR, SR_TRIGGERED), (TRG, 256)],
    );
    rig.feed(10);
    rig.flush();
    rig.disable();
    let saved = [BASER, PTR, SR, TRG].map(|register| (register, rig.read(register)));
    rig.trbe.lose_power();
    for (register, value) in saved {
        assert_ne!(rig.read(register), value);
        rig.write(register, value);
    }
    rig.trbe.synchronise();
    rig.write(LIMITR, LIMIT | IRQ_ON_TRIGGER | ENABLE);
    rig.feed(54);
    assert_eq!(rig.bench.violations, [""; 0]);
    assert_eq!((rig.state().0, rig.read(TRG)), (64, 192));
}

#[test]
fn an_unpredictable_start_is_a_violation() {
    for (setting, modes, text) in [
        ((PTR, LIMIT), 0, "out of range"),
        ((PTR, BASE - 64), 0, "out of range"),
        ((PTR, BASE + 32), 0, "misaligned or"),
        ((TRG, 100), IRQ_ON_TRIGGER, "misaligned trigger count"),
        ((TRG, 0), 2 << 1, "reserved mode"),
        ((TRG, 0), 2 << 3, "reserved mode"),
    ] {
        let mut rig = Rig::new(Build::default(), &[setting]);
        rig.write(LIMITR, LIMIT | modes | ENABLE);
        rig.expect(text);
    }
}

#[test]
fn a_write_while_enabled_is_a_violation_and_is_ignored() {
    let mut rig = Rig::plain();
    for register in [LIMITR, PTR, BASER, SR, MAR, TRG] {
        let before = rig.read(register);
        rig.write(register, before ^ (1 << 20));
        rig.expect("while enabled");
        assert_eq!(rig.read(register), before);
    }
}

#[test]
fn the_enable_bit_needs_an_isb_between_it_and_other_writes() {
    let mut rig = Rig::plain();
    rig.write(LIMITR, 0);
    rig.write(PTR, BASE);
    rig.expect("no ISB since the disable");
    rig.write(LIMITR, LIMIT | ENABLE);
    rig.expect("enabled with no ISB");
}
