// SPDX-License-Identifier: GPL-2.0

//! The ETR alone.

mod common;
mod violation;

use common::*;
use coresight_model::bench::{unformat, Bench};
use coresight_model::tmc::regs::*;
use coresight_model::tmc::{Kind, Tmc, FLUSH_NS, WRITE_NS};
use violation::expect_violation;

const BASE: u32 = 0x4000_0000;
const SIZE: u32 = 4096;
const ID: u8 = 0x10;

struct Rig {
    bench: Bench,
    etr: Tmc,
}

impl Rig {
    /// An unlocked ETR, ready to enable.
    fn new(kind: Kind, mode: u32, faults: &str) -> Self {
        let mut rig = Self {
            bench: Bench::new(BASE.into(), 4 * SIZE as usize),
            etr: Tmc::new("etr".into(), kind, &faults.parse().unwrap()),
        };
        rig.write(LAR, UNLOCK_KEY);
        rig.write(RSZ, SIZE / 4);
        rig.write(MODE, mode);
        rig.write(FFCR, FFCR_FORMAT);
        for pointer in [DBALO, RRP, RWP] {
            rig.write(pointer, BASE);
        }
        rig
    }

    fn running(kind: Kind, mode: u32, faults: &str) -> Self {
        let mut rig = Self::new(kind, mode, faults);
        rig.write(CTL, 1);
        rig
    }

    fn read(&mut self, offset: u32) -> u32 {
        let value = self.etr.read(&mut self.bench, offset);
        self.wait(0);
        value
    }

    fn write(&mut self, offset: u32, value: u32) {
        self.etr.write(&mut self.bench, offset, value);
        self.wait(0);
    }

    fn set(&mut self, offset: u32, bits: u32) {
        let old = self.read(offset);
        self.write(offset, old | bits);
    }

    fn status(&mut self, bit: u32) -> bool {
        self.read(STS) & bit != 0
    }

    fn wait(&mut self, ns: u64) {
        self.bench.now += ns;
        self.etr.advance(&mut self.bench, true);
    }

    fn feed(&mut self, bytes: &[u8]) -> usize {
        self.etr.accept(&mut self.bench, ID, bytes)
    }

    fn request_stop(&mut self) {
        self.set(FFCR, FFCR_STOP_ON_FLUSH);
        self.set(FFCR, FFCR_FLUSH_MANUALLY);
    }

    fn stop(&mut self) {
        self.request_stop();
        self.wait(FLUSH_NS);
        self.wait(WRITE_NS);
    }

    fn written(&mut self) -> &[u8] {
        let end = self.read(RWP) - BASE;
        &self.bench.memory[..end as usize]
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        assert!(
            std::thread::panicking() || self.bench.violations.is_empty(),
            "{:?}",
            self.bench.violations
        );
    }
}

fn trace(length: usize) -> Vec<u8> {
    (0..length).map(|n| (n * 7 + n / 251) as u8).collect()
}

#[test]
fn frames_have_the_architected_layout() {
    let mut rig = Rig::running(Kind::Etr400, MODE_CIRCULAR, "stop-padding=1");
    rig.feed(&[0xaa, 0xbb]);
    rig.etr.accept(&mut rig.bench, 0x12, &[0xcc, 0xdd, 0xee]);
    rig.stop();
    // ID 0x12 comes a byte early, flagged as delayed; 0xcc and 0xee have bit 0 clear.
    let frame = [
        0x21, 0xaa, 0x25, 0xbb, 0xcc, 0xdd, 0x01, 0xee, 0, 0, 0, 0, 0, 0, 0, 0b1010,
    ];
    assert_eq!(rig.written(), [frame, [0; 16]].concat());
}

#[test]
fn interleaved_sources_survive_formatting_at_every_alignment() {
    for run in 1..40 {
        let mut rig = Rig::running(Kind::Etr400, MODE_CIRCULAR, "");
        let bytes = trace(300 + run);
        for piece in bytes.chunks(run) {
            rig.feed(piece);
            rig.etr.accept(&mut rig.bench, 0x12, piece);
        }
        rig.stop();
        assert_eq!(unformat(rig.written(), ID), bytes);
        assert_eq!(unformat(rig.written(), 0x12), bytes);
    }
}

