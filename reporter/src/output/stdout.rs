//! Standard output, on which a closed pipe is no error.
//!
//! A reader such as `head` may leave at any time. The rest of the output is then dropped, and the
//! command carries on. So a change is never cut short, and the exit status is the command's own.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};

static READER_HAS_LEFT: AtomicBool = AtomicBool::new(false);

/// Buffered standard output. Colours are stripped unless it is a terminal and `NO_COLOR` is unset.
pub fn stdout() -> Box<dyn Write> {
    Box::new(BufWriter::new(UntilClosed(anstream::AutoStream::auto(io::stdout().lock()))))
}

pub fn shows_colours() -> bool {
    anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
}

/// The same as [`stdout`], for text that has colours only if it [`shows_colours`].
pub fn plain_stdout() -> Box<dyn Write> {
    Box::new(BufWriter::with_capacity(1 << 16, UntilClosed(io::stdout().lock())))
}

/// Writes all of `text` at once.
pub fn print(text: &str) -> io::Result<()> {
    let mut out = UntilClosed(io::stdout().lock());
    out.write_all(text.as_bytes())?;
    out.flush()
}

/// Writes `text` to the file `path`, or to standard output if that is `-`.
pub fn save(text: &str, path: &Path) -> Result<()> {
    if [Path::new("-"), Path::new("/dev/stdout")].contains(&path) {
        return Ok(print(text)?);
    }
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// Whether nobody reads the output any more. A long listing can then stop early.
pub fn reader_has_left() -> bool {
    READER_HAS_LEFT.load(Ordering::Relaxed)
}

/// A writer that drops what it is given once its pipe is closed.
struct UntilClosed<W>(W);

impl<W> UntilClosed<W> {
    fn attempt(&mut self, action: impl FnOnce(&mut W) -> io::Result<()>) -> io::Result<()> {
        if reader_has_left() {
            return Ok(());
        }
        match action(&mut self.0) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                READER_HAS_LEFT.store(true, Ordering::Relaxed);
                Ok(())
            }
            outcome => outcome,
        }
    }
}

impl<W: Write> Write for UntilClosed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|out| out.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(W::flush)
    }
}
