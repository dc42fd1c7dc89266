// SPDX-License-Identifier: GPL-2.0

//! The ways in which real boards differ around their ETRs.

use crate::ConfigError;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Features {
    pub no_scatter_gather: bool,
    pub two_etrs: bool,
    pub catu: bool,
    pub gated_clocks: bool,
    pub iommu: bool,
    pub non_coherent: bool,
    pub vhe: bool,
}

impl Features {
    /// Splits `BOARD[+FEATURE]...`.
    pub fn split_from(name: &str) -> Result<(&str, Self), ConfigError> {
        let mut words = name.split('+');
        let (board, mut features) = (words.next().unwrap_or(name), Self::default());
        for word in words {
            *match word {
                "no-scatter-gather" => &mut features.no_scatter_gather,
                "two-etrs" => &mut features.two_etrs,
                "catu" => &mut features.catu,
                "gated-clocks" => &mut features.gated_clocks,
                "iommu" => &mut features.iommu,
                "non-coherent" => &mut features.non_coherent,
                "vhe" => &mut features.vhe,
                _ => return Err(ConfigError(format!("unknown feature '{word}'"))),
            } = true;
        }
        if features.catu && features.iommu {
            let what = "the ETR writes through a CATU or an SMMU, not both";
            return Err(ConfigError(what.into()));
        }
        Ok((board, features))
    }
}
