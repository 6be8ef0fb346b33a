//! The metrics of each card: how it is now, from its node's heartbeat, and how it has been in jobs.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_analysis::findings::Rules;
use gpuacct_analysis::fleet::{CardLoad, FleetCard, Present};
use gpuacct_protocol::query::{Cards, Filter};
use gpuacct_record::{CardFigures, CardState, Heartbeat};
use gpuacct_store::Result;
use gpuacct_units::millis::{DAY_MS, WallMs};
use gpuacct_units::period::Window;

use super::{family, labels};
use crate::readers::Reader;

/// All that is known of one card on one node.
#[derive(Default)]
struct Card<'a> {
    /// The labels that all its metrics have, in their braces.
    labels: String,
    number: Option<u32>,
    is_unrepaired: bool,
    /// These two are None once they are too old.
    state: Option<&'a CardState>,
    figures: Option<&'a CardFigures>,
    /// From the jobs of today and yesterday.
    history: Option<(&'a FleetCard, CardLoad)>,
}

impl Card<'_> {
    fn labels_with(&self, name: &'static str, value: Option<String>) -> String {
        let more = labels([(name, value)]);
        format!("{},{}", &self.labels[..self.labels.len() - 1], &more[1..])
    }
}

pub fn add(
    page: &mut String,
    reader: &mut Reader,
    heartbeats: &[Heartbeat],
    present: &Present,
    now_ms: i64,
) -> Result<()> {
    let start_ms = reader.site().zone.day_window(now_ms - DAY_MS).start_ms;
    let filter = Filter { window: Window { start_ms, ..Window::ALL_TIME }, ..Filter::default() };
    let fleet = reader.ask(Cards { filter, now: WallMs(now_ms), with_steps: false })?;
    let cards = gather(&fleet.cards, heartbeats, present, now_ms);
    add_standing(page, &cards);
    add_figures(page, &cards);
    add_history(page, &cards, &reader.site().rules);
    Ok(())
}

/// Each card once, whichever of the sources name it.
fn gather<'a>(
    fleet: &'a [FleetCard],
    heartbeats: &'a [Heartbeat],
    present: &'a Present,
    now_ms: i64,
) -> Vec<Card<'a>> {
    /// A card's cluster, node and UUID.
    type Key<'a> = (&'a str, Option<&'a str>, &'a str);
    let new = |(cluster, node, uuid): Key, gpu_type: Option<&str>, number| {
        let values = [Some(cluster), node, Some(uuid), gpu_type].map(|it| it.map(String::from));
        let labels = labels(["cluster", "node", "uuid", "gpu_type"].into_iter().zip(values));
        Card { labels, number, ..Card::default() }
    };
    let mut cards = BTreeMap::<Key, Card>::new();
    for card in fleet {
        let Some(uuid) = card.uuid.as_deref() else { continue };
        let key = (&*card.cluster, card.node.as_deref(), uuid);
        let history = Some((card, card.load()));
        cards.insert(key, Card { history, ..new(key, card.gpu_type.as_deref(), card.number) });
    }
    for heartbeat in heartbeats.iter().filter(|it| now_ms - it.at_ms <= CardState::FRESH_MS) {
        for state in &heartbeat.cards {
            let key = (&*heartbeat.cluster, Some(&*heartbeat.node), &*state.uuid);
            let card =
                cards.entry(key).or_insert_with(|| new(key, state.gpu_type.as_deref(), None));
            (card.state, card.figures) = (Some(state), state.figures_at(now_ms));
            card.number = state.number.or(card.number);
        }
    }
    for failing in &present.failing {
        let key = (&*failing.cluster, Some(&*failing.node), &*failing.uuid);
        cards.entry(key).or_insert_with(|| new(key, None, failing.number)).is_unrepaired = true;
    }
    cards.into_values().collect()
}

/// Adds a metric that has at most one sample for each card.
fn metric(
    page: &mut String,
    cards: &[Card],
    name: &str,
    help: &str,
    value: impl Fn(&Card) -> Option<f64>,
) {
    let samples = cards.iter().map(|card| (card.labels.clone(), value(card)));
    family(page, &format!("gpuacct_card_{name}"), help, samples);
}

fn add_standing(page: &mut String, cards: &[Card]) {
    metric(page, cards, "info", "A card that a node has listed or a job has held.", |_| Some(1.0));
    let slot =
        |card: &Card| (card.labels_with("gpu", card.number.map(|it| it.to_string())), Some(1.0));
    family(page, "gpuacct_card_slot_info", "Slurm's number for it.", cards.iter().map(slot));
    metric(page, cards, "allocated", "1 if a job holds it or a part of it.", |card| {
        Some(card.state?.is_in_job.into())
    });
    metric(page, cards, "outside_processes", "Processes on it that belong to no job.", |card| {
        // A card that cannot be looked at may have any number.
        card.figures.and(card.state).map(|state| state.outside_processes.into())
    });
    metric(page, cards, "unrepaired", "1 from a hardware fault until its repair.", |card| {
        Some(card.is_unrepaired.into())
    });
    let faults = cards.iter().flat_map(|card| {
        let causes = BTreeSet::from_iter(card.state.iter().flat_map(|state| &state.faults));
        causes.into_iter().map(|cause| (card.labels_with("cause", Some(cause.name())), Some(1.0)))
    });
    family(page, "gpuacct_card_fault", "Each fault that its node has not cleared.", faults);
}

