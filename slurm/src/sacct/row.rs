//! What the values of one row mean. Text and JSON both end here.

use gpuacct_record::{FactsSource, JobFacts, Provenance};
use time::format_description::well_known::Rfc3339;
use time::macros::format_description;
use time::{OffsetDateTime, PrimitiveDateTime};

use super::entry::Entry;
use super::jobstats;
use crate::job_id::JobId;
use crate::tres;
use gpuacct_units::period::Zone;
use gpuacct_units::text;

const HOUR_S: i64 = 3600;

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
    AdminComment,
}

/// By [`Field`]; empty where the file has no such column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Row<'a>(pub [&'a str; Field::AdminComment as usize + 1]);

fn is_unset(text: &str) -> bool {
    matches!(text, "" | "Unknown" | "None" | "N/A" | "(null)" | "None assigned")
}

#[derive(Clone, Copy)]
enum Time {
    Unset,
    Exact(i64),
    Local(PrimitiveDateTime),
}

fn time(text: &str) -> Option<Time> {
    if is_unset(text) || text == "0" {
        return Some(Time::Unset);
    }
    if text.len() >= 9
        && let Ok(seconds) = text.parse::<u32>()
    {
        return Some(Time::Exact(seconds.into()));
    }
    let local = format_description!("[year]-[month]-[day][first [T] [ ]][hour]:[minute]:[second]");
    let zoned = format_description!(
        "[year]-[month]-[day]T[hour]:[minute]:[second][offset_hour][offset_minute]"
    );
    let exact = || {
        OffsetDateTime::parse(text, &Rfc3339).or_else(|_| OffsetDateTime::parse(text, zoned)).ok()
    };
    PrimitiveDateTime::parse(text, local)
        .ok()
        .map(Time::Local)
        .or_else(|| Some(Time::Exact(exact()?.unix_timestamp())))
}

impl Time {
    /// Two where the clocks went back and this time came twice.
    fn candidates(self, zone: &Zone) -> Vec<i64> {
        match self {
            Self::Unset => vec![],
            Self::Exact(seconds) => vec![seconds],
            Self::Local(local) => {
                let first_s = zone.instant_ms(local) / 1000;
                let again = zone.local((first_s + HOUR_S) * 1000);
                let repeats = (again.date(), again.time()) == (local.date(), local.time());
                [first_s].into_iter().chain(repeats.then_some(first_s + HOUR_S)).collect()
            }
        }
    }
}

/// Without its step, and none for the range of an array that is still pending.
fn job_id(text: &str) -> Option<Option<JobId>> {
    let job = text.split_once('.').map_or(text, |(job, _)| job);
    let pending = job.split_once("_[").filter(|(leader, _)| leader.parse::<u32>().is_ok());
    if pending.is_some() { Some(None) } else { JobId::exact(job).map(Some) }
}

fn state(text: &str) -> Option<&str> {
    let word = text.split(" by ").next()?.trim_end_matches('+');
    (word.len() > 3 && word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_'))
        .then_some(word)
}

impl Field {
    /// What the value should have been, if it is not. Only the fields that a bill rests on are
    /// checked; a bad value elsewhere costs only itself.
    pub fn fault(self, value: &str) -> Option<&'static str> {
        let (is_sound, expected) = match self {
            Self::JobId | Self::JobIdRaw => (job_id(value).is_some(), "a job id"),
            Self::Start | Self::End => {
                (time(value).is_some(), "a time like 2026-03-01T09:30:00, or Unix seconds")
            }
            Self::State => (state(value).is_some(), "a job state"),
            Self::Elapsed => {
                (value == "INVALID" || tres::duration_s(value).is_some(), "a duration")
            }
            Self::ElapsedRaw => (value.parse::<u32>().is_ok(), "a number of seconds"),
            Self::AllocTres => (tres::is_list(value), "a list like cpu=4,gres/gpu=1"),
            Self::User | Self::Cluster | Self::Partition => {
                (!value.contains(char::is_whitespace), "a name")
            }
            _ => (true, ""),
        };
        (!is_sound).then_some(expected)
    }
}

