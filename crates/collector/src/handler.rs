//! One request: whether its caller may make it, and the reply.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use gpuacct_link::wire::{self, MAX_BODY_BYTES, METRICS, PING, Route};
use gpuacct_link::{RecordOutcome, trust};
use gpuacct_protocol::change::ChangeRequest;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use tokio::sync::Semaphore;

use crate::access::{Access, not_an_admin};
use crate::body::{Refusal, from_json, refuse, to_json};
use crate::clock;
use crate::connection::{Connection, Permits};
use crate::handshake::Caller;
use crate::metrics::{Exporter, RecordCounts};
use crate::query;
use crate::readers::Readers;
use crate::writer::WriteQueue;

const BODY_TIME: Duration = Duration::from_secs(15);
/// How many bytes of records may be in memory at once. Further nodes wait.
const INGEST_BYTES: usize = 16 << 20;
/// After a larger reply a connection is closed, and only that gives its permit back.
const MAX_LASTING_REPLY_BYTES: u64 = 256 << 10;
/// Scrapers have no uid, and share the permits of this one.
const SCRAPERS_UID: u32 = u32::MAX;
/// How many hosts with an older release the log names.
const MAX_OLDER_HOSTS: usize = 10_000;

/// Everything that requests share.
pub struct Service {
    access: Access,
    /// The uids that may send records. They are looked up once, so that ingest never waits on the name service.
    senders: Vec<u32>,
    /// The hosts that the log has named for their older release.
    older_hosts: Mutex<HashSet<IpAddr>>,
    pub writer: WriteQueue,
    pub readers: Readers,
    ingest_bytes: Semaphore,
    permits: Permits,
    /// For connections that stay open, so that they cannot crowd the nodes out.
    lasting_permits: Permits,
    exporter: Option<Arc<tokio::sync::Mutex<Exporter>>>,
    record_counts: Arc<RecordCounts>,
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work)
        .await
        .or_else(|error| refuse(StatusCode::INTERNAL_SERVER_ERROR, error))
}

impl Service {
    pub fn new(
        access: Access,
        writer: WriteQueue,
        readers: Readers,
        exporter: Option<Exporter>,
    ) -> Self {
        let config = access.settings.current().collector;
        Self {
            senders: trust::service_uids(&config),
            older_hosts: Mutex::default(),
            access,
            writer,
            readers,
            ingest_bytes: Semaphore::new(INGEST_BYTES),
            permits: Permits::default(),
            lasting_permits: Permits::default(),
            exporter: exporter.map(|exporter| Arc::new(exporter.into())),
            record_counts: Arc::default(),
        }
    }

