//! What the values of one row mean. Text and JSON both end here.

use gpuacct_record::{FactsSource, GpuCount, JobFacts, Provenance};
use gpuacct_units::period::Zone;
use gpuacct_units::text;

use super::entry::Entry;
use super::times::{Time, duration_s, is_unset, whole_number, without_fraction};
use super::{jobstats, limits};
use crate::job_id::JobId;
use crate::tres;

/// How AllocGRES names `gpu` where Slurm stored the plugin's number in place of its name.
const GPU_PLUGIN_ID: &str = "7696487:";

/// The columns that are used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    JobId,
    JobIdRaw,
    Cluster,
    Name,
    User,
    Uid,
    Account,
    Partition,
    Qos,
    Wckey,
    State,
    ExitCode,
    Submit,
    Eligible,
    Start,
    End,
    Elapsed,
    ElapsedRaw,
    Suspended,
    Timelimit,
    TimelimitRaw,
    Restarts,
    NodeList,
    AllocTres,
    AllocGres,
    AdminComment,
}

/// By [`Field`]; empty where the file has no such column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Row<'a>([&'a str; Field::AdminComment as usize + 1]);

/// Without its step, and none for the range of an array that is still pending.
fn job_id(text: &str) -> Option<Option<JobId>> {
    let (job, step) = text.split_once('.').unwrap_or((text, ""));
    // A spreadsheet writes a long id as 1.23E+07, which is no step of job 1.
    if step.starts_with(|c: char| c.is_ascii_digit()) && step.contains(['e', 'E']) {
        return None;
    }
    let pending = job.split_once("_[").filter(|(leader, _)| leader.parse::<u32>().is_ok());
    if pending.is_some() { Some(None) } else { JobId::exact(job).map(Some) }
}

fn state(text: &str) -> Option<&str> {
    let word = text.split(" by ").next()?.trim_end_matches('+');
    (word.len() > 3 && word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_'))
        .then_some(word)
}

fn is_counted_if_gpu(gres: &str) -> bool {
    let is_gpu = gres.starts_with("gpu:") || gres.starts_with(GPU_PLUGIN_ID);
    !is_gpu || gres.rsplit(':').next().is_some_and(|count| count.parse::<u32>().is_ok())
}

impl Field {
    /// What the value should have been, if it is not. Only the fields that a bill rests on are
    /// checked; a bad value elsewhere costs only itself.
    pub fn fault(self, value: &str) -> Option<&'static str> {
        let (is_sound, expected) = match self {
            Self::JobId | Self::JobIdRaw => (job_id(value).is_some(), "a job id"),
            Self::Start | Self::End => (
                Time::parse(value).is_some(),
                "a time like 2026-03-01T09:30:00, or Unix seconds; run sacct with SLURM_TIME_FORMAT=%s",
            ),
            Self::State => (state(value).is_some(), "a job state"),
            Self::Elapsed => (value == "INVALID" || duration_s(value).is_some(), "a duration"),
            Self::ElapsedRaw => (whole_number(value).is_some(), "a number of seconds"),
            Self::AllocTres => (tres::is_list(value), "a list like cpu=4,gres/gpu=1"),
            Self::AllocGres => (value.split(',').all(is_counted_if_gpu), "a list like gpu:2"),
            // Directories such as Active Directory allow spaces.
            Self::User => (!value.contains(|c: char| c.is_whitespace() && c != ' '), "a name"),
            Self::Cluster | Self::Partition => (!value.contains(char::is_whitespace), "a name"),
            _ => (true, ""),
        };
        (!is_sound).then_some(expected)
    }
}

