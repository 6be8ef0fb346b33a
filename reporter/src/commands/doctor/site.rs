//! Checks that records have somewhere to go, and can be billed once they are there.

use std::collections::BTreeSet;

use anyhow::Result;
use gpuacct_billing::price::{Purchase, Rate, rate_on};
use gpuacct_protocol::query::{Dimension, Filter, JobDetails, Report};
use gpuacct_protocol::{Client, Munge};
use gpuacct_record::doctor::{Diagnosis, GpuMapping};
use gpuacct_store::Store;
use gpuacct_units::period::Window;
use gpuacct_units::text;

use super::programs;
use crate::app::App;
use crate::backend::{self, Backend};
use crate::clock;

/// The most that a host's clock may differ from the collector's. MUNGE fails at five minutes.
const MAX_SKEW_MS: i64 = 5_000;
const CLOCK_FIX: &str = "run chrony or another NTP client";

/// Checks the database or the collector, and returns whether it answers questions. With `is_local`
/// the collector is not contacted.
pub fn check_destination(diagnosis: &mut Diagnosis, app: &App, is_local: bool) -> bool {
    let Some(url) = &app.config.collector.url else {
        check_own_clock(diagnosis);
        return check_database(diagnosis, app);
    };
    if !check_munge(diagnosis, &app.config.collector) || is_local {
        check_own_clock(diagnosis);
        return false;
    }
    if !ping_collector(diagnosis, &app.config.collector) {
        return false;
    }
    let answer = ask_anything(&app.backend);
    match &answer {
        Ok(()) => diagnosis.ok("collector", format!("{url} answers, and signs its answers")),
        Err(error) => diagnosis.fail(
            "collector",
            format!("{error:#}"),
            "give both hosts the same MUNGE key, and the service user the same uid",
        ),
    }
    answer.is_ok()
}

/// Asks the cheapest question there is, to see whether it is answered.
fn ask_anything(backend: &Backend) -> Result<()> {
    backend.ask(JobDetails { ids: vec![], clusters: vec![] }).map(drop)
}

/// Checks the local database, and returns whether it exists and answers.
fn check_database(diagnosis: &mut Diagnosis, app: &App) -> bool {
    let path = app.config.database.display();
    let exists = app.backend.has_database();
    let check = || {
        Store::check_place(&app.config.database)?;
        if exists { ask_anything(&app.backend) } else { Ok(()) }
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

/// Checks that munged encodes and decodes a credential, and returns whether it does.
fn check_munge(diagnosis: &mut Diagnosis, collector: &gpuacct_config::Collector) -> bool {
    let decoded = Munge::load(collector.munge_socket.as_deref())
        .and_then(|munge| munge.decode(munge.encode("")?.as_bytes()));
    match &decoded {
        Ok(_) => diagnosis.ok("munge", "munged signs and checks a credential"),
        Err(error) => diagnosis.fail(
            "munge",
            error.root_cause(),
            "start munged, or correct `munge_socket` under [collector]",
        ),
    }
    decoded.is_ok()
}

/// Compares this host's clock with the collector's. Returns whether the collector is there, and
/// runs with its current config.
fn ping_collector(diagnosis: &mut Diagnosis, collector: &gpuacct_config::Collector) -> bool {
    let ping = || match Client::new(collector)? {
        Some(client) => client.ping().map(Some),
        None => Ok(None),
    };
    let their_ms = match ping() {
        Ok(Some(greeting)) if greeting.has_stale_config => {
            let stale = backend::stale_config();
            diagnosis.fail("collector", stale.problem, stale.fix);
            return false;
        }
        Ok(greeting) => greeting.and_then(|greeting| greeting.clock_ms),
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

/// Checks the mapping, and that a rate covers each GPU type of this node today. With `can_ask`, it
/// also checks that rates cover all usage since the start of last month.
pub fn check_billing(diagnosis: &mut Diagnosis, app: &App, can_ask: bool) {
    let billing = &app.config.billing;
    // With a collector, only its host needs the mapping file.
    let needs_mapping = app.config.collector.url.is_none() || app.config.database.exists();
    if needs_mapping && let Err(error) = billing.mapping() {
        diagnosis.fail_from("billing", &error, "correct the file, or `mapping` under [billing]");
    }
    if billing.rates.is_empty() {
        return diagnosis.ok("billing", "there are no rates, so reports give quantities only");
    }

    let mut unpriced: BTreeSet<_> = diagnosis
        .gpus
        .iter()
        .filter(|gpu| gpu.number.is_some() && !has_rate(gpu, &billing.rates, app.clock.today()))
        .map(|gpu| gpu.gpu_type.clone())
        .collect();
    if can_ask {
        match types_used_without_rate(app) {
            Ok(types) => unpriced.extend(types),
            Err(error) => diagnosis.fail_from("billing", error.as_ref(), "run `gpuacct db check`"),
        }
    }
    if unpriced.is_empty() {
        let rates = text::count(billing.rates.len(), "rate");
        return diagnosis.ok("billing", format!("{rates}, which cover every GPU type seen"));
    }
    let names: Vec<_> =
        unpriced.iter().map(|name| name.as_deref().unwrap_or("(unknown)")).collect();
    diagnosis.fail(
        "billing",
        format!("no rate covers GPU type {}", names.join(", ")),
        "add a [[billing.rate]] for it that starts no later than its first use",
    );
}

/// Whether some rate covers a GPU on `day`. A rate for one partition or QOS counts, since the GPU
/// may be used only there.
fn has_rate(gpu: &GpuMapping, rates: &[Rate], day: time::Date) -> bool {
    rates.iter().any(|rate| {
        let purchase = Purchase {
            gpu_type: gpu.gpu_type.as_deref(),
            is_mig: gpu.is_mig,
            partition: rate.partition.as_deref(),
            qos: rate.qos.as_deref(),
        };
        rate_on(rates, purchase, day).is_some()
    })
}

/// The GPU types that have usage without a cost since the start of last month.
fn types_used_without_rate(app: &App) -> Result<Vec<Option<String>>> {
    let this_month = app.clock.zone.month_around(app.clock.now_ms);
    let start_ms = app.clock.zone.month_around(this_month.start_ms - 1).start_ms;
    let filter = Filter { window: Window { start_ms, ..Window::ALL_TIME }, ..Filter::default() };
    let used = app.backend.ask(Report { filter, by: vec![Dimension::GpuType] })?;
    Ok(used
        .groups
        .into_iter()
        .filter(|group| group.cost.is_none())
        .flat_map(|group| group.keys)
        .collect())
}
