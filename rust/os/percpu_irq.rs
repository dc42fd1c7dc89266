// SPDX-License-Identifier: GPL-2.0

//! A level interrupt that each CPU has one of.

use super::{
    ffi,
    irq::{Handler, NAME},
    irqs_off::IrqsOff,
};
use crate::logic::primitives::Irq;
use kernel::{
    cpu::CpuId,
    cpumask::Cpumask,
    error::to_result,
    platform,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Full, Relaxed},
        rcu::synchronize_rcu,
        Arc,
    },
};

/// The per-CPU interrupt of a device.
///
/// # Invariants
///
/// `number` is a per-CPU interrupt. `affinity` belongs to its controller, which is never removed. A
/// line is unmasked only while `requested` is set, with interrupts off.
pub(crate) struct Lines {
    number: u32,
    affinity: *const ffi::cpumask,
    requested: AtomicFlag,
}

// SAFETY: The mask is never written.
unsafe impl Send for Lines {}
// SAFETY: As above.
unsafe impl Sync for Lines {}

impl Lines {
    /// Finds the first interrupt of `device`. Fails with `EINVAL` if that is not per-CPU.
    pub(crate) fn of(device: &platform::Device) -> Result<Arc<Self>> {
        let mut affinity = core::ptr::null();
        // SAFETY: The device is live, and `affinity` is writable.
        let number = unsafe {
            ffi::platform_get_irq_affinity(super::platform::raw(device), 0, &mut affinity)
        };
        to_result(number)?;
        // SAFETY: The function has no requirement.
        if affinity.is_null() || !unsafe { ffi::sluice_irq_is_percpu_devid(number as u32) } {
            return Err(EINVAL);
        }
        // INVARIANT: Checked above.
        let lines = Self {
            number: number as u32,
            affinity,
            requested: AtomicFlag::new(false),
        };
        Ok(Arc::new(lines, GFP_KERNEL)?)
    }

    /// Returns whether firmware says that `cpu` has the interrupt.
    pub(crate) fn reach(&self, cpu: CpuId) -> bool {
        // SAFETY: By the type invariant, the mask is live.
        unsafe { Cpumask::from_raw(self.affinity) }.test(cpu)
    }

    /// Masks or unmasks this CPU's line, if it has one with a handler.
    fn set_masked(&self, masked: bool) {
        IrqsOff::with(|_| {
            if self.requested.load(Relaxed) && self.reach(CpuId::current()) {
                // SAFETY: By the type invariant, the interrupt is per-CPU.
                unsafe {
                    match masked {
                        true => ffi::disable_percpu_irq(self.number),
                        false => ffi::enable_percpu_irq(self.number, ffi::IRQF_TRIGGER_NONE),
                    }
                }
            }
        });
    }
}

impl Irq for Lines {
    fn mask(&self) {
        self.set_masked(true);
    }

    fn unmask(&self) {
        self.set_masked(false);
    }
}

/// The installed handler of some [`Lines`].
///
/// # Invariants
///
/// The interrupt is requested with `cookies`, a per-CPU variable that points to `*_handler`.
pub(crate) struct Registration<T: Handler> {
    lines: Arc<Lines>,
    cookies: *mut c_void,
    _handler: Arc<T>,
}

// SAFETY: The interrupt can be freed on any CPU, and `T` is `Send`.
unsafe impl<T: Handler> Send for Registration<T> {}
// SAFETY: There is no method that takes `&self`.
unsafe impl<T: Handler> Sync for Registration<T> {}

impl<T: Handler> Registration<T> {
    /// Installs `handler`. Every line is masked at first.
    pub(crate) fn new(lines: Arc<Lines>, handler: Arc<T>) -> Result<Self> {
        // SAFETY: Each possible CPU's cookie is set to the `T` that `handle` expects, which lives
        // until `drop` has freed the interrupt. The name is static.
        let cookies = unsafe {
            let cookies = ffi::sluice_alloc_percpu_pointer(Arc::as_ptr(&handler).cast_mut().cast());
            if cookies.is_null() {
                return Err(ENOMEM);
            }
            to_result(ffi::request_percpu_irq_affinity(
                lines.number,
                Some(Self::handle),
                NAME.as_char_ptr(),
                lines.affinity,
                cookies,
            ))
            .inspect_err(|_| ffi::free_percpu(cookies))?;
            cookies
        };
        lines.requested.store(true, Relaxed);
        // INVARIANT: Requested above.
        Ok(Self {
            lines,
            cookies,
            _handler: handler,
        })
    }

    /// # Safety
    ///
    /// Only as the handler that [`Registration::new`] installs.
    unsafe extern "C" fn handle(_number: c_int, cookie: *mut c_void) -> ffi::irqreturn_t {
        // SAFETY: By the type invariant, the cookie points to a live `T`. A per-CPU handler runs
        // with interrupts off.
        unsafe { IrqsOff::assume(|irqs_off| (**cookie.cast::<*const T>()).interrupt(irqs_off)) };
        ffi::irqreturn::IRQ_HANDLED
    }
}

impl<T: Handler> Drop for Registration<T> {
    fn drop(&mut self) {
        self.lines.requested.xchg(false, Full);
        let (number, cpus) = (self.lines.number, self.lines.affinity);
        // SAFETY: By the type invariant, this is our request.
        unsafe {
            // The kernel would keep the handler if any line were unmasked.
            ffi::sluice_disable_percpu_irq_everywhere(number as c_ulong, cpus);
            ffi::free_percpu_irq(number, self.cookies);
            // A handler that is still running has interrupts off, so a grace period outlasts it.
            synchronize_rcu();
            ffi::free_percpu(self.cookies);
        }
    }
}
