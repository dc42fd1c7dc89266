// SPDX-License-Identifier: GPL-2.0

//! Keeps the stacks of coroutines, since mapping one takes longer than a short schedule.

use std::cell::RefCell;

use corosensei::stack::DefaultStack;

thread_local! {
    static STACKS: RefCell<Vec<DefaultStack>> = RefCell::default();
}

pub fn take() -> DefaultStack {
    STACKS.with_borrow_mut(Vec::pop).unwrap_or_default()
}

pub fn give_back(stack: DefaultStack) {
    STACKS.with_borrow_mut(|stacks| stacks.push(stack));
}
