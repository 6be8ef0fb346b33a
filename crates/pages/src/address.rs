//! The address of a page of the web view: which page, of which jobs, and for which period.

use std::collections::BTreeMap;
use std::fmt;

use form_urlencoded::{Serializer, byte_serialize};
use gpuacct_protocol::query::Position;
use gpuacct_slurm::job_id::JobId;

use crate::list::QUEUED;
use crate::period::Period;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Address {
    pub route: Route,
    pub choice: Choice,
    pub period: Period,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Route {
    /// The reader's own jobs.
    #[default]
    Start,
    /// A page of a list. It has the jobs before this position.
    List {
        before: Option<Position>,
    },
    /// A job or an array. `start_ms` chooses one of a job's attempts.
    Job {
        id: JobId,
        start_ms: Option<i64>,
    },
    Projects,
    Dashboard,
    Cards,
}

/// The jobs that a list or a dashboard is about. They have each of these values.
pub type Choice = BTreeMap<Key, String>;

macro_rules! keys {
    ($($variant:ident: $parameter:literal, $title:literal;)*) => {
        /// Something by which jobs can be chosen.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Key { $($variant,)* }

        impl Key {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in an address.
            pub fn parameter(self) -> &'static str {
                match self { $(Self::$variant => $parameter,)* }
            }

            pub fn title(self) -> &'static str {
                match self { $(Self::$variant => $title,)* }
            }
        }
    };
}

keys! {
    Search: "q", "Name contains";
    Array: "array", "Array";
    Department: "department", "Department";
    Project: "project", "Project";
    Account: "account", "Account";
    User: "user", "User";
    Cluster: "cluster", "Cluster";
    Partition: "partition", "Partition";
    Node: "node", "Node";
    Card: "card", "Card";
    Program: "program", "Program";
    Name: "name", "Name";
    Finding: "finding", "Finding";
    State: "state", "State";
}

impl Key {
    /// Whether a dashboard can be about it.
    pub fn is_consumer(self) -> bool {
        matches!(self, Self::Department | Self::Project | Self::Account | Self::User)
    }
}

/// Why a request names no page.
#[derive(Debug, PartialEq)]
pub enum BadAddress {
    NoSuchPage,
    /// A sentence for the reader.
    Parameter(String),
}

impl Address {
    /// Reads a decoded path, and a query string.
    pub fn parse(path: &str, query: &str) -> Result<Self, BadAddress> {
        let value = |name: &str| {
            let mut pairs = form_urlencoded::parse(query.as_bytes());
            let found = pairs.find(|(key, value)| key == name && !value.trim().is_empty());
            found.map(|(_, value)| value.into_owned())
        };
        let damaged = || BadAddress::Parameter("This address is damaged or incomplete.".into());
        let place = |text: String| {
            let (start_ms, job_id) = text.split_once('.')?;
            Some(Position { start_ms: start_ms.parse().ok()?, job_id: job_id.parse().ok()? })
        };
        let route = match Vec::from_iter(path.split('/').filter(|part| !part.is_empty()))[..] {
            [] => Route::Start,
            ["jobs"] => Route::List {
                before: value("before").map(|it| place(it).ok_or_else(damaged)).transpose()?,
            },
            ["job", id] => Route::Job {
                id: JobId::exact(id).ok_or(BadAddress::NoSuchPage)?,
                start_ms: value("start").map(|it| it.parse().map_err(|_| damaged())).transpose()?,
            },
            ["projects"] => Route::Projects,
            ["dashboard"] => Route::Dashboard,
            ["cards"] => Route::Cards,
            _ => return Err(BadAddress::NoSuchPage),
        };
        let keys = Key::ALL.iter().filter(|key| match route {
            Route::List { .. } => true,
            Route::Dashboard => key.is_consumer(),
            Route::Cards => matches!(key, Key::Cluster | Key::Node),
            _ => false,
        });
        let mut choice: Choice =
            keys.filter_map(|&key| Some((key, value(key.parameter())?))).collect();
        // A list has only one test of the name, and this is the narrower.
        if choice.contains_key(&Key::Name) {
            choice.remove(&Key::Search);
        }
        Ok(Self { route, choice, period: Period::parse(value).map_err(BadAddress::Parameter)? })
    }

