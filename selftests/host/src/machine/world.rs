// SPDX-License-Identifier: GPL-2.0

//! All that surrounds the driver: the sinks, the rings, the CPUs and the tasks.

use std::collections::VecDeque;

use super::{
    device::Devices, duty::Duty, frames, ledger::Ledger, packet, records::InFlight, setup::Setup,
    shared::Rank, task::Task,
};
use crate::{
    aux_ring::Aux,
    cost,
    data_ring::DataRing,
    logic::{primitives::Advice, ring::Ring, settings::Setting, time::Nanos},
};

/// What a source sends on its way through the kernel after a sync, if it traces kernel code.
const KERNEL_PACKETS: usize = 8;

#[derive(Clone, Default)]
pub struct Core {
    pub current: Option<usize>,
    /// The ring of the event that is running here.
    pub event: Option<usize>,
    /// A CPU-wide event runs here even without a task.
    pub traces_idle: bool,
    /// perf has the source enabled.
    pub enabled: bool,
    pub paused: bool,
    /// The CPU has taken no lock since the pause, so no other can know of that.
    pub is_pause_untold: bool,
    /// The same for a source that was slow to stop.
    pub is_stall_untold: bool,
    /// perf is about to stop the event, after a TRUNCATED record.
    pub truncated: bool,
    /// perf is stopping the event, and the task will run on.
    pub is_breaking_off: bool,
    /// perf keeps the event stopped until this time, or until the next task.
    pub throttled_until: Nanos,
    /// It is to be powered down and up again.
    pub powers_down: bool,
    pub aborts_power_down: bool,
    /// It is doing so, and its source feeds no ETR meanwhile.
    pub is_down: bool,
    /// The source has traced user code since the last flush.
    pub has_traced: bool,
    /// When the stopped source sends the packet that is still in its FIFO.
    pub drains_at: Option<Nanos>,
    /// The source does not report that it is idle before this time.
    pub stalled_until: Nanos,
    pub timer: Option<Nanos>,
    pub ipi: Option<Nanos>,
    /// No interrupt is taken before this time.
    pub deaf_until: Nanos,
    /// It is in kernel code of its own until this time, with interrupts off.
    pub absent_until: Nanos,
    /// It spins at one kernel instruction until this time, with interrupts on.
    pub spins_until: Nanos,
    /// How often it has entered the kernel.
    pub entries: usize,
    /// Since when it has been in the kernel, with interrupts off.
    pub entered: Option<Nanos>,
    pub duty: Option<Duty>,
    /// perf is calling the driver, and may hold the scheduler's locks.
    pub in_perf: bool,
    pub innermost_lock: Option<Rank>,
    /// The bytes that it has copied since it entered.
    pub copied: usize,
    /// The time that its accesses have taken, and that has yet to pass.
    pub owed: Nanos,
    /// The trace that its task has had time for and not sent yet, in thousandths of a byte.
    pub credit: u64,
    /// How many more of its ticks a hypervisor preempts.
    pub slow_ticks: u32,
    /// The driver wants to see each task that arrives.
    pub hooked: bool,
    /// It passes through the scheduler's exit before its next user instruction.
    pub arriving: bool,
    /// The current task passes through the scheduler, at the latest when its works are done.
    pub reschedules: bool,
    /// It is to switch tasks. With `true`, perf swaps their contexts if it can.
    pub preempt: Option<bool>,
}

impl Core {
    pub fn is_tracing(&self) -> bool {
        self.enabled && !self.paused
    }

    /// What came while interrupts were off is taken before the next user instruction.
    pub fn is_back(&self, now: Nanos) -> bool {
        let mut rung = [self.timer, self.ipi].into_iter().flatten();
        now >= self.absent_until.max(self.spins_until) && rung.all(|due| due >= self.absent_until)
    }
}

/// A sink's interrupt.
#[derive(Clone, Default)]
pub struct SinkState {
    /// Where its interrupt goes.
    pub cpu: usize,
    pub masked: bool,
    pub interrupts_in_chunk: usize,
}

/// The faults of the sinks' interrupt lines.
#[derive(Default)]
pub struct Lines {
    pub stuck_until: Nanos,
    pub lost_until: Nanos,
    pub were_forced_off: bool,
    pub were_relied_on: bool,
}

