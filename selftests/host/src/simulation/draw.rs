// SPDX-License-Identifier: GPL-2.0

//! How boards, recordings and schedules are drawn.

use coresight_model::tmc::Kind;
use proptest::{collection::vec, prelude::*, sample::select};

use super::{Schedule, Then};
use crate::{
    cost::BUS_RATE,
    logic::{
        budget,
        ring::whole_frames,
        settings::{Setting, DEFAULT_MAX_RATE},
        time::Nanos,
    },
    machine::{run, Board, Ending, Mode, Setup, Step},
    KIB, MIB, MICROSECOND, MILLISECOND,
};

const MOST_CPUS: usize = 16;
const MOST_TASKS: usize = MOST_CPUS + 1;

/// Most machines have no more CPUs than this, since their schedules are quicker and reach further.
pub const FEW_CPUS: usize = 4;

/// perf's default for root.
pub const LARGE_RING: usize = 4 * MIB;

pub fn etr() -> impl Strategy<Value = Board> {
    let kind = select(&[Kind::Etr400, Kind::Etr600]);
    let buffer_size = select(&[64 * KIB, 2 * MIB]);
    (kind, buffer_size, any::<bool>()).prop_map(|(kind, buffer_size, has_interrupt)| Board::Etr {
        kind,
        buffer_size,
        has_interrupt,
    })
}

pub fn trbe() -> impl Strategy<Value = Board> {
    any::<bool>().prop_map(|errata| Board::Trbe { errata })
}

/// A slower machine has a slower trace bus.
fn peak_rate(slowness: u64) -> u64 {
    let fastest = u64::from(DEFAULT_MAX_RATE);
    fastest - (fastest - BUS_RATE) * slowness / 100
}

prop_compose! {
    fn machine(board: impl Strategy<Value = Board>, faults: &'static [&str])(
        board in board,
        faults in select(faults),
        (cpus, tasks) in prop_oneof![
            7 => (1..=FEW_CPUS, 1..=FEW_CPUS + 1),
            1 => (FEW_CPUS + 1..=MOST_CPUS).prop_flat_map(|cpus| (Just(cpus), cpus..=cpus + 1)),
        ],
        slowness in prop_oneof![2 => Just(0), 1 => 1..100u64, 1 => Just(100)],
        latency in 0..=300u64,
        source_drain in select(&[0, 200, 3 * MICROSECOND]),
        quietness in select(&[1, 1, 10]),
        restless: bool,
    ) -> Setup {
        let (max_rate, rate) = (peak_rate(slowness), peak_rate(slowness) / quietness);
        let setup = Setup { board, faults, cpus, tasks, ..Setup::default() };
        Setup { latency, slowness, source_drain, max_rate, rate, restless, ..setup }
    }
}

prop_compose! {
    /// Sizes within a ring are drawn in 4096ths of it.
    pub fn setup(board: impl Strategy<Value = Board>, faults: &'static [&str])(
        machine in machine(board, faults),
        mode in select(&[Mode::Tasks, Mode::Tasks, Mode::PerThread, Mode::CpuWide, Mode::Snapshot]),
        ring_size in prop_oneof![6 => Just(64 * KIB), 3 => Just(128 * KIB), 1 => Just(LARGE_RING)],
        watermark in prop_oneof![2 => Just(0), 2 => 1..4096usize, 1 => 4090..4100usize],
        traces_kernel in prop::bool::weighted(0.3),
        no_throttle in prop::bool::weighted(0.03),
        data_size in prop_oneof![3 => Just(0), 1 => select(&[KIB, 2 * KIB])],
        backlog in vec((0..8192usize, prop_oneof![0..4096usize, 2000..2600usize]), MOST_TASKS),
        used_rings in prop_oneof![5 => 0..=FEW_CPUS, 1 => Just(MOST_TASKS)],
        prompt_reader in prop::bool::weighted(0.2),
    ) -> Setup {
        let bytes = |parts| whole_frames(ring_size / 4096 * parts);
        let backlog = backlog[..used_rings].iter();
        let backlog = backlog.map(|&(read, unread)| (bytes(read), bytes(unread))).collect();
        let aux_watermark = ring_size / 4096 * watermark;
        let mut machine = machine;
        if let (Board::Etr { buffer_size, .. }, LARGE_RING) = (&mut machine.board, ring_size) {
            // The driver's own size. The smaller one would not hold a quantum.
            *buffer_size = 2 * MIB;
        }
        let machine = Setup { no_throttle, data_size, ..machine };
        Setup { mode, ring_size, aux_watermark, traces_kernel, backlog, prompt_reader, ..machine }
    }
}

