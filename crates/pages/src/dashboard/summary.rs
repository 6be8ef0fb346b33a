//! The top of the dashboard: its scope, its headline figures and its answers in a few sentences.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuacct_analysis::fleet::{Fleet, Need, Pool};
use gpuacct_protocol::query::{Filter, Group};
use gpuacct_units::clock::{Clock, DAY_MS};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::Window;
use gpuacct_units::text;
use gpuacct_units::usage::percent;
use gpuacct_view::coverage::Basis;
use gpuacct_view::findings::WastedGpus;
use gpuacct_view::numbers;
use gpuacct_view::pricing::Pricing;
use gpuacct_view::scope;

use super::contents::Contents;
use super::phrase::Phrase;
use crate::context::Context;
use crate::html::parts::Figure;
use crate::html::words;
use crate::links::Key;

/// A short answer, and the facts behind it.
pub struct Answer {
    pub text: Phrase,
    pub grounds: Phrase,
    /// Whether somebody should act on it.
    pub is_urgent: bool,
}

impl Answer {
    pub fn plain(text: &str) -> Self {
        Self { text: Phrase::new(text), grounds: Phrase::default(), is_urgent: false }
    }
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
    sentences.extend(contents.left_out.clone());
    sentences.join(" ")
}

/// The headline figures.
pub fn figures(filter: &Filter, contents: &Contents, context: &Context) -> Vec<Figure> {
    let Context { pricing, links, .. } = context;
    let used = &contents.used.total;
    let usage = used.usage;
    let pool = Pool::of(&contents.fleet.cards);
    let counted = |count: u64, noun| numbers::grouped(&text::count(count as usize, noun));
    let jobs = format!("in {}", counted(used.runs, "job"));
    let mut figures = vec![
        Figure::new("GPU-hours", Some(numbers::hours(GpuMs(usage.allocated_ms))), jobs)
            .and(on_the_cards(filter, usage.allocated_ms, &pool))
            .leading_to(links.jobs(&[])),
        Figure::efficiency(&usage),
        Figure::energy(&usage, pricing),
    ];
    if !contents.is_about_people {
        let detail = format!("of the time of {}", counted(pool.cards, "card"));
        let allocated = pool.allocated_percent().map(text::percent);
        let out = pool.out_of_service_percent().filter(|&share| share >= 0.05);
        let figure = Figure::new("Allocated", allocated, detail)
            .and(out.map(|share| format!("{} out of service", text::percent(share))))
            .and(uncounted(&contents.fleet));
        figures.insert(1, figure.leading_to(Some("#nodes".into())));
    }
    figures.extend(Figure::cost(used.cost, &usage, pricing).filter(|_| used.runs > 0));
    let waste = waste_figure(used, &contents.waste.sums.total, pricing);
    figures.push(waste.leading_to(Some("#consumers".into())));
    figures
}

/// Says how many nodes the capacity lacks, if it lacks any.
fn uncounted(fleet: &Fleet) -> Option<String> {
    let nodes =
        fleet.present.nodes.iter().filter(|it| it.trouble.is_some() && !it.has_listed_cards);
    let count = Some(nodes.count()).filter(|&count| count > 0)?;
    Some(format!("without {} that never reported", text::count(count, "node")))
}

/// Says why the tables of cards have fewer hours than the jobs, if they do. Those tables leave out a
/// job's other nodes, and count a MIG instance as its part of a card.
fn on_the_cards(filter: &Filter, jobs_ms: u64, pool: &Pool) -> Option<String> {
    let cards_ms = pool.load.usage.allocated_ms;
    let hours = numbers::hours(GpuMs(cards_ms));
    (cards_ms > 0 && percent(cards_ms, jobs_ms)? < 99.0).then(|| match filter.nodes[..] {
        [] => format!("{hours} in whole cards"),
        _ => format!("whole jobs, of which {hours} on these nodes"),
    })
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
    let coverage = used.usage.activity_coverage();
    let measured = if coverage.is_full() { "" } else { " that were measured" };
    let share = used.usage.wasted_percent(waste.wasted_ms()).map(text::percent);
    let detail = share.map(|share| format!("{share} of the GPU-hours{measured}"));
    Figure::new("Waste", Some(coverage.bound(amount)), detail)
}

/// Whether more GPUs are needed. Types with the same answer share a line, and urgent lines lead.
pub fn demand(contents: &Contents) -> Vec<Answer> {
    let mut by_answer = BTreeMap::<_, Vec<String>>::new();
    for demand in &contents.fleet.demand {
        let is_urgent = matches!(demand.need(), Need::Yes | Need::WasteFirst);
        let name = demand.name(contents.fleet.present.has_clusters);
        by_answer.entry((Reverse(is_urgent), demand.answer())).or_default().push(name);
    }
    let answers = by_answer.into_iter().map(|((Reverse(is_urgent), answer), types)| Answer {
        is_urgent,
        ..Answer::plain(&format!("{}: {answer}.", types.join(", ")))
    });
    answers.collect()
}

/// The waste as a number of GPUs, and its largest cause. None if nothing ran.
pub fn waste(contents: &Contents, Context { clock, links, .. }: &Context) -> Option<Answer> {
    let plain = Answer::plain;
    let used = &contents.used.total;
    if used.usage.util_ms == 0 {
        return (used.runs > 0).then(|| plain("Unknown: the GPUs' activity was not measured."));
    }
    let total = &contents.waste.sums.total;
    let gap = Basis::Waste.gap_in(&used.usage);
    let (Some(gpus), Some(cause)) = (WastedGpus::of(&contents.waste, clock), total.main_cause())
    else {
        let place = if gap.coverage.is_full() { "" } else { " in the hours that were measured" };
        let grounds =
            gap.note().into_iter().chain(["Short and exempt jobs are not checked.".into()]);
        let grounds = Phrase::new(&Vec::from_iter(grounds).join(" "));
        return Some(Answer { grounds, ..plain(&format!("No waste was found{place}.")) });
    };
    let (share, measure) = match cause.cost.zip(total.wasted_cost().filter(|it| it.as_f64() > 0.0))
    {
        Some((own, all)) => (Some(100.0 * own.as_f64() / all.as_f64()), "money"),
        None => (percent(cause.gpu_ms, total.wasted_ms()), "time"),
    };
    let largest = format!(
        "The largest cause, with {} of the wasted {measure}: “",
        text::or_unknown(share, text::percent),
    );
    let grounds = Phrase::new(&largest)
        .link(words::meaning(cause.id), links.jobs_with(Key::Finding, cause.id.name()))
        .then(&format!("”. {}", gap.note().unwrap_or_default()));
    let lead = if gap.coverage.is_full() { "As much as" } else { "At least as much as" };
    let span = words::span(gpus.span, &clock.zone);
    let text = format!("{lead} {} GPUs doing nothing {span}.", numbers::amount(gpus.count));
    Some(Answer { grounds, ..plain(&text) })
}
