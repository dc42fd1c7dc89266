// SPDX-License-Identifier: GPL-2.0

//! Runs one callback on a CPU: from its hrtimer, from an IPI, or as a task leaves its scheduler.
//!
//! The `kernel` crate's hrtimer can only be cancelled by waiting for it, and it has no cross-CPU
//! call.

use super::{
    compat::{synchronize_rcu, AtomicFlag, HRTIMER_NORESTART},
    ffi,
    hrtimer::RawTimer,
    irqs_off::IrqsOff,
};
use core::ops::Deref;
use kernel::{
    container_of,
    cpu::{nr_cpu_ids, CpuId},
    prelude::*,
    sync::{
        atomic::{Acquire, Full, Relaxed},
        Arc, UniqueArc,
    },
    types::Opaque,
};

/// The callback.
pub(crate) trait Handler: Send + Sync + Sized + 'static {
    /// Called with none of the scheduler's locks held. It may be called when nobody asked.
    fn call(this: &WithCalls<Self>, irqs_off: &IrqsOff);

    /// The same in a task that is leaving the scheduler.
    fn task_arrived(this: &WithCalls<Self>, irqs_off: &IrqsOff);
}

/// Aligned as `call_single_data_t` asks, and to a cache line of its own.
#[repr(C, align(128))]
struct CallData {
    ipi: Opaque<ffi::__call_single_data>,
    timer: RawTimer,
    /// Set by whoever may submit `ipi`, until its callback starts.
    ipi_pending: AtomicFlag,
    /// Set while `timer` must be left alone.
    is_deferring: AtomicFlag,
    /// Calls [`Handler::task_arrived`] of `owner`.
    task_arrived: unsafe fn(*const c_void),
    cpu: u32,
    /// The [`WithCalls`] that this is part of.
    owner: *const c_void,
}

impl CallData {
    fn start_timer(&self, expiry_ns: u64) {
        match self.is_deferring.load(Relaxed) {
            true => self.timer.start_deferred(expiry_ns),
            false => self.timer.start(expiry_ns),
        }
    }

    fn send_ipi(&self) {
        if self.ipi_pending.xchg(true, Full) {
            return;
        }
        // SAFETY: The call is set up, `ipi_pending` makes it ours, and its owner waits for it.
        if unsafe { ffi::smp_call_function_single_async(self.cpu as c_int, self.ipi.get()) } != 0 {
            self.ipi_pending.xchg(false, Full);
        }
    }
}

/// The ways to ask for the callback.
///
/// # Invariants
///
/// There is one slot per possible CPU. Each is set up to call its owner, and never moves.
pub(crate) struct Calls(KVec<CallData>);

// SAFETY: The timers and IPIs are made for use from any CPU.
unsafe impl Send for Calls {}
// SAFETY: The timers lock themselves, and `ipi_pending` guards each IPI.
unsafe impl Sync for Calls {}

impl Calls {
    /// Asks for it on this CPU at `expiry_ns` of `CLOCK_MONOTONIC`, in place of any earlier request.
    pub(crate) fn start_timer(&self, _irqs_off: &IrqsOff, expiry_ns: u64) {
        self.own().inspect(|slot| slot.start_timer(expiry_ns));
    }

    /// Runs `f` where this CPU's clock event device may be shut down, as it is around deep idle.
    /// Any change of the CPU's first hrtimer could then stall them all, so it is put off or left out.
    pub(crate) fn with_timer_deferred(&self, _irqs_off: &IrqsOff, f: impl FnOnce()) {
        let defer = |on| {
            self.own()
                .inspect(|slot| slot.is_deferring.store(on, Relaxed))
        };
        defer(true);
        f();
        defer(false);
    }

    /// Withdraws that request, except in an NMI, which may have interrupted the timer core.
    pub(crate) fn cancel_timer(&self, _irqs_off: &IrqsOff) {
        // SAFETY: It can be called anywhere.
        let in_nmi = unsafe { ffi::sluice_in_nmi() };
        let may_cancel = |slot: &&CallData| !slot.is_deferring.load(Relaxed) && !in_nmi;
        if let Some(slot) = self.own().filter(may_cancel) {
            slot.timer.try_cancel();
        }
    }

    /// Asks for it on `cpu`, as soon as that takes interrupts. On this CPU it runs at once.
    pub(crate) fn send_ipi(&self, _irqs_off: &IrqsOff, cpu: usize) {
        self.0.get(cpu).inspect(|slot| slot.send_ipi());
    }

    /// Sets whether it runs in each task that leaves this CPU's scheduler, in place of any other.
    /// That takes a [`Hooked`](super::sched_hook::Hooked).
    pub(crate) fn hook_scheduler(&self, _irqs_off: &IrqsOff, on: bool) {
        let slot = self
            .own()
            .filter(|_| on)
            .map_or(core::ptr::null(), core::ptr::from_ref);
        // SAFETY: Interrupts are off. The owner of the slot takes it out before that is freed.
        unsafe { ffi::sluice_set_hooked(slot.cast()) }
    }

