//! Charts of values over time. Only the paths stretch with the page, so the text stays readable.

use std::fmt::Write;

use askama::Template;
use gpuacct_units::period::{Window, Zone};

const VIEW: f64 = 1000.0;
const LEVELS: [(&str, &str); 5] = [
    ("l0", "under 20%"),
    ("l1", "20–40%"),
    ("l2", "40–60%"),
    ("l3", "60–80%"),
    ("l4", "80% and up"),
];

/// A value that held over a span of time.
pub type Steps = Vec<(Window, Option<f64>)>;

#[derive(Clone)]
pub struct Axis {
    window: Window,
    title: String,
    /// In percent of the width.
    ticks: Vec<(f64, String)>,
}

/// The least of 1, 2 and 5 times a power of ten that cuts `range` into at most `parts`.
fn round_step(range: f64, parts: f64) -> f64 {
    let power = 10f64.powf((range / parts).log10().floor());
    [1.0, 2.0, 5.0, 10.0]
        .map(|factor| factor * power)
        .into_iter()
        .find(|step| range / step <= parts)
        .unwrap_or(power)
}

fn plain(value: f64) -> String {
    super::grouped(&((value * 1e6).round() / 1e6).to_string())
}

impl Axis {
    pub fn since_start(window: Window, parts: f64) -> Self {
        let length_ms = window.length_ms().max(1000) as f64;
        let units = [("Days", 864e5), ("Hours", 36e5), ("Minutes", 6e4), ("Seconds", 1e3)];
        let (unit, unit_ms) =
            units.into_iter().find(|(_, ms)| length_ms >= 3.0 * ms).unwrap_or(units[3]);
        let (range, step) = (length_ms / unit_ms, round_step(length_ms / unit_ms, parts));
        let ticks = (0..=(range / step) as u32).map(|at| f64::from(at) * step);
        Self {
            window,
            title: format!("{unit} since the start"),
            ticks: ticks.map(|at| (100.0 * at / range, plain(at))).collect(),
        }
    }

    /// With ticks at the starts of some of `steps`.
    pub fn dated(steps: &[Window], zone: &Zone) -> Option<Self> {
        let window = steps.first()?.hull(*steps.last()?);
        let label = |time_ms| {
            let (time, clock) = (zone.local(time_ms), crate::output::clock_time(time_ms, zone));
            let day = format!("{} {}", time.day(), &time.month().to_string()[..3]);
            match window.length_ms() / 3_600_000 {
                0 => clock[11..].into(),
                1..24 => clock[11..16].into(),
                24..96 => format!("{day} {}", &clock[11..16]),
                96..9600 => day,
                _ => clock[..7].into(),
            }
        };
        let mut axis = Self { window, title: format!("Time ({})", zone.name()), ticks: vec![] };
        let every = steps.iter().step_by(steps.len().div_ceil(8));
        axis.ticks =
            every.map(|step| (axis.percent(step.start_ms), label(step.start_ms))).collect();
        Some(axis)
    }

    fn percent(&self, time_ms: i64) -> f64 {
        (100.0 * (time_ms - self.window.start_ms) as f64 / self.window.length_ms().max(1) as f64)
            .clamp(0.0, 100.0)
    }
}

/// Each differs from the others in more than its colour.
#[derive(Clone, Copy, PartialEq)]
pub enum Look {
    Area,
    Solid,
    Line,
    Limit,
}

struct Path {
    label: &'static str,
    class: &'static str,
    path: String,
}

impl Path {
    /// For the legend.
    fn sample(&self) -> &'static str {
        if ["line", "limit"].contains(&self.class) { "M0 5H16" } else { "M1 1H15V9H1Z" }
    }
}

#[derive(Template)]
#[template(path = "chart.html")]
pub struct Chart {
    title: String,
    height: u32,
    view: (f64, f64),
    axis: Axis,
    /// In percent of the height, from the top.
    y_ticks: Vec<(f64, String)>,
    /// The rows are named, and what no path covers is unknown.
    has_names: bool,
    paths: Vec<Path>,
    /// Where each starts and how wide it is, in percent.
    bands: Vec<(f64, f64)>,
    band_label: &'static str,
    marks: Vec<(f64, String)>,
}

