//! The summary of a job for people to read, in 80 columns.

use std::io::{Result, Write};

use anstyle::{AnsiColor, Style};
use gpuacct_analysis::findings::{Finding, Severity};
use gpuacct_analysis::progress;
use gpuacct_analysis::run::{GpuDetail, RunDetail, RunSummary};
use gpuacct_billing::price::Cost;
use gpuacct_store::query::Group;
use gpuacct_units::text::{self, or_unknown};
use gpuacct_units::usage::{Usage, percent};

use super::array::Array;
use super::wording::{status, title};
use super::{fields, notes, over_time};
use crate::output::table::{BOLD, Table, score_style};
use crate::output::{Cell, Field, Unit, clock_time};
use crate::source::Source;

const WIDTH: usize = 80;
const LABEL_WIDTH: usize = 14;
const MAX_LISTED_GPUS: usize = 32;
const BAR_WIDTH: usize = 25;

pub struct Page<'a> {
    out: &'a mut dyn Write,
    source: &'a Source,
    verbose: bool,
    gpu_fields: Vec<Field<GpuDetail>>,
    is_blank: bool,
}

impl<'a> Page<'a> {
    pub fn new(out: &'a mut dyn Write, source: &'a Source, verbose: bool) -> Self {
        Self { out, source, verbose, gpu_fields: fields::gpu(), is_blank: true }
    }

    /// All the runs that one id names.
    pub fn job(&mut self, runs: &[RunDetail]) -> Result<()> {
        let array = Array::of(runs);
        if array.is_none() || self.verbose {
            runs.iter().try_for_each(|run| self.run(run))?;
        }
        let total = crate::output::common_fields::total_of(runs.iter().map(|run| &run.summary));
        let jobs: Vec<_> = runs.iter().map(|run| &run.summary.job).collect();
        let is_one_job = jobs.windows(2).all(|pair| {
            let is_requeue =
                pair[0].job_id == pair[1].job_id && pair[0].restart_count != pair[1].restart_count;
            pair[0].cluster == pair[1].cluster
                && (is_requeue || pair[0].het.and(pair[1].het).is_some())
        });
        match (array, runs.len()) {
            (Some(array), _) => self.array(&array, &total),
            (None, 0 | 1) => Ok(()),
            (None, count) if is_one_job => {
                let parts = if jobs[0].het.is_some() { "components" } else { "attempts" };
                self.heading(&format!("All {count} {parts} together"), "")?;
                self.totals(&total)
            }
            (None, count) => self.heading(
                &format!("These {count} runs share an id, but may be different jobs."),
                "",
            ),
        }
    }

    fn heading(&mut self, title: &str, status: &str) -> Result<()> {
        if !std::mem::take(&mut self.is_blank) {
            writeln!(self.out)?;
        }
        let status = text::fit(status, WIDTH / 2);
        let title = text::fit(title, WIDTH - text::width(&status) - 2);
        let gap =
            if status.is_empty() { 0 } else { WIDTH - text::width(&title) - text::width(&status) };
        writeln!(self.out, "{BOLD}{title}{:gap$}{status}{BOLD:#}", "")
    }

    fn line(&mut self, mut label: &str, words: &str) -> Result<()> {
        for line in text::wrap(words, WIDTH - 2 - LABEL_WIDTH) {
            writeln!(self.out, "  {:LABEL_WIDTH$}{line}", std::mem::take(&mut label))?;
        }
        Ok(())
    }

    fn bar(&mut self, label: &str, percent: f64, style: Style, remark: &str) -> Result<()> {
        let filled = "#".repeat((percent.min(100.0) / 100.0 * BAR_WIDTH as f64).round() as usize);
        let figure = text::percent(percent);
        let line = format!(
            "  {label:LABEL_WIDTH$}[{style}{filled:.<BAR_WIDTH$}{style:#}] {figure:>6}  {remark}"
        );
        writeln!(self.out, "{}", line.trim_end())
    }

