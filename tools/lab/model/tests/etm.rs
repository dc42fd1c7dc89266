// SPDX-License-Identifier: GPL-2.0

//! The trace unit alone. Expected packets are spelt as bytes, not made by the encoder.

mod common;
mod violation;

use common::*;
use coresight_model::bench::Bench;
use coresight_model::etm::regs::*;
use coresight_model::etm::{Context, Core, Etm, Exception, Flow, Waypoint};
use coresight_model::faults::Faults;
use violation::expect_violation;

const START: u64 = 0x40_0000;
const VECTOR: u64 = 0xffff_8000_0001_0400;
const ALWAYS_STARTED: u32 = 1 | VICTLR_STARTED;
const SYNC: [u8; 15] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80, 1, 1, 0];
/// Trace On, then `START` at EL0.
const OPENING: [u8; 11] = [0x04, 0x85, 0, 0, 0x40, 0, 0, 0, 0, 0, 0x30];

#[derive(Clone, Copy)]
struct Cpu {
    context: Context,
    time: u64,
}

impl Core for Cpu {
    fn context(&self) -> Context {
        self.context
    }

    fn timestamp(&self) -> u64 {
        self.time
    }
}

struct Rig {
    bench: Bench,
    etm: Etm,
    cpu: Cpu,
    pc: u64,
}

impl Rig {
    /// A unit whose sync has been taken, at `START` in user code.
    fn new(settings: &[(u32, u32)]) -> Self {
        Self::around(Etm::new("etm0".into(), &Faults::default()), settings)
    }

    fn around(etm: Etm, settings: &[(u32, u32)]) -> Self {
        let context = Context {
            el: 0,
            context_id: 0x1234,
            aarch64: true,
            ..Context::default()
        };
        let mut rig = Self {
            bench: Bench::new(0, 0),
            etm,
            cpu: Cpu { context, time: 0 },
            pc: 0,
        };
        let basics = [
            (LAR, UNLOCK_KEY),
            (OSLAR, 0),
            (TRACEIDR, 0x10),
            (VICTLR, ALWAYS_STARTED),
        ];
        for &(register, value) in basics.iter().chain(settings).chain(&[(PRGCTLR, 1)]) {
            rig.write(register, value);
        }
        assert_eq!(rig.bench.violations, [""; 0]);
        rig.run(1, Flow::Isb, START);
        assert_eq!(rig.flush(), SYNC);
        rig
    }

    fn write(&mut self, register: u32, value: u32) {
        self.etm.write(&mut self.bench, register, value);
    }

    fn run(&mut self, instructions: u64, flow: Flow, target: u64) {
        let end = self.pc + 4 * instructions;
        self.etm.waypoint(Waypoint { end, target, flow }, &self.cpu);
        self.pc = target;
    }

    fn flush(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.etm.drain(true, |_, offered| {
            bytes.extend(offered);
            offered.len()
        });
        bytes
    }

    /// Runs a block that ends in a direct branch, and says whether it was traced.
    fn traces(&mut self, instructions: u64, target: u64) -> bool {
        self.run(instructions, Flow::Direct, target);
        !self.flush().is_empty()
    }

    fn after_opening(&mut self) -> Vec<u8> {
        self.flush().strip_prefix(&OPENING).unwrap().to_vec()
    }
}

#[test]
fn atoms_take_the_longest_format() {
    let many = "E".repeat(25);
    for (atoms, packets) in [
        ("N", &[0xf6][..]),
        ("EN", &[0xd9]),
        ("NNEE", &[0xfc, 0xf7]),
        ("NEEE", &[0xdc]),
        ("NEEEE", &[0xf5]),
        ("ENENE", &[0xd7]),
        ("NNNNNN", &[0xd5, 0xf6]),
        ("EEEEN", &[0xe1]),
        (&many, &[0xd4, 0xf7]),
    ] {
        let mut rig = Rig::new(&[]);
        for atom in atoms.chars() {
            let flow = if atom == 'E' {
                Flow::Direct
            } else {
                Flow::NotTaken
            };
            rig.run(1, flow, rig.pc + 4);
        }
        assert_eq!(rig.after_opening(), packets, "{atoms}");
    }
}

