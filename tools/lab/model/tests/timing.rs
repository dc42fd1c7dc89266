// SPDX-License-Identifier: GPL-2.0

//! Boards with the costs and limits of silicon.

mod common;
mod emulator;

use common::*;
use coresight_model::bench::{unformat, Bench};
use coresight_model::board::device_tree::Value;
use coresight_model::board::{Board, Device};
use coresight_model::etm::{regs as etm, sysreg, Flow, Waypoint};
use coresight_model::faults::Faults;
use coresight_model::timing::Timing;
use coresight_model::tmc::regs::*;
use emulator::Emulator;

const BASE: u32 = 0x4000_0000;
const SIZE: u32 = 1 << 20;
const DEVID: u32 = 0xfc8;
const OVERFLOW: [u8; 2] = [0x00, 0x05];
/// A sync, Trace On and a first address.
const PREAMBLE: usize = 15 + 1 + 10;

struct Rig {
    board: Board,
    emulator: Emulator,
    cpus: usize,
}

fn id(cpu: usize) -> u8 {
    cpu as u8 + 1
}

impl Rig {
    fn new(board: &str, cpus: usize, timing: &str) -> Self {
        let timing = Timing::parse(timing).unwrap();
        Self {
            board: Board::new(board, cpus, timing, Faults::default()).unwrap(),
            emulator: Emulator::new(Bench::new(BASE.into(), SIZE as usize)),
            cpus,
        }
    }

    /// Every CPU traces into a circular buffer.
    fn tracing(cpus: usize, timing: &str, settings: &[(u32, u32)]) -> Self {
        let mut rig = Self::new("soc600", cpus, timing);
        let buffer = [(RSZ, SIZE / 4), (DBALO, BASE), (RRP, BASE), (RWP, BASE)];
        rig.program(Device::Etr(0), &buffer);
        let ffcr = FFCR_FORMAT | FFCR_STOP_ON_FLUSH;
        rig.program(
            Device::Etr(0),
            &[(MODE, MODE_CIRCULAR), (FFCR, ffcr), (CTL, 1)],
        );
        let devices = rig.board.devices().to_vec();
        for device in devices {
            if matches!(device, Device::Funnel(_) | Device::LeafFunnel(_)) {
                rig.program(device, &[(0, 0xff)]);
            }
        }
        for cpu in 0..cpus {
            let basics = [
                (etm::OSLAR, 0),
                (etm::TRACEIDR, id(cpu).into()),
                (etm::VICTLR, 1 | etm::VICTLR_STARTED),
            ];
            let writes = [&basics, settings, &[(etm::PRGCTLR, 1)]].concat();
            rig.program(Device::Etm(cpu), &writes);
        }
        rig.jump(1, 0);
        rig
    }

    fn program(&mut self, device: Device, writes: &[(u32, u32)]) {
        for &(offset, value) in [(LAR, UNLOCK_KEY)].iter().chain(writes) {
            let address = device.address() + u64::from(offset);
            self.board
                .write(&mut self.emulator, address, 4, value.into());
        }
        assert_eq!(self.emulator.bench.violations, [""; 0]);
    }

    fn read(&mut self, device: Device, offset: u32) -> u32 {
        let address = device.address() + u64::from(offset);
        self.board.read(&mut self.emulator, address, 4) as u32
    }

    /// Each CPU runs two instructions and makes two bytes, once every `ns`.
    fn jump(&mut self, times: usize, ns: u64) {
        let waypoint = Waypoint {
            end: 0x1008,
            target: 0x1000,
            flow: Flow::Indirect,
        };
        for _ in 0..times {
            for cpu in 0..self.cpus {
                self.board.waypoint(&mut self.emulator, cpu, waypoint);
            }
            self.wait(ns);
        }
    }

    fn wait(&mut self, ns: u64) {
        self.emulator.wait(&self.board, ns);
    }

    fn flush(&mut self) {
        let ffcr = self.read(Device::Etr(0), FFCR);
        self.program(Device::Etr(0), &[(FFCR, ffcr | FFCR_FLUSH_MANUALLY)]);
    }

    fn flushing(&mut self) -> bool {
        self.read(Device::Etr(0), FFCR) & FFCR_FLUSH_MANUALLY != 0
    }

