// SPDX-License-Identifier: GPL-2.0

//! Runs the meter on scripted blocks.

use sluice_meter::{Block, Counts, Meter, Register, Symbols};

const ADD: u32 = 0x9100_0400;
const LDR: u32 = 0xf940_0020;
const B: u32 = 0x1400_0010;
const BL: u32 = 0x9400_0010;
const BLR: u32 = 0xd63f_0020;
const RET: u32 = 0xd65f_03c0;
const ERET: u32 = 0xd69f_03e0;
const SVC: u32 = 0xd400_0001;
const MRS_TRCSTATR: u32 = 0xd531_0300;
const MSR_TRBPTR: u32 = 0xd518_9b20;
const MSR_TRFCR: u32 = 0xd518_1220;
const MRS_DAIF: u32 = 0xd53b_4220;

const FUNCTIONS: [&str; 23] = [
    "vectors",
    "__bp_harden_el1_vectors",
    "kernel",
    "memcpy",
    "__schedule",
    "cpu_switch_to",
    "wake_up_new_task",
    "begin_new_exec",
    "__alloc_frozen_pages_noprof",
    "alloc_pages_bulk_noprof",
    "cma_alloc",
    "perf_mmap",
    "perf_mmap_close",
    "rb_free_aux",
    "free_event_data [coresight]",
    "event_stop [coresight]",
    "etm4_pause_perf [coresight_etm4x]",
    "etm4_resume_perf [coresight_etm4x]",
    "etm4_disable [coresight_etm4x]",
    "tick [coresight_sluice]",
    "update [coresight_tmc]",
    "handler [coresight_trbe]",
    "read [erofs]",
];

fn address(name: &str) -> u64 {
    let is_it = |entry: &&str| entry.split(' ').next() == Some(name);
    let index = FUNCTIONS.iter().position(is_it).unwrap();
    0xffff_8000_0000_0000 + 0x1000 * index as u64
}

fn kallsyms() -> String {
    let line = |entry: &str| {
        format!(
            "{:x} t {entry}\n",
            address(entry.split(' ').next().unwrap())
        )
    };
    // An alias comes first, as it may in the kernel's list.
    format!("{:x} T memmove\n", address("memcpy")) + &FUNCTIONS.map(line).concat()
}

struct Guest<'a> {
    symbols: &'a Symbols,
    meter: Meter<'a>,
    cpu: usize,
    masked: bool,
    arguments: [u64; 4],
    link: u64,
    syndrome: u64,
}

impl Guest<'_> {
    fn block(&mut self, address: u64, code: &[u32]) {
        let block = Box::leak(Box::new(Block::new(self.symbols, address, code)));
        self.meter
            .execute(self.cpu, block, |register| match register {
                Register::Argument(number) => self.arguments[number],
                Register::Pstate => u64::from(self.masked) << 7,
                Register::ExceptionLink => self.link,
                Register::Syndrome => self.syndrome,
            });
        (self.link, self.syndrome) = (address + 4 * code.len() as u64, 0);
    }

    /// `length` instructions, the last of which is `end`.
    fn at(&mut self, address: u64, length: usize, end: u32) {
        self.block(address, &[vec![ADD; length - 1], vec![end]].concat());
    }

    fn enter(&mut self, function: &str, length: usize, end: u32) {
        self.at(address(function), length, end);
    }

    fn resume(&mut self, function: &str, length: usize, end: u32) {
        self.at(address(function) + 0x810, length, end);
    }

    fn leaf(&mut self, function: &str, arguments: [u64; 4]) {
        self.arguments = arguments;
        self.enter(function, 1, RET);
    }

    fn user(&mut self, length: usize, end: u32) {
        self.at(0x40_0000, length, end);
    }

    fn trap(&mut self, length: usize, end: u32) {
        self.at(address("vectors") + 0x400, length, end);
    }

    fn interrupt(&mut self, length: usize, end: u32) {
        self.at(address("vectors") + 0x280, length, end);
    }
}

fn run(script: impl FnOnce(&mut Guest)) -> Counts {
    let symbols = Symbols::parse(&kallsyms()).unwrap();
    let mut guest = Guest {
        symbols: &symbols,
        meter: Meter::new(&symbols, 2),
        cpu: 0,
        masked: false,
        arguments: [0; 4],
        link: 0,
        syndrome: 0,
    };
    script(&mut guest);
    guest.meter.finish()
}

