//! The collector's routes, headers and limits.
//!
//! Records cross releases in both directions, because nodes are upgraded over weeks, so their route
//! never changes. Questions and changes do not: their routes hold [`VERSION`]. A collector refuses
//! an earlier version, and has no route for a later one.

use std::time::Duration;

use gpuacct_record::{Record, envelope};
use serde::{Deserialize, Serialize};

/// The version of questions, changes and their replies. Raise it in each release that changes any.
pub const VERSION: u32 = 2;
/// What a collector says, with status 404, about a path that it does not have.
pub const NO_SUCH_ROUTE: &str = "there is no such route";

/// In the reply to a ping: the collector's time, in Unix milliseconds.
pub const CLOCK_HEADER: &str = "gpuacct-clock";
/// In the same reply, if the collector's config file has changed since it started.
pub const STALE_HEADER: &str = "gpuacct-stale-config";
/// Set if a key has changed that the collector reads only when it starts.
pub const RESTART_HEADER: &str = "gpuacct-needs-restart";
/// For root and the service user, a [`WriteFailure`] that is not known to be over.
pub const FAILURE_HEADER: &str = "gpuacct-write-failure";
/// The path that says that the collector is there, and gives the site's settings.
pub const PING: &str = "/v1/ping";
/// Prometheus's path. It alone is served in plain HTTP, and only if the site turns it on.
pub const METRICS: &str = "/metrics";

pub const MAX_BODY_BYTES: usize = 4 << 20;
pub const MAX_REPLY_BYTES: usize = 64 << 20;
/// The error for a reply of more than [`MAX_REPLY_BYTES`].
pub const REPLY_TOO_LARGE: &str =
    "the answer is larger than the collector's limit of 64 MiB; ask for less";
/// The error for a query that has run out of time.
pub const QUERY_TOO_LONG: &str = "the query took too long; ask for a shorter window";

/// The collector's last failure to write to its database.
#[derive(Clone, Debug)]
pub struct WriteFailure {
    /// By the collector's clock.
    pub at_ms: i64,
    pub why: String,
}

impl WriteFailure {
    /// A header is short, and has only printable ASCII.
    pub fn to_header(&self) -> String {
        let plain = |c: char| if c.is_ascii_graphic() || c == ' ' { c } else { '?' };
        format!("{} {}", self.at_ms, String::from_iter(self.why.chars().take(500).map(plain)))
    }

    pub fn from_header(value: &str) -> Option<Self> {
        let (at_ms, why) = value.split_once(' ')?;
        Some(Self { at_ms: at_ms.parse().ok()?, why: why.into() })
    }
}
pub const QUERY_TIME: Duration = Duration::from_secs(60);
/// For the requests that only admins may make, such as checking the whole database.
pub const ADMIN_TIME: Duration = Duration::from_secs(4 * 3600);

/// A path that takes a POST.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Records, one after another. The reply is a [`RecordOutcome`] for each.
    Ingest,
    Query,
    Change,
}

impl Route {
    pub const ALL: [Self; 3] = [Self::Ingest, Self::Query, Self::Change];

    pub fn path(self) -> String {
        self.path_in(VERSION)
    }

    fn path_in(self, version: u32) -> String {
        match self {
            Self::Ingest => "/v1/ingest".into(),
            Self::Query => format!("/v{version}/query"),
            Self::Change => format!("/v{version}/change"),
        }
    }

    /// Whether `path` is one that an earlier version had.
    pub fn was_at(path: &str) -> bool {
        (1..VERSION).any(|version| Self::ALL.iter().any(|route| route.path_in(version) == path))
    }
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

impl RecordOutcome {
    /// The outcomes of a batch. `stored` has a result for each record that could be decoded.
    pub fn of_batch(
        unreadable: Vec<Option<envelope::Error>>,
        stored: Vec<Result<(), String>>,
        reader: &str,
    ) -> Vec<Self> {
        let mut stored = stored.into_iter();
        let outcome = |error| match error {
            None => Some(stored.next()?.map_or_else(Self::Rejected, |()| Self::Stored)),
            // Its sender could read it, so the reader is behind.
            Some(error @ (envelope::Error::Newer(_) | envelope::Error::Content(_))) => Some(
                Self::Later(format!("{reader} cannot read it yet, and needs an upgrade: {error}")),
            ),
            Some(error) => Some(Self::Rejected(error.to_string())),
        };
        unreadable.into_iter().filter_map(outcome).collect()
    }
}

/// Decodes a batch. It gives the records that can be read, and for each record its error, if any.
pub fn decode_batch(bytes: &[u8]) -> (Vec<Record>, Vec<Option<envelope::Error>>) {
    let mut records = Vec::new();
    let keep = |decoded: Result<_, _>| decoded.map(|record| records.push(record)).err();
    let errors = Record::decode_all(bytes).into_iter().map(keep).collect();
    (records, errors)
}
