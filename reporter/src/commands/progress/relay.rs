//! Copies a command's output, or our own input, to our output, unchanged and at once, and looks for counts on the way.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
use rustix::io::{Errno, retry_on_intr};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions};

use super::counts::{NumberLines, Scanner};
use super::sender::Tally;
use crate::commands::wrapped;

const PIECE_BYTES: usize = 64 << 10;
/// The most that a command can have left unread. It is Linux's usual limit on the size of a pipe.
const MAX_LEFT_BYTES: usize = 1 << 20;
/// How long the last output may be stuck before a signal can end the wait.
const GRACE: Duration = Duration::from_secs(1);

/// The threads that copy stdout and stderr.
pub struct Relays {
    /// Closing it tells the threads that the command has ended.
    running: PipeWriter,
    /// Each thread's first failure to write. It is disconnected when all threads have ended.
    errors: Receiver<io::Error>,
}

impl Relays {
    /// Leads the output of `command` through new threads. After an error, `command` is unchanged.
    pub fn attach(command: &mut Command, scanner: &Scanner, tally: &Tally) -> io::Result<Self> {
        let (ended, running) = io::pipe()?;
        let (failed, errors) = mpsc::channel();
        let start = |output: BorrowedFd| -> io::Result<OwnedFd> {
            let output = File::from(output.try_clone_to_owned()?);
            let (input, commands_end) = channel_like(&output)?;
            let relay = Relay {
                input: input.into(),
                is_terminal: output.is_terminal(),
                output,
                ended: ended.try_clone()?,
                scanner: scanner.clone(),
                tally: tally.clone(),
                failed: Some(failed.clone()),
            };
            let alive = failed.clone();
            thread::Builder::new().spawn(move || {
                relay.run();
                drop(alive);
            })?;
            Ok(commands_end)
        };
        let stdout = start(io::stdout().as_fd())?;
        // Two streams that go to one place share one channel, which keeps them in order.
        let stderr =
            if is_stderr_stdout() { stdout.try_clone()? } else { start(io::stderr().as_fd())? };
        command.stdout(stdout).stderr(stderr);
        Ok(Self { running, errors })
    }

    /// Waits until the ended command's output is written, and returns the error if some was lost.
    pub fn finish(self, mut gives_up: impl FnMut() -> bool) -> Option<io::Error> {
        drop(self.running);
        let mut lost = None;
        loop {
            match self.errors.recv_timeout(GRACE) {
                Ok(error) => lost = Some(error),
                Err(RecvTimeoutError::Timeout) if gives_up() => {
                    return Some(io::Error::other("a signal came while nothing was reading it"));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return lost,
            }
        }
    }
}

/// Copies our input to our output, and counts the lines that are a number. It returns the first
/// failure to write, but reads on after it, because a closed pipe would kill the job's program.
pub fn copy_standard_input(tally: &Tally) -> io::Result<()> {
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if FileType::from_raw_mode(rustix::fs::fstat(&input)?.st_mode) == FileType::Fifo {
        // Slurm signals the whole pipeline, and the program may go on to save a checkpoint.
        wrapped::outlive_signals();
    }
    let mut lines = NumberLines::default();
    let mut buffer = vec![0; PIECE_BYTES];
    let mut outcome = Ok(());
    loop {
        let piece = match input.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => &buffer[..length],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        lines.feed(piece, |count| tally.put(count));
        match write_all(&output, piece) {
            // The program gets SIGPIPE, as it would without us.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return outcome,
            written => outcome = outcome.and(written),
        }
    }
    // The last line may lack its newline.
    lines.feed(b"\n", |count| tally.put(count));
    outcome
}

fn is_stderr_stdout() -> bool {
    let identity = |fd| rustix::fs::fstat(fd).ok().map(|file| (file.st_dev, file.st_ino));
    identity(io::stdout().as_fd()) == identity(io::stderr().as_fd())
}

/// Our end and the command's. In front of a terminal it is a terminal too, so that the command
/// buffers, colours and draws its output as it would without us.
fn channel_like(output: &File) -> io::Result<(OwnedFd, OwnedFd)> {
    pseudo_terminal_like(output)
        .or_else(|_| io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into())))
}

