// SPDX-License-Identifier: GPL-2.0

//! A level interrupt that its driver routes and masks: an ordinary one, or one for each CPU.
//!
//! The `kernel` crate has no per-CPU interrupt, and requests others only on buses that it knows.

use super::{
    bus,
    compat::{synchronize_rcu, AtomicFlag, IRQ_HANDLED},
    ffi,
    irqs_off::IrqsOff,
};
use crate::logic::primitives::Irq;
use kernel::{
    c_str,
    cpu::CpuId,
    cpumask::CpumaskVar,
    error::to_result,
    platform,
    prelude::*,
    sync::{
        atomic::{Full, Relaxed},
        Arc,
    },
};

/// The callback.
pub(crate) trait Handler: Send + Sync + 'static {
    /// Called in hard interrupt context. Sooner or later it must lower or mask the line.
    fn interrupt(&self, irqs_off: &IrqsOff);
}

/// An interrupt of one of our devices. If it is per-CPU, [`Irq`] acts on this CPU's line.
///
/// # Invariants
///
/// `cpus` is set only for a per-CPU interrupt. It is masked or unmasked only while `requested` is
/// set, with interrupts off.
pub(crate) struct Line {
    number: u32,
    cpus: Option<CpumaskVar>,
    requested: AtomicFlag,
    /// For an ordinary interrupt, whose masks would nest.
    masked: AtomicFlag,
}

// SAFETY: `cpus` is never written.
unsafe impl Send for Line {}
// SAFETY: As above.
unsafe impl Sync for Line {}

impl Line {
    /// Describes an ordinary interrupt.
    pub(super) fn new(number: u32) -> Self {
        Self {
            number,
            cpus: None,
            requested: AtomicFlag::new(false),
            masked: AtomicFlag::new(false),
        }
    }

    /// Finds the first interrupt of `device`. Fails with `EINVAL` if that is not per-CPU.
    pub(crate) fn per_cpu(device: &platform::Device) -> Result<Self> {
        let (device, cpus) = (bus::raw_platform(device), CpumaskVar::new_zero(GFP_KERNEL)?);
        // SAFETY: The device is live, and `cpus` is writable.
        let number = unsafe { ffi::sluice_platform_get_percpu_irq(device, cpus.as_raw()) };
        to_result(number)?;
        // INVARIANT: The function accepts no other kind.
        Ok(Self {
            cpus: Some(cpus),
            ..Self::new(number as u32)
        })
    }

    /// Takes it for a per-CPU interrupt that every CPU has. Fails with `EINVAL` if it is not one.
    pub(crate) fn on_every_cpu(self) -> Result<Self> {
        let cpus = CpumaskVar::new_zero(GFP_KERNEL)?;
        // SAFETY: The first function checks the number, and `cpus` is writable.
        unsafe {
            if !ffi::sluice_irq_is_percpu_devid(self.number) {
                return Err(EINVAL);
            }
            ffi::sluice_cpumask_copy_possible(cpus.as_raw());
        }
        // INVARIANT: Checked above.
        let cpus = Some(cpus);
        Ok(Self {
            cpus,
            ..Self::new(self.number)
        })
    }

    /// Returns whether firmware says that `cpu` can take it.
    pub(crate) fn reaches(&self, cpu: CpuId) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.test(cpu))
    }

    /// Returns whether it has a handler.
    pub(crate) fn is_requested(&self) -> bool {
        self.requested.load(Relaxed)
    }

    /// Does not wait for the handler.
    fn set_masked(&self, _irqs_off: &IrqsOff, masked: bool) {
        if !self.is_requested() || !self.reaches(CpuId::current()) {
            return;
        }
        // SAFETY: The interrupt is ours, and by the type invariant of the kind that `cpus` says.
        unsafe {
            match (&self.cpus, masked) {
                (Some(_), true) => ffi::disable_percpu_irq(self.number),
                (Some(_), false) => ffi::enable_percpu_irq(self.number, ffi::IRQF_TRIGGER_NONE),
                (None, _) if self.masked.xchg(masked, Full) == masked => {}
                (None, true) => ffi::disable_irq_nosync(self.number),
                (None, false) => ffi::enable_irq(self.number),
            }
        }
    }
}

impl Irq for Line {
    fn is_local(&self, may_move: bool) -> bool {
        // SAFETY: The function checks the number.
        let is_local = || self.cpus.is_some() || unsafe { ffi::sluice_irq_is_local(self.number) };
        if may_move && !is_local() && self.is_requested() {
            // SAFETY: As above.
            unsafe { ffi::sluice_irq_make_local(self.number) }
        }
        is_local()
    }

