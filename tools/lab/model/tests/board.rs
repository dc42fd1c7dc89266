// SPDX-License-Identifier: GPL-2.0

//! Whole boards, from a waypoint to memory and to the GIC.

mod common;
mod emulator;
mod violation;

use common::*;
use coresight_model::bench::{unformat, Bench};
use coresight_model::board::device_tree::Value;
use coresight_model::board::psci::{CPU_SUSPEND, POWER_DOWN, SYSTEM_SLEEP};
use coresight_model::board::{
    Board, Device, Interrupt::Ppi, Interrupt::Spi, ETR_SPI, FIRST_CPU_CTI_SPI, IRQ_NS, SPURIOUS_NS,
};
use coresight_model::etm::{regs as etm, Flow, Waypoint};
use coresight_model::faults::Faults;
use coresight_model::tmc::regs::*;
use coresight_model::{catu, ctcu, cti, smmu};
use emulator::{Emulator, CPU};
use violation::expect_violation;

const BOARDS: [&str; 3] = ["soc400", "soc400-cti", "soc600"];
const BASE: u32 = 0x4000_0000;
const SIZE: u32 = 8192;
const ID: u8 = 0x12;

struct Rig {
    board: Board,
    emulator: Emulator,
}

impl Rig {
    /// `CPU` traces into a software FIFO whose watermark is at half, routed to its interrupt.
    fn tracing(name: &str, faults: &str) -> Self {
        let mut rig = Self {
            board: Board::new(name, 2, None, faults.parse().unwrap()).unwrap(),
            emulator: Emulator::new(Bench::new(BASE.into(), SIZE as usize)),
        };
        rig.set_gates(0b11);
        let etr = [
            (RSZ, SIZE / 4),
            (DBALO, BASE),
            (RRP, BASE),
            (RWP, BASE),
            (MODE, MODE_SOFTWARE_FIFO_1),
            (BUFWM, SIZE / 8),
            (
                FFCR,
                FFCR_FORMAT | FFCR_FLUSH_ON_FLUSHIN | FFCR_STOP_ON_FLUSH,
            ),
            (CTL, 1),
        ];
        rig.program(Device::Etr(0), &etr);
        rig.program(
            Device::Etf,
            &[(MODE, MODE_HARDWARE_FIFO), (FFCR, FFCR_FORMAT), (CTL, 1)],
        );
        rig.program(Device::Funnel(0), &[(0, 1 << CPU)]);
        rig.program(Device::SystemCti, &[(cti::INEN + 8, 1), (cti::CONTROL, 1)]);
        rig.program(
            Device::CpuCti(CPU),
            &[(cti::OUTEN + 8, 1), (cti::GATE, 1), (cti::CONTROL, 1)],
        );
        let source = [
            (etm::OSLAR, 0),
            (etm::TRACEIDR, ID.into()),
            (etm::VICTLR, 1 | etm::VICTLR_STARTED),
            (etm::PRGCTLR, 1),
        ];
        rig.program(Device::Etm(CPU), &source);
        assert!(rig.emulator.watched && rig.emulator.bench.violations.is_empty());
        rig
    }

    /// Does nothing on a board without that device.
    fn program(&mut self, device: Device, writes: &[(u32, u32)]) {
        if self.board.devices().contains(&device) {
            for &(offset, value) in [(LAR, UNLOCK_KEY)].iter().chain(writes) {
                let address = device.address() + u64::from(offset);
                self.board
                    .write(&mut self.emulator, address, 4, value.into());
            }
        }
    }

    fn set_gates(&mut self, running: u64) {
        if self.board.devices().contains(&Device::Gates) {
            self.board
                .write(&mut self.emulator, Device::Gates.address(), 4, running);
        }
    }

    fn etr(&mut self, offset: u32) -> u32 {
        self.board.read(
            &mut self.emulator,
            Device::Etr(0).address() + u64::from(offset),
            4,
        ) as u32
    }

    /// Each but the first makes two bytes: an atom, and a match with the last address.
    fn jump(&mut self, times: usize) {
        let waypoint = Waypoint {
            end: 0x1004,
            target: 0x1000,
            flow: Flow::Indirect,
        };
        for _ in 0..times {
            self.board.waypoint(&mut self.emulator, CPU, waypoint);
        }
    }

    /// Lets time pass, waking the board only when it asked to be.
    fn wait(&mut self, ns: u64) {
        self.emulator.wait(&self.board, ns);
    }

    fn stop(&mut self) {
        let ffcr = self.etr(FFCR);
        self.program(Device::Etr(0), &[(FFCR, ffcr | FFCR_FLUSH_MANUALLY)]);
        self.wait(10_000);
    }