    /// Whether the period limits what the page shows. If not, it is only handed on to other pages.
    pub fn has_period(&self) -> bool {
        let is_of_any_time =
            [Key::Search, Key::Array].iter().any(|it| self.choice.contains_key(it));
        let is_of_now =
            self.choice.get(&Key::State).is_some_and(|it| it.eq_ignore_ascii_case(QUEUED));
        !is_of_any_time && !is_of_now && !matches!(self.route, Route::Job { .. } | Route::Cards)
    }

    pub(crate) fn path(&self) -> String {
        match self.route {
            Route::Start => "/".into(),
            Route::List { .. } => "/jobs".into(),
            Route::Job { id, .. } => {
                format!("/job/{}", String::from_iter(byte_serialize(id.to_string().as_bytes())))
            }
            Route::Projects => "/projects".into(),
            Route::Dashboard => "/dashboard".into(),
            Route::Cards => "/cards".into(),
        }
    }

    pub(crate) fn parameters(&self) -> Vec<(&'static str, String)> {
        let chosen = self.choice.iter().map(|(key, value)| (key.parameter(), value.clone()));
        let of_route = match self.route {
            Route::List { before: Some(Position { start_ms, job_id }) } => {
                Some(("before", format!("{start_ms}.{job_id}")))
            }
            Route::Job { start_ms: Some(start_ms), .. } => Some(("start", start_ms.to_string())),
            _ => None,
        };
        chosen.chain(self.period.parameters()).chain(of_route).collect()
    }
}

/// The path and the query.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query = Serializer::new(String::new()).extend_pairs(self.parameters()).finish();
        write!(f, "{}{}{query}", self.path(), if query.is_empty() { "" } else { "?" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(address: &str) -> Result<Address, BadAddress> {
        let (path, query) = address.split_once('?').unwrap_or((address, ""));
        Address::parse(path, query)
    }

    #[test]
    fn every_address_leads_back_to_itself() {
        for address in [
            "/",
            "/job/7_1?start=5000",
            "/projects?days=7",
            "/jobs?days=all",
            "/cards?from=2026-03-01&to=2026-03-15",
            "/dashboard?account=r%26d&user=zo%C3%AB&month=2026-03",
            "/jobs?q=a+b&node=n1&finding=thermal&before=5000.7",
        ] {
            assert_eq!(parse(address).unwrap().to_string(), address);
        }
        assert_eq!(parse("/job/7+1/").unwrap().to_string(), "/job/7%2B1");
        assert_eq!(parse("/jobs?user=&q=+").unwrap().to_string(), "/jobs");
    }

    #[test]
    fn other_addresses_are_refused() {
        for address in ["/job/x", "/../etc"] {
            assert_eq!(parse(address), Err(BadAddress::NoSuchPage));
        }
        for address in ["/?days=0", "/?month=3", "/?from=2026-03-01", "/jobs?before=x"] {
            assert!(matches!(parse(address), Err(BadAddress::Parameter(_))), "{address}");
        }
    }

    #[test]
    fn any_text_is_refused_or_read_as_an_address_that_is_stable() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let pieces = "month= days= from= to= before= start= q= & & % %ff 2026-03 -01 9999-12 7 . é";
        let pieces = Vec::from_iter(pieces.split(' '));
        for _ in 0..5_000 {
            let mut query =
                String::from_iter((0..rng.u8(..8)).filter_map(|_| rng.choice(&pieces).copied()));
            query.extend(rng.bool().then(|| rng.char(..)));
            let path = rng.choice(["/", "/jobs", "/job/1", "/dashboard"]).unwrap();
            if let Ok(address) = Address::parse(path, &query) {
                assert_eq!(parse(&address.to_string()), Ok(address), "{query}");
            }
        }
    }
}
