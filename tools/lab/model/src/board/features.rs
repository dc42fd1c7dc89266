// SPDX-License-Identifier: GPL-2.0

//! The ways in which real boards differ.

use crate::ConfigError;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Features {
    pub acpi: bool,
    pub no_scatter_gather: bool,
    pub two_etrs: bool,
    pub etr_per_cpu: bool,
    pub no_etr: bool,
    pub catu: bool,
    pub ctcu: bool,
    pub etr_interrupt: bool,
    pub cti_ppi: bool,
    pub gated_clocks: bool,
    pub iommu: bool,
    pub non_coherent: bool,
    pub vhe: bool,
}

/// A feature or a board, and those that do not go with it.
const CONFLICTS: [(&str, &[&str]); 8] = [
    ("acpi", &["soc400-cti", "ctcu", "gated-clocks", "iommu"]),
    ("catu", &["iommu", "ctcu"]),
    ("ctcu", &["two-etrs", "soc400-cti"]),
    (
        "etr-per-cpu",
        &["soc400-cti", "two-etrs", "ctcu", "gated-clocks", "iommu"],
    ),
    (
        "no-etr",
        &["soc400-cti", "soc600", "two-etrs", "etr-per-cpu", "catu"],
    ),
    ("no-etr", &["ctcu", "gated-clocks", "iommu"]),
    ("etr-interrupt", &["soc400-cti", "soc600"]),
    ("cti-ppi", &["soc400", "soc600"]),
];

impl Features {
    /// Splits `BOARD[+FEATURE]...`.
    pub fn split_from(name: &str) -> Result<(&str, Self), ConfigError> {
        let mut words = name.split('+');
        let (board, mut features) = (words.next().unwrap_or(name), Self::default());
        for word in words {
            *match word {
                "acpi" => &mut features.acpi,
                "no-scatter-gather" => &mut features.no_scatter_gather,
                "two-etrs" => &mut features.two_etrs,
                "etr-per-cpu" => &mut features.etr_per_cpu,
                "no-etr" => &mut features.no_etr,
                "catu" => &mut features.catu,
                "ctcu" => &mut features.ctcu,
                "etr-interrupt" => &mut features.etr_interrupt,
                "cti-ppi" => &mut features.cti_ppi,
                "gated-clocks" => &mut features.gated_clocks,
                "iommu" => &mut features.iommu,
                "non-coherent" => &mut features.non_coherent,
                "vhe" => &mut features.vhe,
                _ => return Err(ConfigError(format!("unknown feature '{word}'"))),
            } = true;
        }
        let has = |wanted: &str| name.split('+').any(|word| word == wanted);
        for (one, others) in CONFLICTS {
            if let Some(other) = others.iter().find(|other| has(one) && has(other)) {
                return Err(ConfigError(format!("'{one}' does not go with '{other}'")));
            }
        }
        Ok((board, features))
    }

    /// Whether any of them is about an ETR.
    pub fn needs_etr(self) -> bool {
        let acpi = self.acpi;
        self != Self {
            acpi,
            ..Self::default()
        }
    }
}
