//! What the plugin passes on of a step.

use gpuacct_slurm::plugin_arguments::{STEP_COMMAND, STEP_GPUS, STEP_ID, STEP_NAME};

use super::{parsed, variable};
use crate::host::{base_name, bounded_name};
use crate::measure::Launch;

/// None outside a step.
pub fn launch() -> Option<Launch> {
    let command = variable(STEP_COMMAND);
    let command_name = command.as_deref().map(base_name).and_then(bounded_name);
    // An srun that makes an allocation may name it by the whole path of its command.
    let given_name = match variable(STEP_NAME) {
        name if name == command => command_name.clone(),
        name => name.as_deref().and_then(bounded_name),
    };
    let numbers = |list: String| list.split(',').filter_map(|word| word.parse().ok()).collect();
    let gpus = std::env::var(STEP_GPUS).ok().map(numbers);
    Some(Launch { id: parsed(STEP_ID)?, given_name, command: command_name, gpus })
}
