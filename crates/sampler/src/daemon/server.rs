//! Where events come in: a socket that only root can use, and the inbox.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::Sender;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::message::{Caller, Message};
use crate::event::Event;
use crate::host::{self, Process};
use crate::state_dir::{INBOX, SOCKET, StateDir};
use crate::trust;

const MAX_EVENT_BYTES: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_millis(500);

/// Accepts hooks on a thread of its own.
pub fn listen(state: &StateDir, messages: Sender<Message>) -> Result<()> {
    let _ = fs::remove_file(state.path(SOCKET));
    let listener = UnixListener::bind(state.path(SOCKET))
        .with_context(|| format!("cannot listen on {}", state.shown(SOCKET).display()))?;
    thread::spawn(move || {
        for stream in listener.incoming() {
            match stream.map_err(Into::into).and_then(receive) {
                Ok(message) => drop(messages.send(message)),
                Err(error) => {
                    log::info!("a request was refused: {error:#}");
                    thread::sleep(Duration::from_millis(10));
                }
            }
        }
    });
    Ok(())
}

/// Reads one hook's event, or a question about the sampler. A caller that says nothing may have left its event in the inbox.
fn receive(stream: UnixStream) -> Result<Message> {
    let peer = rustix::net::sockopt::socket_peercred(&stream)?;
    let uid = peer.uid.as_raw();
    ensure!(trust::is_ours(uid), "it came from uid {uid}");
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let mut line = String::new();
    BufReader::new((&stream).take(MAX_EVENT_BYTES)).read_line(&mut line)?;
    if line.is_empty() {
        return Ok(Message::Inbox);
    }
    if let Ok(request) = serde_json::from_str(&line) {
        return Ok(Message::Status(request, Caller(stream)));
    }
    // The kernel gives the hook's id as this process sees it.
    let step = || Process::find(peer.pid.as_raw_pid().unsigned_abs())?.parent();
    let event = in_our_namespace(serde_json::from_str(&line)?, step);
    Ok(Message::Hook(Box::new(event), Caller(stream)))
}

/// Replaces the step of an event from another PID namespace, where its id was a different one.
fn in_our_namespace(mut event: Event, step: impl FnOnce() -> Option<Process>) -> Event {
    let is_foreign =
        event.pid_namespace.is_some_and(|theirs| Some(theirs) != host::pid_namespace());
    if let Some(named) = event.step_mut().filter(|_| is_foreign) {
        *named = step();
    }
    event
}

/// The events in the inbox, oldest first, with their file names. The caller removes them once they are checkpointed.
pub fn read_inbox(state: &StateDir) -> Vec<(String, Event)> {
    let read = |name: String| match serde_json::from_slice(&state.read(&name).ok()?) {
        Ok(event) => Some((name, in_our_namespace(event, || None))),
        Err(error) => {
            state.set_aside(&name, &error.to_string());
            None
        }
    };
    state.list(INBOX).unwrap_or_default().into_iter().filter_map(read).collect()
}
