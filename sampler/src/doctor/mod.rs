//! The node's part of `gpuacct doctor`. It changes nothing.

mod exporter;
mod mapping;
mod metrics;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use gpuacct_config::Config;
use gpuacct_record::doctor::Diagnosis;
use gpuacct_units::text;

use crate::clock::Moment;
use crate::gpus::{Gpus, Patience, ReadOptions};
use crate::nvml::Session;
use crate::slurm::{Slurm, gres_query};
use crate::state_dir::{LOG, REJECTED, RUN, SOCKET, SPOOL, StateDir};
use crate::trust;
use gpuacct_slurm::gres::Table;

/// Eight cards can take half a minute to wake, and Slurm kills a health check after a whole one.
const NVML_PATIENCE: Duration = Duration::from_secs(40);
/// When no card has got anywhere for this long, one of them hangs.
const HUNG_AFTER: Duration = Duration::from_secs(30);
const PERSISTENCE_FIX: &str =
    "turn persistence mode on: systemctl enable --now nvidia-persistenced";
/// GPM needs two samples.
const BETWEEN_READINGS: Duration = Duration::from_millis(250);
/// Deliveries are tried every minute at least.
const STUCK_AFTER: Duration = Duration::from_secs(300);

pub fn run(node: Option<String>, config_path: Option<&Path>) -> Result<()> {
    let mut diagnosis = Diagnosis::default();
    let slurm = Slurm::of_this_host();
    let mut output = crate::nvml::take_stdout()?;
    let node = node.unwrap_or_else(|| slurm.node_name());
    match trust::load_config(config_path) {
        Ok((config, _)) => {
            spool(&mut diagnosis, &config.sampler.state_dir(&node));
            hardware(&mut diagnosis, &config, &slurm, &node);
        }
        Err(error) => diagnosis.fail_from(
            "sampler",
            error.as_ref(),
            "fix the config, since the sampler cannot start",
        ),
    }
    serde_json::to_writer(&output, &diagnosis)?;
    output.flush()?;
    // Letting go of NVML could hang, and exiting does it anyway.
    signal_hook::low_level::exit(0)
}

fn spool(diagnosis: &mut Diagnosis, path: &Path) {
    if !path.exists() {
        return diagnosis.ok("sampler", "it has not run yet; the first GPU job starts it");
    }
    let state = match StateDir::open(path) {
        Ok(state) => state,
        Err(error) => {
            return diagnosis.fail_from("spool", error.as_ref(), "fix `state_dir` under [sampler]");
        }
    };
    let log = format!("see `journalctl -u gpuacct-sampler`, or {}", state.shown(LOG).display());
    match UnixStream::connect(state.path(SOCKET)) {
        Ok(_) => diagnosis.ok("sampler", format!("it runs, in {}", path.display())),
        Err(_) => diagnosis.warn(
            "sampler",
            "it is not running, though the next GPU job will start it",
            &log,
        ),
    }
    let spooled = state.list(SPOOL).unwrap_or_default();
    let age = |name: &String| state.path(name).metadata().ok()?.modified().ok()?.elapsed().ok();
    let waiting = text::count(spooled.len(), "record");
    match spooled.iter().filter_map(age).max().filter(|&age| age > STUCK_AFTER) {
        Some(age) => diagnosis.warn(
            "spool",
            format!("{waiting} undelivered, for up to {}", text::duration(age.as_secs_f64())),
            log,
        ),
        None => diagnosis.ok("spool", format!("{waiting} on the way")),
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
        diagnosis.warn("spool", format!("{} set aside", text::count(rejected, "file")), fix);
    }
    if rustix::fs::statvfs(path)
        .is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < 16 << 20)
    {
        diagnosis.fail(
            "spool",
            "its disk is all but full",
            format!("make room under {}", path.display()),
        );
    }
}

/// None if `slurmd -G` failed.
fn gres_table(
    diagnosis: &mut Diagnosis,
    config: &Config,
    slurm: &Slurm,
    node: &str,
) -> Option<Table> {
    let own_dir = Some(config.sampler.state_dir(node))
        .filter(|dir| dir.exists() && StateDir::open(dir).is_ok());
    let scratch = own_dir.map_or_else(std::env::temp_dir, |dir| dir.join(RUN));
    let complain = |error: &anyhow::Error| {
        let message = format!("for node {node}, {error:#}");
        if matches!(error.downcast_ref(), Some(gpuacct_child::Error::TimedOut { .. })) {
            diagnosis.warn("gpus", message, PERSISTENCE_FIX);
        } else {
            let fix = "check gres.conf and that munged runs, and give --node if Slurm has another name for this host";
            diagnosis.fail("gpus", message, fix);
        }
    };
    gres_query::table(slurm, node, &scratch).inspect_err(complain).ok()
}

/// This may be a health check, so a driver that is only slow must not be a problem.
fn hardware(diagnosis: &mut Diagnosis, config: &Config, slurm: &Slurm, node: &str) {
    let Some(attached) = Session::attach_within(&config.sampler.nvml_library, NVML_PATIENCE) else {
        let message = format!(
            "NVML has not started after {} s, so the cards were not checked",
            NVML_PATIENCE.as_secs()
        );
        return diagnosis.warn(
            "driver",
            message,
            format!("check that nvidia-smi works, and {PERSISTENCE_FIX}"),
        );
    };
    // Only now, since slurmd -G may start the driver too, and is quick while this holds it.
    let table = gres_table(diagnosis, config, slurm, node);
    let mut session = match attached {
        Ok(session) => session,
        Err(_) if table.as_ref().is_some_and(|table| table.gpus.is_empty()) => {
            return diagnosis
                .ok("gpus", format!("Slurm hands out none on {node}, and there is no driver"));
        }
        Err(error) => {
            return diagnosis.fail_from("driver", error.as_ref(), "check that nvidia-smi works");
        }
    };
    let cards = session.cards();
    let driver = cards.iter().find_map(|card| card.device.driver.clone());
    let driver = driver.as_deref().unwrap_or("of unknown version");
    diagnosis.ok("driver", format!("{driver}, with {}", text::count(cards.len(), "card")));
    if session.condition().lacks_persistence {
        let message = "persistence mode is off, so jobs on an idle node start late and are measured only in part";
        diagnosis.warn("driver", message, PERSISTENCE_FIX);
    }
    let is_hung = !cards.is_empty() && session.condition().silence >= Some(HUNG_AFTER);
    let silent_cards = session.condition().silent_cards;
    if is_hung || session.condition().failed_cards > 0 {
        diagnosis.fail(
            "driver",
            "a card does not answer",
            "look for Xids in dmesg, and reset the card or reboot",
        );
    } else if silent_cards > 0 {
        let message =
            format!("{} did not wake in time to be checked", text::count(silent_cards, "card"));
        diagnosis.warn("driver", message, PERSISTENCE_FIX);
    }
    let options = ReadOptions { unhurried: true, ..ReadOptions::default() };
    let mut read = || session.read(Moment::now(), Patience::LONG, &|_| Some(options));
    read();
    std::thread::sleep(BETWEEN_READINGS);
    let readings = read();
    metrics::check(diagnosis, &readings);
    if let Some(url) = &config.sampler.dcgm_exporter {
        exporter::check(diagnosis, url, &readings);
    }
    if let Some(table) = table.filter(|_| silent_cards == 0 || is_hung) {
        mapping::check(diagnosis, &table, &cards);
    }
    std::mem::forget(session);
}