    fn captured(&self) -> Vec<u8> {
        let memory = &self.emulator.bench.memory;
        let used = memory.iter().rposition(|&byte| byte != 0).unwrap_or(0) + 1;
        unformat(&memory[..used.next_multiple_of(16)], ID)
    }
}

/// A sync, Trace On and a first address.
const PREAMBLE: usize = 15 + 1 + 10;

#[test]
fn a_flush_collects_what_every_stage_holds() {
    for name in BOARDS {
        let mut rig = Rig::tracing(name, "");
        rig.jump(1001);
        assert!(rig.captured().len() < PREAMBLE + 2000);
        rig.stop();
        assert_eq!(
            rig.captured()[PREAMBLE..],
            [0xf7, 0x90].repeat(1000),
            "{name}"
        );
    }
}

#[test]
fn links_discard_what_they_do_not_pass() {
    for (link, value) in [(Device::Funnel(0), 1), (Device::Replicator, 1 << (ID / 16))] {
        let mut rig = Rig::tracing("soc400", "");
        rig.program(link, &[(0, value)]);
        rig.jump(1000);
        rig.stop();
        assert_ne!(rig.etr(STS) & STS_READY, 0);
        assert!(rig.captured().len() < PREAMBLE, "at most the first sync");
    }
}

#[test]
fn a_ctcu_passes_an_id_only_while_that_is_chosen_for_that_etr() {
    let captured = |first: u32, second: u32, is_filtered_early: bool| {
        let mut rig = Rig::tracing("soc400+ctcu", "");
        rig.program(
            Device::Ctcu,
            &[(ctcu::ATID, first), (ctcu::ATID + 16, second)],
        );
        rig.jump(1001);
        if is_filtered_early {
            rig.program(Device::Ctcu, &[(ctcu::ATID, 0)]);
        }
        rig.stop();
        let written = rig.emulator.bench.memory.iter().any(|&byte| byte != 0);
        written.then(|| rig.captured().len()).unwrap_or(0)
    };
    let whole = captured(1 << ID, 0, false);
    assert!(whole >= 2000);
    assert!((1..whole).contains(&captured(1 << ID, 0, true)));
    assert_eq!(captured(!(1 << ID), 1 << ID, false), 0);
}

#[test]
fn a_source_loses_power_with_its_cpu_and_the_etr_only_with_every_cpu() {
    for (state, cpus, is_etr_on) in [
        (POWER_DOWN, &[0, 1][..], true),
        (SYSTEM_SLEEP, &[CPU], true),
        (SYSTEM_SLEEP, &[0, 1], false),
    ] {
        let mut rig = Rig::tracing("soc400", "idle-power-down");
        for &cpu in cpus {
            (rig.board).psci(&mut rig.emulator, cpu, CPU_SUSPEND, state.into());
        }
        assert!(!rig.emulator.watched);
        assert_eq!(rig.etr(CTL) == 1, is_etr_on, "{state:#x} on {cpus:?}");
    }
}

#[test]
fn the_etf_holds_trace_while_the_etr_is_full_and_then_the_source_overflows() {
    for (jumps, overflows) in [(30_000, false), (40_000, true)] {
        let mut rig = Rig::tracing("soc400", "");
        rig.jump(jumps);
        rig.stop();
        let words = std::iter::repeat_with(|| rig.etr(RRD)).take_while(|&word| word != RRD_EMPTY);
        let stream = unformat(&words.flat_map(u32::to_le_bytes).collect::<Vec<u8>>(), ID);
        assert!(stream.len() > 59_900);
        assert_eq!(stream.windows(2).any(|packet| packet == [0, 5]), overflows);
    }
}

#[test]
fn the_watermark_reaches_the_gic_after_a_delay() {
    let cti_spi = Spi(FIRST_CPU_CTI_SPI + CPU as u32);
    for (name, faults, delay, raised) in [
        ("soc400", "", IRQ_NS, &[][..]),
        ("soc400-cti", "", IRQ_NS, &[cti_spi]),
        (
            "soc400-cti+cti-ppi",
            "",
            IRQ_NS,
            &[Ppi {
                cpu: CPU,
                intid: 24,
            }],
        ),
        ("soc400+etr-interrupt", "", IRQ_NS, &[Spi(ETR_SPI)]),
        ("soc600", "", IRQ_NS, &[Spi(ETR_SPI)]),
        ("soc600", "irq-delay=7", IRQ_NS + 7000, &[Spi(ETR_SPI)]),
        ("soc600", "irq-lost", IRQ_NS, &[]),
    ] {
        let mut rig = Rig::tracing(name, faults);
        rig.jump(2100);
        rig.wait(delay - 1);
        assert_eq!(rig.emulator.raised, []);
        rig.wait(1);
        assert_eq!(rig.emulator.raised, raised, "{name} {faults}");
        rig.board.reset(&mut rig.emulator);
        assert!(rig.emulator.raised.is_empty() && !rig.emulator.watched);
    }
}

