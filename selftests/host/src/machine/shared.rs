// SPDX-License-Identifier: GPL-2.0

//! The locks and atomics of the simulated kernel.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use crate::logic::primitives::{Atomic, Kernel};

pub struct Simulated;

impl Kernel for Simulated {
    type Lock<T> = Lock<T>;
    type Atomic = Word;
}

pub type Word = Rc<Cell<u64>>;

impl Atomic for Word {
    fn zero() -> Self {
        Self::default()
    }

    fn get(&self) -> u64 {
        Cell::get(self)
    }

    fn swap(&self, value: u64) -> u64 {
        self.replace(value)
    }
}

/// A CPU takes locks in this order only.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Rank {
    Etr,
    Controls,
}

pub struct Lock<T> {
    pub rank: Rank,
    pub data: RefCell<T>,
}

impl<T> Lock<T> {
    pub fn new(rank: Rank, data: T) -> Self {
        let data = RefCell::new(data);
        Self { rank, data }
    }
}
