// SPDX-License-Identifier: GPL-2.0

//! Time, for code that runs with interrupts off.

/// A monotonic time or a duration, in nanoseconds.
pub(crate) type Nanos = u64;

/// `CLOCK_MONOTONIC`.
pub(crate) trait Clock {
    /// Returns the current time.
    fn now(&self) -> Nanos;

    /// Marks one turn of a busy wait.
    fn relax(&self);

    /// Spins until `done` holds or `timeout` has passed, and returns whether it held.
    fn spin_until(&self, timeout: Nanos, mut done: impl FnMut() -> bool) -> bool {
        if done() {
            return true;
        }
        let deadline = self.now().saturating_add(timeout);
        loop {
            // Sampled first, so that a stall between the two tests is not taken for a timeout.
            let expired = self.now() >= deadline;
            let is_done = done();
            if is_done || expired {
                return is_done;
            }
            self.relax();
        }
    }
}
