// SPDX-License-Identifier: GPL-2.0

//! What the CPUs that feed an ETR share. Every method runs under its lock, and none waits for
//! another CPU.

use super::{
    copy::{self, Delivery},
    quiesce::{self, Member, Quiesce, Round, Slots},
    snapshot::Timeline,
};
use crate::logic::{
    budget::{self, Level},
    chunk::{Extent, Fill, Loss},
    context::{Caller, Context, Env},
    hw::{port::TmcPort, tmc::Tmc},
    irq::IrqState,
    output,
    primitives::Event,
    record::{Gap, Record},
    ring::FRAME,
    stats::Stat,
    time::Nanos,
    watcher::WatchedRing,
};

#[derive(Debug, Default)]
struct Chunk {
    started: Nanos,
    /// The length at which the hardware interrupts.
    watermark: Option<usize>,
    /// Its fill when some CPU last read that.
    last_fill: usize,
    /// Traced code may have run in it.
    is_kept: bool,
    /// A source did not stop, flush or start in time.
    has_stalled: bool,
    /// An ETF has kept the trace of a source.
    was_diverted: bool,
    /// A round for it has timed out, or a source has left a gap in it.
    must_end: bool,
    /// It follows a gap, and lasts until the reader has caught up or it is old. Switches would save
    /// nothing meanwhile, and each would stop every CPU.
    awaits_reader: bool,
    /// The CPU that is copying the previous chunk, if it may take interrupts before it has finished.
    copier: Option<usize>,
}

/// What a CPU does about a [`Level`] once it has dropped the lock.
#[derive(Default)]
pub(super) struct AfterUnlock {
    pub(super) send_sync: bool,
    pub(super) unmask_irq: bool,
    /// It counts on the interrupt, which must therefore come to it.
    pub(super) owns_irq: bool,
}

/// What a waiter does next.
pub(super) enum Step<B> {
    /// Spin until this time, or until the status changes.
    Wait(Nanos),
    /// The round has ended.
    Released,
    /// It has made the switch, and this is its record.
    Led(Delivery<B>),
}

/// When a CPU whose source has stopped can go.
pub(super) enum Leave<B> {
    Now,
    /// Others go on. The core closes the source's funnel port next, and a bridge before that may
    /// hold bytes until this flush.
    AfterFlush(u64),
    /// It is the last, and another that has left is still copying from the spare buffer. It opens
    /// no round meanwhile, so that a source that starts can take over.
    AfterCopy,
    /// The chunk needs its ring.
    AfterRound(Step<B>),
}

/// What such a CPU has waited for so far.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Done {
    Nothing,
    Flush,
    Round,
}

/// Returns how much of its ring's `room` this CPU offers to the others. Their trace would not decode
/// if its record were lost.
fn offered(cx: &Context<'_, impl Env>, room: usize) -> usize {
    match cx.watched.user_page().is_data_full() {
        true => 0,
        false => room,
    }
}

/// The state of one ETR.
pub(crate) struct State<P: TmcPort, S> {
    /// The hardware, with the buffer that it writes to.
    pub(crate) tmc: Tmc<P>,
    /// The other buffer, unless a [`Delivery`] has it.
    spare: Option<P::Buffer>,
    pub(super) quiesce: Quiesce<S>,
    chunk: Chunk,
    gap: Gap,
    /// The CPU whose ring took the last record.
    destination: usize,
    pub(super) timeline: Timeline,
    /// Whether the watermark reaches an interrupt during this session.
    has_irq: bool,
    pub(super) irq: IrqState,
    irq_owner: Option<usize>,
}

impl<P: TmcPort, S: Slots> State<P, S> {
    /// Creates the state of an idle ETR.
    pub(crate) fn new(tmc: Tmc<P>, spare: P::Buffer, slots: S) -> Self {
        Self {
            tmc,
            spare: Some(spare),
            quiesce: Quiesce::new(slots),
            chunk: Chunk::default(),
            gap: Gap::None,
            destination: 0,
            timeline: Timeline::default(),
            has_irq: false,
            irq: IrqState::default(),
            irq_owner: None,
        }
    }

