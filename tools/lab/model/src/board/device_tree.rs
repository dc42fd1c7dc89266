// SPDX-License-Identifier: GPL-2.0

//! Describes a board as nodes to add to the virt machine's device tree.

use super::layout::*;
use crate::cti::IRQ_OUTPUT;

const CLOCK: &str = "/apb-pclk";

// Signal types of the arm,coresight-cti binding.
const SNK_FULL: u32 = 12;
const SNK_ACQCOMP: u32 = 13;
const SNK_FLUSHIN: u32 = 15;
const SNK_TRIGIN: u32 = 16;

#[derive(Debug, PartialEq, Eq)]
pub enum Value {
    Cells(Vec<u32>),
    Strings(Vec<&'static str>),
    /// The phandle of the node with this path.
    Reference(String),
}

pub struct Node {
    /// Parents that are not listed have no properties.
    pub path: String,
    pub properties: Vec<(&'static str, Value)>,
}

impl Node {
    pub(super) fn new(path: String) -> Self {
        Self {
            path,
            properties: Vec::new(),
        }
    }

    pub(super) fn with(mut self, name: &'static str, value: Value) -> Self {
        self.properties.push((name, value));
        self
    }

    pub(super) fn cells(self, name: &'static str, cells: &[u32]) -> Self {
        self.with(name, Value::Cells(cells.to_vec()))
    }

    fn with_numbered_children(self) -> Self {
        self.cells("#address-cells", &[1])
            .cells("#size-cells", &[0])
    }

    pub(super) fn on_cpu(self, cpu: usize) -> Self {
        self.with("cpu", Value::Reference(cpu_path(cpu)))
    }

    fn with_level_spi(self, spi: u32) -> Self {
        self.cells("interrupts", &[0, spi, 4])
    }

    fn associated_with(self, device: Device) -> Self {
        self.with("arm,cs-dev-assoc", Value::Reference(path(device)))
    }
}

pub(super) fn cpu_path(cpu: usize) -> String {
    format!("/cpus/cpu@{cpu}")
}

fn path(device: Device) -> String {
    let kind = match device {
        Device::Etm(_) => "etm",
        Device::Funnel => "funnel",
        Device::Etf => "etf",
        Device::Replicator => "replicator",
        Device::Etr => "etr",
        Device::SystemCti | Device::CpuCti(_) => "cti",
    };
    format!("/{kind}@{:x}", device.address())
}

fn device_node(device: Device, design: Design) -> Node {
    let mut compatible = match device {
        Device::Etm(_) => vec!["arm,coresight-etm4x"],
        Device::Funnel => vec!["arm,coresight-dynamic-funnel"],
        Device::Etf | Device::Etr => vec!["arm,coresight-tmc"],
        Device::Replicator => vec!["arm,coresight-dynamic-replicator"],
        Device::SystemCti => vec!["arm,coresight-cti"],
        Device::CpuCti(_) => vec!["arm,coresight-cti-v8-arch", "arm,coresight-cti"],
    };
    compatible.push("arm,primecell");
    let node = Node::new(path(device))
        .with("compatible", Value::Strings(compatible))
        .cells("reg", &[0, device.address() as u32, 0, DEVICE_SIZE as u32])
        .with("clocks", Value::Reference(CLOCK.into()))
        .with("clock-names", Value::Strings(vec!["apb_pclk"]));
    match device {
        Device::Etm(cpu) => node.on_cpu(cpu),
        Device::Etr if design == Design::Soc600 => node.with_level_spi(ETR_SPI),
        Device::Etr => node.cells("arm,scatter-gather", &[]),
        Device::SystemCti => node.with_numbered_children(),
        Device::CpuCti(cpu) => node
            .on_cpu(cpu)
            .associated_with(Device::Etm(cpu))
            .with_level_spi(FIRST_CPU_CTI_SPI + cpu as u32)
            .cells("arm,trig-out-irqs", &[IRQ_OUTPUT]),
        Device::Funnel | Device::Etf | Device::Replicator => node,
    }
}

fn sink_connection(index: u32, sink: Device, triggers: &SinkTriggers) -> Node {
    Node::new(format!("{}/trig-conns@{index}", path(Device::SystemCti)))
        .cells("reg", &[index])
        .cells(
            "arm,trig-in-sigs",
            &[triggers.full, triggers.acquisition_complete],
        )
        .cells("arm,trig-in-types", &[SNK_FULL, SNK_ACQCOMP])
        .cells(
            "arm,trig-out-sigs",
            &[triggers.flush_in, triggers.trigger_in],
        )
        .cells("arm,trig-out-types", &[SNK_FLUSHIN, SNK_TRIGIN])
        .associated_with(sink)
}

/// Adds a port of `device`, and returns the path of its endpoint.
fn add_port(nodes: &mut Vec<Node>, device: Device, direction: &str, number: usize) -> String {
    let ports = format!("{}/{direction}-ports", path(device));
    if !matches!(
        (device, direction),
        (Device::Funnel, "in") | (Device::Replicator, "out")
    ) {
        return format!("{ports}/port/endpoint");
    }
    let port = format!("{ports}/port@{number}");
    if number == 0 {
        nodes.push(Node::new(ports).with_numbered_children());
    }
    nodes.push(Node::new(port.clone()).cells("reg", &[number as u32]));
    port + "/endpoint"
}

fn connect(nodes: &mut Vec<Node>, from: Device, to: Device, input: usize) {
    let output = add_port(nodes, from, "out", 0);
    let input = add_port(nodes, to, "in", input);
    for (near, far) in [(&output, &input), (&input, &output)] {
        nodes.push(Node::new(near.clone()).with("remote-endpoint", Value::Reference(far.clone())));
    }
}

pub fn nodes(layout: &Layout) -> Vec<Node> {
    let devices = layout.devices.iter();
    let mut nodes: Vec<Node> = devices.map(|&d| device_node(d, layout.design)).collect();

    for cpu in 0..layout.cpus {
        connect(&mut nodes, Device::Etm(cpu), Device::Funnel, cpu);
    }
    let mut from = Device::Funnel;
    for to in [Device::Etf, Device::Replicator, Device::Etr] {
        if layout.devices.contains(&to) {
            connect(&mut nodes, from, to, 0);
            from = to;
        }
    }

    if layout.design == Design::Soc400Cti {
        nodes.push(sink_connection(0, Device::Etr, &ETR_TRIGGERS));
        nodes.push(sink_connection(1, Device::Etf, &ETF_TRIGGERS));
    }
    nodes
}