/// CPU-wide recordings that the design promises to be complete, which `setup` seldom draws.
pub fn cpu_wide(board: impl Strategy<Value = Board>) -> impl Strategy<Value = Setup> {
    setup(board, &[""]).prop_map(|setup| Setup {
        mode: Mode::CpuWide,
        ring_size: setup.ring_size.max(setup.least_unthrottled_ring()),
        aux_watermark: setup.aux_watermark / 2,
        backlog: Vec::new(),
        prompt_reader: true,
        ..setup
    })
}

/// Steps that the design promises to take without a loss.
pub fn ordinary_step() -> impl Strategy<Value = Step> {
    let (task, cpu) = (|| 0..MOST_TASKS, || 0..MOST_CPUS);
    let set = |setting, values: &'static [u32]| {
        select(values).prop_map(move |value| Step::Set(setting, value))
    };
    prop_oneof![
        16 => (task(), cpu(), prop_oneof![0..KIB, 0..48 * KIB])
            .prop_map(|(task, cpu, bytes)| Step::Run { task, cpu, bytes }),
        6 => task().prop_map(|task| Step::Block { task }),
        4 => prop_oneof![
            2 => task().prop_map(|task| Step::Kill { task }),
            2 => task().prop_map(|task| Step::Signal { task }),
            1 => (0..200 * MICROSECOND).prop_map(Step::EmptyPool),
        ],
        6 => (cpu(), any::<bool>()).prop_map(|(cpu, swap)| Step::Preempt { cpu, swap }),
        2 => cpu().prop_map(|cpu| Step::Ipi { cpu }),
        1 => prop_oneof![
            2 => cpu().prop_map(|cpu| Step::PowerDown { cpu }),
            1 => cpu().prop_map(|cpu| Step::AbortPowerDown { cpu }),
            1 => (cpu(), 0..3 * MILLISECOND).prop_map(|(cpu, time)| Step::Spin { cpu, time }),
        ],
        2 => (cpu(), 0..KIB).prop_map(|(cpu, bytes)| Step::Kernel { cpu, bytes }),
        3 => (task(), 0..32 * KIB).prop_map(|(ring, bytes)| Step::Read { ring, bytes }),
        2 => Just(Step::Drain),
        2 => prop_oneof![
            2 => set(Setting::DrainPeriodUs, &[0, 0, 10, 1_000_000]),
            1 => time().prop_map(Step::StickLine),
            1 => set(Setting::ForceTimer, &[0, 1]),
        ],
    ]
}

/// Steps that may cost trace, which must then be flagged and counted.
fn harmful_step() -> impl Strategy<Value = Step> {
    let cpu = || 0..MOST_CPUS;
    prop_oneof![
        8 => (cpu(), time()).prop_map(|(cpu, time)| Step::Late { cpu, time }),
        4 => (cpu(), time()).prop_map(|(cpu, time)| Step::Absent { cpu, time }),
        4 => (cpu(), 0..80 * KIB).prop_map(|(cpu, bytes)| Step::Kernel { cpu, bytes }),
        4 => (0..2u32).prop_map(|on| Step::Set(Setting::Throttle, on)),
        3 => (1..4u32).prop_map(|ms| Step::Set(Setting::ThrottleTimeoutMs, ms)),
        2 => (0..MOST_TASKS).prop_map(|task| Step::Promote { task }),
        2 => time().prop_map(Step::Wedge),
        2 => time().prop_map(Step::LoseLine),
        2 => prop_oneof![time().prop_map(Step::NoTaskWork), any::<bool>().prop_map(Step::Divert)],
        1 => (cpu(), time()).prop_map(|(cpu, time)| Step::Stall { cpu, time }),
        2 => (cpu(), time()).prop_map(|(cpu, time)| Step::PerfThrottle { cpu, time }),
        1 => cpu().prop_map(|ring| Step::Unmap { ring }),
        1 => cpu().prop_map(|cpu| Step::Overload { cpu }),
    ]
}

