// SPDX-License-Identifier: GPL-2.0

//! Runs one callback in hard interrupt context on a chosen CPU, now or after a delay.
//!
//! The `kernel` crate's hrtimer can only be cancelled by waiting for it, and it has no
//! cross-CPU call.

use super::ffi;
use core::{cell::UnsafeCell, marker::PhantomData, ops::Deref};
use kernel::{
    container_of,
    cpu::{nr_cpu_ids, CpuId},
    interrupt::LocalInterruptDisabled,
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Full},
        Arc,
    },
    types::Opaque,
};

const TIMER_MODE: ffi::hrtimer_mode = ffi::hrtimer_mode_HRTIMER_MODE_REL_PINNED_HARD;

/// The callback.
pub(crate) trait Answer: Send + Sync + Sized + 'static {
    /// Called with interrupts off. It may be called when nobody rang.
    fn answer(this: &WithBells<Self>, irqs_off: &LocalInterruptDisabled);
}

/// The doorbell of one CPU, aligned as `call_single_data_t` asks and to a cache line of its own.
#[repr(C, align(64))]
struct Bell {
    call: Opaque<ffi::__call_single_data>,
    timer: Opaque<ffi::hrtimer>,
    /// Set by whoever may submit `call`, until its callback starts.
    calling: AtomicFlag,
    /// The [`WithBells`] that this is part of. Written once, before that is shared.
    owner: UnsafeCell<*const c_void>,
}

/// A `T` with a doorbell on each CPU. It must be dropped where sleeping is allowed.
///
/// # Invariants
///
/// There is one bell per possible CPU. Each is set up to call `T::answer` on this object, and
/// never moves.
#[pin_data(PinnedDrop)]
pub(crate) struct WithBells<T: Answer> {
    bells: KVec<Bell>,
    #[pin]
    inner: T,
    _callback: PhantomData<fn(&T)>,
}

// SAFETY: The timers and calls are made for use from any CPU, and `T` is `Send`.
unsafe impl<T: Answer> Send for WithBells<T> {}
// SAFETY: The timers lock themselves, `calling` guards each call, and `T` is `Sync`.
unsafe impl<T: Answer> Sync for WithBells<T> {}

impl<T: Answer> WithBells<T> {
    /// Allocates a `T` and its bells.
    pub(crate) fn new(inner: impl PinInit<T, Error>) -> Result<Arc<Self>> {
        let cpus = nr_cpu_ids() as usize;
        let mut bells = KVec::with_capacity(cpus, GFP_KERNEL)?;
        for _ in 0..cpus {
            let bell = Bell {
                call: Opaque::zeroed(),
                timer: Opaque::zeroed(),
                calling: AtomicFlag::new(false),
                owner: UnsafeCell::new(core::ptr::null()),
            };
            bells.push(bell, GFP_KERNEL)?;
        }
        let this = Arc::pin_init(
            try_pin_init!(Self {
                bells,
                inner <- inner,
                _callback: PhantomData,
            }),
            GFP_KERNEL,
        )?;

        for bell in &this.bells {
            // SAFETY: Nobody else can reach the bell yet, and it is at its final address.
            // INVARIANT: This sets it up.
            unsafe {
                *bell.owner.get() = Arc::as_ptr(&this).cast();
                (*bell.call.get()).func = Some(Self::called);
                (*bell.call.get()).info = core::ptr::from_ref(bell).cast_mut().cast();
                ffi::hrtimer_setup(
                    bell.timer.get(),
                    Some(Self::expired),
                    ffi::CLOCK_MONOTONIC as ffi::clockid_t,
                    TIMER_MODE,
                );
            }
        }
        Ok(this)
    }

    /// Rings this CPU's bell after `delay_ns`, in place of any earlier request.
    pub(crate) fn arm(&self, _irqs_off: &LocalInterruptDisabled, delay_ns: u64) {
        if let Some(bell) = self.bell(CpuId::current()) {
            let delay = i64::try_from(delay_ns).unwrap_or(i64::MAX);
            // SAFETY: The timer is set up, and `drop` cancels it. Starting it from its own callback
            // is allowed, since that does not ask for a restart.
            unsafe { ffi::hrtimer_start_range_ns(bell.timer.get(), delay, 0, TIMER_MODE) }
        }
    }