fn add_figures(page: &mut String, cards: &[Card]) {
    let mut figure = |name: &str, help: &str, value: fn(&CardFigures) -> Option<f64>| {
        metric(page, cards, name, help, |card| value(card.figures?));
    };
    figure("reading_timestamp_seconds", "When its present figures were read.", |it| {
        Some((it.at_ms / 1000) as f64)
    });
    figure("utilization_ratio", "Of the last second or less, with a kernel running.", |it| {
        Some(f64::from(it.busy_percent?) / 100.0)
    });
    figure("memory_used_bytes", "Memory in use.", |it| Some(it.memory_used_bytes? as f64));
    figure("memory_total_bytes", "What processes can use.", |it| Some(it.memory_bytes? as f64));
    figure("power_watts", "What it draws.", |it| Some(f64::from(it.power_mw?) / 1e3));
    figure("power_limit_watts", "What it may draw.", |it| {
        Some(f64::from(it.power_limit_mw?) / 1e3)
    });
    figure("temperature_celsius", "Of the GPU.", |it| it.temperature_c.map(f64::from));
    figure("memory_temperature_celsius", "Of its memory.", |it| {
        it.memory_temperature_c.map(f64::from)
    });
    figure("sm_clock_hertz", "The clock of its SMs.", |it| Some(f64::from(it.sm_clock_mhz?) * 1e6));
    figure("memory_clock_hertz", "The clock of its memory.", |it| {
        Some(f64::from(it.memory_clock_mhz?) * 1e6)
    });
    figure("pcie_replays_total", "Since the driver was loaded.", |it| {
        Some(it.pcie_replays? as f64)
    });

    let read = || cards.iter().filter_map(|card| Some((card, card.figures?)));
    let throttled =
        read().filter_map(|(card, it)| Some((card, it.throttling?))).flat_map(|(card, it)| {
            [("power_cap", it.power_cap), ("thermal", it.thermal), ("power_brake", it.power_brake)]
                .map(|(reason, is_so)| {
                    (card.labels_with("reason", Some(reason.into())), Some(is_so.into()))
                })
        });
    family(page, "gpuacct_card_throttled", "1 while it slows down for this reason.", throttled);
    let errors = read().flat_map(|(card, it)| {
        [("corrected", it.ecc_corrected), ("uncorrected", it.ecc_uncorrected)].map(
            |(kind, count)| {
                (card.labels_with("kind", Some(kind.into())), count.map(|count| count as f64))
            },
        )
    });
    family(page, "gpuacct_card_ecc_errors_total", "Since it was last reset.", errors);
}

fn add_history(page: &mut String, cards: &[Card], rules: &Rules) {
    metric(page, cards, "slowdown_temperature_celsius", "Where it slows itself down.", |card| {
        let known = card.history.as_ref().and_then(|(card, _)| card.slowdown_temperature_c);
        known.or(card.figures.and_then(|it| it.slowdown_temperature_c)).map(f64::from)
    });
    let mut gauge =
        |name: &str, help: &str, value: &dyn Fn(&FleetCard, &CardLoad) -> Option<f64>| {
            metric(page, cards, name, help, |card| {
                card.history.as_ref().and_then(|(card, load)| value(card, load))
            });
        };
    let as_f64 = |count: Option<u64>| count.map(|count| count as f64);
    gauge("peak_temperature_celsius", "Today and yesterday.", &|_, load| {
        as_f64(load.peak_temperature_c)
    });
    gauge("hot", "1 if it ran hot today or yesterday.", &|card, load| {
        load.peak_temperature_c.map(|_| card.is_hot(load, rules).into())
    });
    gauge("thermal_throttled_ratio", "Of its time in use today and yesterday.", &|_, load| {
        Some(load.thermal_percent()? / 100.0)
    });
    gauge(
        "faults",
        "Uncorrectable ECC errors, hardware Xids and losses in jobs, today and yesterday.",
        &|_, load| as_f64(load.errors().faults()),
    );
    gauge("corrected_ecc_errors", "Today and yesterday.", &|_, load| {
        as_f64(load.errors().ecc_corrected)
    });
    gauge("link_errors", "PCIe replays and NVLink errors, today and yesterday.", &|_, load| {
        as_f64(load.errors().link)
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The samples for a heartbeat and figures of these ages, without their usual labels.
    fn samples(heartbeat_age_ms: i64, figures_age_ms: i64) -> Vec<String> {
        const NOW_MS: i64 = 100 * DAY_MS;
        let figures = CardFigures {
            at_ms: NOW_MS - figures_age_ms,
            busy_percent: Some(0),
            ..CardFigures::default()
        };
        let state = CardState { uuid: "A".into(), figures: Some(figures), ..CardState::default() };
        let at_ms = NOW_MS - heartbeat_age_ms;
        let heartbeats = [Heartbeat { at_ms, cards: vec![state], ..Heartbeat::default() }];
        let (mut page, present) = (String::new(), Present::default());
        let cards = gather(&[], &heartbeats, &present, NOW_MS);
        add_standing(&mut page, &cards);
        add_figures(&mut page, &cards);
        let name = |line: &str| Some(line.strip_prefix("gpuacct_card_")?.split_once('{')?.0.into());
        page.lines().filter_map(name).collect()
    }

    #[test]
    fn a_figure_that_is_unknown_or_stale_has_no_sample() {
        let stale_ms = CardState::FRESH_MS + 1;
        let fresh = samples(0, 0);
        assert!(
            fresh.contains(&"utilization_ratio".into()) && !fresh.contains(&"power_watts".into())
        );
        assert_eq!(samples(0, stale_ms), ["info", "slot_info", "allocated", "unrepaired"]);
        assert_eq!(samples(stale_ms, stale_ms), [""; 0]);
    }
}
