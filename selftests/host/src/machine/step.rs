// SPDX-License-Identifier: GPL-2.0

//! What the outside world does to a machine.

use super::{device::Devices, packet, task::State, Machine};
use crate::logic::{budget, settings::Setting, time::Nanos};

/// Numbers of tasks, CPUs and rings wrap around, so that any step fits any machine.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Wakes a task on a CPU, or moves it there, with this many more bytes of trace to send.
    Run {
        task: usize,
        cpu: usize,
        bytes: usize,
    },
    /// A task blocks in a system call.
    Block { task: usize },
    /// A task gets SIGKILL. It comes back as a new one if it is run once it has gone.
    Kill { task: usize },
    /// A throttled task gets a signal on which the kernel acts, and is then free to run on.
    Signal { task: usize },
    /// A CPU goes to its next task. With `swap`, perf keeps the event running if it can.
    Preempt { cpu: usize, swap: bool },
    /// A CPU's stream is polled for no reason.
    Ipi { cpu: usize },
    /// A CPU runs kernel code.
    Kernel { cpu: usize, bytes: usize },
    /// A CPU stays at one kernel instruction for a while, and takes interrupts.
    Spin { cpu: usize, time: Nanos },
    /// A CPU is powered down for a moment.
    PowerDown { cpu: usize },
    /// The same, but an idle CPU calls it off once the driver has been told.
    AbortPowerDown { cpu: usize },
    /// The reader frees bytes of one ring, woken or not.
    Read { ring: usize, bytes: usize },
    /// The reader empties the rings if it has been woken.
    Drain,
    /// A write to sysfs.
    Set(Setting, u32),
    /// A task gets a real-time priority.
    Promote { task: usize },
    /// A CPU spends a while in the kernel with interrupts off.
    Absent { cpu: usize, time: Nanos },
    /// A CPU takes no interrupt for a while, and runs user code all the same.
    Late { cpu: usize, time: Nanos },
    /// A hypervisor preempts each of a CPU's next four ticks.
    Overload { cpu: usize },
    /// For a while, tasks that are blocked in the kernel have used up the pool of task works.
    EmptyPool(Nanos),
    /// For a while, there is no memory for a task work.
    NoTaskWork(Nanos),
    /// Someone takes an ETF for a sink or lets it go, if no path runs through it.
    Divert(bool),
    /// The watermark interrupt is high for a while.
    StickLine(Nanos),
    /// The watermark interrupt is low for a while.
    LoseLine(Nanos),
    /// For a while, the ETR does not become ready, or the writes of a TRBE abort.
    Wedge(Nanos),
    /// A CPU's source does not become idle for a while.
    Stall { cpu: usize, time: Nanos },
    /// perf stops a CPU's event for a while, since another of its group interrupts too often.
    PerfThrottle { cpu: usize, time: Nanos },
    /// The reader unmaps a ring.
    Unmap { ring: usize },
}

const NEVER: u32 = 10_000_000;

/// Keeps the timer from ticking by itself, which it would do without end. The test must then see to
/// it that the sink is looked at in time.
pub const NO_TICKS: (Step, Nanos) = (Step::Set(Setting::DrainPeriodUs, NEVER), 0);

pub fn run(task: usize, cpu: usize, bytes: usize) -> Step {
    Step::Run { task, cpu, bytes }
}

impl Machine {
    /// Applies each step, and runs for the time after it. The moves come in one fixed order.
    pub fn play(&mut self, steps: &[(Step, Nanos)]) {
        let order = &mut fastrand::Rng::with_seed(0);
        for &(step, time) in steps {
            self.apply(step);
            self.run(time, order);
        }
    }

