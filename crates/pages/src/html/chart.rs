//! Charts of values over time. Only the paths stretch with the page, so the text stays readable.

use std::fmt::Write;

use askama::Template;
use gpuacct_units::period::Window;

use super::axis::{Axis, Tick, tick_label, tick_spacing};

/// The width and the height of the coordinates in which a series is drawn.
const VIEW: f64 = 1000.0;
/// A node starts to measure a moment after its job starts. Such a short edge is not a gap.
const MAX_EDGE_MS: u64 = 3_000;

/// The height that the name of a heat map's row needs, and about the width of one of its letters.
const NAME_HEIGHT_PX: usize = 14;
const LETTER_WIDTH_PX: usize = 7;
const MAX_MAP_HEIGHT_PX: usize = 64 * NAME_HEIGHT_PX;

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
    /// An area about which nothing more is known.
    Unknown,
    /// The area between two series.
    Between,
}

impl Look {
    fn class(self) -> &'static str {
        match self {
            Self::Area => "area",
            Self::Solid => "solid",
            Self::Line => "line",
            Self::Limit => "limit",
            Self::Unknown => "unknown",
            Self::Between => "between",
        }
    }

    fn is_filled(self) -> bool {
        matches!(self, Self::Area | Self::Solid | Self::Unknown | Self::Between)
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

    /// The two are drawn as areas, and where those overlap they cancel out.
    pub fn between(label: &'static str, mut low: Vec<Sample>, high: Vec<Sample>) -> Self {
        low.push(Sample { span: Window { start_ms: 0, end_ms: 0 }, value: None });
        low.extend(high);
        Self::new(label, Look::Between, low)
    }

    fn values(&self) -> impl Iterator<Item = f64> {
        self.samples.iter().filter_map(|sample| sample.value)
    }

    fn has_value(&self) -> bool {
        self.values().next().is_some()
    }

    /// The parts of `window` in which the series has no value.
    fn gaps(&self, window: Window) -> Vec<Window> {
        let mut gaps: Vec<_> = self
            .samples
            .split(|sample| sample.value.is_some())
            .filter_map(|unknown| Some(unknown.first()?.span.hull(unknown.last()?.span)))
            .collect();
        if let Some((first, last)) = self.samples.first().zip(self.samples.last()) {
            let before = Window { end_ms: first.span.start_ms, ..window };
            let after = Window { start_ms: last.span.end_ms, ..window };
            let is_long =
                |edge: &Window| edge.length_ms() > MAX_EDGE_MS.max(window.length_ms() / 500);
            gaps.extend([before, after].into_iter().filter(is_long));
        }
        gaps
    }

    /// Draws the series on a chart whose top edge is the value `top`. Unknown values leave gaps.
    fn draw(&self, axis: &Axis, top: f64) -> SvgPath {
        let x = |time_ms| (axis.percent(time_ms) * VIEW / 100.0).round();
        let y = |sample: &Sample| (VIEW - VIEW * sample.value.unwrap_or(0.0) / top).round();
        let is_filled = self.look.is_filled();
        let mut line = String::new();
        let mut area = String::new();
        for known in self.samples.split(|sample| sample.value.is_none()) {
            let Some(first) = known.first() else { continue };
            let mut steps = String::new();
            for flat in known.chunk_by(|a, b| y(a) == y(b)) {
                let _ = write!(steps, "V{}H{}", y(&flat[0]), x(flat[flat.len() - 1].span.end_ms));
            }
            let left = x(first.span.start_ms);
            let _ = write!(line, "M{left} {}{steps}", y(first));
            let _ = write!(area, "M{left} {VIEW}{steps}V{VIEW}");
        }
        let edge = (self.look == Look::Area).then(|| line.clone());
        let data = if is_filled { area } else { line };
        SvgPath { label: self.label, class: self.look.class(), is_filled, data, edge }
    }
}

/// An SVG `path` element, and its entry in the legend.
struct SvgPath {
    label: &'static str,
    class: &'static str,
    is_filled: bool,
    data: String,
    /// The line along the top of an area. It stops at a gap, and does not fall to zero there.
    edge: Option<String>,
}

impl SvgPath {
    /// The path data of its symbol in the legend.
    fn symbol(&self) -> &'static str {
        if self.is_filled { "M1 1H15V9H1Z" } else { "M0 5H16" }
    }
}

/// A marked span of time, in percent of the width.
pub struct Band {
    left: f64,
    width: f64,
}

impl Band {
    pub fn over(span: Window, axis: &Axis) -> Self {
        let left = axis.percent(span.start_ms);
        Self { left, width: axis.percent(span.end_ms) - left }
    }

    /// Its position, for an element of HTML.
    pub fn css(&self) -> String {
        format!("left: {:.2}%; width: {:.2}%", self.left, self.width)
    }
}

/// An instant to mark on a chart.
pub struct Mark {
    pub time_ms: i64,
    pub label: String,
}