#[test]
fn a_bypassed_formatter_ends_with_a_one_and_zeros() {
    let mut rig = Rig::new(Kind::Etr400, MODE_CIRCULAR, "");
    rig.write(FFCR, 0);
    rig.write(CTL, 1);
    rig.feed(&[9; 13]);
    rig.stop();
    assert_eq!(rig.written(), [&[9; 13][..], &[1, 0, 0]].concat());
}

#[test]
fn trace_is_in_memory_only_once_ready() {
    let mut rig = Rig::running(Kind::Etr400, MODE_CIRCULAR, "flush-delay=5");
    rig.feed(&trace(100));
    rig.request_stop();
    rig.wait(FLUSH_NS + 4999);
    assert_ne!(rig.read(FFCR) & FFCR_FLUSH_MANUALLY, 0);
    rig.wait(1);
    assert_eq!(rig.read(FFCR) & FFCR_FLUSH_MANUALLY, 0);
    assert!(rig.etr.drained() && !rig.status(STS_READY));
    assert_eq!(unformat(&rig.bench.memory, ID), []);
    rig.wait(WRITE_NS);
    assert!(rig.status(STS_READY));
    assert_eq!(unformat(rig.written(), ID), trace(100));
}

#[test]
fn input_is_discarded_unless_running() {
    let mut rig = Rig::new(Kind::Etr400, MODE_CIRCULAR, "");
    assert_eq!(rig.feed(&[1; 500]), 500);
    rig.write(CTL, 1);
    rig.feed(&[2]);
    rig.stop();
    assert_eq!(rig.feed(&[3; 500]), 500);
    assert_eq!(unformat(&rig.bench.memory, ID), [2]);
}

#[test]
fn soc600_can_stall_while_stopped() {
    let mut rig = Rig::running(Kind::Etr600, MODE_CIRCULAR | MODE_STALL_ON_STOP, "");
    rig.stop();
    assert_eq!(rig.feed(&[1; 8]), 0);
    rig.write(CTL, 0);
    assert_eq!(rig.feed(&[1; 8]), 8);
}

#[test]
fn a_wrapped_buffer_keeps_the_newest_trace_and_stays_full_until_the_next_enable() {
    let mut rig = Rig::running(Kind::Etr400, MODE_CIRCULAR, "");
    let bytes = trace(6000);
    rig.feed(&bytes);
    assert_eq!(rig.read(RWP), BASE, "stale while running");
    rig.stop();
    let oldest = rig.read(RRP);
    assert_eq!(oldest, rig.read(RWP));
    let mut frames = rig.bench.memory[..SIZE as usize].to_vec();
    frames.rotate_left((oldest - BASE) as usize);
    let kept = unformat(&frames, ID);
    assert!(kept.len() > 3600 && bytes.ends_with(&kept));

    rig.write(CTL, 0);
    assert!(rig.etr.full());
    rig.write(CTL, 1);
    assert!(!rig.etr.full());
}

#[test]
fn only_soc600_keeps_a_preset_write_pointer() {
    for (kind, wraps) in [(Kind::Etr400, false), (Kind::Etr600, true)] {
        let mut rig = Rig::new(kind, MODE_CIRCULAR, "");
        rig.write(RWP, BASE + SIZE - 64);
        rig.write(CTL, 1);
        rig.feed(&trace(100));
        assert_eq!(rig.etr.full(), wraps);
    }
}

#[test]
fn soc600_keeps_full_until_software_clears_it() {
    let mut rig = Rig::running(Kind::Etr600, MODE_CIRCULAR, "");
    rig.feed(&trace(5000));
    for cleared in [false, true] {
        rig.stop();
        rig.write(CTL, 0);
        if cleared {
            rig.write(STS, 0);
        }
        rig.write(CTL, 1);
        assert_eq!(rig.etr.full(), !cleared);
    }
}

