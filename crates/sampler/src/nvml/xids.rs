//! The thread that fetches Xids from the driver's queue, whenever a card is read.
//!
//! It is not a card's thread, because the worst Xids come just when their card stops answering.
//! It never waits inside the driver, since such a wait cannot be ended when NVML must be let go of.

use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;
use std::{iter, thread};

use super::raw::XidSet;
use super::worker::Message;
use crate::clock::Moment;
use crate::measure::XidEvent;

/// After this many Xids in a row, a card is in a storm of them, and the rest are fetched slowly.
const STORM_XIDS: usize = 100;

/// Empties the queue at each request, which names the time of a reading.
///
/// The driver does not say when an Xid came, so it is dated just after the request before. Cards are
/// read as each job starts and ends, so that time is in the job during which it came.
pub fn serve(events: &XidSet, requests: &Receiver<Moment>, messages: &Sender<Message>) {
    let mut emptied_ms = Moment::now().boot_ms;
    while let Ok(mut at) = requests.recv() {
        for (count, (handle, code, gpu_instance_id)) in iter::from_fn(|| events.next()).enumerate()
        {
            let event = XidEvent { boot_ms: emptied_ms + 1, code, gpu_instance_id };
            if messages.send(Message::Xid(handle, event)).is_err() {
                return;
            }
            if count >= STORM_XIDS {
                thread::sleep(Duration::from_millis(1));
                // A storm can go on through many readings.
                if let Some(later) = requests.try_iter().last() {
                    (emptied_ms, at) = (at.boot_ms, later);
                }
            }
        }
        emptied_ms = at.boot_ms;
        let _ = messages.send(Message::XidsFetched(at));
    }
}