    fn stop(&mut self) {
        self.flush();
        self.wait(100_000);
    }

    fn trace(&self, cpu: usize) -> Vec<u8> {
        let memory = &self.emulator.bench.memory;
        let used = memory.iter().rposition(|&byte| byte != 0).unwrap_or(0) + 1;
        unformat(&memory[..used.next_multiple_of(16)], id(cpu))
    }
}

#[test]
fn sources_overflow_just_when_they_outrun_the_bus() {
    for (timing, cpus, ns, fits) in [
        ("a53", 1, 2, true),
        ("a53", 1, 1, false),
        ("n1", 1, 1, true),
        ("a53", 4, 8, true),
        ("a53", 4, 7, false),
        ("n1", 4, 4, true),
        ("n1", 4, 3, false),
        ("n1", 64, 80, true),
        ("n1", 64, 48, false),
        ("ideal", 4, 0, true),
    ] {
        let mut rig = Rig::tracing(cpus, timing, &[]);
        rig.jump(5000, ns);
        rig.stop();
        let traces: Vec<_> = (0..cpus).map(|cpu| rig.trace(cpu)).collect();
        let whole = |trace: &Vec<u8>| trace.len() == PREAMBLE + 10_000;
        let overflowed = |trace: &Vec<u8>| trace.windows(2).any(|bytes| bytes == OVERFLOW);
        assert_eq!(traces.iter().all(whole), fits, "{timing}, {cpus}, {ns}");
        assert!(traces.iter().all(|trace| whole(trace) != overflowed(trace)));
    }
}

#[test]
fn what_quiet_sources_hold_does_not_crowd_out_a_busy_one() {
    let mut rig = Rig::tracing(64, "a53", &[]);
    rig.wait(10_000);
    rig.read(Device::Etr(0), STS);
    rig.jump(20, 1000);
    rig.cpus = 1;
    rig.jump(2000, 3);
    rig.stop();
    assert_eq!(rig.trace(0).len(), PREAMBLE + 2 * 2020);
}

#[test]
fn a_flush_ends_although_the_bus_stays_crowded() {
    let mut rig = Rig::tracing(8, "a53", &[]);
    rig.jump(1000, 1);
    rig.flush();
    rig.jump(3000, 1);
    assert!(rig.flushing());
    rig.jump(5000, 1);
    assert!(!rig.flushing());
}

#[test]
fn a_bridge_keeps_a_partial_word_behind_a_closed_port() {
    for (timing, closed, missing) in [
        ("n1", false, 0),
        ("n1", true, 6),
        ("a53", true, 2),
        ("ideal", true, 0),
    ] {
        let mut rig = Rig::tracing(1, timing, &[]);
        rig.jump(102, 10);
        rig.program(Device::Etm(0), &[(etm::PRGCTLR, 0)]);
        rig.wait(2000);
        assert_eq!(rig.read(Device::Etm(0), etm::STATR), 3);
        rig.program(Device::Funnel(0), &[(0, u32::from(!closed))]);
        rig.stop();
        assert_eq!(rig.trace(0).len(), PREAMBLE + 204 - missing, "{timing}");
    }
}

#[test]
fn trace_passes_only_if_both_levels_of_funnels_are_open() {
    let mut rig = Rig::tracing(17, "ideal", &[]);
    rig.program(Device::LeafFunnel(0), &[(0, 0xfd)]);
    rig.program(Device::Funnel(0), &[(0, 0xfd)]);
    rig.jump(100, 0);
    rig.stop();
    let traced: Vec<_> = (0..17).filter(|&cpu| rig.trace(cpu).len() > 200).collect();
    assert_eq!(traced, [0, 2, 3, 4, 5, 6, 7, 16]);
}

#[test]
fn a_flush_and_a_stop_take_their_time_and_scale() {
    for (timing, flush_ns, idle_ns) in [("a53", 3000, 1500), ("n1*2.5", 7500, 3750)] {
        let mut rig = Rig::tracing(1, timing, &[]);
        rig.program(Device::Etm(0), &[(etm::PRGCTLR, 0)]);
        rig.flush();
        rig.wait(idle_ns - 1);
        assert_eq!(rig.read(Device::Etm(0), etm::STATR), 0);
        rig.wait(1);
        assert_eq!(rig.read(Device::Etm(0), etm::STATR), 3);
        rig.wait(flush_ns - idle_ns - 1);
        assert!(rig.flushing());
        rig.wait(1);
        assert!(!rig.flushing());
    }
}

