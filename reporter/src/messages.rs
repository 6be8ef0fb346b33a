//! Notes, questions and usage errors, which go to stderr.

use std::fmt;
use std::io::{self, IsTerminal, Write};

use gpuacct_units::text;

/// A mistake on the command line that clap cannot see. The program exits with status 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// Prints a line on stderr, where it cannot end up in a CSV file.
pub fn note(message: impl fmt::Display) {
    let _ = writeln!(io::stderr(), "gpuacct: {}", text::printable(&message.to_string()));
}

/// Whether someone is at a terminal to answer. A script is never asked.
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks a question. Only "y" and "yes" agree.
pub fn confirm(question: &str) -> io::Result<bool> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}