/// One row of a heat map: a percentage for each of its equal columns.
pub struct HeatMapRow {
    pub name: String,
    /// Such a row's name is bold, and is shown before any other.
    pub is_outlier: bool,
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
    /// The names of a heat map's outliers.
    bold_y_ticks: Vec<Tick>,
    /// The room that a heat map needs for the names of its rows.
    names_width_px: Option<usize>,
    /// Where the value is unknown. These lie behind the paths.
    gaps: Vec<Band>,
    paths: Vec<SvgPath>,
    bands: Vec<Band>,
    band_label: &'static str,
    marks: Vec<Tick>,
}

impl Chart {
    /// Makes a chart whose scale reaches at least `least_top`. The title should name the unit.
    /// Where the first series has no value, the chart is marked as unknown. None if it has none.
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
            bold_y_ticks: vec![],
            names_width_px: None,
            gaps: series[0]
                .gaps(axis.window)
                .into_iter()
                .map(|gap| Band::over(gap, axis))
                .collect(),
            paths: drawn.map(|series| series.draw(axis, parts * spacing)).collect(),
            bands: vec![],
            band_label: "",
            marks: vec![],
        })
    }

    /// Marks further spans as unknown.
    pub fn with_gaps(mut self, spans: &[Window]) -> Self {
        self.gaps.extend(spans.iter().map(|&span| Band::over(span, &self.axis)));
        self
    }

    /// Hatches `spans`, and explains them in the legend with `label`.
    pub fn with_bands(mut self, label: &'static str, spans: &[Window]) -> Self {
        self.bands = spans.iter().map(|&span| Band::over(span, &self.axis)).collect();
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

    /// Makes a heat map. The mark for unknown shows through where a row has no value.
    pub fn heat_map(title: String, axis: &Axis, rows: &[HeatMapRow]) -> Self {
        let mut paths = SHADES.map(|Shade { class, label }| SvgPath {
            label,
            class,
            is_filled: true,
            data: String::new(),
            edge: None,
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
        let height_px = (rows.len() * NAME_HEIGHT_PX).min(MAX_MAP_HEIGHT_PX);
        let named = named_rows(rows, height_px);
        let names = |is_outlier: bool| {
            let tick = |&y: &usize| Tick {
                percent: 100.0 * (y as f64 + 0.5) / rows.len() as f64,
                label: rows[y].name.clone(),
            };
            named.iter().filter(|&&y| rows[y].is_outlier == is_outlier).map(tick).collect()
        };
        let longest_name = rows.iter().map(|row| row.name.chars().count()).max().unwrap_or(0);
        let has_gaps = rows.iter().any(|row| row.percents.contains(&None));
        Self {
            title,
            height: height_px as u32,
            view_width: rows.first().map_or(1, |row| row.percents.len()) as f64,
            view_height: rows.len() as f64,
            axis: axis.clone(),
            y_ticks: names(false),
            bold_y_ticks: names(true),
            names_width_px: Some((longest_name + 2) * LETTER_WIDTH_PX),
            gaps: if has_gaps { vec![Band::over(axis.window, axis)] } else { vec![] },
            paths: paths.into(),
            bands: vec![],
            band_label: "",
            marks: vec![],
        }
    }
}

/// The positions of the rows whose names fit beside a heat map. Outliers get their room first.
fn named_rows(rows: &[HeatMapRow], height_px: usize) -> Vec<usize> {
    let rows_per_name = (rows.len() * NAME_HEIGHT_PX).div_ceil(height_px.max(1));
    let outliers = (0..rows.len()).filter(|&y| rows[y].is_outlier);
    let mut named: Vec<usize> = Vec::new();
    for y in outliers.chain(0..rows.len()) {
        if named.iter().all(|other| other.abs_diff(y) >= rows_per_name) {
            named.push(y);
        }
    }
    named
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(start_s: i64, end_s: i64) -> Window {
        Window { start_ms: start_s * 1000, end_ms: end_s * 1000 }
    }

    /// A sample every ten seconds, from the first second.
    fn series(values: &[Option<f64>]) -> Series {
        let sample =
            |(at, &value): (i64, _)| Sample { span: seconds(1 + at * 10, 11 + at * 10), value };
        Series::new("", Look::Area, (0..).zip(values).map(sample).collect())
    }

    #[test]
    fn unknown_values_and_an_early_end_are_gaps_but_zero_is_not() {
        let series = series(&[Some(0.0), None, None, Some(5.0)]);
        assert_eq!(series.gaps(seconds(0, 60)), [seconds(11, 31), seconds(41, 60)]);
    }

    #[test]
    fn the_edge_of_an_area_does_not_fall_to_zero_at_a_gap() {
        let axis = Axis::since_start(seconds(1, 21), 5.0);
        let path = series(&[Some(80.0), None]).draw(&axis, 100.0);
        assert_eq!(path.edge.unwrap(), "M0 200V200H500");
    }

    #[test]
    fn every_row_is_named_if_there_is_room_and_an_outlier_always_is() {
        let rows = |count: usize| -> Vec<_> {
            let row = |y| HeatMapRow { name: String::new(), is_outlier: y == 13, percents: vec![] };
            (0..count).map(row).collect()
        };
        assert_eq!(named_rows(&rows(40), 40 * NAME_HEIGHT_PX).len(), 40);
        let named = named_rows(&rows(512), MAX_MAP_HEIGHT_PX);
        assert!(named.contains(&13) && named.len() <= 64, "{named:?}");
    }
}
