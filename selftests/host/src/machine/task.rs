// SPDX-License-Identifier: GPL-2.0

//! A traced task, and the coroutine in which it runs the logic's wait loop.

use corosensei::{stack::DefaultStack, Coroutine, Yielder};

use crate::logic::{
    primitives,
    throttle::{self, TaskWork, Waiter},
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Blocked,
    Runnable,
    /// Throttled, and on the queue of its ring.
    Sleeping {
        turn: u64,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Task {
    pub state: State,
    /// The CPU whose run queue it is on.
    pub cpu: usize,
    pub on_cpu: bool,
    /// The packets that it has yet to send at full speed.
    pub work: usize,
    pub traits: primitives::Task,
    /// It has a task work that is not complete.
    pub has_task_work: bool,
    /// It is in the wait loop.
    pub is_waiting: bool,
    /// The ring that it last peeked at.
    pub ring: usize,
}

/// What the wait loop asks of whichever CPU its task is on.
pub enum Call {
    Peek(Waiter),
    Sleep,
}

#[derive(Default)]
pub struct Answer {
    pub waiter: Waiter,
    pub sleeps: bool,
}

/// A task in the wait loop, and the answer to its last call.
pub struct Wait {
    pub coroutine: Coroutine<Answer, Call, ()>,
    pub answer: Answer,
}

impl Wait {
    pub fn new(stack: DefaultStack) -> Self {
        Self {
            coroutine: Coroutine::with_stack(stack, |yielder, _| {
                throttle::wait(&mut Calls(yielder))
            }),
            answer: Answer::default(),
        }
    }
}

struct Calls<'a>(&'a Yielder<Answer, Call>);

impl TaskWork for Calls<'_> {
    fn peek(&mut self, waiter: &mut Waiter) -> bool {
        let answer = self.0.suspend(Call::Peek(std::mem::take(waiter)));
        *waiter = answer.waiter;
        answer.sleeps
    }

    fn sleep(&mut self) {
        self.0.suspend(Call::Sleep);
    }
}
