//! The node's part of `gpuacct doctor`. It reads, and changes nothing.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use gpuacct_analysis::checkup::{Chain, Checkup};
use gpuacct_analysis::text;
use gpuacct_config::Config;

use crate::bind::{self, Claim, Layout};
use crate::clock::Moment;
use crate::measure::{Card, Reading};
use crate::nvml::{Options, Session};
use crate::slurm::Slurm;
use crate::slurm::gres::Table;
use crate::state_dir::{LOG, REJECTED, SOCKET, SPOOL, StateDir};
use crate::trust;

const NVML_PATIENCE: Duration = Duration::from_secs(15);
/// GPM needs two samples.
const BETWEEN_READINGS: Duration = Duration::from_millis(250);
/// Deliveries are tried every minute at least.
const STUCK_AFTER: Duration = Duration::from_secs(300);

pub fn run(node: Option<String>, config_path: Option<&Path>) -> Result<()> {
    let (mut checkup, slurm) = (Checkup::default(), Slurm::around(None));
    let node = node.unwrap_or_else(|| slurm.node_name());
    match trust::load_config(config_path) {
        Ok((config, _)) => {
            spool(&mut checkup, &config.sampler.state_dir(&node));
            hardware(&mut checkup, &config, &slurm, &node);
        }
        Err(error) => {
            checkup.fail_with("sampler", error, "mend the config, since the sampler cannot start")
        }
    }
    let mut output = std::io::stdout();
    serde_json::to_writer(&output, &checkup)?;
    output.flush()?;
    // Letting go of NVML could hang, and exiting does it anyway.
    signal_hook::low_level::exit(0)
}

fn spool(checkup: &mut Checkup, path: &Path) {
    if !path.exists() {
        return checkup.ok("sampler", "it has not run yet; the first GPU job starts it");
    }
    let state = match StateDir::open(path) {
        Ok(state) => state,
        Err(error) => return checkup.fail_with("spool", error, "mend `state_dir` under [sampler]"),
    };
    let log = format!("see `journalctl -u gpuacct-sampler`, or {}", state.shown(LOG).display());
    match UnixStream::connect(state.path(SOCKET)) {
        Ok(_) => checkup.ok("sampler", format!("it runs, in {}", path.display())),
        Err(_) => checkup.warn(
            "sampler",
            "it is not running, though the next GPU job will start it",
            &log,
        ),
    }
    let spooled = state.list(SPOOL).unwrap_or_default();
    let age = |name: &String| state.path(name).metadata().ok()?.modified().ok()?.elapsed().ok();
    let waiting = text::count(spooled.len(), "record");
    match spooled.iter().filter_map(age).max().filter(|&age| age > STUCK_AFTER) {
        Some(age) => checkup.warn(
            "spool",
            format!("{waiting} undelivered, for up to {}", text::duration(age.as_secs_f64())),
            log,
        ),
        None => checkup.ok("spool", format!("{waiting} on the way")),
    }
    let rejected = state
        .list(REJECTED)
        .unwrap_or_default()
        .iter()
        .filter(|name| !name.ends_with(".why"))
        .count();
    if rejected > 0 {
        let fix = format!(
            "read the .why files in {}; then move each back to spool/, or delete it",
            state.shown(REJECTED).display()
        );
        checkup.warn("spool", format!("{} set aside", text::count(rejected, "file")), fix);
    }
    if rustix::fs::statvfs(path)
        .is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < 16 << 20)
    {
        checkup.fail(
            "spool",
            "its disk is all but full",
            format!("make room under {}", path.display()),
        );
    }
}

fn hardware(checkup: &mut Checkup, config: &Config, slurm: &Slurm, node: &str) {
    let fix = "check gres.conf and that munged runs, and give --node if Slurm has another name for this host";
    let table = slurm
        .gres_table(node)
        .inspect_err(|error| checkup.fail("gpus", format!("for node {node}, {error:#}"), fix))
        .ok();
    let has_gpus = table.as_ref().is_none_or(|table| !table.gpus.is_empty());
    let mut session = match Session::attach_within(&config.sampler.nvml_library, NVML_PATIENCE) {
        Ok(session) => session,
        Err(_) if !has_gpus => {
            return checkup
                .ok("gpus", format!("Slurm hands out none on {node}, and there is no driver"));
        }
        Err(error) => return checkup.fail_with("driver", error, "check that nvidia-smi works"),
    };
    let cards = session.cards();
    let driver = cards.iter().find_map(|card| card.device.driver.clone());
    checkup.ok(
        "driver",
        format!(
            "{}, with {}",
            driver.as_deref().unwrap_or("of unknown version"),
            text::count(cards.len(), "card")
        ),
    );
    if !session.is_complete() {
        checkup.fail(
            "driver",
            "a card does not answer",
            "look for Xids in dmesg, and reset the card or reboot",
        );
    }
    let mut read =
        || session.read(Moment::now(), |_| Some(Options { unhurried: true, ..Options::default() }));
    read();
    std::thread::sleep(BETWEEN_READINGS);
    metrics(checkup, &read());
    table.iter().for_each(|table| chains(checkup, table, &cards));
    std::mem::forget(session);
}

