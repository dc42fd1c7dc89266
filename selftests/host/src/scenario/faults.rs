// SPDX-License-Identifier: GPL-2.0

//! Promises that the driver breaks. Each test passes only while its fault is there. Once the fault
//! has gone, remove `should_panic` here, and the machine's tolerance that names the test.

use super::played;
use crate::{
    cost::BUS_RATE,
    machine::{run, Board, Ending, Mode, Setup, Step, Step::*, NO_TICKS},
    KIB, MICROSECOND,
};

fn play_strictly(setup: &Setup, steps: &[(Step, u64)]) {
    for seed in 0..4 {
        let (strict, setup) = (true, setup.clone());
        let mut machine = played(Setup { strict, ..setup }, steps);
        assert!(machine.is_promised_complete());
        machine.finish(Ending::Read, &mut fastrand::Rng::with_seed(seed));
    }
}

fn a53(board: Board, mode: Mode, cpus: usize) -> Setup {
    Setup {
        board,
        mode,
        cpus,
        tasks: cpus,
        slowness: 100,
        rate: BUS_RATE,
        prompt_reader: true,
        ..Setup::default()
    }
}

// expected failure: a forced switch stops the ETR while a source that has just been disabled still
// has a packet in its FIFO.
#[test]
#[should_panic(expected = "incomplete: lost 1 of")]
fn a_source_that_stops_during_a_forced_switch_loses_nothing() {
    let setup = Setup {
        source_drain: 3 * MICROSECOND,
        ..Setup::default()
    };
    for time in (500..600).map(|time| time * MICROSECOND) {
        let steps = [
            (run(0, 0, 0), 0),
            (run(1, 1, 4 * KIB), 3 * MICROSECOND),
            (Absent { cpu: 1, time }, 0),
            (Block { task: 1 }, 0),
            (run(0, 0, 60 * KIB), 0),
        ];
        play_strictly(&setup, &steps);
    }
}

// expected failure: the watermark's handler needs the lock that the copy holds, and then an IPI, to
// stop the other sources. Without a timer they outrun the copy, and each capture is longer.
#[test]
#[should_panic(expected = "incomplete")]
fn the_watermark_interrupt_alone_keeps_several_slow_cpus_complete() {
    for cpus in [2, 4, 8] {
        let mut steps = vec![NO_TICKS];
        steps.extend((0..cpus).map(|cpu| (run(cpu, cpu, 256 * KIB), 0)));
        play_strictly(&a53(Board::soc400(true), Mode::Snapshot, cpus), &steps);
    }
}