    /// A bar if the capacity is known, and else the figure alone.
    fn memory(&mut self, label: &str, used: u64, capacity: Option<u64>) -> Result<()> {
        let used_text = text::bytes(used as f64);
        match capacity.and_then(|capacity| Some((capacity, percent(used, capacity)?))) {
            Some((capacity, percent)) => self.bar(
                label,
                percent,
                Style::new(),
                &format!("{used_text} of {}", text::bytes(capacity as f64)),
            ),
            None => self.line(label, &format!("{used_text} at most")),
        }
    }

    fn run(&mut self, run: &RunDetail) -> Result<()> {
        let summary = &run.summary;
        self.heading(&title(summary), &status(summary))?;
        self.progress(run)?;
        self.who_and_where(summary)?;
        self.times(summary)?;
        let Some(usage) = &summary.usage else {
            return self.line("GPUs", "unknown: no node has said which it held");
        };
        self.line("GPUs", &format!("{}{}", hardware(run), gpu_hours(usage)))?;
        self.efficiency(usage)?;
        if let Some(percent) = run.metrics().sm_activity_percent() {
            self.bar("SM activity", percent, Style::new(), "")?;
        }
        let memory = |gpu: &GpuDetail| {
            Some((gpu.usage.peak_memory_bytes?, gpu.whole.device.as_ref()?.memory_bytes))
        };
        match run.gpus().filter_map(memory).max() {
            Some((used, capacity)) => self.memory("GPU memory", used, capacity)?,
            None if let Some(used) = usage.peak_memory_bytes => {
                self.memory("GPU memory", used, None)?
            }
            None => self.line("GPU memory", "not measured")?,
        }
        self.host(run)?;
        self.energy_and_coverage(usage, summary.cost)?;
        self.gpus(run)?;

        self.findings(&run.findings)?;
        let notes = notes::of(run);
        for (position, note) in notes.iter().enumerate() {
            let lines = text::wrap(note, WIDTH - 4).join("\n    ");
            writeln!(self.out, "{}  * {lines}", if position == 0 { "\n" } else { "" })?;
        }
        Ok(())
    }

    fn progress(&mut self, run: &RunDetail) -> Result<()> {
        for output in progress::outputs(run) {
            for (label, words) in super::wording::work_done(&output, self.source) {
                self.line(label, &words)?;
            }
        }
        Ok(())
    }

    fn findings(&mut self, findings: &[Finding]) -> Result<()> {
        for finding in findings {
            let style = match finding.severity {
                Severity::Severe => BOLD.fg_color(Some(AnsiColor::Red.into())),
                Severity::Warning => BOLD.fg_color(Some(AnsiColor::Yellow.into())),
                Severity::Note => BOLD,
            };
            let (severity, stake) =
                (finding.severity.name(), crate::output::findings::stake(finding, self.source));
            let stake = stake.map_or(String::new(), |stake| format!(": {stake}"));
            let rest =
                text::fit(&format!("({severity}){stake}"), WIDTH - 3 - finding.id.name().len());
            writeln!(self.out, "\n  {style}{}{style:#} {rest}", finding.id)?;
            let advice = format!("For {}: {}", finding.actor.name(), finding.advice);
            for line in [&finding.message, &advice]
                .into_iter()
                .flat_map(|words| text::wrap(words, WIDTH - 4))
            {
                writeln!(self.out, "    {line}")?;
            }
            // Whole, however long, so that they can be copied.
            let sbatch = finding.sbatch.iter().map(|flags| format!("#SBATCH {flags}"));
            for line in sbatch.chain(finding.url.clone()) {
                writeln!(self.out, "      {}", text::printable(&line))?;
            }
        }
        Ok(())
    }

    fn who_and_where(&mut self, RunSummary { job, .. }: &RunSummary) -> Result<()> {
        let join = |parts: &[(&str, Option<&String>)]| {
            let known =
                parts.iter().filter_map(|(noun, value)| Some(format!("{noun}{}", (*value)?)));
            known.collect::<Vec<_>>().join(", ")
        };
        self.line("User", &join(&[("", job.user.as_ref()), ("account ", job.account.as_ref())]))?;
        self.line(
            "Where",
            &join(&[
                ("", job.node_list.as_ref()),
                ("cluster ", Some(&job.cluster).filter(|_| job.job_id != 0)),
                ("partition ", job.partition.as_ref()),
                ("QOS ", job.qos.as_ref()),
            ]),
        )
    }

