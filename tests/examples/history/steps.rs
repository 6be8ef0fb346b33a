//! The steps that a node would have reported of a job.

use gpuacct_record::{GpuSegment, Metrics, Segment, Step, StepGpu, StepId, Steps};

use crate::jobs::Job;

const PROGRAMS: [&str; 6] =
    ["train.py", "gmx", "run_alphafold.py", "vllm", "main.py", "pmemd.cuda"];

/// The steps of a stay's `segments` so far, whose work began at `work_ms`.
///
/// Each job's script waits first. Then six jobs in ten run their program in the script, three run it
/// with srun, and one has three such steps.
pub fn so_far(job: &Job, segments: &[Segment], work_ms: i64) -> Steps {
    let last = &segments[segments.len() - 1];
    let (first_ms, work_ms) = (last.stay.seen_ms, work_ms.min(last.end_ms));
    let ids: &[StepId] = match job.id % 10 {
        0..6 => &[StepId::Batch],
        6..9 => &[StepId::Number(0)],
        _ => &[StepId::Number(0), StepId::Number(1), StepId::Number(2)],
    };
    let mut totals = vec![Metrics::default(); last.gpus.len()];
    for segment in segments {
        totals.iter_mut().zip(&segment.gpus).for_each(|(total, gpu)| total.absorb(&gpu.metrics));
    }
    let step = |id: StepId, program: Option<&str>, start_ms: i64, end_ms: i64| {
        let [from, to, whole] = [start_ms, end_ms, last.end_ms].map(|ms| ms.abs_diff(first_ms));
        let part = |(gpu, total): (&GpuSegment, &Metrics)| StepGpu {
            number: gpu.number,
            held_ms: to - from,
            util_ms: Some(to - from),
            busy_ms: total.busy_ms.map(|ms| program.map_or(0, |_| ms / ids.len() as u64)),
            energy_mj: total.slice(from, to, whole).energy_mj,
            peak_memory_bytes: program.map_or(Some(0), |_| total.peak_memory_bytes),
        };
        Step {
            id,
            name: (!id.is_by_program()).then(|| "python3".into()),
            program: program.map(String::from),
            start_ms,
            end_ms,
            is_running: end_ms == last.end_ms && !last.status.is_over(),
            is_estimate: false,
            gpus: last.gpus.iter().zip(&totals).map(part).collect(),
        }
    };
    let edge_ms = |at: usize| work_ms + (last.end_ms - work_ms) * at as i64 / ids.len() as i64;
    let program = Some(PROGRAMS[job.user as usize % PROGRAMS.len()]);
    let mut kept = vec![step(StepId::Batch, None, first_ms, work_ms)];
    kept.extend((0..ids.len()).map(|at| step(ids[at], program, edge_ms(at), edge_ms(at + 1))));
    Steps { kept, omitted: 0 }
}
