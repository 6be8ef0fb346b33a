//! The summary of a job for people to read, in 80 columns.

use std::io::{Result, Write};

use anstyle::{AnsiColor, Style};
use gpuacct_analysis::findings::Severity;
use gpuacct_analysis::findings::efficiency_caveat;
use gpuacct_analysis::run::{GpuDetail, RunDetail, RunSummary};
use gpuacct_analysis::steps::RunStep;
use gpuacct_billing::price::Cost;
use gpuacct_protocol::query::{ArraySummary, Group, TaskFinding};
use gpuacct_record::{JobFacts, StepId};
use gpuacct_units::clock;
use gpuacct_units::period::Zone;
use gpuacct_units::text::{self, or_unknown};
use gpuacct_units::usage::{Usage, percent};
use gpuacct_view::job::array::{self, SpreadRow};
use gpuacct_view::job::wording::{self, status, title};
use gpuacct_view::job::{notes, steps};
use gpuacct_view::throughput::Lookup;

use super::canvas::{Canvas, WIDTH};
use super::chosen_steps::ChosenSteps;
use super::gpu_table::GpuTable;
use super::named::Named;
use super::step_table;
use crate::output::pricing::Pricing;
use crate::output::table::{BOLD, TextTable, score_style};
use crate::output::{self, Unit, findings};

/// Writes the summaries of jobs, one after another.
pub struct TerminalView<'a> {
    canvas: Canvas<'a>,
    gpu_table: GpuTable<'a>,
    zone: &'a Zone,
    pricing: &'a Pricing,
    verbose: bool,
    logged: Option<&'a Lookup>,
    chosen: Option<&'a ChosenSteps>,
}

impl<'a> TerminalView<'a> {
    pub fn new(
        out: &'a mut dyn Write,
        zone: &'a Zone,
        pricing: &'a Pricing,
        verbose: bool,
    ) -> Self {
        Self {
            canvas: Canvas::new(out),
            gpu_table: GpuTable::new(zone, verbose),
            zone,
            pricing,
            verbose,
            logged: None,
            chosen: None,
        }
    }

    /// Adds each run's throughput from TensorBoard.
    pub(super) fn with_throughput(self, logged: Option<&'a Lookup>) -> Self {
        Self { logged, ..self }
    }

    /// Shows only the chosen steps of the runs that have some.
    pub(super) fn with_steps(self, chosen: &'a ChosenSteps) -> Self {
        Self { chosen: Some(chosen), ..self }
    }

    /// Writes all the runs that one id names, and their total if they belong together.
    pub fn job(&mut self, Named { array, runs }: Named) -> anyhow::Result<()> {
        let mut total = Group::default();
        let mut previous: Option<JobFacts> = None;
        let mut is_one_job = true;
        let runs = runs.take_while(|_| !output::reader_has_left());
        let array =
            array.filter(|it| !self.chosen.is_some_and(|chosen| chosen.narrows(&it.first.job)));
        if let Some(array) = array.as_ref().filter(|_| !self.verbose) {
            self.array(array)?;
            return self.throughput_of_tasks(runs);
        }
        for run in runs {
            let run = run?;
            if let Some(ids) = self.chosen.and_then(|chosen| chosen.of(&run)) {
                ids.into_iter().try_for_each(|id| self.step(&run, id))?;
                continue;
            }
            self.run(&run)?;
            let RunSummary { job, usage, cost, .. } = run.summary;
            total.add(usage.unwrap_or_default(), cost);
            is_one_job &= previous.is_none_or(|previous| belong_together(&previous, &job));
            previous = Some(job);
        }
        match (array, total.runs) {
            (Some(array), _) => self.array(&array)?,
            (None, 0 | 1) => {}
            (None, count) if is_one_job => {
                let is_het = previous.is_some_and(|job| job.het.is_some());
                let parts = if is_het { "components" } else { "attempts" };
                self.canvas.heading(&format!("All {count} {parts} together"), "")?;
                self.totals(&total)?;
            }
            (None, count) => self.canvas.heading(
                &format!("These {count} runs share an id, but may be different jobs."),
                "",
            )?,
        }
        Ok(())
    }

