// SPDX-License-Identifier: GPL-2.0

//! A level interrupt that its driver routes and masks.
//!
//! The `kernel` crate can request an interrupt only for the buses that it knows.

use super::{ffi, irqs_off::IrqsOff};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Full, Relaxed},
        Arc,
    },
};

/// What `/proc/interrupts` calls the module's handlers.
pub(super) const NAME: &CStr = c"sluice";

/// The number of an interrupt that belongs to one of our devices.
#[derive(Clone, Copy)]
pub(crate) struct Interrupt(pub(super) u32);

/// The callback.
pub(crate) trait Handler: Send + Sync + 'static {
    /// Called in hard interrupt context. Sooner or later it must lower or mask the line.
    fn interrupt(&self, irqs_off: &IrqsOff);
}

/// An interrupt line. Only [`Line::is_local`] may be called under a scheduler lock.
///
/// Its methods do nothing while it has no [`Registration`].
pub(crate) struct Line {
    /// The interrupt of its registration, or 0.
    number: Atomic<u32>,
    masked: AtomicFlag,
}

impl Line {
    /// Creates one with no handler.
    pub(crate) fn new() -> Result<Arc<Self>> {
        let (number, masked) = (Atomic::new(0), AtomicFlag::new(false));
        Ok(Arc::new(Self { number, masked }, GFP_KERNEL)?)
    }

    /// Returns its number, if it has a handler.
    pub(crate) fn number(&self) -> Option<u32> {
        Some(self.number.load(Relaxed)).filter(|&number| number != 0)
    }

    /// Returns whether it is routed to this CPU.
    pub(crate) fn is_local(&self) -> bool {
        // SAFETY: The function checks the number.
        (self.number()).is_some_and(|number| unsafe { ffi::sluice_irq_is_local(number) })
    }

    /// Routes it to this CPU. If that fails, it stays where it is.
    pub(crate) fn make_local(&self) {
        if let Some(number) = self.number() {
            // SAFETY: The function checks the number.
            unsafe { ffi::sluice_irq_make_local(number) }
        }
    }

    /// Masks it, without waiting for its handler, or undoes such a call that has returned.
    pub(crate) fn set_masked(&self, masked: bool) {
        let changes = |_: &u32| self.masked.xchg(masked, Full) != masked;
        // SAFETY: The interrupt is ours.
        unsafe {
            match self.number().filter(changes) {
                Some(number) if masked => ffi::disable_irq_nosync(number),
                Some(number) => ffi::enable_irq(number),
                None => {}
            }
        }
    }
}

/// The installed handler of a [`Line`].
///
/// # Invariants
///
/// Interrupt `number` is requested, with the address of `*handler` as its cookie.
pub(crate) struct Registration<T: Handler> {
    number: u32,
    line: Arc<Line>,
    handler: Arc<T>,
}

impl<T: Handler> Registration<T> {
    /// Makes `line` that of `interrupt`, and installs `handler`. As with a PMU's interrupt, user
    /// space cannot then move the line.
    pub(crate) fn new(interrupt: Interrupt, line: Arc<Line>, handler: Arc<T>) -> Result<Self> {
        let flags = (ffi::IRQF_NO_THREAD | ffi::IRQF_NOBALANCING) as c_ulong;
        let (number, name) = (interrupt.0, NAME.as_char_ptr());
        let cookie = Arc::as_ptr(&handler).cast_mut().cast();
        // SAFETY: The cookie is the `T` that `handle` expects, and lives until `drop` has freed the
        // interrupt. The name is static.
        unsafe {
            if ffi::sluice_irq_is_percpu_devid(number) {
                return Err(EINVAL);
            }
            let errno =
                ffi::request_threaded_irq(number, Some(Self::handle), None, flags, name, cookie);
            to_result(errno)?;
            // A lazy mask would let a level interrupt come once more.
            ffi::sluice_irq_set_unlazy(number, true);
        }
        line.number.store(number, Relaxed);
        // INVARIANT: Requested above.
        Ok(Self {
            number,
            line,
            handler,
        })
    }

    /// # Safety
    ///
    /// Only as the handler that [`Registration::new`] installs.
    unsafe extern "C" fn handle(_number: c_int, cookie: *mut c_void) -> ffi::irqreturn_t {
        // SAFETY: By the type invariant, the cookie is a live `T`. A handler that is not threaded
        // runs with interrupts off.
        unsafe { IrqsOff::assume(|irqs_off| (*cookie.cast::<T>()).interrupt(irqs_off)) };
        ffi::irqreturn::IRQ_HANDLED
    }
}

impl<T: Handler> Drop for Registration<T> {
    fn drop(&mut self) {
        let cookie = Arc::as_ptr(&self.handler).cast_mut().cast();
        // SAFETY: By the type invariant, this is our request. It waits for a running handler.
        unsafe {
            ffi::sluice_irq_set_unlazy(self.number, false);
            ffi::free_irq(self.number, cookie);
        }
        self.line.number.store(0, Relaxed);
    }
}