#[test]
fn every_driver_is_charged_for_its_callees_and_not_for_its_caller() {
    for entry in ["tick", "update", "handler"] {
        let counts = run(|g| {
            g.enter("event_stop", 1000, BLR);
            g.enter(entry, 10, BL);
            g.enter("kernel", 200, BLR);
            g.leaf("memcpy", [0, 0, 4096, 0]);
            g.resume("kernel", 300, RET);
            // A tail call.
            g.resume(entry, 20, B);
            g.enter("kernel", 7, RET);
            g.resume("event_stop", 2000, BL);
            g.leaf("memcpy", [0, 0, 99, 0]);
            g.resume("event_stop", 1, RET);
            g.enter("read", 50_000, RET);
        });
        assert_eq!(counts.driver.instructions, 538);
        assert_eq!(counts.switching.instructions, 3540);
        assert_eq!(counts.bytes_copied, 4096);
        assert_eq!(counts.driver_profile["kernel"], 507);
        assert_eq!(counts.entry_profile[entry], 538);
        assert_eq!(counts.switching_profile["event_stop"], 3001);
    }
}

#[test]
fn another_cpu_is_not_under_the_driver() {
    let counts = run(|g| {
        g.enter("tick", 10, B);
        g.cpu = 1;
        g.enter("kernel", 500, RET);
        g.cpu = 0;
        g.resume("tick", 5, RET);
    });
    assert_eq!(counts.driver.instructions, 15);
    assert_eq!(counts.cpus, [15, 500]);
}

#[test]
fn an_interrupt_counts_only_if_it_calls_the_driver() {
    let counts = run(|g| {
        g.enter("update", 10, B);
        g.interrupt(7000, ERET);
        g.resume("update", 5, RET);

        g.interrupt(100, BL);
        g.enter("tick", 20, RET);
        g.resume("kernel", 30, ERET);

        // A preemption.
        g.interrupt(9000, BL);
        g.enter("__schedule", 400, BL);
        g.enter("update", 1, RET);
        g.resume("__schedule", 400, RET);
        g.resume("kernel", 30, ERET);

        g.trap(9000, BL);
        g.enter("update", 2, RET);
        g.resume("kernel", 30, ERET);
    });
    assert_eq!(counts.driver.instructions, 38);
    assert_eq!((counts.interrupts, counts.interrupt_instructions), (1, 130));
}

#[test]
fn a_task_that_sleeps_in_the_driver_takes_it_to_its_next_cpu() {
    let counts = run(|g| {
        g.enter("tick", 10, BL);
        g.leaf("cpu_switch_to", [0xa, 0xb, 0, 0]);
        g.resume("kernel", 1000, B);
        g.cpu = 1;
        g.leaf("cpu_switch_to", [0xc, 0xa, 0, 0]);
        g.resume("tick", 20, RET);
        g.resume("kernel", 3000, B);
    });
    assert_eq!(counts.driver.instructions, 31);
    assert_eq!(counts.context_switches, 2);
}

#[test]
fn a_masked_stretch_spans_calls_and_ends_at_an_unmasking_or_an_interrupt() {
    let counts = run(|g| {
        g.masked = true;
        g.enter("update", 60, RET);
        g.resume("kernel", 1000, BL);
        g.enter("update", 40, RET);
        g.masked = false;
        g.resume("kernel", 1, BL);
        g.masked = true;
        g.enter("update", 90, RET);
        g.interrupt(1, BL);
        g.enter("tick", 80, B);
        g.masked = false;
        g.resume("tick", 5000, RET);
    });
    assert_eq!(counts.longest_masked, 100);
}

#[test]
fn a_pause_lasts_in_every_cpus_time_until_its_own_resume() {
    let counts = run(|g| {
        g.enter("tick", 1, BL);
        g.enter("etm4_pause_perf", 10, B);
        g.leaf("memcpy", [0, 0, 64, 0]);
        g.cpu = 1;
        g.enter("kernel", 500, B);
        g.enter("kernel", 1, B);
        g.cpu = 0;
        g.resume("tick", 1, BL);
        g.enter("etm4_resume_perf", 10, B);
        g.leaf("memcpy", [0, 0, 4096, 0]);

        g.enter("etm4_pause_perf", 8, B);
        g.enter("etm4_resume_perf", 10, B);
        // This one is no switch.
        g.enter("etm4_pause_perf", 9000, B);
        g.enter("etm4_disable", 10, B);
        g.enter("etm4_resume_perf", 10, B);
    });
    let pauses = counts.pauses;
    assert_eq!((pauses.count, pauses.total, pauses.longest), (2, 520, 512));
    assert_eq!(pauses.largest_copy, 64);
}

