// SPDX-License-Identifier: GPL-2.0

//! Where a task is in its kernel stack, as far as the meter cares.

/// Code that counts together with everything that it calls.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    Driver,
    CoreSight,
    Scheduler,
    Setup,
}

/// The calls since one exception was taken. An exception is not a callee, so it starts afresh.
#[derive(Default)]
pub(crate) struct Frame {
    depth: i64,
    /// The depth at which each scope was entered, while it lasts.
    scopes: [Option<i64>; 4],
    /// The function through which the driver was entered.
    pub entry: usize,
    pub is_interrupt: bool,
    pub called_driver: bool,
    /// Instructions in no scope.
    pub unscoped: u64,
}

impl Frame {
    pub fn is_in(&self, scope: Scope) -> bool {
        self.scopes[scope as usize].is_some()
    }

    pub fn is_in_any(&self) -> bool {
        self.scopes.iter().any(Option::is_some)
    }

    pub fn enter(&mut self, scope: Scope) {
        self.scopes[scope as usize].get_or_insert(self.depth);
    }

    pub fn call(&mut self) {
        self.depth += 1;
    }

    pub fn ret(&mut self) {
        for scope in &mut self.scopes {
            scope.take_if(|depth| *depth == self.depth);
        }
        self.depth -= 1;
    }
}

#[derive(Default)]
pub(crate) struct Task {
    pub frame: Frame,
    interrupted: Vec<Frame>,
    /// By this task and its ancestors, since counting began.
    pub execs: u32,
}

impl Task {
    pub fn child(&self) -> Self {
        Self {
            execs: self.execs,
            ..Self::default()
        }
    }

    pub fn take_exception(&mut self, is_interrupt: bool) {
        let frame = Frame {
            is_interrupt,
            ..Frame::default()
        };
        self.interrupted
            .push(std::mem::replace(&mut self.frame, frame));
    }

    /// The exception may have been taken before counting began.
    pub fn return_from_exception(&mut self) -> Frame {
        std::mem::replace(&mut self.frame, self.interrupted.pop().unwrap_or_default())
    }
}