    fn mask(&self) {
        IrqsOff::with(|irqs_off| self.set_masked(irqs_off, true));
    }

    fn unmask(&self) {
        IrqsOff::with(|irqs_off| self.set_masked(irqs_off, false));
    }
}

/// The installed handler of a [`Line`].
///
/// # Invariants
///
/// The line is requested with `cookie`. That is the address of `*_handler`, or for a per-CPU
/// interrupt a per-CPU variable that holds the address.
pub(crate) struct Registration<T: Handler> {
    line: Arc<Line>,
    cookie: *mut c_void,
    _handler: Arc<T>,
}

// SAFETY: The interrupt can be freed on any CPU, and `T` is `Send`.
unsafe impl<T: Handler> Send for Registration<T> {}
// SAFETY: There is no method that takes `&self`.
unsafe impl<T: Handler> Sync for Registration<T> {}

impl<T: Handler> Registration<T> {
    /// Installs `handler`. A per-CPU interrupt is masked at first. As with a PMU's interrupt, user
    /// space cannot move an ordinary one.
    pub(crate) fn new(line: Arc<Line>, handler: Arc<T>) -> Result<Self> {
        let (irq, name) = (line.number, c_str!("sluice").as_char_ptr());
        let mut cookie = Arc::as_ptr(&handler).cast_mut().cast();
        // SAFETY: The cookie is what its handler expects, and the `T` and the line live until
        // `drop` has freed the interrupt. The name is static.
        unsafe {
            if let Some(cpus) = &line.cpus {
                cookie = ffi::sluice_alloc_percpu_pointer(cookie);
                if cookie.is_null() {
                    return Err(ENOMEM);
                }
                let (handle, cpus) = (Self::handle_per_cpu, cpus.as_raw());
                let errno = ffi::sluice_request_percpu_irq(irq, Some(handle), name, cpus, cookie);
                to_result(errno).inspect_err(|_| ffi::free_percpu(cookie))?;
                line.requested.store(true, Relaxed);
            } else if ffi::sluice_irq_is_percpu_devid(irq) {
                return Err(EINVAL);
            } else {
                let flags = (ffi::IRQF_NO_THREAD | ffi::IRQF_NOBALANCING) as c_ulong;
                let handle = Self::handle;
                // The line may be high already, and the handler must be able to mask it.
                line.requested.store(true, Relaxed);
                let errno = ffi::request_threaded_irq(irq, Some(handle), None, flags, name, cookie);
                to_result(errno).inspect_err(|_| line.requested.store(false, Relaxed))?;
                // A lazy mask would let a level interrupt come once more.
                ffi::sluice_irq_set_unlazy(irq, true);
            }
        }
        // INVARIANT: Requested above.
        Ok(Self {
            line,
            cookie,
            _handler: handler,
        })
    }

    /// # Safety
    ///
    /// Only in a handler that [`Registration::new`] installs, with the address of its `T`.
    unsafe extern "C" fn handle(_number: c_int, handler: *mut c_void) -> ffi::irqreturn_t {
        // SAFETY: The `T` is live. A handler that is not threaded runs with interrupts off.
        unsafe { IrqsOff::assume(|irqs_off| (*handler.cast::<T>()).interrupt(irqs_off)) };
        IRQ_HANDLED
    }

    /// # Safety
    ///
    /// Only as the per-CPU handler that [`Registration::new`] installs.
    unsafe extern "C" fn handle_per_cpu(number: c_int, cookie: *mut c_void) -> ffi::irqreturn_t {
        // SAFETY: By the type invariant, this CPU's cookie holds the address of the `T`.
        unsafe { Self::handle(number, *cookie.cast()) }
    }
}

impl<T: Handler> Drop for Registration<T> {
    fn drop(&mut self) {
        let irq = self.line.number;
        // SAFETY: By the type invariant, this is our request.
        unsafe {
            if let Some(cpus) = &self.line.cpus {
                self.line.requested.xchg(false, Full);
                // The kernel would keep the handler if any CPU's line were unmasked.
                ffi::sluice_disable_percpu_irq_everywhere(irq as c_ulong, cpus.as_raw());
                ffi::free_percpu_irq(irq, self.cookie);
                // A running handler has interrupts off, so a grace period outlasts it.
                synchronize_rcu();
                ffi::free_percpu(self.cookie);
            } else {
                ffi::sluice_irq_set_unlazy(irq, false);
                // This waits for a running handler, which may still have to mask the line.
                ffi::free_irq(irq, self.cookie);
                self.line.requested.store(false, Relaxed);
            }
        }
    }
}
