//! The top of the dashboard: its scope, its headline figures and its answers in a few sentences.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuacct_analysis::fleet::{Need, Pool};
use gpuacct_protocol::query::{Filter, Group};
use gpuacct_units::clock::{Clock, DAY_MS};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::Window;
use gpuacct_units::text;
use gpuacct_units::usage::percent;
use gpuacct_view::findings::WastedGpus;
use gpuacct_view::numbers;
use gpuacct_view::pricing::Pricing;
use gpuacct_view::scope;

use super::contents::Contents;
use crate::html::parts::Figure;
use crate::html::words;

/// The summary names this many failing cards. The section on hardware names them all.
const MAX_NAMED_CARDS: usize = 12;

/// A short answer, and the facts behind it.
pub struct Answer {
    pub text: String,
    pub grounds: String,
    /// Whether somebody should act on it.
    pub is_urgent: bool,
}

/// Says which jobs the page covers, and for how much of its period there is data.
pub fn scope(filter: &Filter, contents: &Contents, clock: &Clock) -> String {
    let Clock { now_ms, zone } = clock;
    let so_far = |window: Window| match window.start_ms < *now_ms {
        true => Window { end_ms: window.end_ms.min(*now_ms), ..window },
        false => window,
    };
    let asked = so_far(filter.window);
    let period = format!("GPU jobs {} ({})", words::span(asked, zone), zone.name());
    let mut sentences = vec![[vec![period], scope::filters(filter)].concat().join(", ") + "."];
    let known = so_far(contents.waste.period);
    if known.length_ms() > 0 && known.length_ms() + DAY_MS as u64 <= asked.length_ms() {
        sentences.push(format!("There is data only {}.", words::span(known, zone)));
    }
    if !contents.fleet.is_whole && contents.partial.is_none() {
        sentences.push("Only these jobs are counted.".into());
    }
    sentences.join(" ")
}

/// The headline figures.
pub fn figures(contents: &Contents, pricing: &Pricing) -> Vec<Figure> {
    let used = &contents.used.total;
    let usage = used.usage;
    let counted = |count: u64, noun| numbers::grouped(&text::count(count as usize, noun));
    let efficiency_detail = match usage.coverage_percent() {
        Some(measured @ ..99.0) => format!("of the {} that was measured", text::percent(measured)),
        _ => "of allocated time was busy".into(),
    };
    let co2e = pricing.co2e_kg(usage.energy_joules());
    let mut figures = vec![
        Figure::new(
            "GPU-hours",
            Some(numbers::hours(GpuMs(usage.allocated_ms))),
            format!("in {}", counted(used.runs, "job")),
        ),
        Figure::new("Efficiency", usage.efficiency_percent().map(text::percent), efficiency_detail),
        Figure::new(
            "Energy",
            usage.energy_text(),
            co2e.map(|kg| format!("{} kg CO2e", numbers::amount(kg))),
        ),
    ];
    if !contents.is_about_people {
        let pool = Pool::of(&contents.fleet.cards);
        let detail = format!("of the time of {}", counted(pool.cards, "card"));
        let allocated = pool.allocated_percent().map(text::percent);
        figures.insert(1, Figure::new("Allocated", allocated, detail));
    }
    if let Some(cost) = used.cost {
        figures.push(Figure::new("Cost", Some(numbers::money(cost, pricing)), None));
    }
    figures.push(waste_figure(used, &contents.waste.sums.total, pricing));
    figures
}

/// The headline figure for waste. It is unknown if no utilisation was measured.
fn waste_figure(used: &Group, waste: &Group, pricing: &Pricing) -> Figure {
    if used.usage.util_ms == 0 {
        return Figure::new("Waste", None, None);
    }
    let amount = match waste.wasted_cost() {
        Some(cost) => numbers::money(cost, pricing),
        None => format!("{} GPU-hours", numbers::hours(GpuMs(waste.wasted_ms()))),
    };
    let share = percent(waste.wasted_ms(), used.usage.allocated_ms);
    Figure::new(
        "Waste",
        Some(amount),
        share.map(|share| format!("{} of the GPU-hours", text::percent(share))),
    )
}

/// Whether more GPUs are needed. Types with the same answer share a line, and urgent lines lead.
pub fn demand(contents: &Contents) -> Vec<Answer> {
    let mut by_answer = BTreeMap::<_, Vec<&str>>::new();
    for demand in &contents.fleet.demand {
        let is_urgent = matches!(demand.need(), Need::Yes | Need::WasteFirst);
        by_answer.entry((Reverse(is_urgent), demand.answer())).or_default().push(&demand.gpu_type);
    }
    let answers = by_answer.into_iter().map(|((Reverse(is_urgent), answer), types)| Answer {
        text: format!("{}: {answer}.", text::printable(&types.join(", "))),
        grounds: String::new(),
        is_urgent,
    });
    answers.collect()
}

/// The waste as a number of GPUs, and its largest cause. None if nothing ran.
pub fn waste(contents: &Contents, clock: &Clock) -> Option<Answer> {
    let plain = |text: &str| Answer { text: text.into(), grounds: String::new(), is_urgent: false };
    let used = &contents.used.total;
    if used.usage.util_ms == 0 {
        return (used.runs > 0).then(|| plain("Unknown: the GPUs' activity was not measured."));
    }
    let total = &contents.waste.sums.total;
    let (Some(gpus), Some(cause)) =
        (WastedGpus::of(&contents.waste, clock), total.causes().into_iter().next())
    else {
        return Some(plain("No waste was found."));
    };
    let span = words::span(gpus.span, &clock.zone);
    Some(Answer {
        text: format!("As much as {} GPUs doing nothing {span}.", numbers::amount(gpus.count)),
        grounds: format!(
            "The largest cause, with {} of the wasted time: “{}”.",
            text::or_unknown(percent(cause.gpu_ms, total.wasted_ms()), text::percent),
            words::meaning(cause.id)
        ),
        is_urgent: false,
    })
}

/// Which cards are failing, and how many run hot. None if no node has reported a card.
pub fn health(contents: &Contents) -> Option<Answer> {
    contents.fleet.cards.iter().find(|card| card.uuid.is_some())?;
    let places = |id| {
        let remarks = contents.remarks.iter().filter(|remark| remark.id == id);
        Vec::from_iter(remarks.filter_map(|remark| remark.place.as_deref()))
    };
    let failing = places("failing-card");
    let hot = places("hot-card");
    let mut named = failing[..failing.len().min(MAX_NAMED_CARDS)].join(", ");
    if failing.len() > MAX_NAMED_CARDS {
        named += ", and the others that are listed under Hardware";
    }
    let text = match failing.len() {
        0 => "No card is known to be failing.".into(),
        1 => format!("1 card is failing: {named}."),
        count => format!("{count} cards are failing: {named}."),
    };
    let grounds = match hot.len() {
        0 => String::new(),
        count => format!("{} ran hot.", text::count(count, "card")),
    };
    Some(Answer { text: text::printable(&text).into(), grounds, is_urgent: !failing.is_empty() })
}
