//! Checks the price list, and finance's files.

use std::collections::BTreeSet;

use anyhow::Result;
use gpuacct_billing::price_list::PriceList;
use gpuacct_billing::review::{Surprise, surprises};
use gpuacct_billing::selectors::Purchase;
use gpuacct_protocol::query::{Dimension, Filter, Report};
use gpuacct_record::doctor::{Diagnosis, GpuMapping};
use gpuacct_slurm::tres;
use gpuacct_units::period::Window;
use gpuacct_units::text;

use crate::app::App;

const MAX_SURPRISES: usize = 10;

/// Checks the mapping, and that a rate covers each GPU type of this node today. With `can_ask`, it
/// also checks that rates cover all usage since the start of last month.
pub fn check_billing(diagnosis: &mut Diagnosis, app: &App, can_ask: bool) {
    let billing = &app.config.billing;
    // With a collector, only its host needs the mapping file.
    let needs_mapping = !app.backend.has_collector() || app.backend.file().exists();
    if needs_mapping {
        let of_mapping = billing.mapping().map(|mapping| mapping.other_columns().to_vec());
        let of_awards = billing.awards().map(|awards| awards.other_columns);
        for (key, other_columns) in [("mapping", of_mapping), ("budgets", of_awards)] {
            match other_columns {
                Ok(columns) if columns.is_empty() => {}
                Ok(columns) => diagnosis.ok(
                    "billing",
                    format!(
                        "these columns of `{key}` are only text, and change no amount: {}",
                        text::fit(&columns.join(", "), 400)
                    ),
                ),
                Err(error) => {
                    let fix = format!("correct the file, or `{key}` under [billing]");
                    diagnosis.fail_from("billing", &error, &fix);
                }
            }
        }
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
        return diagnosis.ok("billing", "the rates cover every GPU type seen");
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
        .map(|group| group.key(0).map(String::from))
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
