//! Warnings about a dump as a whole, whose rows can each be sound and still make a wrong bill.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gpuacct_record::JobFacts;
use gpuacct_slurm::job_id::JobId;
use gpuacct_slurm::sacct::Entry;
use gpuacct_units::text::{self, count};

/// How far a job can be past its time limit and still be running. Slurm allows some overtime.
const OVERTIME_S: u64 = 3_600;
/// How long a job without a known time limit can be running.
const LONGEST_UNLIMITED_S: u64 = 90 * 86_400;

/// What has been seen of the dumps so far.
#[derive(Default)]
pub struct Warnings {
    /// Whether gpuacct ran sacct itself, and so with the right flags.
    is_from_own_sacct: bool,
    runs: usize,
    gpu_runs: usize,
    without_account: usize,
    steps: usize,
    /// By job id and start, so that a later row that ends the run takes it off again.
    runaways: BTreeMap<(u32, i64), String>,
    /// The running jobs without an elapsed time, by job id and start too.
    without_elapsed: BTreeMap<(u32, i64), String>,
    attempts: Attempts,
}

impl Warnings {
    pub fn new(is_from_own_sacct: bool) -> Self {
        Self { is_from_own_sacct, ..Self::default() }
    }

    pub fn see(&mut self, entry: &Entry) {
        match entry {
            Entry::Run(facts, _) => self.see_run(facts),
            Entry::Step => self.steps += 1,
            _ => {}
        }
    }

    fn see_run(&mut self, facts: &JobFacts) {
        self.runs += 1;
        if !self.is_from_own_sacct {
            self.attempts.see(facts);
        }
        if !facts.holds_gpus() {
            return;
        }
        self.gpu_runs += 1;
        self.without_account += usize::from(facts.account.is_none());
        let key = (facts.job_id, facts.start_s);
        if facts.end_s.is_some() || facts.last_s() > facts.start_s {
            self.without_elapsed.remove(&key);
        } else if !self.is_from_own_sacct {
            self.without_elapsed.insert(key, id(facts).to_string());
        }
        if facts.end_s.is_some() {
            self.runaways.remove(&key);
        } else if let Some(description) = describe_runaway(facts) {
            self.runaways.insert(key, description);
        }
    }

    /// The warnings, once every entry has been seen.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.steps > 0 && self.runs == 0 && !self.is_from_own_sacct {
            lines.push(format!(
                "there are only steps ({}), and no jobs; if ids such as 12.0 are jobs, write them as 12",
                count(self.steps, "row")
            ));
        }
        if self.runs > 0 && self.gpu_runs == 0 {
            lines.push(
                "sacct shows no job with a GPU; if some had GPUs, add gres/gpu to AccountingStorageTRES \
                 in slurm.conf, which holds only for later jobs"
                    .into(),
            );
        }
        if self.without_account > 0 {
            lines.push(format!(
                "there is no account for {}, and so no payer unless one is known already; \
                 does the dump have the Account column?",
                count(self.without_account, "run")
            ));
        }
        if !self.without_elapsed.is_empty() {
            lines.push(format!(
                "there is no elapsed time for {} ({}), and so no GPU time unless some is known already; \
                 add the ElapsedRaw column, or import again after the end",
                count(self.without_elapsed.len(), "running job"),
                text::some_of(&Vec::from_iter(self.without_elapsed.values().cloned()))
            ));
        }
        if !self.runaways.is_empty() {
            lines.push(format!(
                "{} counted in full, as in sacct: {}; check with `sacctmgr show runawayjobs`, \
                 and run this again after a fix",
                count(self.runaways.len(), "likely runaway job"),
                text::some_of(&Vec::from_iter(self.runaways.values().cloned()))
            ));
        }
        lines.extend(self.attempts.warning());
        lines
    }
}

fn id(facts: &JobFacts) -> JobId {
    JobId::new(facts.job_id, facts.array, facts.het)
}

/// Describes a running job that slurmdbd has probably missed the end of.
fn describe_runaway(facts: &JobFacts) -> Option<String> {
    let span_s = facts.last_s().abs_diff(facts.start_s);
    let elapsed_s = span_s.saturating_sub(facts.suspended_s.unwrap_or(0));
    let limit_s = facts.time_limit_s.filter(|&limit_s| limit_s > 0);
    if elapsed_s <= limit_s.map_or(LONGEST_UNLIMITED_S, |limit_s| limit_s + OVERTIME_S) {
        return None;
    }
    let duration = |seconds: u64| text::duration(seconds as f64);
    let limit = limit_s.map(|limit_s| format!(", limit {}", duration(limit_s))).unwrap_or_default();
    Some(format!("{} (running for {}{limit})", id(facts), duration(elapsed_s)))
}

/// Which attempts of requeued jobs the dumps hold. Without `-D`, sacct prints only the last.
#[derive(Default)]
struct Attempts {
    /// One bit for each job id whose first attempt was seen, since that is nearly every job.
    first_seen: HashMap<u32, u64>,
    restarted: BTreeMap<u32, RestartedJob>,
}

struct RestartedJob {
    id: JobId,
    has_gpus: bool,
    restart_count: u32,
    /// Of its attempts after the first.
    starts_s: BTreeSet<i64>,
}

