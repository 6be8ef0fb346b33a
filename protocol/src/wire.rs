//! The collector's routes, headers and limits. Releases one apart must understand each other, so
//! routes stay, and fields are only added.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Holds a MUNGE credential, in requests and in replies.
pub const CREDENTIAL_HEADER: &str = "gpuacct-credential";
/// In the reply to a ping: the collector's time, in Unix milliseconds.
pub const CLOCK_HEADER: &str = "gpuacct-clock";
/// In the same reply, if the collector's config file has changed since it started.
pub const STALE_HEADER: &str = "gpuacct-stale-config";
/// Set if a key has changed that the collector reads only when it starts.
pub const RESTART_HEADER: &str = "gpuacct-needs-restart";
/// The path that needs no credential, and says only that the collector is there.
pub const PING: &str = "/v1/ping";
/// Prometheus's path. It needs no credential, and is there only if the site turns it on.
pub const METRICS: &str = "/metrics";

pub const MAX_BODY_BYTES: usize = 4 << 20;
pub const MAX_REPLY_BYTES: usize = 64 << 20;
/// The error for a reply of more than [`MAX_REPLY_BYTES`].
pub const REPLY_TOO_LARGE: &str =
    "the answer is larger than the collector's limit of 64 MiB; ask for less";
/// The error for a query that has run out of time.
pub const QUERY_TOO_LONG: &str = "the query took too long; ask for a shorter window";
pub const QUERY_TIME: Duration = Duration::from_secs(60);
/// For the requests that only admins may make, such as checking the whole database.
pub const ADMIN_TIME: Duration = Duration::from_secs(4 * 3600);

/// A path that takes a POST with a credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Records, one after another. The reply is a [`RecordOutcome`] for each.
    Ingest,
    Query,
    Change,
}

impl Route {
    pub const ALL: [Self; 3] = [Self::Ingest, Self::Query, Self::Change];

    pub fn path(self) -> &'static str {
        match self {
            Self::Ingest => "/v1/ingest",
            Self::Query => "/v1/query",
            Self::Change => "/v1/change",
        }
    }

    /// The payload of a request's credential, which binds it to this route and body.
    pub fn claim(self, body: &[u8]) -> String {
        format!("gpuacct request {} {}", self.path(), digest(body))
    }
}

/// The payload of a reply's credential, which binds it to one request.
pub fn receipt(request_credential: &[u8], body: &[u8]) -> String {
    format!("gpuacct reply {} {}", digest(request_credential), digest(body))
}

fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The collector's answer to one record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordOutcome {
    /// Committed, so the node may delete it.
    Stored,
    /// It will never be accepted, and is to be set aside.
    Rejected(String),
    /// From a newer release than the collector's, so the node keeps it.
    Later(String),
}

impl From<Result<(), String>> for RecordOutcome {
    fn from(outcome: Result<(), String>) -> Self {
        outcome.map_or_else(Self::Rejected, |()| Self::Stored)
    }
}
