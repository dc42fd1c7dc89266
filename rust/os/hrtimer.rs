// SPDX-License-Identifier: GPL-2.0

//! An hrtimer that any task can start. That of the `kernel` crate has one owner for each start.

use super::{
    compat::{AtomicFlag, HRTIMER_NORESTART},
    ffi,
    irqs_off::IrqsOff,
};
use core::ops::Deref;
use kernel::{
    container_of,
    prelude::*,
    sync::atomic::{Atomic, Full, Relaxed},
    types::Opaque,
};

const CLOCK: ffi::clockid_t = ffi::CLOCK_MONOTONIC as ffi::clockid_t;
const MODE: ffi::hrtimer_mode = ffi::hrtimer_mode_HRTIMER_MODE_ABS_PINNED_HARD;

/// An expiry that has passed.
const AT_ONCE: u64 = 1;

type Callback = unsafe extern "C" fn(*mut ffi::hrtimer) -> ffi::hrtimer_restart;

/// A hard timer, and an `irq_work` that can start it. Times are those of `CLOCK_MONOTONIC`.
pub(super) struct RawTimer {
    timer: Opaque<ffi::hrtimer>,
    /// How many interrupts its CPU had taken when it last expired.
    expired_at_irq: Atomic<usize>,
    work: Opaque<ffi::irq_work>,
    /// The expiry that `work` is to set, or 0.
    deferred_ns: Atomic<u64>,
    /// `work` does nothing any more.
    is_closed: AtomicFlag,
}

impl RawTimer {
    /// # Safety
    ///
    /// Its first use must be [`Self::setup`], and its last [`Self::close`].
    pub(super) unsafe fn new() -> Self {
        Self {
            timer: Opaque::zeroed(),
            expired_at_irq: Atomic::new(0),
            work: Opaque::zeroed(),
            deferred_ns: Atomic::new(0),
            is_closed: AtomicFlag::new(false),
        }
    }

    /// # Safety
    ///
    /// Only once. It must not move afterwards, and `callback` must be fit for it.
    pub(super) unsafe fn setup(&self, callback: Callback) {
        // SAFETY: Nothing has used either yet.
        unsafe {
            ffi::hrtimer_setup(self.timer.get(), Some(callback), CLOCK, MODE);
            ffi::sluice_init_hard_irq_work(self.work.get(), Some(Self::run_work));
        }
    }

    /// # Safety
    ///
    /// `timer` must be the argument of its callback.
    pub(super) unsafe fn from_raw(timer: *mut ffi::hrtimer) -> *const Self {
        // SAFETY: The caller guarantees that it is the field of a `Self`.
        unsafe { container_of!(Opaque::cast_from(timer), Self, timer) }
    }

    /// Starts it on this CPU, in place of any earlier request.
    pub(super) fn start(&self, expiry_ns: u64) {
        self.deferred_ns.store(0, Relaxed);
        let expiry = i64::try_from(expiry_ns).unwrap_or(i64::MAX);
        // SAFETY: The timer is set up. Starting it from its own callback is allowed, since that
        // does not ask for a restart.
        unsafe { ffi::hrtimer_start_range_ns(self.timer.get(), expiry, 0, MODE) }
    }

    /// The same once this CPU takes interrupts. Only one CPU may call this at a time, and another
    /// only once the work has ended.
    pub(super) fn start_deferred(&self, expiry_ns: u64) {
        self.deferred_ns.store(expiry_ns, Relaxed);
        // SAFETY: The work is set up.
        unsafe { ffi::irq_work_queue(self.work.get()) };
    }

