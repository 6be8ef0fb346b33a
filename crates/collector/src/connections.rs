//! Bounds how many connections are open, and for how long.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use gpuacct_link::tls;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use crate::connection::Connection;
use crate::handler::Service;
use crate::handshake::{Caller, Greeter};

const MAX_CONNECTIONS: u64 = 4096;
/// The file descriptors that are kept for the database and for credentials.
const SPARE_DESCRIPTORS: u64 = 64;
const MAX_HEADER_BYTES: usize = 8192;
const HEADER_TIME: Duration = Duration::from_secs(5);
const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
const SEND_TIME: Duration = Duration::from_secs(30);

/// A connection that may not have sent a request yet.
struct Newcomer {
    connection: Weak<Connection>,
    task: AbortHandle,
}

/// The connections that are open.
pub struct Connections {
    greeter: Arc<Greeter>,
    service: Arc<Service>,
    limit: usize,
    tasks: JoinSet<()>,
    /// The oldest comes first.
    silent: VecDeque<Newcomer>,
}

impl Connections {
    pub fn new(greeter: Greeter, service: Arc<Service>) -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = descriptors.saturating_sub(SPARE_DESCRIPTORS).min(MAX_CONNECTIONS) as usize;
        Self {
            greeter: greeter.into(),
            service,
            limit,
            tasks: JoinSet::new(),
            silent: VecDeque::new(),
        }
    }

    /// Serves a new connection. At the limit, the connection that has been silent longest makes room.
    pub async fn admit(&mut self, accepted: io::Result<(TcpStream, SocketAddr)>) {
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                log::error!("cannot accept a connection: {error}");
                return tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        while self.tasks.try_join_next().is_some() {}
        let has_spoken = |Newcomer { connection, .. }: &mut Newcomer| {
            connection
                .upgrade()
                .is_none_or(|connection| connection.has_spoken.load(Ordering::Relaxed))
        };
        while self.silent.pop_front_if(has_spoken).is_some() {}
        if self.tasks.len() >= self.limit {
            let Some(oldest) = self.silent.pop_front() else {
                return log::warn!("{peer}: refused, since {} connections are open", self.limit);
            };
            oldest.task.abort();
            self.tasks.join_next().await;
        }
        let connection = Arc::new(Connection::new(peer));
        let watched = Arc::downgrade(&connection);
        let (greeter, service) = (self.greeter.clone(), self.service.clone());
        let task = self.tasks.spawn(serve(stream, connection, greeter, service));
        self.silent.push_back(Newcomer { connection: watched, task });
    }

    /// Lets requests that are under way finish.
    pub async fn drain(mut self, patience: Duration) {
        let _ = timeout(patience, async { while self.tasks.join_next().await.is_some() {} }).await;
    }
}

/// Tells TLS from plain HTTP by the first byte, since Prometheus uses the same port.
async fn serve(
    stream: TcpStream,
    connection: Arc<Connection>,
    greeter: Arc<Greeter>,
    service: Arc<Service>,
) {
    let _ = stream.set_nodelay(true);
    let mut first = [0];
    let Ok(Ok(1)) = timeout(HEADER_TIME, stream.peek(&mut first)).await else { return };
    if first != [tls::FIRST_BYTE] {
        serve_requests(stream, &Caller::Plain, &connection, &service).await;
    } else if let Ok(Ok((stream, caller))) = timeout(HANDSHAKE_TIME, greeter.greet(stream)).await {
        serve_requests(stream, &caller, &connection, &service).await;
    }
}

async fn serve_requests(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    caller: &Caller,
    connection: &Connection,
    service: &Service,
) {
    let handle = |request| async {
        connection.has_spoken.store(true, Ordering::Relaxed);
        connection.asked.notify_one();
        let response = service.respond(request, caller, connection).await;
        connection.replied.notify_one();
        Ok::<_, std::convert::Infallible>(response)
    };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIME)
        .max_header_size(MAX_HEADER_BYTES);
    let slow_reader = async {
        connection.asked.notified().await;
        connection.replied.notified().await;
        while timeout(SEND_TIME, connection.asked.notified()).await.is_ok() {
            connection.replied.notified().await;
        }
    };
    tokio::select! {
        _ = http.serve_connection(TokioIo::new(stream), service_fn(handle)) => {}
        () = slow_reader => {}
    }
}
