//! A two-node Slurm of the test's own, from `scripts/cluster`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use nvml_sim::machine::Machine;
use nvml_sim::model::Gpu;
use nvml_sim::script::Script;
use serde_json::Value;

use super::checks::{Ran, assert_near, number, wait_for, wait_until};
use super::host::{bin_dir, repository, scratch_dir};

pub struct Cluster {
    dir: tempfile::TempDir,
}

/// What the simulator says happened on a card while a job was on its node.
pub struct Truth {
    pub uuid: String,
    pub seconds: f64,
    pub joules: f64,
    pub busy_percent: f64,
    /// The energy counter moves every 100 ms, and is read a moment after each edge of the job.
    pub counter_step_joules: f64,
}

/// Such as `22.05.8`.
pub fn slurm_release() -> String {
    let root = env::var("GPUACCT_SLURM_ROOT").unwrap_or("/".into());
    let version = Ran::of(Command::new("chroot").args([&root, "slurmd", "-V"])).ok();
    version.split_whitespace().last().unwrap().into()
}

impl Cluster {
    /// An error says why this machine cannot run Slurm tests. In CI it must.
    pub fn start(options: &[&str]) -> Result<Self, String> {
        let has_slurm = env::var_os("GPUACCT_SLURM_ROOT").is_some()
            || ["/usr/sbin", "/usr/local/sbin"]
                .iter()
                .any(|dir| Path::new(dir).join("slurmd").exists());
        if !has_slurm || !rustix::process::geteuid().is_root() {
            assert!(env::var_os("CI").is_none(), "in CI the Slurm tests must run");
            return Err("it needs root and Slurm; run scripts/test".into());
        }
        let setup = env::var("GPUACCT_SETUP").ok();
        let setup = setup.iter().flat_map(|name| ["--setup", name]);
        let options: Vec<&str> = setup.chain(options.iter().copied()).collect();
        for (name, since) in
            [("auth-slurm", "23.11"), ("RunInJob", "24.05"), ("pid-namespace", "25.11")]
        {
            if options.contains(&name) && slurm_release().as_str() < since {
                return Err(format!("{name} needs Slurm {since}; scripts/slurm-matrix runs it"));
            }
        }
        if options.iter().any(|name| ["Contain", "RunInJob", "pid-namespace"].contains(name))
            && !Path::new("/sys/fs/cgroup/devices/devices.list").exists()
        {
            let why = "the test cluster's PrologFlags=Contain needs a cgroup v1 host";
            assert!(env::var_os("CI").is_none(), "in CI this test must run, but {why}");
            return Err(why.into());
        }
        let cluster = Self { dir: scratch_dir() };
        let flags = env::var("GPUACCT_PROLOG_FLAGS").unwrap_or("Alloc".into());
        let mut up = cluster.script("up");
        Ran::of(up.arg("--bin").arg(bin_dir()).args(["--prolog-flags", &flags]).args(options)).ok();
        Ok(cluster)
    }

