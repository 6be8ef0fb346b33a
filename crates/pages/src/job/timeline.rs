//! A run's one large timeline: its GPUs together, under its steps and its findings' stretches.

use askama::Template;
use gpuacct_analysis::findings::Finding;
use gpuacct_analysis::run::RunDetail;
use gpuacct_analysis::steps::RunStep;
use gpuacct_analysis::timeline::joined;
use gpuacct_units::period::Window;
use gpuacct_units::text;
use gpuacct_view::job::together::{self, Moment};

use super::anchors::Anchors;
use super::charts;
use crate::html::axis::Axis;
use crate::html::chart::{Band, Chart, Look, Sample, Series};
use crate::html::words;

const HEIGHT: u32 = 170;
/// Steps that overlap get further rows. Those that find no room are only in the table.
const MAX_STEP_ROWS: usize = 3;
/// GPUs that are closer than this, in percentage points, are alike.
const MIN_SPREAD: f64 = 2.0;
/// About how much of a phone's plot the name of a finding takes, in percent.
const LABEL_WIDTH: f64 = 55.0;

#[derive(Template)]
#[template(path = "timeline.html")]
pub struct Timeline {
    id: String,
    chart: Chart,
    findings: Vec<FindingLane>,
    step_rows: Vec<Vec<StepBar>>,
    /// A line for each moment: its left and right edge in percent, and its values in words.
    readings: String,
}

struct FindingLane {
    anchor: String,
    severity: &'static str,
    label: &'static str,
    /// Where the label stands, as CSS.
    label_position: String,
    bands: Vec<Band>,
}

struct StepBar {
    anchor: String,
    label: String,
    title: String,
    band: Band,
    /// A script ran this program now and then.
    is_on_and_off: bool,
}

impl Timeline {
    /// None if no GPU's activity is known at any time.
    pub fn of(run: &RunDetail, steps: &[RunStep], anchors: &Anchors) -> Option<Self> {
        let axis = Axis::since_start(run.summary.span, 10.0);
        let moments = together::moments(run);
        let line = |moment: &Moment| {
            let [left, right] =
                [moment.span.start_ms, moment.span.end_ms].map(|ms| axis.percent(ms));
            format!("{left:.2}\t{right:.2}\t{}", reading(moment, run, steps))
        };
        Some(Self {
            id: anchors.of("timeline"),
            chart: chart(run, &moments, &axis)?,
            findings: finding_lanes(run, &axis, anchors),
            step_rows: step_rows(steps, &axis, anchors),
            readings: Vec::from_iter(moments.iter().map(line)).join("\n"),
        })
    }

    pub fn draws(&self, anchor: &str) -> bool {
        self.step_rows.iter().flatten().any(|bar| bar.anchor == anchor)
    }
}

/// The least busy GPU and the highest percentage, unless the GPUs are alike.
fn spread(moment: &Moment) -> Option<(f64, String, f64)> {
    let ((least, gpu), most) = moment.least_busy.zip(moment.most_busy_percent)?;
    (most - least >= MIN_SPREAD).then(|| (least, gpu.place(), most))
}

fn chart(run: &RunDetail, moments: &[Moment], axis: &Axis) -> Option<Chart> {
    let samples = |value: fn(&Moment) -> Option<f64>| {
        moments.iter().map(|it| Sample { span: it.span, value: value(it) }).collect()
    };
    let gpus = run.gpus().count();
    let busy = if gpus > 1 { "busy, on average" } else { "busy" };
    let mut series = vec![Series::new(busy, Look::Area, samples(|it| it.busy_percent))];
    if moments.iter().any(|it| spread(it).is_some()) {
        series.push(Series::between(
            "least to most busy GPU",
            samples(|it| Some(it.least_busy?.0)),
            samples(|it| it.most_busy_percent),
        ));
    }
    series.push(Series::new("SM activity", Look::Line, samples(|it| it.sm_percent)));
    series.push(Series::new("memory in use", Look::Limit, samples(|it| it.memory_percent)));
    let title = if gpus > 1 { format!("All {gpus} GPUs, %") } else { "The GPU, %".into() };
    let partly_known = moments.iter().filter(|it| (1..gpus).contains(&it.known_gpus));
    let chart = Chart::new(&title, HEIGHT, axis, &series, 100.0)?;
    let chart = chart.with_gaps(&joined(partly_known.map(|it| it.span)));
    Some(chart.with_marks(&charts::xid_marks(run.gpus())))
}

