//! Makes a run's findings agree, so that all their `#SBATCH` lines can be pasted into one script.

use super::finding::Finding;
use super::id::{Id, Ids};

/// A finding, and those beside which it would mislead.
const SILENCED_BY: [(Id, &[Id]); 4] = [
    // These explain the low load, or call for a larger card.
    (
        Id::Oversized,
        &[Id::InputBound, Id::PossiblyStuck, Id::Straggler, Id::MemoryRisk, Id::OutOfGpuMemory],
    ),
    (Id::TooManyCpus, &[Id::InputBound]),
    // Spare memory caches the data that the job waits for.
    (Id::TooMuchMemory, &[Id::InputBound]),
    (Id::MemoryRisk, &[Id::OutOfGpuMemory]),
];

/// The flags that say one thing in different ways. sbatch refuses most pairs of them.
const SETTINGS: [&[&str]; 6] = [
    &["--gres", "--gpus", "--gpus-per-node", "--gpus-per-task"],
    &["--cpus-per-gpu", "--cpus-per-task"],
    &["--mem", "--mem-per-cpu", "--mem-per-gpu"],
    &["--nodes"],
    &["--partition"],
    &["--time"],
];

pub fn is_silenced(id: Id, found: Ids) -> bool {
    SILENCED_BY.iter().any(|(own, others)| *own == id && others.iter().any(|&it| found.has(it)))
}

/// `findings` come in order of seriousness. Only the first to advise on a setting keeps its line.
pub fn reconcile(findings: &mut Vec<Finding>) {
    let found: Ids = findings.iter().map(|finding| finding.id).collect();
    findings.retain(|finding| !is_silenced(finding.id, found));

    let mut advised: Vec<&str> = Vec::new();
    for finding in findings {
        let replaced = replaced_flags(finding.sbatch.as_deref().unwrap_or(""));
        if replaced.iter().any(|flag| advised.contains(flag)) {
            finding.sbatch = None;
        } else if let Some((last, others)) = replaced.split_last() {
            let others = if others.is_empty() { String::new() } else { others.join(", ") + " or " };
            finding.advice += &format!(" This line replaces any {others}{last}.");
            advised.extend(replaced);
        }
    }
}

fn replaced_flags(line: &str) -> Vec<&'static str> {
    let sets = |flag: &&str| line.split(' ').any(|word| word.split('=').next() == Some(flag));
    SETTINGS.into_iter().filter(|flags| flags.iter().any(sets)).flatten().copied().collect()
}
