//! What a reader must know to trust a run's figures, and what went wrong with its hardware.

use gpuacct_analysis::findings::Id;
use gpuacct_analysis::run::{GpuDetail, RunDetail};
use gpuacct_record::{EnergyMethod, Metrics, Status, XidClass};
use gpuacct_units::text;

/// Whether the counter and integrated power differ by more than a fifth. Unknown over less than
/// five seconds, where the sensors' own steps are that large.
pub fn energy_disagrees(metrics: &Metrics) -> Option<bool> {
    let watts =
        |mj: Option<u64>, ms: Option<u64>| Some(mj? as f64 / ms.filter(|&ms| ms >= 5000)? as f64);
    let counted = watts(metrics.energy_mj, metrics.energy_ms)?;
    let sampled = watts(metrics.power_integral_mj, metrics.power_ms)?;
    // After a long gap the two cover different times.
    let is_comparable = metrics.power_ms? >= metrics.energy_ms? / 20 * 19;
    is_comparable.then(|| (counted - sampled).abs() > 0.2 * counted.max(sampled))
}

pub fn of(run: &RunDetail) -> Vec<String> {
    // Each note once, with all the places that it is true of.
    let mut notes: Vec<(String, Vec<String>)> = Vec::new();
    let mut add =
        |place: String, note: String| match notes.iter_mut().find(|(known, _)| *known == note) {
            Some((_, places)) => places.push(place),
            None => notes.push((note, vec![place])),
        };
    let silence = match run.summary.job.summary.filter(|_| run.nodes.is_empty()) {
        Some(_) => "not measured by gpuacct; the figures are from jobstats' summary",
        None => {
            "has not reported, so its GPU time counts as unmeasured; if the plugin failed, slurmd's log there says why"
        }
    };
    for node in run.unreported_nodes() {
        add(node.into(), silence.into());
    }
    for node in &run.nodes {
        node.problem.iter().for_each(|problem| add(node.node.clone(), problem.clone()));
        if node.status == Status::Lost {
            add(
                node.node.clone(),
                "did not see the job end, so its measurements stop early".into(),
            );
        }
    }
    for gpu in run.gpus() {
        for note in of_gpu(gpu, run.findings.iter().any(|finding| finding.id == Id::Thermal)) {
            add(gpu.place(), note);
        }
    }
    notes.into_iter().map(|(note, places)| format!("{}: {note}", text::some_of(&places))).collect()
}

/// With `is_heat_told`, a finding has said so already.
fn of_gpu(GpuDetail { whole: gpu, usage, .. }: &GpuDetail, is_heat_told: bool) -> Vec<String> {
    let metrics = &gpu.metrics;
    let is_mig = gpu.device.as_ref().is_some_and(|device| device.card_uuid.is_some());
    let thermal_ms = metrics.throttled_thermal_ms();
    let facts = [
        (gpu.lost, "was lost during the job; tell the admins"),
        (
            metrics.ecc_uncorrected_errors > Some(0),
            "had uncorrectable ECC errors; check the results",
        ),
        (thermal_ms >= Some(1000) && !is_heat_told, "was slowed down by heat; see -v"),
        (
            gpu.is_shared(),
            "part of a card: energy is an estimated share, and peak power, heat and errors are the whole card's",
        ),
        (
            !gpu.is_shared() && usage.energy_estimated_mj > 0,
            "energy includes an estimate, bridged over a gap in sampling",
        ),
        (
            is_mig && usage.measured_ms > 0 && usage.util_ms == 0,
            "NVML gives no utilisation for MIG instances before Hopper",
        ),
        (
            gpu.energy_method == Some(EnergyMethod::Power),
            "no energy counter, so energy is integrated from sampled power",
        ),
        (
            energy_disagrees(metrics) == Some(true),
            "the energy counter and sampled power differ by more than a fifth; see -v",
        ),
    ];
    let mut notes: Vec<String> =
        facts.into_iter().filter(|(is_so, _)| *is_so).map(|(_, note)| note.into()).collect();
    let mut xids = gpu.xids.clone();
    xids.sort_by_key(|xid| xid.code);
    for repeats in xids.chunk_by(|a, b| a.code == b.code) {
        let meaning = match repeats[0].class() {
            XidClass::Application => "usually the application's fault",
            XidClass::Hardware => "a hardware fault; tell the admins",
            XidClass::Notice => "a notice from the driver, which is no fault by itself",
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
