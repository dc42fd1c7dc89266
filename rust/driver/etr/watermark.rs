// SPDX-License-Identifier: GPL-2.0

//! The way in which an ETR's FULL output reaches an interrupt.

use super::route::{Connection, NoRoute, Route};
use crate::os::irq::{Interrupt, Line};
use kernel::{
    device::property::FwNode,
    sync::atomic::{AtomicFlag, Relaxed},
};

pub(in crate::driver) struct Watermark {
    pub(super) line: Line,
    /// `None` if the ETR has an interrupt of its own.
    route: Option<Route>,
    /// Whether the last attempt to connect it failed.
    unavailable: AtomicFlag,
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
            line: Line::new(interrupt),
            route,
            unavailable: AtomicFlag::new(false),
        })
    }

    /// Returns the value of `flow/mode` for a sink with `watermark`.
    pub(super) fn mode(watermark: Option<&Self>) -> &'static str {
        match watermark.filter(|watermark| {
            watermark.line.is_requested() && !watermark.unavailable.load(Relaxed)
        }) {
            Some(Self { route: Some(_), .. }) => "cti",
            Some(Self { route: None, .. }) => "irq",
            None => "timer",
        }
    }

    /// Makes FULL reach the line for one recording. Between recordings the CTIs are free for
    /// debuggers, and may be powered down.
    pub(super) fn connect(&self) -> Result<Option<Connection>, NoRoute> {
        if !self.line.is_requested() {
            return Err(NoRoute::NoInterrupt);
        }
        let connection = self.route.as_ref().map(Route::connect).transpose();
        self.unavailable.store(connection.is_err(), Relaxed);
        connection
    }

    /// Returns what would keep a recording from connecting it now.
    pub(super) fn obstacle(&self) -> Option<NoRoute> {
        match self.connect() {
            Ok(connection) => connection.into_iter().for_each(|c| self.disconnect(c)),
            Err(obstacle) => return Some(obstacle),
        }
        None
    }

    pub(super) fn disconnect(&self, connection: Connection) {
        if let Some(route) = &self.route {
            route.disconnect(connection);
        }
    }

    /// Readies the connected line for its next interrupt.
    pub(super) fn unmask(&self) {
        if let Some(route) = &self.route {
            route.acknowledge();
        }
        self.line.unmask();
    }
}