#[test]
fn addresses_send_only_what_changed() {
    let mut rig = Rig::new(&[]);
    rig.traces(1, START);
    for (target, packet) in [
        (0x40_01fc, &[0x95, 0x7f][..]),
        (0x41_0204, &[0x95, 0x81, 0x81]),
        (START, &[0x92]),
        (0x1234_0608, &[0x9a, 0x02, 0x03, 0x34, 0x12]),
        (0x1_0000_0000, &[0x9d, 0, 0, 0, 0, 1, 0, 0, 0]),
    ] {
        rig.run(1, Flow::Indirect, target);
        assert_eq!(rig.flush(), [&[0xf7], packet].concat());
    }
}

fn system_call(rig: &mut Rig) {
    rig.cpu.context.el = 1;
    rig.run(
        2,
        Flow::Exception(Exception::from_syndrome(0x5600_0000)),
        VECTOR,
    );
    rig.cpu.context.el = 0;
    rig.run(5, Flow::ExceptionReturn, START + 8);
    rig.run(1, Flow::NotTaken, START + 12);
}

const CALL: [u8; 4] = [0x06, 0x05, 0x95, 0x02];
const BACK_IN_USER: [u8; 10] = [0x85, 0x02, 0, 0x40, 0, 0, 0, 0, 0, 0x30];

#[test]
fn a_system_call_is_traced_through_the_kernel() {
    let mut rig = Rig::new(&[]);
    system_call(&mut rig);
    let vector = [0x85, 0, 0x02, 0x01, 0, 0, 0x80, 0xff, 0xff, 0x31];
    let expected = [&CALL[..], &vector, &[0xf7], &BACK_IN_USER, &[0x07, 0xf6]];
    assert_eq!(rig.after_opening(), expected.concat());
}

#[test]
fn an_excluded_kernel_leaves_no_address() {
    let mut rig = Rig::new(&[(VICTLR, ALWAYS_STARTED | (1 << 21))]);
    system_call(&mut rig);
    let expected = [&CALL[..], &[0x04], &BACK_IN_USER, &[0xf6]];
    assert_eq!(rig.after_opening(), expected.concat());
}

#[test]
fn a_new_context_id_shows_at_the_next_isb() {
    let mut rig = Rig::new(&[(CONFIGR, CONFIGR_CONTEXT_ID)]);
    rig.traces(1, START);
    rig.cpu.context.context_id = 0x0a0b_0c0d;
    rig.run(1, Flow::Direct, START);
    rig.run(1, Flow::Isb, START + 4);
    assert_eq!(rig.flush(), [0xdb, 0x81, 0xb0, 0x0d, 0x0c, 0x0b, 0x0a]);
}

#[test]
fn with_vhe_the_context_id_of_el2_is_traced_as_the_vmid() {
    let etm = Etm::with_vhe("etm0".into(), &Faults::default());
    let config = CONFIGR_VIRTUAL_CONTEXT_ID | CONFIGR_VMID_IS_CONTEXT_ID;
    let mut rig = Rig::around(etm, &[(CONFIGR, config)]);
    rig.traces(1, START);
    rig.cpu.context.virtual_context_id = 0x0a0b_0c0d;
    rig.run(1, Flow::Direct, START);
    rig.run(1, Flow::Isb, START + 4);
    assert_eq!(rig.flush(), [0xdb, 0x81, 0x70, 0x0d, 0x0c, 0x0b, 0x0a]);

    rig.write(PRGCTLR, 0);
    rig.flush();
    rig.write(CONFIGR, CONFIGR_VIRTUAL_CONTEXT_ID);
    rig.write(PRGCTLR, 1);
    expect_violation(&mut rig.bench.violations, "VTTBR_EL2");
}

#[test]
fn syncs_recur_with_the_period_and_restate_the_address() {
    let mut rig = Rig::new(&[(SYNCPR, 8)]);
    let mut stream = SYNC.to_vec();
    while stream.len() < 256 {
        rig.run(1, Flow::Direct, START);
        stream.extend(rig.flush());
    }
    assert_eq!(stream.iter().filter(|&&byte| byte == 0x80).count(), 1);
    rig.run(1, Flow::Direct, START);
    assert_eq!(rig.flush(), [&SYNC[..], &OPENING[1..], &[0xf7]].concat());
}