pub fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![4 => ordinary_step(), 1 => harmful_step()]
}

/// Ordinary steps, and now and then a CPU with interrupts off.
pub fn step_or_absence() -> impl Strategy<Value = Step> {
    let absence = (0..MOST_CPUS, 0..3 * MILLISECOND);
    let absence = absence.prop_map(|(cpu, time)| Step::Absent { cpu, time });
    prop_oneof![8 => ordinary_step(), 1 => absence]
}

fn time() -> impl Strategy<Value = Nanos> {
    prop_oneof![0..20 * MICROSECOND, 0..MILLISECOND, 0..10 * MILLISECOND]
}

pub fn schedule(
    setup: impl Strategy<Value = Setup>,
    step: impl Strategy<Value = Step>,
) -> impl Strategy<Value = Schedule> {
    schedule_from(false, setup, step)
}

/// With `starts_busy` or many CPUs, the schedule begins with a busy task on each.
fn schedule_from(
    starts_busy: bool,
    setup: impl Strategy<Value = Setup>,
    step: impl Strategy<Value = Step>,
) -> impl Strategy<Value = Schedule> {
    let then = prop_oneof![
        400 => (0..30u8).prop_map(Then::Moves),
        400 => (0..15 * MICROSECOND).prop_map(Then::Wait),
        100 => (0..300 * MICROSECOND).prop_map(Then::Wait),
        20 => (0..3 * MILLISECOND).prop_map(Then::Wait),
        1 => Just(Then::Wait(120 * MILLISECOND)),
    ];
    let ending = select(&[Ending::Kill, Ending::Read, Ending::Abandon]);
    (setup, vec((step, then), 0..40), ending, any::<u64>()).prop_map(
        move |(setup, mut steps, ending, order)| {
            if starts_busy || setup.cpus > FEW_CPUS {
                let start = |cpu| (run(cpu, cpu, 24 * KIB), Then::Moves(8));
                steps.splice(0..0, (0..setup.cpus).map(start));
            }
            if setup.ring_size == LARGE_RING {
                // A TRBE has longer captures, and no other CPU helps to fill them.
                let scale = if setup.board.is_per_cpu() { 64 } else { 16 };
                steps.iter_mut().for_each(|step| enlarge(step, scale));
            }
            Schedule {
                setup,
                steps,
                ending,
                order,
            }
        },
    )
}

/// Multiplies the trace and the short waits of a step, so that they fill a large ring.
fn enlarge((step, then): &mut (Step, Then), scale: usize) {
    if let Step::Run { bytes, .. } | Step::Read { bytes, .. } | Step::Kernel { bytes, .. } = step {
        *bytes *= scale;
    }
    if let Then::Wait(time @ ..MILLISECOND) = then {
        *time *= scale as Nanos;
    }
}

/// Schedules at the edge of the ring budget, which the general ones seldom reach. They begin
/// with a busy task on each of several CPUs, and rings of which many have about three quanta free.
pub fn crowded(
    board: impl Strategy<Value = Board>,
    step: impl Strategy<Value = Step>,
) -> impl Strategy<Value = Schedule> {
    let spare = vec(prop_oneof![0..40 * KIB, 0..11 * KIB], MOST_CPUS);
    let setups = (setup(board, &[""]), spare).prop_map(|(mut setup, spare)| {
        if setup.ring_size != LARGE_RING {
            setup.ring_size = 64 * KIB;
        }
        let (cpus, quantum) = (setup.cpus.max(2), budget::quantum(&setup.ring()));
        let free = |spare| (21 * KIB + spare) * (quantum / (8 * KIB));
        let backlog = |&spare| (0, whole_frames(setup.ring_size - free(spare)));
        Setup {
            cpus,
            tasks: cpus + 1,
            mode: Mode::Tasks,
            rate: peak_rate(setup.slowness),
            backlog: spare.iter().map(backlog).collect(),
            prompt_reader: false,
            ..setup
        }
    });
    schedule_from(true, setups, step)
}