    pub fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(repository().join("scripts/cluster"));
        command.arg(verb).arg(self.dir.path());
        command
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Returns the text as it was.
    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) -> String {
        let text = self.read(name);
        assert!(text.contains(from), "`{from}` is not in {name}");
        self.write(name, &text.replace(from, to));
        text
    }

    pub fn stop_collector(&self, signal: &str) {
        self.sh("root", &format!("pid=$(cat ../run/collector.pid); kill -{signal} $pid; while [ -e /proc/$pid ]; do sleep 0.05; done"));
    }

    pub fn files_in(&self, dir: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(dir)).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().into_string().unwrap()).collect()
    }

    /// Runs a shell script in the cluster, with `words` as its arguments.
    pub fn run(&self, user: &str, script: &str, words: &[&str]) -> Ran {
        Ran::of(self.script("exec").args(["-u", user, "sh", "-ec", script, "sh"]).args(words))
    }

    #[track_caller]
    pub fn sh(&self, user: &str, script: &str) -> String {
        self.run(user, script, &[]).ok()
    }

    /// In `script`, `await NAME` waits until [`Self::open_gate`] is called with that name.
    #[track_caller]
    pub fn sbatch(&self, user: &str, flags: &str, script: &str) -> String {
        let script = format!("await() {{ until [ -e $1 ]; do sleep 0.1; done; }}\n{script}");
        self.run(user, &format!("sbatch --parsable {flags} --wrap \"$1\""), &[&script])
            .ok()
            .trim()
            .into()
    }

    pub fn open_gate(&self, name: &str) {
        self.write(&format!("work/{name}"), "");
    }

    /// Waits until a job has made this file.
    #[track_caller]
    pub fn await_file(&self, name: &str) {
        wait_until(name, || self.path("work").join(name).exists());
    }

    pub fn output_of(&self, job: &str) -> String {
        self.read(&format!("work/slurm-{job}.out"))
    }

    /// gpuacct's lines in slurmd's log.
    pub fn log_of(&self, node: &str) -> Vec<String> {
        let log = self.read(&format!("log/slurmd-{node}.log"));
        log.lines().filter_map(|line| Some(line.split_once("gpuacct: ")?.1.to_owned())).collect()
    }

    /// Reads the file from the host, which is quicker than entering the cluster.
    pub fn gpuacct(&self, words: &str) -> Ran {
        let mut command = Command::new(self.path("bin/gpuacct"));
        command.arg("--db").arg(self.path("data/gpuacct.db"));
        let config = Some(self.path("etc/gpuacct.toml")).filter(|path| path.exists());
        command.arg("--config").arg(config.unwrap_or("/dev/null".into()));
        Ran::of(command.args(words.split(' ')))
    }

    /// Waits until the rows of `gpuacct job` satisfy `is_ready`.
    #[track_caller]
    pub fn rows_when(&self, job: &str, is_ready: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        wait_for(&format!("job {job} in the database"), || {
            let answer: Value =
                serde_json::from_str(&self.gpuacct(&format!("job {job} --json")).stdout).ok()?;
            Some(answer["rows"].as_array()?.clone()).filter(|rows| is_ready(rows))
        })
    }

    /// Waits until `count` runs have their final state, and no node has more to say of them.
    #[track_caller]
    pub fn ended_runs(&self, job: &str, count: usize) -> Vec<Value> {
        let is_final = |row: &Value| {
            let open = format!(
                "SELECT count(*) FROM stay WHERE job_id = {} AND status IN (1, 2)",
                row["job_id_raw"]
            );
            !row["end"].is_null() && !row["state"].is_null() && self.sql::<i64>(&open) == 0
        };
        let is_spool_empty = |node| self.files_in(&format!("nodes/{node}/spool")).is_empty();
        let is_ready = |rows: &[Value]| rows.len() == count && rows.iter().all(is_final);
        self.rows_when(job, |rows| is_ready(rows) && is_spool_empty("n1") && is_spool_empty("n2"));
        self.rows_when(job, is_ready)
    }

    #[track_caller]
    pub fn ended(&self, job: &str) -> Value {
        self.ended_runs(job, 1).remove(0)
    }

    /// Waits until the database has measurements of a running job.
    #[track_caller]
    pub fn measured(&self, job: &str) -> Value {
        self.rows_when(job, |rows| rows[0]["gpu_util_percent"].is_number()).remove(0)
    }

    /// Waits until Slurm itself has this state for the job.
    #[track_caller]
    pub fn await_state(&self, job: &str, state: &str) {
        wait_until(&format!("job {job} to be {state}"), || self.squeue(job, "State") == state);
    }

    pub fn squeue(&self, job: &str, field: &str) -> String {
        self.sh("root", &format!("SLURM_TIME_FORMAT=%s squeue -h -t all -j {job} -O {field}:"))
            .trim()
            .into()
    }

    #[track_caller]
    pub fn assert_no_node_drained(&self) {
        assert_eq!(self.sh("root", "sinfo -h -t drain,down,fail -o %N").trim(), "");
    }

    #[track_caller]
    pub fn sql<T: rusqlite::types::FromSql>(&self, query: &str) -> T {
        let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
        let database =
            rusqlite::Connection::open_with_flags(self.path("data/gpuacct.db"), flags).unwrap();
        database.query_row(query, [], |row| row.get(0)).unwrap()
    }

    /// Waits until some node has told of its cards.
    #[track_caller]
    pub fn await_inventory(&self) {
        wait_until("the inventory", || {
            self.gpuacct("db check").status == Some(0)
                && self.sql::<i64>("SELECT count(*) FROM gpus") > 0
        });
    }

    pub fn fault(&self, node: &str, minor_and_fault: &str) {
        let mut gpusim = Command::new(self.path("bin/gpusim"));
        gpusim.arg("--dir").arg(self.path("sim").join(node)).arg("fault");
        Ran::of(gpusim.args(minor_and_fault.split(' '))).ok();
    }

    /// `flags` are those of `gpusim quirks`.
    pub fn set_quirks(&self, node: &str, flags: &str) {
        self.sh("root", &format!("gpusim --dir ../sim/{node} quirks {flags}"));
    }

    /// Runs a shell script as root, in the namespaces of a node's slurmd.
    pub fn on(&self, node: &str, script: &str) -> Ran {
        Ran::of(self.script("on").args([node, "sh", "-ec", script]))
    }

    /// Puts a shell script in place of one of Slurm's programs, which it finds in `$real`. That
    /// holds for a sampler from [`Self::start_sampler`].
    pub fn wrap_program(&self, name: &str, script: &str) {
        let work = self.path("work").display().to_string();
        self.write(
            &format!("work/fake-{name}"),
            &format!("#!/bin/bash\nreal={work}/real/{name}; cd {work}\n{script}\n"),
        );
        self.sh("root", &format!(
            "mkdir -p real; cp $(command -v {name}) real; chmod +x fake-{name}; mount --bind fake-{name} $(command -v {name})"
        ));
    }

    /// How many questions about jobs slurmctld has had from anybody.
    pub fn job_questions(&self) -> u32 {
        let lines = self.sh("root", "sdiag | grep REQUEST_JOB_ || true");
        let count = |line: &str| {
            line.split_once("count:")?.1.split_whitespace().next()?.parse::<u32>().ok()
        };
        lines.lines().filter(|line| line.contains("_INFO")).filter_map(count).sum()
    }

    pub fn simulator(&self, node: &str) -> (Machine, Script) {
        let dir = self.path("sim").join(node);
        (Machine::load(&dir).unwrap(), Script::open(&dir).unwrap())
    }

    /// The sampler's process id in the cluster's own namespace.
    pub fn sampler_pid(&self, node: &str) -> Option<u32> {
        self.run("root", "pgrep -f \"sampler daemon.* --node $1\"", &[node])
            .stdout
            .trim()
            .parse()
            .ok()
    }

    #[track_caller]
    pub fn kill_sampler(&self, node: &str) {
        let pid = self.sampler_pid(node).unwrap();
        self.sh("root", &format!("kill -KILL {pid}"));
        wait_until("the sampler to die", || self.sampler_pid(node) != Some(pid));
    }

    /// Starts it as a service manager would, with `environment` in front.
    pub fn start_sampler(&self, node: &str, environment: &str) {
        let _ = fs::remove_file(self.path(&format!("nodes/{node}/run/socket")));
        self.sh("root", &format!(
            "{environment} setsid -f unshare -u sh -c 'hostname {node}; exec gpuacct-sampler daemon --node {node}' \
             </dev/null >>../log/sampler-{node}.log 2>&1"
        ));
        wait_until("the sampler's socket", || {
            self.path(&format!("nodes/{node}/run/socket")).exists()
        });
    }

    #[track_caller]
    pub fn truth(&self, run: &Value, node: &str, minor: u32) -> Truth {
        let edge_us = |edge: &str| {
            1000 * self.sql::<i64>(&format!(
                "SELECT {edge} FROM segment JOIN stay ON stay.id = segment.stay JOIN label ON label.id = node
                 WHERE job_id = {} AND text = '{node}'",
                run["job_id_raw"]
            )) - nvml_sim::boot_time_us()
        };
        let (from_us, to_us) = (edge_us("min(start_ms)"), edge_us("max(start_ms + length_ms)"));
        let (machine, script) = self.simulator(node);
        let gpu = Gpu { card: machine.card(minor).unwrap(), instance: None, script: &script };
        Truth {
            uuid: gpu.card.uuid.clone(),
            seconds: (to_us - from_us) as f64 / 1e6,
            joules: gpu.joules(from_us, to_us),
            busy_percent: gpu.busy_percent(from_us, to_us),
            counter_step_joules: 0.11
                * gpu.watts(to_us - 100_000).max(gpu.watts(from_us)).max(gpu.watts(to_us - 1))
                + 0.25 * gpu.profile().idle_watts,
        }
    }

    /// Asserts that a GPU of a run is this card, with its energy and efficiency.
    #[track_caller]
    pub fn assert_true(&self, run: &Value, gpu: usize, node: &str, minor: u32) {
        let (truth, gpu) = (self.truth(run, node, minor), &run["gpus"][gpu]);
        assert_eq!((&gpu["node"], &gpu["uuid"]), (&node.into(), &truth.uuid.into()));
        assert_near(&gpu["energy_joules"], truth.joules, truth.counter_step_joules);
        // The driver's samples are a sixth of a second long, and each edge can cut one.
        assert_near(&gpu["gpu_util_percent"], truth.busy_percent, 1.0 + 40.0 / truth.seconds);
        assert!(number(&gpu["coverage_percent"]) > 99.0, "{gpu:#}");
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.script("down").status();
        if std::thread::panicking() {
            self.dir.disable_cleanup(true);
            eprintln!("the cluster's files are kept in {}", self.dir.path().display());
            for node in ["n1", "n2"] {
                eprintln!(
                    "{node}: {:#?}\n{}",
                    self.log_of(node),
                    self.read(&format!("nodes/{node}/sampler.log"))
                );
            }
        }
    }
}
