//! Measures this machine's visible GPUs for `gpuacct run`, without Slurm or root.
//!
//! Prints `ready` once the first reading is taken, and the records once standard input closes.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use gpuacct_node_config::NodeConfig;
use gpuacct_record::{Fraction, Record, Status, Stay};
use gpuacct_units::text;

use crate::bind::{self, NodeGpus};
use crate::clock::Moment;
use crate::gpus::{Gpus, Patience, ReadOptions};
use crate::host;
use crate::measure::{Baselines, Binding, Card, GpuMeter, StayMeter, TICK_MS, XidEvent};
use crate::nvml::{self, Session};

/// Without persistence mode, eight cards can take half a minute to wake.
const ATTACH_PATIENCE: Duration = Duration::from_secs(60);

pub fn run(config_path: Option<&Path>) -> Result<()> {
    let (config, _) = NodeConfig::load(config_path)?;
    let zone = config.zone();
    let mut output = nvml::take_stdout()?;
    let mut session = Session::attach_within(&config.sampler.nvml_library, ATTACH_PATIENCE)
        .with_context(|| format!("NVML did not start in {} s", ATTACH_PATIENCE.as_secs()))??;

    let visible = env::var("CUDA_VISIBLE_DEVICES").ok();
    let by_bus = env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID");
    let cards = session.cards();
    // With a card missing from the list, positions in it mean nothing.
    let missing = session.condition().silent_cards + session.condition().failed_cards;
    let indices_hold = missing == 0 && (by_bus || are_alike(&cards));
    let (bindings, problem) = choose(&cards, visible.as_deref(), indices_hold);
    ensure!(!bindings.is_empty(), "no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES");

    let mut at = Moment::now();
    let stay = Stay {
        cluster: "local".into(),
        node: host::short_name(),
        seen_ms: at.wall_ms,
        ..Stay::default()
    };
    let mut meter = StayMeter::new(stay, at, &zone);
    meter.gpus = bindings.into_iter().map(GpuMeter::new).collect();
    let unmeasured =
        || format!("{} did not answer, and went unmeasured", text::count(missing, "card"));
    meter.problem = (missing > 0).then(unmeasured).or(problem);
    let mut baselines = Baselines::default();
    let mut read = |meter: &mut StayMeter, at: Moment, options: ReadOptions| {
        let is_held = |uuid: &str| meter.gpus.iter().any(|gpu| gpu.is_on(uuid));
        for (card, reading) in
            session.read(at, Patience::LONG, &|uuid| is_held(uuid).then_some(options))
        {
            baselines.credit(&card, &reading, &mut [meter], &zone);
        }
        for (uuid, xid) in session.take_xids() {
            // It is dated from the reading before, which a slow card can put before the start.
            meter.note_xid(&uuid, XidEvent { boot_ms: xid.boot_ms.max(meter.start_ms), ..xid });
        }
        meter.advance(at.boot_ms, &zone);
    };

    read(&mut meter, at, ReadOptions { job_starts: true, ..ReadOptions::default() });
    // The command has waited for the slowest card.
    meter.begin_at(
        meter.gpus.iter().filter_map(|gpu| gpu.since_ms).fold(at.boot_ms, i64::max),
        &zone,
    );
    writeln!(output, "ready")?;
    let (running, ended) = mpsc::channel();
    thread::spawn(move || {
        let _ = io::stdin().read(&mut [0]);
        running.send(Moment::now().boot_ms)
    });
    loop {
        let end_ms = ended.recv_timeout(Duration::from_millis(TICK_MS.unsigned_abs())).ok();
        let is_over = end_ms.is_some();
        at = Moment::now();
        meter.end_ms = end_ms;
        meter.before_last_reading(at.boot_ms);
        read(&mut meter, at, ReadOptions { unhurried: !is_over, ..ReadOptions::default() });
        if is_over {
            break;
        }
    }
    for segment in meter.take_segments(Status::Ended) {
        output.write_all(&Record::Segment(segment).encode())?;
    }
    output.flush()?;
    // Letting go of NVML could hang, and exiting does it anyway.
    signal_hook::low_level::exit(0)
}

/// CUDA numbers the fastest card first, which among equals is NVML's order.
fn are_alike(cards: &[Card]) -> bool {
    cards.windows(2).all(|pair| pair[0].device.model == pair[1].device.model)
}

/// The GPUs that the command can use, and a note if that could not be told.
fn choose(
    cards: &[Card],
    visible: Option<&str>,
    indices_hold: bool,
) -> (Vec<Binding>, Option<String>) {
    let layout = NodeGpus { table: None, cards, mig_minors: "" };
    let is_split =
        |uuid: &str| cards.iter().any(|c| c.device.uuid == uuid && !c.instances.is_empty());
    let usable = || layout.devices().filter(|(device, _)| !is_split(&device.uuid));
    let items = || visible.into_iter().flat_map(|list| list.split(',')).map(str::trim);

    let is_unclear = items().any(|item| item.parse::<usize>().is_ok())
        && (!indices_hold || cards.iter().any(|card| !card.instances.is_empty()));
    let find = |item: &str| match item.parse::<usize>() {
        Ok(index) => cards.get(index).map(|card| (&card.device, None)),
        Err(_) => layout.by_uuid(item).or_else(|| {
            usable().find(|(device, _)| item.len() > "GPU-".len() && device.uuid.starts_with(item))
        }),
    };
    // As in CUDA, the list ends at the first entry that names no GPU.
    let named: Vec<_> = items().map_while(find).map(|(device, _)| &device.uuid).collect();
    let is_chosen = |uuid: &String| visible.is_none() || is_unclear || named.contains(&uuid);

    let bindings = (0..).zip(usable()).filter(|(_, (device, _))| is_chosen(&device.uuid));
    let bindings = bindings.map(|(number, (device, instance))| Binding {
        number,
        gpu_type: bind::type_of(device),
        share: Fraction::ONE,
        device: Some(device.clone()),
        gpu_instance_id: instance.map(|instance| instance.gpu_instance_id),
    });
    let note = "every GPU was measured, since CUDA's numbers need not be NVML's here; \
                name GPUs by UUID, or set CUDA_DEVICE_ORDER=PCI_BUS_ID";
    (bindings.collect(), is_unclear.then(|| note.into()))
}
