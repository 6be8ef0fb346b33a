//! What dcgm-exporter's figures add to a job, and what they must leave alone.

use gpuacct_analysis::reclaim::quiet_stretches;
use gpuacct_record::{Device, Fraction, Metrics, Part, Stay};
use gpuacct_units::period::Zone;
use proptest::prelude::*;

use super::*;
use crate::clock::Moment;

/// One tick of a card that idles at 60 W.
#[derive(Clone, Debug, Default)]
struct Tick {
    busy_percent: u32,
    extra_watts: u64,
    memory_bytes: u64,
    pcie: Option<Traffic>,
    exported: Vec<Exported>,
}

fn exported(gpu_instance_id: Option<u32>, percent: f64) -> Exported {
    let traffic = Some(Traffic { tx_bytes_per_s: 1000.0, rx_bytes_per_s: 0.0 });
    let figures = Gpm {
        busy_percent: Some(percent),
        sm_active_percent: Some(percent),
        sm_occupied_percent: Some(percent),
        tensor_active_percent: Some(0.0),
        dram_active_percent: Some(0.0),
        pcie: traffic,
        nvlink: traffic,
    };
    Exported { gpu_instance_id, since_ms: 0, figures }
}

/// A whole card, as NVML and the exporter see it.
fn whole(busy_percent: u32, sm_percent: f64) -> Tick {
    Tick { busy_percent, exported: vec![exported(None, sm_percent)], ..Tick::default() }
}

/// Two MIG instances that hold memory.
fn mig(percents: [f64; 2], extra_watts: u64) -> Tick {
    let exported = vec![exported(Some(1), percents[0]), exported(Some(2), percents[1])];
    Tick { extra_watts, memory_bytes: 1 << 30, exported, ..Tick::default() }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    Whole,
    Shards,
    /// The ids of two GPU instances.
    Mig([u32; 2]),
}

const MIG: Layout = Layout::Mig([1, 2]);
const HALF: Fraction = Fraction { parts: 1, of: 2 };

/// The card, and what each job holds of it.
fn lay_out(layout: Layout) -> (Card, Vec<Binding>) {
    let device =
        Device { uuid: "GPU-a".into(), power_limit_mw: Some(400_000), ..Device::default() };
    let hold = |device: &Device, share, gpu_instance_id| Binding {
        number: 0,
        gpu_type: None,
        share,
        device: Some(device.clone()),
        gpu_instance_id,
    };
    let mut card = Card { device: device.clone(), instances: vec![] };
    let bindings = match layout {
        Layout::Whole => vec![hold(&device, Fraction::ONE, None)],
        Layout::Shards => vec![hold(&device, HALF, None); 2],
        Layout::Mig(ids) => {
            for (compute_instance_id, gpu_instance_id) in (0..).zip(ids) {
                let device = Device {
                    uuid: format!("MIG-{compute_instance_id}"),
                    card_uuid: Some(device.uuid.clone()),
                    card_fraction: Some(HALF),
                    ..device.clone()
                };
                card.instances.push(Instance { device, gpu_instance_id, compute_instance_id });
            }
            let hold = |it: &Instance| hold(&it.device, Fraction::ONE, Some(it.gpu_instance_id));
            card.instances.iter().map(hold).collect()
        }
    };
    (card, bindings)
}

