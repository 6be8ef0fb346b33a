//! Charts of values over time. Only the paths stretch with the page, so the text stays readable.

use std::fmt::Write;

use askama::Template;
use gpuacct_units::period::Window;

use super::axis::{Axis, Tick, tick_label, tick_spacing};

/// The width and the height of the coordinates in which a series is drawn.
const VIEW: f64 = 1000.0;

/// One shade of a heat map.
struct Shade {
    class: &'static str,
    label: &'static str,
}

const SHADES: [Shade; 5] = [
    Shade { class: "l0", label: "under 20%" },
    Shade { class: "l1", label: "20–40%" },
    Shade { class: "l2", label: "40–60%" },
    Shade { class: "l3", label: "60–80%" },
    Shade { class: "l4", label: "80% and up" },
];

/// The number of the shade, from 0 to 4, in which a percentage is drawn.
pub fn shade(percent: f64) -> usize {
    ((percent / 20.0) as usize).min(SHADES.len() - 1)
}

/// A value that held over a span of time.
pub struct Sample {
    pub span: Window,
    pub value: Option<f64>,
}

/// How a series is drawn. The looks differ in more than their colour.
#[derive(Clone, Copy, PartialEq)]
pub enum Look {
    Area,
    Solid,
    Line,
    Limit,
}

impl Look {
    fn class(self) -> &'static str {
        match self {
            Self::Area => "area",
            Self::Solid => "solid",
            Self::Line => "line",
            Self::Limit => "limit",
        }
    }

    fn is_filled(self) -> bool {
        matches!(self, Self::Area | Self::Solid)
    }
}

/// One line or area of a chart.
pub struct Series {
    /// The entry in the legend. An empty label gets none.
    label: &'static str,
    look: Look,
    samples: Vec<Sample>,
}

impl Series {
    pub fn new(label: &'static str, look: Look, samples: Vec<Sample>) -> Self {
        Self { label, look, samples }
    }

    fn values(&self) -> impl Iterator<Item = f64> {
        self.samples.iter().filter_map(|sample| sample.value)
    }

    fn has_value(&self) -> bool {
        self.values().next().is_some()
    }

    /// Draws the series on a chart whose top edge is the value `top`. Unknown values leave gaps.
    fn draw(&self, axis: &Axis, top: f64) -> SvgPath {
        let x = |time_ms| (axis.percent(time_ms) * VIEW / 100.0).round();
        let y = |sample: &Sample| (VIEW - VIEW * sample.value.unwrap_or(0.0) / top).round();
        let is_filled = self.look.is_filled();
        let mut data = String::new();
        for known in self.samples.split(|sample| sample.value.is_none()) {
            let Some(first) = known.first() else { continue };
            let start_y = if is_filled { VIEW } else { y(first) };
            let _ = write!(data, "M{} {start_y}", x(first.span.start_ms));
            for flat in known.chunk_by(|a, b| y(a) == y(b)) {
                let _ = write!(data, "V{}H{}", y(&flat[0]), x(flat[flat.len() - 1].span.end_ms));
            }
            if is_filled {
                let _ = write!(data, "V{VIEW}");
            }
        }
        SvgPath { label: self.label, class: self.look.class(), is_filled, data }
    }
}

/// An SVG `path` element, and its entry in the legend.
struct SvgPath {
    label: &'static str,
    class: &'static str,
    is_filled: bool,
    data: String,
}

impl SvgPath {
    /// The path data of its symbol in the legend.
    fn symbol(&self) -> &'static str {
        if self.is_filled { "M1 1H15V9H1Z" } else { "M0 5H16" }
    }
}

/// A hatched span of time, in percent of the width.
struct Band {
    left: f64,
    width: f64,
}

/// An instant to mark on a chart.
pub struct Mark {
    pub time_ms: i64,
    pub label: String,
}

/// One row of a heat map: a percentage for each of its equal columns.
pub struct HeatMapRow {
    pub name: String,
    pub percents: Vec<Option<f64>>,
}

