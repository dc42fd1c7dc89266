// SPDX-License-Identifier: GPL-2.0

//! The Armv9 boards, from a waypoint to memory and to the GIC.

mod emulator;
mod violation;

use coresight_model::bench::Bench;
use coresight_model::board::armv9::TRBE_INTID;
use coresight_model::board::armv9::TSB_CSYNC;
use coresight_model::board::psci::{CPU_OFF, CPU_SUSPEND, POWER_DOWN};
use coresight_model::board::{Board, Interrupt, IRQ_NS};
use coresight_model::etm::sysreg::at;
use coresight_model::etm::{regs as ete, Exception, Flow, Waypoint};
use coresight_model::sysreg::*;
use coresight_model::trbe::regs::*;
use emulator::{Emulator, CPU, TRANSLATION_FAULT};
use violation::expect_violation;

const RAM: u64 = 0x4000_0000;
const BASE: u64 = 0xffff_8000_8000_0000;
const PAGE: u64 = 4096;
const CODE: u64 = 0x40_0000;
const PPI: Interrupt = Interrupt::Ppi {
    cpu: CPU,
    intid: TRBE_INTID,
};
const A_SYNC: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80];
const RUN: u64 = (BASE + 2 * PAGE) | IRQ_ON_TRIGGER | ENABLE;

struct Rig {
    board: Board,
    emulator: Emulator,
    pc: u64,
}

impl Rig {
    /// In a VHE kernel, set to trace user code into two pages that are mapped in reverse order.
    fn new(name: &str, faults: &str, settings: &[(u32, u64)]) -> Self {
        let mut emulator = Emulator::new(Bench::new(RAM, 2 * PAGE as usize));
        emulator.context.el = 2;
        emulator.sysregs.insert(HCR_EL2, HCR_E2H | HCR_TGE);
        emulator
            .pages
            .extend([((2, BASE), RAM + PAGE), ((2, BASE + PAGE), RAM)]);
        let board = Board::new(name, 2, None, faults.parse().unwrap()).unwrap();
        let mut rig = Self {
            board,
            emulator,
            pc: CODE,
        };
        rig.program(&[(BASER, BASE), (PTR, BASE), (SR, 0), (TRFCR_EL1, TRFCR_USER)]);
        rig.program(&[(at(ete::VICTLR), (1 | ete::VICTLR_STARTED).into())]);
        rig.program(settings);
        rig.program(&[(LIMITR, RUN)]);
        rig.start_source();
        assert_eq!(rig.emulator.bench.violations, [""; 0]);
        rig
    }

    fn start_source(&mut self) {
        self.program(&[(OSLAR_EL1, 0), (at(ete::PRGCTLR), 1)]);
    }

    fn write(&mut self, sysreg: u32, value: u64) {
        assert!(self.board.sysregs().contains(&sysreg));
        self.board
            .write_sysreg(&mut self.emulator, CPU, sysreg, value);
    }

    /// Ends with an ISB.
    fn program(&mut self, writes: &[(u32, u64)]) {
        for &(sysreg, value) in writes {
            self.write(sysreg, value);
        }
        self.go(Flow::Isb, self.pc + 4);
    }

    fn read(&mut self, sysreg: u32) -> u64 {
        self.board.read_sysreg(&mut self.emulator, CPU, sysreg)
    }

    fn go(&mut self, flow: Flow, target: u64) {
        let end = std::mem::replace(&mut self.pc, target) + 4;
        if self.emulator.watched {
            self.board
                .waypoint(&mut self.emulator, CPU, Waypoint { end, target, flow });
        }
    }

    /// Each is two bytes of trace.
    fn jump(&mut self, times: usize) {
        for _ in 0..times {
            self.go(Flow::Indirect, CODE);
        }
    }

    fn run_user_code(&mut self, jumps: usize) {
        self.emulator.context.el = 0;
        self.go(Flow::ExceptionReturn, CODE);
        self.jump(jumps);
        self.emulator.context.el = 2;
        self.go(Flow::Exception(Exception::Irq), CODE + 0x100);
    }

    fn barrier(&mut self) {
        self.board.instruction(&mut self.emulator, CPU, TSB_CSYNC);
    }

    fn written(&mut self) -> usize {
        (self.read(PTR) - BASE) as usize
    }

    /// Flushes, and returns the trace in the buffer's first page.
    fn captured(&mut self) -> Vec<u8> {
        self.barrier();
        let size = self.written();
        self.emulator.bench.memory[PAGE as usize..][..size].to_vec()
    }

    fn psci(&mut self, function: u32, argument: u32) -> bool {
        self.board
            .psci(&mut self.emulator, CPU, function, argument.into())
    }
}

