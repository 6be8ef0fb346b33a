//! What the daemon's threads send to its main loop.

use std::io::Write;
use std::os::unix::net::UnixStream;

use gpuacct_record::ProgressUpdate;
use serde::Serialize;

use crate::engine::Input;
use crate::event::Event;
use crate::status::Request;

pub enum Message {
    Hook(Box<Event>, Caller),
    Progress {
        update: ProgressUpdate,
        uid: u32,
        caller: Caller,
    },
    Status(Request, Caller),
    /// There may be a new event in the inbox.
    Inbox,
    /// The collector's settings have changed.
    SiteSettings,
    /// The outcome of an action.
    Outcome(Input),
    Stop,
}

/// A process that waits on a socket for one line of JSON.
pub struct Caller(pub UnixStream);

impl Caller {
    /// Sends the reply. The caller may have given up, which is harmless.
    pub fn reply(mut self, reply: &impl Serialize) {
        let line = serde_json::to_string(reply).unwrap_or_default() + "\n";
        let _ = self.0.write_all(line.as_bytes());
    }
}
