//! One request: who sent it, whether they may, and the signed reply.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use gpuacct_config::Collector;
use gpuacct_record::{Record, envelope};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::{Method, Request, Response, StatusCode};
use tokio::sync::Semaphore;

use crate::access::rights_of;
use crate::connections::Connection;
use crate::metrics::{Exporter, Intake};
use crate::readers::Readers;
use crate::serve::log;
use crate::stale::ConfigWatch;
use crate::writer::Writer;
use gpuacct_protocol::wire::{
    self, CREDENTIAL_HEADER, MAX_BODY_BYTES, MAX_REPLY_BYTES, METRICS, PING, RecordOutcome, Route,
};
use gpuacct_protocol::{Munge, is_service_user};

const BODY_TIME: Duration = Duration::from_secs(15);
/// Records that are in memory at once. Further nodes wait their turn.
const INGEST_BYTES: usize = 16 << 20;
const TURNS_PER_USER: usize = 8;
const TURNS_IN_ALL: usize = 64;

pub struct Service {
    config: Arc<Collector>,
    /// Looked up once, so that ingest never waits on the name service.
    service_uid: Option<u32>,
    munge: Arc<Munge>,
    pub writer: Writer,
    readers: Readers,
    ingest_bytes: Semaphore,
    turns: Arc<Mutex<HashMap<u32, usize>>>,
    exporter: Option<Arc<tokio::sync::Mutex<Exporter>>>,
    intake: Arc<Intake>,
    config_watch: ConfigWatch,
}

struct Refusal(StatusCode, String);

impl From<gpuacct_store::Error> for Refusal {
    fn from(error: gpuacct_store::Error) -> Self {
        match error {
            gpuacct_store::Error::Request(why) => Self(StatusCode::UNPROCESSABLE_ENTITY, why),
            error => {
                log(format_args!("{error}"));
                Self(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "its database failed; the collector's log says why".into(),
                )
            }
        }
    }
}

fn refuse<T>(status: StatusCode, why: impl ToString) -> Result<T, Refusal> {
    Err(Refusal(status, why.to_string()))
}

/// One of the few requests that a user may have under way.
pub struct Turn(u32, Arc<Mutex<HashMap<u32, usize>>>);

