//! `gpuacct progress`: tells the node's sampler how much work a job has done.
//!
//! It runs inside jobs, so a problem with the config or the sampler is a warning. The job goes on.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, bail};
use gpuacct_config::Config;
use gpuacct_record::{Progress, ProgressReply, ProgressUpdate};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};

use crate::messages::{UsageError, note};

const SOCKET_TIMEOUT: Duration = Duration::from_secs(1);
const SEND_EVERY: Duration = Duration::from_secs(1);
const MAX_LINE_BYTES: u64 = 4096;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpuacct progress 120000 samples
  python train.py | gpuacct progress - tokens")]
pub struct Options {
    /// The work done so far in this run, or - to read such counts from standard input, one a line
    count: String,
    /// A word, such as steps, tokens or samples
    #[arg(value_parser = unit)]
    unit: String,
    /// Add each count to the earlier ones, instead of taking it as the total so far
    #[arg(long)]
    add: bool,
    /// The rank that the count belongs to. The job's work is the sum over its ranks
    #[arg(long, env = "SLURM_PROCID", default_value_t = 0)]
    rank: u32,
}

fn unit(text: &str) -> Result<String, &'static str> {
    Progress::is_unit(text)
        .then(|| text.into())
        .ok_or("a unit is a word of at most 24 bytes, such as tokens")
}

/// Reads a count, in any form that programs print, such as `1.5e6` or `1200.0`.
fn count(text: &str) -> Option<u64> {
    let count = text.trim().parse::<f64>().ok()?;
    (0.0..=Progress::MAX_COUNT as f64).contains(&count).then_some(count.round() as u64)
}

pub fn run(options: &Options, config_path: Option<&Path>) -> Result<()> {
    let single = match &*options.count {
        "-" => None,
        text => Some(count(text).ok_or_else(|| {
            UsageError(format!("`{text}` is not a count; write a number from 0 to 2^53, or -"))
        })?),
    };
    let job = env::var("SLURM_JOB_ID")
        .ok()
        .and_then(|id| id.parse().ok())
        .zip(env::var("SLURMD_NODENAME").ok());
    let pass_input_on = || {
        if single.is_none() {
            read_counts(drop);
        }
    };
    let Some((job_id, node)) = job else {
        pass_input_on();
        bail!("this is not inside a Slurm job on its node; run it in a batch script or under srun");
    };
    let config = match Config::load_for_node(config_path) {
        Ok((config, _)) => config,
        Err(error) => {
            note(format_args!("no count will be recorded: {error:#}"));
            pass_input_on();
            return Ok(());
        }
    };
    let update = ProgressUpdate {
        job_id,
        unit: options.unit.clone(),
        rank: options.rank,
        count: 0,
        adds: options.add,
    };
    let mut client = ProgressClient {
        dir: config.sampler.state_dir(&node),
        update,
        pending: single,
        last_error: None,
    };
    if single.is_none() {
        client.follow_input()?;
    }
    for _ in 0..5 {
        client.send()?;
        if client.pending.is_none() {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(100));
    }
    note(format_args!(
        "the last count was not recorded: {}",
        client.last_error.unwrap_or_default()
    ));
    Ok(())
}

/// Sends counts to the sampler's socket.
struct ProgressClient {
    /// The sampler's state directory, which holds the socket.
    dir: PathBuf,
    update: ProgressUpdate,
    /// The count that the sampler has not accepted yet.
    pending: Option<u64>,
    last_error: Option<String>,
}

impl ProgressClient {
    /// Sends the counts on standard input, at most one a second. It reads to the end even after a
    /// refusal, because a closed pipe would kill the job's program.
    fn follow_input(&mut self) -> Result<()> {
        let (sender, counts) = mpsc::sync_channel(1024);
        thread::spawn(move || read_counts(|count| sender.send(count).unwrap_or(())));
        let mut due = Instant::now();
        let mut outcome = Ok(());
        loop {
            match counts.recv_timeout(SEND_EVERY) {
                Ok(count) => {
                    let before = self.pending.filter(|_| self.update.adds).unwrap_or(0);
                    self.pending = Some(before.saturating_add(count));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return outcome,
            }
            if outcome.is_ok() && Instant::now() >= due {
                outcome = self.send();
                due = Instant::now() + SEND_EVERY;
            }
        }
    }

    /// Sends the pending count. Only a refusal is an error. After any other failure the count stays
    /// pending.
    fn send(&mut self) -> Result<()> {
        let Some(count) = self.pending else { return Ok(()) };
        match self.exchange(&ProgressUpdate { count, ..self.update.clone() }) {
            Ok(ProgressReply::Taken) => self.pending = None,
            Ok(ProgressReply::Refused(why)) => bail!(why),
            Ok(ProgressReply::Ignored(why)) => self.last_error = Some(why),
            Ok(ProgressReply::Busy) => {
                self.last_error =
                    Some("the sampler takes at most 50 counts a second from a user".into())
            }
            Err(error) => {
                self.last_error =
                    Some(format!("the sampler in {} does not answer ({error})", self.dir.display()))
            }
        }
        Ok(())
    }

    fn exchange(&self, update: &ProgressUpdate) -> io::Result<ProgressReply> {
        // Through the open directory, since a socket's own path may be only 107 bytes long.
        let dir = File::open(&self.dir)?;
        let path = format!("/proc/self/fd/{}/{}", dir.as_raw_fd(), ProgressUpdate::SOCKET);
        let mut stream =
            UnixStream::from(net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?);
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
}

/// Gives each count on standard input to `take`. Other lines are copied to standard output, so that
/// all of a program's output can be piped in.
fn read_counts(mut take: impl FnMut(u64)) {
    let mut input = io::stdin().lock();
    let mut line = Vec::new();
    let mut is_line_start = true;
    while (&mut input)
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut line)
        .is_ok_and(|length| length > 0)
    {
        match str::from_utf8(&line).ok().and_then(count).filter(|_| is_line_start) {
            Some(count) => take(count),
            None => drop(io::stdout().write_all(&line)),
        }
        is_line_start = line.ends_with(b"\n");
        line.clear();
    }
    let _ = io::stdout().flush();
}
