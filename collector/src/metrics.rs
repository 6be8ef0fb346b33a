//! The page that Prometheus scrapes. It names no job and no user.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use gpuacct_analysis::fleet::{Card, Load};
use gpuacct_protocol::query::{Cards, Dimension, Filter, Heartbeats, Report, Running};
use gpuacct_record::Heartbeat;
use gpuacct_store::Result;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;
use hyper::body::Bytes;

use crate::readers::Reader;
use gpuacct_protocol::wire::RecordOutcome;

const DAY_MS: i64 = 86_400_000;
/// Usage is counted if its record arrives within this time.
const LATE_MS: i64 = 35 * DAY_MS;
/// A page is kept this long, and twenty times as long as it took to make.
const MIN_KEEP: Duration = Duration::from_secs(1);

/// How many records have had each outcome since the start.
#[derive(Default)]
pub struct Intake([AtomicU64; 3]);

impl Intake {
    const NAMES: [&str; 3] = ["stored", "rejected", "later"];

    pub fn count(&self, outcome: &RecordOutcome) {
        let at = match outcome {
            RecordOutcome::Stored => 0,
            RecordOutcome::Rejected(_) => 1,
            RecordOutcome::Later(_) => 2,
        };
        self.0[at].fetch_add(1, Ordering::Relaxed);
    }
}

/// Follows a total that corrections can lower. Prometheus would take a fall for a restart, and
/// count all of the total again.
#[derive(Default)]
struct Counter {
    shown: u64,
    /// The total from which on it rises.
    mark: u64,
}

impl Counter {
    /// A small fall is made up before it rises again. A large one, as from pruning, is not.
    fn follow(&mut self, total: u64) {
        self.shown += total.saturating_sub(self.mark);
        self.mark = self.mark.clamp(total, total.saturating_add(total / 100));
    }

    fn skip_to(&mut self, total: u64) {
        self.mark = total;
    }
}

/// Each in thousandths of its unit, and none until it is known.
type Quantity = (&'static str, &'static str, fn(&Usage) -> Option<u64>);
const QUANTITIES: [Quantity; 4] = [
    ("gpuacct_gpu_seconds_total", "GPU time allocated to jobs.", |usage| Some(usage.allocated_ms)),
    ("gpuacct_measured_gpu_seconds_total", "GPU time whose utilisation is known.", |usage| {
        Some(usage.util_ms)
    }),
    ("gpuacct_busy_gpu_seconds_total", "GPU time with a kernel running.", |usage| {
        (usage.util_ms > 0).then_some(usage.busy_ms)
    }),
    ("gpuacct_energy_joules_total", "Energy that the GPUs of jobs used.", |usage| usage.energy_mj),
];

pub struct Exporter {
    by: Vec<Dimension>,
    since_ms: i64,
    /// By position in [`QUANTITIES`], and labels.
    counters: BTreeMap<(usize, String), Counter>,
    page: Option<(Bytes, Instant)>,
}

fn labels(pairs: impl IntoIterator<Item = (&'static str, Option<String>)>) -> String {
    let pair = |(name, value): (&str, Option<String>)| {
        let value = value.unwrap_or_default().replace('\\', "\\\\").replace('"', "\\\"");
        format!("{name}=\"{}\"", value.replace(char::is_control, "?"))
    };
    format!("{{{}}}", pairs.into_iter().map(pair).collect::<Vec<_>>().join(","))
}

/// An unknown value has no sample.
fn family(
    page: &mut String,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (String, Option<f64>)>,
) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} {kind}");
    for (labels, value) in samples {
        value.into_iter().for_each(|value| writeln!(page, "{name}{labels} {value}").unwrap_or(()));
    }
}

fn counted_since_ms(reader: &Reader, now_ms: i64) -> i64 {
    reader.site().zone.month_around(now_ms - LATE_MS).start_ms
}