#[test]
fn a_stuck_line_outlasts_its_cause() {
    for (faults, raised) in [("", &[][..]), ("irq-stuck", &[Spi(ETR_SPI)])] {
        let mut rig = Rig::tracing("soc600", faults);
        rig.jump(2100);
        rig.wait(IRQ_NS);
        rig.stop();
        rig.captured();
        rig.program(Device::Etr(0), &[(CTL, 0), (STS, 0)]);
        assert_eq!(rig.emulator.raised, raised, "{faults}");
    }
}

#[test]
fn a_spurious_pulse_ends_each_period() {
    let mut rig = Rig::tracing("soc600", "irq-spurious=100");
    for _ in 0..2 {
        rig.wait(100_000 - SPURIOUS_NS - 1);
        assert_eq!(rig.emulator.raised, []);
        rig.wait(1);
        assert!(rig.emulator.raised.contains(&Spi(ETR_SPI)));
        rig.wait(SPURIOUS_NS);
        assert_eq!(rig.emulator.raised, []);
    }
}

#[test]
fn a_crowded_bus_overflows_the_source_which_then_goes_on() {
    for (faults, overflows) in [("", 0), ("source-overflow=1500", 2)] {
        let mut rig = Rig::tracing("soc600", faults);
        rig.jump(2000);
        rig.stop();
        let stream = rig.captured();
        let found = stream.windows(3).filter(|bytes| bytes == &[0, 5, 0]);
        assert_eq!(found.count(), overflows);
    }
}

#[test]
fn full_can_stop_the_etr_through_flushin() {
    let mut rig = Rig::tracing("soc400-cti", "");
    rig.program(Device::SystemCti, &[(cti::OUTEN, 1)]);
    rig.jump(2101);
    rig.wait(10_000);
    assert_eq!(rig.captured().len(), PREAMBLE + 4200);
}

#[test]
fn a_slow_timestamp_clock_repeats_its_value() {
    let mut rig = Rig::tracing("soc600", "timestamp-period=100");
    let with_timestamps = [
        (etm::PRGCTLR, 0),
        (etm::CONFIGR, etm::CONFIGR_TIMESTAMPS),
        (etm::PRGCTLR, 1),
    ];
    rig.program(Device::Etm(CPU), &with_timestamps);
    rig.wait(199);
    rig.jump(2);
    rig.stop();
    assert!(rig.captured().ends_with(&[0x02, 100]));
}

#[test]
fn only_whole_registers_can_be_accessed() {
    let mut rig = Rig::tracing("soc400", "");
    for (offset, size) in [(0, 1), (2, 4), (8, 8)] {
        rig.board
            .read(&mut rig.emulator, Device::Etr(0).address() + offset, size);
        expect_violation(&mut rig.emulator.bench.violations, "no register takes");
    }
}

#[test]
fn an_etr_needs_its_clocks_and_forgets_its_settings_without_them() {
    let mut rig = Rig::tracing("soc400+gated-clocks", "");
    rig.set_gates(0b01);
    expect_violation(&mut rig.emulator.bench.violations, "during a capture");
    assert_eq!(rig.etr(RSZ), SIZE / 4);
    expect_violation(&mut rig.emulator.bench.violations, "atclk is off");

    let mut rig = Rig::tracing("soc400+gated-clocks", "");
    rig.stop();
    rig.program(Device::Etr(0), &[(CTL, 0)]);
    rig.set_gates(0b10);
    rig.etr(STS);
    expect_violation(&mut rig.emulator.bench.violations, "apb_pclk is off");
    rig.set_gates(0b11);
    assert_ne!(rig.etr(RSZ), SIZE / 4);
    assert!(rig.emulator.bench.violations.is_empty());
}

#[test]
fn a_catu_moves_the_etrs_pages_and_blocks_what_it_does_not_map() {
    const PAGE: usize = 4096;
    let traced = |entry: u64| {
        let mut rig = Rig::tracing("soc600+catu", "");
        // The table is in the first page of memory, and may send the ETR to the second.
        rig.emulator.bench.memory[..8].copy_from_slice(&entry.to_le_bytes());
        let translate = [
            (catu::SLADDRLO, BASE),
            (catu::INADDRLO, BASE),
            (catu::MODE, 1),
            (catu::CONTROL, 1),
        ];
        rig.program(Device::Catu(0), &translate);
        rig.jump(40);
        rig.stop();
        rig.emulator.bench
    };
    let second_page = u64::from(BASE) + PAGE as u64;
    let bench = traced(second_page | 1);
    assert!(bench.violations.is_empty() && unformat(&bench.memory[PAGE..], ID).len() > 80);
    expect_violation(&mut traced(second_page).violations, "not memory");
}

