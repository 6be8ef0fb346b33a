//! What `gpuacct doctor` finds. The sampler program does the node's part, and prints it as JSON.

use std::error::Error;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    Ok,
    Warning,
    Problem,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub grade: Grade,
    pub topic: String,
    pub message: String,
    pub fix: Option<String>,
}

/// Where one of Slurm's GPU numbers leads, or a card to which none does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuMapping {
    pub number: Option<u32>,
    pub file: Option<String>,
    pub gpu_type: Option<String>,
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub is_mig: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub checks: Vec<Check>,
    pub gpus: Vec<GpuMapping>,
}

impl Diagnosis {
    fn add(&mut self, grade: Grade, topic: &str, message: impl ToString, fix: Option<String>) {
        self.checks.push(Check { grade, topic: topic.into(), message: message.to_string(), fix });
    }

    pub fn ok(&mut self, topic: &str, message: impl ToString) {
        self.add(Grade::Ok, topic, message, None);
    }

    pub fn warn(&mut self, topic: &str, message: impl ToString, fix: impl ToString) {
        self.add(Grade::Warning, topic, message, Some(fix.to_string()));
    }

    pub fn fail(&mut self, topic: &str, message: impl ToString, fix: impl ToString) {
        self.add(Grade::Problem, topic, message, Some(fix.to_string()));
    }

    /// Adds a problem for `error`. Its fix is that of the first [`Fixable`] among its causes, and
    /// otherwise `fix`.
    pub fn fail_from(&mut self, topic: &str, error: &(dyn Error + 'static), fix: &str) {
        let mut parts = Vec::new();
        for cause in std::iter::successors(Some(error), |&error| error.source()) {
            if let Some(fixable) = cause.downcast_ref::<Fixable>() {
                parts.push(fixable.problem.clone());
                return self.fail(topic, parts.join(": "), &fixable.fix);
            }
            parts.push(cause.to_string());
        }
        self.fail(topic, parts.join(": "), fix);
    }
}

/// An error that knows its own fix. Commands print both on one line, and `doctor` prints them apart.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}; {fix}")]
pub struct Fixable {
    pub problem: String,
    pub fix: String,
}

impl Fixable {
    pub fn new(problem: impl ToString, fix: impl ToString) -> Self {
        Self { problem: problem.to_string(), fix: fix.to_string() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fix_comes_from_the_error_and_not_from_its_punctuation() {
        let mut found = Diagnosis::default();
        found.fail_from("a", &Fixable::new("no /x; y", "make it"), "look");
        found.fail_from("b", &std::io::Error::other("no /x; y"), "look");
        let told: Vec<_> =
            found.checks.iter().map(|check| (&*check.message, check.fix.as_deref())).collect();
        assert_eq!(told, [("no /x; y", Some("make it")), ("no /x; y", Some("look"))]);
    }
}
