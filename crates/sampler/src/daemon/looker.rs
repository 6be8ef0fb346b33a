//! Runs the process that looks at the cards, and ends it if it is in the way.
//!
//! A look has a process of its own, because killing that lets go of NVML at once, even if a card
//! hangs. It also keeps whatever the library leaks at each start out of the sampler.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::checkup_lock::CheckupLock;
use crate::clock::Moment;
use crate::engine::{LookOrder, Tidings};
use crate::host::upkeep;
use crate::look_command::MAX_TIME;
use crate::watch::Look;

const POLL: Duration = Duration::from_millis(15);
/// A process that is stuck in the driver cannot be killed, and must not hold up every later job.
const DEATH_TIME: Duration = Duration::from_secs(3);

/// Looks at the cards. A site with a Prolog or Epilog has a `lock`, which makes a hook wait until the
/// look has given way.
pub fn look(order: &LookOrder, library: &Path, lock: Option<CheckupLock>) -> Result<Tidings> {
    let is_in_the_way = || {
        lock.as_ref().is_some_and(CheckupLock::is_asked_to_leave)
            || lock.is_some() && upkeep::runs_any_script(&order.slurmds, Moment::now().boot_ms)
    };
    if is_in_the_way() || order.is_confirming && upkeep::is_reset_under_way(Moment::now().boot_ms) {
        return Ok(Tidings::GaveWay);
    }
    // This very program, even after an upgrade, so that both ends agree on the answer's form.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("gpuacct-sampler").arg("look").arg(library);
    command.args(order.is_thorough.then_some("--thorough"));
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut output = child.stdout.take().context("it has no output")?;
    let reader = thread::spawn(move || {
        let mut bytes = Vec::new();
        output.read_to_end(&mut bytes).map(|_| bytes)
    });
    let deadline = Instant::now() + MAX_TIME;
    let status = loop {
        thread::sleep(POLL);
        if let Some(status) = child.try_wait()? {
            break status;
        } else if is_in_the_way() {
            end(child, lock);
            return Ok(Tidings::GaveWay);
        } else if Instant::now() >= deadline {
            end(child, lock);
            bail!("NVML did not answer");
        }
    };
    drop(lock);
    ensure!(status.success(), "the look failed ({status})");
    let bytes = reader.join().ok().context("an internal error")??;
    let answer: Result<Box<Look>, String> = serde_json::from_slice(&bytes)?;
    answer.map(Tidings::Looked).map_err(anyhow::Error::msg)
}

/// Returns only when the process has gone, so that stuck ones never pile up.
fn end(mut child: Child, lock: Option<CheckupLock>) {
    let _ = child.kill();
    let deadline = Instant::now() + DEATH_TIME;
    while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
        thread::sleep(POLL);
    }
    drop(lock);
    let _ = child.wait();
}
