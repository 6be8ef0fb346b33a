//! Tells whether the config file is still the one that the collector runs with.

use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tokio::sync::watch;

/// How long to wait for the file. After this, the last result is used.
const PATIENCE: Duration = Duration::from_millis(500);

/// The result of reading the file once.
struct Look {
    began: Instant,
    is_stale: bool,
}

/// Reads the file on a thread of its own, since it may be on a mount that hangs.
pub struct ConfigWatch {
    nudge: SyncSender<()>,
    latest: watch::Receiver<Look>,
}

impl ConfigWatch {
    pub fn start(path: Option<&Path>) -> Self {
        let path = path.map(Path::to_owned);
        let read = move || fs::read(path.as_ref()?).ok();
        let at_start = read();
        let (nudge, nudges) = mpsc::sync_channel(1);
        let (looks, latest) = watch::channel(Look { began: Instant::now(), is_stale: false });
        thread::spawn(move || {
            for () in nudges {
                let began = Instant::now();
                looks.send_replace(Look { began, is_stale: read() != at_start });
            }
        });
        Self { nudge, latest }
    }

    /// Whether the file has changed. It is read afresh, since a script may change the rates and close
    /// a month straight after.
    pub async fn is_stale(&self) -> bool {
        let asked = Instant::now();
        let mut latest = self.latest.clone();
        // A nudge that is already waiting serves just as well.
        let _ = self.nudge.try_send(());
        let _ = tokio::time::timeout(PATIENCE, latest.wait_for(|look| look.began >= asked)).await;
        self.latest.borrow().is_stale
    }
}