    /// Withdraws the request made with [`WithBells::arm`], except in an NMI, which may have
    /// interrupted the timer core.
    pub(crate) fn disarm(&self, _irqs_off: &LocalInterruptDisabled) {
        // SAFETY: The function has no requirement.
        if unsafe { ffi::sluice_in_nmi() } {
            return;
        }
        if let Some(bell) = self.bell(CpuId::current()) {
            // SAFETY: The timer is set up.
            unsafe { ffi::hrtimer_try_to_cancel(bell.timer.get()) };
        }
    }

    /// Rings the bell of `cpu`, which answers when it next takes interrupts.
    pub(crate) fn ring(&self, irqs_off: &LocalInterruptDisabled, cpu: CpuId) {
        if cpu == CpuId::current() {
            // A call to oneself would run at once, under the caller's locks.
            return self.arm(irqs_off, 0);
        }
        let Some(bell) = self.bell(cpu).filter(|bell| !bell.calling.xchg(true, Full)) else {
            return;
        };
        // SAFETY: The call is set up, `calling` makes it ours, and `drop` waits for it.
        if unsafe { ffi::smp_call_function_single_async(cpu.as_u32() as c_int, bell.call.get()) }
            != 0
        {
            bell.calling.xchg(false, Full);
        }
    }

    fn bell(&self, cpu: CpuId) -> Option<&Bell> {
        self.bells.get(cpu.as_u32() as usize)
    }

    /// # Safety
    ///
    /// `bell` must belong to a live `Self`, and interrupts must be off.
    unsafe fn answer(bell: &Bell) {
        // SAFETY: The caller guarantees both, and `owner` is no longer written.
        unsafe {
            let this = &*(*bell.owner.get()).cast::<Self>();
            T::answer(this, LocalInterruptDisabled::assume_disabled());
        }
    }

    /// # Safety
    ///
    /// Only as the function of the `call` of a bell.
    unsafe extern "C" fn called(info: *mut c_void) {
        // SAFETY: `info` is the bell, which `drop` keeps until this has returned.
        let bell = unsafe { &*info.cast::<Bell>() };
        bell.calling.xchg(false, Full);
        // SAFETY: As above, and cross-CPU calls run with interrupts off.
        unsafe { Self::answer(bell) }
    }

    /// # Safety
    ///
    /// Only as the function of the `timer` of a bell.
    unsafe extern "C" fn expired(timer: *mut ffi::hrtimer) -> ffi::hrtimer_restart {
        // SAFETY: The timer is that of a bell, which `drop` keeps until this has returned. Hard
        // timers run with interrupts off.
        unsafe { Self::answer(&*container_of!(Opaque::cast_from(timer), Bell, timer)) };
        ffi::hrtimer_restart::HRTIMER_NORESTART
    }

    /// Stops every timer and waits for every call. Returns whether there was any.
    fn silence(&self) -> bool {
        let mut any = false;
        for bell in &self.bells {
            // SAFETY: The timer is set up.
            any |= unsafe { ffi::hrtimer_cancel(bell.timer.get()) } != 0;
            while bell.calling.load(Acquire) {
                any = true;
                kernel::processor::cpu_relax();
            }
        }
        any
    }
}

impl<T: Answer> Deref for WithBells<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

#[pinned_drop]
impl<T: Answer> PinnedDrop for WithBells<T> {
    fn drop(self: Pin<&mut Self>) {
        // A callback that is still running may ring again. It has interrupts off, so a grace
        // period outlasts it.
        self.silence();
        loop {
            // SAFETY: This context may sleep.
            unsafe { ffi::synchronize_rcu() };
            if !self.silence() {
                break;
            }
        }
    }
}