fn finding_lanes(run: &RunDetail, axis: &Axis, anchors: &Anchors) -> Vec<FindingLane> {
    let lane = |finding: &Finding| {
        let left = axis.percent(finding.stretches.first()?.start_ms);
        let right = axis.percent(finding.stretches.last()?.end_ms);
        Some(FindingLane {
            anchor: anchors.of(finding.id.name()),
            severity: finding.severity.name(),
            label: words::title(finding),
            label_position: match left + LABEL_WIDTH > 100.0 && right > LABEL_WIDTH {
                true => format!("right: {:.2}%", 100.0 - right),
                false => format!("left: {left:.2}%"),
            },
            bands: finding.stretches.iter().map(|&span| Band::over(span, axis)).collect(),
        })
    };
    run.findings.iter().filter_map(lane).collect()
}

/// The time between a script's programs is the gaps between their bars.
fn is_drawn(step: &RunStep) -> bool {
    !step.id.is_by_program() || step.program.is_some()
}

fn step_rows(steps: &[RunStep], axis: &Axis, anchors: &Anchors) -> Vec<Vec<StepBar>> {
    // Nodes start and end a step a moment apart.
    let slack_ms = axis.window.length_ms() as i64 / 100;
    let mut rows: Vec<(i64, Vec<StepBar>)> = Vec::new();
    for (position, step) in steps.iter().enumerate().filter(|(_, step)| is_drawn(step)) {
        let efficiency = text::or_unknown(step.efficiency_percent(), text::percent);
        let title = text::printable(&step.title()).into_owned();
        let name = text::printable(step.name.as_deref().or(step.program.as_deref()).unwrap_or(""));
        let label = match (step.id.is_by_program(), step.stretch()) {
            (false, _) => format!("{} {name}", step.id),
            (true, Some(_)) => name.into(),
            (true, None) => format!("{name}, now and then"),
        };
        let bar = StepBar {
            anchor: anchors.step(position),
            label: format!("{label} · {efficiency}"),
            title: format!("{title}: {efficiency} busy"),
            band: Band::over(step.span, axis),
            is_on_and_off: step.stretch().is_none(),
        };
        let free = rows.iter().position(|(end_ms, _)| *end_ms <= step.span.start_ms + slack_ms);
        match free {
            Some(at) => {
                rows[at].0 = rows[at].0.max(step.span.end_ms);
                rows[at].1.push(bar);
            }
            None if rows.len() < MAX_STEP_ROWS => rows.push((step.span.end_ms, vec![bar])),
            None => {}
        }
    }
    rows.into_iter().map(|(_, bars)| bars).collect()
}

/// What a reader is told who points at a moment.
fn reading(moment: &Moment, run: &RunDetail, steps: &[RunStep]) -> String {
    let Window { start_ms, end_ms } = moment.span;
    let since_start =
        |ms: i64| text::duration((ms - run.summary.span.start_ms).max(0) as f64 / 1e3);
    let is_now = |span: &Window| (span.start_ms..span.end_ms).contains(&start_ms.midpoint(end_ms));
    let gpus = run.gpus().count();
    let if_several = |words| if gpus > 1 { words } else { "" };
    let mut busy = moment.busy_percent.map_or("not measured".into(), |it| format!("{it:.0}% busy"));
    if let Some((least, place, most)) = spread(moment) {
        busy += &format!(", from {least:.0}% on {place} to {most:.0}%");
    }
    let figures = [
        Some(busy),
        (1..gpus)
            .contains(&moment.known_gpus)
            .then(|| format!("{} of {gpus} GPUs measured", moment.known_gpus)),
        moment.sm_percent.map(|it| format!("SM activity {it:.0}%")),
        moment.memory_percent.map(|it| format!("memory {}{it:.0}%", if_several("up to "))),
        moment.power_watts.map(|it| format!("{it:.0} W{}", if_several(" each"))),
        moment.temperature_celsius.map(|it| format!("{}{it:.0} °C", if_several("up to "))),
    ];
    let in_steps =
        steps.iter().filter(|it| is_drawn(it) && it.stretch().as_ref().is_some_and(is_now));
    let findings = run.findings.iter().filter(|it| it.stretches.iter().any(is_now));
    let parts = [format!("{} to {}", since_start(start_ms), since_start(end_ms))]
        .into_iter()
        .chain(in_steps.take(MAX_STEP_ROWS).map(RunStep::title))
        .chain(figures.into_iter().flatten())
        .chain(findings.map(|it| words::title(it).into()));
    text::printable(&Vec::from_iter(parts).join(" · ")).into()
}