fn measure(layout: Layout, ticks: &[Tick]) -> Vec<StayMeter> {
    let (card, bindings) = lay_out(layout);
    let job = |(job_id, binding)| {
        let stay = Stay { job_id, ..Stay::default() };
        let mut meter = StayMeter::new(stay, Moment::default(), &Zone::UTC);
        meter.gpus.push(GpuMeter::new(binding));
        meter
    };
    let mut meters: Vec<_> = (1..).zip(bindings).map(job).collect();
    let mut baselines = Baselines::default();
    let mut energy_mj = 0;
    for (number, tick) in (0..).zip([&Tick::default()].into_iter().chain(ticks)) {
        let at_ms = number * TICK_MS;
        let watts = 60 + tick.extra_watts;
        energy_mj += watts * TICK_MS as u64;
        let glance = GaugeSample {
            boot_ms: at_ms,
            power_mw: Some(1000 * watts),
            busy_percent: card.instances.is_empty().then_some(tick.busy_percent),
            memory_busy_percent: Some(0),
            memory_bytes: Some(tick.memory_bytes),
            instance_memory_bytes: vec![Some(tick.memory_bytes); card.instances.len()],
            process_busy_percent: Some(vec![(Some(1), tick.busy_percent)]),
            ..GaugeSample::default()
        };
        let instance =
            |it: &Instance| InstanceReading { uuid: it.device.uuid.clone(), gpm: Gpm::default() };
        let reading = Reading {
            at: Moment { wall_ms: at_ms, boot_ms: at_ms },
            counters: Counters { energy_mj: Some(energy_mj), ..Counters::default() },
            glances: vec![glance],
            pcie: tick.pcie,
            instances: card.instances.iter().map(instance).collect(),
            exported: tick.exported.clone(),
            ..Reading::default()
        };
        baselines.credit(&card, &reading, &mut Vec::from_iter(&mut meters), &Zone::UTC);
    }
    meters
}

/// The totals of the first job.
fn total(layout: Layout, ticks: &[Tick]) -> Metrics {
    measure(layout, ticks)[0].gpus[0].total.clone()
}

#[test]
fn nvmls_figures_win_and_the_source_of_the_rest_is_recorded() {
    let pcie = Some(Traffic { tx_bytes_per_s: 7.0, rx_bytes_per_s: 0.0 });
    let m = total(Layout::Whole, &[Tick { pcie, ..whole(90, 20.0) }]);
    assert_eq!((m.busy_ms, m.dcgm_util_ms), (Some(4500), None));
    assert_eq!((m.pcie_tx_bytes, m.dcgm_pcie_ms), (Some(35), None));
    assert_eq!((m.nvlink_tx_bytes, m.dcgm_nvlink_ms), (Some(5000), Some(5000)));
    assert_eq!((m.sm_active_ms, m.dcgm_activity_ms), (Some(1000), Some(5000)));
}

#[test]
fn a_value_from_before_the_job_is_unknown() {
    let mut old = whole(90, 20.0);
    old.exported[0].since_ms = -1;
    assert_eq!(total(Layout::Whole, &[old]).gpm_ms, None);
}

#[test]
fn a_counter_that_is_missing_for_a_while_costs_only_itself_and_is_not_zero() {
    let mut partial = whole(90, 40.0);
    let figures = &mut partial.exported[0].figures;
    (figures.sm_active_percent, figures.tensor_active_percent) = (None, Some(30.0));
    let m = total(Layout::Whole, &[whole(90, 20.0), partial.clone()]);
    assert_eq!([Part::Sm, Part::Tensor].map(|it| m.activity_percent(it)), [Some(20.0), Some(15.0)]);
    let m = total(Layout::Whole, &[partial]);
    assert_eq!([Part::Sm, Part::Tensor].map(|it| m.activity_percent(it)), [None, Some(30.0)]);
}

#[test]
fn counters_that_contradict_each_other_give_no_figure() {
    let faults: [fn(&mut Gpm); 4] = [
        |it| it.busy_percent = Some(0.0),
        |it| it.busy_percent = Some(30.0),
        |it| it.sm_active_percent = Some(0.0),
        |it| it.tensor_active_percent = Some(99.0),
    ];
    for fault in faults {
        let mut tick = mig([80.0, 80.0], 200);
        fault(&mut tick.exported[0].figures);
        let m = total(MIG, &[tick]);
        assert_eq!((m.util_ms, m.gpm_ms), (None, None));
    }
}

#[test]
fn zeros_count_only_for_an_idle_card_whose_counters_work() {
    let sm_percent = |ticks: &[Tick]| total(Layout::Whole, ticks).sm_activity_percent();
    let idle = || whole(0, 0.0);
    assert_eq!(sm_percent(&[idle(), whole(30, 0.0), idle()]), None);
    assert_eq!(sm_percent(&[idle(), idle(), whole(90, 80.0), idle()]), Some(20.0));
    assert_eq!(sm_percent(&[whole(90, 80.0), whole(90, 0.0), idle()]), Some(80.0));
}