    fn times(&mut self, run: &RunSummary) -> Result<()> {
        let remark = |seconds: Option<u64>, before: &str, after: &str| {
            seconds
                .map_or(String::new(), |s| format!("{before}{}{after}", text::duration(s as f64)))
        };
        let waited = remark(run.queue_wait_seconds(), ", after ", " in the queue");
        self.line("Started", &(clock_time(run.span.start_ms, self.source.zone()) + &waited))?;
        let elapsed = text::duration(run.elapsed_seconds());
        let limit = remark(run.job.time_limit_s, " of ", " allowed");
        let suspended = remark(run.job.suspended_s.filter(|&s| s > 0), ", and ", " suspended");
        self.line("Run time", &format!("{elapsed}{limit}{suspended}"))?;
        if run.end_ms().is_none() {
            self.line("Data up to", &clock_time(run.span.end_ms, self.source.zone()))?;
        }
        Ok(())
    }

    fn efficiency(&mut self, usage: &Usage) -> Result<()> {
        let Some(percent) = usage.efficiency_percent() else {
            return self.line("Efficiency", "not measured");
        };
        let idle = or_unknown(usage.idle_gpu_seconds(), |seconds| text::amount(seconds / 3600.0));
        self.bar("Efficiency", percent, score_style(percent), &format!("{idle} GPU-hours idle"))
    }

    fn host(&mut self, run: &RunDetail) -> Result<()> {
        let (host, job) = (run.host(), &run.summary.job);
        if let Some(cpu_ms) = host.cpu_ms {
            let used = text::duration(cpu_ms as f64 / 1e3);
            let cpus = job.cpus.unwrap_or(0);
            match run.cpu_percent() {
                Some(percent) => self.bar(
                    "CPU",
                    percent,
                    Style::new(),
                    &format!("{used} on {}", text::count(cpus as usize, "CPU")),
                )?,
                None => self.line("CPU", &used)?,
            }
        }
        host.peak_memory_bytes
            .map_or(Ok(()), |used| self.memory("Host memory", used, job.host_memory_bytes))
    }

    fn energy_and_coverage(&mut self, usage: &Usage, cost: Option<Cost>) -> Result<()> {
        let energy = usage.energy_joules().map_or("not measured".into(), text::energy);
        self.line(
            "Energy",
            &(energy + if usage.energy_estimated_mj > 0 { " (estimate)" } else { "" }),
        )?;
        let billing = &self.source.site.billing;
        if let Some((joules, per_joule)) = usage.energy_joules().zip(billing.gco2e_per_joule()) {
            self.line("CO2e", &format!("{} kg", text::amount(joules * per_joule / 1e3)))?;
        }
        if let Some(cost) = cost {
            self.line("Cost", &self.source.money(cost))?;
        }
        match usage.coverage_percent().filter(|&percent| percent < text::FULL_COVERAGE_PERCENT) {
            Some(percent) => self.line(
                "Coverage",
                &format!("{} of the GPU time was measured", text::percent(percent)),
            ),
            None => Ok(()),
        }
    }

    fn totals(&mut self, Group { usage: total, cost, .. }: &Group) -> Result<()> {
        self.line("GPUs", &gpu_hours(total))?;
        self.efficiency(total)?;
        total.peak_memory_bytes.map_or(Ok(()), |used| self.memory("GPU memory", used, None))?;
        self.energy_and_coverage(total, *cost)
    }