impl Attempts {
    fn see(&mut self, facts: &JobFacts) {
        match facts.restart_count.filter(|_| !facts.is_resizing()) {
            None => {}
            Some(0) => {
                *self.first_seen.entry(facts.job_id / 64).or_default() |= 1 << (facts.job_id % 64)
            }
            Some(restart_count) => {
                let job = self.restarted.entry(facts.job_id).or_insert_with(|| RestartedJob {
                    id: id(facts),
                    has_gpus: !facts.gpus.is_empty(),
                    restart_count,
                    starts_s: BTreeSet::new(),
                });
                job.starts_s.insert(facts.start_s);
            }
        }
    }

    fn has_first(&self, job_id: u32) -> bool {
        self.first_seen.get(&(job_id / 64)).is_some_and(|bits| bits >> (job_id % 64) & 1 == 1)
    }

    fn warning(&self) -> Option<String> {
        // Two attempts of any job show that -D was given. Other attempts are then before its window.
        if self.restarted.iter().any(|(&id, job)| job.starts_s.len() > 1 || self.has_first(id)) {
            return None;
        }
        let jobs: Vec<_> = self.restarted.values().filter(|job| job.has_gpus).collect();
        let missing: usize = jobs.iter().map(|job| job.restart_count as usize).sum();
        (missing > 0).then(|| {
            format!(
                "the dump lacks {} of requeued jobs ({}); without -D sacct prints only the last, \
                 so make the dump with -D",
                count(missing, "earlier attempt"),
                text::some_of(&Vec::from_iter(jobs.iter().map(|job| job.id.to_string())))
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use gpuacct_slurm::sacct;
    use gpuacct_units::period::Zone;

    use super::*;

    /// The warnings about rows of `JobID|Account|Start|End|Elapsed|Timelimit|Restarts|AllocTRES`.
    fn warnings(rows: &[&str]) -> String {
        let fields = "JobID,Account,Start,End,Elapsed,Timelimit,Restarts,AllocTRES";
        let fields = fields.split(',').map(Into::into).collect();
        let options = sacct::Options { fields, delimiter: None, zone: Zone::UTC };
        let mut warnings = Warnings::new(false);
        let mut see = |_, entry| {
            assert!(!matches!(entry, Entry::Bad(_)), "{entry:?}");
            warnings.see(&entry);
            Ok(())
        };
        sacct::read(rows.join("\n").as_bytes(), &options, &mut see).unwrap();
        warnings.lines().join("\n")
    }

    const SOUND: &str = "1|geo|1780000000|1780000060|01:00|10:00|0|gres/gpu=1";
    const CPU_ONLY: &str = "2||1780000000|1780000060|01:00|10:00|0|cpu=1";

    #[test]
    fn a_sound_dump_gets_none() {
        assert_eq!(warnings(&[SOUND, CPU_ONLY]), "");
        assert_eq!(warnings(&[]), "");
    }

    #[test]
    fn missing_accounts_gpus_and_jobs_are_named() {
        assert!(warnings(&[&SOUND.replace("geo", "")]).contains("no account for 1 run"));
        assert!(warnings(&[CPU_ONLY]).contains("AccountingStorageTRES"));
        assert!(warnings(&[&SOUND.replacen('1', "1.0", 1)]).contains("only steps"));
    }

    #[test]
    fn a_running_job_without_an_elapsed_time_is_named_unless_a_later_row_has_one() {
        let running = "1|geo|1780000000|Unknown|INVALID|10:00|0|gres/gpu=1";
        assert!(warnings(&[running]).contains("no elapsed time for 1 running job (1)"));
        assert_eq!(warnings(&[running, SOUND]), "");
    }

    #[test]
    fn a_runaway_job_is_far_past_its_limit_and_has_no_later_end() {
        let running =
            |elapsed, limit| format!("1|geo|1780000000|Unknown|{elapsed}|{limit}|0|gres/gpu=1");
        let runaway = running("3-00:00:00", "1-00:00:00");
        let told = warnings(&[&runaway]);
        assert!(told.starts_with("1 likely runaway job counted in full"), "{told}");
        assert!(told.contains("1 (running for 3-00:00:00, limit 1-00:00:00)"), "{told}");
        assert!(warnings(&[&running("91-00:00:00", "UNLIMITED")]).contains("runaway"));
        assert_eq!(warnings(&[&runaway, SOUND]), "");
        assert_eq!(warnings(&[&running("1-00:20:00", "1-00:00:00")]), "");
        assert_eq!(warnings(&[&running("30-00:00:00", "UNLIMITED")]), "");
    }

    #[test]
    fn missing_attempts_are_counted_unless_the_dump_shows_that_it_has_duplicates() {
        let attempt = |id, restarts: i64| {
            let start_s = 1_780_000_000 + 100 * restarts;
            format!("{id}|geo|{start_s}|{}|01:00|10:00|{restarts}|gres/gpu=1", start_s + 60)
        };
        let last = attempt(7, 2);
        let told = warnings(&[SOUND, &last, &last, &attempt(8, 3)]);
        assert!(told.contains("lacks 5 earlier attempts of requeued jobs (7, 8)"), "{told}");
        assert_eq!(warnings(&[&attempt(7, 1), &last, &attempt(8, 3)]), "");
        assert_eq!(warnings(&[SOUND, &attempt(1, 1)]), "");
    }
}
