// SPDX-License-Identifier: GPL-2.0

//! Callbacks for CPUs that come and go.

use super::ffi;
use core::cell::UnsafeCell;
use kernel::{container_of, cpu::CpuId, error::to_result, prelude::*, types::Opaque};

/// The callbacks. Each runs on its CPU, one at a time, in a thread that may sleep.
pub(crate) trait Hotplug: Send + Sync + 'static {
    /// The CPU has come online, or was online when the [`Registration`] was made.
    fn online(&mut self, cpu: CpuId);

    /// The CPU is about to go offline, or the [`Registration`] is being dropped. perf has not yet
    /// stopped its events.
    fn offline(&self);
}

struct Instance<T> {
    node: Opaque<ffi::hlist_node>,
    callbacks: UnsafeCell<T>,
}

/// A `T` that is being called.
///
/// # Invariants
///
/// `state` is set up with the callbacks of `Self`, and has `instance` as its only instance.
pub(crate) struct Registration<T: Hotplug> {
    state: ffi::cpuhp_state,
    instance: Pin<KBox<Instance<T>>>,
}

// SAFETY: The state can be removed on any CPU, and `T` is `Send`.
unsafe impl<T: Hotplug> Send for Registration<T> {}
// SAFETY: There is no method that takes `&self`.
unsafe impl<T: Hotplug> Sync for Registration<T> {}

impl<T: Hotplug> Registration<T> {
    /// Registers `callbacks`, and calls them for the CPUs that are online.
    pub(crate) fn new(name: &'static CStr, callbacks: T) -> Result<Self> {
        let (node, callbacks) = (Opaque::zeroed(), UnsafeCell::new(callbacks));
        let instance = KBox::pin(Instance { node, callbacks }, GFP_KERNEL)?;
        // SAFETY: The name is static, and the callbacks take an instance, as the last argument
        // says. The kernel keeps both kinds in one union. The node is that of an `Instance<T>`,
        // which stays in place until `drop` has removed it.
        unsafe {
            let state = ffi::__cpuhp_setup_state(
                ffi::cpuhp_state_CPUHP_AP_ONLINE_DYN,
                name.as_char_ptr(),
                false,
                Some(core::mem::transmute::<Multi, Single>(Self::call::<true>)),
                Some(core::mem::transmute::<Multi, Single>(Self::call::<false>)),
                true,
            );
            to_result(state)?;
            let errno = ffi::__cpuhp_state_add_instance(state, instance.node.get(), true);
            to_result(errno).inspect_err(|_| ffi::__cpuhp_remove_state(state, false))?;
            // INVARIANT: Set up above.
            Ok(Self { state, instance })
        }
    }

    /// # Safety
    ///
    /// Only for the hotplug core to call, with the node of our instance.
    unsafe extern "C" fn call<const ONLINE: bool>(_: c_uint, node: *mut ffi::hlist_node) -> c_int {
        // SAFETY: The caller guarantees that the node is in a live `Instance<T>`. The hotplug
        // locks let one callback of a state run at a time.
        let callbacks = unsafe {
            let instance = container_of!(Opaque::cast_from(node), Instance<T>, node);
            &mut *(*instance).callbacks.get()
        };
        match ONLINE {
            true => callbacks.online(CpuId::current()),
            false => callbacks.offline(),
        }
        0
    }
}

type Single = unsafe extern "C" fn(c_uint) -> c_int;
type Multi = unsafe extern "C" fn(c_uint, *mut ffi::hlist_node) -> c_int;

impl<T: Hotplug> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the state and its instance are ours.
        unsafe {
            ffi::__cpuhp_state_remove_instance(self.state, self.instance.node.get(), true);
            ffi::__cpuhp_remove_state(self.state, false);
        }
    }
}