fn pseudo_terminal_like(output: &File) -> io::Result<(OwnedFd, OwnedFd)> {
    let mut settings = termios::tcgetattr(output)?;
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = pty::openpt(flags)?;
    pty::unlockpt(&ours)?;
    let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
    // The real terminal adds the carriage returns.
    settings.output_modes.remove(termios::OutputModes::OPOST);
    termios::tcsetattr(&theirs, OptionalActions::Now, &settings)?;
    termios::tcsetwinsize(&ours, termios::tcgetwinsize(output)?)?;
    Ok((ours, theirs))
}

/// One stream on its way from the command to our own output.
struct Relay {
    input: File,
    output: File,
    is_terminal: bool,
    ended: PipeReader,
    scanner: Scanner,
    tally: Tally,
    /// Takes the first failure to write.
    failed: Option<mpsc::Sender<io::Error>>,
}

impl Relay {
    fn run(mut self) {
        let is_open = self.copy();
        // The last line may lack its newline.
        self.scanner.feed(b"\n", |count| self.tally.put(count));
        if is_open {
            // The command has left a process in the background. That must neither hold the job's
            // script up, nor die of a closed pipe.
            let mut cat = Command::new("cat");
            let _ = cat.stdin(self.input).stdout(self.output).stderr(Stdio::null()).spawn();
        }
    }

    /// Copies all that the command writes. Returns whether another process may write more.
    fn copy(&mut self) -> bool {
        let mut piece = vec![0; PIECE_BYTES];
        while !self.has_command_ended() {
            if self.copy_piece(&mut piece).is_none() {
                return false;
            }
        }
        let mut copied_bytes = 0;
        while copied_bytes <= MAX_LEFT_BYTES && self.is_readable() {
            let Some(length) = self.copy_piece(&mut piece) else { return false };
            copied_bytes += length;
        }
        true
    }

    /// Waits until there is something to read, or the command has ended.
    fn has_command_ended(&self) -> bool {
        let mut awaited =
            [PollFd::new(&self.ended, PollFlags::IN), PollFd::new(&self.input, PollFlags::IN)];
        let _ = retry_on_intr(|| poll(&mut awaited, None));
        !awaited[0].revents().is_empty()
    }

    fn is_readable(&self) -> bool {
        let mut input = [PollFd::new(&self.input, PollFlags::IN)];
        retry_on_intr(|| poll(&mut input, Some(&Timespec::default()))) != Ok(0)
    }

    /// Returns the piece's length, or none if either side has been closed.
    fn copy_piece(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let length = match self.input.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Some(0),
            // A pseudo-terminal ends with an error.
            Ok(0) | Err(_) => return None,
            Ok(length) => length,
        };
        let piece = &buffer[..length];
        self.scanner.feed(piece, |count| self.tally.put(count));
        if self.is_terminal {
            let _ = termios::tcgetwinsize(&self.output)
                .and_then(|size| termios::tcsetwinsize(&self.input, size));
        }
        match write_all(&self.output, piece) {
            // Closing our end passes this on: the command gets SIGPIPE, as it would without us.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return None,
            Err(error) => drop(self.failed.take().map(|failed| failed.send(error))),
            Ok(()) => {}
        }
        Some(length)
    }
}

/// Like [`Write::write_all`], but it also waits for an output that somebody has made non-blocking.
fn write_all(mut output: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match output.write(bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(length) => bytes = &bytes[length..],
            Err(error)
                if matches!(Errno::from_io_error(&error), Some(Errno::AGAIN | Errno::INTR)) =>
            {
                let _ = poll(&mut [PollFd::new(output, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