impl Exporter {
    /// The counters start from zero now.
    pub fn start(reader: &mut Reader, names_accounts: bool, now_ms: i64) -> Result<Self> {
        let by = [Dimension::Cluster, Dimension::Partition, Dimension::GpuType]
            .into_iter()
            .chain(names_accounts.then_some(Dimension::Account))
            .collect();
        let since_ms = counted_since_ms(reader, now_ms);
        let mut exporter = Self { by, since_ms, counters: BTreeMap::new(), page: None };
        exporter.follow(reader, Counter::skip_to)?;
        Ok(exporter)
    }

    /// The oldest month is let go in time, so that pruning it takes nothing from the growth.
    fn advance(&mut self, reader: &mut Reader, now_ms: i64) -> Result<()> {
        self.follow(reader, Counter::follow)?;
        let since_ms = counted_since_ms(reader, now_ms);
        if since_ms > self.since_ms {
            self.since_ms = since_ms;
            self.counters.values_mut().for_each(|counter| counter.skip_to(0));
            self.follow(reader, Counter::skip_to)?;
        }
        Ok(())
    }

    fn follow(&mut self, reader: &mut Reader, take: fn(&mut Counter, u64)) -> Result<()> {
        let filter = Filter {
            window: Window { start_ms: self.since_ms, ..Window::ALL_TIME },
            ..Filter::default()
        };
        for group in reader.ask(Report { filter, by: self.by.clone() })?.groups {
            let labels =
                labels(["cluster", "partition", "gpu_type", "account"].into_iter().zip(group.keys));
            for (at, (.., value)) in QUANTITIES.iter().enumerate() {
                value(&group.usage).into_iter().for_each(|total| {
                    take(self.counters.entry((at, labels.clone())).or_default(), total)
                });
            }
        }
        Ok(())
    }

    /// The last page, if it is still fresh.
    pub fn kept(&self) -> Option<Bytes> {
        self.page
            .as_ref()
            .filter(|(_, until)| Instant::now() < *until)
            .map(|(page, _)| page.clone())
    }

    pub fn make(&mut self, reader: &mut Reader, intake: &Intake, now_ms: i64) -> Result<Bytes> {
        let (started, mut page) = (Instant::now(), String::new());
        self.advance(reader, now_ms)?;
        for (at, (name, help, _)) in QUANTITIES.iter().enumerate() {
            let own = self.counters.iter().filter(|((quantity, _), _)| *quantity == at);
            family(
                &mut page,
                name,
                help,
                own.map(|((_, labels), counter)| {
                    (labels.clone(), Some(counter.shown as f64 / 1e3))
                }),
            );
        }
        cards(&mut page, reader, now_ms)?;
        nodes(&mut page, &reader.ask(Heartbeats {})?);
        let count = |(name, count): (&str, &AtomicU64)| {
            (labels([("verdict", Some(name.into()))]), Some(count.load(Ordering::Relaxed) as f64))
        };
        family(
            &mut page,
            "gpuacct_records_total",
            "Records that the collector was sent.",
            Intake::NAMES.into_iter().zip(&intake.0).map(count),
        );
        let page = Bytes::from(page);
        self.page = Some((page.clone(), Instant::now() + MIN_KEEP.max(20 * started.elapsed())));
        Ok(page)
    }
}