    fn throughput_of_tasks(
        &mut self,
        runs: impl Iterator<Item = anyhow::Result<RunDetail>>,
    ) -> anyhow::Result<()> {
        let Some(outcome_of) = self.logged else { return Ok(()) };
        self.canvas.heading("Throughput of each task, from TensorBoard", "")?;
        for run in runs {
            let run = run?;
            self.canvas.line(&format!("{} ", run.summary.id()), &outcome_of(&run).in_brief())?;
        }
        Ok(())
    }

    /// Writes peak memory as a bar if the capacity is known, and otherwise as a number.
    fn memory(&mut self, label: &str, used: u64, capacity: Option<u64>) -> Result<()> {
        let used_text = text::bytes(used as f64);
        match capacity.and_then(|capacity| Some((capacity, percent(used, capacity)?))) {
            Some((capacity, percent)) => self.canvas.bar(
                label,
                percent,
                Style::new(),
                &format!("{used_text} of {}", text::bytes(capacity as f64)),
            ),
            None => self.canvas.line(label, &format!("{used_text} at most")),
        }
    }

    fn run(&mut self, run: &RunDetail) -> Result<()> {
        let summary = &run.summary;
        self.canvas.heading(&title(summary), &status(summary))?;
        let logged = self.logged.iter().flat_map(|outcome_of| outcome_of(run).lines(self.pricing));
        for line in wording::progress(run, self.pricing).into_iter().chain(logged) {
            self.canvas.line(line.label, &line.text)?;
        }
        self.who_and_where(summary)?;
        self.times(summary)?;
        let Some(usage) = &summary.usage else {
            let why = match &summary.job.shares {
                Some(shares) => format!("it held {shares}, whose part of a card is unknown"),
                None => "no node has reported the job's GPUs".into(),
            };
            return self.canvas.line("GPUs", &format!("unknown: {why}"));
        };
        let held = format!("{}, {}", wording::hardware(run), gpu_hours(usage));
        self.canvas.line("GPUs", held.trim_start_matches(", "))?;
        self.efficiency(usage)?;
        if let Some(caveat) = efficiency_caveat(&run.findings) {
            self.canvas.line("", caveat)?;
        }
        if let Some(percent) = run.metrics().sm_activity_percent() {
            self.canvas.bar("SM activity", percent, Style::new(), "")?;
        }
        let memory = |gpu: &GpuDetail| {
            Some((gpu.usage.peak_memory_bytes?, gpu.whole.device.as_ref()?.memory_bytes))
        };
        let of_run = usage.peak_memory_bytes.map(|used| (used, None));
        match run.gpus().filter_map(memory).max().or(of_run) {
            Some((used, capacity)) => self.memory("GPU memory", used, capacity)?,
            None => self.canvas.line("GPU memory", "not measured")?,
        }
        self.host(run)?;
        self.energy_and_coverage(usage, summary.cost)?;
        self.gpu_table.write(run, self.canvas.out)?;
        let all = run.steps();
        step_table::write_steps(
            &steps::rows(&all),
            &steps::notes(&all),
            self.zone,
            self.canvas.out,
        )?;

        self.findings(run)?;
        let notes = notes::of(run);
        for (position, note) in notes.iter().enumerate() {
            let lines = text::wrap(note, WIDTH - 4).join("\n    ");
            writeln!(self.canvas.out, "{}  * {lines}", if position == 0 { "\n" } else { "" })?;
        }
        Ok(())
    }

    /// Writes one step, or nothing if the run lacks it.
    fn step(&mut self, run: &RunDetail, id: StepId) -> Result<()> {
        let parts = run.step(id);
        let Some(step) = RunStep::together(&parts) else { return Ok(()) };
        let name = step.name.as_deref().unwrap_or("");
        let state = if step.is_running { "RUNNING" } else { "" };
        self.canvas.heading(format!("Step {}.{id}  {name}", run.summary.id()).trim_end(), state)?;
        self.canvas
            .line("Part of", &format!("{}, {}", title(&run.summary), status(&run.summary)))?;
        self.canvas.line("Program", step.program.as_deref().unwrap_or(""))?;
        self.canvas.line("Started", &clock::to_the_second(step.span.start_ms, self.zone))?;
        self.canvas.line("Run time", &text::duration(step.elapsed_ms as f64 / 1e3))?;
        self.canvas.line("GPUs", &gpu_hours(&step.usage))?;
        self.efficiency(&step.usage)?;
        match step.usage.peak_memory_bytes {
            Some(used) => self.memory("GPU memory", used, None)?,
            None => self.canvas.line("GPU memory", "not measured")?,
        }
        self.energy(&step.usage)?;
        self.canvas.line("Coverage", &step.usage.coverage_text().unwrap_or_default())?;
        self.canvas.line("Estimate", if step.is_estimate { steps::ESTIMATE_NOTE } else { "" })?;
        self.canvas
            .line("Nodes", if run.steps().may_lack_nodes { steps::NODES_NOTE } else { "" })?;
        match &parts[..] {
            [only] => step_table::write_gpus(only, self.verbose, self.zone, self.canvas.out),
            _ => {
                let rows = Vec::from_iter(parts.into_iter().map(steps::Row::of));
                step_table::write_steps(&rows, &[], self.zone, self.canvas.out)
            }
        }
    }

