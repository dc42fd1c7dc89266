// SPDX-License-Identifier: GPL-2.0

//! Describes a board as nodes to add to the virt machine's device tree.

use super::gates::{Clock, CTI_GATE};
use super::irq::Interrupt;
use super::layout::*;
use super::psci;
use crate::cti::IRQ_OUTPUT;
use crate::smmu;
use crate::timing::TRACE_CLOCK_MHZ;

const CLOCK: &str = "/apb-pclk";
const TRACE_CLOCK: &str = "/trace-clock";
const CTI_CLOCK: &str = "/cti-clock";
const CLOCKS: [Clock; 2] = [Clock::Bus, Clock::Trace];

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
    /// One after another.
    List(Vec<Value>),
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

    pub(super) fn with_interrupt(self, interrupt: Interrupt) -> Self {
        const FIRST_PPI: u32 = 16;
        const LEVEL_HIGH: u32 = 4;
        let [kind, number] = match interrupt {
            Interrupt::Spi(spi) => [0, spi],
            Interrupt::Ppi { intid, .. } => [1, intid - FIRST_PPI],
        };
        self.cells("interrupts", &[kind, number, LEVEL_HIGH])
    }

    pub(super) fn reference(&self) -> Value {
        Value::Reference(self.path.clone())
    }

    fn associated_with(self, device: Device) -> Self {
        self.with("arm,cs-dev-assoc", Value::Reference(path(device)))
    }
}

pub(super) fn compatible(path: String, name: &'static str) -> Node {
    Node::new(path).with("compatible", Value::Strings(vec![name]))
}

pub(super) fn cpu_path(cpu: usize) -> String {
    format!("/cpus/cpu@{cpu}")
}

fn path(device: Device) -> String {
    let kind = match device {
        Device::Etm(_) => "etm",
        Device::Funnel(_) | Device::LeafFunnel(_) => "funnel",
        Device::Etf => "etf",
        Device::Replicator => "replicator",
        Device::Etr(_) => "etr",
        Device::Catu(_) => "catu",
        Device::Ctcu => "ctcu",
        Device::Gates => "gpio",
        Device::Smmu(_) => "iommu",
        Device::SystemCti | Device::CpuCti(_) => "cti",
    };
    format!("/{kind}@{:x}", device.address())
}

fn reference_with(path: String, cells: &[u32]) -> Value {
    Value::List(vec![Value::Reference(path), Value::Cells(cells.to_vec())])
}

fn gates_node() -> Node {
    Node::new(path(Device::Gates))
        .with("compatible", Value::Strings(vec!["wd,mbl-gpio"]))
        .cells("reg", &[0, Device::Gates.address() as u32, 0, 4])
        .with("reg-names", Value::Strings(vec!["dat"]))
        .cells("gpio-controller", &[])
        .cells("#gpio-cells", &[2])
}

fn smmu_node() -> Node {
    let (smmu, size) = (Device::Smmu(0), smmu::PAGES as u64 * DEVICE_SIZE);
    Node::new(path(smmu))
        .with("compatible", Value::Strings(vec!["arm,smmu-v2"]))
        .cells("reg", &[0, smmu.address() as u32, 0, size as u32])
        .cells("interrupts", &[0, SMMU_SPI, 4, 0, SMMU_SPI + 1, 4])
        .cells("#global-interrupts", &[1])
        .cells("#iommu-cells", &[1])
}

fn trace_clock_node() -> Node {
    Node::new(TRACE_CLOCK.into())
        .with("compatible", Value::Strings(vec!["fixed-clock"]))
        .cells("#clock-cells", &[0])
        .cells("clock-frequency", &[TRACE_CLOCK_MHZ as u32 * 1_000_000])
}

/// Only a bus that has a bandwidth has a clock of its own.
fn clock_source(clock: Clock, layout: &Layout) -> String {
    match (clock, layout.timing) {
        (Clock::Trace, Some(_)) => TRACE_CLOCK.into(),
        _ => CLOCK.into(),
    }
}

fn gated_clock_path(etr: usize, clock: Clock) -> String {
    format!("/etr{etr}-{}", clock.name())
}

fn gated_clock_node(own_path: String, source: String, bit: u32) -> Node {
    let gate = reference_with(path(Device::Gates), &[bit, 0]);
    compatible(own_path, "gpio-gate-clock")
        .with("clocks", Value::Reference(source))
        .cells("#clock-cells", &[0])
        .with("enable-gpios", gate)
}

fn describe_etr(mut node: Node, etr: usize, layout: &Layout) -> Node {
    let features = layout.features;
    if let Some(spi) = layout.etr_spi(etr) {
        node = node.with_interrupt(Interrupt::Spi(spi));
    }
    if layout.may_scatter() {
        node = node.cells("arm,scatter-gather", &[]);
    }
    if features.iommu && etr == 0 {
        node = node.with("iommus", reference_with(path(Device::Smmu(0)), &[0]));
    }
    node
}

