//! Checks the price list, and finance's files.

use std::collections::BTreeSet;

use anyhow::Result;
use gpuacct_billing::classes::Classes;
use gpuacct_billing::price_list::PriceList;
use gpuacct_billing::review::{Surprise, surprises};
use gpuacct_billing::selectors::Purchase;
use gpuacct_protocol::query::{Budgets, Dimension, Filter, Report};
use gpuacct_record::doctor::{Diagnosis, GpuMapping};
use gpuacct_slurm::tres;
use gpuacct_units::period::Window;
use gpuacct_units::text;

use crate::app::App;
use crate::commands::budget;

const MAX_SURPRISES: usize = 10;

/// Checks the mapping, and that a rate covers each GPU type of this node today. With `can_ask`, it
/// also checks that rates cover all usage since the start of last month.
pub fn check_billing(diagnosis: &mut Diagnosis, app: &App, can_ask: bool) {
    let billing = &app.config.billing;
    // With a collector, only its host needs the mapping file.
    let needs_mapping = !app.backend.has_collector() || app.backend.file().exists();
    if needs_mapping {
        match billing.mapping() {
            Ok(mapping) => check_classes(diagnosis, app, &mapping.classes()),
            Err(error) => diagnosis.fail_from(
                "billing",
                &error,
                "correct the file, or `mapping` under [billing]",
            ),
        }
        if let Err(error) = billing.awards() {
            diagnosis.fail_from(
                "billing",
                &error,
                "correct the file, or `budgets` under [billing]",
            );
        }
    }
    // A file that cannot be read has been reported above, or by the collector's host.
    if can_ask
        && let Ok(balances) = app.backend.ask(Budgets { accounts: vec![], now: app.clock.now() })
        && let Some(names) = budget::unknown_accounts(&balances)
    {
        let problem =
            format!("an award is for {names}, which no job and no row of the mapping has");
        diagnosis.warn("billing", problem, "check the spelling, unless the account is new");
    }
    if billing.rates.is_empty() {
        return diagnosis.ok("billing", "there are no rates, so reports give quantities only");
    }

    check_surprises(diagnosis, app);
    let list = PriceList::new(&billing.rates, &[]);
    let mut unpriced: BTreeSet<_> = diagnosis
        .gpus
        .iter()
        .filter(|gpu| gpu.number.is_some() && !has_rate(gpu, &list, app.clock.today()))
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
    let mut problem = format!("no rate covers GPU type {}", names.join(", "));
    let mut fix =
        "add a [[billing.rate]] for it that starts no later than its first use".to_owned();
    if billing.rates.iter().any(|rate| rate.prices_tres()) {
        problem += ", or a priced TRES of some of its jobs is unknown";
        fix += ", or run `gpuacct reconcile` over last month and this one";
    }
    diagnosis.fail("billing", problem, fix);
}

/// Whether some rate covers a GPU on `day`. A rate for one account or partition counts, since the GPU
/// may be used only there.
fn has_rate(gpu: &GpuMapping, list: &PriceList, day: time::Date) -> bool {
    list.selectors().any(|selectors| {
        let gpu_type = gpu.gpu_type.as_deref();
        list.rate(Purchase { gpu_type, is_mig: gpu.is_mig, ..selectors.purchase() }, day).is_some()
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

/// Warns of rates that do something other than they seem to.
fn check_surprises(diagnosis: &mut Diagnosis, app: &App) {
    let billing = &app.config.billing;
    let found = surprises(&billing.rates, &billing.factors, app.clock.today(), tres::is_mig_type);
    for surprise in found.iter().take(MAX_SURPRISES) {
        match surprise {
            Surprise::Shadowed { winner, hidden, usage } => diagnosis.warn(
                "billing",
                format!(
                    "the rate on line {} shadows the one on line {}, for {usage}",
                    winner.line, hidden.line
                ),
                "add a rate that names both, or write the first as a [[billing.factor]]",
            ),
            Surprise::FreeButMig { free, paid } => diagnosis.warn(
                "billing",
                format!(
                    "the rate on line {} is free for {}, but MIG still pays the rate on line {}",
                    free.line,
                    free.selectors(),
                    paid.line
                ),
                "write the free rate as a [[billing.factor]] with factor = 0",
            ),
        }
    }
    if found.len() > MAX_SURPRISES {
        let more =
            format!("there are {} more warnings of these kinds", found.len() - MAX_SURPRISES);
        diagnosis.warn("billing", more, "correct those above, and run this again");
    }
}

/// Warns of classes that the price list names and the mapping does not, which are probably misspelt.
fn check_classes(diagnosis: &mut Diagnosis, app: &App, classes: &Classes) {
    let billing = &app.config.billing;
    let of_rates = billing.rates.iter().map(|it| &it.class);
    let of_factors = billing.factors.iter().map(|it| &it.selectors.class);
    let named =
        of_rates.chain(of_factors).chain(billing.allowances.iter().map(|it| &it.holder.class));
    for class in named.flatten().filter(|class| !classes.has(class)).collect::<BTreeSet<_>>() {
        let message = format!("no account has the class `{class}`");
        diagnosis.warn(
            "billing",
            message,
            "correct the name, or the column `class` of the mapping",
        );
    }
}
