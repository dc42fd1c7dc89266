// SPDX-License-Identifier: GPL-2.0

//! Routes between a system CTI and a CPU's CTI of the lab's model.

use std::cell::{Cell, RefCell};

use coresight_model::{bench::Bench, cti::*};

use crate::logic::hw::{
    cti::{Refused, Route, Trigger},
    port::{ReadRegs, Regs},
};

const SYSTEM: usize = 0;
const CPU: usize = 1;
const INPUT: u32 = 3;
const IRQ: u32 = 1 << IRQ_OUTPUT;

const CLAIMSET: u32 = 0xfa0;
const CLAIMCLR: u32 = 0xfa4;
const LAR: u32 = 0xfb0;
const LSR: u32 = 0xfb4;
const KEY: u32 = 0xc5ac_ce55;

struct Rig {
    matrix: RefCell<Matrix>,
    /// The CTI that a debugger claims at the same moment as the driver.
    contested: Cell<Option<usize>>,
}

impl Rig {
    fn new(faults: &str) -> Self {
        let faults = faults.parse().unwrap();
        let ctis = vec![
            Cti::system("system".into(), &faults),
            Cti::cpu("cpu".into(), &faults),
        ];
        Self {
            matrix: RefCell::new(Matrix::new(ctis)),
            contested: Cell::new(None),
        }
    }

    /// Returns a rig on which someone else has made `writes` to `cti`.
    fn used(cti: usize, writes: &[(u32, u32)]) -> Self {
        let rig = Self::new("");
        for &(offset, value) in [&[(LAR, KEY)], writes, &[(LAR, 0)]].concat().iter() {
            rig.write(cti, offset, value);
        }
        rig
    }

    fn change(&self, f: impl FnOnce(&mut Matrix, &mut Bench)) {
        let mut bench = Bench::new(0, 0);
        f(&mut self.matrix.borrow_mut(), &mut bench);
        assert_eq!(bench.violations, [""; 0]);
    }

    fn read(&self, cti: usize, offset: u32) -> u32 {
        self.matrix.borrow().read(cti, offset)
    }

    fn write(&self, cti: usize, offset: u32, value: u32) {
        self.change(|matrix, bench| matrix.write(bench, cti, offset, value));
    }

    fn set_full(&self, level: bool) {
        self.change(|matrix, bench| matrix.set_inputs(bench, SYSTEM, u32::from(level) << INPUT));
    }

    fn outputs(&self, cti: usize) -> u32 {
        self.matrix.borrow().outputs(cti)
    }

    /// Returns all that software can see of both CTIs.
    fn registers(&self) -> Vec<u32> {
        (0..=GATE)
            .step_by(4)
            .chain([CLAIMCLR, LSR])
            .flat_map(|offset| [SYSTEM, CPU].map(|cti| self.read(cti, offset)))
            .collect()
    }

    /// Lends `f` the route from the ETR's input to output `number` of `cti`.
    fn route_to<R>(&self, cti: usize, number: u32, f: impl FnOnce(Route<&Handle>) -> R) -> R {
        let (from, cti) = (&Handle(self, SYSTEM), &Handle(self, cti));
        let input = Trigger {
            cti: from,
            number: INPUT,
        };
        let output = Trigger { cti, number };
        f(Route { input, output })
    }

    fn route<R>(&self, f: impl FnOnce(Route<&Handle>) -> R) -> R {
        self.route_to(CPU, IRQ_OUTPUT, f)
    }

    #[track_caller]
    fn assert_refused(&self, why: Refused) {
        let before = self.registers();
        assert_eq!(self.route(|route| route.connect().err()), Some(why));
        assert_eq!(self.registers(), before);
    }
}

struct Handle<'a>(&'a Rig, usize);

impl ReadRegs for Handle<'_> {
    fn read(&self, offset: usize) -> u32 {
        self.0.read(self.1, offset as u32)
    }
}

impl Regs for Handle<'_> {
    fn write(&self, offset: usize, value: u32) {
        let contested = offset as u32 == CLAIMSET && self.0.contested.get() == Some(self.1);
        (self.0).write(self.1, offset as u32, value | u32::from(contested));
    }
}

#[test]
fn the_interrupt_stays_up_until_acknowledged_with_its_cause_gone() {
    let rig = Rig::new("");
    rig.route(|route| {
        route.connect().unwrap();
        assert_eq!([SYSTEM, CPU].map(|cti| rig.read(cti, CLAIMCLR)), [2, 2]);
        assert_eq!(rig.outputs(CPU), 0);
        rig.set_full(true);
        route.output.acknowledge();
        rig.set_full(false);
        assert_eq!(rig.outputs(CPU), IRQ);
        route.output.acknowledge();
        assert_eq!(rig.outputs(CPU), 0);
    });
}

