//! Checks that records have somewhere to go.

use gpuacct_config::Destination;
use gpuacct_link::{Client, Credentials};
use gpuacct_protocol::query::WhoAsks;
use gpuacct_record::doctor::Diagnosis;
use gpuacct_slurm::private_data::PrivateData;
use gpuacct_store::Store;
use gpuacct_units::clock;

use super::programs;
use crate::app::App;
use crate::{backend, direct_file};

/// The most that a host's clock may differ from the collector's. Credentials fail from about a minute.
const MAX_SKEW_MS: i64 = 5_000;
const CLOCK_FIX: &str = "run chrony or another NTP client";

/// Checks the database or the collector, and returns whether it answers questions. With `is_local`
/// the collector is not contacted.
pub fn check_destination(diagnosis: &mut Diagnosis, app: &App, is_local: bool) -> bool {
    let url = match app.backend.destination() {
        Ok(Destination::Collector { url }) => url,
        Ok(Destination::File(_)) => {
            check_own_clock(diagnosis);
            let answers = check_database(diagnosis, app);
            if !is_local {
                check_readers_and_writers(diagnosis, app);
            }
            return answers;
        }
        // Records wait meanwhile, so this is no reason to drain a node.
        Err(lost) if is_local => {
            diagnosis.warn("collector", lost.problem, lost.fix);
            return false;
        }
        Err(lost) => {
            diagnosis.fail("collector", lost.problem, lost.fix);
            return false;
        }
    };
    if !check_credentials(diagnosis, &app.config.collector) || is_local {
        check_own_clock(diagnosis);
        return false;
    }
    if !ping_collector(diagnosis, url, &app.config.collector) {
        return false;
    }
    let answer = app.backend.ask(WhoAsks {}).map(drop);
    match &answer {
        Ok(()) => diagnosis.ok("collector", format!("{url} answers, over TLS")),
        Err(error) => diagnosis.fail_from("collector", error.as_ref(), "see the collector's log"),
    }
    answer.is_ok()
}

/// Checks the local database, and returns whether it exists and answers.
fn check_database(diagnosis: &mut Diagnosis, app: &App) -> bool {
    let path = app.backend.file().display();
    let exists = app.backend.has_database();
    let check = || {
        Store::check_place(app.backend.file())?;
        if exists { app.backend.ask(WhoAsks {}).map(drop) } else { Ok(()) }
    };
    match check() {
        Ok(()) if exists => diagnosis.ok("database", format!("{path}, with no collector")),
        Ok(()) => diagnosis.ok("database", format!("{path} will appear with the first GPU job")),
        Err(error) => {
            diagnosis.fail_from("database", error.as_ref(), "correct `database` in the config");
            return false;
        }
    }
    exists
}

/// Checks that the file is no more open than Slurm, and that every GPU node writes to it.
fn check_readers_and_writers(diagnosis: &mut Diagnosis, app: &App) {
    let file = app.backend.file();
    if direct_file::others_can_read(file)
        && let PrivateData::Hides(hidden) = PrivateData::of_this_host()
    {
        diagnosis.fail(
            "database",
            format!(
                "other users can read {}, though Slurm has PrivateData={hidden}",
                file.display()
            ),
            format!("chmod 600 {}*, as the next write will do", file.display()),
        );
    }
    if let Some(missing) = app.missing_nodes() {
        diagnosis.fail("database", missing.problem, missing.fix);
    }
}

/// Checks that MUNGE or auth/slurm works on this host, and returns whether one does.
fn check_credentials(diagnosis: &mut Diagnosis, collector: &gpuacct_config::Collector) -> bool {
    let scheme = Credentials::new(collector).working_scheme();
    match &scheme {
        Ok(scheme) => diagnosis.ok("auth", format!("{scheme} makes and verifies a credential")),
        Err(error) => diagnosis.fail_from("auth", error.as_ref(), "start munged"),
    }
    scheme.is_ok()
}

/// Compares this host's clock with the collector's. Returns whether the collector is there, and
/// runs with its current config.
fn ping_collector(
    diagnosis: &mut Diagnosis,
    url: &str,
    collector: &gpuacct_config::Collector,
) -> bool {
    let their_ms = match Client::new(url, collector).ping() {
        Ok(greeting) if greeting.has_stale_config => {
            let stale = backend::stale_config();
            diagnosis.fail("collector", stale.problem, stale.fix);
            return false;
        }
        Ok(greeting) => {
            if greeting.needs_restart {
                let problem = "a key has changed that the collector reads only when it starts";
                diagnosis.warn("collector", problem, "restart the collector");
            }
            if let Some(failure) = greeting.write_failure {
                let age_s = (greeting.clock_ms.unwrap_or(failure.at_ms) - failure.at_ms) / 1000;
                diagnosis.fail(
                    "collector",
                    format!("it could not write to its database {age_s} s ago: {}", failure.why),
                    "make room on its disk, or run `gpuacct db check`; records wait on the nodes, and this is said until it has stored them for some minutes",
                );
            }
            greeting.clock_ms
        }
        Err(error) => {
            diagnosis.fail_from("collector", error.as_ref(), "check `url` under [collector]");
            return false;
        }
    };
    let skew_ms = their_ms.map_or(0, |their_ms| (their_ms - clock::now_ms()).abs());
    if skew_ms > MAX_SKEW_MS {
        let message = format!("this host's clock is {} s from the collector's", skew_ms / 1000);
        diagnosis.fail("clock", message, format!("{CLOCK_FIX} on both hosts"));
    } else {
        diagnosis.ok("clock", "this host's clock agrees with the collector's");
    }
    true
}

fn check_own_clock(diagnosis: &mut Diagnosis) {
    let answer = programs::ask("timedatectl", &["show", "--property=NTPSynchronized", "--value"]);
    match answer.as_deref() {
        Some("yes") => diagnosis.ok("clock", "the clock is synchronised"),
        Some(_) => diagnosis.warn("clock", "the clock is not synchronised", CLOCK_FIX),
        None => diagnosis.ok("clock", "there is nothing here to check the clock against"),
    }
}