#[test]
fn the_watermark_counts_free_words() {
    let mut rig = Rig::new(Kind::Etr400, MODE_SOFTWARE_FIFO_1, "");
    rig.write(BUFWM, 256);
    rig.write(CTL, 1);
    while !rig.etr.full() {
        assert_eq!(rig.feed(&[0]), 1);
    }
    assert_eq!(rig.read(CBUFLEVEL), SIZE / 4 - 256);
    rig.read(RRD);
    assert!(!rig.etr.full());
    assert_eq!(rig.read(LBUFLEVEL), SIZE / 4 - 256);
}

#[test]
fn a_full_fifo_stalls_its_input_and_its_stop_until_it_is_read() {
    let mut rig = Rig::running(Kind::Etr400, MODE_SOFTWARE_FIFO_1, "");
    let bytes = trace(6000);
    let taken = rig.feed(&bytes);
    assert!(taken < SIZE as usize);
    rig.stop();
    assert!(!rig.status(STS_READY));

    let words = std::iter::repeat_with(|| rig.read(RRD)).take_while(|&word| word != RRD_EMPTY);
    let frames: Vec<u8> = words.flat_map(u32::to_le_bytes).collect();
    rig.wait(WRITE_NS);
    assert!(rig.status(STS_READY) && rig.status(STS_EMPTY));
    assert_eq!(unformat(&frames, ID), bytes[..taken]);
}

#[test]
fn software_fifo_2_streams_more_than_its_buffer() {
    let mut rig = Rig::running(Kind::Etr600, MODE_SOFTWARE_FIFO_2, "");
    let bytes = trace(20_000);
    let mut frames = Vec::new();
    for piece in bytes.chunks(1000) {
        assert_eq!(rig.feed(piece), piece.len());
        let (from, level) = (rig.read(RRP) - BASE, rig.read(CBUFLEVEL) * 4);
        rig.set(FFCR, FFCR_FLUSH_MANUALLY);
        rig.wait(FLUSH_NS);
        frames.extend((from..from + level).map(|at| rig.bench.memory[(at % SIZE) as usize]));
        rig.write(RURP, level);
    }
    let streamed = unformat(&frames, ID);
    assert!(bytes.starts_with(&streamed) && streamed.len() + 15 > bytes.len());
    rig.write(RURP, 16);
    expect_violation(&mut rig.bench.violations, "RURP");
}

#[test]
fn a_trigger_stops_capture_after_the_count() {
    let mut rig = Rig::new(Kind::Etr400, MODE_CIRCULAR, "");
    rig.set(FFCR, FFCR_FLUSH_ON_TRIGGER_EVENT | FFCR_STOP_ON_FLUSH);
    rig.write(TRG, 256);
    rig.write(CTL, 1);
    rig.etr.trigger_in();
    while !rig.etr.drained() {
        rig.feed(&[0]);
        rig.wait(FLUSH_NS);
    }
    assert!(rig.status(STS_TRIGGERED));
    assert_eq!(rig.read(CBUFLEVEL), 256 + 4);
}

#[test]
fn scatter_gather_follows_the_table() {
    let mut rig = Rig::new(Kind::Etr400, MODE_CIRCULAR, "");
    let entry = |page: u32, kind: u32| ((((BASE >> 12) + page) << 4) | kind).to_le_bytes();
    rig.bench.memory[..8].copy_from_slice(&[entry(3, 2), entry(1, 3)].concat());
    rig.bench.memory[4096..4100].copy_from_slice(&entry(2, 1));
    rig.write(AXICTL, AXICTL_SCATTER_GATHER);
    rig.write(RSZ, 2 * SIZE / 4);
    rig.write(CTL, 1);
    rig.feed(&trace(6000));
    rig.stop();
    assert_eq!(rig.read(RRP), BASE + 3 * SIZE);
    let pages: Vec<&[u8]> = rig.bench.memory.chunks(4096).collect();
    assert_eq!(unformat(&[pages[3], pages[2]].concat(), ID), trace(6000));
}

