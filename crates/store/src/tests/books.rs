//! A site that bills, for tests. Its year is 2026, in UTC.

use gpuacct_billing::bill::{By, StatementLine};
use gpuacct_config::Config;
use gpuacct_protocol::change::{Change, CloseMonth};
use gpuacct_protocol::change::{CreditFor, NewCredit};
use gpuacct_protocol::query::*;
use gpuacct_record::*;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::{Month, Window, Zone};

use crate::{Result, Site, Store};

pub const NOW_MS: i64 = 1_900_000_000_000;
pub const NOW: WallMs = WallMs(NOW_MS);

pub fn month(number: u32) -> Month {
    format!("{}-{:02}", 2026 + (number - 1) / 12, (number - 1) % 12 + 1).parse().unwrap()
}

pub fn day_s(month_number: u32, day: i64) -> i64 {
    Zone::UTC.month_window(month(month_number)).start_ms / 1000 + (day - 1) * 86_400
}

/// A finished job of the user `al`, with one A100.
pub fn job(job_id: u32, account: &str, start_s: i64, hours: i64) -> JobFacts {
    let end_s = start_s + hours * 3600;
    JobFacts {
        cluster: "lab".into(),
        job_id,
        start_s,
        end_s: Some(end_s),
        observed_ms: end_s * 1000,
        source: FactsSource::Sacct,
        uid: Some(1),
        user: Some("al".into()),
        account: Some(account.into()),
        state: Some("COMPLETED".into()),
        gpus: vec![GpuCount { gpu_type: Some("a100".into()), amount: Fraction::ONE }],
        ..JobFacts::default()
    }
}

/// The same job on another cluster.
pub fn on(cluster: &str, job: JobFacts) -> JobFacts {
    JobFacts { cluster: cluster.into(), ..job }
}

pub struct Books {
    pub store: Store,
    pub site: Site,
    pub viewer: Viewer,
    dir: tempfile::TempDir,
}

impl Books {
    /// `billing` is the body of the config's `[billing]` table.
    pub fn new(billing: &str) -> Self {
        let mut books = Self {
            store: Store::in_memory().unwrap(),
            site: Site::new(&Config::default()),
            viewer: Viewer::Everything,
            dir: tempfile::tempdir().unwrap(),
        };
        books.configure(billing);
        books
    }

    pub fn configure(&mut self, billing: &str) {
        self.configure_in("UTC", billing);
    }

    pub fn configure_in(&mut self, zone: &str, billing: &str) {
        self.write("config.toml", &format!("timezone = '{zone}'\n[billing]\n{billing}"));
        self.site = Site::new(&Config::load(Some(&self.dir.path().join("config.toml"))).unwrap());
    }

    /// Writes a file beside the config.
    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.dir.path().join(name), text).unwrap();
    }

    pub fn add(&mut self, jobs: impl IntoIterator<Item = JobFacts>) {
        let records: Vec<_> = jobs.into_iter().map(Record::Job).collect();
        assert!(self.store.ingest(&records).unwrap().iter().all(|result| result.is_ok()));
    }

    pub fn apply<C: Change>(&mut self, change: C) -> Result<C::Outcome> {
        self.store.apply(&self.site, change)
    }

    pub fn close(&mut self, number: u32) {
        self.apply(closing(number)).unwrap();
    }

    pub fn force_close(&mut self, number: u32) {
        self.apply(CloseMonth { is_forced: true, ..closing(number) }).unwrap();
    }

    /// Adds a credit to a month's statement, and returns its number or the error.
    pub fn credit(&mut self, number: u32, what: CreditFor) -> std::result::Result<u64, String> {
        let (by, reason) = ("ada".into(), "why".into());
        let request = NewCredit { by, at: NOW, month: month(number), reason, what, dry_run: false };
        self.apply(request).map(|added| added.number).map_err(|error| error.to_string())
    }

    pub fn ask<Q: Question>(&self, question: Q) -> Result<Q::Answer> {
        self.store.ask(&self.site, &self.viewer, question)
    }

    /// Every page of a statement.
    pub fn lines(&self, number: u32, by: &[By], in_detail: bool) -> Vec<StatementLine> {
        let mut lines: Vec<StatementLine> = Vec::new();
        loop {
            let after = lines.last().map(|line| line.key.clone());
            let page = Chargeback { by: by.into(), in_detail, after, ..statement_of(number) };
            let page = self.ask(page).unwrap();
            lines.extend(page.lines);
            if !page.has_more {
                return lines;
            }
        }
    }

    /// A statement by account, as in `a 10h 10.00; a 2h ? for 2026-03`.
    pub fn bill(&self, number: u32) -> String {
        let describe = |StatementLine { key, billed, .. }: &StatementLine| {
            let account = key.keys[0].as_deref().unwrap_or("-");
            let amount = billed.amount.map_or("?".into(), |amount| amount.to_string());
            let corrects = key.corrects.map_or(String::new(), |month| format!(" for {month}"));
            format!("{account} {}h {amount}{corrects}", billed.gpu_ms / 3_600_000)
        };
        Vec::from_iter(self.lines(number, &[By::Account], false).iter().map(describe)).join("; ")
    }
}

pub fn refund_of(job_id: u32) -> CreditFor {
    CreditFor::Job {
        id: JobId::Plain(job_id),
        clusters: vec![],
        window: Window::ALL_TIME,
        to: None,
    }
}

pub fn transfer_of(job_id: u32, account: &str) -> CreditFor {
    let (id, to) = (JobId::Plain(job_id), Some(account.into()));
    CreditFor::Job { id, clusters: vec![], window: Window::ALL_TIME, to }
}

pub fn credit_to(account: &str, amount: &str) -> CreditFor {
    CreditFor::Account { account: account.into(), amount: amount.parse().unwrap() }
}

/// The user `bo`, who has no jobs.
pub fn bo(coordinates: &[&str], member_of: &[&str]) -> Viewer {
    let [accounts, member_of] =
        [coordinates, member_of].map(|all| all.iter().map(|&it| it.into()).collect());
    Viewer::User { person: Person { uid: 2, name: Some("bo".into()) }, accounts, member_of }
}

pub fn closing(number: u32) -> CloseMonth {
    CloseMonth { month: month(number), now: NOW, is_forced: false, dry_run: false }
}

pub fn statement_of(number: u32) -> Chargeback {
    Chargeback::new(Filter::default(), month(number), vec![By::Account])
}
