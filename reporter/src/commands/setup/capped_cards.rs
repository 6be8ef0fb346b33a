//! The step of a removal that gives this node's cards their power limits back.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use gpuacct_slurm::child;

use super::step::{Action, Plan};
use crate::commands::run::sampler_program;

/// The sampler program may ask Slurm for the node's name.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Adds the step if a card is capped. Only the sampler program knows, and only root can ask it.
pub fn add_step(plan: &mut Plan, config_path: Option<&Path>) {
    let mut words = vec![sampler_program().display().to_string(), "restore-power".into()];
    words.extend(config_path.map(|path| format!("--config={}", path.display())));
    let asked =
        child::run(Command::new(&words[0]).args(&words[1..]).arg("--dry-run"), b"", TIMEOUT);
    if asked.is_ok_and(|output| !output.stdout.is_empty()) {
        plan.add("Put back the power limits of capped cards", Action::Run(words));
    }
}