#[test]
fn a_hung_flush_ends_only_with_an_emergency_stop() {
    let mut rig = Rig::running(Kind::Etr400, MODE_CIRCULAR, "flush-hang=2");
    for hangs in [false, true, false] {
        rig.stop();
        assert_eq!(rig.status(STS_READY), !hangs);
        rig.write(CTL, 0);
        assert_eq!(rig.status(STS_READY), !hangs);
        rig.wait(WRITE_NS);
        rig.write(CTL, 1);
    }
}

#[test]
fn a_bus_error_halts_capture_until_it_is_cleared() {
    let mut rig = Rig::running(Kind::Etr400, MODE_CIRCULAR, "bus-error=1000");
    assert_eq!(rig.feed(&trace(2000)), 2000);
    assert!(rig.status(STS_MEM_ERR) && rig.status(STS_READY));
    assert!(!(BASE..BASE + SIZE).contains(&rig.read(RWP)));
    for cleared in [false, true] {
        rig.write(CTL, 0);
        if cleared {
            rig.write(STS, STS_MEM_ERR);
        }
        rig.write(CTL, 1);
        assert_eq!(rig.status(STS_READY), !cleared);
    }
}

#[test]
fn settings_change_only_while_disabled() {
    let mut rig = Rig::running(Kind::Etr400, MODE_CIRCULAR, "");
    for state in ["Running", "Stopped"] {
        for register in [
            RSZ, MODE, BUFWM, TRG, RRP, RWP, DBALO, DBAHI, AXICTL, PSCR, STS, FFCR,
        ] {
            rig.write(register, 0);
            expect_violation(&mut rig.bench.violations, state);
        }
        rig.stop();
    }
}

#[test]
fn unpredictable_accesses_while_running_are_violations() {
    let mut rig = Rig::running(Kind::Etr400, MODE_CIRCULAR, "");
    rig.read(RRD);
    expect_violation(&mut rig.bench.violations, "RRD");
    rig.write(RURP, 16);
    expect_violation(&mut rig.bench.violations, "not a writable register");
    rig.set(FFCR, FFCR_STOP_ON_FLUSH | FFCR_FLUSH_MANUALLY);
    expect_violation(&mut rig.bench.violations, "one write");
    rig.write(LAR, 0);
    rig.write(CTL, 0);
    expect_violation(&mut rig.bench.violations, "locked");
}

#[test]
fn a_bad_setting_is_a_violation_at_the_enable() {
    let fifo = MODE_SOFTWARE_FIFO_1;
    for (kind, register, value, text) in [
        (Kind::Etr400, RSZ, 1022, "RSZ"),
        (Kind::Etr400, DBALO, BASE + 8, "DBA"),
        (Kind::Etr400, BUFWM, SIZE / 4, "BUFWM"),
        (Kind::Etr400, MODE, MODE_SOFTWARE_FIFO_2, "only SoC-600"),
        (Kind::Etr400, MODE, MODE_HARDWARE_FIFO, "hardware FIFO"),
        (Kind::Etr400, FFCR, 0, "formatter"),
        (Kind::Etr400, AXICTL, AXICTL_SCATTER_GATHER, "entry"),
        (Kind::Etr600, DBALO, BASE + 16, "DBA"),
        (Kind::Etr600, RWP, BASE + SIZE, "RWP"),
        (
            Kind::Etr600,
            FFCR,
            FFCR_FORMAT | FFCR_FLUSH_ON_TRIGGER_EVENT,
            "trigger",
        ),
    ] {
        let mut rig = Rig::new(kind, fifo, "");
        rig.write(register, value);
        rig.write(CTL, 1);
        expect_violation(&mut rig.bench.violations, text);
    }
}

#[test]
fn dma_outside_memory_is_a_violation() {
    let mut rig = Rig::new(Kind::Etr400, MODE_CIRCULAR, "");
    rig.write(DBALO, 0x1000);
    rig.write(CTL, 1);
    rig.feed(&trace(1000));
    expect_violation(&mut rig.bench.violations, "DMA at 0x1000");
}