    fn own(&self) -> Option<&CallData> {
        self.0.get(CpuId::current().as_u32() as usize)
    }

    /// Stops every timer and waits for every IPI. Returns whether there was any.
    fn cancel_all(&self) -> bool {
        let mut any = false;
        for slot in &self.0 {
            // SAFETY: The CPU is a possible one.
            any |= unsafe { ffi::sluice_unhook(slot.cpu, core::ptr::from_ref(slot).cast()) };
            any |= slot.timer.close();
            while slot.ipi_pending.load(Acquire) {
                any = true;
                kernel::processor::cpu_relax();
            }
        }
        any
    }
}

/// A `T` with its [`Calls`]. It must be dropped where sleeping is allowed.
pub(crate) struct WithCalls<T: Handler> {
    calls: Calls,
    inner: T,
}

impl<T: Handler> WithCalls<T> {
    /// Gives `inner` its calls.
    pub(crate) fn new(inner: T) -> Result<Arc<Self>> {
        let place = UniqueArc::<Self>::new_uninit(GFP_KERNEL)?;
        let mut slots = KVec::with_capacity(nr_cpu_ids() as usize, GFP_KERNEL)?;
        for cpu in 0..nr_cpu_ids() {
            let slot = CallData {
                ipi: Opaque::zeroed(),
                // SAFETY: It is set up below or never used, and `drop` closes it.
                timer: unsafe { RawTimer::new() },
                ipi_pending: AtomicFlag::new(false),
                is_deferring: AtomicFlag::new(false),
                task_arrived: Self::task_arrived,
                cpu,
                owner: place.as_ptr().cast(),
            };
            slots.push(slot, GFP_KERNEL)?;
        }
        for slot in &slots {
            // SAFETY: Nobody else can reach the slot yet, and it is at its final address.
            unsafe {
                (*slot.ipi.get()).func = Some(Self::ipi_arrived);
                (*slot.ipi.get()).info = core::ptr::from_ref(slot).cast_mut().cast();
                slot.timer.setup(Self::timer_expired);
            }
        }
        // INVARIANT: The slots were set up above, and this is where they expect their owner.
        let calls = Calls(slots);
        Ok(Arc::from(place.write(Self { calls, inner })))
    }

    /// Returns the ways to ask for the callback.
    pub(crate) fn calls(&self) -> &Calls {
        &self.calls
    }

    /// # Safety
    ///
    /// `slot` must belong to a live `Self`, and interrupts must be off.
    unsafe fn call(slot: &CallData) {
        // SAFETY: The caller guarantees both.
        unsafe { IrqsOff::assume(|irqs_off| T::call(&*slot.owner.cast(), irqs_off)) }
    }

    /// # Safety
    ///
    /// Only as the function of the `ipi` of a slot.
    unsafe extern "C" fn ipi_arrived(info: *mut c_void) {
        // SAFETY: `info` is the slot, which `drop` keeps until this has returned. Cross-CPU calls
        // run with interrupts off.
        unsafe {
            let slot = &*info.cast::<CallData>();
            slot.ipi_pending.xchg(false, Full);
            Self::call(slot);
        }
    }

    /// # Safety
    ///
    /// Only as the function of the `timer` of a slot.
    unsafe extern "C" fn timer_expired(timer: *mut ffi::hrtimer) -> ffi::hrtimer_restart {
        // SAFETY: The timer is that of a slot, which `drop` keeps until this has returned. Hard
        // timers run with interrupts off.
        unsafe {
            let slot = &*container_of!(RawTimer::from_raw(timer), CallData, timer);
            if slot.cpu != CpuId::current().as_u32() {
                // It moved here when its CPU went offline, and that may be back.
                slot.send_ipi();
            } else if IrqsOff::assume(|irqs_off| slot.timer.admit(irqs_off)) {
                Self::call(slot);
            }
        }
        HRTIMER_NORESTART
    }

    /// # Safety
    ///
    /// `owner` must be a live `Self`.
    unsafe fn task_arrived(owner: *const c_void) {
        // SAFETY: The caller guarantees it.
        IrqsOff::with(|irqs_off| T::task_arrived(unsafe { &*owner.cast() }, irqs_off));
    }
}

/// # Safety
///
/// Only as the probe of the tracepoint at the scheduler's exit, which runs with preemption off.
pub(super) unsafe extern "C" fn scheduled(_data: *mut c_void, _is_switch: bool) {
    // SAFETY: A slot that is hooked is live, and its owner waits a grace period after unhooking it.
    unsafe {
        if let Some(slot) = ffi::sluice_hooked().cast::<CallData>().as_ref() {
            (slot.task_arrived)(slot.owner);
        }
    }
}

impl<T: Handler> Deref for WithCalls<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T: Handler> Drop for WithCalls<T> {
    fn drop(&mut self) {
        // A callback that is still running may ask again. It cannot be preempted, so a grace period
        // outlasts it.
        self.calls.cancel_all();
        loop {
            synchronize_rcu();
            if !self.calls.cancel_all() {
                break;
            }
        }
    }
}
