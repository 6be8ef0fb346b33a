//! What a finding says.

use std::collections::BTreeMap;

use gpuacct_billing::price::Cost;
use serde::{Deserialize, Serialize};

use super::id::Id;

/// One thing that is wrong with a run, with its evidence and its remedy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: Id,
    pub severity: Severity,
    pub actor: Actor,
    /// The evidence, in words.
    pub message: String,
    pub evidence: BTreeMap<String, f64>,
    /// The nodes or GPUs that it is about, unless it is about all.
    pub places: Vec<String>,
    /// The GPU time that it wasted, or else affected.
    pub gpu_ms: u64,
    /// What that time cost. The store fills it in, since it has the prices.
    pub cost: Option<Cost>,
    pub advice: String,
    pub sbatch: Option<String>,
    pub url: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Severe,
    Warning,
    Note,
}

/// Who can do something about a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Actor {
    User,
    Platform,
    Facilities,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Severe => "severe",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

impl Actor {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "the user",
            Self::Platform => "the platform team",
            Self::Facilities => "facilities",
        }
    }
}

/// What a run's efficiency does not tell, if a finding says that its busy time was not all work.
pub fn efficiency_caveat(findings: &[Finding]) -> Option<&'static str> {
    findings.iter().find_map(|finding| match finding.id {
        Id::PossiblyStuck => Some("but possibly stuck while busy"),
        Id::CommunicationBound => Some("but much of it spent communicating"),
        Id::Shallow => Some("but on few of the GPU's SMs"),
        _ => None,
    })
}

impl Finding {
    /// A warning for the user.
    pub(super) fn new(id: Id, gpu_ms: u64, message: String, advice: impl Into<String>) -> Self {
        Self {
            id,
            severity: Severity::Warning,
            actor: Actor::User,
            message,
            evidence: BTreeMap::new(),
            places: Vec::new(),
            gpu_ms,
            cost: None,
            advice: advice.into(),
            sbatch: None,
            url: None,
        }
    }

    /// Adds figures to the evidence. Unknown ones are left out.
    pub(super) fn with<const N: usize>(mut self, figures: [(&str, Option<f64>); N]) -> Self {
        let known = |(name, value): (&str, Option<f64>)| {
            Some((name.to_owned(), (value.filter(|value| value.is_finite())? * 1e3).round() / 1e3))
        };
        self.evidence.extend(figures.into_iter().filter_map(known));
        self
    }
}