    /// Forgets what belonged to the previous session.
    pub(crate) fn begin_session(&mut self, has_irq: bool) {
        (self.has_irq, self.gap, self.timeline) = (has_irq, Gap::None, Timeline::default());
    }

    /// Takes other buffers in exchange for its own, unless the ETR may still write to one.
    pub(crate) fn exchange_buffers(&mut self, [first, second]: &mut [P::Buffer; 2]) {
        if let Some(spare) = self
            .spare
            .as_mut()
            .filter(|_| self.tmc.port().exchange(first))
        {
            core::mem::swap(spare, second);
        }
    }

    pub(super) fn join(&mut self, cx: &Context<'_, impl Env>) -> (Level, AfterUnlock) {
        self.quiesce.join(cx.env.id());
        self.timeline.source_started();
        if self.quiesce.len() > 1 {
            return self.level(cx, 0);
        }
        let watermark = self.watermark(cx, 0);
        self.tmc.start(cx.env, watermark);
        self.note_start(cx, watermark, false);
        self.describe(cx, self.tmc.initial_fill(), 0)
    }

    /// Looks at the chunk, for a CPU that has yet to commit a record of `uncommitted` bytes.
    pub(super) fn level(
        &mut self,
        cx: &Context<'_, impl Env>,
        uncommitted: usize,
    ) -> (Level, AfterUnlock) {
        let fill = match self.quiesce.round {
            _ if self.chunk.awaits_reader => Fill::Unwatched,
            // Every CPU comes here for a round, and needs to know no more than that.
            Some(_) => Fill::Bytes(self.chunk.last_fill),
            None => self.tmc.fill(),
        };
        self.describe(cx, fill, uncommitted)
    }

    fn describe(
        &mut self,
        cx: &Context<'_, impl Env>,
        fill: Fill,
        uncommitted: usize,
    ) -> (Level, AfterUnlock) {
        let (cpu, room) = (cx.env.id(), output::room(cx).saturating_sub(uncommitted));
        self.chunk.last_fill = fill.pending(self.tmc.buffer_size());
        self.quiesce.mark_responsive(cpu);
        let (mut after, mut is_producing) = (AfterUnlock::default(), false);
        self.update_member(cx, |member| {
            member.room = offered(cx, room);
            after.send_sync = core::mem::take(&mut member.needs_sync);
            is_producing = member.is_producing;
        });

        let watermark = self.chunk.watermark;
        let must_switch = self.quiesce.round.is_some()
            || self.chunk.must_end
            || (self.chunk.awaits_reader
                && !self.rooms().any(|room| budget::is_low(&cx.ring, room)))
            || watermark.is_some_and(|at| self.chunk.last_fill >= at || cx.settings.forces_timer());
        after.unmask_irq =
            self.has_irq && cx.caller == Caller::Poll && !must_switch && self.irq.take_unmask();
        // An interrupt guards only the CPU that takes it: another may have interrupts off. An idle
        // CPU has no user code to guard, and leaves it to one that has.
        if cx.is_idle {
            self.irq_owner.take_if(|owner| *owner == cpu);
        } else if watermark.is_some() {
            after.owns_irq = *self.irq_owner.get_or_insert(cpu) == cpu;
        }
        let counts_on_irq = (cx.is_idle || after.owns_irq) && !self.irq.is_masked;

        let is_destination = self.destination == cpu || !self.quiesce.contains(self.destination);
        let level = Level {
            fill,
            started: self.chunk.started,
            capacity: self.tmc.buffer_size(),
            copier_room: self.copier_room(cx),
            room: self.usable_room(cx, room),
            wanted: self.wanted(cx, uncommitted, is_destination),
            has_watermark: watermark.is_some(),
            irq_at: watermark.filter(|_| counts_on_irq && !must_switch),
            must_switch,
            may_miss_switch: self.may_miss_switch(cx),
            is_blocked: self.quiesce.is_blocked(),
            polls_at_rest: is_destination,
            has_work: uncommitted > 0 || (self.has_irq && self.irq.can_unmask() && !must_switch),
            is_producing,
        };
        (level, after)
    }

