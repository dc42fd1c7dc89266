// SPDX-License-Identifier: GPL-2.0

//! A level interrupt that masks itself.
//!
//! The `kernel` crate can request an interrupt only for the buses that it knows.

use super::ffi;
use kernel::{
    cpu::CpuId,
    error::to_result,
    interrupt::LocalInterruptDisabled,
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Full, Relaxed, Release},
        Arc,
    },
};

/// Returns the address of the instruction that the current interrupt has interrupted, or 0 outside
/// an interrupt or if the CPU had nothing to do.
pub(crate) fn interrupted_address(_irqs_off: &LocalInterruptDisabled) -> usize {
    // SAFETY: Interrupts are off. The registers, if any, are on this CPU's stack.
    unsafe {
        let registers = ffi::sluice_get_irq_regs();
        if registers.is_null() || (ffi::sluice_is_idle_task() && !ffi::sluice_in_serving_softirq())
        {
            0
        } else {
            ffi::sluice_instruction_pointer(registers)
        }
    }
}

/// The number of an interrupt that belongs to one of our devices.
#[derive(Clone, Copy)]
pub(crate) struct Interrupt(pub(super) u32);

/// The owner of a [`Line`].
pub(crate) trait Handler: Send + Sync + 'static {
    /// Returns the line, which must always be the same.
    fn line(&self) -> Option<&Line>;

    /// Called in hard interrupt context, with the line masked.
    fn interrupted(&self, irqs_off: &LocalInterruptDisabled);
}

/// An interrupt line.
pub(crate) struct Line {
    number: u32,
    /// Set after the handler's `disable_irq`, and cleared before the matching `enable_irq`.
    masked: AtomicFlag,
    requested: AtomicFlag,
    /// The CPU that took it last, or was given it since.
    cpu: Atomic<u32>,
}

impl Line {
    /// Describes `interrupt`, which a [`Request`] then enables.
    pub(crate) fn new(interrupt: Interrupt) -> Self {
        Self {
            number: interrupt.0,
            masked: AtomicFlag::new(false),
            requested: AtomicFlag::new(false),
            cpu: Atomic::new(u32::MAX),
        }
    }

    /// Returns whether a [`Request`] for the line has succeeded.
    pub(crate) fn is_requested(&self) -> bool {
        self.requested.load(Relaxed)
    }

    /// Asks for the next interrupt on this CPU. Must not be called under a scheduler lock.
    pub(crate) fn attract(&self, _irqs_off: &LocalInterruptDisabled) {
        let cpu = CpuId::current().as_u32();
        if self.is_requested() && self.cpu.xchg(cpu, Relaxed) != cpu {
            // SAFETY: The CPU exists, and the function checks the number. If it fails, the
            // interrupt stays where it is.
            unsafe { ffi::sluice_irq_set_cpu(self.number, cpu) };
        }
    }

    /// Unmasks the line after an interrupt. Must not be called under a scheduler lock.
    pub(crate) fn unmask(&self) {
        if self.masked.xchg(false, Full) {
            // SAFETY: This balances the handler's `disable_irq_nosync`.
            unsafe { ffi::enable_irq(self.number) }
        }
    }
}

/// The installed handler of a [`Line`].
///
/// # Invariants
///
/// Interrupt `number` is requested, with the address of `*owner` as its cookie.
pub(crate) struct Request<T: Handler> {
    number: u32,
    owner: Arc<T>,
}

impl<T: Handler> Request<T> {
    /// Installs the handler for the line of `owner`.
    pub(crate) fn new(owner: Arc<T>, name: &'static CStr) -> Result<Self> {
        let line = owner.line().ok_or(ENXIO)?;
        let number = line.number;
        // SAFETY: The function has no requirement.
        if unsafe { ffi::sluice_irq_is_percpu_devid(number) } {
            return Err(EINVAL);
        }
        // SAFETY: The cookie is the `T` that `handle` expects, and lives until `drop` has freed the
        // interrupt. The name is static.
        to_result(unsafe {
            ffi::request_threaded_irq(
                number,
                Some(Self::handle),
                None,
                ffi::IRQF_NO_THREAD as c_ulong,
                name.as_char_ptr(),
                Arc::as_ptr(&owner).cast_mut().cast(),
            )
        })?;
        line.requested.store(true, Relaxed);
        // INVARIANT: Requested above.
        Ok(Self { number, owner })
    }

    /// # Safety
    ///
    /// Only as the handler that [`Request::new`] installs.
    unsafe extern "C" fn handle(number: c_int, cookie: *mut c_void) -> ffi::irqreturn_t {
        // SAFETY: By the type invariant, the cookie is a live `T`.
        let owner = unsafe { &*cookie.cast::<T>() };
        if let Some(line) = owner.line() {
            // SAFETY: The interrupt is ours, and this variant does not wait for its handler.
            unsafe { ffi::disable_irq_nosync(number as u32) };
            line.cpu.store(CpuId::current().as_u32(), Relaxed);
            line.masked.store(true, Release);
        }
        // SAFETY: A handler that is not threaded runs with interrupts off.
        owner.interrupted(unsafe { LocalInterruptDisabled::assume_disabled() });
        ffi::irqreturn::IRQ_HANDLED
    }
}

impl<T: Handler> Drop for Request<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this is our request. It waits for a running handler.
        unsafe { ffi::free_irq(self.number, Arc::as_ptr(&self.owner).cast_mut().cast()) };
        if let Some(line) = self.owner.line() {
            line.masked.store(false, Release);
        }
    }
}