impl<'a> Row<'a> {
    pub fn get(&self, field: Field) -> &'a str {
        self.0[field as usize]
    }

    pub fn set(&mut self, field: Field, value: &'a str) {
        self.0[field as usize] = value;
    }

    pub fn text_bytes(&self) -> usize {
        self.0.iter().map(|value| value.len()).sum()
    }

    /// Whether its id has a dot. JobIDRaw decides only if there is no JobID, since pandas turns it
    /// into a float more often.
    pub fn is_step(&self) -> bool {
        match self.get(Field::JobId) {
            "" => self.get(Field::JobIdRaw).contains('.'),
            typed => typed.contains('.'),
        }
    }

    pub fn drop_fractions_of_ids(&mut self) {
        for field in [Field::JobId, Field::JobIdRaw] {
            self.set(field, without_fraction(self.get(field)));
        }
    }

    /// Up to Slurm 20.02, AllocGRES had the GPUs even where AllocTRES did not count them.
    fn gpus(&self) -> Vec<GpuCount> {
        let gpus = tres::counts(self.get(Field::AllocTres), "gpu");
        match self.get(Field::AllocGres) {
            list if gpus.is_empty() && !list.is_empty() => {
                tres::counts(&list.replace(GPU_PLUGIN_ID, "gpu:"), "gpu")
            }
            _ => gpus,
        }
    }

    fn elapsed_s(&self) -> Option<i64> {
        let raw_s = whole_number(self.get(Field::ElapsedRaw)).map(u64::from);
        raw_s.or_else(|| duration_s(self.get(Field::Elapsed))).map(|seconds| seconds as i64)
    }

    fn text(&self, field: Field) -> Option<String> {
        Some(self.get(field)).filter(|text| !is_unset(text)).map(Into::into)
    }

    fn times(&self, field: Field, zone: &Zone) -> Vec<i64> {
        Time::parse(self.get(field)).map_or(vec![], |time| time.candidates(zone))
    }

    /// How many values are unlike what sacct prints for a job. The true reading of a row has the
    /// fewest, so forged text can at most make it ambiguous.
    pub fn oddities(&self) -> usize {
        let is_odd_limit = |text: &str| {
            !text.is_empty()
                && text.parse::<u32>().is_err()
                && !text.starts_with(char::is_uppercase)
        };
        usize::from(duration_s(self.get(Field::Suspended)).is_none())
            + usize::from(self.get(Field::User).contains(' '))
            + usize::from(self.get(Field::Uid).parse::<u32>().is_err())
            + usize::from(is_odd_limit(self.get(Field::TimelimitRaw)))
    }

    /// `has_end_column` tells a run that has no end yet from one whose end was not asked for.
    pub fn entry(&self, zone: &Zone, has_end_column: bool) -> Entry {
        if self.is_step() {
            return Entry::Step;
        }
        let ids = [Field::JobId, Field::JobIdRaw].map(|field| self.get(field));
        let [typed, raw] = ids.map(|id| job_id(id).flatten());
        let (state, starts_s) = (state(self.get(Field::State)), self.times(Field::Start, zone));
        let is_waiting = state == Some("PENDING")
            || ids[0].contains('[')
            || self.get(Field::NodeList) == "None assigned";
        let Some(id) = typed.or(raw).filter(|_| !is_waiting && !starts_s.is_empty()) else {
            return Entry::NeverStarted;
        };
        let (array, het, own_id) = match id {
            JobId::Plain(id) => (None, None, id),
            JobId::ArrayTask(task) => (Some(task), None, task.stand_in_id()),
            JobId::HetComponent(part) => {
                (None, Some(part), part.leader_id.wrapping_add(part.index))
            }
        };
        let allocated = self.get(Field::AllocTres);
        let is_live = matches!(state, Some("RUNNING" | "SUSPENDED" | "COMPLETING"));
        let first_time =
            |field| self.times(field, zone).first().copied().filter(|&time_s| time_s > 0);
        let mut facts = JobFacts {
            cluster: self.text(Field::Cluster).unwrap_or_default(),
            job_id: if let Some(JobId::Plain(raw)) = raw { raw } else { own_id },
            source: FactsSource::Sacct,
            restart_count: whole_number(self.get(Field::Restarts)),
            name: Some(self.get(Field::Name)).filter(|name| !name.is_empty()).map(Into::into),
            uid: whole_number(self.get(Field::Uid)),
            user: self.text(Field::User),
            account: self.text(Field::Account),
            partition: self.text(Field::Partition),
            qos: self.text(Field::Qos),
            wckey: Some(self.get(Field::Wckey).trim_start_matches('*'))
                .filter(|key| !key.is_empty())
                .map(Into::into),
            array,
            het,
            submit_s: first_time(Field::Submit),
            eligible_s: first_time(Field::Eligible),
            time_limit_s: whole_number(self.get(Field::TimelimitRaw))
                .map(|minutes| 60 * u64::from(minutes))
                .or_else(|| duration_s(self.get(Field::Timelimit)))
                .filter(|&limit_s| limit_s < u32::MAX.into()),
            state: state.filter(|_| !is_live).map(Into::into),
            exit_code: self.get(Field::ExitCode).parse().ok().filter(|_| !is_live),
            node_list: self.text(Field::NodeList),
            cpus: tres::value(allocated, "cpu").and_then(|cpus| cpus.parse().ok()),
            billing: tres::value(allocated, "billing").and_then(|units| units.parse().ok()),
            other_tres: tres::others(allocated),
            host_memory_bytes: tres::value(allocated, "mem").and_then(tres::memory_bytes),
            gpus: self.gpus(),
            provenance: Provenance {
                has_exact_times: matches!(
                    Time::parse(self.get(Field::Start)),
                    Some(Time::Exact(_))
                ),
                may_be_array_task: typed.is_none(),
                ..Provenance::default()
            },
            ..JobFacts::default()
        };
        if facts.gpus.is_empty() {
            facts.shares = tres::shares(allocated).or(tres::shares(self.get(Field::AllocGres)));
        }
        let ends_s = if is_live { vec![] } else { self.times(Field::End, zone) };
        // `sacct -T` moves the end of a job that started after the window to before its start.
        if self.elapsed_s() == Some(0) && ends_s.last().is_some_and(|end_s| *end_s < starts_s[0]) {
            return Entry::NeverStarted;
        }
        let has_ended = !ends_s.is_empty() || facts.state.is_some() || !has_end_column && !is_live;
        if let Err(why) = self.set_times(&mut facts, &starts_s, &ends_s, has_ended) {
            return Entry::Bad(why.into());
        }
        if let Some(why) =
            facts.check().err().map(|why| why.to_string()).or_else(|| limits::fault(&facts))
        {
            return Entry::Bad(why);
        }
        let summary = if facts.gpus.is_empty() {
            Ok(None)
        } else {
            jobstats::read(self.get(Field::AdminComment))
        };
        let left_out = summary.map(|summary| facts.summary = summary).err();
        let note = |why: String| format!("its JS1 summary is left out: {}", text::fit(&why, 200));
        Entry::Run(Box::new(facts), left_out.map(note))
    }

    /// Elapsed is what Slurm bills, so whatever else lies between start and end counts as
    /// suspended. A job that was running counts up to then, and not until today.
    fn set_times(
        &self,
        facts: &mut JobFacts,
        starts_s: &[i64],
        ends_s: &[i64],
        has_ended: bool,
    ) -> Result<(), &'static str> {
        let elapsed_s = self.elapsed_s();
        if has_ended && ends_s.is_empty() && elapsed_s.is_none() && facts.holds_gpus() {
            return Err(
                "it has ended, but has neither an End nor an Elapsed; add ElapsedRaw to the dump",
            );
        }
        let suspended_s = duration_s(self.get(Field::Suspended));
        let is_suspension_known = elapsed_s.is_some() || suspended_s.is_some();
        let suspended_s = suspended_s.unwrap_or(0) as i64;
        let misfit = |&(start_s, end_s): &(i64, i64)| {
            (
                end_s < start_s,
                elapsed_s.map(|elapsed_s| (end_s - start_s - elapsed_s - suspended_s).abs()),
            )
        };
        let pairs =
            starts_s.iter().flat_map(|&start_s| ends_s.iter().map(move |&end_s| (start_s, end_s)));
        let (start_s, end_s) = pairs
            .min_by_key(misfit)
            .unwrap_or((starts_s[0], starts_s[0] + elapsed_s.unwrap_or(0) + suspended_s));
        if end_s < start_s {
            return Err("it ends before it starts; if the dump was made with -T, make it without");
        }
        let elapsed_s = elapsed_s.unwrap_or((end_s - start_s - suspended_s).max(0));
        if elapsed_s > end_s - start_s {
            return Err("Elapsed is longer than from Start to End; is the time zone right?");
        }
        (facts.start_s, facts.end_s) = (start_s, has_ended.then_some(end_s));
        facts.observed_ms = end_s.saturating_mul(1000);
        facts.suspended_s = Some((end_s - start_s).abs_diff(elapsed_s))
            .filter(|&s| is_suspension_known && (has_ended || s > 0));
        Ok(())
    }
}