#[test]
fn the_workload_is_what_runs_after_the_second_exec_and_a_fault_counts_once() {
    let counts = run(|g| {
        g.leaf("begin_new_exec", [0; 4]);
        g.leaf("wake_up_new_task", [0xb, 0, 0, 0]);
        g.leaf("cpu_switch_to", [0xa, 0xb, 0, 0]);
        g.user(1000, SVC);
        g.trap(1, BL);
        g.leaf("begin_new_exec", [0; 4]);
        g.block(0x40_0000, &[ADD, LDR, ADD, B]);
        // The page is mapped elsewhere this time.
        g.link = 0x77_0004;
        g.trap(50, ERET);
        g.block(0x40_0004, &[LDR, ADD, B]);
        // Fetching the branch's target faults.
        (g.link, g.syndrome) = (0x50_0008, 0x20 << 26);
        g.trap(50, ERET);
        g.user(10, LDR);
        g.interrupt(50, ERET);
        g.user(100, SVC);
        g.trap(50, BL);
        g.leaf("cpu_switch_to", [0xb, 0xa, 0, 0]);
        g.user(2000, B);
    });
    assert_eq!(counts.workload_instructions, 114);
}

#[test]
fn register_accesses_are_those_to_devices_and_trace_registers() {
    let code = [MRS_TRCSTATR, MRS_DAIF, MSR_TRBPTR, LDR, MSR_TRFCR, RET];
    let counts = run(|g| {
        g.enter("kernel", 1, LDR);
        g.meter.device_access(0, address("kernel"));
        g.enter("event_stop", 1, LDR);
        g.meter.device_access(0, address("event_stop"));
        g.block(address("handler"), &code);
        g.meter.device_access(0, address("handler") + 12);
        g.block(address("handler") + 16, &code[4..]);
    });
    assert_eq!(counts.driver.instructions, 6);
    assert_eq!(counts.driver.register_accesses, 4);
    assert_eq!(counts.switching.register_accesses, 5);
}

#[test]
fn pages_count_only_under_the_driver() {
    let counts = run(|g| {
        g.leaf("cma_alloc", [0, 7000, 0, 0]);
        for function in [
            "__alloc_frozen_pages_noprof",
            "alloc_pages_bulk_noprof",
            "cma_alloc",
        ] {
            g.enter("update", 1, B);
            g.leaf(function, [0, 3, 0, 100]);
        }
    });
    assert_eq!(counts.pages_allocated, 8 + 100 + 3);
}

#[test]
fn setting_up_a_ring_is_counted_apart_but_for_its_pages_and_masking() {
    let counts = run(|g| {
        g.enter("perf_mmap", 1000, BLR);
        g.masked = true;
        g.enter("update", 200, LDR);
        g.meter.device_access(0, address("update") + 4 * 199);
        g.leaf("cma_alloc", [0, 7, 0, 0]);
        g.resume("perf_mmap", 30, RET);
        g.enter("update", 5, RET);
    });
    assert_eq!(counts.setup_instructions, 1231);
    assert_eq!(counts.driver.instructions, 5);
    assert_eq!(counts.switching.register_accesses, 0);
    assert_eq!((counts.pages_allocated, counts.longest_masked), (7, 206));
    assert_eq!(counts.longest_masked_end, "update");
}

#[test]
fn a_hardened_vector_is_one_exception_and_an_unknown_one_is_reported() {
    let counts = run(|g| {
        g.user(1, B);
        g.at(address("__bp_harden_el1_vectors") + 0xc80, 100, RET);
        g.at(address("vectors") + 0x484, 20, BL);
        g.enter("tick", 1, RET);
        g.resume("kernel", 3, ERET);
        g.user(1, SVC);
        g.resume("kernel", 1, ERET);
    });
    assert_eq!(counts.interrupt_instructions, 123);
    assert_eq!(counts.unseen_exceptions, 1);
}

#[test]
fn a_missing_or_hidden_symbol_is_an_error() {
    let error = |text: String| Symbols::parse(&text).err().unwrap().to_string();
    assert!(error(kallsyms().replace("cma_alloc", "other")).contains("cma_alloc"));
    assert!(error(kallsyms().replace("ffff800000000000", "0")).contains("vectors"));
    assert!(error(kallsyms() + "junk").contains("junk"));
}
