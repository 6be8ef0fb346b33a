//! How a count reaches the sampler: through its socket, or from a login host through a job step.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt};

use gpuacct_config::Config;
use gpuacct_record::{ProgressReply, ProgressUpdate};
use gpuacct_slurm::command::Command;
use gpuacct_slurm::hostlist;
use gpuacct_units::text;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};

const SOCKET_TIMEOUT: Duration = Duration::from_secs(1);
const STEP_TIMEOUT: Duration = Duration::from_secs(10);
/// The variables that tell srun how to reach Slurm. Its others would size the step like the job.
const KEPT_FOR_SRUN: [&str; 4] =
    ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_WORKING_CLUSTER"];

/// The variable that makes `gpuacct progress` print its reply. Unlike a flag, it does no harm on a
/// node that has yet to be upgraded.
pub const WANTS_REPLY: &str = "GPUACCT_PROGRESS_REPLY";

/// Why a count was not recorded.
pub enum Failure {
    /// The caller is not in a job of its own, so no count will be taken.
    Refused(String),
    /// The count can be sent again.
    Missed(String),
    /// The count may have arrived.
    Unconfirmed(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused(why) | Self::Missed(why) | Self::Unconfirmed(why)) = self;
        f.write_str(why)
    }
}

pub enum Route {
    /// The socket in the state directory of this node's sampler.
    Socket { state_dir: PathBuf },
    /// A step that runs `gpuacct progress` on the job's first node. It is for salloc's own shell.
    /// The node is always the same, because the counts of different nodes are added up.
    Step { node: String, config_path: Option<PathBuf> },
}

impl Route {
    /// The job that this process is in, and the way to its sampler.
    pub fn find(config_path: Option<&Path>) -> Result<(u32, Self), Failure> {
        let outside = || {
            Failure::Refused(
                "this is not inside a Slurm job; run it in a batch script, or under srun or salloc"
                    .into(),
            )
        };
        let job_id =
            env::var("SLURM_JOB_ID").ok().and_then(|id| id.parse().ok()).ok_or_else(outside)?;
        let route = if let Ok(node) = env::var("SLURMD_NODENAME") {
            let config = Config::load_for_node(config_path)
                .map_err(|error| Failure::Missed(error.to_string()))?;
            Self::Socket { state_dir: config.sampler.state_dir(&node) }
        } else {
            let nodes = env::var("SLURM_JOB_NODELIST").ok();
            let first = nodes.and_then(|list| hostlist::expand(&list).ok()?.into_iter().next());
            Self::Step {
                node: first.ok_or_else(outside)?,
                config_path: config_path.map(Into::into),
            }
        };
        Ok((job_id, route))
    }

    /// The time between two counts. Each step is work for slurmctld, and a row in sacct.
    pub fn interval(&self) -> Duration {
        Duration::from_secs(if matches!(self, Self::Socket { .. }) { 1 } else { 300 })
    }

    /// How often the last count is tried. In a step, the command on the node tries again by itself.
    pub fn last_tries(&self) -> u32 {
        if matches!(self, Self::Socket { .. }) { 5 } else { 1 }
    }

    pub fn send(&self, update: &ProgressUpdate) -> Result<(), Failure> {
        match self {
            Self::Socket { state_dir } => by_socket(state_dir, update),
            Self::Step { node, config_path } => by_step(node, config_path.as_deref(), update),
        }
    }
}

fn by_socket(state_dir: &Path, update: &ProgressUpdate) -> Result<(), Failure> {
    outcome_of(exchange(state_dir, update).map_err(|error| {
        Failure::Missed(format!("the sampler in {} does not answer ({error})", state_dir.display()))
    })?)
}

fn outcome_of(reply: ProgressReply) -> Result<(), Failure> {
    Err(match reply {
        ProgressReply::Taken => return Ok(()),
        ProgressReply::Refused(why) => Failure::Refused(why),
        ProgressReply::Ignored(why) => Failure::Missed(why),
        ProgressReply::Busy => {
            Failure::Missed("the sampler takes at most 50 counts a second from a user".into())
        }
    })
}

fn exchange(state_dir: &Path, update: &ProgressUpdate) -> io::Result<ProgressReply> {
    // Through the open directory, since a socket's own path may be only 107 bytes long.
    let dir = File::open(state_dir)?;
    let path = format!("/proc/self/fd/{}/{}", dir.as_raw_fd(), ProgressUpdate::SOCKET);
    let flags = net::SocketFlags::CLOEXEC;
    let mut stream =
        UnixStream::from(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?);
    // This also bounds the wait for a sampler whose queue of connections is full.
    stream.set_write_timeout(Some(SOCKET_TIMEOUT))?;
    net::connect(&stream, &SocketAddrUnix::new(path)?)?;
    stream.set_read_timeout(Some(SOCKET_TIMEOUT))?;
    // A sampler that is busy answers without reading.
    let _ = stream.write_all(&serde_json::to_vec(update)?);
    let mut line = String::new();
    match BufReader::new(stream.take(1024)).read_line(&mut line) {
        // The sampler has the message and will read it. Sending it again could add it twice.
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(ProgressReply::Taken),
        read => Ok(read.and_then(|_| Ok(serde_json::from_str(&line)?))?),
    }
}

fn by_step(node: &str, config_path: Option<&Path>, update: &ProgressUpdate) -> Result<(), Failure> {
    let mut srun = Command::new("srun");
    srun.without_variables(|name| {
        (name.starts_with("SLURM_") || name.starts_with("SRUN_")) && !KEPT_FOR_SRUN.contains(&name)
    });
    // Ctrl-C is meant for the user's command.
    srun.in_own_group()
        .env(WANTS_REPLY, "true")
        .args([format!("--jobid={}", update.job_id), format!("--nodelist={node}")])
        .args(["--overlap", "--nodes=1", "--ntasks=1", "--gres=none", "--mpi=none", "--quiet"])
        .args(["--job-name=gpuacct-progress", "--chdir=/"])
        .arg(env::current_exe().unwrap_or_else(|_| "gpuacct".into()))
        .args(["progress", &update.count.to_string(), &update.unit])
        .arg(format!("--rank={}", update.rank))
        .args(update.adds.then_some("--add"));
    if let Some(path) = config_path.and_then(|path| std::path::absolute(path).ok()) {
        srun.arg("--config").arg(path);
    }
    let ran = srun.within(STEP_TIMEOUT).run().map_err(|error| match error {
        gpuacct_slurm::child::Error::Start { .. } => Failure::Missed(error.to_string()),
        _ => Failure::Unconfirmed(error.to_string()),
    })?;
    // A site's TaskProlog can print lines of its own.
    match ran.stdout.lines().find_map(|line| serde_json::from_str(line).ok()) {
        Some(reply) => {
            outcome_of(reply).map_err(|why| Failure::Missed(format!("on {node}, {why}")))
        }
        None if ran.status.success() => Ok(()),
        None => Err(Failure::Unconfirmed(text::fit(&ran.stderr.trim().replace('\n', "; "), 200))),
    }
}

/// The node's side of [`by_step`]: tells the login host what became of the count.
pub fn print_reply(outcome: Result<(), Failure>) -> io::Result<()> {
    let reply = outcome
        .map_or_else(|why| ProgressReply::Ignored(why.to_string()), |()| ProgressReply::Taken);
    crate::output::print(&(serde_json::to_string(&reply)? + "\n"))
}