#[test]
fn user_trace_waits_for_a_barrier_and_shows_nothing_of_the_kernel() {
    let mut rig = Rig::new("trbe", "", &[]);
    rig.jump(100);
    assert_eq!(rig.captured(), []);
    rig.run_user_code(1);
    assert_eq!(rig.written(), 0);
    let rest = [
        &[1, 1, 0][..],
        &[0x04, 0x85, 0, 0, 0x40, 0, 0, 0, 0, 0, 0x30],
        &[0xf7, 0x90],
        &[0x06, 0x1d, 0x95, 0x01],
    ];
    assert_eq!(rig.captured(), [&A_SYNC[..], &rest.concat()].concat());
}

#[test]
fn a_barrier_works_only_once_an_isb_has_prohibited_trace() {
    let mut rig = Rig::new("trbe", "", &[(TRFCR_EL1, TRFCR_KERNEL)]);
    rig.jump(1);
    rig.write(TRFCR_EL1, 0);
    assert_eq!(rig.captured(), []);
    rig.program(&[]);
    assert!(rig.captured().starts_with(&A_SYNC));
}

#[test]
fn the_errata_need_two_barriers_each_time() {
    let mut rig = Rig::new("trbe-errata", "", &[]);
    for _ in 0..2 {
        let before = rig.written();
        rig.run_user_code(1);
        assert_eq!(rig.captured().len(), before);
        assert!(rig.captured().len() > before);
    }
}

#[test]
fn only_a_restart_of_the_source_sends_a_sync() {
    for (register, on, syncs) in [(LIMITR, RUN, false), (at(ete::PRGCTLR), 1, true)] {
        let mut rig = Rig::new("trbe", "", &[]);
        rig.run_user_code(1);
        let first = rig.captured().len();
        rig.program(&[(register, 0)]);
        rig.program(&[(register, on)]);
        rig.run_user_code(1);
        let second = &rig.captured()[first..];
        assert_eq!(
            (second.is_empty(), second.starts_with(&A_SYNC)),
            (false, syncs)
        );
    }
}

#[test]
fn the_process_id_is_traced_as_a_vmid_if_el2_allows() {
    let config = (at(ete::CONFIGR), ete::CONFIGR_VIRTUAL_CONTEXT_ID.into());
    for (allowed, id) in [(TRFCR_CX, 0x42), (0, 0)] {
        let mut rig = Rig::new("trbe", "", &[config, (TRFCR_EL2, TRFCR_USER | allowed)]);
        rig.emulator.context.virtual_context_id = 0x42;
        rig.run_user_code(1);
        assert_eq!(rig.captured()[25..30], [0x70, id, 0, 0, 0]);
    }
}

#[test]
fn an_exception_return_has_no_packet_of_its_own() {
    let mut rig = Rig::new("trbe", "", &[(TRFCR_EL1, TRFCR_KERNEL)]);
    rig.emulator.context.el = 0;
    rig.go(Flow::ExceptionReturn, CODE);
    assert!(rig.captured().ends_with(&[0x32, 0xf7]));
}

#[test]
fn a_buffer_of_el1_uses_its_tables_and_hides_el2() {
    let settings = [(TRFCR_EL12, TRFCR_KERNEL), (TRFCR_EL2, TRFCR_KERNEL)];
    let mut rig = Rig::new("trbe", "", &settings);
    rig.emulator.sysregs = [(MDCR_EL2, MDCR_E2TB)].into();
    rig.emulator.pages = [((1, BASE), RAM + PAGE)].into();
    rig.program(&[(at(ete::PRGCTLR), 0)]);
    rig.emulator.context.el = 1;
    rig.start_source();
    rig.emulator.context.el = 2;
    rig.go(Flow::Exception(Exception::Call), CODE);
    let at_entry = rig.captured();
    rig.jump(100);
    assert!(!at_entry.is_empty());
    assert_eq!(rig.captured(), at_entry);
}

#[test]
fn an_unmapped_page_stops_the_buffer_with_its_address() {
    let mut rig = Rig::new("trbe", "", &[]);
    rig.emulator.pages.remove(&(2, BASE + PAGE));
    rig.run_user_code(3000);
    assert_eq!(rig.read(PTR), BASE + PAGE);
    assert_eq!(
        rig.read(SR),
        u64::from(TRANSLATION_FAULT) | SR_STOPPED | SR_IRQ
    );
}