    /// Returns whether the callback may go on. If it has already run in this interrupt, it gets
    /// another one instead.
    ///
    /// If timers keep expiring in one interrupt, the kernel holds them all back for up to 100 ms,
    /// and a traced program runs on unwatched.
    pub(super) fn admit(&self, _irqs_off: &IrqsOff) -> bool {
        // SAFETY: Interrupts are off.
        let irqs = unsafe { ffi::sluice_irqs_taken() };
        let is_first = self.expired_at_irq.xchg(irqs, Relaxed) != irqs;
        // The work may still be running on another CPU, and `irq_work_sync` cannot wait for two.
        // SAFETY: The work is set up.
        if is_first || unsafe { ffi::sluice_irq_work_is_busy(self.work.get()) } {
            return true;
        }
        self.start_deferred(AT_ONCE);
        false
    }

    /// Stops it, unless the callback is running.
    pub(super) fn try_cancel(&self) {
        self.deferred_ns.store(0, Relaxed);
        // SAFETY: The timer is set up.
        unsafe { ffi::hrtimer_try_to_cancel(self.timer.get()) };
    }

    /// Stops it and whatever its callback starts. Returns whether it was set. This can sleep.
    pub(super) fn close(&self) -> bool {
        self.is_closed.xchg(true, Full);
        // SAFETY: Both are set up.
        unsafe {
            // The work may have missed the flag, and the callback may queue it again.
            ffi::irq_work_sync(self.work.get());
            let was_set = ffi::hrtimer_cancel(self.timer.get()) != 0;
            ffi::irq_work_sync(self.work.get());
            was_set
        }
    }

    /// # Safety
    ///
    /// Only as the function of `work`.
    unsafe extern "C" fn run_work(work: *mut ffi::irq_work) {
        // SAFETY: `close` keeps the `Self` until this has returned.
        let this = unsafe { &*container_of!(Opaque::cast_from(work), Self, work) };
        let expiry_ns = this.deferred_ns.load(Relaxed);
        if expiry_ns != 0 && !this.is_closed.load(Relaxed) {
            this.start(expiry_ns);
        }
    }
}

/// The callback.
pub(crate) trait Handler: Send + Sync + Sized + 'static {
    /// Called in a hard interrupt.
    fn expired(this: &WithTimer<Self>, irqs_off: &IrqsOff);
}

/// A `T` with a timer. It must be dropped where sleeping is allowed.
#[pin_data(PinnedDrop)]
pub(crate) struct WithTimer<T: Handler> {
    #[pin]
    timer: RawTimer,
    inner: T,
}

// SAFETY: A timer can be cancelled on any CPU, and `T` is `Send`.
unsafe impl<T: Handler> Send for WithTimer<T> {}
// SAFETY: A timer locks itself, and `T` is `Sync`.
unsafe impl<T: Handler> Sync for WithTimer<T> {}

impl<T: Handler> WithTimer<T> {
    /// Gives `inner` a timer that is not running.
    pub(crate) fn new(inner: T) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: It is set up below, and `drop` closes it.
            timer: unsafe { RawTimer::new() },
            inner,
        })
        .pin_chain(|this| {
            // SAFETY: It is new and pinned, and is where the callback expects it.
            unsafe { this.timer.setup(Self::expired) };
            Ok(())
        })
    }

    /// Asks for the callback at `expiry_ns` of `CLOCK_MONOTONIC`, in place of any earlier request.
    pub(crate) fn start_timer(&self, expiry_ns: u64) {
        self.timer.start(expiry_ns);
    }

    /// # Safety
    ///
    /// Only as the function of the timer.
    unsafe extern "C" fn expired(timer: *mut ffi::hrtimer) -> ffi::hrtimer_restart {
        // SAFETY: `drop` keeps the `Self` until this has returned. Hard timers run with interrupts
        // off.
        unsafe {
            let this = &*container_of!(RawTimer::from_raw(timer), Self, timer);
            IrqsOff::assume(|irqs_off| {
                if this.timer.admit(irqs_off) {
                    T::expired(this, irqs_off);
                }
            });
        }
        HRTIMER_NORESTART
    }
}

impl<T: Handler> Deref for WithTimer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

#[pinned_drop]
impl<T: Handler> PinnedDrop for WithTimer<T> {
    fn drop(self: Pin<&mut Self>) {
        self.timer.close();
    }
}
