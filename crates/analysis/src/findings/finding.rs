//! What a finding says.

use std::collections::BTreeMap;

use gpuacct_billing::price::Cost;
use gpuacct_record::StepId;
use gpuacct_units::period::Window;
use serde::{Deserialize, Serialize};

use super::id::Id;
use crate::steps::RunStep;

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
    /// The steps that it is about, where those are known. The message names them too.
    pub steps: Vec<NamedStep>,
    /// When it held, in order. There are none if that was throughout, or is unknown.
    pub stretches: Vec<Window>,
    /// The GPU time that it wasted, or else affected.
    pub gpu_ms: u64,
    /// What that time cost. The store fills it in, since it has the prices.
    pub cost: Option<Cost>,
    pub advice: String,
    pub sbatch: Option<String>,
    pub url: Option<String>,
}

/// A numbered step, or one program of a script.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedStep {
    pub id: StepId,
    pub name: Option<String>,
    pub program: Option<String>,
}

impl NamedStep {
    pub fn is(&self, step: &RunStep) -> bool {
        self.id == step.id && self.program == step.program
    }
}

/// Whether a GPU is in a finding's places. No places stand for all.
pub fn covers(places: &[String], node: &str, number: u32) -> bool {
    let is_it = |place: &String| match place.strip_prefix(node) {
        Some("") => true,
        rest => rest.and_then(|it| it.strip_prefix(" GPU ")?.parse().ok()) == Some(number),
    };
    places.is_empty() || places.iter().any(is_it)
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
    pub(super) const IDLE_STEPS: &str = "idle_steps";

    /// Whether it is about single steps of a job that was otherwise busy enough.
    pub fn is_about_idle_steps(&self) -> bool {
        self.evidence.contains_key(Self::IDLE_STEPS)
    }

    /// A warning for the user.
    pub(super) fn new(id: Id, gpu_ms: u64, message: String, advice: impl Into<String>) -> Self {
        Self {
            id,
            severity: Severity::Warning,
            actor: Actor::User,
            message,
            evidence: BTreeMap::new(),
            places: Vec::new(),
            steps: Vec::new(),
            stretches: Vec::new(),
            gpu_ms,
            cost: None,
            advice: advice.into(),
            sbatch: None,
            url: None,
        }
    }

    pub(super) fn add_sentence(&mut self, sentence: &str) {
        if !self.message.is_empty() {
            self.message.push(' ');
        }
        self.message += sentence;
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
