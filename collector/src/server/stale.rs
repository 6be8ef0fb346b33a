//! Notices that the config file is no longer the one that the collector runs with.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// On a thread of its own, since the file may be on a mount that hangs.
pub fn watch(path: Option<&Path>) -> Arc<AtomicBool> {
    let is_stale = Arc::new(AtomicBool::new(false));
    if let Some(path) = path.map(Path::to_owned) {
        let (at_start, is_stale) = (fs::read(&path).ok(), is_stale.clone());
        thread::spawn(move || {
            loop {
                thread::sleep(LOOK_EVERY);
                is_stale.store(fs::read(&path).ok() != at_start, Ordering::Relaxed);
            }
        });
    }
    is_stale
}