impl Chart {
    /// The title names the unit. None if the first series has no value.
    pub fn new(
        title: String,
        height: u32,
        axis: &Axis,
        series: Vec<(&'static str, Look, Steps)>,
        least_top: f64,
    ) -> Option<Self> {
        let has_value = |steps: &Steps| steps.iter().any(|(_, value)| value.is_some());
        series.first().filter(|(.., steps)| has_value(steps))?;
        let most = series
            .iter()
            .flat_map(|(.., steps)| steps)
            .filter_map(|(_, value)| *value)
            .fold(least_top, f64::max);
        let step = round_step(most, 5.0);
        let parts = (most / step - 1e-9).ceil();
        let tick = |at: u32| (100.0 - 100.0 * f64::from(at) / parts, plain(f64::from(at) * step));
        let path = |(label, look, steps): (&'static str, Look, Steps)| {
            let class = match look {
                Look::Area => "area",
                Look::Solid => "solid",
                Look::Line => "line",
                Look::Limit => "limit",
            };
            has_value(&steps).then(|| Path {
                label,
                class,
                path: trace(&steps, axis, parts * step, look),
            })
        };
        Some(Self {
            title,
            height,
            view: (VIEW, VIEW),
            axis: axis.clone(),
            y_ticks: (0..=parts as u32).map(tick).collect(),
            has_names: false,
            paths: series.into_iter().filter_map(path).collect(),
            bands: vec![],
            band_label: "",
            marks: vec![],
        })
    }

    pub fn with_bands(mut self, label: &'static str, spans: &[Window]) -> Self {
        let band = |span: &Window| {
            (
                self.axis.percent(span.start_ms),
                self.axis.percent(span.end_ms) - self.axis.percent(span.start_ms),
            )
        };
        (self.bands, self.band_label) = (spans.iter().map(band).collect(), label);
        self
    }

    /// A mark that is too near the one before it goes without its label.
    pub fn with_marks(mut self, marks: &[(i64, String)]) -> Self {
        let mut labelled = f64::NEG_INFINITY;
        for (time_ms, label) in marks {
            let x = self.axis.percent(*time_ms);
            let has_room = x - labelled > 25.0;
            labelled = if has_room { x } else { labelled };
            self.marks.push((x, if has_room { label.clone() } else { String::new() }));
        }
        self
    }

    /// A row of percentages for each name, in equal columns.
    pub fn heat_map(title: String, axis: &Axis, rows: &[(String, Vec<Option<f64>>)]) -> Self {
        let mut paths = LEVELS.map(|(class, label)| Path { label, class, path: String::new() });
        for (y, (_, values)) in rows.iter().enumerate() {
            let mut x = 0;
            for run in values.chunk_by(|a, b| a.map(level) == b.map(level)) {
                if let Some(level) = run[0].map(level) {
                    let _ = write!(paths[level].path, "M{x} {y}h{}v1H{x}", run.len());
                }
                x += run.len();
            }
        }
        let height = (rows.len() as u32 * 12).clamp(200, 1024);
        let named =
            rows.iter().enumerate().step_by((rows.len() * 16).div_ceil(height as usize).max(1));
        let has_gaps = rows.iter().any(|(_, values)| values.contains(&None));
        Self {
            title,
            height,
            view: (rows.first().map_or(1, |(_, values)| values.len()) as f64, rows.len() as f64),
            axis: axis.clone(),
            y_ticks: named
                .map(|(y, (name, _))| (100.0 * (y as f64 + 0.5) / rows.len() as f64, name.clone()))
                .collect(),
            has_names: true,
            paths: paths.into(),
            bands: Vec::from_iter(has_gaps.then_some((0.0, 100.0))),
            band_label: "unknown",
            marks: vec![],
        }
    }
}

/// One of five shades.
pub fn level(percent: f64) -> usize {
    ((percent / 20.0) as usize).min(LEVELS.len() - 1)
}

/// An unknown value leaves a gap.
fn trace(steps: &Steps, axis: &Axis, top: f64, look: Look) -> String {
    let x = |time_ms| (axis.percent(time_ms) * VIEW / 100.0).round();
    let y = |value: Option<f64>| (VIEW - VIEW * value.unwrap_or(0.0) / top).round();
    let (mut path, is_filled) = (String::new(), matches!(look, Look::Area | Look::Solid));
    for known in steps.split(|(_, value)| value.is_none()).filter(|known| !known.is_empty()) {
        let _ = write!(
            path,
            "M{} {}",
            x(known[0].0.start_ms),
            if is_filled { VIEW } else { y(known[0].1) }
        );
        for level in known.chunk_by(|a, b| y(a.1) == y(b.1)) {
            let _ = write!(path, "V{}H{}", y(level[0].1), x(level[level.len() - 1].0.end_ms));
        }
        if is_filled {
            let _ = write!(path, "V{VIEW}");
        }
    }
    path
}
