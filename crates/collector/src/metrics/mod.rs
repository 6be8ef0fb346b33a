//! The page that Prometheus scrapes. It names no job and no user.

mod cards;
mod nodes;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use gpuacct_link::RecordOutcome;
use gpuacct_protocol::query::{Attention, Dimension, Filter, Heartbeats, Report};
use gpuacct_store::Result;
use gpuacct_units::millis::{DAY_MS, WallMs};
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;
use hyper::body::Bytes;

use crate::readers::Reader;

/// Usage is counted if its record arrives within this time.
const LATE_MS: i64 = 35 * DAY_MS;
/// A page is kept this long, and twenty times as long as it took to make.
const MIN_KEEP: Duration = Duration::from_secs(1);

/// How many records have had each outcome since the start.
#[derive(Default)]
pub struct RecordCounts {
    stored: AtomicU64,
    rejected: AtomicU64,
    later: AtomicU64,
}

impl RecordCounts {
    pub fn count(&self, outcome: &RecordOutcome) {
        let count = match outcome {
            RecordOutcome::Stored => &self.stored,
            RecordOutcome::Rejected(_) => &self.rejected,
            RecordOutcome::Later(_) => &self.later,
        };
        count.fetch_add(1, Ordering::Relaxed);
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
    /// Takes the latest total. After a small fall, the total must regain its old value before the
    /// counter rises again. After a large fall, as from pruning, it need not.
    fn follow(&mut self, total: u64) {
        self.shown += total.saturating_sub(self.mark);
        self.mark = self.mark.clamp(total, total.saturating_add(total / 100));
    }

    fn skip_to(&mut self, total: u64) {
        self.mark = total;
    }
}

/// A quantity of usage that is exported as a counter.
struct Quantity {
    name: &'static str,
    help: &'static str,
    /// Its value in thousandths of its unit, or none until it is known.
    value: fn(&Usage) -> Option<u64>,
}

const QUANTITIES: [Quantity; 5] = [
    Quantity {
        name: "gpuacct_gpu_seconds_total",
        help: "GPU time allocated to jobs.",
        value: |usage| Some(usage.allocated_ms),
    },
    Quantity {
        name: "gpuacct_measured_gpu_seconds_total",
        help: "GPU time whose utilisation is known.",
        value: |usage| Some(usage.util_ms),
    },
    Quantity {
        name: "gpuacct_busy_gpu_seconds_total",
        help: "GPU time with a kernel running.",
        value: |usage| (usage.util_ms > 0).then_some(usage.busy_ms),
    },
    Quantity {
        name: "gpuacct_energy_joules_total",
        help: "Energy that the GPUs of jobs used.",
        value: |usage| usage.energy_mj,
    },
    Quantity {
        name: "gpuacct_energy_measured_gpu_seconds_total",
        help: "GPU time whose energy is known.",
        value: |usage| Some(usage.energy_ms),
    },
];

/// A page that is served again until it expires.
struct KeptPage {
    text: Bytes,
    expires: Instant,
}

/// Makes the page, and holds the counters between scrapes.
pub struct Exporter {
    by: Vec<Dimension>,
    since_ms: i64,
    /// The counters, by their position in [`QUANTITIES`] and their labels.
    counters: BTreeMap<(usize, String), Counter>,
    page: Option<KeptPage>,
}

fn labels(pairs: impl IntoIterator<Item = (&'static str, Option<String>)>) -> String {
    let pair = |(name, value): (&str, Option<String>)| {
        let value = value.unwrap_or_default().replace('\\', "\\\\").replace('"', "\\\"");
        format!("{name}=\"{}\"", value.replace(char::is_control, "?"))
    };
    format!("{{{}}}", pairs.into_iter().map(pair).collect::<Vec<_>>().join(","))
}

/// Adds a metric and its samples to the page. An unknown value has no sample.
fn family(
    page: &mut String,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (String, Option<f64>)>,
) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} {kind}");
    for (labels, value) in samples {
        if let Some(value) = value {
            let _ = writeln!(page, "{name}{labels} {value}");
        }
    }
}

fn counted_since_ms(reader: &Reader, now_ms: i64) -> i64 {
    reader.site().zone.month_around(now_ms - LATE_MS).start_ms
}

impl Exporter {
    /// Makes an exporter whose counters start from zero now.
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

    /// Brings the counters up to date. Old months are left out as time passes, so that pruning them
    /// does not hide the growth.
    fn advance(&mut self, reader: &mut Reader, now_ms: i64) -> Result<()> {
        self.follow(reader, Counter::follow)?;
        let since_ms = counted_since_ms(reader, now_ms);
        if since_ms > self.since_ms {
            self.since_ms = since_ms;
            for counter in self.counters.values_mut() {
                counter.skip_to(0);
            }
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
            let labels = labels(
                self.by
                    .iter()
                    .map(|dimension| dimension.field())
                    .zip(group.keys.iter().map(|key| key.as_deref().map(String::from))),
            );
            for (at, quantity) in QUANTITIES.iter().enumerate() {
                if let Some(total) = (quantity.value)(&group.usage) {
                    take(self.counters.entry((at, labels.clone())).or_default(), total);
                }
            }
        }
        Ok(())
    }

    /// The last page, if it is still fresh.
    pub fn kept(&self) -> Option<Bytes> {
        self.page
            .as_ref()
            .filter(|page| Instant::now() < page.expires)
            .map(|page| page.text.clone())
    }

    pub fn make(
        &mut self,
        reader: &mut Reader,
        record_counts: &RecordCounts,
        now_ms: i64,
    ) -> Result<Bytes> {
        let started = Instant::now();
        let mut page = String::new();
        self.advance(reader, now_ms)?;
        for (at, Quantity { name, help, .. }) in QUANTITIES.iter().enumerate() {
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
        let heartbeats = reader.ask(Heartbeats {})?;
        let present = reader.ask(Attention { now: WallMs(now_ms) })?;
        cards::add(&mut page, reader, &heartbeats, &present, now_ms)?;
        nodes::add(&mut page, &heartbeats, &present);
        let count = |(name, count): (&str, &AtomicU64)| {
            (labels([("verdict", Some(name.into()))]), Some(count.load(Ordering::Relaxed) as f64))
        };
        family(
            &mut page,
            "gpuacct_records_total",
            "Records that the collector was sent.",
            [
                ("stored", &record_counts.stored),
                ("rejected", &record_counts.rejected),
                ("later", &record_counts.later),
            ]
            .map(count),
        );
        let page = Bytes::from(page);
        let expires = Instant::now() + MIN_KEEP.max(20 * started.elapsed());
        self.page = Some(KeptPage { text: page.clone(), expires });
        Ok(page)
    }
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