#[derive(Template)]
#[template(path = "chart.html")]
pub struct Chart {
    title: String,
    height: u32,
    view_width: f64,
    view_height: f64,
    axis: Axis,
    y_ticks: Vec<Tick>,
    /// A heat map has named rows, and its band lies behind the paths.
    is_heat_map: bool,
    paths: Vec<SvgPath>,
    bands: Vec<Band>,
    band_label: &'static str,
    marks: Vec<Tick>,
}

impl Chart {
    /// Makes a chart whose scale reaches at least `least_top`. The title should name the unit.
    /// None if the first series has no value.
    pub fn new(
        title: &str,
        height: u32,
        axis: &Axis,
        series: &[Series],
        least_top: f64,
    ) -> Option<Self> {
        if !series.first()?.has_value() {
            return None;
        }
        let highest = series.iter().flat_map(Series::values).fold(least_top, f64::max);
        let spacing = tick_spacing(highest, 5.0);
        let parts = (highest / spacing - 1e-9).ceil();
        let tick = |index: u32| Tick {
            percent: 100.0 - 100.0 * f64::from(index) / parts,
            label: tick_label(f64::from(index) * spacing),
        };
        let drawn = series.iter().filter(|series| series.has_value());
        Some(Self {
            title: title.into(),
            height,
            view_width: VIEW,
            view_height: VIEW,
            axis: axis.clone(),
            y_ticks: (0..=parts as u32).map(tick).collect(),
            is_heat_map: false,
            paths: drawn.map(|series| series.draw(axis, parts * spacing)).collect(),
            bands: vec![],
            band_label: "",
            marks: vec![],
        })
    }

    /// Hatches `spans`, and explains them in the legend with `label`.
    pub fn with_bands(mut self, label: &'static str, spans: &[Window]) -> Self {
        for span in spans {
            let left = self.axis.percent(span.start_ms);
            self.bands.push(Band { left, width: self.axis.percent(span.end_ms) - left });
        }
        self.band_label = label;
        self
    }

    /// Adds vertical lines. A mark that is too near the last label gets no label.
    pub fn with_marks(mut self, marks: &[Mark]) -> Self {
        let mut last_labelled = f64::NEG_INFINITY;
        for mark in marks {
            let percent = self.axis.percent(mark.time_ms);
            let mut label = String::new();
            if percent - last_labelled > 25.0 {
                last_labelled = percent;
                label.clone_from(&mark.label);
            }
            self.marks.push(Tick { percent, label });
        }
        self
    }

    /// Makes a heat map. Unknown values are hatched.
    pub fn heat_map(title: String, axis: &Axis, rows: &[HeatMapRow]) -> Self {
        let mut paths = SHADES.map(|Shade { class, label }| SvgPath {
            label,
            class,
            is_filled: true,
            data: String::new(),
        });
        for (y, row) in rows.iter().enumerate() {
            let mut x = 0;
            for alike in row.percents.chunk_by(|a, b| a.map(shade) == b.map(shade)) {
                if let Some(percent) = alike[0] {
                    let _ = write!(paths[shade(percent)].data, "M{x} {y}h{}v1H{x}", alike.len());
                }
                x += alike.len();
            }
        }
        let height = (rows.len() as u32 * 12).clamp(200, 1024);
        let rows_per_name = (rows.len() * 16).div_ceil(height as usize).max(1);
        let names = rows.iter().enumerate().step_by(rows_per_name).map(|(y, row)| Tick {
            percent: 100.0 * (y as f64 + 0.5) / rows.len() as f64,
            label: row.name.clone(),
        });
        let has_gaps = rows.iter().any(|row| row.percents.contains(&None));
        Self {
            title,
            height,
            view_width: rows.first().map_or(1, |row| row.percents.len()) as f64,
            view_height: rows.len() as f64,
            axis: axis.clone(),
            y_ticks: names.collect(),
            is_heat_map: true,
            paths: paths.into(),
            bands: if has_gaps { vec![Band { left: 0.0, width: 100.0 }] } else { vec![] },
            band_label: "unknown",
            marks: vec![],
        }
    }
}
