//! The collector's log, on stderr.

use std::io::Write;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Clients cause most lines, and must not be able to fill the disk.
const MAX_LINES_PER_SECOND: u32 = 20;

/// The second that is under way, and how many lines it has had.
struct Second {
    began: Instant,
    lines: u32,
}

struct Logger(Mutex<Second>);

/// Starts logging, unless the program already has a logger.
pub fn start() {
    let logger = Logger(Mutex::new(Second { began: Instant::now(), lines: 0 }));
    if log::set_boxed_logger(Box::new(logger)).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let mut second = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if second.began.elapsed() >= Duration::from_secs(1) {
            *second = Second { began: Instant::now(), lines: 0 };
        }
        second.lines += 1;
        if second.lines <= MAX_LINES_PER_SECOND {
            let line = record.args().to_string().replace(char::is_control, "?");
            let _ = writeln!(std::io::stderr(), "{line}");
        }
    }

    fn flush(&self) {}
}
