//! Which page a request asks for, and for which period.

use std::fmt;

use form_urlencoded::{Serializer, byte_serialize};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::clock::Clock;
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::{Month, Window};
use gpuacct_units::text;
use percent_encoding::percent_decode_str;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub route: Route,
    pub period: Period,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    Jobs,
    Job(JobId),
    Projects,
    Dashboard { account: Option<String>, user: Option<String> },
}

const MAX_DAYS: u16 = 3660;

/// The stretch of time that a page covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// So many whole days, and today.
    Days(u16),
    Month(Month),
}

impl Period {
    pub const DEFAULT: Self = Self::Days(30);

    /// What is on offer. From a month, the one before it is too, so every month can be reached.
    pub fn choices(current: Self, clock: &Clock) -> Vec<Self> {
        let this_month = Month::of(clock.today());
        let month = if let Self::Month(month) = current { month } else { this_month };
        let mut months = vec![this_month, month, month.previous()];
        months.dedup();
        [7, 30, 90].map(Self::Days).into_iter().chain(months.into_iter().map(Self::Month)).collect()
    }

    pub fn window(self, clock: &Clock) -> Window {
        match self {
            Self::Month(month) => clock.zone.month_window(month),
            Self::Days(days) => {
                let first_day = clock.zone.day_window(clock.now_ms - i64::from(days) * DAY_MS);
                Window { start_ms: first_day.start_ms, ..Window::ALL_TIME }
            }
        }
    }

    pub fn label(self) -> String {
        match self {
            Self::Days(days) => format!("{days} days"),
            Self::Month(month) => month.to_string(),
        }
    }

    /// Its part of a query string.
    pub fn query(self) -> String {
        match self {
            Self::DEFAULT => String::new(),
            Self::Days(days) => format!("days={days}"),
            Self::Month(month) => format!("month={month}"),
        }
    }
}

/// Why a request gets no page.
#[derive(Debug)]
pub struct Refusal {
    pub status: &'static str,
    why: String,
}

impl Refusal {
    pub fn new(status: &'static str, why: impl Into<String>) -> Self {
        Self { status, why: why.into() }
    }

    pub fn not_found(why: impl Into<String>) -> Self {
        Self::new("404 Not Found", why)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::printable(&self.why))
    }
}

impl std::error::Error for Refusal {}

/// `SCRIPT_NAME` as the start of every link. It is always a path on this host.
pub fn base(script_name: &str) -> String {
    let encoded =
        |part: &str| String::from_iter(byte_serialize(part.as_bytes())).replace('+', "%20");
    let parts = script_name.split('/').filter(|part| !part.is_empty());
    parts
        .map(|part| format!("/{}", encoded(&percent_decode_str(part).decode_utf8_lossy())))
        .collect()
}

impl Request {
    pub fn parse(method: &str, path: &str, query: &str) -> Result<Self, Refusal> {
        if !["", "GET", "HEAD"].contains(&method) {
            return Err(Refusal::new("405 Method Not Allowed", "These pages can only be read."));
        }
        let value = |name: &str| {
            let mut pairs = form_urlencoded::parse(query.as_bytes());
            pairs
                .find(|(key, value)| key == name && !value.is_empty())
                .map(|(_, it)| it.into_owned())
        };
        let period = match (value("month"), value("days")) {
            (Some(month), _) => month.parse().ok().map(Period::Month),
            (_, Some(days)) => {
                days.parse().ok().filter(|it| (1..=MAX_DAYS).contains(it)).map(Period::Days)
            }
            _ => Some(Period::DEFAULT),
        };
        let how = format!("Write the period as month=2026-03, or as days=1 to days={MAX_DAYS}.");
        let period = period.ok_or(Refusal::new("400 Bad Request", how))?;

        // CGI decodes the path, and Rack does not.
        let path = percent_decode_str(path).decode_utf8_lossy();
        let no_page = || Refusal::not_found("There is no such page.");
        let route = match Vec::from_iter(path.split('/').filter(|part| !part.is_empty()))[..] {
            [] => Route::Jobs,
            ["projects"] => Route::Projects,
            ["dashboard"] => Route::Dashboard { account: value("account"), user: value("user") },
            ["job", id] => Route::Job(JobId::exact(id).ok_or_else(no_page)?),
            _ => return Err(no_page()),
        };
        Ok(Self { route, period })
    }

    /// The path and query that ask for this.
    pub fn address(&self) -> String {
        let mut query = Serializer::new(self.period.query());
        let path = match &self.route {
            Route::Jobs => "/".into(),
            Route::Job(id) => format!("/job/{id}"),
            Route::Projects => "/projects".into(),
            Route::Dashboard { account, user } => {
                query.extend_pairs(account.iter().map(|name| ("account", name)));
                query.extend_pairs(user.iter().map(|name| ("user", name)));
                "/dashboard".into()
            }
        };
        let query = query.finish();
        if query.is_empty() { path } else { format!("{path}?{query}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(address: &str) -> Result<Request, Refusal> {
        let (path, query) = address.split_once('?').unwrap_or((address, ""));
        Request::parse("GET", path, query)
    }

    #[test]
    fn every_address_leads_back_to_itself() {
        for address in [
            "/",
            "/job/7+1",
            "/projects?days=7",
            "/dashboard?month=2026-03&account=r%26d&user=zo%C3%AB",
        ] {
            assert_eq!(parse(address).unwrap().address(), address);
        }
        assert_eq!(parse("/job/7%2B1/").unwrap().address(), "/job/7+1");
    }

    #[test]
    fn other_requests_are_refused_and_links_stay_on_this_host() {
        for (address, code) in
            [("/job/x", "404"), ("/../etc", "404"), ("/?days=0", "400"), ("/?month=3", "400")]
        {
            assert!(parse(address).unwrap_err().status.starts_with(code), "{address}");
        }
        assert!(Request::parse("POST", "/", "").is_err());
        assert_eq!(base("//example.org/a \"b/"), "/example.org/a%20%22b");
    }
}
