//! The node's part of `gpuacct doctor`. It changes nothing.

mod exporter;
mod faults;
mod mapping;
mod metrics;
mod power;

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use gpuacct_node_config::NodeConfig;
use gpuacct_record::doctor::Diagnosis;
use gpuacct_units::text;

use crate::checkup_lock::{CheckupLock, LOOK_EVERY};
use crate::clock::Moment;
use crate::gpus::{Gpus, Patience, ReadOptions};
use crate::host::{Process, upkeep};
use crate::nvml::{self, Session};
use crate::slurm::{Slurm, gres_query};
use crate::state_dir::{LOG, REJECTED, RUN, SPOOL, StateDir};
use crate::status::{self, Request, Status};
use crate::trust;
use crate::watch::Look;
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
/// The sampler answers hooks within two seconds, even while a card hangs.
const SAMPLER_PATIENCE: Duration = Duration::from_secs(10);

pub fn run(node: Option<String>, config_path: Option<&Path>) -> Result<()> {
    let mut diagnosis = Diagnosis::default();
    let slurm = Slurm::of_this_host();
    let mut output = nvml::take_stdout()?;
    let node = node.unwrap_or_else(|| slurm.node_name());
    match trust::load_config(config_path) {
        Ok((config, _)) => {
            let state = open_state(&mut diagnosis, &config.sampler.state_dir(&node));
            // Before the lock, so that no script waits for the database.
            let known = faults::Known::gather(state.as_ref(), config_path, &slurm);
            let lock = state
                .as_ref()
                .filter(|_| config.sampler.release_for_scripts)
                .and_then(|state| CheckupLock::take(state).ok());
            let status = state.as_ref().and_then(|state| sampler(&mut diagnosis, state));
            if let Some(state) = &state {
                spool(&mut diagnosis, state);
                power::check_notes(&mut diagnosis, state, status.as_ref());
            }
            let mut so_far = diagnosis.clone();
            let check_cards = move || {
                let has_driver = hardware(&mut so_far, &config, &slurm, &node);
                let look = has_driver.then(|| nvml::look(&config.sampler.nvml_library, true).ok());
                (so_far, has_driver, look.flatten())
            };
            let is_paused = status.as_ref().is_some_and(|status| status.is_paused);
            let is_resetting = upkeep::is_reset_under_way(Moment::now().boot_ms);
            let is_free = !is_paused && !is_resetting;
            let checked = is_free.then(|| unless_asked_to_leave(lock.as_ref(), check_cards));
            let mut look = None;
            if let Some((whole, has_driver, found)) = checked.flatten() {
                (diagnosis, look) = (whole, found);
                if let Some(state) = state.as_ref().filter(|_| status.is_some()) {
                    samplers_work(&mut diagnosis, state, has_driver);
                    if look.as_ref().is_some_and(Look::has_persistence) {
                        // So that the sampler looks at idle cards again, if it has had to stop.
                        let _ = status::exchange::<Status>(
                            &Request::Persistent,
                            state,
                            SAMPLER_PATIENCE,
                        );
                    }
                }
            } else {
                let why = match is_resetting {
                    true => "one is being reset or divided just now",
                    false => "a Prolog or Epilog may need to reset them just now",
                };
                let message = format!("the cards were not checked, since {why}");
                diagnosis.warn("driver", message, "run this again");
            }
            known.check(&mut diagnosis, look.as_ref());
            // This process lets go of NVML by ending.
            std::mem::forget(lock);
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

/// Runs `work` on a thread. If a hook asks first, it ends the programs that `work` has started.
fn unless_asked_to_leave<T: Send + 'static>(
    lock: Option<&CheckupLock>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let worker = std::thread::spawn(work);
    while !worker.is_finished() {
        if lock.is_some_and(CheckupLock::is_asked_to_leave) {
            // `slurmd -G` may hold NVML too. The worker then removes its files.
            if Process::kill_children() {
                std::thread::sleep(5 * LOOK_EVERY);
            }
            return None;
        }
        std::thread::sleep(LOOK_EVERY);
    }
    Some(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

fn open_state(diagnosis: &mut Diagnosis, path: &Path) -> Option<StateDir> {
    if !path.exists() {
        diagnosis.ok(
            "sampler",
            "it has not run yet; the first GPU job starts it, and its watch on idle cards",
        );
        return None;
    }
    let complain = |error: &anyhow::Error| {
        diagnosis.fail_from("spool", error.as_ref(), "fix `state_dir` under [sampler]");
    };
    StateDir::open(path).inspect_err(complain).ok()
}

fn see_log(state: &StateDir) -> String {
    format!("see `journalctl -u gpuacct-sampler`, or {}", state.shown(LOG).display())
}

/// Checks that the sampler answers, and returns its answer.
fn sampler(diagnosis: &mut Diagnosis, state: &StateDir) -> Option<Status> {
    let answer = status::exchange::<Status>(&Request::Checkup, state, SAMPLER_PATIENCE);
    let restart = format!("restart it, and {}", see_log(state));
    match &answer {
        Ok(_) => diagnosis.ok("sampler", format!("it runs, in {}", state.shown("").display())),
        Err(error) if status::is_absent(error) => {
            let message = "it is not running, though the next GPU job will start it";
            diagnosis.warn("sampler", message, see_log(state));
        }
        Err(error) if error.kind() == std::io::ErrorKind::TimedOut => {
            diagnosis.fail("sampler", "it does not answer, so jobs go unmeasured", restart);
        }
        Err(_) => diagnosis.warn("sampler", "it runs, but is of another release", restart),
    }
    answer.ok()
}

/// Asks the sampler whether it can do its work. By now it has tried again whatever had failed.
fn samplers_work(diagnosis: &mut Diagnosis, state: &StateDir, has_driver: bool) {
    let Ok(status) = status::exchange::<Status>(&Request::Status, state, SAMPLER_PATIENCE) else {
        return;
    };
    // Without a driver that has been said already, or is as it should be.
    if let Some(cause) = status.cannot_measure.filter(|_| has_driver) {
        let message = format!("it cannot measure, though the driver works: {cause}");
        diagnosis.fail("sampler", message, format!("restart it, and {}", see_log(state)));
    }
    if let Some(cause) = status.cannot_store {
        let fix = "mend that disk before the sampler is stopped, which would lose them";
        diagnosis.fail("sampler", cause, fix);
    }
}

fn spool(diagnosis: &mut Diagnosis, state: &StateDir) {
    let spooled = state.list(SPOOL).unwrap_or_default();
    let age = |name: &String| state.path(name).metadata().ok()?.modified().ok()?.elapsed().ok();
    let waiting = text::count(spooled.len(), "record");
    match spooled.iter().filter_map(age).max().filter(|&age| age > STUCK_AFTER) {
        Some(age) => diagnosis.warn(
            "spool",
            format!("{waiting} undelivered, for up to {}", text::duration(age.as_secs_f64())),
            see_log(state),
        ),
        None => diagnosis.ok("spool", format!("{waiting} on the way")),
    }
    let rejected = state.rejected_count();
    if rejected > 0 {
        let fix = format!(
            "read the .why files in {}; then move each back to spool/, or delete it",
            state.shown(REJECTED).display()
        );
        diagnosis.warn("spool", format!("{} set aside", text::count(rejected, "file")), fix);
    }
    let path = state.shown("");
    if rustix::fs::statvfs(&path)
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
    config: &NodeConfig,
    slurm: &Slurm,
    node: &str,
) -> Option<Table> {
    let own_dir = Some(config.sampler.state_dir(node))
        .filter(|dir| dir.exists() && StateDir::open(dir).is_ok());
    let scratch = own_dir.map_or_else(std::env::temp_dir, |dir| dir.join(RUN));
    let complain = |error: &anyhow::Error| {
        let message = format!("for node {node}, {error:#}");
        if matches!(error.downcast_ref(), Some(gpuacct_slurm::child::Error::TimedOut { .. })) {
            diagnosis.warn("gpus", message, PERSISTENCE_FIX);
        } else {
            let fix = "check gres.conf and that munged runs, and give --node if Slurm has another name for this host";
            diagnosis.fail("gpus", message, fix);
        }
    };
    gres_query::table(slurm, node, &scratch).inspect_err(complain).ok()
}

/// This may be a health check, so a driver that is only slow must not be a problem.
/// It returns whether NVML has started.
fn hardware(diagnosis: &mut Diagnosis, config: &NodeConfig, slurm: &Slurm, node: &str) -> bool {
    let Some(attached) = Session::attach_within(&config.sampler.nvml_library, NVML_PATIENCE) else {
        let message = format!(
            "NVML has not started after {} s, so the cards were not checked",
            NVML_PATIENCE.as_secs()
        );
        let fix = format!("check that nvidia-smi works, and {PERSISTENCE_FIX}");
        diagnosis.warn("driver", message, fix);
        return false;
    };
    // Only now, since slurmd -G may start the driver too, and is quick while this holds it.
    let table = gres_table(diagnosis, config, slurm, node);
    let mut session = match attached {
        Ok(session) => session,
        Err(_) if table.as_ref().is_some_and(|table| table.gpus.is_empty()) => {
            diagnosis.ok("gpus", format!("Slurm hands out none on {node}, and there is no driver"));
            return false;
        }
        Err(error) => {
            diagnosis.fail_from("driver", error.as_ref(), "check that nvidia-smi works");
            return false;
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
    power::check_cards(diagnosis, config, node, &mut session, table.as_ref());
    if let Some(table) = table.filter(|_| silent_cards == 0 || is_hung) {
        mapping::check(diagnosis, &table, &cards);
        if !slurm.may_confine_devices() {
            mapping::compare_orders(diagnosis, &table, &cards);
        }
    }
    std::mem::forget(session);
    true
}
