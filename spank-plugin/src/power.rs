//! The option `--gpu-power`: checks it where it is typed, and finds it again on the node.
//!
//! Users can forge its value, so the plugin only passes it on, and the sampler checks it again.

use std::env;
use std::ffi::{CStr, c_char, c_int};
use std::sync::Mutex;

use gpuacct_slurm::gpu_power::{self, WATTS};

use crate::spank::{self, Spank, Submitter, sys};

/// Where Slurm keeps the option in a job's environment. It reaches the job also under `--export=NONE`.
const JOB_VARIABLE: &CStr = c"SLURM_SPANK__SLURM_SPANK_OPTION_gpuacct_gpu_power";
/// Where it keeps the option in the environment of salloc's shell.
const SHELL_VARIABLE: &CStr = c"_SLURM_SPANK_OPTION_gpuacct_gpu_power";
/// A longer value is wrong anyway.
const MAX_CHARACTERS: usize = 16;

/// The value that Slurm has handed to this step.
static VALUE: Mutex<Option<String>> = Mutex::new(None);

pub fn option() -> sys::spank_option {
    sys::spank_option {
        name: c"gpu-power".as_ptr().cast_mut(),
        arginfo: c"WATTS".as_ptr().cast_mut(),
        usage: c"Cap each of the job's GPUs at this power, if the site allows it"
            .as_ptr()
            .cast_mut(),
        has_arg: 1,
        val: 1,
        cb: Some(on_option),
    }
}

/// A wrong value is refused where it is typed, and never on the node.
unsafe extern "C" fn on_option(_: c_int, value: *const c_char, remote: c_int) -> c_int {
    // SAFETY: Slurm passes null or a C string.
    let value = (!value.is_null()).then(|| unsafe { CStr::from_ptr(value) }.to_string_lossy());
    if remote == 0 && value.as_deref().and_then(gpu_power::watts).is_none() {
        let (least, most) = WATTS.into_inner();
        spank::log_error(&format!(
            "--gpu-power takes whole watts for each GPU, from {least} to {most}, such as 250 or 250W"
        ));
        return -1;
    }
    if let Ok(mut slot) = VALUE.lock() {
        *slot = value.map(Into::into);
    }
    0
}

/// Keeps a job's limit from the jobs that it submits, which Slurm would hand it to through the
/// environment. The job's own steps keep it, since under RunInJob only they bring it to a node.
pub fn forget_outer_job() {
    let makes_a_job = match spank::submitter() {
        Some(Submitter::Allocator) => true,
        Some(Submitter::Srun) => {
            ["SLURM_JOB_ID", "SLURM_JOBID"].iter().all(|name| env::var_os(name).is_none())
        }
        None => false,
    };
    for name in [JOB_VARIABLE, SHELL_VARIABLE].into_iter().filter(|_| makes_a_job) {
        // SAFETY: the name is a C string, and the command has yet to start any thread.
        unsafe { libc::unsetenv(name.as_ptr()) };
    }
}

/// The sampler's flag for the job's value, in a prolog.
pub fn flag_in_prolog(spank: &Spank) -> Option<String> {
    spank.option_value(option()).map(flag)
}

/// The sampler's flag for this step's value, once Slurm has handed the options over.
pub fn flag_in_step(spank: &Spank) -> Option<String> {
    let handed = VALUE.lock().ok().and_then(|slot| slot.clone());
    handed.or_else(|| spank.job_variable(JOB_VARIABLE)).map(flag)
}

fn flag(value: String) -> String {
    format!("--gpu-power={}", String::from_iter(value.chars().take(MAX_CHARACTERS)))
}
