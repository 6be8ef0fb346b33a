//! Hands each question to what answers it. A local file and a collector both come through here.

use gpuacct_protocol::query::{ClosedMonth, PruneCount, Question, Reply, Request, Viewer};
use rusqlite::ErrorCode;

use super::reply_size::ReplySize;
use super::{
    budgets, cards_now, check, find, fleet, groups, history, jobs, lists, node_news, quote,
    statement, top, upkeep, waste,
};
use crate::db::Db;
use crate::derived::context::Context;
use crate::derived::{close_review, names, unknown_shares};
use crate::error::{Error, Result};
use crate::exports::Exports;
use crate::site::Site;
use crate::store::Store;
use crate::tables::{books, card_faults, credits, imports, inventory, notices, prunable, reclaims};

impl Store {
    /// The same as [`Self::answer`], but within limits. It calls `must_stop` often, and gives none if
    /// that returns true. It fails as soon as it finds that the reply would exceed `max_bytes` of JSON.
    /// A long read keeps SQLite's log from shrinking, so a collector asks only in this way.
    pub fn answer_unless(
        &mut self,
        must_stop: impl FnMut() -> bool + Send + 'static,
        max_bytes: usize,
        site: &Site,
        viewer: &Viewer,
        request: &Request,
    ) -> Result<Option<Reply>> {
        // A scan of packs takes only a few of SQLite's steps for each day.
        self.connection.progress_handler(100, Some(must_stop))?;
        let reply = self.answer_up_to(max_bytes, site, viewer, request);
        self.connection.progress_handler(0, None::<fn() -> bool>)?;
        if !self.connection.is_autocommit() {
            // The snapshot's own end can be interrupted.
            self.connection.execute_batch("ROLLBACK")?;
        }
        match reply {
            Err(Error::Sqlite(error))
                if error.sqlite_error_code() == Some(ErrorCode::OperationInterrupted) =>
            {
                Ok(None)
            }
            reply => reply.map(Some),
        }
    }

    /// Answers from one snapshot of the database, with only what `viewer` may see.
    pub fn answer(&self, site: &Site, viewer: &Viewer, request: &Request) -> Result<Reply> {
        self.answer_up_to(usize::MAX, site, viewer, request)
    }

    /// The same for a question whose type is known.
    pub fn ask<Q: Question>(&self, site: &Site, viewer: &Viewer, question: Q) -> Result<Q::Answer> {
        Q::answer_in(self.answer(site, viewer, &question.into_request())?)
            .ok_or_else(|| Error::Request("the answer is to another question".into()))
    }

    fn answer_up_to(
        &self,
        max_bytes: usize,
        site: &Site,
        viewer: &Viewer,
        request: &Request,
    ) -> Result<Reply> {
        let size = &mut ReplySize::up_to(max_bytes);
        self.read(|db| dispatch(&Context::new(db, site, viewer), request, &self.exports, size))
    }
}

