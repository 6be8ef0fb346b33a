//! Notices the site's own work on the cards, which needs NVML to be free and can make a card seem gone.

use super::process::Process;

/// A command that has run for longer hangs, and no longer excuses a card.
const MAX_RESET_MS: i64 = 300_000;
/// A child of slurmd that is younger may be about to become a script.
const SCRIPT_START_MS: i64 = 2_000;

/// Whether root is resetting a card or changing its MIG instances. It reads all of /proc.
pub fn is_reset_under_way(now_ms: i64) -> bool {
    let resets = |process: &Process| {
        let name = process.name().unwrap_or_default();
        name.starts_with("nvidia-")
            && changes_cards(&name, &process.arguments())
            && process.is_roots()
            && process.age_ms(now_ms) < MAX_RESET_MS
    };
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|it| Process::find(it.file_name().to_str()?.parse().ok()?))
        .any(|it| resets(&it))
}

/// `name` is the kernel's, which has at most 15 bytes.
fn changes_cards(name: &str, arguments: &[String]) -> bool {
    const FLAGS: [&str; 5] = ["-r", "--gpu-reset", "-mig", "--multi-instance-gpu", "mig"];
    let is_flag = |word: &String| word.split('=').next().is_some_and(|it| FLAGS.contains(&it));
    name == "nvidia-mig-part" || name == "nvidia-smi" && arguments.iter().any(is_flag)
}

/// Whether a slurmd is running the Prolog or Epilog of any job.
pub fn runs_any_script(slurmds: &[Process], now_ms: i64) -> bool {
    let is_script = |child: Process| {
        child.age_ms(now_ms) < SCRIPT_START_MS || child.variable("SLURM_SCRIPT_CONTEXT").is_some()
    };
    slurmds.iter().flat_map(|slurmd| slurmd.all_children()).any(is_script)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_is_no_reset() {
        let changes = |line: &str| {
            let words = Vec::from_iter(line.split(' ').map(String::from));
            changes_cards(&words[0], &words[1..])
        };
        assert!(changes("nvidia-smi -i 2 -r") && changes("nvidia-smi --multi-instance-gpu=1"));
        assert!(!changes("nvidia-smi -q -d ROW_REMAPPER") && !changes("nvidia-other -r"));
    }
}
