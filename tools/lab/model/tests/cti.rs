// SPDX-License-Identifier: GPL-2.0

//! A system CTI and a CPU's CTI on one matrix.

mod common;
mod violation;

use common::*;
use coresight_model::bench::Bench;
use coresight_model::cti::*;
use violation::expect_violation;

const SYSTEM: usize = 0;
const CPU: usize = 1;
const CHANNEL: u32 = 1 << 3;
const IRQ: u32 = 1 << IRQ_OUTPUT;
const CLAIMCLR: u32 = 0xfa4;

fn unlocked(faults: &str) -> (Matrix, Bench) {
    let faults = faults.parse().unwrap();
    let mut bench = Bench::new(0, 0);
    let mut matrix = Matrix::new(vec![
        Cti::system("cti-sys".into(), &faults),
        Cti::cpu("cti-cpu0".into(), &faults),
    ]);
    for cti in [SYSTEM, CPU] {
        matrix.write(&mut bench, cti, LAR, UNLOCK_KEY);
    }
    (matrix, bench)
}

/// The writes that route the system CTI's input 2 to the CPU's interrupt.
const ROUTE: [(usize, u32, u32); 6] = [
    (SYSTEM, INEN + 8, CHANNEL),
    (SYSTEM, GATE, CHANNEL),
    (SYSTEM, CONTROL, 1),
    (CPU, OUTEN + 4 * IRQ_OUTPUT, CHANNEL),
    (CPU, GATE, CHANNEL),
    (CPU, CONTROL, 1),
];

fn routed() -> (Matrix, Bench) {
    let (mut matrix, mut bench) = unlocked("");
    for (cti, register, value) in ROUTE {
        matrix.write(&mut bench, cti, register, value);
    }
    (matrix, bench)
}

#[test]
fn each_part_of_the_route_is_needed() {
    for (cti, register, value) in ROUTE {
        let (mut matrix, mut bench) = routed();
        matrix.write(&mut bench, cti, register, 0);
        matrix.set_inputs(&mut bench, SYSTEM, 1 << 2);
        assert_eq!(matrix.outputs(CPU), 0);
        matrix.write(&mut bench, cti, register, value);
        assert_eq!(matrix.outputs(CPU), IRQ);
    }
}

#[test]
fn the_interrupt_falls_only_when_acknowledged_after_its_cause() {
    let (mut matrix, mut bench) = routed();
    matrix.set_inputs(&mut bench, SYSTEM, 1 << 2);
    matrix.write(&mut bench, CPU, INTACK, IRQ);
    matrix.set_inputs(&mut bench, SYSTEM, 0);
    assert_eq!(matrix.read(CPU, TRIGOUTSTATUS), IRQ);
    matrix.write(&mut bench, CPU, INTACK, IRQ);
    assert_eq!(matrix.read(CPU, TRIGOUTSTATUS), 0);
}

#[test]
fn a_pulse_leaves_only_an_edge_on_an_unlatched_output() {
    let (mut matrix, mut bench) = routed();
    matrix.write(&mut bench, SYSTEM, OUTEN + 4, 1);
    matrix.write(&mut bench, SYSTEM, APPPULSE, 1);
    assert_eq!(matrix.outputs(SYSTEM), 0);
    assert_eq!(matrix.take_risen_outputs(SYSTEM), 1 << 1);
    assert_eq!(matrix.take_risen_outputs(SYSTEM), 0);
}

#[test]
fn halting_a_core_is_a_violation() {
    let (mut matrix, mut bench) = routed();
    matrix.write(&mut bench, CPU, OUTEN + 4 * HALT_OUTPUT, CHANNEL);
    assert!(bench.violations.is_empty());
    matrix.write(&mut bench, SYSTEM, APPSET, CHANNEL);
    expect_violation(&mut bench.violations, "halts the core");
}

#[test]
fn a_debuggers_device_is_not_ours_to_change() {
    let (mut matrix, mut bench) = unlocked("debugger-claim");
    assert_eq!([SYSTEM, CPU].map(|cti| matrix.read(cti, CLAIMCLR)), [1, 0]);
    matrix.write(&mut bench, SYSTEM, CLAIMCLR, 2);
    matrix.write(&mut bench, SYSTEM, GATE, 0);
    expect_violation(&mut bench.violations, "a debugger owns it");
    matrix.write(&mut bench, SYSTEM, CLAIMCLR, 1);
    expect_violation(&mut bench.violations, "claim tag");
}
