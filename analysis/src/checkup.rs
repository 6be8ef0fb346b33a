//! What `gpuacct doctor` finds. The sampler program does the node's part, and prints it as JSON.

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
pub struct Chain {
    pub number: Option<u32>,
    pub file: Option<String>,
    pub gpu_type: Option<String>,
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub is_mig: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkup {
    pub checks: Vec<Check>,
    pub gpus: Vec<Chain>,
}

impl Checkup {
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

    /// Our errors end in their own fix, after a semicolon. `fix` is for those that do not.
    pub fn fail_with(&mut self, topic: &str, error: impl std::fmt::Display, fix: &str) {
        let error = format!("{error:#}");
        let (message, fix) = error.rsplit_once("; ").unwrap_or((&error, fix));
        self.fail(topic, message, fix);
    }
}
