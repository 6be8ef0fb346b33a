//! Whether records have somewhere to go, and can be billed once they are there.

use std::collections::BTreeSet;

use gpuacct_billing::price::{Purchase, rate_on};
use gpuacct_collector::{Client, Munge};
use gpuacct_record::doctor::Diagnosis;
use gpuacct_store::Store;
use gpuacct_store::query::{Filter, JobDetails, Key, Report};
use gpuacct_units::period::Window;
use gpuacct_units::text;

use crate::source::{STALE_CONFIG, Source, now_ms};

/// MUNGE gives up at five minutes.
const MAX_SKEW_MS: i64 = 5_000;

/// Returns whether questions can be asked. With `is_local`, only MUNGE and the clock are checked.
pub fn destination(checkup: &mut Diagnosis, source: &Source, is_local: bool) -> bool {
    let collector = &source.config.collector;
    let any_question = || source.ask(JobDetails { ids: vec![], clusters: vec![] });
    let Some(url) = &collector.url else {
        own_clock(checkup);
        let path = source.config.database.display();
        let found = Store::check_place(&source.config.database)
            .map_err(Into::into)
            .and_then(|()| source.has_database().then(any_question).transpose());
        match &found {
            Ok(Some(_)) => checkup.ok("database", format!("{path}, with no collector")),
            Ok(None) => {
                checkup.ok("database", format!("{path} will appear with the first GPU job"))
            }
            Err(error) => checkup.fail_with("database", error, "mend `database` in the config"),
        }
        return matches!(found, Ok(Some(_)));
    };
    let munge = Munge::load(collector.munge_socket.as_deref())
        .and_then(|munge| munge.decode(munge.encode("")?.as_bytes()));
    match &munge {
        Ok(_) => checkup.ok("munge", "it signs and checks a credential"),
        Err(error) => checkup.fail(
            "munge",
            error.root_cause(),
            "start munged, or mend `munge_socket` under [collector]",
        ),
    }
    if is_local || munge.is_err() {
        own_clock(checkup);
        return false;
    }
    match Client::new(collector).and_then(|client| client.as_ref().map(Client::ping).transpose()) {
        Ok(Some(greeting)) if greeting.has_stale_config => {
            checkup.fail_with("collector", STALE_CONFIG, "");
            return false;
        }
        Ok(greeting) => {
            let their_ms = greeting.and_then(|greeting| greeting.clock_ms);
            match their_ms.map(|ms| (ms - now_ms()).abs()).filter(|&skew_ms| skew_ms > MAX_SKEW_MS)
            {
                Some(skew_ms) => checkup.fail(
                    "clock",
                    format!("it is {} s from the collector's", skew_ms / 1000),
                    "run chrony or another NTP client on both hosts",
                ),
                None => checkup.ok("clock", "it agrees with the collector's"),
            }
        }
        Err(error) => {
            checkup.fail_with("collector", error, "check `url` under [collector]");
            return false;
        }
    }
    let answer = any_question();
    match &answer {
        Ok(_) => checkup.ok("collector", format!("{url} answers, and signs its answers")),
        Err(error) => checkup.fail(
            "collector",
            format!("{error:#}"),
            "give both hosts the same MUNGE key, and the service user the same uid",
        ),
    }
    answer.is_ok()
}

fn own_clock(checkup: &mut Diagnosis) {
    match super::programs::ask(&["timedatectl", "show", "--property=NTPSynchronized", "--value"])
        .as_deref()
    {
        Some("yes") => checkup.ok("clock", "it is synchronised"),
        Some(_) => {
            checkup.warn("clock", "it is not synchronised", "run chrony or another NTP client")
        }
        None => checkup.ok("clock", "there is nothing here to check it against"),
    }
}

/// For this node's types from today on, and with `can_ask` for all usage since last month began.
pub fn rates(checkup: &mut Diagnosis, source: &Source, can_ask: bool) {
    let (billing, zone) = (&source.site.billing, source.zone());
    // With a collector, only its host needs the file.
    if source.config.collector.url.is_none() || source.config.database.exists() {
        billing.mapping().err().into_iter().for_each(|error| {
            checkup.fail_with("billing", error, "mend the file, or `mapping` under [billing]")
        });
    }
    if billing.rates.is_empty() {
        return checkup.ok("billing", "there are no rates, so reports give quantities only");
    }
    let has_rate = |gpu_type: Option<&str>, is_mig| {
        // A rate for some partition or QOS may be all that the type needs.
        let allows = |rate: &gpuacct_billing::price::Rate| {
            let purchase = Purchase {
                gpu_type,
                is_mig,
                partition: rate.partition.as_deref(),
                qos: rate.qos.as_deref(),
            };
            rate_on(&billing.rates, purchase, zone.local(source.now_ms).date()).is_some()
        };
        billing.rates.iter().any(allows)
    };
    let own = checkup
        .gpus
        .iter()
        .filter(|gpu| gpu.number.is_some() && !has_rate(gpu.gpu_type.as_deref(), gpu.is_mig));
    let mut unpriced: BTreeSet<_> = own.map(|gpu| gpu.gpu_type.clone()).collect();
    if can_ask {
        let start_ms = zone.month_around(zone.month_around(source.now_ms).start_ms - 1).start_ms;
        let filter =
            Filter { window: Window { start_ms, ..Window::ALL_TIME }, ..Filter::default() };
        match source.ask(Report { filter, by: vec![Key::GpuType] }) {
            Ok(used) => unpriced.extend(
                used.groups
                    .into_iter()
                    .filter(|group| group.cost.is_none())
                    .flat_map(|group| group.keys),
            ),
            Err(error) => checkup.fail_with("billing", error, "run `gpuacct db check`"),
        }
    }
    let names: Vec<_> =
        unpriced.into_iter().map(|name| name.unwrap_or("(unknown)".into())).collect();
    match names.len() {
        0 => checkup.ok(
            "billing",
            format!(
                "{}, which cover every GPU type seen",
                text::count(billing.rates.len(), "rate")
            ),
        ),
        _ => checkup.fail(
            "billing",
            format!("no rate covers GPU type {}", names.join(", ")),
            "add a [[billing.rate]] for it, from its first use",
        ),
    }
}