#[test]
fn work_that_stays_in_the_cache_is_no_stall() {
    let stalled_ms = |sm_percent| total(Layout::Whole, &[whole(99, sm_percent)]).stalled_ms;
    assert_eq!([stalled_ms(70.0), stalled_ms(3.0)], [Some(0), Some(4950)]);
}

#[test]
fn each_mig_instance_gets_its_own_utilisation() {
    let meters = measure(MIG, &[mig([80.0, 0.0], 100)]);
    let of_job = |job: &StayMeter| (job.gpus[0].total.busy_ms, job.gpus[0].total.dcgm_util_ms);
    let found: Vec<_> = meters.iter().map(of_job).collect();
    assert_eq!(found, [(Some(4000), Some(5000)), (Some(0), Some(5000))]);
}

#[test]
fn zeros_on_an_instance_that_may_be_at_work_are_unknown() {
    let util_ms = |ticks: &[Tick]| total(MIG, ticks).util_ms;
    assert_eq!(util_ms(&[mig([0.0; 2], 30)]), None);
    assert_eq!(util_ms(&[mig([50.0; 2], 200), mig([0.0; 2], 200)]), Some(5000));
    assert_eq!(util_ms(&[mig([50.0; 2], 200), mig([0.0; 2], 0)]), Some(10_000));
    assert_eq!(util_ms(&[Tick { memory_bytes: 0, ..mig([0.0; 2], 0) }]), Some(5000));
}

#[test]
fn jobs_that_share_one_set_of_figures_get_none() {
    assert_eq!(total(Layout::Shards, &[whole(90, 20.0)]).gpm_ms, None);
    assert_eq!(total(Layout::Mig([1, 1]), &[mig([80.0, 0.0], 100)]).util_ms, None);
}

#[test]
fn an_instance_that_the_exporter_calls_idle_is_never_quiet() {
    let job = measure(MIG, &vec![Tick { memory_bytes: 0, ..mig([0.0; 2], 0) }; 100]).remove(0);
    let run = as_run(&job);
    let gauges = run.nodes[0].gpus[0].whole.gauges.unwrap();
    assert_eq!((gauges.busy_percent, gauges.quiet_ms), (Some(0), None));
    assert_eq!((job.gpus[0].quiet_ms(), quiet_stretches(&run)), (0, None));
}

fn any_tick() -> impl Strategy<Value = Tick> {
    let percent = || prop_oneof![Just(0u32), 0..=100u32];
    let extra_watts = prop_oneof![Just(0u64), 0..300u64];
    (percent(), extra_watts, any::<bool>(), [percent(), percent(), percent()]).prop_map(
        |(busy_percent, extra_watts, holds_memory, said)| Tick {
            busy_percent,
            extra_watts,
            memory_bytes: u64::from(holds_memory) << 30,
            pcie: None,
            exported: Vec::from_iter(
                [None, Some(1), Some(2)]
                    .into_iter()
                    .zip(said)
                    .map(|(id, it)| exported(id, it.into())),
            ),
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn whatever_the_exporter_says_changes_no_bill_and_no_cancellation(
        layout in prop::sample::select(vec![Layout::Whole, Layout::Shards, MIG]),
        ticks in prop::collection::vec(any_tick(), 1..12),
    ) {
        let consequences = |ticks: &[Tick]| {
            let of_job = |job: &StayMeter| {
                let run = as_run(job);
                let gpu = &run.nodes[0].gpus[0];
                let usage = gpu.usage;
                let billed = (usage.allocated_ms, usage.energy_mj, usage.energy_missing_ms());
                let quiet_ms = gpu.whole.gauges.and_then(|gauges| gauges.quiet_ms);
                (billed, usage.energy_estimated_mj, quiet_ms, quiet_stretches(&run))
            };
            measure(layout, ticks).iter().map(of_job).collect::<Vec<_>>()
        };
        let without = |tick: &Tick| Tick { exported: vec![], ..tick.clone() };
        let plain: Vec<_> = ticks.iter().map(without).collect();
        prop_assert_eq!(consequences(&ticks), consequences(&plain));
    }
}
