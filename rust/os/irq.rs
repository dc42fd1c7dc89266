// SPDX-License-Identifier: GPL-2.0

//! A level interrupt that its driver routes and masks.
//!
//! The `kernel` crate can request an interrupt only for the buses that it knows.

use super::{ffi, irqs_off::IrqsOff};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Full, Relaxed},
        Arc,
    },
};

/// The number of an interrupt that belongs to one of our devices.
#[derive(Clone, Copy)]
pub(crate) struct Interrupt(pub(super) u32);

/// The callback.
pub(crate) trait Handler: Send + Sync + 'static {
    /// Called in hard interrupt context. Sooner or later it must lower or mask the line.
    fn interrupt(&self, irqs_off: &IrqsOff);
}

/// An interrupt line. Only [`Line::is_local`] may be called under a scheduler lock.
pub(crate) struct Line {
    number: u32,
    masked: AtomicFlag,
    requested: AtomicFlag,
}

impl Line {
    /// Describes `interrupt`, which a [`Request`] then enables.
    pub(crate) fn new(interrupt: Interrupt) -> Result<Arc<Self>> {
        let line = Self {
            number: interrupt.0,
            masked: AtomicFlag::new(false),
            requested: AtomicFlag::new(false),
        };
        Ok(Arc::new(line, GFP_KERNEL)?)
    }

    /// Returns whether it has a handler.
    pub(crate) fn is_requested(&self) -> bool {
        self.requested.load(Relaxed)
    }

    /// Returns whether it is routed to this CPU.
    pub(crate) fn is_local(&self) -> bool {
        // SAFETY: The function checks the number.
        unsafe { ffi::sluice_irq_is_local(self.number) }
    }

    /// Routes it to this CPU. If that fails, it stays where it is.
    pub(crate) fn make_local(&self) {
        if self.is_requested() {
            // SAFETY: The function checks the number.
            unsafe { ffi::sluice_irq_make_local(self.number) }
        }
    }

    /// Masks it, without waiting for its handler.
    pub(crate) fn mask(&self) {
        if self.is_requested() && !self.masked.xchg(true, Full) {
            // SAFETY: The interrupt is ours.
            unsafe { ffi::disable_irq_nosync(self.number) }
        }
    }

    /// Undoes a [`Line::mask`] that has returned.
    pub(crate) fn unmask(&self) {
        if self.is_requested() && self.masked.xchg(false, Full) {
            // SAFETY: The interrupt is ours.
            unsafe { ffi::enable_irq(self.number) }
        }
    }
}

/// The installed handler of a [`Line`].
///
/// # Invariants
///
/// The line is requested, with the address of `*handler` as its cookie.
pub(crate) struct Request<T: Handler> {
    line: Arc<Line>,
    handler: Arc<T>,
}

impl<T: Handler> Request<T> {
    /// Installs `handler`. As with a PMU's interrupt, user space cannot then move the line.
    pub(crate) fn new(line: Arc<Line>, handler: Arc<T>, name: &'static CStr) -> Result<Self> {
        let flags = (ffi::IRQF_NO_THREAD | ffi::IRQF_NOBALANCING) as c_ulong;
        let (name, cookie) = (name.as_char_ptr(), Arc::as_ptr(&handler).cast_mut().cast());
        // SAFETY: The cookie is the `T` that `handle` expects, and lives until `drop` has freed the
        // interrupt. The name is static.
        unsafe {
            if ffi::sluice_irq_is_percpu_devid(line.number) {
                return Err(EINVAL);
            }
            to_result(ffi::request_threaded_irq(
                line.number,
                Some(Self::handle),
                None,
                flags,
                name,
                cookie,
            ))?;
            // A lazy mask would let a level interrupt come once more.
            ffi::sluice_irq_set_unlazy(line.number, true);
        }
        line.requested.store(true, Relaxed);
        // INVARIANT: Requested above.
        Ok(Self { line, handler })
    }

    /// # Safety
    ///
    /// Only as the handler that [`Request::new`] installs.
    unsafe extern "C" fn handle(_number: c_int, cookie: *mut c_void) -> ffi::irqreturn_t {
        // SAFETY: By the type invariant, the cookie is a live `T`. A handler that is not threaded
        // runs with interrupts off.
        unsafe { IrqsOff::assume(|irqs_off| (*cookie.cast::<T>()).interrupt(irqs_off)) };
        ffi::irqreturn::IRQ_HANDLED
    }
}

impl<T: Handler> Drop for Request<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this is our request. It waits for a running handler.
        unsafe {
            ffi::sluice_irq_set_unlazy(self.line.number, false);
            ffi::free_irq(
                self.line.number,
                Arc::as_ptr(&self.handler).cast_mut().cast(),
            );
        }
        self.line.requested.store(false, Relaxed);
    }
}
