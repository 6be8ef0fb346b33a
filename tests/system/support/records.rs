//! Made-up jobs, for tests that need a history but no Slurm.

use std::path::PathBuf;
use std::process::Command;

use gpuacct_record::{Device, FactsSource, Fraction, GpuCount, JobFacts, Record, Segment};
use gpuacct_store::{Access, Store};

use super::{Ran, bin_dir, scratch_dir};

/// 2026-03-01T00:00:00Z.
pub const MARCH_S: i64 = 1_772_323_200;
pub const HOUR_S: i64 = 3600;

/// A job on one node. Each GPU draws 100 W and holds 1 GiB.
#[derive(Clone)]
pub struct Job {
    pub facts: JobFacts,
    pub gpu_type: &'static str,
    pub gpus: u32,
    /// None for a job that no node reported.
    pub busy_percent: Option<u64>,
}

impl Job {
    /// It starts `start_h` hours into March.
    pub fn new(job_id: u32, user: &str, account: &str, start_h: i64, hours: i64) -> Self {
        let start_s = MARCH_S + start_h * HOUR_S;
        let facts = JobFacts {
            cluster: "lab".into(),
            job_id,
            start_s,
            end_s: Some(start_s + hours * HOUR_S),
            source: FactsSource::Sacct,
            restart_count: Some(0),
            name: Some(format!("job{job_id}")),
            user: Some(user.into()),
            account: Some(account.into()),
            partition: Some("main".into()),
            qos: Some("normal".into()),
            state: Some("COMPLETED".into()),
            node_list: Some("n1".into()),
            ..JobFacts::default()
        };
        Self { facts, gpu_type: "a100", gpus: 1, busy_percent: Some(50) }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn records(&self) -> Vec<Record> {
        let (facts, gpu_type) = (self.facts.clone(), Some(self.gpu_type.to_owned()));
        let (start_ms, end_ms) = (facts.start_s * 1000, facts.end_s.unwrap() * 1000);
        let segment = self.busy_percent.map(|busy_percent| {
            let node = facts.node_list.as_ref().unwrap();
            let mut segment = Segment::made_up(facts.job_id, node, start_ms, end_ms).with_gpus(
                self.gpus,
                |gpu| {
                    let uuid = format!("GPU-{}", gpu.number);
                    gpu.gpu_type = gpu_type.clone();
                    gpu.device =
                        Some(Device { uuid, memory_bytes: Some(80 << 30), ..Device::default() });
                    gpu.metrics.peak_memory_bytes = Some(1 << 30);
                },
            );
            segment.stay.cluster = facts.cluster.clone();
            segment.stay.restart_count = facts.restart_count;
            segment.stay.partition = facts.partition.clone();
            segment.watched(end_ms.abs_diff(start_ms) * busy_percent / 100, Some(100))
        });
        let gpus = vec![GpuCount { gpu_type, amount: Fraction::whole(self.gpus) }];
        segment
            .map(Record::Segment)
            .into_iter()
            .chain([Record::Job(JobFacts { gpus, ..facts })])
            .collect()
    }
}

/// A database and a config file.
pub struct Site {
    dir: tempfile::TempDir,
}

impl Site {
    pub fn new(jobs: &[Job]) -> Self {
        let site = Self { dir: scratch_dir() };
        site.configure("timezone = 'UTC'");
        site.add(jobs);
        site
    }

    pub fn add(&self, jobs: &[Job]) {
        self.ingest(&jobs.iter().flat_map(Job::records).collect::<Vec<_>>());
    }

    pub fn ingest(&self, records: &[Record]) {
        let mut store =
            Store::open_for_writing(&self.path("gpuacct.db"), Access::Everyone).unwrap();
        assert!(store.ingest(records).unwrap().iter().all(Result::is_ok));
        store.close().unwrap();
    }

    pub fn configure(&self, toml: &str) {
        std::fs::write(self.path("gpuacct.toml"), format!("database = 'gpuacct.db'\n{toml}"))
            .unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command
            .args(["-c", script])
            .current_dir(&self.dir)
            .env("GPUACCT_CONFIG", self.path("gpuacct.toml"));
        command.env("PATH", format!("{}:/usr/bin:/bin", bin_dir().display())).env("TERM", "xterm");
        // So that no test finds the Slurm, and with it the collector, of the host that it runs on.
        command.env("SLURM_CONF", "/dev/null");
        command.env_remove("NO_COLOR").env_remove("CLICOLOR_FORCE");
        command
    }

    pub fn sh(&self, script: &str) -> Ran {
        Ran::of(&mut self.command(script))
    }
}
