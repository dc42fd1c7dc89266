// SPDX-License-Identifier: GPL-2.0

//! Hands a parent's stack to its child.
//!
//! A thread's calls of `clone` are matched to its children by their turns. Times only correct the
//! count, after a call that has failed or was not seen.

use rustc_hash::FxHashMap;

use super::stack::Stack;
use super::{Recording, ThreadId};

const CLONE: u16 = 220;
const CLONE3: u16 = 435;

/// How many tasks a thread has created.
#[derive(Default)]
pub struct Clones {
    count: usize,
    /// Its last system call may have failed to create the last of those.
    is_unsure: bool,
}

pub struct Forks<'a> {
    recording: &'a Recording,
    /// The stack at each fork whose child has not run yet, and where the child starts.
    stacks: FxHashMap<(ThreadId, u32), (u64, Stack<'a>)>,
}

impl<'a> Forks<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        Self {
            recording,
            stacks: FxHashMap::default(),
        }
    }

    /// Takes a system call of thread `id`, with its number and the address that it returns to.
    pub fn note(
        &mut self,
        id: ThreadId,
        clones: &mut Clones,
        (number, resume): (Option<u16>, u64),
        time: u64,
        stack: &Stack<'a>,
    ) {
        let is_clone = matches!(number, Some(CLONE | CLONE3));
        let thread = (is_clone || clones.is_unsure).then(|| self.recording.index.tasks.get(id));
        let Some(children) = thread.flatten().map(|thread| &thread.children) else {
            return;
        };
        let error = self.recording.clock.error();
        let created_by = |time: u64| children.partition_point(|(created, _)| *created <= time);
        clones.count = (clones.count).clamp(
            created_by(time.saturating_sub(error)),
            created_by(time.saturating_add(error)),
        );
        if is_clone
            && children
                .get(clones.count)
                .is_some_and(|(_, is_process)| *is_process)
        {
            self.stacks
                .insert((id, clones.count as u32), (resume, stack.clone()));
        }
        (clones.count, clones.is_unsure) = (clones.count + usize::from(is_clone), is_clone);
    }

    /// The stack with which thread `id` starts at `address`, if it has one from its parent.
    pub fn inherit(&mut self, id: ThreadId, address: u64) -> Option<Stack<'a>> {
        let (start, stack) = self
            .stacks
            .remove(&self.recording.index.tasks.get(id)?.parent?)?;
        (start == address).then_some(stack)
    }
}