    fn findings(&mut self, run: &RunDetail) -> Result<()> {
        for finding in &run.findings {
            let style = match finding.severity {
                Severity::Severe => BOLD.fg_color(Some(AnsiColor::Red.into())),
                Severity::Warning => BOLD.fg_color(Some(AnsiColor::Yellow.into())),
                Severity::Note => BOLD,
            };
            let severity = finding.severity.name();
            let extent = findings::extent(finding, self.pricing);
            let extent = extent.map_or(String::new(), |extent| format!(": {extent}"));
            let rest =
                text::fit(&format!("({severity}){extent}"), WIDTH - 3 - finding.id.name().len());
            writeln!(self.canvas.out, "\n  {style}{}{style:#} {rest}", finding.id)?;
            let advice = format!("For {}: {}", finding.actor.name(), finding.advice);
            let when = findings::when(finding, run.summary.span).map(|it| format!("When: {it}."));
            for line in [Some(&finding.message), when.as_ref(), Some(&advice)]
                .into_iter()
                .flatten()
                .flat_map(|words| text::wrap(words, WIDTH - 4))
            {
                writeln!(self.canvas.out, "    {line}")?;
            }
            // These are never wrapped, so that they can be copied.
            let sbatch = finding.sbatch.iter().map(|flags| format!("#SBATCH {flags}"));
            for line in sbatch.chain(finding.url.clone()) {
                writeln!(self.canvas.out, "      {}", text::printable(&line))?;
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
        self.canvas
            .line("User", &join(&[("", job.user.as_ref()), ("account ", job.account.as_ref())]))?;
        self.canvas.line(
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
        self.canvas
            .line("Started", &(clock::to_the_second(run.span.start_ms, self.zone) + &waited))?;
        let elapsed = text::duration(run.elapsed_seconds());
        let limit = remark(run.job.time_limit_s, " of ", " allowed");
        let suspended = remark(run.job.suspended_s.filter(|&s| s > 0), ", and ", " suspended");
        self.canvas.line("Run time", &format!("{elapsed}{limit}{suspended}"))?;
        if run.end_ms().is_none() {
            self.canvas.line("Data up to", &clock::to_the_second(run.span.end_ms, self.zone))?;
        }
        Ok(())
    }

    fn efficiency(&mut self, usage: &Usage) -> Result<()> {
        let Some(percent) = usage.efficiency_percent() else {
            return self.canvas.line("Efficiency", "not measured");
        };
        let idle = or_unknown(usage.idle_gpu_seconds(), |seconds| text::amount(seconds / 3600.0));
        let remark = usage.activity_coverage().bound(format_args!("{idle} GPU-hours idle"));
        self.canvas.bar("Efficiency", percent, score_style(percent), &remark)
    }

    fn host(&mut self, run: &RunDetail) -> Result<()> {
        let host = run.host();
        let job = &run.summary.job;
        if let Some(cpu_ms) = host.cpu_ms {
            let used = text::duration(cpu_ms as f64 / 1e3);
            let cpus = job.cpus.unwrap_or(0);
            match run.cpu_percent() {
                Some(percent) => self.canvas.bar(
                    "CPU",
                    percent,
                    Style::new(),
                    &format!("{used} on {}", text::count(cpus as usize, "CPU")),
                )?,
                None => self.canvas.line("CPU", &used)?,
            }
        }
        if let Some(used) = host.needed_memory_bytes() {
            self.memory("Host memory", used, job.host_memory_bytes)?;
            if host.peak_without_cache_bytes.is_none() {
                self.canvas.line("", "with the page cache")?;
            }
        }
        Ok(())
    }

    fn energy(&mut self, usage: &Usage) -> Result<()> {
        let energy = usage.energy_text().unwrap_or("not measured".into());
        self.canvas.line(
            "Energy",
            &(energy + if usage.energy_estimated_mj > 0 { " (estimate)" } else { "" }),
        )
    }

    fn energy_and_coverage(&mut self, usage: &Usage, cost: Option<Cost>) -> Result<()> {
        self.energy(usage)?;
        self.canvas.line("CO2e", &self.pricing.co2e_text(usage).unwrap_or_default())?;
        if let Some(cost) = cost {
            self.canvas.line("Cost", &self.pricing.money(cost))?;
            self.canvas.line("", &self.pricing.cost_label(usage))?;
        } else if self.pricing.has_rates {
            self.canvas.line("Cost", "unknown: some of its usage has no price")?;
        }
        self.canvas.line("Coverage", &usage.coverage_text().unwrap_or_default())
    }

    fn totals(&mut self, Group { usage: total, cost, .. }: &Group) -> Result<()> {
        self.canvas.line("GPUs", &gpu_hours(total))?;
        self.efficiency(total)?;
        if let Some(used) = total.peak_memory_bytes {
            self.memory("GPU memory", used, None)?;
        }
        self.energy_and_coverage(total, *cost)
    }

    fn array(&mut self, array: &ArraySummary) -> Result<()> {
        let title =
            format!("Array {}  {}", array.id, array.first.job.name.as_deref().unwrap_or(""));
        self.canvas.heading(&title, &text::count(array.tasks, "task"))?;
        let mut anywhere = array.first.clone();
        anywhere.job.node_list = None;
        self.who_and_where(&anywhere)?;
        let states: Vec<_> =
            array.states.iter().map(|(state, count)| format!("{count} {state}")).collect();
        self.canvas.line("Tasks", &states.join(", "))?;
        self.totals(&array.total)?;
        self.canvas.line("Totals", &array::left_out(array).unwrap_or_default())?;
        for credit in &array.credits {
            self.canvas.line("Credit", &gpuacct_view::credits::describe(credit))?;
        }
        let counted = |found: &TaskFinding| {
            let tasks = found.first_runs.iter().take(3).map(|(task, _)| task.to_string());
            let tasks = text::first_of(&Vec::from_iter(tasks), found.runs);
            format!("{} in {} ({tasks})", found.id, found.runs)
        };
        let mut findings = Vec::from_iter(array.findings.iter().map(counted));
        if !array.has_every_finding && array.total.usage.measured_ms > 0 {
            findings.push("memory-risk and oversized are not counted; -v shows all".into());
        }
        if array.total.usage.activity_coverage().is_nothing() {
            findings.push("waste is unknown, since no activity was measured".into());
        }
        self.canvas.line("Findings", &findings.join(", "))?;
        let mut spread = TextTable::new(4, None);
        spread.header(["Per task", "Min", "Median", "Max"]);
        for SpreadRow { title, min, median, max, .. } in array::spreads(array) {
            spread.row(&[title.into(), min, median, max], Style::new(), self.zone);
        }
        let mut worst = TextTable::new(5, None);
        worst.header(["Worst tasks", "State", "Efficiency", "Peak memory", "Run time"]);
        for task in &array.worst {
            let cells = [
                task.id.to_string().into(),
                task.state.as_deref().into(),
                Unit::Score.of(task.efficiency_percent),
                Unit::Bytes.of_integer(task.peak_memory_bytes),
                Unit::Seconds.of(task.elapsed_seconds),
            ];
            worst.row(&cells, Style::new(), self.zone);
        }
        for table in [spread, worst] {
            writeln!(self.canvas.out)?;
            table.write(self.canvas.out, "  ")?;
        }
        if !array.advice.changes.is_empty() {
            writeln!(self.canvas.out)?;
            crate::commands::advise::write_advice(&array.advice, &mut self.canvas)?;
        }
        Ok(())
    }
}

/// Whether two runs are attempts of one job, or components of one heterogeneous job.
fn belong_together(one: &JobFacts, other: &JobFacts) -> bool {
    let is_requeue = one.job_id == other.job_id && one.restart_count != other.restart_count;
    one.cluster == other.cluster && (is_requeue || one.het.and(other.het).is_some())
}

fn gpu_hours(usage: &Usage) -> String {
    text::gpu_hours(usage.allocated_ms)
}
