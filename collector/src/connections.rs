//! Bounds how many connections are open, and for how long. Each carries one request.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};

use crate::handler::{Service, Turn};
use crate::serve::log;

const MAX_CONNECTIONS: u64 = 4096;
/// For the database and MUNGE.
const SPARE_DESCRIPTORS: u64 = 64;
const MAX_HEADER_BYTES: usize = 8192;
const HEADER_TIME: Duration = Duration::from_secs(5);
const SEND_TIME: Duration = Duration::from_secs(30);

pub struct Connection {
    pub peer: SocketAddr,
    /// It has sent a request's header, so it is not just taking up room.
    has_spoken: AtomicBool,
    /// Held until the reply has been sent, since that is when its memory is freed.
    pub turn: OnceLock<Turn>,
    replied: Notify,
}

pub struct Connections {
    service: Arc<Service>,
    limit: usize,
    tasks: JoinSet<()>,
    /// Oldest first.
    silent: VecDeque<(std::sync::Weak<Connection>, AbortHandle)>,
}

impl Connections {
    pub fn new(service: Arc<Service>) -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = descriptors.saturating_sub(SPARE_DESCRIPTORS).min(MAX_CONNECTIONS) as usize;
        Self { service, limit, tasks: JoinSet::new(), silent: VecDeque::new() }
    }

    /// At the limit, the connection that has been silent longest makes room.
    pub async fn admit(&mut self, accepted: io::Result<(TcpStream, SocketAddr)>) {
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                log(format_args!("cannot accept a connection: {error}"));
                return tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        while self.tasks.try_join_next().is_some() {}
        let has_spoken = |(connection, _): &mut (std::sync::Weak<Connection>, _)| {
            connection
                .upgrade()
                .is_none_or(|connection| connection.has_spoken.load(Ordering::Relaxed))
        };
        while self.silent.pop_front_if(has_spoken).is_some() {}
        if self.tasks.len() >= self.limit {
            let Some((_, oldest)) = self.silent.pop_front() else {
                let _ = stream
                    .try_write(b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\n\r\n");
                return log(format_args!(
                    "{peer}: refused, since {} connections are open",
                    self.limit
                ));
            };
            oldest.abort();
            self.tasks.join_next().await;
        }
        let (has_spoken, turn, replied) = Default::default();
        let connection = Arc::new(Connection { peer, has_spoken, turn, replied });
        let watched = Arc::downgrade(&connection);
        self.silent.push_back((
            watched,
            self.tasks.spawn(serve(stream, connection, self.service.clone())),
        ));
    }

    /// Lets requests that are under way finish.
    pub async fn drain(mut self, patience: Duration) {
        let _ = tokio::time::timeout(patience, async {
            while self.tasks.join_next().await.is_some() {}
        })
        .await;
    }
}

async fn serve(stream: TcpStream, connection: Arc<Connection>, service: Arc<Service>) {
    let _ = stream.set_nodelay(true);
    let handle = |request| async {
        connection.has_spoken.store(true, Ordering::Relaxed);
        let response = service.respond(request, &connection).await;
        connection.replied.notify_one();
        Ok::<_, std::convert::Infallible>(response)
    };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIME)
        .max_header_size(MAX_HEADER_BYTES)
        .keep_alive(false);
    let slow_reader = async {
        connection.replied.notified().await;
        tokio::time::sleep(SEND_TIME).await;
    };
    tokio::select! {
        _ = http.serve_connection(TokioIo::new(stream), service_fn(handle)) => {}
        () = slow_reader => {}
    }
}
