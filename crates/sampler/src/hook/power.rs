//! A hook's part in power limits: it passes `--gpu-power` on, and tells the owner if that has no effect.

use std::time::{Duration, Instant};

use gpuacct_slurm::gpu_power::FOR_OWNER;
use gpuacct_slurm::plugin_arguments::MORE_TIME;

use super::{ASK_AGAIN_MS, Hook, Options, ask_for_time, exchange, variable};
use crate::clock::Moment;
use crate::event::{Event, Kind, PowerAsk, Reply};
use crate::power::notes;
use crate::state_dir::StateDir;

const BETWEEN_TRIES: Duration = Duration::from_millis(100);

/// None for the hooks that Slurm does not tell of the option.
pub fn ask(options: &Options) -> Option<PowerAsk> {
    matches!(options.hook, Hook::Prolog | Hook::BatchStart | Hook::StepStart)
        .then(|| PowerAsk { typed: options.gpu_power.clone(), qos: variable("SLURM_JOB_QOS") })
}

/// Acts on the reply to a step's start. It holds the step back while one of its cards has an earlier
/// job's cap, as when another job's Prolog keeps the sampler from NVML.
pub fn follow(event: &Event, state: &StateDir, reply: &Reply) {
    if event.power.is_none() || !matches!(event.kind, Kind::StepStart { .. }) {
        return;
    }
    let mut lines = reply.for_owner.clone();
    if reply.awaits_old_limit {
        ask_for_time();
        let deadline = Instant::now() + MORE_TIME - Duration::from_millis(2 * ASK_AGAIN_MS as u64);
        while Instant::now() < deadline {
            std::thread::sleep(BETWEEN_TRIES);
            let deadline_ms = Moment::now().boot() + ASK_AGAIN_MS;
            let again = Event { deadline_ms, power: None, ..event.clone() };
            let Ok(reply) = exchange(&again, state) else { continue };
            lines.extend(reply.for_owner);
            if !reply.awaits_old_limit {
                break;
            }
        }
    }
    for line in lines {
        println!("{FOR_OWNER}{line}");
    }
}

/// Tells the owner what it means for limits that the sampler has not answered a step's start.
pub fn tell_of_silence(event: &Event, state: &StateDir) {
    let (Some(ask), Kind::StepStart { .. }) = (&event.power, &event.kind) else { return };
    let has_caps = notes::load(state).is_ok_and(|notes| !notes.is_empty());
    let doubt = match (&ask.typed, has_caps) {
        (Some(_), _) => "--gpu-power may not be in force",
        (None, true) => "a GPU may still have an earlier job's power limit",
        (None, false) => return,
    };
    println!("{FOR_OWNER}the node's sampler does not answer, so {doubt}");
}
