// SPDX-License-Identifier: GPL-2.0

//! Random schedules. The machine checks the invariants, and proptest shrinks what breaks one.

mod draw;
mod etr;
mod trbe;

use std::{cell::Cell, io::Write, panic::catch_unwind};

use proptest::{
    prelude::*,
    test_runner::{Config, RngAlgorithm, RngSeed, TestError, TestRunner},
};

use crate::{
    from_environment,
    logic::{stats::Stats, time::Nanos},
    machine::{Ending, Machine, Setup, Step},
    MICROSECOND,
};

/// The number of schedules in all, unless `SLUICE_SCHEDULES` gives one.
const SCHEDULES: u32 = 8_000;

/// The number of tests that share them.
const TESTS: u32 = 10;

/// What comes between two steps.
#[derive(Clone, Copy, Debug)]
enum Then {
    /// So that the next step finds CPUs in the middle of something.
    Moves(u8),
    Wait(Nanos),
}

#[derive(Clone, Debug)]
struct Schedule {
    setup: Setup,
    steps: Vec<(Step, Then)>,
    ending: Ending,
    /// Seeds the order of moves that are possible at the same time.
    order: u64,
}

impl Schedule {
    fn play(self) -> Machine {
        let mut machine = Machine::new(self.setup);
        let order = &mut fastrand::Rng::with_seed(self.order);
        for (step, then) in self.steps {
            machine.apply(step);
            match then {
                Then::Wait(time) => machine.run(time, order),
                Then::Moves(count) => {
                    for _ in 0..count {
                        machine.advance(machine.now() + 20 * MICROSECOND, order);
                    }
                }
            }
        }
        machine.finish(self.ending, order);
        machine
    }
}

/// Something that a fair share of the schedules must reach, lest they check nothing.
type Goal = (&'static str, fn(&Machine, Stats) -> bool);

const COMPLETE: &[Goal] = &[
    ("complete, with switches", is_complete),
    ("complete, with throttling", |machine, stats| {
        machine.is_promised_complete() && stats.throttles > 1
    }),
];

const THROTTLED_OFTEN: Goal = ("complete, with much throttling", |machine, stats| {
    machine.is_promised_complete() && stats.throttles > 2
});

/// The machines that are drawn less often.
const MACHINES: &[Goal] = &[
    ("complete, with a large ring", |machine, stats| {
        is_complete(machine, stats) && machine.setup().ring_size == draw::LARGE_RING
    }),
    ("complete, on many CPUs", |machine, stats| {
        is_complete(machine, stats) && machine.setup().cpus > draw::FEW_CPUS
    }),
    ("complete, on a Cortex-A53", |machine, stats| {
        is_complete(machine, stats) && machine.setup().slowness == 100
    }),
];

fn is_complete(machine: &Machine, stats: Stats) -> bool {
    machine.is_promised_complete() && stats.switches > 3
}

/// The losses that either kind of sink can have.
const LOSSES: &[Goal] = &[
    ("TRUNCATED", |_, stats| stats.truncated_records > 0),
    ("wrap", |_, stats| stats.wraps > 0),
    ("flush timeout", |_, stats| stats.flush_timeouts > 0),
    ("bus error", |_, stats| stats.bus_errors > 0),
    ("throttle timeout", |_, stats| stats.throttle_timeouts > 0),
    ("perf's throttle", |_, stats| stats.perf_throttles > 0),
];

/// Returns the seed of the first schedule. A run of a chosen length starts somewhere new each time.
fn first_seed() -> u64 {
    let is_long = from_environment::<u32>("SLUICE_SCHEDULES").is_some();
    from_environment("SLUICE_SEED").unwrap_or(if is_long { fastrand::u64(..1 << 48) } else { 0 })
}

/// Plays one test's share of the schedules. Each has a seed of its own, so it can be played alone.
fn simulate(schedules: impl Strategy<Value = Schedule>, goals: &[Goal]) {
    let cases = from_environment("SLUICE_SCHEDULES")
        .unwrap_or(SCHEDULES)
        .div_ceil(TESTS);
    let (first, thread) = (first_seed(), std::thread::current());
    let test = thread.name().unwrap_or_default();
    if first != 0 {
        // Unlike `eprintln`, this shows when the test passes or never ends.
        _ = writeln!(std::io::stderr(), "{test}: SLUICE_SEED={first}");
    }
    let reached = vec![Cell::new(0); goals.len()];
    for seed in (first..).take(cases as usize) {
        let mut runner = TestRunner::new(Config {
            cases: 1,
            // proptest forks its generator at each choice, which ChaCha makes slower than playing.
            rng_algorithm: RngAlgorithm::XorShift,
            rng_seed: RngSeed::Fixed(seed),
            max_shrink_iters: 5_000,
            failure_persistence: None,
            ..Config::default()
        });
        let outcome = runner.run(&schedules, |schedule| {
            let machine = schedule.play();
            for (count, (_, goal)) in reached.iter().zip(goals) {
                count.set(count.get() + u32::from(goal(&machine, machine.stats())));
            }
            Ok(())
        });
        if let Err(TestError::Fail(reason, smallest)) = &outcome {
            let mut smallest = smallest.clone();
            println!("{smallest:?}");
            smallest.setup.narrate = true;
            _ = catch_unwind(|| smallest.play());
            panic!(
                "{reason}\nTo replay: tools/lab/enter env SLUICE_SEED={seed} SLUICE_SCHEDULES=1 \
                 cargo test -p sluice-host-tests --lib {test}"
            );
        }
        outcome.unwrap();
    }
    for (count, (name, _)) in reached.iter().zip(goals) {
        println!("{name}: {} of {cases} schedules", count.get());
        assert!(count.get() >= cases / 400, "too few reach: {name}");
    }
}