fn cards(page: &mut String, reader: &mut Reader, now_ms: i64) -> Result<()> {
    let window = Window {
        start_ms: reader.site().zone.day_window(now_ms - DAY_MS).start_ms,
        ..Window::ALL_TIME
    };
    let fleet = reader.ask(Cards {
        filter: Filter { window, ..Filter::default() },
        now_ms,
        with_steps: false,
    })?;
    let mut now_c = BTreeMap::new();
    for node in
        reader.ask(Running { filter: Filter::default() })?.into_iter().flat_map(|run| run.nodes)
    {
        let current = node
            .gpus
            .into_iter()
            .filter(|_| node.span.end_ms > now_ms - 120_000)
            .map(|gpu| gpu.whole);
        now_c.extend(current.filter_map(|gpu| {
            Some((gpu.device.map(|d| d.card_uuid.unwrap_or(d.uuid)), gpu.gauges?.temperature_c?))
        }));
    }
    let named = |card: &Card| {
        let Card { cluster, node, uuid, gpu_type, .. } = card.clone();
        labels([("cluster", Some(cluster)), ("node", node), ("uuid", uuid), ("gpu_type", gpu_type)])
    };
    let cards: Vec<_> = fleet
        .cards
        .iter()
        .filter(|card| card.uuid.is_some())
        .map(|card| (named(card), card, card.load()))
        .collect();
    let mut gauge = |name: &str, help: &str, value: &dyn Fn(&Card, &Load) -> Option<f64>| {
        family(
            page,
            &format!("gpuacct_card_{name}"),
            help,
            cards.iter().map(|(labels, card, load)| (labels.clone(), value(card, load))),
        );
    };
    let (whole, rules) =
        (|count: Option<u64>| count.map(|count| count as f64), &reader.site().rules);
    gauge("info", "A card that a node has listed or a job has held.", &|_, _| Some(1.0));
    gauge("temperature_celsius", "Now, while a job holds it.", &|card, _| {
        now_c.get(&card.uuid).map(|&c| c.into())
    });
    gauge("slowdown_temperature_celsius", "Where it slows itself down.", &|card, _| {
        card.slowdown_temperature_c.map(f64::from)
    });
    gauge("peak_temperature_celsius", "Today and yesterday.", &|_, load| {
        whole(load.peak_temperature_c)
    });
    gauge("hot", "1 if it ran hot today or yesterday.", &|card, load| {
        load.peak_temperature_c.map(|_| u8::from(card.is_hot(load, rules)).into())
    });
    gauge("thermal_throttled_ratio", "Of its time in use today and yesterday.", &|_, load| {
        Some(load.thermal_percent()? / 100.0)
    });
    gauge(
        "faults",
        "Uncorrectable ECC errors, hardware Xids and losses, today and yesterday.",
        &|_, load| whole(load.errors().faults()),
    );
    gauge("corrected_ecc_errors", "Today and yesterday.", &|_, load| {
        whole(load.errors().ecc_corrected)
    });
    gauge("link_errors", "PCIe replays and NVLink errors, today and yesterday.", &|_, load| {
        whole(load.errors().link)
    });
    Ok(())
}

fn nodes(page: &mut String, pulses: &[Heartbeat]) {
    let mut gauge = |name: &str, help: &str, value: fn(&Heartbeat) -> f64| {
        let sample = |pulse: &Heartbeat| {
            (
                labels([
                    ("cluster", Some(pulse.cluster.clone())),
                    ("node", Some(pulse.node.clone())),
                ]),
                Some(value(pulse)),
            )
        };
        family(page, &format!("gpuacct_node_{name}"), help, pulses.iter().map(sample));
    };
    gauge("last_contact_timestamp_seconds", "When its sampler last spoke.", |pulse| {
        (pulse.at_ms / 1000) as f64
    });
    gauge("spooled_records", "Records that wait in its spool.", |pulse| pulse.spooled.into());
    gauge("rejected_records", "Files that it has set aside.", |pulse| pulse.rejected.into());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_never_falls_and_counts_a_corrected_second_only_once() {
        let mut counter = Counter::default();
        let shown = [1000, 995, 1002, 300, 313].map(|total| {
            counter.follow(total);
            counter.shown
        });
        assert_eq!(shown, [1000, 1000, 1002, 1002, 1012]);
    }

    #[test]
    fn a_name_cannot_leave_its_label() {
        assert_eq!(labels([("a", Some("x\"}\n\\".into())), ("b", None)]), r#"{a="x\"}?\\",b=""}"#);
    }
}
