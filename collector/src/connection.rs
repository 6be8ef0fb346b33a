//! What is known about one open connection.

use std::net::SocketAddr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use tokio::sync::Notify;

use crate::permits::Permit;

pub struct Connection {
    pub peer: SocketAddr,
    /// Whether it has sent a request's header, and so is not just taking up room.
    pub has_spoken: AtomicBool,
    /// Its user's permit. It is held until the reply has been sent, which frees the reply's memory.
    pub permit: OnceLock<Permit>,
    /// Signals that the reply is ready to be sent.
    pub replied: Notify,
}

impl Connection {
    pub fn new(peer: SocketAddr) -> Self {
        Self {
            peer,
            has_spoken: AtomicBool::new(false),
            permit: OnceLock::new(),
            replied: Notify::new(),
        }
    }
}