#[test]
fn register_accesses_are_charged() {
    for (timing, read_and_write, sysreg) in [("ideal", 0, 0), ("a53", 500, 20), ("n1*0.5", 250, 10)]
    {
        let mut rig = Rig::new("soc400", 1, timing);
        rig.read(Device::Etr(0), STS);
        rig.program(Device::Etr(0), &[]);
        assert_eq!(rig.emulator.charged_ns, read_and_write);

        let mut rig = Rig::new("trbe", 1, timing);
        let status = sysreg::at(etm::STATR);
        rig.board.read_sysreg(&mut rig.emulator, 0, status);
        assert_eq!(rig.emulator.charged_ns, sysreg);
    }
}

#[test]
fn barriers_and_cache_maintenance_cost_more_than_other_instructions() {
    let timing = Timing::parse("a53").unwrap().unwrap();
    for (name, encoding, cost) in [
        ("dsb sy", 0xd503_3f9f, Some(100)),
        ("dsb ishst", 0xd503_3a9f, Some(100)),
        ("isb", 0xd503_3fdf, Some(20)),
        ("dc ivac, x3", 0xd508_7623, Some(25)),
        ("dc civac, x0", 0xd50b_7e20, Some(25)),
        ("ic ivau, x1", 0xd50b_7521, Some(25)),
        ("dc zva, x0", 0xd50b_7420, None),
        ("nop", 0xd503_201f, None),
    ] {
        let mut costs = timing.costly_instructions();
        let found = costs.find(|&((mask, pattern), _)| encoding & mask == pattern);
        assert_eq!(found.map(|(_, ns)| ns), cost, "{name}");
    }
}

#[test]
fn at_linuxs_default_a_timestamp_follows_every_atom() {
    let every_other_cycle = [
        (etm::CONFIGR, etm::CONFIGR_TIMESTAMPS),
        (etm::CNTVR, 1),
        (etm::CNTRLDVR, 1),
        (etm::CNTCTLR, 0x1_0001),
        (etm::RSCTLR + 8, 0x2_0001),
        (etm::TSCTLR, 2),
    ];
    for (timing, timestamps) in [("a53", 64), ("ideal", 4)] {
        let mut rig = Rig::tracing(1, timing, &every_other_cycle);
        rig.jump(64, 8);
        rig.stop();
        let after_address = |bytes: &&[u8]| bytes == &[0x90, 0x02];
        let found = rig.trace(0).windows(2).filter(after_address).count();
        assert_eq!(found, timestamps, "{timing}");
    }
}

#[test]
fn software_can_work_out_the_etrs_bandwidth() {
    for (board, timing, bytes_per_us) in [("soc400", "a53", 1000), ("soc600", "n1", 2000)] {
        let mut rig = Rig::new(board, 1, timing);
        let width = 1 << ((rig.read(Device::Etr(0), DEVID) >> 8) & 7);
        let nodes = rig.board.device_tree();
        let property = |path: &str, wanted| {
            let node = nodes.iter().find(|node| node.path == path).unwrap();
            &node.properties.iter().find(|p| p.0 == wanted).unwrap().1
        };
        let names = Value::Strings(vec!["apb_pclk", "atclk"]);
        assert_eq!(property("/etr@b070000", "clock-names"), &names);
        let Value::List(clocks) = property("/etr@b070000", "clocks") else {
            panic!()
        };
        let Value::Reference(clock) = &clocks[1] else {
            panic!()
        };
        let rate = Value::Cells(vec![bytes_per_us / width * 1_000_000]);
        assert_eq!(property(clock, "clock-frequency"), &rate);
    }
}

#[test]
fn a_bad_timing_is_named_in_the_error() {
    for (spec, culprit) in [
        ("a72", "'a72'"),
        ("a53*-1", "'-1'"),
        ("n1*NaN", "'NaN'"),
        ("n1*21", "'21'"),
        ("ideal*2", "no device costs"),
    ] {
        let error = Timing::parse(spec).unwrap_err().to_string();
        assert!(error.contains(culprit), "{error}");
    }
}
