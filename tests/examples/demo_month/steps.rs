//! The steps and programs that a node would have seen of a job.

use gpuacct_record::{Step, StepGpu, StepId, Steps};
use gpuacct_units::period::Window;

use super::activity::Activity;
use super::jobs::Job;
use super::site::{CARDS_PER_NODE, Card, Flaw};

fn program(job: &Job) -> &'static str {
    match job.name {
        "serve" => "vllm",
        "channel-flow" => "nekrs",
        "fold" => "run_alphafold.py",
        "design" => "run_inference.py",
        "basecall" => "dorado",
        "md" | "md-replica" => "gmx",
        "notebook" => "ipykernel_launcher",
        "finetune" => "finetune.py",
        "lensing" => "raytrace",
        _ => "train.py",
    }
}

/// What `cards`, which are on one node, have done from the job's start until `until_ms`.
pub fn so_far(job: &Job, cards: &[Card], until_ms: i64) -> Steps {
    let whole = Window { start_ms: job.start_s * 1000, end_ms: job.end_s * 1000 };
    let work = Activity::new(job, cards[0]).working();
    let before = Window { end_ms: work.start_ms, ..whole };
    let from_work = Window { start_ms: work.start_ms, ..whole };
    let after = Window { start_ms: work.end_ms, ..whole };
    let main = Some(program(job));
    let script = (StepId::Batch, None, None, before);
    let srun = |number, name, program, span| (StepId::Number(number), Some(name), program, span);
    let plan = match job.flaw {
        Some(Flaw::NeverUsed) => vec![(StepId::Batch, None, None, whole)],
        Some(Flaw::IdleStart) => {
            vec![
                srun(0, "preprocess", Some("prepare_data.py"), before),
                srun(1, job.name, main, work),
            ]
        }
        Some(Flaw::IdleTail) => {
            vec![script, srun(0, job.name, main, work), srun(1, "export", Some("rsync"), after)]
        }
        _ if job.cards.len() > CARDS_PER_NODE => vec![srun(0, job.name, main, from_work)],
        _ => vec![script, (StepId::Batch, None, main, from_work)],
    };
    let mut kept = Vec::new();
    for (id, name, program, planned) in plan {
        let span = Window { end_ms: planned.end_ms.min(until_ms), ..planned };
        if span.start_ms < span.end_ms {
            kept.push(Step {
                id,
                name: name.map(String::from),
                program: program.map(String::from),
                start_ms: span.start_ms,
                end_ms: span.end_ms,
                is_running: until_ms < planned.end_ms,
                is_estimate: false,
                gpus: cards.iter().map(|&card| part(job, card, span)).collect(),
            });
        }
    }
    Steps { kept, omitted: 0 }
}

fn part(job: &Job, card: Card, span: Window) -> StepGpu {
    let metrics = Activity::new(job, card).metrics(span);
    StepGpu {
        number: card.number as u32,
        held_ms: span.length_ms(),
        util_ms: metrics.util_ms,
        busy_ms: metrics.busy_ms,
        energy_mj: metrics.energy_mj,
        peak_memory_bytes: metrics.peak_memory_bytes,
    }
}