/// Cards that give the same share a line.
fn metrics(checkup: &mut Checkup, readings: &[(Card, Reading)]) {
    let mut alike: BTreeMap<_, usize> = BTreeMap::new();
    for (card, reading) in readings {
        let (glance, counters) =
            (reading.glances.last().cloned().unwrap_or_default(), &reading.counters);
        let gpm = reading.instances.first().map_or(&reading.gpm, |instance| &instance.gpm);
        let has_use =
            !reading.ring.is_empty() || glance.busy_percent.is_some() || gpm.busy_percent.is_some();
        if reading.lost {
            checkup.fail(
                "driver",
                format!("{} has fallen off the bus", card.device.uuid),
                "drain the node and reboot it",
            );
            continue;
        }
        let metrics = [
            ("utilisation", has_use),
            (
                "memory",
                glance
                    .memory_bytes
                    .or(glance.instance_memory_bytes.first().copied().flatten())
                    .is_some(),
            ),
            ("energy counter", counters.energy_mj.is_some()),
            ("power", glance.power_mw.is_some()),
            ("SM activity", gpm.sm_active_percent.is_some()),
            ("PCIe traffic", gpm.pcie.or(reading.pcie).is_some()),
            ("NVLink traffic", gpm.nvlink.is_some() || counters.nvlink_tx_bytes.is_some()),
            ("temperature", reading.temperature_c.is_some()),
            ("throttling", reading.throttle_bits.or(counters.power_cap_ns).is_some()),
            ("ECC errors", counters.ecc_uncorrected.is_some()),
        ];
        *alike.entry((card.device.model.clone().unwrap_or_default(), metrics)).or_default() += 1;
    }
    for ((model, metrics), count) in alike {
        let [given, lacking] = [true, false].map(|is_so| {
            metrics.iter().filter(|m| m.1 == is_so).map(|m| m.0).collect::<Vec<_>>().join(", ")
        });
        let message = format!(
            "{count} x {model}: {given}{}",
            if lacking.is_empty() { String::new() } else { format!("; but no {lacking}") }
        );
        match metrics {
            [(_, true), (_, true), (_, counter), (_, power), ..] if counter || power => {
                checkup.ok("metrics", message)
            }
            _ => checkup.warn(
                "metrics",
                message,
                "those figures will be unknown; a newer driver may give them",
            ),
        }
    }
}

fn chains(checkup: &mut Checkup, table: &Table, cards: &[Card]) {
    let mig_minors = std::fs::read_to_string(bind::MIG_MINORS).unwrap_or_default();
    let (layout, before) =
        (Layout { table: Some(table), cards, mig_minors: &mig_minors }, checkup.checks.len());
    for (number, row) in (0..).zip(&table.gpus) {
        let binding = layout.bind(&Claim::whole(number));
        let (gpu_type, device) =
            binding.map_or((None, None), |binding| (binding.gpu_type, binding.device));
        let (uuid, file) = (device.as_ref().map(|device| device.uuid.clone()), &row.path);
        let fix = "compare gres.conf with the minor numbers in `nvidia-smi -q`";
        if uuid.is_none() {
            checkup.fail(
                "gpus",
                format!("GPU {number} is {file}, which is no card that answers"),
                fix,
            );
        } else if checkup.gpus.iter().any(|known| known.uuid == uuid) {
            checkup.fail(
                "gpus",
                format!("GPU {number} is {file}, which Slurm hands out under another number too"),
                fix,
            );
        }
        let model = device.as_ref().and_then(|device| device.model.clone());
        let named = row.gpu_type.as_deref().zip(model.as_deref());
        if let Some((named, model)) = named.filter(|&(named, model)| contradicts(named, model)) {
            checkup.warn(
                "gpus",
                format!("GPU {number} has the type {named}, but is a {model}"),
                "mend Type= in gres.conf, since the type decides the rate",
            );
        }
        let is_mig = device.is_some_and(|device| device.card_uuid.is_some());
        checkup.gpus.push(Chain {
            number: Some(number),
            file: Some(file.clone()),
            gpu_type,
            uuid,
            model,
            is_mig,
        });
    }
    for card in cards.iter().filter(|card| card.instances.is_empty()).map(|card| &card.device) {
        if checkup.gpus.iter().all(|known| known.uuid.as_ref() != Some(&card.uuid)) {
            let file = card.minor.map(|minor| format!("/dev/nvidia{minor}"));
            checkup.warn(
                "gpus",
                format!("Slurm does not hand out {}", card.uuid),
                "add it to gres.conf, unless that is meant",
            );
            checkup.gpus.push(Chain {
                file,
                uuid: Some(card.uuid.clone()),
                model: card.model.clone(),
                ..Chain::default()
            });
        }
    }
    if checkup.checks.len() == before {
        checkup.ok(
            "gpus",
            format!(
                "each of Slurm's {} leads to its own device",
                text::count(table.gpus.len(), "number")
            ),
        );
    }
}

/// Whether a type names a model, such as `v100`, that the card is not. Sites use any other names too.
fn contradicts(gpu_type: &str, model: &str) -> bool {
    let (gpu_type, model) = (gpu_type.to_ascii_lowercase(), model.to_ascii_lowercase());
    let is_model = |word: &&str| {
        word.len() <= 5
            && word.starts_with(['a', 'b', 'h', 'l', 'p', 't', 'v'])
            && word[1..].starts_with(|c: char| c.is_ascii_digit())
    };
    let mut models =
        gpu_type.split(|c: char| !c.is_ascii_alphanumeric()).filter(is_model).peekable();
    models.peek().is_some() && !models.any(|word| model.contains(word))
}
