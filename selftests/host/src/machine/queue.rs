// SPDX-License-Identifier: GPL-2.0

//! A ring as the watcher has it: its user page, and the tasks that sleep on it.

use std::{cell::RefCell, rc::Rc};

use super::{shared::Simulated, task::State, world::World};
use crate::logic::{
    user_page::UserPage,
    watcher::{Watch, WatchedRing},
};

pub struct Queue {
    pub ring: usize,
    pub watch: Watch<Simulated>,
    pub world: Rc<RefCell<World>>,
}

impl World {
    /// Returns the task that has slept on `ring` for longest.
    pub fn first_sleeper(&self, ring: usize) -> Option<usize> {
        let turn = |task: usize| match self.tasks[task].state {
            State::Sleeping { turn } if self.tasks[task].ring == ring => Some((turn, task)),
            _ => None,
        };
        Some((0..self.tasks.len()).filter_map(turn).min()?.1)
    }
}

impl WatchedRing for Queue {
    type Kernel = Simulated;

    fn watch(&self) -> &Watch<Simulated> {
        &self.watch
    }

    fn user_page(&self) -> UserPage {
        let world = self.world.borrow();
        let (aux, data) = (&world.rings[self.ring], &world.data_rings[self.ring]);
        UserPage {
            aux_tail: aux.head() - aux.unread(),
            data_head: data.head,
            data_tail: data.tail,
            data_size: data.size,
            data_watermark: 0,
        }
    }

    fn has_sleepers(&self) -> bool {
        self.world.borrow().first_sleeper(self.ring).is_some()
    }

    fn wake_one(&self) {
        let mut world = self.world.borrow_mut();
        let task = world.first_sleeper(self.ring).unwrap();
        world.tasks[task].state = State::Runnable;
    }
}
