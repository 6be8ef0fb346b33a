//! Describes a step to the sampler, which breaks the job's figures down by it.

use gpuacct_slurm::plugin_arguments::{STEP_COMMAND, STEP_GPUS, STEP_ID, STEP_NAME};

use crate::spank::{Spank, Step};

/// Variables for the hook's process, and not arguments, which every user of the node could read.
/// Empty outside a step.
pub fn variables(spank: &Spank) -> Vec<String> {
    let (id, command) = match spank.step() {
        None => return Vec::new(),
        Some(Step::Batch) => ("batch".into(), None),
        Some(Step::Interactive) => ("interactive".into(), None),
        Some(Step::Extern) => return vec![format!("{STEP_ID}=extern")],
        Some(Step::Number(number)) => (number.to_string(), spank.command()),
    };
    // Slurm lists a step's whole GPUs. It may not list the cards of shards or of an MPS share.
    let has_share = [c"SLURM_SHARDS_ON_NODE", c"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"]
        .into_iter()
        .any(|name| spank.job_has_variable(name));
    let gpus = spank.job_variable(c"SLURM_STEP_GPUS").or_else(|| (!has_share).then(String::new));
    let name = spank.job_variable(c"SLURM_JOB_NAME");
    [(STEP_ID, Some(id)), (STEP_NAME, name), (STEP_COMMAND, command), (STEP_GPUS, gpus)]
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name}={}", value?)))
        .collect()
}
