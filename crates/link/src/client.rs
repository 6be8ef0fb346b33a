//! Talks to a collector, and believes only replies that root or the service user has signed.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gpuacct_node_config::Collector;
use gpuacct_record::Record;
use gpuacct_record::doctor::Fixable;
use serde::de::DeserializeOwned;

use crate::munge::{Munge, is_service_user};
use crate::wire::{
    self, CLOCK_HEADER, CREDENTIAL_HEADER, MAX_BODY_BYTES, MAX_REPLY_BYTES, PING, RecordOutcome,
    Route,
};

const CONNECT_TIME: Duration = Duration::from_secs(3);
/// The time for sending and receiving, on top of the time that the collector allows itself.
const TRANSFER_TIME: Duration = Duration::from_secs(45);

/// A collector's reply to a ping. Anyone may ask for it, and it is not signed.
pub struct Greeting {
    pub clock_ms: Option<i64>,
    pub has_stale_config: bool,
    /// Whether a key has changed that it reads only when it starts.
    pub needs_restart: bool,
}

/// A connection to the site's collector.
pub struct Client {
    url: String,
    config: Collector,
    munge: Munge,
    agent: ureq::Agent,
}

impl Client {
    /// A client for the collector that the config names, or none if it names none.
    pub fn new(config: &Collector) -> Result<Option<Self>> {
        let Some(url) = config.url.clone() else { return Ok(None) };
        let agent = (ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false))
        .timeout_resolve(Some(CONNECT_TIME))
        .timeout_connect(Some(CONNECT_TIME))
        .input_buffer_size(16 << 10)
        .output_buffer_size(16 << 10);
        let munge = Munge::load(config.munge_socket.as_deref())?;
        Ok(Some(Self { url, config: config.clone(), munge, agent: agent.build().into() }))
    }

    fn unreachable(&self, cause: ureq::Error) -> anyhow::Error {
        let problem = format!("the collector at {} does not answer ({cause})", self.url);
        let fix = "check that `gpuacct serve` runs there (gpuacct-collector.service), with that address and port in `listen`";
        Fixable::new(problem, fix).into()
    }

    /// Asks whether the collector is there. A collector that is busy with a long query still answers.
    pub fn ping(&self) -> Result<Greeting> {
        let request = self
            .agent
            .get(format!("{}{PING}", self.url))
            .config()
            .timeout_global(Some(CONNECT_TIME));
        let response = request.build().call().map_err(|cause| self.unreachable(cause))?;
        let headers = response.headers();
        Ok(Greeting {
            clock_ms: headers.get(CLOCK_HEADER).and_then(|value| value.to_str().ok()?.parse().ok()),
            has_stale_config: headers.contains_key(wire::STALE_HEADER),
            needs_restart: headers.contains_key(wire::RESTART_HEADER),
        })
    }

    /// Sends records, and returns what became of each. It takes as many requests as the size limit calls for.
    pub fn ingest<'a>(
        &self,
        records: impl IntoIterator<Item = &'a Record>,
    ) -> Result<Vec<RecordOutcome>> {
        let mut encoded = records.into_iter().map(Record::encode).peekable();
        let mut outcomes = Vec::new();
        while let Some(mut body) = encoded.next() {
            if body.len() > MAX_BODY_BYTES {
                outcomes.push(RecordOutcome::Rejected(
                    "it is larger than the collector's limit of 4 MiB".into(),
                ));
                continue;
            }
            let mut count = 1;
            while let Some(next) = encoded.next_if(|next| body.len() + next.len() <= MAX_BODY_BYTES)
            {
                body.extend(next);
                count += 1;
            }
            let some: Vec<RecordOutcome> = self.post(Route::Ingest, &body, Duration::ZERO)?;
            ensure!(
                some.len() == count,
                "the collector answered for {} of {count} records",
                some.len()
            );
            outcomes.extend(some);
        }
        Ok(outcomes)
    }

    /// Sends a request, and reads its JSON reply. `time` is what the collector allows itself for it.
    pub fn post<T: DeserializeOwned>(
        &self,
        route: Route,
        body: &[u8],
        time: Duration,
    ) -> Result<T> {
        ensure!(
            body.len() <= MAX_BODY_BYTES,
            "the request is larger than the collector's limit of 4 MiB"
        );
        let credential = self.munge.encode(&route.claim(body))?;
        let request = self
            .agent
            .post(format!("{}{}", self.url, route.path()))
            .header(CREDENTIAL_HEADER, &credential);
        // So that a refusal arrives before the body is sent, and is not lost to a broken pipe.
        let request =
            if body.len() > 16 << 10 { request.header("expect", "100-continue") } else { request };
        let request = request.config().timeout_global(Some(time + TRANSFER_TIME)).build();
        let mut response = request.send(body).map_err(|cause| self.unreachable(cause))?;
        let reply =
            response.body_mut().with_config().limit(MAX_REPLY_BYTES as u64 + 1).read_to_vec();
        let reply = reply.map_err(|cause| self.unreachable(cause))?;

        let text = || String::from_utf8_lossy(&reply[..reply.len().min(1000)]).trim().to_owned();
        match response.status().as_u16() {
            200 => {}
            // The database's own answer, worded as it would be locally.
            422 => bail!(text()),
            404 if text().starts_with(wire::NO_SUCH_ROUTE) => bail!(Fixable::new(
                format!("the collector at {} is an older release than this gpuacct", self.url),
                "upgrade gpuacct on the collector's host, and restart the collector"
            )),
            status => {
                bail!("the collector at {} refused the request ({status}): {}", self.url, text())
            }
        }
        let distrust = || format!("the reply from {} is not the collector's", self.url);
        let signature = response.headers().get(CREDENTIAL_HEADER).with_context(distrust)?;
        let (uid, payload) = self.munge.decode(signature.as_bytes()).with_context(distrust)?;
        ensure!(payload == wire::receipt(credential.as_bytes(), &reply).as_bytes(), distrust());
        ensure!(
            is_service_user(uid, &self.config),
            "{}: uid {uid} signed it, and is neither root nor `user` under [collector]",
            distrust()
        );
        serde_json::from_slice(&reply).context(
            "the collector's reply cannot be read; install the same build of gpuacct on both hosts",
        )
    }
}