    pub async fn respond(
        &self,
        request: Request<Incoming>,
        caller: &Caller,
        connection: &Connection,
    ) -> Response<Full<Bytes>> {
        let is_of_a_command = [PING, &Route::Query.path()].contains(&request.uri().path());
        let outcome = self.try_respond(request, caller, connection).await;
        let may_last = is_of_a_command
            && outcome.as_ref().is_ok_and(|it| it.size_hint().lower() <= MAX_LASTING_REPLY_BYTES);
        let mut response = outcome.unwrap_or_else(|Refusal { status, why }| {
            if status != StatusCode::UNPROCESSABLE_ENTITY {
                log::warn!("{}: refused: {why}", connection.peer);
            }
            let mut response = Response::new(Full::from(why + "\n"));
            *response.status_mut() = status;
            response
        });
        if may_last && self.lets_last(caller, connection) {
            connection.hold(None);
        } else {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    /// Whether a connection may stay open. A command asks several questions, and a handshake takes longer than most.
    fn lets_last(&self, caller: &Caller, connection: &Connection) -> bool {
        let Caller::Uid(uid) = caller else { return false };
        connection.lasting.get().is_some()
            || self.lasting_permits.take(*uid).is_some_and(|it| connection.lasting.set(it).is_ok())
    }

    async fn try_respond(
        &self,
        request: Request<Incoming>,
        caller: &Caller,
        connection: &Connection,
    ) -> Result<Response<Full<Bytes>>, Refusal> {
        let (head, body) = request.into_parts();
        let uid = match caller {
            _ if head.uri.path() == METRICS => return self.metrics(connection).await,
            Caller::Uid(uid) => *uid,
            Caller::Unproved(why) => return refuse(StatusCode::UNAUTHORIZED, why),
            Caller::Plain if head.method == Method::POST || head.uri.path() == PING => {
                return self.refuse_older_release(connection);
            }
            Caller::Plain => return refuse(StatusCode::NOT_FOUND, wire::NO_SUCH_ROUTE),
        };
        let route = match Route::ALL.into_iter().find(|route| route.path() == head.uri.path()) {
            Some(route) if head.method == Method::POST => route,
            None if head.uri.path() == PING => return self.ping(uid).await,
            None if Route::was_at(head.uri.path()) => return self.refuse_older_release(connection),
            _ => return refuse(StatusCode::NOT_FOUND, wire::NO_SUCH_ROUTE),
        };
        let Some(length) =
            body.size_hint().exact().filter(|&length| length <= MAX_BODY_BYTES as u64)
        else {
            return refuse(
                StatusCode::PAYLOAD_TOO_LARGE,
                "a request needs a Content-Length of at most 4 MiB",
            );
        };
        let _room = match route {
            Route::Ingest if !self.senders.contains(&uid) => {
                return refuse(
                    StatusCode::FORBIDDEN,
                    format!("uid {uid} may not send records; only root and the service user may"),
                );
            }
            Route::Ingest => self.ingest_bytes.acquire_many(length as u32).await.ok(),
            Route::Query | Route::Change => {
                self.take_permit(uid, connection)?;
                None
            }
        };
        let Ok(Ok(body)) = tokio::time::timeout(BODY_TIME, body.collect()).await else {
            return refuse(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 15 s");
        };
        let body = body.to_bytes();

        let reply = match route {
            Route::Ingest => self.ingest(body).await?,
            Route::Query => query::answer(&self.readers, self.access.clone(), uid, body).await?,
            Route::Change => self.change(uid, body).await?,
        };
        Ok(Response::new(Full::from(reply)))
    }

    /// With this status, an older command prints the text as it is, and an older sampler logs it and
    /// keeps its records. A node tries again every minute, so the log names each host only once.
    fn refuse_older_release<T>(&self, connection: &Connection) -> Result<T, Refusal> {
        let host = connection.peer.ip();
        let mut named = self.older_hosts.lock().unwrap_or_else(PoisonError::into_inner);
        if named.len() < MAX_OLDER_HOSTS && named.insert(host) {
            log::warn!(
                "{host} runs an older release, and is refused until gpuacct is upgraded there"
            );
        }
        let why =
            "this gpuacct is an older release than the collector; upgrade gpuacct on this host";
        refuse(StatusCode::UNPROCESSABLE_ENTITY, why)
    }

    /// Gives the collector's time, the state of its config and its database, and the site's settings.
    async fn ping(&self, uid: u32) -> Result<Response<Full<Bytes>>, Refusal> {
        let now_ms = clock::now().0;
        let settings = self.access.settings.fresh().await;
        let whole = (*settings.for_hosts).clone();
        let told = if self.senders.contains(&uid) { whole } else { whole.for_users() };
        let mut response = Response::new(Full::from(to_json(&told)?));
        response.headers_mut().insert(wire::CLOCK_HEADER, now_ms.into());
        if settings.is_stale {
            response.headers_mut().insert(wire::STALE_HEADER, 1.into());
        }
        if settings.needs_restart {
            response.headers_mut().insert(wire::RESTART_HEADER, 1.into());
        }
        let failure = self.writer.last_failure.get().filter(|_| self.senders.contains(&uid));
        if let Some(value) = failure.and_then(|it| it.to_header().parse().ok()) {
            response.headers_mut().insert(wire::FAILURE_HEADER, value);
        }
        Ok(response)
    }

    /// Answers a scrape. Only one at a time makes the page.
    async fn metrics(&self, connection: &Connection) -> Result<Response<Full<Bytes>>, Refusal> {
        let Some(exporter) = self.exporter.clone() else {
            return refuse(
                StatusCode::NOT_FOUND,
                "metrics are off; set `metrics = true` under [collector]",
            );
        };
        self.take_permit(SCRAPERS_UID, connection)?;
        let mut exporter = exporter.lock_owned().await;
        let record_counts = self.record_counts.clone();
        let page = match exporter.kept() {
            Some(page) => page,
            None => {
                self.readers
                    .run(move |reader| exporter.make(reader, &record_counts, clock::now().0))
                    .await??
            }
        };
        let response =
            Response::builder().header("content-type", "text/plain; version=0.0.4; charset=utf-8");
        response
            .body(Full::from(page))
            .or_else(|error| refuse(StatusCode::INTERNAL_SERVER_ERROR, error))
    }

    fn take_permit(&self, uid: u32, connection: &Connection) -> Result<(), Refusal> {
        let Some(permit) = self.permits.take(uid) else {
            let why = "too many requests are under way; try again when some have finished";
            return refuse(StatusCode::TOO_MANY_REQUESTS, why);
        };
        connection.hold(Some(permit));
        Ok(())
    }

    async fn ingest(&self, body: Bytes) -> Result<Vec<u8>, Refusal> {
        let (records, unreadable) = blocking(move || wire::decode_batch(&body)).await?;
        let stored = self.writer.ingest(records).await?;
        let outcomes = RecordOutcome::of_batch(unreadable, stored, "the collector");
        for outcome in &outcomes {
            self.record_counts.count(outcome);
            if *outcome != RecordOutcome::Stored {
                log::warn!("a record was not stored: {outcome:?}");
            }
        }
        to_json(&outcomes)
    }

    async fn change(&self, uid: u32, body: Bytes) -> Result<Vec<u8>, Refusal> {
        let access = self.access.clone();
        let turn = self.readers.turns.short(uid).await;
        let check = move |_: &mut _| {
            let _held = turn;
            let rights = access.rights_of(uid);
            let mut change: ChangeRequest =
                if rights.is_admin { from_json(&body)? } else { not_an_admin(uid)? };
            if let ChangeRequest::NewCredit(credit) = &mut change {
                (credit.by, credit.at) = (rights.who, clock::now());
            }
            Ok::<_, Refusal>(change)
        };
        to_json(&self.writer.change(self.readers.run(check).await??).await?)
    }
}