pub struct World {
    pub setup: Setup,
    now: Nanos,
    pub devices: Devices,
    /// Memory does not take the sinks' writes before this time.
    pub wedged_until: Nanos,
    pub sinks: Vec<SinkState>,
    pub lines: Lines,
    pub rings: Vec<Aux>,
    pub data_rings: Vec<DataRing>,
    /// An ETF keeps all trace from the ETR.
    pub is_diverted: bool,
    /// The events that TRUNCATED has disabled, by task and ring.
    pub disabled: Vec<(Option<usize>, usize)>,
    /// By rank.
    pub lock_owners: [Option<usize>; 1],
    /// The record of an ETR that has been stopped since its lock was taken.
    pub halted: Option<InFlight>,
    /// Other sources were enabled when it was last stopped.
    pub had_company: bool,
    pub in_flight: Option<InFlight>,
    pub longest_copy: usize,
    pub log: Vec<Advice>,
    pub cores: Vec<Core>,
    pub tasks: Vec<Task>,
    pub ledgers: Vec<Ledger>,
    /// The packets on their way to a sink.
    packets: Vec<u8>,
    /// The writes to sysfs that CPU 0 has yet to make.
    pub writes: VecDeque<(Setting, u32)>,

    pub no_task_work_until: Nanos,
    pub pool_empty_until: Nanos,
    /// How often tasks have gone to sleep.
    pub sleeps: u64,
    /// The CPU and the expiry of the watcher's timer.
    pub watcher_timer: Option<(usize, Nanos)>,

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
            let size = setup.ring_size << usize::from(index == 0 && setup.doubles_first_ring);
            Aux::new(
                Ring {
                    size,
                    ..setup.ring()
                },
                read,
                unread,
            )
        };
        let sink = |cpu| SinkState {
            cpu,
            ..SinkState::default()
        };
        let ledgers = if setup.board.is_per_cpu() {
            (0..setup.rings()).map(|_| Ledger::raw()).collect()
        } else {
            vec![Ledger::formatted(setup.cpus)]
        };
        Self {
            now: 0,
            devices: Devices::new(&setup),
            wedged_until: 0,
            sinks: (0..setup.sinks()).map(sink).collect(),
            lines: Lines::default(),
            rings: (0..setup.rings()).map(ring).collect(),
            data_rings: (0..setup.rings())
                .map(|_| DataRing::new(setup.data_size))
                .collect(),
            is_diverted: false,
            disabled: Vec::new(),
            lock_owners: [None],
            halted: None,
            had_company: false,
            in_flight: None,
            longest_copy: 0,
            log: Vec::new(),
            cores: vec![Core::default(); setup.cpus],
            tasks: vec![Task::default(); setup.tasks],
            ledgers,
            packets: Vec::new(),
            writes: VecDeque::new(),
            no_task_work_until: 0,
            pool_empty_until: 0,
            sleeps: 0,
            watcher_timer: None,
            given_up: false,
            promised: setup.promises_completeness(),
            kernel_bytes: 0,
            setup,
        }
    }

    pub fn now(&self) -> Nanos {
        self.now
    }

    pub fn pass(&mut self, time: Nanos) {
        self.now += time;
        self.devices.pass(time);
        (0..self.cores.len()).for_each(|cpu| self.drain_source(cpu, self.now));
    }

    pub fn charge(&mut self, cpu: usize, time: Nanos) {
        self.cores[cpu].owed += self.setup.scale(time);
    }

    pub fn narrate(&self, what: std::fmt::Arguments<'_>) {
        if self.setup.narrate {
            println!("{:>12} ns: {what}", self.now());
        }
    }

    pub fn ring(&mut self, cpu: usize) -> Option<&mut Aux> {
        Some(&mut self.rings[self.cores[cpu].event?])
    }

    pub fn task(&mut self, cpu: usize) -> &mut Task {
        &mut self.tasks[self.cores[cpu].current.expect("an idle CPU")]
    }

    pub fn sink(&mut self, cpu: usize) -> &mut SinkState {
        &mut self.sinks[self.setup.sink_of(cpu)]
    }

    /// Returns the CPUs whose sources perf has enabled towards `sink`.
    pub fn sources(&self, sink: usize) -> impl Iterator<Item = usize> + '_ {
        let feeds = move |&cpu: &usize| self.setup.sink_of(cpu) == sink && self.cores[cpu].enabled;
        (0..self.cores.len()).filter(feeds)
    }

    /// Returns the ledger that the trace of `cpu` goes to.
    pub fn ledger(&mut self, cpu: usize) -> &mut Ledger {
        if self.setup.board.is_per_cpu() {
            &mut self.ledgers[self.cores[cpu].event.expect("no ring to trace to")]
        } else {
            &mut self.ledgers[0]
        }
    }

    pub fn lost_user_packets(&self) -> usize {
        (self.ledgers.iter().map(|ledger| ledger.lost_user_packets)).sum()
    }

    /// Returns the most that a record could now take in the ring of `cpu`.
    pub fn room(&self, cpu: usize) -> usize {
        let ring = &self.rings[self.cores[cpu].event.expect("no ring to deliver to")];
        if ring.unmapped {
            0
        } else if self.setup.ring().overwrite {
            self.setup.ring_size / 2
        } else {
            ring.free() - 1
        }
    }

    pub fn chunk_started(&mut self, cpu: usize) {
        self.ledger(cpu).capture_started();
        self.sink(cpu).interrupts_in_chunk = 0;
    }

    pub fn is_line_raised(&self, cpu: usize) -> bool {
        let sink = self.setup.sink_of(cpu);
        let is_open = self.setup.board.has_interrupt() && !self.sinks[sink].masked;
        is_open
            && self.sinks[sink].cpu == cpu
            && self.now >= self.lines.lost_until
            && (self.now < self.lines.stuck_until || self.devices.is_interrupting(sink))
    }

    /// Has the source of `cpu` trace `packets` of user or kernel code, if perf has it enabled.
    pub fn execute(&mut self, cpu: usize, packets: usize, kernel: bool) {
        let core = &self.cores[cpu];
        assert!(
            kernel || !core.paused,
            "user code ran with its source paused"
        );
        if let Some(ring) = core
            .event
            .filter(|_| !kernel && self.setup.ring().is_lossless())
        {
            let is_in_order = !self.promised || !self.data_rings[ring].is_low();
            assert!(is_in_order, "user code ran with its data ring low");
        }
        if core.is_tracing() && (!kernel || self.setup.traces_kernel) {
            self.cores[cpu].has_traced |= !kernel && packets > 0;
            self.send(cpu, packets, kernel);
        }
    }

    fn send(&mut self, cpu: usize, count: usize, kernel: bool) {
        let mut packets = std::mem::take(&mut self.packets);
        packet::encode(self.ledger(cpu).send(cpu, count, kernel), &mut packets);
        self.feed(cpu, &packets);
        self.packets = packets;
    }

    /// What the sink does not take at once is lost, as when a source overflows.
    fn feed(&mut self, cpu: usize, bytes: &[u8]) {
        match &mut self.devices {
            Devices::Etr(_) if self.is_diverted => {}
            Devices::Etr(etr) => _ = etr.feed(frames::trace_id(cpu), bytes),
            Devices::Trbes(_) => self.feed_trbe(cpu, bytes),
        }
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
        self.feed(cpu, &[packet::SYNC]);
        self.execute(cpu, KERNEL_PACKETS, true);
    }

    pub fn is_reader_awake(&self) -> bool {
        self.rings.iter().any(|ring| ring.woken) || self.data_rings.iter().any(|ring| ring.woken)
    }

    /// Has the reader take the records of `ring` and up to `len` bytes of its trace, after which it
    /// enables its events.
    pub fn read(&mut self, ring: usize, len: usize) {
        self.given_up &= !(len > 0 && self.data_rings[ring].read());
        if self.rings[ring].read(len) > 0 {
            self.given_up = false;
            self.disabled.retain(|&(_, disabled)| disabled != ring);
        }
    }

    /// Stock perf reads every ring, whichever woke it.
    pub fn read_all(&mut self) {
        (0..self.rings.len()).for_each(|ring| self.read(ring, usize::MAX));
    }

    pub fn send_ipi(&mut self, cpu: usize, now: Nanos) {
        let arrival = now + self.setup.latency + self.setup.scale(cost::IPI);
        self.cores[cpu].ipi.get_or_insert(arrival);
    }

    pub fn unlock(&mut self, rank: Rank) {
        self.lock_owners[rank as usize] = None;
        if rank == Rank::Etr && self.halted.is_some() {
            self.in_flight = self.halted.take();
        }
    }
}
