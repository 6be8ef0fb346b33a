//! Runs another program, and gives up on it at a deadline. For Slurm's own, use [`crate::command`].

use std::io::{self, Read, Write};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// What a program prints beyond this, on either stream, is not read.
const MAX_OUTPUT_BYTES: u64 = 256 << 20;
/// How often to look whether a program that is silent has ended.
const POLL: Duration = Duration::from_millis(20);
/// How long a program's children may keep its output open after it has ended.
const LINGER: Duration = Duration::from_secs(2);

/// A program that has ended.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {program}: {cause}")]
    Start { program: String, cause: io::Error },
    /// The program has been killed. It may have been slow, and not broken.
    #[error("{program} gave no answer in {} s", timeout.as_secs())]
    TimedOut { program: String, timeout: Duration },
    #[error("{program} failed: {message}")]
    Failed { program: String, message: String },
}

/// Runs `command` with `input` as its standard input, and collects what it prints.
pub fn run(command: &mut Command, input: &[u8], timeout: Duration) -> Result<Output, Error> {
    let mut child = start(command.stdout(Stdio::piped()).stderr(Stdio::piped()), input)?;
    let streams = [read_all(child.stdout.take()), read_all(child.stderr.take())];
    let status = wait(child, name(command), timeout)?;
    let [stdout, stderr] = streams.map(|text| text.recv_timeout(LINGER).unwrap_or_default());
    Ok(Output { status, stdout, stderr })
}

/// Like [`run`], but the program prints to this process's own stdout and stderr.
pub fn status(command: &mut Command, input: &[u8], timeout: Duration) -> Result<ExitStatus, Error> {
    wait(start(command, input)?, name(command), timeout)
}

/// A program whose output is being read. It is killed at its deadline, which ends the output.
pub struct Running(JoinHandle<Result<ExitStatus, Error>>);

impl Running {
    pub fn wait(self) -> Result<ExitStatus, Error> {
        self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// Like [`status`], for an output that is too large to collect.
pub fn stream(command: &mut Command, timeout: Duration) -> Result<(ChildStdout, Running), Error> {
    let mut child = start(command.stdout(Stdio::piped()), b"")?;
    let output = child.stdout.take().expect("it is piped");
    let program = name(command);
    Ok((output, Running(thread::spawn(move || wait(child, program, timeout)))))
}

pub(crate) fn name(command: &Command) -> String {
    command.get_program().to_string_lossy().into_owned()
}

fn start(command: &mut Command, input: &[u8]) -> Result<Child, Error> {
    let spawned = command.stdin(Stdio::piped()).spawn();
    let mut child = spawned.map_err(|cause| Error::Start { program: name(command), cause })?;
    if let Some(mut stdin) = child.stdin.take().filter(|_| !input.is_empty()) {
        // A program that does not read it says so by its status.
        let input = input.to_vec();
        thread::spawn(move || stdin.write_all(&input));
    }
    Ok(child)
}

fn wait(mut child: Child, program: String, timeout: Duration) -> Result<ExitStatus, Error> {
    let failed = |cause| Error::Start { program: program.clone(), cause };
    let deadline = Instant::now() + timeout;
    let mut pause = Duration::from_micros(100);
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait().map_err(failed)? {
            return Ok(status);
        }
        thread::sleep(pause);
        pause = (pause * 5 / 4).min(POLL);
    }
    let _ = child.kill();
    // It may be stuck in a driver, where even a killed process stays.
    thread::spawn(move || child.wait());
    Err(Error::TimedOut { program, timeout })
}

fn read_all(pipe: Option<impl Read + Send + 'static>) -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        if let Some(pipe) = pipe {
            let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes);
        }
        sender.send(String::from_utf8_lossy(&bytes).into_owned())
    });
    receiver
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, input: &[u8], timeout_ms: u64) -> Result<Output, Error> {
        run(Command::new("sh").args(["-c", script]), input, Duration::from_millis(timeout_ms))
    }

    #[test]
    fn more_than_a_pipe_holds_goes_in_and_comes_out() {
        let output = shell("cat; echo oops >&2; exit 3", &[b'x'; 200_000], 60_000).unwrap();
        assert_eq!(
            (output.status.code(), output.stdout.len(), &*output.stderr),
            (Some(3), 200_000, "oops\n")
        );
    }

    #[test]
    fn a_stream_ends_at_its_deadline_and_says_so() {
        let mut sleep = Command::new("sleep");
        let (mut output, running) = stream(sleep.arg("600"), Duration::from_millis(20)).unwrap();
        assert_eq!(output.read(&mut [0]).unwrap(), 0);
        assert!(matches!(running.wait(), Err(Error::TimedOut { .. })));
    }

    #[test]
    fn a_program_that_hangs_or_is_missing_is_an_error() {
        assert!(matches!(shell("exec sleep 600 >&- 2>&-", b"", 20), Err(Error::TimedOut { .. })));
        let missing = run(&mut Command::new("/no/such/program"), b"", Duration::from_secs(60));
        assert!(matches!(missing, Err(Error::Start { .. })));
    }
}
