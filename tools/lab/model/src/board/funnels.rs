// SPDX-License-Identifier: GPL-2.0

//! All the funnels of a board, and which CPUs' trace they let through.

use super::layout::{Device, Layout, Port};
use crate::faults::Faults;
use crate::funnel::Funnel;
use crate::System;

pub struct Funnels {
    funnels: Vec<(Device, Funnel)>,
    routes: Vec<Vec<Port>>,
    /// For each CPU, whether every port of its route is open.
    open: Vec<bool>,
}

impl Funnels {
    pub fn new(layout: &Layout, faults: &Faults) -> Self {
        let devices = layout.devices.iter().filter(|device| device.is_funnel());
        Self {
            funnels: devices
                .map(|&device| (device, Funnel::new(device.name(), faults)))
                .collect(),
            routes: (0..layout.cpus).map(|cpu| layout.route(cpu)).collect(),
            open: Vec::from_iter((0..layout.cpus).map(|cpu| layout.route(cpu).is_empty())),
        }
    }

    pub fn pass(&self, cpu: usize) -> bool {
        self.open[cpu]
    }

    pub fn read(&self, device: Device, offset: u32) -> u32 {
        self.funnels[self.index(device)].1.read(offset)
    }

    pub fn write(&mut self, system: &mut impl System, device: Device, offset: u32, value: u32) {
        let index = self.index(device);
        self.funnels[index].1.write(system, offset, value);
        let is_open = |&(device, port): &Port| self.funnels[self.index(device)].1.passes(port);
        let routes = self.routes.iter();
        self.open = routes.map(|route| route.iter().all(is_open)).collect();
    }

    fn index(&self, device: Device) -> usize {
        let index = self.funnels.iter().position(|&(other, _)| other == device);
        index.expect("the layout names only its own funnels")
    }
}
