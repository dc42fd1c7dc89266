// SPDX-License-Identifier: GPL-2.0

//! An hrtimer that any task can start. That of the `kernel` crate has one owner for each start.

use super::{compat::HRTIMER_NORESTART, ffi, irqs_off::IrqsOff};
use core::ops::Deref;
use kernel::{container_of, prelude::*, types::Opaque};

pub(super) const CLOCK: ffi::clockid_t = ffi::CLOCK_MONOTONIC as ffi::clockid_t;
pub(super) const MODE: ffi::hrtimer_mode = ffi::hrtimer_mode_HRTIMER_MODE_ABS_PINNED_HARD;

/// The callback.
pub(crate) trait Handler: Send + Sync + Sized + 'static {
    /// Called in a hard interrupt.
    fn expired(this: &WithTimer<Self>, irqs_off: &IrqsOff);
}

/// A `T` with a timer. It must be dropped where sleeping is allowed.
#[pin_data(PinnedDrop)]
pub(crate) struct WithTimer<T: Handler> {
    #[pin]
    timer: Opaque<ffi::hrtimer>,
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
            timer <- Opaque::ffi_init(|slot| {
                // SAFETY: `slot` is writable, and is where the callback expects it.
                unsafe { ffi::hrtimer_setup(slot, Some(Self::expired), CLOCK, MODE) }
            }),
            inner,
        })
    }

    /// Asks for the callback at `expiry_ns` of `CLOCK_MONOTONIC`, in place of any earlier request.
    pub(crate) fn start_timer(&self, expiry_ns: u64) {
        let expiry = i64::try_from(expiry_ns).unwrap_or(i64::MAX);
        // SAFETY: The timer is set up, and `drop` cancels it. Starting it from its own callback is
        // allowed, since that does not ask for a restart.
        unsafe { ffi::hrtimer_start_range_ns(self.timer.get(), expiry, 0, MODE) }
    }

    /// # Safety
    ///
    /// Only as the function of the timer.
    unsafe extern "C" fn expired(timer: *mut ffi::hrtimer) -> ffi::hrtimer_restart {
        // SAFETY: `drop` keeps the `Self` until this has returned. Hard timers run with interrupts
        // off.
        unsafe {
            let this = &*container_of!(Opaque::cast_from(timer), Self, timer);
            IrqsOff::assume(|irqs_off| T::expired(this, irqs_off));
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
        // SAFETY: The timer is set up. This also cancels what a running callback starts.
        unsafe { ffi::hrtimer_cancel(self.timer.get()) };
    }
}