    fn gpus(&mut self, run: &RunDetail) -> Result<()> {
        const COLUMNS: [(&str, &str); 8] = [
            ("node", "Node"),
            ("number", "GPU"),
            ("gpu_util_percent", "Busy"),
            ("sm_activity_percent", "SM"),
            ("peak_memory_bytes", "Memory"),
            ("energy_joules", "Energy"),
            ("peak_power_watts", "Peak W"),
            ("peak_temperature_celsius", "Peak C"),
        ];
        let zone = self.source.zone();
        let field = |name| self.gpu_fields.iter().find(|field| field.name == name);
        let is_known =
            |field: &&Field<GpuDetail>| run.gpus().any(|gpu| field.of(gpu) != Cell::Unknown);
        let columns: Vec<_> = COLUMNS
            .iter()
            .filter_map(|&(name, title)| Some((field(name).filter(is_known)?, title)))
            .collect();
        if columns.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(columns.len(), Some(14));
        table.header(columns.iter().map(|(_, title)| *title));
        let listed =
            over_time::outliers(run, if self.verbose { usize::MAX } else { MAX_LISTED_GPUS });
        for gpu in &listed {
            table.row(
                &columns.iter().map(|(field, _)| field.of(gpu)).collect::<Vec<_>>(),
                Style::new(),
                zone,
            );
        }
        if listed.iter().any(|gpu| gpu.whole.timeline.is_some()) {
            let width = (WIDTH - 2).saturating_sub(table.width()).clamp(4, 30);
            let title = if width < 14 { "Busy" } else { "Busy over time" };
            table.add_column(title, listed.iter().map(|gpu| over_time::sparkline(run, gpu, width)));
        }
        writeln!(self.out)?;
        table.write(self.out, "  ")?;
        let all = run.gpus().count();
        if listed.len() < all {
            writeln!(
                self.out,
                "  Of {all} GPUs, these stand out most; the last is typical. -v lists all."
            )?;
        }

        for gpu in run.gpus().filter(|_| self.verbose) {
            writeln!(self.out)?;
            for field in self.gpu_fields.iter().filter(|field| field.is_usual && !field.is_nested) {
                writeln!(
                    self.out,
                    "  {:28}{}",
                    field.title,
                    text::fit(&field.of(gpu).for_people(zone), WIDTH - 30)
                )?;
            }
        }
        Ok(())
    }

    fn array(&mut self, array: &Array, total: &Group) -> Result<()> {
        let (first, zone) = (array.tasks[0].run, self.source.zone());
        let title = format!("Array {}  {}", array.id, first.job.name.as_deref().unwrap_or(""));
        self.heading(&title, &text::count(array.tasks.len(), "task"))?;
        let mut anywhere = first.clone();
        anywhere.job.node_list = None;
        self.who_and_where(&anywhere)?;
        let states: Vec<_> =
            array.states().iter().map(|(state, count)| format!("{count} {state}")).collect();
        self.line("Tasks", &states.join(", "))?;
        self.totals(total)?;
        let findings: Vec<_> =
            array.findings.iter().map(|(id, count)| format!("{id} in {count}")).collect();
        self.line("Findings", &findings.join(", "))?;
        let mut spread = Table::new(4, None);
        spread.header(["Per task", "Least", "Median", "Most"]);
        for (title, _, cells) in array.spreads() {
            spread.row(&[&[title.into()], &cells[..]].concat(), Style::new(), zone);
        }
        let mut worst = Table::new(5, None);
        worst.header(["Worst tasks", "State", "Efficiency", "Peak memory", "Run time"]);
        for task in array.worst() {
            let cells = [
                task.run.id().to_string().into(),
                task.run.state().into(),
                Unit::Score.of(task.usage.efficiency_percent()),
                Unit::Bytes.of_whole(task.usage.peak_memory_bytes),
                Unit::Seconds.of(task.run.elapsed_seconds()),
            ];
            worst.row(&cells, Style::new(), zone);
        }
        [spread, worst]
            .iter()
            .try_for_each(|table| writeln!(self.out).and_then(|()| table.write(self.out, "  ")))
    }
}

fn gpu_hours(usage: &Usage) -> String {
    text::gpu_hours(usage.allocated_ms)
}

/// Such as `2 x NVIDIA A100-SXM4-80GB, `.
fn hardware(run: &RunDetail) -> String {
    let mut amounts = std::collections::BTreeMap::<_, f64>::new();
    for GpuDetail { whole: gpu, .. } in run.gpus() {
        let model =
            gpu.device.as_ref().and_then(|device| device.model.as_ref()).or(gpu.gpu_type.as_ref());
        *amounts.entry(model.map_or("unknown model", String::as_str)).or_default() +=
            gpu.share.as_f64();
    }
    amounts
        .iter()
        .map(|(model, amount)| format!("{} x {model}, ", (amount * 1e3).round() / 1e3))
        .collect()
}