impl Drop for Turn {
    fn drop(&mut self) {
        let mut turns = self.1.lock().unwrap_or_else(PoisonError::into_inner);
        turns.entry(self.0).and_modify(|count| *count -= 1);
        turns.retain(|_, count| *count > 0);
    }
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
        config: Collector,
        munge: Munge,
        writer: Writer,
        readers: Readers,
        exporter: Option<Exporter>,
        config_watch: ConfigWatch,
    ) -> Self {
        let named = uzers::get_user_by_name(&config.user).map(|user| user.uid());
        Self {
            service_uid: named
                .into_iter()
                .chain(config.user.parse())
                .find(|&uid| is_service_user(uid, &config)),
            config: Arc::new(config),
            munge: Arc::new(munge),
            writer,
            readers,
            ingest_bytes: Semaphore::new(INGEST_BYTES),
            turns: Arc::default(),
            exporter: exporter.map(|exporter| Arc::new(exporter.into())),
            intake: Arc::default(),
            config_watch,
        }
    }

    pub async fn respond(
        &self,
        request: Request<Incoming>,
        connection: &Connection,
    ) -> Response<Full<Bytes>> {
        self.try_respond(request, connection).await.unwrap_or_else(|Refusal(status, why)| {
            if status != StatusCode::UNPROCESSABLE_ENTITY {
                log(format_args!("{}: refused: {why}", connection.peer));
            }
            let mut response = Response::new(Full::from(why + "\n"));
            *response.status_mut() = status;
            response
        })
    }

    async fn try_respond(
        &self,
        request: Request<Incoming>,
        connection: &Connection,
    ) -> Result<Response<Full<Bytes>>, Refusal> {
        let (head, body) = request.into_parts();
        let route = match Route::ALL.into_iter().find(|route| route.path() == head.uri.path()) {
            Some(route) if head.method == Method::POST => route,
            None if head.uri.path() == PING => {
                let mut response = Response::new(Full::from("gpuacct\n"));
                response.headers_mut().insert(wire::CLOCK_HEADER, crate::serve::now_ms().into());
                if self.config_watch.is_stale().await {
                    response.headers_mut().insert(wire::STALE_HEADER, 1.into());
                }
                return Ok(response);
            }
            None if head.uri.path() == METRICS => return self.metrics(connection).await,
            _ => {
                return refuse(
                    StatusCode::NOT_FOUND,
                    "there is no such route; is this collector an older release?",
                );
            }
        };
        let Some(length) =
            body.size_hint().exact().filter(|&length| length <= MAX_BODY_BYTES as u64)
        else {
            return refuse(
                StatusCode::PAYLOAD_TOO_LARGE,
                "a request needs a Content-Length of at most 4 MiB",
            );
        };
        let Some(credential) = head.headers.get(CREDENTIAL_HEADER).cloned() else {
            return refuse(StatusCode::UNAUTHORIZED, "the request has no MUNGE credential");
        };

        // Before the body, so that strangers cannot fill the memory.
        let (munge, sent) = (self.munge.clone(), credential.clone());
        let decoded = blocking(move || munge.decode(sent.as_bytes())).await?;
        let (uid, claim) = decoded.or_else(|error| refuse(StatusCode::UNAUTHORIZED, error))?;
        let _room = match route {
            Route::Ingest if uid != 0 && Some(uid) != self.service_uid => {
                return refuse(
                    StatusCode::FORBIDDEN,
                    format!("uid {uid} may not send records; only root and the service user may"),
                );
            }
            Route::Ingest => self.ingest_bytes.acquire_many(length as u32).await.ok(),
            Route::Query | Route::Change => {
                let _ = connection.turn.set(self.take_turn(uid)?);
                None
            }
        };
        let Ok(Ok(body)) = tokio::time::timeout(BODY_TIME, body.collect()).await else {
            return refuse(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 15 s");
        };
        let body = body.to_bytes();
        if claim != route.claim(&body).as_bytes() {
            return refuse(StatusCode::UNAUTHORIZED, "the credential was made for another request");
        }

        let reply = match route {
            Route::Ingest => self.ingest(body).await?,
            Route::Query => self.query(uid, body).await?,
            Route::Change => self.change(uid, body).await?,
        };
        let munge = self.munge.clone();
        let (signature, reply) =
            blocking(move || (munge.encode(&wire::receipt(credential.as_bytes(), &reply)), reply))
                .await?;
        let signature =
            signature.or_else(|error| refuse(StatusCode::SERVICE_UNAVAILABLE, error))?;
        let response =
            Response::builder().header(CREDENTIAL_HEADER, signature).body(Full::from(reply));
        response.or_else(|error| refuse(StatusCode::INTERNAL_SERVER_ERROR, error))
    }

    /// One scrape at a time makes the page, and all scrapers together have one user's turns.
    async fn metrics(&self, connection: &Connection) -> Result<Response<Full<Bytes>>, Refusal> {
        let Some(exporter) = self.exporter.clone() else {
            return refuse(
                StatusCode::NOT_FOUND,
                "metrics are off; set `metrics = true` under [collector]",
            );
        };
        let _ = connection.turn.set(self.take_turn(u32::MAX)?);
        let (mut exporter, intake) = (exporter.lock_owned().await, self.intake.clone());
        let page = match exporter.kept() {
            Some(page) => page,
            None => {
                self.readers
                    .run(move |reader| exporter.make(reader, &intake, crate::serve::now_ms()))
                    .await??
            }
        };
        let response =
            Response::builder().header("content-type", "text/plain; version=0.0.4; charset=utf-8");
        response
            .body(Full::from(page))
            .or_else(|error| refuse(StatusCode::INTERNAL_SERVER_ERROR, error))
    }

    fn take_turn(&self, uid: u32) -> Result<Turn, Refusal> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        if turns.get(&uid) >= Some(&TURNS_PER_USER) || turns.values().sum::<usize>() >= TURNS_IN_ALL
        {
            return refuse(
                StatusCode::TOO_MANY_REQUESTS,
                "too many requests are under way; try again when some have finished",
            );
        }
        *turns.entry(uid).or_default() += 1;
        Ok(Turn(uid, self.turns.clone()))
    }

    async fn ingest(&self, body: Bytes) -> Result<Vec<u8>, Refusal> {
        let (mut records, mut outcomes) = (Vec::new(), Vec::new());
        for decoded in blocking(move || Record::decode_all(&body)).await? {
            outcomes.push(match decoded {
                Ok(record) => {
                    records.push(record);
                    None
                }
                // Its sender could read it, so it is we who are behind.
                Err(error @ (envelope::Error::Newer(_) | envelope::Error::Content(_))) => {
                    Some(RecordOutcome::Later(format!(
                        "the collector cannot read it yet, and needs an upgrade: {error}"
                    )))
                }
                Err(error) => Some(RecordOutcome::Rejected(error.to_string())),
            });
        }
        let mut stored = self.writer.ingest(records).await?.into_iter().map(RecordOutcome::from);
        let outcomes: Vec<_> =
            outcomes.into_iter().filter_map(|outcome| outcome.or_else(|| stored.next())).collect();
        outcomes.iter().for_each(|outcome| self.intake.count(outcome));
        for outcome in outcomes.iter().filter(|outcome| **outcome != RecordOutcome::Stored) {
            log(format_args!("a record was not stored: {outcome:?}"));
        }
        to_json(&outcomes)
    }

    async fn query(&self, uid: u32, body: Bytes) -> Result<Vec<u8>, Refusal> {
        let config = self.config.clone();
        let answer = self.readers.run(move |reader| {
            let (request, rights) =
                (from_json::<gpuacct_protocol::query::Request>(&body)?, rights_of(uid, &config));
            let time = match request.needs_admin() {
                true if !rights.is_admin => return not_an_admin(uid),
                true => wire::ADMIN_TIME,
                false => wire::QUERY_TIME,
            };
            to_json(&reader.answer(&rights.viewer, &request, time)?)
        });
        answer.await?
    }

    async fn change(&self, uid: u32, body: Bytes) -> Result<Vec<u8>, Refusal> {
        let config = self.config.clone();
        let check = move |_: &mut _| {
            if rights_of(uid, &config).is_admin { from_json(&body) } else { not_an_admin(uid) }
        };
        to_json(&self.writer.change(self.readers.run(check).await??).await?)
    }
}

fn not_an_admin<T>(uid: u32) -> Result<T, Refusal> {
    refuse(
        StatusCode::FORBIDDEN,
        format!("this needs an admin, and uid {uid} is not among `admins` under [collector]"),
    )
}

fn from_json<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).or_else(|error| {
        refuse(
            StatusCode::BAD_REQUEST,
            format!("the request cannot be read ({error}); is the collector an older release?"),
        )
    })
}

fn to_json(reply: &impl serde::Serialize) -> Result<Vec<u8>, Refusal> {
    match serde_json::to_vec(reply) {
        Ok(json) if json.len() <= MAX_REPLY_BYTES => Ok(json),
        Ok(_) => refuse(
            StatusCode::UNPROCESSABLE_ENTITY,
            "the answer is larger than the collector's limit of 64 MiB; ask for less",
        ),
        Err(error) => refuse(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}