#[test]
fn the_trigger_count_raises_the_ppi_after_a_delay() {
    for (faults, delay, raised) in [
        ("", IRQ_NS, &[PPI][..]),
        ("irq-delay=0", IRQ_NS, &[PPI]),
        ("irq-latency=1", 1, &[PPI]),
        ("irq-latency=0+irq-delay=100", 100_000, &[PPI]),
        ("irq-lost", IRQ_NS, &[]),
    ] {
        let mut rig = Rig::new("trbe", faults, &[(SR, SR_TRIGGERED), (TRG, 256)]);
        rig.run_user_code(200);
        rig.emulator.wait(&rig.board, delay - 1);
        assert_eq!(rig.emulator.raised, []);
        rig.emulator.wait(&rig.board, 1);
        assert_eq!(rig.emulator.raised, raised, "{faults}");
        rig.program(&[(LIMITR, 0)]);
        rig.write(SR, 0);
        assert_eq!(rig.emulator.raised, []);
    }
}

#[test]
fn event_0_of_the_source_is_the_trigger() {
    let mut rig = Rig::new("trbe", "", &[(TRG, 0), (at(ete::EVENTCTL0R), 1)]);
    rig.run_user_code(1);
    assert_eq!(rig.read(SR), SR_TRIGGERED | SR_IRQ);
}

#[test]
fn the_injected_abort_strikes_once() {
    let mut rig = Rig::new("trbe", "trbe-abort=200", &[]);
    rig.run_user_code(500);
    assert_eq!(
        (rig.written(), rig.read(SR) & SR_EXTERNAL_ABORT != 0),
        (192, true)
    );
    rig.program(&[(LIMITR, 0)]);
    rig.program(&[(SR, 0), (PTR, BASE)]);
    rig.program(&[(LIMITR, RUN)]);
    rig.run_user_code(500);
    assert_eq!((rig.written() > 900, rig.read(SR)), (true, 0));
}

#[test]
fn a_recurring_abort_strikes_again() {
    let mut rig = Rig::new("trbe", "trbe-abort-every=200", &[]);
    for _ in 0..2 {
        rig.run_user_code(500);
        assert_ne!(rig.read(SR) & SR_EXTERNAL_ABORT, 0);
        rig.program(&[(LIMITR, 0)]);
        rig.program(&[(SR, 0), (PTR, BASE)]);
        rig.program(&[(LIMITR, RUN)]);
    }
}

#[test]
fn an_owned_buffer_shows_only_its_id_register() {
    let mut rig = Rig::new("trbe", "trbe-owned=0", &[]);
    assert_eq!(rig.read(IDR), 0x26);
    assert_eq!(rig.board.read_sysreg(&mut rig.emulator, 0, IDR), 0x36);
    rig.board.read_sysreg(&mut rig.emulator, 0, SR);
    expect_violation(&mut rig.emulator.bench.violations, "higher level owns");
}

#[test]
fn a_power_down_loses_every_register_and_a_standby_none() {
    let comparator = at(ete::ACVR);
    for (function, argument, resumes_at_entry, loses) in [
        (CPU_SUSPEND, 0, false, false),
        (CPU_SUSPEND, POWER_DOWN, true, true),
        (CPU_OFF, 0, false, true),
    ] {
        let mut rig = Rig::new("trbe", "", &[(comparator, BASE), (TRG, 64)]);
        assert_eq!(rig.psci(function, argument), resumes_at_entry);
        for (sysreg, value) in [
            (comparator, BASE),
            (at(ete::PRGCTLR), 1),
            (TRFCR_EL1, TRFCR_USER),
            (LIMITR, RUN),
            (PTR, BASE),
            (TRG, 64),
        ] {
            assert_eq!(rig.read(sysreg) != value, loses, "{sysreg:#x}");
        }
        assert_eq!(rig.emulator.watched, !loses);
    }
}

#[test]
fn the_source_must_not_resume_before_its_sink() {
    for restores_sink in [true, false] {
        let mut rig = Rig::new("trbe", "", &[]);
        rig.program(&[(OSLAR_EL1, 1), (at(ete::PRGCTLR), 0), (LIMITR, 0)]);
        rig.psci(CPU_SUSPEND, POWER_DOWN);
        if restores_sink {
            rig.program(&[(BASER, BASE), (PTR, BASE), (SR, 0)]);
            rig.program(&[(LIMITR, RUN)]);
        }
        rig.start_source();
        let violations = &mut rig.emulator.bench.violations;
        match restores_sink {
            true => assert_eq!(*violations, [""; 0]),
            false => expect_violation(violations, "before its TRBE is restored"),
        }
    }
}

#[test]
fn idle_states_are_described_only_on_request() {
    for (faults, cpus_with_states) in [("", 0), ("idle-power-down", 3)] {
        let nodes = Board::new("trbe", 3, None, faults.parse().unwrap())
            .unwrap()
            .device_tree();
        let properties = nodes.iter().flat_map(|node| &node.properties);
        let states = properties.filter(|(name, _)| *name == "cpu-idle-states");
        assert_eq!(states.count(), cpus_with_states);
    }
}
