//! What a reader must know to trust a run's figures, and what went wrong with its hardware.

use gpuacct_analysis::findings::Id;
use gpuacct_analysis::power_cap;
use gpuacct_analysis::run::{GpuDetail, RunDetail};
use gpuacct_record::{
    Allocation, EnergyMethod, FactsSource, GpuCount, JobFacts, Metrics, Status, XidClass,
};
use gpuacct_units::text;

use crate::{credits, reclaims};

/// Whether the energy counter and the integrated power differ by more than 20%. It is unknown for
/// less than five seconds, over which the sensors' own steps are that large.
pub fn energy_disagrees(metrics: &Metrics) -> Option<bool> {
    let watts =
        |mj: Option<u64>, ms: Option<u64>| Some(mj? as f64 / ms.filter(|&ms| ms >= 5000)? as f64);
    let counted = watts(metrics.energy_mj, metrics.energy_ms)?;
    let sampled = watts(metrics.power_integral_mj, metrics.power_ms)?;
    // After a long gap the two cover different times.
    let is_comparable = metrics.power_ms? >= metrics.energy_ms? / 20 * 19;
    is_comparable.then(|| (counted - sampled).abs() > 0.2 * counted.max(sampled))
}

/// A note, with all the nodes or GPUs that it applies to.
struct Note {
    text: String,
    places: Vec<String>,
}

/// The notes on a run. One that is not about the whole job starts with its nodes or GPUs.
pub fn of(run: &RunDetail) -> Vec<String> {
    let mut notes: Vec<Note> = Vec::new();
    let mut add =
        |place: String, text: String| match notes.iter_mut().find(|note| note.text == text) {
            Some(note) => note.places.push(place),
            None => notes.push(Note { text, places: vec![place] }),
        };
    let unreported = match run.summary.job.summary.filter(|_| run.nodes.is_empty()) {
        Some(_) => "not measured by gpuacct; the figures are from jobstats' summary",
        None if is_only_imported(run) => "not measured; the job was imported from Slurm's records",
        None => {
            "has not reported, so its GPU time counts as unmeasured; if the plugin failed, slurmd's log there says why"
        }
    };
    for node in run.unreported_nodes() {
        add(node.into(), unreported.into());
    }
    for node in &run.nodes {
        if let Some(problem) = &node.problem {
            add(node.node.clone(), problem.clone());
        }
        if node.status == Status::Lost {
            add(
                node.node.clone(),
                "did not see the job end, so its measurements stop early".into(),
            );
        }
    }
    let has_thermal_finding = run.findings.iter().any(|finding| finding.id == Id::Thermal);
    for gpu in run.gpus() {
        for note in of_gpu(gpu, has_thermal_finding) {
            add(gpu.place(), note);
        }
    }
    let line = |note: &Note| format!("{}: {}", text::some_of(&note.places), note.text);
    let of_job =
        resizes(&run.summary.job).into_iter().chain(run.reclaims.iter().map(reclaims::describe));
    notes.iter().map(line).chain(of_job).chain(run.credits.iter().map(credits::describe)).collect()
}

/// Whether all that is known of a run comes from `gpuacct import`.
pub fn is_only_imported(run: &RunDetail) -> bool {
    let job = &run.summary.job;
    run.nodes.is_empty() && job.source == FactsSource::Sacct && !job.provenance.is_reconciled
}

/// Says what a resized job held when, since its GPU time is not its elapsed time × its GPUs.
fn resizes(job: &JobFacts) -> Option<String> {
    let total = |gpus: &[GpuCount]| text::gpus(gpus.iter().map(|it| it.amount.as_f64()).sum());
    let describe = |held: &Allocation| {
        let until = text::duration(held.until_s.saturating_sub(job.start_s) as f64);
        format!("{} until {until}", total(&held.gpus))
    };
    let earlier: Vec<_> = job.earlier.iter().map(describe).collect();
    let then =
        if job.is_resizing() { String::new() } else { format!(", and then {}", total(&job.gpus)) };
    (!earlier.is_empty()).then(|| format!("resized: it held {}{then}", text::some_of(&earlier)))
}