fn dispatch(
    context: &Context,
    request: &Request,
    exports: &Exports,
    size: &mut ReplySize,
) -> Result<Reply> {
    let db = context.db;
    Ok(match request {
        Request::JobList(question) => Reply::JobList(lists::list(context, question)?),
        Request::JobLookup(question) => Reply::JobLookup(jobs::look_up(context, question, size)?),
        Request::JobStanding(question) => Reply::JobStanding(jobs::standing(context, question)?),
        Request::FindJobs(question) => Reply::FindJobs(find::find(context, question)?),
        Request::TopRuns(question) => Reply::TopRuns(top::shortlist(context, question, size)?),
        Request::LastRuns(question) => Reply::LastRuns(lists::before_last(context, question)?),
        Request::Reclaims(question) => Reply::Reclaims(reclaims::during(db, question.window)?),
        Request::QuietRuns(question) => Reply::QuietRuns(upkeep::quiet_runs(context, question)?),
        Request::CardsNow(question) => Reply::CardsNow(cards_now::nodes(context, question.now)?),
        Request::Nodes(_) => Reply::Nodes(upkeep::nodes(db)?),
        Request::Running(question) => Reply::Running(jobs::running(context, question, size)?),
        Request::Faulty(question) => Reply::Faulty(jobs::faulty(context, question, size)?),
        Request::Underused(question) => {
            Reply::Underused(waste::underused(context, question, size)?)
        }
        Request::Cards(question) => Reply::Cards(fleet::fleet(context, question)?),
        Request::Attention(question) => Reply::Attention(fleet::present(context, question.now)?),
        Request::OutsideProcesses(_) => {
            Reply::OutsideProcesses(node_news::outside_processes(context)?)
        }
        Request::PeakPower(question) => {
            Reply::PeakPower(super::site_power::steps(context, question)?)
        }
        Request::Report(question) => Reply::Report(groups::report(context, question, size)?),
        Request::UnknownShares(question) => {
            Reply::UnknownShares(unknown_shares::find(context, &question.filter)?)
        }
        Request::PrunedBefore(_) => Reply::PrunedBefore(prunable::pruned_before(db)?),
        Request::OutdatedRefunds(question) => {
            Reply::OutdatedRefunds(statement::outdated_refunds(context, question)?)
        }
        Request::Chargeback(question) => {
            Reply::Chargeback(statement::chargeback(context, question, exports)?)
        }
        Request::Budgets(question) => Reply::Budgets(budgets::balances(context, question)?),
        Request::JobBudgets(question) => Reply::JobBudgets(budgets::of_job(context, question)?),
        Request::Quote(question) => Reply::Quote(quote::quote(context, question)?),
        Request::PastRuns(question) => {
            Reply::PastRuns(history::past_runs(context, question)?.into())
        }
        Request::OtherColumns(table) => {
            Reply::OtherColumns(budgets::other_columns(context, *table)?)
        }
        Request::Projects(question) => Reply::Projects(budgets::projects(context, question.now)?),
        Request::CloseReview(question) => {
            Reply::CloseReview(close_review::review(context, question.month)?)
        }
        Request::Coordinates(question) => {
            Reply::Coordinates(budgets::coordinates(context, question)?)
        }
        Request::UndoCount(question) => Reply::UndoCount(upkeep::undo_count(db, question.import)?),
        Request::RequireAdmin(_) => Reply::RequireAdmin(()),
        Request::Closings(_) => {
            let closed = context.closed()?.0.iter();
            let months = closed
                .map(|(&month, terms)| ClosedMonth { month, can_explain: terms.is_explained });
            Reply::Closings(months.collect())
        }
        Request::Credits(_) => Reply::Credits(credits::all(db)?),
        Request::WhoAsks(_) => Reply::WhoAsks(context.viewer.clone()),
        Request::UnknownNames(question) => Reply::UnknownNames(names::unknown(context, question)?),
        Request::ClusterNames(_) => Reply::ClusterNames(cluster_names(db)?),
        Request::Repairs(_) => Reply::Repairs(card_faults::known(db)?),
        Request::Heartbeats(_) => Reply::Heartbeats(inventory::heartbeats(db)?),
        Request::Notices(question) => Reply::Notices(notices::unsent(db, &question.keys)?),
        Request::LeftBehind(_) => Reply::LeftBehind(books::leftovers(db)?),
        Request::Imports(_) => Reply::Imports(imports::list(db)?),
        Request::Check(_) => Reply::Check(check::check(context)?),
        &Request::PruneCount(PruneCount { what, before }) => {
            Reply::PruneCount(prunable::count(db, what, before)?)
        }
    })
}

fn cluster_names(db: &Db) -> Result<Vec<String>> {
    let sql = "SELECT text FROM label WHERE id IN (SELECT cluster FROM run UNION SELECT cluster FROM inventory)";
    Ok(db.all(sql, [], |row| row.get(0))?)
}