#[test]
fn disconnecting_puts_everything_back() {
    for (cti, output) in [(CPU, IRQ_OUTPUT), (SYSTEM, 5)] {
        let rig = Rig::used(SYSTEM, &[(GATE, 0b0001)]);
        rig.set_full(true);
        let before = rig.registers();
        rig.route_to(cti, output, |route| {
            let wiring = route.connect().unwrap();
            assert_eq!(rig.outputs(cti), 1 << output);
            // A system suspend locks them.
            rig.write(SYSTEM, LAR, 0);
            rig.write(CPU, LAR, 0);
            route.disconnect(wiring);
        });
        assert_eq!(rig.registers(), before);
    }
}

#[test]
fn the_highest_channel_that_nobody_uses_is_taken() {
    let halts_the_core = Rig::used(CPU, &[(OUTEN + 4 * HALT_OUTPUT, 0b1000), (CONTROL, 1)]);
    let driven_by_an_input = Rig::used(SYSTEM, &[(INEN + 4 * 7, 0b1100), (CONTROL, 1)]);
    let driven_by_software = Rig::used(SYSTEM, &[(APPSET, 0b1000), (CONTROL, 1)]);
    let shared = Rig::used(SYSTEM, &[(INEN, 0b1000), (INEN + 4, 0b1000), (CONTROL, 1)]);
    let mapped_and_active = Rig::used(SYSTEM, &[(INEN, 0b1000), (APPSET, 0b1000), (CONTROL, 1)]);
    for (rig, channel) in [
        (shared, 0b0100),
        (mapped_and_active, 0b0100),
        (Rig::new(""), 0b1000),
        (halts_the_core, 0b0100),
        (driven_by_an_input, 0b0010),
        (driven_by_software, 0b0100),
    ] {
        let before = rig.registers();
        rig.route(|route| {
            let wiring = route.connect().unwrap();
            assert_eq!(rig.read(SYSTEM, INEN + 4 * INPUT), channel);
            rig.set_full(true);
            assert_eq!(rig.outputs(CPU), IRQ);
            rig.set_full(false);
            route.disconnect(wiring);
        });
        assert_eq!(rig.registers(), before);
    }
}

#[test]
fn a_debuggers_cti_is_left_alone() {
    Rig::new("debugger-claim=system").assert_refused(Refused::Claimed);
    Rig::new("debugger-claim=cpu").assert_refused(Refused::Claimed);
}

#[test]
fn a_race_for_the_claim_tag_is_conceded() {
    for cti in [SYSTEM, CPU] {
        let rig = Rig::new("");
        rig.contested.set(Some(cti));
        let refusal = rig.route(|route| route.connect().err());
        assert_eq!(refusal, Some(Refused::Claimed));
        assert_eq!(
            rig.registers(),
            Rig::used(cti, &[(CLAIMSET, 1)]).registers()
        );
    }
}

#[test]
fn a_trigger_in_use_is_refused() {
    Rig::used(SYSTEM, &[(INEN + 4 * INPUT, 1), (CONTROL, 1)]).assert_refused(Refused::InUse);
    Rig::used(CPU, &[(OUTEN + 4 * IRQ_OUTPUT, 1), (CONTROL, 1)]).assert_refused(Refused::InUse);
}

#[test]
fn dormant_mappings_are_not_brought_to_life() {
    Rig::used(CPU, &[(OUTEN + 4 * HALT_OUTPUT, 1)]).assert_refused(Refused::InUse);
}

#[test]
fn a_route_needs_a_channel_and_triggers_that_exist() {
    Rig::used(SYSTEM, &[(INEN, 0b1111), (CONTROL, 1)]).assert_refused(Refused::NoChannel);
    let refusal = Rig::new("").route_to(CPU, 8, |route| route.connect().err());
    assert_eq!(refusal, Some(Refused::NoSuchTrigger));
}

#[test]
fn an_output_can_come_and_go_while_the_input_broadcasts() {
    let rig = Rig::new("");
    let before = rig.registers();
    rig.route(|Route { input, output }| {
        let wiring = input.broadcast().unwrap();
        for _ in 0..2 {
            let mapped = output.listen(wiring.channel()).unwrap();
            rig.set_full(true);
            assert_eq!(rig.outputs(CPU), IRQ);
            rig.set_full(false);
            output.release(mapped);
            rig.set_full(true);
            assert_eq!((rig.outputs(CPU), rig.read(CPU, CLAIMCLR)), (0, 0));
            rig.set_full(false);
        }
        input.release(wiring.input);
    });
    assert_eq!(rig.registers(), before);
}

#[test]
fn an_output_does_not_listen_to_a_channel_that_halts_its_core() {
    let rig = Rig::used(CPU, &[(OUTEN + 4 * HALT_OUTPUT, 0b1000), (CONTROL, 1)]);
    let before = rig.registers();
    let refusal = rig.route(|route| route.output.listen(0b1000).err());
    assert_eq!(refusal, Some(Refused::NoChannel));
    assert_eq!(rig.registers(), before);
}