impl Row<'_> {
    fn get(&self, field: Field) -> &str {
        self.0[field as usize]
    }

    fn text(&self, field: Field) -> Option<String> {
        Some(self.get(field)).filter(|text| !is_unset(text)).map(Into::into)
    }

    fn times(&self, field: Field, zone: &Zone) -> Vec<i64> {
        time(self.get(field)).map_or(vec![], |time| time.candidates(zone))
    }

    /// How many values are unlike what sacct prints for a job. The true reading of a row has the
    /// fewest, so forged text can at most make it ambiguous.
    pub fn oddities(&self) -> usize {
        let is_odd_limit = |text: &str| {
            !text.is_empty()
                && text.parse::<u32>().is_err()
                && !text.starts_with(char::is_uppercase)
        };
        usize::from(tres::duration_s(self.get(Field::Suspended)).is_none())
            + usize::from(self.get(Field::Uid).parse::<u32>().is_err())
            + usize::from(is_odd_limit(self.get(Field::TimelimitRaw)))
    }

    pub fn entry(&self, zone: &Zone) -> Entry {
        let ids = [Field::JobId, Field::JobIdRaw].map(|field| self.get(field));
        if ids.iter().any(|id| id.contains('.')) {
            return Entry::Step;
        }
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
            restart_count: self.get(Field::Restarts).parse().ok(),
            name: Some(self.get(Field::Name)).filter(|name| !name.is_empty()).map(Into::into),
            uid: self.get(Field::Uid).parse().ok(),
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
            time_limit_s: (self
                .get(Field::TimelimitRaw)
                .parse::<u32>()
                .ok()
                .map(|minutes| 60 * u64::from(minutes)))
            .or_else(|| tres::duration_s(self.get(Field::Timelimit)))
            .filter(|&limit_s| limit_s < u32::MAX.into()),
            state: state.filter(|_| !is_live).map(Into::into),
            exit_code: self.get(Field::ExitCode).parse().ok().filter(|_| !is_live),
            node_list: self.text(Field::NodeList),
            cpus: tres::value(allocated, "cpu").and_then(|cpus| cpus.parse().ok()),
            host_memory_bytes: tres::value(allocated, "mem").and_then(tres::memory_bytes),
            gpus: tres::counts(allocated, "gpu"),
            provenance: Provenance {
                has_exact_times: matches!(time(self.get(Field::Start)), Some(Time::Exact(_))),
                may_be_array_task: typed.is_none(),
                ..Provenance::default()
            },
            ..JobFacts::default()
        };
        let ends_s = if is_live { vec![] } else { self.times(Field::End, zone) };
        if let Err(why) = self.set_times(&mut facts, &starts_s, &ends_s) {
            return Entry::Bad(why.into());
        }
        let summary = if facts.gpus.is_empty() {
            Ok(None)
        } else {
            jobstats::read(self.get(Field::AdminComment))
        };
        let left_out = summary.map(|summary| facts.summary = summary).err();
        match facts.check() {
            Ok(()) => Entry::Run(
                Box::new(facts),
                left_out
                    .map(|why| format!("its JS1 summary is left out: {}", text::fit(&why, 200))),
            ),
            Err(why) => Entry::Bad(why.to_string()),
        }
    }

    /// Elapsed is what Slurm bills, so whatever else lies between start and end counts as
    /// suspended. A job that was running counts up to then, and not until today.
    fn set_times(
        &self,
        facts: &mut JobFacts,
        starts_s: &[i64],
        ends_s: &[i64],
    ) -> Result<(), &'static str> {
        let duration = |field| tres::duration_s(self.get(field)).map(|seconds| seconds as i64);
        let elapsed_s = self
            .get(Field::ElapsedRaw)
            .parse::<u32>()
            .ok()
            .map(i64::from)
            .or(duration(Field::Elapsed));
        let suspended_s = duration(Field::Suspended).unwrap_or(0);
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
            return Err("it ends before it starts");
        }
        let elapsed_s = elapsed_s.unwrap_or((end_s - start_s - suspended_s).max(0));
        if elapsed_s > end_s - start_s {
            return Err("Elapsed is longer than from Start to End; is the time zone right?");
        }
        let has_ended = !ends_s.is_empty() || facts.state.is_some();
        (facts.start_s, facts.end_s) = (start_s, has_ended.then_some(end_s));
        facts.observed_ms = end_s.saturating_mul(1000);
        facts.suspended_s =
            Some((end_s - start_s).abs_diff(elapsed_s)).filter(|&s| has_ended || s > 0);
        Ok(())
    }
}
