//! What a job's earlier runs used, and the advice for its next, in words.

use gpuacct_analysis::advice::{Advice, Needs};
use gpuacct_protocol::query::Group;
use gpuacct_units::text;

/// The lines to paste into a script.
pub fn lines(advice: &Advice) -> Vec<String> {
    let options = advice.changes.iter().filter_map(|change| change.option.as_ref());
    options.map(|option| format!("#SBATCH {}", text::printable(option))).collect()
}

/// The reasons for those lines, and what they rest on. None if there is nothing to change.
pub fn in_words(advice: &Advice) -> Option<String> {
    let mut sentences = Vec::from_iter(advice.changes.iter().map(|change| change.reason.clone()));
    sentences.first()?;
    sentences.push(format!(
        "This rests on {}.",
        text::count(advice.completed as usize, "completed run")
    ));
    if !lines(advice).is_empty() {
        sentences.push("Each line replaces the script's own options for the same thing, those of its srun lines too.".into());
    }
    Some(sentences.join(" "))
}

/// The most that the completed runs used, as far as that is known of them all.
pub fn peaks(needs: &Needs) -> String {
    let bytes = |bytes: u64| text::bytes(bytes as f64);
    let figures = [
        needs
            .run_time_ms
            .get()
            .map(|ms| format!("{} of run time", text::duration(ms as f64 / 1e3))),
        needs
            .working_gpus
            .get()
            .map(|count| format!("{} at work", text::count(count as usize, "GPU"))),
        needs.gpu_memory_bytes.get().map(|it| format!("{} on a GPU", bytes(it))),
        needs.busy_millicpus.get().map(|it| format!("{:.1} busy CPUs on a node", it as f64 / 1e3)),
        needs.memory_bytes.get().map(|it| format!("{} of a node's memory", bytes(it))),
    ];
    Vec::from_iter(figures.into_iter().flatten()).join(", ")
}

/// How much of their measured GPU time the findings of some runs call waste.
pub fn wasted_percent(runs: &Group) -> Option<f64> {
    runs.usage.wasted_percent(runs.wasted_ms())
}
