// SPDX-License-Identifier: GPL-2.0

//! A level interrupt that each CPU has one of.

use super::ffi;
use kernel::{
    cpu::{nr_cpu_ids, CpuId},
    cpumask::Cpumask,
    error::to_result,
    interrupt::LocalInterruptDisabled,
    platform,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
};

/// The owner of some [`Lines`].
pub(crate) trait Handler: Send + Sync + 'static {
    /// Returns the lines, which must always be the same.
    fn lines(&self) -> &Lines;

    /// Called in hard interrupt context. It must lower or mask this CPU's line.
    fn interrupted(&self, irqs_off: &LocalInterruptDisabled);
}

/// The per-CPU interrupt of a device.
///
/// # Invariants
///
/// `number` is a per-CPU interrupt. `affinity` belongs to its controller, which is never removed.
pub(crate) struct Lines {
    number: u32,
    affinity: *const ffi::cpumask,
    /// For each CPU, whether its line is in use.
    open: KVec<AtomicFlag>,
}

// SAFETY: The mask is never written.
unsafe impl Send for Lines {}
// SAFETY: As above.
unsafe impl Sync for Lines {}

impl Lines {
    /// Finds the first interrupt of `device`. Fails with `EINVAL` if that is not per-CPU.
    pub(crate) fn of(device: &platform::Device) -> Result<Self> {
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
        let mut open = KVec::new();
        for _ in 0..nr_cpu_ids() {
            open.push(AtomicFlag::new(false), GFP_KERNEL)?;
        }
        // INVARIANT: Checked above.
        Ok(Self {
            number: number as u32,
            affinity,
            open,
        })
    }

    /// Returns whether firmware says that `cpu` has the interrupt.
    pub(crate) fn reach(&self, cpu: CpuId) -> bool {
        // SAFETY: By the type invariant, the mask is live.
        unsafe { Cpumask::from_raw(self.affinity) }.test(cpu)
    }

    /// Starts or stops using this CPU's line. None may be in use when the [`Request`] is dropped.
    pub(crate) fn set_open(&self, irqs_off: &LocalInterruptDisabled, open: bool) {
        if let Some(flag) = self.open.get(CpuId::current().as_u32() as usize) {
            flag.store(open, Relaxed);
        }
        if open {
            self.unmask(irqs_off);
        } else {
            self.mask(irqs_off);
        }
    }

    /// Unmasks this CPU's line, if it is in use.
    pub(crate) fn unmask(&self, _irqs_off: &LocalInterruptDisabled) {
        let open = self.open.get(CpuId::current().as_u32() as usize);
        if open.is_some_and(|open| open.load(Relaxed)) {
            // SAFETY: By the type invariant, the interrupt is per-CPU.
            unsafe { ffi::enable_percpu_irq(self.number, ffi::IRQF_TRIGGER_NONE) }
        }
    }

    /// Masks this CPU's line.
    pub(crate) fn mask(&self, _irqs_off: &LocalInterruptDisabled) {
        // SAFETY: By the type invariant, the interrupt is per-CPU.
        unsafe { ffi::disable_percpu_irq(self.number) }
    }
}

/// The installed handler of some [`Lines`].
///
/// # Invariants
///
/// The interrupt is requested with `cookies`, a per-CPU variable that points to `*owner`.
pub(crate) struct Request<T: Handler> {
    cookies: *mut c_void,
    owner: Arc<T>,
}

// SAFETY: The interrupt can be freed on any CPU, and `T` is `Send`.
unsafe impl<T: Handler> Send for Request<T> {}
// SAFETY: There is no method that takes `&self`.
unsafe impl<T: Handler> Sync for Request<T> {}

impl<T: Handler> Request<T> {
    /// Installs the handler for the lines of `owner`.
    pub(crate) fn new(owner: Arc<T>, name: &'static CStr) -> Result<Self> {
        let lines = owner.lines();
        // SAFETY: Each possible CPU's cookie is set to the `T` that `handle` expects, which lives
        // until `drop` has freed the interrupt. The name is static.
        let cookies = unsafe {
            let cookies = ffi::sluice_alloc_percpu_pointer();
            if cookies.is_null() {
                return Err(ENOMEM);
            }
            for cpu in (0..nr_cpu_ids()).filter(|&cpu| ffi::sluice_cpu_possible(cpu)) {
                *ffi::sluice_per_cpu_pointer(cookies, cpu) = Arc::as_ptr(&owner).cast_mut().cast();
            }
            to_result(ffi::request_percpu_irq_affinity(
                lines.number,
                Some(Self::handle),
                name.as_char_ptr(),
                lines.affinity,
                cookies,
            ))
            .inspect_err(|_| ffi::free_percpu(cookies))?;
            cookies
        };
        // INVARIANT: Requested above.
        Ok(Self { cookies, owner })
    }

    /// # Safety
    ///
    /// Only as the handler that [`Request::new`] installs.
    unsafe extern "C" fn handle(_number: c_int, cookie: *mut c_void) -> ffi::irqreturn_t {
        // SAFETY: By the type invariant, the cookie points to a live `T`. A per-CPU handler runs
        // with interrupts off.
        let (owner, irqs_off) = unsafe {
            (
                &**cookie.cast::<*const T>(),
                LocalInterruptDisabled::assume_disabled(),
            )
        };
        owner.interrupted(irqs_off);
        ffi::irqreturn::IRQ_HANDLED
    }
}

impl<T: Handler> Drop for Request<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this is our request. A handler that is still running has
        // interrupts off, so a grace period outlasts it.
        unsafe {
            ffi::free_percpu_irq(self.owner.lines().number, self.cookies);
            ffi::synchronize_rcu();
            ffi::free_percpu(self.cookies);
        }
    }
}
