// SPDX-License-Identifier: GPL-2.0

//! What an Armv9 board's firmware describes, and what its PSCI calls do to a core.

use crate::board::device_tree::{cpu_path, Node, Value};

/// The interrupt that Arm's base system architecture recommends. The virt machine leaves it free.
pub const TRBE_INTID: u32 = 22;
const FIRST_PPI: u32 = 16;

pub const CPU_SUSPEND: u32 = 0xc400_0001;
pub const CPU_OFF: u32 = 0x8400_0002;
/// In the argument of `CPU_SUSPEND`.
pub const POWER_DOWN: u32 = 1 << 16;

const IDLE_STATES: &str = "/cpus/idle-states";

fn compatible(path: String, name: &'static str) -> Node {
    Node::new(path).with("compatible", Value::Strings(vec![name]))
}

pub fn nodes(cpus: usize, idle_power_down: bool) -> Vec<Node> {
    let level_ppi = [1, TRBE_INTID - FIRST_PPI, 4];
    let trbe = compatible("/trbe".into(), "arm,trace-buffer-extension");
    let mut nodes = vec![trbe.cells("interrupts", &level_ppi)];
    // Nothing says that a unit loses power, as under ACPI. Linux assumes it from 7.1 on.
    nodes.extend(
        (0..cpus).map(|cpu| {
            compatible(format!("/ete-{cpu}"), "arm,embedded-trace-extension").on_cpu(cpu)
        }),
    );
    if idle_power_down {
        nodes.extend(idle_state(cpus));
    }
    nodes
}

fn idle_state(cpus: usize) -> Vec<Node> {
    let psci = || Value::Strings(vec!["psci"]);
    let state = format!("{IDLE_STATES}/cpu-power-down");
    let mut nodes = vec![
        Node::new(IDLE_STATES.into()).with("entry-method", psci()),
        // Short times, so that the governor picks it for almost every sleep.
        compatible(state.clone(), "arm,idle-state")
            .cells("arm,psci-suspend-param", &[POWER_DOWN])
            .cells("entry-latency-us", &[5])
            .cells("exit-latency-us", &[5])
            .cells("min-residency-us", &[20]),
    ];
    nodes.extend((0..cpus).map(|cpu| {
        // The virt machine names no method for a lone CPU.
        Node::new(cpu_path(cpu))
            .with("enable-method", psci())
            .with("cpu-idle-states", Value::Reference(state.clone()))
    }));
    nodes
}
