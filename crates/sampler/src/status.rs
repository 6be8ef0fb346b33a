//! What `doctor` and `flush` ask of the running sampler: one line of JSON each way.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::state_dir::{SOCKET, StateDir};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Try again whatever has failed, so that a later [`Request::Status`] is of the present.
    Checkup,
    Status,
    /// The driver has been found to have persistence mode.
    Persistent,
    /// Try to deliver now, and answer after that.
    Flush,
    /// End the caps of the jobs that run now.
    RestorePower,
    /// Clear the faults that a card had until then. It is named by `NODE:GPU` or its UUID.
    Repaired {
        card: String,
        at_ms: i64,
    },
}

/// Each text is a reason, for an admin to read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub cannot_measure: Option<String>,
    pub cannot_store: Option<String>,
    /// Only in the answer to [`Request::Flush`].
    pub cannot_deliver: Option<String>,
    /// The UUID of the card that a [`Request::Repaired`] has cleared.
    pub repaired: Option<String>,
    /// Jobs that have ended, and still have a record to come.
    pub unfinished_jobs: usize,
    /// A Prolog or Epilog runs, so nothing of ours may hold NVML.
    pub is_paused: bool,
    /// The cards whose old power limits should be back by now, each with why a try has failed.
    pub left_capped: BTreeMap<String, Option<String>>,
}

/// Sends a line to the sampler, and returns its answer.
pub fn exchange<T: DeserializeOwned>(
    request: &impl Serialize,
    state: &StateDir,
    patience: Duration,
) -> io::Result<T> {
    let mut stream = UnixStream::connect(state.path(SOCKET))?;
    stream.set_read_timeout(Some(patience.max(Duration::from_millis(1))))?;
    stream.write_all(&[serde_json::to_vec(request)?, vec![b'\n']].concat())?;
    let mut line = String::new();
    BufReader::new(stream)
        .read_line(&mut line)
        .map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "it did not answer"))?;
    Ok(serde_json::from_str(&line)?)
}

/// Whether an error of [`exchange`] means that no sampler is running.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}