    /// Nobody can switch while a copy has the spare buffer. If that CPU turns interrupts off, the
    /// others may have to leave the chunk to it, so tasks that can wait make no more than it takes.
    fn copier_room(&self, cx: &Context<'_, impl Env>) -> Option<usize> {
        let copier = self.chunk.copier.filter(|_| cx.can_throttle())?;
        Some(self.quiesce.get(copier)?.room)
    }

    /// A source that joins an open round has had no IPI, and the deadline may be at hand. So a task
    /// that can wait runs no user code until a poll has acknowledged the round.
    fn may_miss_switch(&self, cx: &Context<'_, impl Env>) -> bool {
        cx.caller == Caller::Perf && self.quiesce.round.is_some() && cx.can_throttle()
    }

    fn rooms(&self) -> impl Iterator<Item = usize> + '_ {
        self.quiesce.iter().map(|(_, member)| member.room)
    }

    /// Returns the room that a CPU with so much of its `own` can count on. The sources of a
    /// CPU-wide event tell the others before they take the best ring away, so any will do.
    fn usable_room(&self, cx: &Context<'_, impl Env>, own: usize) -> usize {
        match cx.ring.task_bound {
            true => own,
            false => self.rooms().fold(own, usize::max),
        }
    }

    fn update_member(&mut self, cx: &Context<'_, impl Env>, f: impl FnOnce(&mut Member)) {
        match self.quiesce.get_mut(cx.env.id()) {
            Some(member) => f(member),
            None => {
                cx.report_loss(Loss::Bug, 0);
                self.gap = Gap::Unflagged;
            }
        }
    }

    pub(super) fn set_producing(&mut self, cx: &Context<'_, impl Env>, is_producing: bool) {
        self.update_member(cx, |member| member.is_producing = is_producing);
        self.chunk.is_kept |= is_producing;
    }

    /// Notes that a source did not stop or start in time.
    pub(super) fn note_stall(&mut self) {
        self.chunk.has_stalled = true;
    }

    /// Notes that the trace of a source has not reached the ETR.
    pub(super) fn note_diversion(&mut self) {
        self.chunk.was_diverted = true;
    }

    /// Notes that the task of a source that has stopped runs on.
    pub(super) fn note_gap(&mut self, cx: &Context<'_, impl Env>) {
        (self.gap, self.chunk.must_end) = (Gap::Unflagged, true);
        self.kick_others(cx.env);
    }

    pub(super) fn kick_others(&self, env: &impl Env) {
        (self.quiesce.others(env.id())).for_each(|(cpu, _)| env.send_ipi(cpu));
    }

    /// Returns whether the wait for the flush with this `number` is over.
    pub(super) fn poll_flush(&mut self, cx: &Context<'_, impl Env>, number: u64) -> bool {
        let outcome = self.tmc.poll_flush(cx.env, number);
        self.chunk.has_stalled |= outcome == Some(false);
        (self.quiesce).extend_round(cx.env.now(), quiesce::FLUSH_TIMEOUT);
        outcome.is_some()
    }

    /// Takes the next step for a CPU whose source has stopped.
    pub(super) fn leave(&mut self, cx: &Context<'_, impl Env>, done: Done) -> Leave<P::Buffer> {
        if self.quiesce.len() == 1 {
            if self.quiesce.status.is_copying {
                return Leave::AfterCopy;
            }
        } else if done == Done::Nothing {
            return Leave::AfterFlush(self.tmc.next_flush());
        } else if self.try_leave(cx, done == Done::Round) {
            return Leave::Now;
        }
        Leave::AfterRound(self.acknowledge(cx, true))
    }

    /// Removes this CPU if the chunk can do without its ring. Returns whether it did.
    fn try_leave(&mut self, cx: &Context<'_, impl Env>, has_waited: bool) -> bool {
        let cpu = cx.env.id();
        let best = (self.quiesce.others(cpu)).fold(0, |best, (_, other)| other.room.max(best));
        let can_leave = !self.chunk.is_kept
            || best >= offered(cx, output::room(cx))
            || budget::takes(&cx.ring, best, self.pending())
            || (has_waited && self.quiesce.is_blocked());
        if can_leave {
            self.remove(cpu);
            if !cx.ring.task_bound && best < output::room(cx).min(self.tmc.buffer_size()) {
                // They have counted on its ring.
                self.kick_others(cx.env);
            }
        }
        can_leave
    }

    fn remove(&mut self, cpu: usize) {
        self.quiesce.leave(cpu);
        self.irq_owner.take_if(|owner| *owner == cpu);
    }

    fn pending(&self) -> usize {
        self.tmc.fill().pending(self.tmc.buffer_size())
    }

    pub(super) fn open_round(&mut self, cx: &Context<'_, impl Env>) {
        if self.quiesce.round.is_none() {
            // First, so that the others get all the time even if a hypervisor preempts this CPU.
            self.kick_others(cx.env);
            let opened = cx.env.now();
            self.quiesce.round = Some(Round {
                opened,
                deadline: opened.saturating_add(quiesce::TIMEOUT),
                leader: None,
            });
        }
    }

    /// Notes that this CPU's source is paused, and looks at the round.
    pub(super) fn acknowledge(
        &mut self,
        cx: &Context<'_, impl Env>,
        force: bool,
    ) -> Step<P::Buffer> {
        // The round that it came for may have timed out.
        self.open_round(cx);
        self.update_member(cx, |member| member.room = offered(cx, output::room(cx)));
        self.quiesce.acknowledge(cx.env.id(), force);
        self.step(cx)
    }

    /// Looks at the round that this CPU has acknowledged.
    pub(super) fn step(&mut self, cx: &Context<'_, impl Env>) -> Step<P::Buffer> {
        let (cpu, Some(round)) = (cx.env.id(), self.quiesce.round) else {
            return Step::Released;
        };
        (self.quiesce.status.turn).take_if(|turn| usize::from(*turn) == cpu);
        if !self.quiesce.all_paused() || self.spare.is_none() {
            let now = cx.env.now();
            if self.quiesce.status.is_copying {
                // A copy waits for nobody, so it will end.
                return Step::Wait(now.saturating_add(quiesce::TIMEOUT));
            } else if now < round.deadline {
                return Step::Wait(round.deadline);
            } else if self.spare.is_none() || !self.should_force(cx) {
                self.quiesce.end_round(false);
                self.chunk.must_end = true;
                return Step::Released;
            }
        }
        let leader = match self.quiesce.len() {
            1 => Some(cpu),
            _ => round.leader.or_else(|| self.elect(cx)),
        };
        self.quiesce.round = Some(Round { leader, ..round });
        match self.spare.take_if(|_| leader == Some(cpu)) {
            Some(spare) => Step::Led(self.switch(cx, spare, round.opened)),
            None => {
                self.quiesce.status.turn = leader.map(|cpu| cpu as u16);
                Step::Wait(cx.env.now().saturating_add(quiesce::TIMEOUT))
            }
        }
    }

    /// Returns whether to switch without the CPUs that have not answered. That does not help while
    /// only their rings can take the chunk.
    fn should_force(&self, cx: &Context<'_, impl Env>) -> bool {
        if !self.quiesce.iter().any(|(_, member)| member.forces) {
            return false;
        }
        let pending = self.pending();
        let has_taker = |is_paused| {
            let takes_it = |member: &Member| member.room >= pending.saturating_add(FRAME);
            (self.quiesce.iter())
                .any(|(_, member)| member.is_paused == is_paused && takes_it(member))
        };
        has_taker(true)
            || !has_taker(false)
            || !budget::takes(&cx.ring, self.tmc.buffer_size(), pending)
    }

    /// Chooses the waiter whose ring takes the chunk.
    ///
    /// perf misplaces a branch each time that a source's records move to another ring, so they stay
    /// while that would not become low. A snapshot goes to the highest CPU, whose event perf
    /// disables last. A trace of the reader is spread, to wake that seldom. Its records end in the driver's own branches.
    fn elect(&self, cx: &Context<'_, impl Env>) -> Option<usize> {
        let pending = self.pending();
        let may_stay = !cx.ring.overwrite && !cx.ring.traces_reader();
        let stays = |cpu, member: &Member| {
            let left = member.room.saturating_sub(pending);
            cpu == self.destination && may_stay && !budget::is_low(&cx.ring, left)
        };
        (self.quiesce.iter().filter(|(_, member)| member.is_paused))
            .max_by_key(|&(cpu, member)| (stays(cpu, member), member.room))
            .map(|(cpu, _)| cpu)
    }

    /// Decides what becomes of the chunk, which has ended with `extent`.
    fn plan_record(&self, cx: &Context<'_, impl Env>, extent: Extent) -> Record {
        let has_wrapped = extent.loss == Some(Loss::Wrap);
        let follows_gap = self.chunk.awaits_reader && extent.len > 0;
        if follows_gap && (has_wrapped || !output::fits(cx, extent.len)) {
            // A piece between two gaps would only fill a ring again.
            cx.report_loss(Loss::RingFull, extent.len);
            return Record::plan(extent, 0, false);
        } else if !self.chunk.is_kept && extent.loss != Some(Loss::Bug) {
            return Record::default();
        }
        let is_cut = |(_, member): (_, &Member)| member.is_producing && !member.is_paused;
        let forced = (self.quiesce.iter().any(is_cut)).then_some(Loss::ForcedSwitch);
        let stalled = self.chunk.has_stalled.then_some(Loss::FlushTimeout);
        let diverted = self.chunk.was_diverted.then_some(Loss::Diverted);
        let is_alone = self.quiesce.len() == 1;
        let record = output::plan_record(cx, extent, [stalled, forced, diverted], is_alone);

        if extent.loss == Some(Loss::BusError) && self.chunk.watermark.is_some() {
            // That stops the ETR with no interrupt, so only the timer sees the next one soon.
            cx.session.stopped_silently.set();
        }
        let reached = match has_wrapped {
            true => self.tmc.buffer_size(),
            false => extent.len,
        };
        // A CPU that did not answer is no fault of the interrupt's.
        let watermark = self.chunk.watermark.filter(|_| !self.chunk.must_end);
        output::check_irq(cx, &record, watermark, reached);
        record
    }

    /// Ends the chunk and the round, and starts the next chunk if any source is left.
    fn switch(
        &mut self,
        cx: &Context<'_, impl Env>,
        mut buffer: P::Buffer,
        paused_at: Nanos,
    ) -> Delivery<P::Buffer> {
        let (cpu, sources) = (cx.env.id(), self.quiesce.len());
        let mut extent = self.tmc.stop(cx.env);
        if extent.len > 0 && !self.tmc.port().exchange(&mut buffer) {
            extent = Extent::nothing(Loss::Bug);
        }
        let mut record = self.plan_record(cx, extent);
        output::flag(cx, &mut self.gap, &mut record);
        let len = copy::length_of(&record);
        if len > 0 {
            self.destination = cpu;
        }
        let is_snapshot = cx.ring.overwrite && (len > 0 || record.flags.any());
        if let Some(handle) = cx.event.handle().filter(|_| is_snapshot) {
            let skipped = (self.timeline).place(&cx.ring, handle.head, len, record.flags);
            cx.event.skip(skipped);
        }

        self.quiesce.end_round(true);
        self.quiesce.status.is_copying = true;
        // It is about to copy with interrupts off.
        self.irq_owner.take_if(|owner| *owner == cpu);
        if cx.caller == Caller::Perf || cx.truncated.get() {
            self.remove(cpu);
        } else {
            let room = offered(cx, output::room(cx).saturating_sub(len));
            // It decides anew whether its task may run.
            self.update_member(cx, |member| {
                (member.room, member.is_producing) = (room, cx.ring.traces_kernel)
            });
        }
        if self.quiesce.len() > 0 {
            let is_low = |room| budget::is_low(&cx.ring, room);
            let is_lossy = !cx.ring.task_bound && !cx.ring.overwrite;
            let awaits_reader = is_lossy && record.dropped > 0 && self.rooms().all(is_low);
            let watermark = self.watermark(cx, len).filter(|_| !awaits_reader);
            self.tmc.restart(watermark);
            self.note_start(cx, watermark, awaits_reader);
            self.chunk.copier = (len > budget::MAX_COPY).then_some(cpu);
            let paused = self.chunk.started.saturating_sub(paused_at);
            cx.env.report(Stat::Switch { sources, paused });
        }
        Delivery::new(buffer, record)
    }

    /// Returns the best length for a chunk, after a record of `uncommitted` bytes. If it `is_for_us`
    /// it should end where it wakes the reader. A trace of the reader is held back instead, because
    /// perf sleeps only once it has found no new record.
    fn wanted(&self, cx: &Context<'_, impl Env>, uncommitted: usize, is_for_us: bool) -> usize {
        if cx.ring.overwrite {
            return budget::snapshot_watermark(&cx.ring, self.quiesce.len());
        }
        let longest = budget::copy_watermark(self.quiesce.len());
        match (cx.ring.traces_reader(), is_for_us) {
            (true, _) => longest.max(self.tmc.buffer_size() / 2),
            (false, true) => output::until_wakeup(cx, uncommitted).min(longest),
            (false, false) => longest,
        }
    }

    /// Returns where a new chunk is to interrupt, after a record of `uncommitted` bytes.
    fn watermark(&self, cx: &Context<'_, impl Env>, uncommitted: usize) -> Option<usize> {
        (self.has_irq && !cx.settings.forces_timer()).then(|| {
            let room = self.usable_room(cx, output::room(cx).saturating_sub(uncommitted));
            let space = room.min(self.tmc.buffer_size());
            budget::watermark(&cx.ring, space, self.wanted(cx, uncommitted, true))
        })
    }

    fn note_start(
        &mut self,
        cx: &Context<'_, impl Env>,
        watermark: Option<usize>,
        awaits_reader: bool,
    ) {
        self.irq.chunk_started(self.tmc.initial_fill());
        self.chunk = Chunk {
            started: cx.env.now(),
            watermark,
            is_kept: self.quiesce.iter().any(|(_, member)| member.is_producing),
            awaits_reader,
            ..Chunk::default()
        };
    }

    /// Lets this CPU leave its copy for later, unless a round needs the buffer. Returns whether.
    pub(super) fn defer_copy(&mut self) -> bool {
        self.quiesce.status.is_copying = self.quiesce.round.is_some();
        !self.quiesce.status.is_copying
    }

    /// Takes back the buffer of a copy that has ended.
    pub(super) fn end_copy(&mut self, cx: &Context<'_, impl Env>, buffer: P::Buffer) {
        (self.spare, self.chunk.copier) = (Some(buffer), None);
        self.quiesce.status.is_copying = false;
        self.quiesce.extend_round(cx.env.now(), Nanos::MAX);
    }
}