/// Names the figures that are not NVML's.
fn from_dcgm_exporter(metrics: &Metrics) -> Option<String> {
    let figures = [
        (metrics.dcgm_util_ms, "utilisation"),
        (metrics.dcgm_activity_ms, "SM, tensor and memory activity"),
        (metrics.dcgm_pcie_ms, "PCIe traffic"),
        (metrics.dcgm_nvlink_ms, "NVLink traffic"),
    ];
    let names: Vec<_> = figures.iter().filter_map(|(ms, name)| ms.map(|_| *name)).collect();
    (!names.is_empty()).then(|| {
        format!("from dcgm-exporter, which misses a job's first seconds: {}", names.join("; "))
    })
}

/// The notes on one GPU. Heat is not mentioned if a finding reports it already.
fn of_gpu(
    GpuDetail { whole: gpu, usage, .. }: &GpuDetail,
    has_thermal_finding: bool,
) -> Vec<String> {
    let metrics = &gpu.metrics;
    let is_mig = gpu.device.as_ref().is_some_and(|device| device.card_uuid.is_some());
    let thermal_ms = metrics.throttled_thermal_ms();
    let facts = [
        (gpu.lost, "was lost during the job; tell the admins"),
        (
            metrics.ecc_uncorrected_errors > Some(0),
            "had uncorrectable ECC errors; check the results",
        ),
        (thermal_ms >= Some(1000) && !has_thermal_finding, "was slowed down by heat"),
        (
            gpu.is_shared(),
            "part of a card: energy is an estimated share, and peak power, heat and errors are the whole card's",
        ),
        (
            !gpu.is_shared() && usage.energy_estimated_mj > 0,
            "energy includes an estimate for a gap in sampling",
        ),
        (
            usage.energy_coverage().is_partial() && usage.energy_ms < usage.measured_ms,
            "energy is missing for a part of its time, in which the card could not be read",
        ),
        (
            is_mig && usage.measured_ms > 0 && usage.util_ms == 0,
            "NVML gives no utilisation for MIG instances before Hopper, nor on older drivers for compute instances that share a GPU instance",
        ),
        (
            metrics.dcgm_util_ms.is_some()
                && gpu.device.as_ref().is_some_and(|device| device.has_smaller_neighbour),
            "its efficiency may read too low, as dcgm-exporter is reported to do beside a smaller MIG instance",
        ),
        (
            gpu.is_memory_a_lower_bound() && usage.peak_memory_bytes.is_some(),
            "its memory is at least this much: the driver leaves managed memory out of a process's figure",
        ),
        (
            gpu.energy_method == Some(EnergyMethod::Power),
            "no energy counter, so energy is integrated from sampled power",
        ),
        (
            energy_disagrees(metrics) == Some(true),
            "the energy counter and sampled power differ by more than 20%",
        ),
    ];
    let mut notes: Vec<String> =
        facts.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()).collect();
    notes.extend(gpu.device.iter().flat_map(power_cap::notes));
    notes.extend(from_dcgm_exporter(metrics));
    let mut xids = gpu.xids.clone();
    xids.sort_by_key(|xid| xid.code);
    for repeats in xids.chunk_by(|a, b| a.code == b.code) {
        let meaning = match repeats[0].class() {
            XidClass::Application => "usually the application's fault",
            XidClass::Hardware => "a hardware fault; tell the admins",
            XidClass::Notice => "a notice from the driver, which is not a fault by itself",
            XidClass::Unclassified => "of unknown cause",
        };
        notes.push(format!(
            "Xid {} ({}), {meaning}",
            repeats[0].code,
            text::count(repeats.len(), "time")
        ));
    }
    notes
}
