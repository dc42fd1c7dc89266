// SPDX-License-Identifier: GPL-2.0

//! The way in which an ETR's FULL output reaches an interrupt.

use super::route::{BoundRoute, Connected, NoRoute};
use crate::{
    logic::primitives::Irq,
    os::{compat::AtomicFlag, irq::Line},
};
use kernel::{
    device::property::FwNode,
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

const NO_INTERRUPT: NoRoute =
    NoRoute("the interrupt is taken or per-CPU: describe an SPI of its own");

pub(super) struct Watermark {
    /// The interrupt that FULL can reach, or why there is none.
    pub(super) line: Result<Arc<Line>, NoRoute>,
    /// The way there, unless the ETR has an interrupt of its own.
    route: Option<Arc<BoundRoute>>,
    /// Whether the last attempt to connect it failed.
    unavailable: AtomicFlag,
}

impl Watermark {
    /// `own` is the interrupt of the ETR itself, if it has one.
    pub(super) fn find(etr: &FwNode, own: Option<Line>) -> Result<Arc<Self>> {
        let (line, route) = match own.ok_or_else(|| BoundRoute::find(etr)) {
            Ok(own) => (Ok(Arc::new(own, GFP_KERNEL)?), None),
            Err(Ok(route)) => (Ok(route.line.clone()), Some(route)),
            Err(Err(why)) => (Err(why), None),
        };
        let watermark = Self {
            line,
            route,
            unavailable: AtomicFlag::new(false),
        };
        Ok(Arc::new(watermark, GFP_KERNEL)?)
    }

    /// Returns its name in `flow/mode`, if it can be used.
    pub(super) fn name(&self) -> Option<&'static str> {
        let is_usable = self.line.as_ref().ok()?.is_requested() && !self.unavailable.load(Relaxed);
        is_usable.then_some(if self.route.is_some() { "cti" } else { "irq" })
    }

    /// Makes FULL reach the line for one session. Between sessions the CTIs are free for debuggers,
    /// and may be powered down.
    pub(super) fn connect(&self) -> Result<Option<Connected>, NoRoute> {
        if !self.line.clone()?.is_requested() {
            return Err(NO_INTERRUPT);
        }
        let connected = self.route.as_ref().map(BoundRoute::connect).transpose();
        self.unavailable.store(connected.is_err(), Relaxed);
        connected
    }
}

impl Irq for Watermark {
    fn is_local(&self, may_move: bool) -> bool {
        self.line.iter().any(|line| line.is_local(may_move))
    }

    fn mask(&self) {
        self.line.iter().for_each(|line| line.mask());
    }

    fn unmask(&self) {
        self.line.iter().for_each(|line| line.unmask());
    }

    fn acknowledge(&self) {
        self.route.iter().for_each(|route| route.acknowledge());
    }
}