    /// Makes `step` happen. No CPU runs and no time passes.
    pub fn apply(&mut self, step: Step) {
        let mut world = self.world();
        world.narrate(format_args!("{step:?}"));
        let (now, cpus) = (world.now(), world.cores.len());
        let (tasks, rings) = (world.tasks.len(), world.rings.len());
        match step {
            Step::Run { task, cpu, bytes } => {
                let task = &mut world.tasks[task % tasks];
                task.cpu = cpu % cpus;
                task.work += bytes / packet::SIZE;
                if task.state == State::Blocked {
                    task.traits.killed &= task.on_cpu || task.has_task_work;
                    task.state = State::Runnable;
                }
            }
            Step::Block { task } => {
                let task = &mut world.tasks[task % tasks];
                if !task.is_waiting && !task.traits.killed {
                    task.state = State::Blocked;
                }
            }
            Step::Kill { task } => {
                let task = &mut world.tasks[task % tasks];
                (task.traits.killed, task.work) = (true, 0);
                if task.state != State::Blocked || task.has_task_work {
                    task.state = State::Runnable;
                }
            }
            Step::Signal { task } => {
                let task = &mut world.tasks[task % tasks];
                task.traits.is_signalled |= task.has_task_work;
                if matches!(task.state, State::Sleeping { .. }) {
                    task.state = State::Runnable;
                }
            }
            Step::EmptyPool(time) => world.pool_empty_until = now + time,
            Step::Divert(is_diverted) => {
                let is_unused = world.cores.iter().all(|core| core.event.is_none());
                if is_unused && !world.setup.board.is_per_cpu() {
                    (world.is_diverted, world.promised) = (is_diverted, false);
                }
            }
            Step::Preempt { cpu, swap } => {
                let core = &mut world.cores[cpu % cpus];
                core.preempt = core.current.map(|_| swap);
            }
            Step::Ipi { cpu } => world.cores[cpu % cpus].ipi = Some(now),
            Step::Kernel { cpu, bytes } => {
                world.execute(cpu % cpus, bytes / packet::SIZE, true);
                world.kernel_bytes += bytes * usize::from(world.setup.traces_kernel);
                // Half of the reserve. The other half is for latency.
                world.promised &= world.kernel_bytes <= budget::quantum(&world.setup.ring()) / 2;
            }
            Step::Spin { cpu, time } => world.cores[cpu % cpus].spins_until = now + time,
            Step::PowerDown { cpu } => world.cores[cpu % cpus].powers_down = true,
            Step::AbortPowerDown { cpu } => {
                let core = &mut world.cores[cpu % cpus];
                (core.powers_down, core.aborts_power_down) = (true, true);
            }
            Step::Read { ring, bytes } => world.read(ring % rings, bytes),
            Step::Drain if world.is_reader_awake() => world.read_all(),
            Step::Drain => {}
            Step::Set(setting, value) => {
                world.promised &= match setting {
                    Setting::Throttle => value == 1,
                    Setting::ThrottleTimeoutMs | Setting::ForceTimer => true,
                    Setting::MaxRateMbps => u64::from(value) >= world.setup.rate,
                    Setting::DrainPeriodUs => {
                        matches!(value, 0 | NEVER) || world.setup.board.has_watermark()
                    }
                };
                world.writes.push_back((setting, value));
            }
            Step::Promote { task } => {
                world.tasks[task % tasks].traits.real_time = true;
                world.promised = false;
            }
            Step::Absent { cpu, time } => world.cores[cpu % cpus].absent_until = now + time,
            Step::Late { cpu, time } => {
                world.cores[cpu % cpus].deaf_until = now + time;
                world.promised = false;
            }
            Step::Overload { cpu } => {
                world.cores[cpu % cpus].slow_ticks = 4;
                world.promised &= world.setup.ring().is_lossless();
            }
            Step::NoTaskWork(time) => {
                world.no_task_work_until = now + time;
                world.promised = false;
            }
            Step::StickLine(time) => world.lines.stuck_until = now + time,
            Step::LoseLine(time) => {
                world.lines.lost_until = now + time;
                world.promised &= !world.setup.board.has_watermark();
            }
            Step::Wedge(time) => {
                world.wedged_until = now + time;
                if let Devices::Etr(etr) = &mut world.devices {
                    etr.wedged_until = now + time;
                }
                world.promised = false;
            }
            Step::Stall { cpu, time } => world.cores[cpu % cpus].stalled_until = now + time,
            Step::PerfThrottle { cpu, time } => {
                let core = &mut world.cores[cpu % cpus];
                if core.event.is_some() {
                    core.throttled_until = now + time;
                    world.promised = false;
                }
            }
            Step::Unmap { ring } => {
                world.rings[ring % rings].unmapped = true;
                while let Some(task) = world.first_sleeper(ring % rings) {
                    world.tasks[task].state = State::Runnable;
                }
                world.promised = false;
            }
        }
        // Timer mode and a period of the user's leave nothing to guard the ring.
        world.lines.were_forced_off |= matches!(step, Step::Set(Setting::ForceTimer, 1));
        world.lines.were_relied_on |= matches!(step, Step::Set(Setting::DrainPeriodUs, 1..));
        world.promised &= !(world.lines.were_forced_off && world.lines.were_relied_on);
        drop(world);
        self.check();
    }
}
