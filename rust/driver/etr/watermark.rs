// SPDX-License-Identifier: GPL-2.0

//! The way in which an ETR's FULL output reaches an interrupt.

use super::route::{Connection, NoRoute, Route};
use crate::{
    logic::primitives::Irq,
    os::irq::{Interrupt, Line},
};
use kernel::{
    device::property::FwNode,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
};

pub(super) struct Watermark {
    pub(super) line: Arc<Line>,
    /// `None` if the ETR has an interrupt of its own.
    route: Option<Route>,
    /// Whether the last attempt to connect it failed.
    unavailable: AtomicFlag,
    /// Whether the route's CTIs are powered and ours.
    connected: AtomicFlag,
}

impl Watermark {
    /// `own` is the interrupt of the ETR itself, if it has one.
    pub(super) fn find(etr: &FwNode, own: Option<Interrupt>) -> Result<Self, NoRoute> {
        let (interrupt, route) = if let Some(interrupt) = own {
            (interrupt, None)
        } else {
            let route = Route::find(etr)?;
            (route.interrupt, Some(route))
        };
        Ok(Self {
            line: Line::new(interrupt)?,
            route,
            unavailable: AtomicFlag::new(false),
            connected: AtomicFlag::new(false),
        })
    }

    /// Returns its name in `flow/mode`, if it can be used.
    pub(super) fn name(&self) -> Option<&'static str> {
        let is_usable = self.line.is_requested() && !self.unavailable.load(Relaxed);
        is_usable.then_some(if self.route.is_some() { "cti" } else { "irq" })
    }

    /// Makes FULL reach the line for one session. Between sessions the CTIs are free for debuggers,
    /// and may be powered down.
    pub(super) fn connect(&self) -> Result<Option<Connection>, NoRoute> {
        if !self.line.is_requested() {
            return Err(NoRoute::NoInterrupt);
        }
        let connection = self.route.as_ref().map(Route::connect).transpose();
        self.unavailable.store(connection.is_err(), Relaxed);
        self.connected.store(connection.is_ok(), Relaxed);
        connection
    }

    pub(super) fn disconnect(&self, connection: Option<Connection>) {
        self.connected.store(false, Relaxed);
        if let (Some(route), Some(connection)) = (&self.route, connection) {
            route.disconnect(connection);
        }
    }

    /// Returns what would keep a session from connecting it now.
    pub(super) fn obstacle(&self) -> Option<NoRoute> {
        self.connect()
            .map(|connection| self.disconnect(connection))
            .err()
    }
}

impl Irq for Option<Watermark> {
    fn is_local(&self) -> bool {
        self.as_ref().is_some_and(|this| this.line.is_local())
    }

    fn make_local(&self) {
        self.iter().for_each(|this| this.line.make_local());
    }

    fn mask(&self) {
        self.iter().for_each(|this| this.line.mask());
    }

    fn unmask(&self) {
        self.iter().for_each(|this| this.line.unmask());
    }

    fn acknowledge(&self) {
        let connected = self.iter().filter(|this| this.connected.load(Relaxed));
        connected
            .flat_map(|this| &this.route)
            .for_each(Route::acknowledge);
    }
}
