// SPDX-License-Identifier: GPL-2.0

//! All that surrounds the driver: the ETR, the rings, the CPUs and the tasks.

use std::collections::VecDeque;

use super::{
    ledger::Ledger,
    packet,
    setup::Setup,
    task::{State, Task},
};
use crate::{
    aux_ring::Aux,
    hardware::{Hardware, Milestone, Owner},
    logic::{
        flow::Setting,
        port::Nanos,
        ring::whole_frames,
        stall::{Patience, Progress},
    },
    MICROSECOND,
};

/// How long a rendezvous must have lasted before a switch may go ahead without a CPU.
const ATTENDANCE_TIMEOUT: Nanos = 500 * MICROSECOND;

/// What a source sends on its way through the kernel after a sync, if it traces kernel code.
const KERNEL_PACKETS: usize = 8;

#[derive(Clone, Default)]
pub struct Core {
    pub current: Option<usize>,
    /// The ring of the event that is running here.
    pub link: Option<usize>,
    /// perf has the source enabled.
    pub enabled: bool,
    pub paused: bool,
    /// The source has traced user code since the last flush.
    pub has_traced: bool,
    /// When the stopped source sends the packet that is still in its FIFO.
    pub drains_at: Option<Nanos>,
    /// The source does not report that it is idle before this time.
    pub stalled_until: Nanos,
    /// Moves on with each branch of user code. A task that runs none spins in one place.
    pub address: usize,
    pub timer: Option<Nanos>,
    pub kick: Option<Nanos>,
    /// No interrupt is taken before this time.
    pub deaf_until: Nanos,
    /// It is in kernel code of its own until this time, with interrupts off.
    pub absent_until: Nanos,
    /// Since when it has been in the kernel, with interrupts off.
    pub entered: Option<Nanos>,
    pub in_interrupt: bool,
    /// The driver wants to see each task that arrives.
    pub holding: bool,
    /// It passes through the scheduler's exit before its next user instruction.
    pub arriving: bool,
    /// It is to switch tasks. With `true`, perf swaps their contexts if it can.
    pub preempt: Option<bool>,
}

impl Core {
    /// What came while interrupts were off is taken before the next user instruction.
    pub fn is_back(&self, now: Nanos) -> bool {
        let mut rung = [self.timer, self.kick].into_iter().flatten();
        now >= self.absent_until && rung.all(|due| due >= self.absent_until)
    }
}

/// The watermark interrupt, which goes to CPU 0.
#[derive(Default)]
pub struct Line {
    pub masked: bool,
    pub stuck_until: Nanos,
    pub lost_until: Nanos,
    pub taken_in_capture: usize,
    pub was_faulty: bool,
    pub was_relied_on: bool,
}

pub struct World {
    pub setup: Setup,
    pub hardware: Hardware,
    pub line: Line,
    pub rings: Vec<Aux>,
    pub progress: Vec<Progress>,
    pub patience: Patience,
    pub cores: Vec<Core>,
    pub tasks: Vec<Task>,
    pub ledger: Ledger,
    /// The writes to sysfs that CPU 0 has yet to make.
    pub writes: VecDeque<(Setting, u32)>,

    pub lock_owner: Option<usize>,
    pub posted: u32,
    pub has_lookout: bool,
    pub wakeups: u32,

