// SPDX-License-Identifier: GPL-2.0

//! The way in which an ETR's FULL output reaches an interrupt.

use super::route::{BoundRoute, Connected, NoRoute};
use crate::{
    logic::primitives::Irq,
    os::irq::{Interrupt, Line},
};
use kernel::{
    device::property::FwNode,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
};

pub(super) struct Watermark {
    /// The interrupt that FULL can reach, or why there is none.
    pub(super) interrupt: Result<Interrupt, NoRoute>,
    pub(super) line: Arc<Line>,
    /// The way there, unless the ETR has an interrupt of its own.
    route: Option<Arc<BoundRoute>>,
    /// Whether the last attempt to connect it failed.
    unavailable: AtomicFlag,
}

impl Watermark {
    /// `own` is the interrupt of the ETR itself, if it has one.
    pub(super) fn find(etr: &FwNode, own: Option<Interrupt>) -> Result<Arc<Self>> {
        let (interrupt, route) = match own.ok_or_else(|| BoundRoute::find(etr)) {
            Ok(own) => (Ok(own), None),
            Err(Ok(route)) => (Ok(route.interrupt), Some(route)),
            Err(Err(why)) => (Err(why), None),
        };
        let watermark = Self {
            interrupt,
            line: Line::new()?,
            route,
            unavailable: AtomicFlag::new(false),
        };
        Ok(Arc::new(watermark, GFP_KERNEL)?)
    }

    /// Returns its name in `flow/mode`, if it can be used.
    pub(super) fn name(&self) -> Option<&'static str> {
        let is_usable = self.line.number().is_some() && !self.unavailable.load(Relaxed);
        is_usable.then_some(if self.route.is_some() { "cti" } else { "irq" })
    }

    /// Makes FULL reach the line for one session. Between sessions the CTIs are free for debuggers,
    /// and may be powered down.
    pub(super) fn connect(&self) -> Result<Option<Connected>, NoRoute> {
        self.interrupt?;
        self.line.number().ok_or(NoRoute::NoInterrupt)?;
        let connected = self.route.as_ref().map(BoundRoute::connect).transpose();
        self.unavailable.store(connected.is_err(), Relaxed);
        connected
    }
}

impl Irq for Watermark {
    fn is_local(&self) -> bool {
        self.line.is_local()
    }

    fn make_local(&self) {
        self.line.make_local();
    }

    fn mask(&self) {
        self.line.set_masked(true);
    }

    fn unmask(&self) {
        self.line.set_masked(false);
    }

    fn acknowledge(&self) {
        self.route.iter().for_each(|route| route.acknowledge());
    }
}