#[test]
fn an_smmu_moves_the_etrs_pages_and_blocks_what_is_read_only() {
    const PAGE: usize = 4096;
    const ACCESSED_PAGE: u64 = 0x403;
    const READ_ONLY: u64 = 0x80;
    let traced = |attributes: u64| {
        let mut rig = Rig::tracing("soc600+iommu", "");
        // With 31 bits of input, the ETR's first page is entry 1, then 0, then 0. The table of
        // the first two levels is the first page of memory, and that of the last is the second.
        let (first, second) = (u64::from(BASE), u64::from(BASE) + PAGE as u64);
        let memory = &mut rig.emulator.bench.memory;
        memory.resize(3 * PAGE, 0);
        for (at, descriptor) in [
            (8, first | 3),
            (0, second | 3),
            (PAGE, (second + PAGE as u64) | attributes),
        ] {
            memory[at..][..8].copy_from_slice(&descriptor.to_le_bytes());
        }
        for (offset, value) in [
            (smmu::TTBR0, first),
            (smmu::TCR, 64 - 31),
            (smmu::SCTLR, 1),
            (smmu::CR0, 0),
        ] {
            let address = Device::Smmu(0).address() + u64::from(offset);
            rig.board.write(&mut rig.emulator, address, 4, value);
        }
        rig.jump(40);
        rig.stop();
        rig.emulator.bench
    };
    let bench = traced(ACCESSED_PAGE);
    assert!(bench.violations.is_empty() && unformat(&bench.memory[2 * PAGE..], ID).len() > 80);
    let mut violations = traced(ACCESSED_PAGE | READ_ONLY).violations;
    expect_violation(&mut violations, "not memory");
}

#[test]
fn the_upper_cpus_trace_does_not_reach_the_first_of_two_etrs() {
    let mut rig = Rig::tracing("soc600+two-etrs", "");
    rig.jump(400);
    rig.stop();
    assert_eq!(unformat(&rig.emulator.bench.memory, ID), []);
}

#[test]
fn endpoints_of_the_device_tree_point_at_each_other() {
    for (name, cpus, links) in [
        ("soc400", 8, 11),
        ("soc400-cti", 8, 11),
        ("soc600", 8, 9),
        ("soc600+catu+two-etrs", 8, 11),
        ("soc400-cti", 64, 64 + 8 + 3),
        ("soc600+two-etrs", 17, 17 + 3 + 2),
    ] {
        let nodes = Board::new(name, cpus, None, Faults::default())
            .unwrap()
            .device_tree();
        let mut edges = Vec::new();
        for node in &nodes {
            if let [("remote-endpoint", Value::Reference(far))] = &node.properties[..] {
                edges.push((&node.path, far));
            }
        }
        assert_eq!(edges.len(), 2 * links);
        assert!(edges
            .iter()
            .all(|&(near, far)| edges.contains(&(far, near))));
    }
}

#[test]
fn a_bad_board_or_fault_is_named_in_the_error() {
    for (name, cpus, faults, culprit) in [
        ("juno", 4, "", "'juno'"),
        ("soc400+wings", 4, "", "'wings'"),
        ("soc400+two-etrs", 1, "", "two CPUs"),
        ("soc600+catu+iommu", 4, "", "does not go with"),
        ("soc400+cti-ppi", 4, "", "does not go with"),
        ("trbe+acpi", 4, "idle-power-down", "no idle states"),
        ("trbe+catu", 4, "", "no ETR"),
        ("soc400", 65, "", "not 65"),
        ("soc400", 4, "debugger-claim", "'cti-sys'"),
        ("soc400", 4, "flush-hang+gremlins", "'gremlins'"),
        ("soc400", 4, "flush-delay", "'flush-delay'"),
        ("soc400", 4, "irq-lost=0", "'irq-lost=0'"),
        ("soc400", 4, "trbe-abort", "'trbe-abort' does not apply"),
        ("trbe", 4, "bus-error", "'bus-error' does not apply"),
        ("trbe", 4, "trbe-owned=4", "'trbe-owned' does not apply"),
        ("trbe", 4, "trbe-padding=1", "'trbe-padding=1'"),
        ("trbe", 4, "debugger-claim", "only ete0"),
    ] {
        let board = faults
            .parse()
            .and_then(|faults| Board::new(name, cpus, None, faults));
        let error = board.err().unwrap().to_string();
        assert!(error.contains(culprit), "{error}");
    }
}