#[test]
fn a_counter_paces_timestamps() {
    let mut rig = Rig::new(&[
        (CONFIGR, CONFIGR_TIMESTAMPS),
        (CNTVR, 99),
        (CNTRLDVR, 99),
        (CNTCTLR, 0x1_0001),
        (RSCTLR + 8, 0x2_0001),
        (TSCTLR, 2),
    ]);
    rig.cpu.time = 0x4081;
    rig.run(10, Flow::Direct, START);
    assert_eq!(rig.after_opening(), [0xf7, 0x02, 0x81, 0x81, 0x01]);
    rig.cpu.time += 1;
    rig.run(89, Flow::Direct, START);
    assert_eq!(rig.flush(), [0xf7]);
    rig.run(1, Flow::Direct, START);
    assert_eq!(rig.flush(), [0xf7, 0x02, 0x02]);
}

#[test]
fn two_counters_strobe_the_trace() {
    let mut rig = Rig::new(&[
        (RSCTLR + 8, 0x2_0001),
        (RSCTLR + 12, 0x2_0002),
        (CNTRLDVR, 99),
        (CNTCTLR, 0x1_0001),
        (CNTRLDVR + 4, 3),
        (CNTCTLR + 4, 0x8102),
        (VICTLR, 3 | VICTLR_STARTED),
    ]);
    let traced = (0..4000).filter(|_| rig.traces(10, START)).count();
    assert_eq!(traced, 1000);
}

#[test]
fn an_address_moves_the_sequencer() {
    let mut rig = Rig::new(&[
        (ACVR, START as u32 + 0x100),
        (RSCTLR + 8, 0x4_0001),
        (RSCTLR + 12, 0x2_0020),
        (SEQEVR, 2),
        (VICTLR, 3 | VICTLR_STARTED),
    ]);
    assert_eq!(
        [0x100, 0, 0].map(|to| rig.traces(1, START + to)),
        [false, false, true]
    );
    rig.write(PRGCTLR, 0);
    assert_eq!(rig.etm.read(SEQSTR), 1);
}

#[test]
fn address_filters_choose_blocks() {
    let addresses = [
        (ACVR, START as u32 + 0x100),
        (ACVR + 8, START as u32 + 0x200),
    ];
    for (filter, traced) in [
        (
            [(VIIECTLR, 1), (VICTLR, ALWAYS_STARTED)],
            [false, true, false, true, false],
        ),
        (
            [(VIIECTLR, 1 << 16), (VICTLR, ALWAYS_STARTED)],
            [true, false, true, false, true],
        ),
        (
            [(VISSCTLR, 1 | (2 << 16)), (VICTLR, 1)],
            [false, true, true, true, false],
        ),
    ] {
        let mut rig = Rig::new(&[addresses, filter].concat());
        assert_eq!(
            [0x100, 0x300, 0x200, 0, 0].map(|to| rig.traces(1, START + to)),
            traced
        );
    }
}

#[test]
fn a_stalled_unit_overflows_and_says_so() {
    let mut rig = Rig::new(&[]);
    for _ in 0..1000 {
        rig.run(1, Flow::Indirect, START);
    }
    assert!(rig.flush().len() < 300);
    assert_eq!(rig.flush(), [&[0, 5][..], &SYNC].concat());
    rig.run(1, Flow::Direct, START);
    assert_eq!(rig.after_opening(), [0xf7]);
}

#[test]
fn settings_wait_for_idle_and_each_enable_syncs() {
    let mut rig = Rig::new(&[]);
    rig.run(1, Flow::Direct, START);
    rig.write(PRGCTLR, 0);
    assert_eq!(rig.etm.read(STATR), 0b10);
    rig.write(SYNCPR, 12);
    expect_violation(&mut rig.bench.violations, "not idle");
    assert_eq!(rig.after_opening(), [0xf7]);
    assert_eq!(rig.etm.read(STATR), 0b11);
    rig.write(PRGCTLR, 1);
    assert_eq!(rig.flush(), SYNC);
}
