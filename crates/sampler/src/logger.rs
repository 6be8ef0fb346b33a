//! The daemon's log. Warnings are also kept for the next hook, which puts them in slurmd's log,
//! where admins look first.

use std::fs;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use gpuacct_units::period::Zone;
use gpuacct_units::text::printable;

use crate::clock::Moment;
use crate::state_dir::{LOG, StateDir};

const MAX_LOG_BYTES: u64 = 1 << 20;
const MAX_NOTICES: usize = 8;

static NOTICES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Writes to the state directory if there is one, and otherwise to stderr.
struct Logger(Option<Arc<StateDir>>);

pub fn start(state: Option<Arc<StateDir>>) {
    let _ = log::set_boxed_logger(Box::new(Logger(state)));
    log::set_max_level(log::LevelFilter::Info);
    std::panic::set_hook(Box::new(|panic| log::error!("internal error: {panic}")));
}

pub fn take_notices() -> Vec<String> {
    std::mem::take(&mut NOTICES.lock().unwrap_or_else(PoisonError::into_inner))
}

fn append(state: &StateDir, line: &str) -> io::Result<()> {
    let mut file = StateDir::options().append(true).create(true).open(state.path(LOG))?;
    let time = Zone::UTC.local(Moment::now().wall_ms);
    let (hour, minute, second) = time.to_hms();
    file.write_all(
        format!("{}T{hour:02}:{minute:02}:{second:02}Z {line}\n", time.date()).as_bytes(),
    )?;
    if file.metadata()?.len() > MAX_LOG_BYTES {
        fs::rename(state.path(LOG), state.path(&format!("{LOG}.1")))?;
    }
    Ok(())
}

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let message = printable(&record.args().to_string()).into_owned();
        let line = format!("{} {message}", record.level());
        let _ = match &self.0 {
            Some(state) => append(state, &line),
            None => writeln!(io::stderr(), "{line}"),
        };
        let mut notices = NOTICES.lock().unwrap_or_else(PoisonError::into_inner);
        if record.level() <= log::Level::Warn
            && notices.len() < MAX_NOTICES
            && !notices.contains(&message)
        {
            notices.push(message);
        }
    }

    fn flush(&self) {}
}

/// Logs a fault that is retried when it begins, changes and ends, and not at every try.
#[derive(Debug, Default)]
pub struct LogOnce(Option<String>);

impl LogOnce {
    pub fn raise(&mut self, message: String) {
        if self.0.as_ref() != Some(&message) {
            log::warn!("{message}");
            self.0 = Some(message);
        }
    }

    pub fn clear(&mut self) {
        if let Some(message) = self.0.take() {
            log::info!("no longer so: {message}");
        }
    }

    pub fn message(&self) -> Option<&str> {
        self.0.as_deref()
    }

    pub fn is_raised(&self) -> bool {
        self.0.is_some()
    }
}
