//! Fetches the statements of one or more months, and adds them up.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use gpuacct_billing::bill::{Kind, LineKey, StatementLine};
use gpuacct_protocol::query::{Chargeback, Statement};
use gpuacct_units::name::Name;
use gpuacct_units::period::{Month, Span};

use crate::backend::Backend;

/// What the months of a statement have besides their lines.
#[derive(Default)]
pub struct Summary {
    pub total: StatementLine,
    pub lines: usize,
    pub currency: Option<String>,
    pub provider: String,
    pub open_months: Vec<Month>,
    /// The months with corrections that have no amount.
    pub unpriced_months: BTreeSet<Month>,
    /// The GPU time of months that were closed without rates.
    pub unpriced_ms: i64,
    pub unmapped_accounts: BTreeSet<Option<String>>,
    pub exempt_ms: u64,
}

impl Summary {
    fn add_month(&mut self, month: Month, statement: &Statement) -> Result<()> {
        if statement.lines.iter().any(|line| line.billed.amount.is_some())
            && self.total.billed.amount.is_some()
        {
            let both = self.currency.as_ref().zip(statement.currency.as_ref());
            ensure!(
                both.is_none_or(|(before, own)| Name::same(before, own)),
                "{month} is billed in another currency than the months before it; ask for one month at a time"
            );
        }
        if !statement.lines.is_empty() || self.lines == 0 {
            self.currency.clone_from(&statement.currency);
        }
        self.provider.clone_from(&statement.provider);
        self.open_months.extend((!statement.is_closed).then_some(month));
        self.unmapped_accounts.extend(statement.unmapped_accounts.iter().cloned());
        self.exempt_ms += statement.exempt.0;
        Ok(())
    }

    fn add_line(&mut self, StatementLine { key, billed, .. }: &StatementLine) {
        self.total.billed.add(billed);
        self.lines += 1;
        if key.kind == Kind::Usage && billed.amount.is_none() {
            self.unpriced_ms += billed.gpu_ms;
        }
        self.unpriced_months.extend(key.corrects.filter(|_| key.kind == Kind::Unpriced));
    }
}

/// The first page of each month. All are asked for at once, so that an error comes before any output.
pub struct Fetched {
    pub months: Vec<(Chargeback, Statement)>,
}

impl Fetched {
    /// Asks `question` about each month of `span`.
    pub fn ask(question: &Chargeback, span: &Span, backend: &Backend) -> Result<Self> {
        let ask = |month| {
            // Only the total of each month is needed in advance, and not all the detail.
            let in_detail = question.in_detail && span.is_one_month();
            let first_page = backend.ask(Chargeback { month, in_detail, ..question.clone() })?;
            Ok((Chargeback { month, ..question.clone() }, first_page))
        };
        Ok(Self { months: span.months().map(ask).collect::<Result<_>>()? })
    }

    /// The summary of the first pages, which says what the currency is.
    pub fn preview(&self) -> Result<Summary> {
        let mut summary = Summary::default();
        for (question, statement) in &self.months {
            summary.add_month(question.month, statement)?;
            statement.lines.iter().for_each(|line| summary.add_line(line));
        }
        Ok(summary)
    }

    /// Gives `visit` every line, month by month.
    pub fn each_line(
        self,
        backend: &Backend,
        mut visit: impl FnMut(Month, StatementLine) -> Result<()>,
    ) -> Result<Summary> {
        let mut summary = Summary::default();
        let is_one_month = self.months.len() == 1;
        for (question, mut page) in self.months {
            if question.in_detail && !is_one_month {
                page = backend.ask(question.clone())?;
            }
            summary.add_month(question.month, &page)?;
            let next = |page: &Statement| {
                let after = page.lines.last().map(|line| line.key.clone());
                page.has_more.then(|| Chargeback { after, ..question.clone() })
            };
            backend.each_page(page, next, |page| {
                page.lines.into_iter().try_for_each(|line| {
                    summary.add_line(&line);
                    visit(question.month, line)
                })
            })?;
        }
        Ok(summary)
    }

    /// The lines of all months, with those added up that have the same key after `simplify`.
    pub fn merged(
        self,
        backend: &Backend,
        simplify: impl Fn(&mut LineKey),
    ) -> Result<(Vec<StatementLine>, Summary)> {
        let mut sums = BTreeMap::<LineKey, Box<StatementLine>>::new();
        let summary = self.each_line(backend, |_, mut line| {
            simplify(&mut line.key);
            sums.entry(std::mem::take(&mut line.key)).or_default().absorb(&line);
            Ok(())
        })?;
        let lines = sums.into_iter().map(|(key, line)| StatementLine { key, ..*line });
        Ok((lines.collect(), summary))
    }
}