fn with_clocks(node: Node, device: Device, layout: &Layout) -> Node {
    let gated = device.etr().filter(|_| layout.features.gated_clocks);
    let has_trace_clock = gated.is_some() || device.etr().is_some() && layout.timing.is_some();
    let clocks = &CLOCKS[..if has_trace_clock { 2 } else { 1 }];
    let path = |clock| match gated {
        Some(etr) => gated_clock_path(etr, clock),
        None if device == Device::SystemCti && layout.features.gated_clocks => CTI_CLOCK.into(),
        None => clock_source(clock, layout),
    };
    let (paths, names): (Vec<_>, _) = clocks
        .iter()
        .map(|&clock| (Value::Reference(path(clock)), clock.name()))
        .unzip();
    node.with("clocks", Value::List(paths))
        .with("clock-names", Value::Strings(names))
}

fn ctcu_node() -> Node {
    let registers = [0, Device::Ctcu.address() as u32, 0, DEVICE_SIZE as u32];
    compatible(path(Device::Ctcu), "qcom,sa8775p-ctcu")
        .cells("reg", &registers)
        .with("clocks", Value::Reference(CLOCK.into()))
        .with("clock-names", Value::Strings(vec!["apb"]))
}

fn device_node(device: Device, layout: &Layout, idle_power_down: bool) -> Option<Node> {
    let mut compatible = match device {
        Device::Gates => return Some(gates_node()),
        Device::Smmu(page) => return (page == 0).then(smmu_node),
        Device::Ctcu => return Some(ctcu_node()),
        Device::Catu(_) => vec!["arm,coresight-catu"],
        Device::Etm(_) => vec!["arm,coresight-etm4x"],
        Device::Funnel(_) | Device::LeafFunnel(_) => {
            vec!["arm,coresight-dynamic-funnel"]
        }
        Device::Etf | Device::Etr(_) => vec!["arm,coresight-tmc"],
        Device::Replicator => vec!["arm,coresight-dynamic-replicator"],
        Device::SystemCti => vec!["arm,coresight-cti"],
        Device::CpuCti(_) => vec!["arm,coresight-cti-v8-arch", "arm,coresight-cti"],
    };
    compatible.push("arm,primecell");
    let node = Node::new(path(device))
        .with("compatible", Value::Strings(compatible))
        .cells("reg", &[0, device.address() as u32, 0, DEVICE_SIZE as u32]);
    let mut node = with_clocks(node, device, layout);
    // The virt machine's root node says that every device is coherent.
    if layout.features.non_coherent && matches!(device, Device::Etr(_) | Device::Catu(_)) {
        node = node.cells("dma-noncoherent", &[]);
    }
    Some(match device {
        Device::Etm(cpu) if idle_power_down => {
            (node.on_cpu(cpu)).cells("arm,coresight-loses-context-with-cpu", &[])
        }
        Device::Etm(cpu) => node.on_cpu(cpu),
        Device::Etr(etr) => describe_etr(node, etr, layout),
        Device::SystemCti => node.with_numbered_children(),
        Device::CpuCti(cpu) => node
            .on_cpu(cpu)
            .associated_with(Device::Etm(cpu))
            .with_interrupt(layout.cti_line(cpu))
            .cells("arm,trig-out-irqs", &[IRQ_OUTPUT]),
        _ => node,
    })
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
    let numbered = match direction {
        "in" => device.is_funnel() || device == Device::Ctcu,
        _ => device == Device::Replicator,
    };
    if !numbered {
        return format!("{ports}/port/endpoint");
    }
    let port = format!("{ports}/port@{number}");
    if number == 0 {
        nodes.push(Node::new(ports).with_numbered_children());
    }
    nodes.push(Node::new(port.clone()).cells("reg", &[number as u32]));
    port + "/endpoint"
}

fn connect(nodes: &mut Vec<Node>, (from, output): Port, (to, input): Port) {
    let output = add_port(nodes, from, "out", output);
    let input = add_port(nodes, to, "in", input);
    for (near, far) in [(&output, &input), (&input, &output)] {
        nodes.push(Node::new(near.clone()).with("remote-endpoint", Value::Reference(far.clone())));
    }
}

pub fn nodes(layout: &Layout, idle_power_down: bool) -> Vec<Node> {
    let node = |&device| device_node(device, layout, idle_power_down);
    let mut nodes: Vec<Node> = layout.devices.iter().filter_map(node).collect();
    for (from, to) in layout.links() {
        connect(&mut nodes, from, to);
    }
    if idle_power_down {
        nodes.extend(psci::idle_states(layout.cpus));
    }
    nodes.extend(layout.timing.map(|_| trace_clock_node()));
    if layout.features.gated_clocks {
        for (etr, clock) in (0..layout.etrs()).flat_map(|etr| CLOCKS.map(|clock| (etr, clock))) {
            let (path, source) = (gated_clock_path(etr, clock), clock_source(clock, layout));
            nodes.push(gated_clock_node(path, source, clock.bit(etr)));
        }
        nodes.push(gated_clock_node(CTI_CLOCK.into(), CLOCK.into(), CTI_GATE));
    }
    if layout.design == Design::Soc400Cti {
        nodes.push(sink_connection(0, Device::Etr(0), &ETR_TRIGGERS));
        nodes.push(sink_connection(1, Device::Etf, &ETF_TRIGGERS));
    }
    nodes
}
