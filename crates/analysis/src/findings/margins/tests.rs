use fastrand::Rng;
use gpuacct_record::*;
use serde_json::{Value, json};

use super::*;
use crate::findings::{Offer, Site, StoredFindings, judge, tests::run};
use crate::run::{NodeDetail, RunDetail};

const HOUR_MS: u64 = 3_600_000;

/// An hour on up to three GPUs, with every figure that a rule looks at.
fn random_run(rng: &mut Rng) -> RunDetail {
    let mut segment = Segment::made_up(0, "n1", 0, HOUR_MS as i64)
        .with_gpus(rng.u32(1..4), |_| {})
        .watched(0, None);
    let mut part = |whole: u64| Some(rng.u64(..=whole) / [1, 1, 3, 40][rng.usize(..4)]);
    segment.host.cpu_ms = part(16 * HOUR_MS);
    segment.host.peak_without_cache_bytes = part(64 << 30);
    for gpu in &mut segment.gpus {
        let edges_ms = [(); 2].map(|()| part(HOUR_MS / 2).unwrap());
        let [leading_ms, trailing_ms] = edges_ms;
        gpu.idle = Some(IdleStretches { leading_ms, trailing_ms, longest_ms: leading_ms });
        gpu.device = Some(Device { memory_bytes: Some(80 << 30), ..Device::default() });
        let point = |percent| Point { peak_memory_percent: Some(percent), ..Point::default() };
        gpu.timeline = Some(Timeline { step_s: 60, points: (30..90).map(point).collect() });
        let m = &mut gpu.metrics;
        m.util_ms = part(HOUR_MS / 6).map(|lost_ms| HOUR_MS - lost_ms);
        [m.gpm_ms, m.pcie_ms, m.nvlink_ms] = [m.util_ms; 3];
        [m.busy_ms, m.sm_active_ms, m.dram_active_ms, m.tensor_active_ms] =
            [(); 4].map(|()| part(HOUR_MS));
        [m.throttled_sw_thermal_ms, m.throttled_power_brake_ms, m.stalled_ms] =
            [(); 3].map(|()| part(HOUR_MS / 3));
        [m.pcie_tx_bytes, m.nvlink_tx_bytes] = [10, 40].map(|gb| part(gb * 3_600_000_000_000));
        [m.pcie_rx_bytes, m.nvlink_rx_bytes] = [Some(0); 2];
        (m.longest_stall_ms, m.idle_with_memory_ms) = (m.stalled_ms, Some(HOUR_MS));
        (m.peak_memory_bytes, m.busy_drops) = (part(80 << 30), part(20));
    }
    let mut run = run("n1", |_| {});
    run.nodes = vec![NodeDetail::new(&[segment], None).unwrap()];
    run.summary.usage = Some(run.gpus().map(|gpu| gpu.usage).sum());
    let job = &mut run.summary.job;
    (job.cpus, job.host_memory_bytes) = (Some(16), Some(64 << 30));
    job.state = rng.choice(["COMPLETED", "FAILED", "TIMEOUT"]).map(Into::into);
    (job.time_limit_s, job.user) = (Some(rng.u64(3600..40_000)), Some("al".into()));
    run
}

/// Each number of the rules changed by itself, whichever those are, and each finding disabled.
fn edited_rules(rng: &mut Rng) -> Vec<Rules> {
    let Value::Object(defaults) = json!(Rules::default()) else { panic!() };
    let mut edits = Vec::from_iter(Id::ALL.iter().map(|id| json!({"disabled": [id]})));
    edits.push(json!({"exempt": {"users": ["AL"]}}));
    for (name, value) in defaults {
        let factor = [0.2, 0.8, 1.05, 1.3, 4.0][rng.usize(..5)];
        edits.push(match value {
            Value::Number(it) if it.is_f64() => {
                json!({name: (it.as_f64().unwrap() * factor).min(100.0)})
            }
            Value::Number(it) => json!({name: (it.as_f64().unwrap() * factor) as u32}),
            Value::String(_) => json!({name: format!("{}m", rng.u32(1..90))}),
            _ => continue,
        });
    }
    edits.into_iter().map(|edit| serde_json::from_value(edit).unwrap()).collect()
}

#[test]
fn a_run_that_an_edit_does_not_touch_keeps_its_findings() {
    let mut rng = Rng::with_seed(1);
    let offer = Offer { gpu_type: "small".into(), memory_bytes: 24 << 30, fraction: None };
    let site = Site { offers: vec![offer], precedents: vec![] };
    let (mut spared, mut changed, mut seen) = (0, 0, Ids(0));
    for _ in 0..400 {
        let run = random_run(&mut rng);
        let verdict = |rules: &Rules| {
            let ids = Ids::from_iter(judge(&run, rules, &site).iter().map(|it| it.id));
            (StoredFindings::of(&run, rules), ids)
        };
        let (usual, of_usual) = (Rules::default(), verdict(&Rules::default()));
        seen.0 |= of_usual.1.0;
        for edited in edited_rules(&mut rng) {
            let of_edited = verdict(&edited);
            changed += u32::from(of_edited.1 != of_usual.1);
            let both = [(&usual, &of_usual), (&edited, &of_edited)];
            for [(old, before), (new, after)] in [both, [both[1], both[0]]] {
                let mut edit = Edit::default();
                edit.add(old, new);
                let spares = |edit: &Edit| {
                    !edit.touches(&before.0.margins) && !edit.exempt.covers(&run.summary.job)
                };
                assert!(!spares(&edit) || before == after, "{edit:?}\n{before:?}\n{after:?}");
                spared += u32::from(spares(&edit));
                let waste = |it: &StoredFindings| (it.causes(), it.wasted_ms.clone());
                assert!(!spares(&edit.of_waste()) || waste(&before.0) == waste(&after.0));
            }
        }
    }
    assert!(changed > 500 && spared > 20 * changed / 2, "{changed} changed, {spared} spared");
    assert!(seen.iter().count() >= 18, "{:?}", Vec::from_iter(seen.iter()));
}