    /// The throttle has timed out, and the reader has freed nothing since.
    pub given_up: bool,
    /// Nothing has happened yet that the design accepts as a reason to lose user code.
    pub promised: bool,
    pub kernel_bytes: usize,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        let ring = |index| {
            let (read, unread) = setup.backlog.get(index).copied().unwrap_or_default();
            Aux::new(setup.ring(), read, unread)
        };
        let faults = setup.faults.parse().unwrap();
        Self {
            hardware: Hardware::new(setup.kind, setup.buffer_size, &faults),
            line: Line::default(),
            rings: (0..setup.rings()).map(ring).collect(),
            progress: vec![Progress::default(); setup.rings()],
            patience: Patience::default(),
            cores: vec![Core::default(); setup.cpus],
            tasks: vec![Task::default(); setup.tasks],
            ledger: Ledger::new(setup.cpus),
            writes: VecDeque::new(),
            lock_owner: None,
            posted: 0,
            has_lookout: false,
            wakeups: 0,
            given_up: false,
            promised: setup.promises_completeness(),
            kernel_bytes: 0,
            setup,
        }
    }

    pub fn now(&self) -> Nanos {
        self.hardware.now()
    }

    pub fn narrate(&self, what: std::fmt::Arguments<'_>) {
        if self.setup.narrate {
            println!("{:>12} ns: {what}", self.now());
        }
    }

    pub fn ring(&mut self, cpu: usize) -> Option<&mut Aux> {
        Some(&mut self.rings[self.cores[cpu].link?])
    }

    pub fn task(&mut self, cpu: usize) -> &mut Task {
        &mut self.tasks[self.cores[cpu].current.expect("an idle CPU")]
    }

    pub fn is_line_raised(&self) -> bool {
        let level = self.hardware.full() || self.now() < self.line.stuck_until;
        self.setup.has_interrupt && level && !self.line.masked && self.now() >= self.line.lost_until
    }

    /// Has the source of `cpu` trace `packets` of user or kernel code, if perf has it enabled.
    pub fn execute(&mut self, cpu: usize, packets: usize, kernel: bool) {
        self.cores[cpu].address += if kernel { 0 } else { packets };
        let core = &self.cores[cpu];
        assert!(
            kernel || !core.paused,
            "user code ran with its source paused"
        );
        if core.enabled && !core.paused && (!kernel || self.setup.traces_kernel) {
            self.cores[cpu].has_traced |= !kernel && packets > 0;
            self.send(cpu, packets, kernel);
        }
    }

    /// What the ETR does not take at once is lost, as when a source overflows.
    fn send(&mut self, cpu: usize, packets: usize, kernel: bool) {
        let bytes = self.ledger.send(cpu, packets, kernel);
        self.hardware.feed(packet::trace_id(cpu), &bytes);
    }

    pub fn stop_source(&mut self, cpu: usize) {
        if std::mem::take(&mut self.cores[cpu].has_traced) && self.setup.source_drain > 0 {
            self.cores[cpu].drains_at = Some(self.now() + self.setup.source_drain);
        }
    }

    /// Has the source of `cpu` send its last packet, if that is due by `time`.
    pub fn drain_source(&mut self, cpu: usize, time: Nanos) {
        if self.cores[cpu]
            .drains_at
            .take_if(|at| *at <= time)
            .is_some()
        {
            self.send(cpu, 1, false);
        }
    }

    pub fn start_source(&mut self, cpu: usize) {
        self.drain_source(cpu, Nanos::MAX);
        self.cores[cpu].paused = false;
        self.hardware.feed(packet::trace_id(cpu), &[packet::SYNC]);
        self.execute(cpu, KERNEL_PACKETS, true);
    }

    pub fn is_reader_awake(&self) -> bool {
        self.rings.iter().any(|ring| ring.woken)
    }

    /// Has the reader take up to `len` bytes from `ring`, after which it enables its events.
    pub fn read(&mut self, ring: usize, len: usize) {
        if self.rings[ring].read(len) > 0 {
            self.given_up = false;
            for task in &mut self.tasks {
                task.disabled_rings.retain(|&disabled| disabled != ring);
            }
        }
    }

    /// Stock perf reads every ring, whichever woke it.
    pub fn read_all(&mut self) {
        (0..self.rings.len()).for_each(|ring| self.read(ring, usize::MAX));
    }

    /// Ends the nap of each task that would wake by `time`.
    pub fn wake_tasks(&mut self, time: Nanos) {
        for task in &mut self.tasks {
            if matches!(task.state, State::Napping(until) if until <= time) {
                task.state = State::Runnable;
            }
        }
    }

    fn lock_holder(&self) -> &Core {
        &self.cores[self.lock_owner.expect("the ETR was used without the lock")]
    }
}

impl Owner for World {
    fn hardware(&mut self) -> &mut Hardware {
        &mut self.hardware
    }

    fn observe(&mut self, milestone: Milestone) {
        match milestone {
            Milestone::Started => {
                self.ledger.capture_started();
                self.line.taken_in_capture = 0;
            }
            Milestone::Halted => {
                self.ledger.capture_stopped();
                // The flush has emptied the sources that are running.
                (self.cores.iter_mut()).for_each(|core| core.has_traced = false);
                let waited = self.now()
                    - self
                        .cores
                        .iter()
                        .filter_map(|core| core.entered)
                        .min()
                        .unwrap();
                let unpaused = (self.cores.iter().enumerate()).any(|(cpu, core)| {
                    Some(cpu) != self.lock_owner && core.link.is_some() && !core.paused
                });
                // A task that cannot be held may be running beside a source that has to deliver.
                let escapes = self.tasks.iter().any(|task| task.traits.real_time);
                if unpaused && (self.setup.traces_kernel || escapes || waited >= ATTENDANCE_TIMEOUT)
                {
                    self.ledger.cast_doubt();
                }
                // A forced switch cannot wait for the last packet of a source that stops during it.
                let stopping = (self.cores.iter()).any(|core| core.link.is_some() && !core.enabled);
                self.promised &= !(stopping && waited >= ATTENDANCE_TIMEOUT);
            }
            Milestone::Faulted => self.ledger.cast_doubt(),
            Milestone::Retired(len) => {
                let ring = &self.rings[self.lock_holder().link.expect("no ring to deliver to")];
                let room = if ring.unmapped {
                    0
                } else if self.setup.ring().overwrite {
                    self.setup.ring_size / 2
                } else {
                    whole_frames(ring.free() - 1)
                };
                self.ledger.capture_retired(len, room);
            }
        }
    }
}
