//! The socket on which jobs report their progress. Any user can reach it, so it shares nothing
//! with the hooks' socket, and takes little from each user.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use gpuacct_record::{ProgressReply, ProgressUpdate};

use super::message::{Caller, Message};
use crate::state_dir::StateDir;

const MAX_BYTES: u64 = 256;
const PATIENCE: Duration = Duration::from_millis(200);
/// Each message puts its user this far in debt, and a debt over the limit is refused: fifty
/// messages a second, after a burst of five hundred.
const COST: Duration = Duration::from_millis(20);
const MAX_DEBT: Duration = Duration::from_secs(10);
/// After each connection, so that all users together cannot keep the sampler busy.
const PAUSE: Duration = Duration::from_millis(2);

/// Accepts reports on a thread of its own.
pub fn listen(state: &StateDir, messages: Sender<Message>) -> io::Result<()> {
    let path = state.path(ProgressUpdate::SOCKET);
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o666))?;
    thread::spawn(move || {
        let mut paid_at = HashMap::new();
        for stream in listener.incoming() {
            if let Some(message) = stream.ok().and_then(|stream| receive(stream, &mut paid_at)) {
                let _ = messages.send(message);
            }
            thread::sleep(PAUSE);
        }
    });
    Ok(())
}

/// Reads one report, unless its user has sent too many. `paid_at` says when each user's debt will
/// have run out.
fn receive(stream: UnixStream, paid_at: &mut HashMap<u32, Instant>) -> Option<Message> {
    let uid = rustix::net::sockopt::socket_peercred(&stream).ok()?.uid.as_raw();
    let now = Instant::now();
    paid_at.retain(|_, paid_at| *paid_at > now);
    let paid_at = paid_at.entry(uid).or_insert(now);
    let mut update = None;
    if *paid_at <= now + MAX_DEBT {
        // One read, so that a sender cannot hold the thread by sending a byte at a time.
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        let mut reader = BufReader::new((&stream).take(MAX_BYTES));
        update = reader.fill_buf().ok().and_then(|line| serde_json::from_slice(line).ok());
        *paid_at += COST + 20 * now.elapsed();
    }
    let caller = Caller(stream);
    let Some(update) = update else {
        caller.reply(&ProgressReply::Busy);
        return None;
    };
    Some(Message::Progress { update, uid, caller })
}
