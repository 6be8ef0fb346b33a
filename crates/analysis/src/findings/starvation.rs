//! Why a job's GPUs went short of data: its CPUs were full, or it waited for storage, or neither.

use gpuacct_record::InputUsage;
use gpuacct_units::text;

use super::case::Case;
use super::finding::Finding;
use super::host;

/// A job whose threads wait for storage for less of the time is not held back by it.
const STORAGE_WAIT_PERCENT: f64 = 25.0;
/// Reading less than this is not reading data.
const MIN_BYTES_PER_S: u64 = 10 << 10;

const IN_GENERAL: &str =
    "Feed the GPUs faster: more loader workers, prefetching, or data on a local disk.";
const FOR_STORAGE: &str = "Copy the data to the node's own disk first, pack small files into large \
                           ones, or read ahead with more loader workers.";
const FOR_NEITHER: &str = "Use more of the CPUs for loading data, with more workers and \
                           prefetching. If that does not help, look for waits on the network.";
const FOR_NO_READING: &str =
    "Profile the program. It may wait for the network, or for one slow thread.";
const FOR_CPUS: &str =
    "Ask for more CPUs and use them for loading data, or move preprocessing to the GPU.";
const FOR_ALL_CPUS: &str =
    "The node has no more CPUs to give, so move preprocessing to the GPU, or do it beforehand.";

/// What the job did on its hosts meanwhile.
pub struct Starvation {
    cpus: Option<u32>,
    pub cpu_percent: Option<f64>,
    storage_wait_percent: Option<f64>,
    input: InputUsage,
}

impl Starvation {
    pub fn of(case: &Case) -> Self {
        let job = &case.run.summary.job;
        let input = case.run.host().input;
        // Only the last number of a resized job's CPUs is kept.
        let cpus = job.cpus.filter(|&cpus| cpus > 0 && job.earlier.is_empty());
        let while_starved = input.cpu_ms_per_s.zip(cpus);
        let while_starved = while_starved.map(|(ms, cpus)| ms as f64 / 10.0 / f64::from(cpus));
        Self {
            cpus,
            cpu_percent: while_starved.or(case.run.cpu_percent()),
            storage_wait_percent: input.storage_wait_ms_per_s.map(|ms| ms as f64 / 10.0),
            input,
        }
    }

    pub fn waits_for_storage(&self) -> bool {
        self.storage_wait_percent >= Some(STORAGE_WAIT_PERCENT)
    }

    fn reads_nothing(&self) -> bool {
        let rates = [self.input.storage_bytes_per_s, self.input.read_bytes_per_s];
        rates.iter().all(|rate| rate.is_some_and(|bytes| bytes < MIN_BYTES_PER_S))
    }

    /// Adds the cause, its remedy and its evidence to an `input-bound` finding.
    ///
    /// CUDA, MPI and OpenMP all wait by spinning, so full CPUs are blamed only if the GPUs `ran_dry`.
    pub fn explain(&self, mut finding: Finding, case: &Case, ran_dry: bool) -> Finding {
        let are_full = self.cpu_percent.map(|it| it >= case.rules.saturated_cpu_percent.0);
        finding.add_sentence(&self.cause(are_full));
        finding.add_sentence(&self.reading());
        let advice = match (self.cpus, are_full) {
            (Some(cpus), Some(true)) if ran_dry => {
                let more = host::more_cpus_per_gpu(case, cpus);
                finding.sbatch = more.map(|it| format!("--cpus-per-gpu={it}"));
                if more.is_some() { FOR_CPUS } else { FOR_ALL_CPUS }
            }
            _ if self.waits_for_storage() => FOR_STORAGE,
            (_, Some(false)) if self.reads_nothing() => FOR_NO_READING,
            (_, Some(false)) if self.storage_wait_percent.is_some() => FOR_NEITHER,
            _ => IN_GENERAL,
        };
        let rate = |bytes: Option<u64>| bytes.map(|bytes| bytes as f64);
        Finding { advice: advice.into(), ..finding }.with([
            ("cpu_percent", self.cpu_percent),
            ("storage_wait_percent", self.storage_wait_percent),
            ("storage_bytes_per_second", rate(self.input.storage_bytes_per_s)),
            ("read_bytes_per_second", rate(self.input.read_bytes_per_s)),
        ])
    }

    fn cause(&self, are_full: Option<bool>) -> String {
        let cpus = self.cpus.zip(self.cpu_percent).map(|(cpus, used)| {
            let used = text::percent(used);
            let they = if cpus == 1 { "one CPU was".into() } else { format!("{cpus} CPUs were") };
            match are_full {
                Some(true) => format!("{they} saturated, at {used}"),
                _ => format!("{they} only {used} busy"),
            }
        });
        let waited = self.storage_wait_percent.map(|share| match self.waits_for_storage() {
            true => format!("waited for storage {} of the time", text::percent(share)),
            false => "hardly waited for storage".into(),
        });
        match (cpus, waited) {
            (Some(cpus), Some(waited)) if self.waits_for_storage() && are_full == Some(false) => {
                format!("The job {waited}, and its {cpus}.")
            }
            (Some(cpus), Some(waited)) => format!("The job's {cpus}, and it {waited}."),
            (Some(cpus), None) => format!("The job's {cpus}. Its waits for storage are unknown."),
            (None, Some(waited)) => format!("The job {waited}. Its use of CPUs is unknown."),
            (None, None) => {
                "Whether its CPUs were full or it waited for storage is unknown.".into()
            }
        }
    }

    /// Some file systems are missing from the one count, and mapped files from the other.
    fn reading(&self) -> String {
        let InputUsage { storage_bytes_per_s, read_bytes_per_s, .. } = self.input;
        let Some((storage, all)) = storage_bytes_per_s.zip(read_bytes_per_s) else {
            return "How fast it read is unknown.".into();
        };
        let rate = |bytes: u64| match bytes >> 10 {
            kib @ ..1024 => format!("{kib} KiB/s"),
            _ => text::bytes(bytes as f64) + "/s",
        };
        match (storage >= MIN_BYTES_PER_S, all >= MIN_BYTES_PER_S) {
            (true, _) if all / 2 <= storage => format!("It read {} from storage.", rate(storage)),
            (true, _) => format!(
                "It read {} from storage, and {} with caches and pipes.",
                rate(storage),
                rate(all)
            ),
            (false, true) => format!("It read {}, counting caches and pipes.", rate(all)),
            (false, false) => "It read next to nothing.".into(),
        }
    }
}
