//! The collector's HTTP client.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gpuacct_node_config::Collector;
use gpuacct_record::Record;
use gpuacct_record::doctor::Fixable;
use serde::de::DeserializeOwned;
use ureq::Body;
use ureq::http::Response;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{Connector, TcpConnector};

use crate::credentials::Credentials;
use crate::transport::Authenticator;
use crate::wire::{
    self, CLOCK_HEADER, MAX_BODY_BYTES, MAX_REPLY_BYTES, PING, RecordOutcome, Route,
};

const CONNECT_TIME: Duration = Duration::from_secs(3);
/// Well before the collector closes an idle connection.
const REUSE_TIME: Duration = Duration::from_secs(1);
/// The time for sending and receiving, on top of the time that the collector allows itself.
const TRANSFER_TIME: Duration = Duration::from_secs(45);
const UPGRADE_FIX: &str = "upgrade gpuacct on the collector's host, and restart the collector";

/// A collector's reply to a ping.
pub struct Greeting {
    pub clock_ms: Option<i64>,
    pub has_stale_config: bool,
    /// Whether a key has changed that it reads only when it starts.
    pub needs_restart: bool,
    pub write_failure: Option<wire::WriteFailure>,
    /// The site's time zone and other settings, as JSON.
    pub site_settings: Vec<u8>,
}

/// The way to the site's collector. Its connections are encrypted although the URL starts with `http://`.
pub struct Client {
    url: String,
    agent: ureq::Agent,
}

impl Client {
    /// A client for the collector at `url`, which a `Destination` gives. Each request has a connection of its own.
    pub fn new(url: &str, config: &Collector) -> Self {
        Self::with(url, config, Credentials::new(config))
    }

    /// The same, with credentials from a given place.
    pub fn with(url: &str, config: &Collector, credentials: Credentials) -> Self {
        Self::keeping(0, url, config, credentials)
    }

    /// A client whose questions share a connection while they follow each other quickly.
    pub fn for_command(url: &str, config: &Collector) -> Self {
        Self::keeping(1, url, config, Credentials::new(config))
    }

    fn keeping(
        connections: usize,
        url: &str,
        config: &Collector,
        credentials: Credentials,
    ) -> Self {
        let agent = (ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false))
        .timeout_resolve(Some(CONNECT_TIME))
        .timeout_connect(Some(CONNECT_TIME))
        .max_idle_connections(connections)
        .max_idle_age(REUSE_TIME)
        .input_buffer_size(16 << 10)
        .output_buffer_size(16 << 10);
        let authenticator = Authenticator { config: config.clone(), credentials };
        let connector = ().chain(TcpConnector::default()).chain(authenticator);
        let agent = ureq::Agent::with_parts(agent.build(), connector, DefaultResolver::default());
        Self { url: url.into(), agent }
    }

    /// Words a failure to reach the collector, with its fix.
    fn explain(&self, cause: ureq::Error) -> anyhow::Error {
        let url = &self.url;
        let inner = if let ureq::Error::Io(error) = &cause { error.get_ref() } else { None };
        let fixable = if let Some(Fixable { problem, fix }) = inner.and_then(|it| it.downcast_ref())
        {
            Fixable::new(
                format!(
                    "nothing was sent to {url}, which has not proved to be the collector ({problem})"
                ),
                fix,
            )
        } else if let Some(rustls::Error::InvalidMessage(_)) =
            inner.and_then(|it| it.downcast_ref())
        {
            Fixable::new(
                format!(
                    "{url} answers without TLS, so it is an older collector or another program"
                ),
                UPGRADE_FIX,
            )
        } else {
            Fixable::new(
                format!("the collector at {url} does not answer ({cause})"),
                "on that host, `gpuacct setup` starts it (gpuacct-collector.service), and `gpuacct doctor` checks its port",
            )
        };
        fixable.into()
    }

    /// Asks whether the collector is there. A collector that is busy with a long query still answers.
    pub fn ping(&self) -> Result<Greeting> {
        let request = self.agent.get(format!("{}{PING}", self.url));
        let request = request.config().timeout_global(Some(TRANSFER_TIME)).build();
        let mut response = request.call().map_err(|cause| self.explain(cause))?;
        let site_settings = self.read_reply(&mut response)?;
        let headers = response.headers();
        Ok(Greeting {
            clock_ms: headers.get(CLOCK_HEADER).and_then(|value| value.to_str().ok()?.parse().ok()),
            has_stale_config: headers.contains_key(wire::STALE_HEADER),
            needs_restart: headers.contains_key(wire::RESTART_HEADER),
            write_failure: headers
                .get(wire::FAILURE_HEADER)
                .and_then(|value| wire::WriteFailure::from_header(value.to_str().ok()?)),
            site_settings,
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
        self.post_with(route, body, time, |reply| Ok(serde_json::from_slice(reply)?))
    }

    /// The same for a reply that `decode` reads.
    pub fn post_with<T>(
        &self,
        route: Route,
        body: &[u8],
        time: Duration,
        decode: impl FnOnce(&[u8]) -> std::io::Result<T>,
    ) -> Result<T> {
        ensure!(
            body.len() <= MAX_BODY_BYTES,
            "the request is larger than the collector's limit of 4 MiB"
        );
        let request = self.agent.post(format!("{}{}", self.url, route.path()));
        // So that a refusal arrives before the body is sent, and is not lost to a broken pipe.
        let request =
            if body.len() > 16 << 10 { request.header("expect", "100-continue") } else { request };
        let request = request.config().timeout_global(Some(time + TRANSFER_TIME)).build();
        let mut response = request.send(body).map_err(|cause| self.explain(cause))?;
        decode(&self.read_reply(&mut response)?).context(
            "the collector's reply cannot be read; install the same build of gpuacct on both hosts",
        )
    }

    /// The body of a response. A refusal becomes an error.
    fn read_reply(&self, response: &mut Response<Body>) -> Result<Vec<u8>> {
        let reply =
            response.body_mut().with_config().limit(MAX_REPLY_BYTES as u64 + 1).read_to_vec();
        let reply = reply.map_err(|cause| self.explain(cause))?;

        let text = || String::from_utf8_lossy(&reply[..reply.len().min(1000)]).trim().to_owned();
        match response.status().as_u16() {
            200 => Ok(reply),
            // The database's own answer, worded as it would be locally.
            422 => bail!(text()),
            404 if text().starts_with(wire::NO_SUCH_ROUTE) => bail!(Fixable::new(
                format!("the collector at {} is an older release than this gpuacct", self.url),
                UPGRADE_FIX
            )),
            status => {
                bail!("the collector at {} refused the request ({status}): {}", self.url, text())
            }
        }
    }
}
