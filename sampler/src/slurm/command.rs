//! Runs one of Slurm's programs, with a deadline.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::Slurm;

const MAX_OUTPUT_BYTES: u64 = 256 << 20;

/// A program that was slow, and may not be broken.
#[derive(Debug, thiserror::Error)]
#[error("{program} gave no answer in {timeout_s} s")]
pub struct TimedOut {
    program: &'static str,
    timeout_s: u64,
}

pub struct Output {
    program: &'static str,
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn require_success(self) -> Result<Self> {
        if !self.succeeded {
            bail!(
                "{} failed: {}",
                self.program,
                self.stderr.lines().last().unwrap_or("no message")
            );
        }
        Ok(self)
    }
}

pub fn run(
    slurm: &Slurm,
    program: &'static str,
    words: &[&str],
    environment: &[(&str, &str)],
    timeout_s: u64,
) -> Result<Output> {
    let mut child = Command::new(slurm.program(program))
        .args(words)
        .env_clear()
        .envs(slurm.conf.iter().map(|conf| ("SLURM_CONF", conf)))
        .envs(environment.iter().copied())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    let deadline = Instant::now() + Duration::from_secs(timeout_s);
    let texts = [drain(child.stdout.take()), drain(child.stderr.take())]
        .map(|text| text.recv_timeout(deadline.saturating_duration_since(Instant::now())));
    let [Ok(stdout), Ok(stderr)] = texts else {
        let _ = child.kill();
        // It may be stuck in the driver, where even a killed process stays.
        thread::spawn(move || child.wait());
        bail!(TimedOut { program, timeout_s });
    };
    Ok(Output { program, succeeded: child.wait()?.success(), stdout, stderr })
}

fn drain(pipe: Option<impl Read + Send + 'static>) -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        let _ = pipe.map(|pipe| pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes));
        sender.send(String::from_utf8_lossy(&bytes).into_owned())
    });
    receiver
}
