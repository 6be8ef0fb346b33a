//! Hands each question to what answers it. A local file and a collector both come through here.

use std::time::Instant;

use gpuacct_protocol::query::{PruneCount, Reply, Request, Viewer};
use gpuacct_units::millis::WallMs;

use super::{check, fleet, groups, jobs, statement, waste};
use crate::db::Db;
use crate::derived::context::Context;
use crate::error::{Error, Result};
use crate::exports::Exports;
use crate::site::Site;
use crate::store::Store;
use crate::tables::{imports, inventory, notices, prunable};

impl Store {
    /// The same as [`Self::answer`], but it fails at the deadline. A long read keeps SQLite's log from
    /// shrinking.
    pub fn answer_by(
        &mut self,
        deadline: Instant,
        site: &Site,
        viewer: &Viewer,
        request: &Request,
    ) -> Result<Reply> {
        let is_late = move || Instant::now() >= deadline;
        self.connection.progress_handler(1_000, Some(is_late))?;
        let reply = self.answer(site, viewer, request);
        self.connection.progress_handler(0, None::<fn() -> bool>)?;
        if !self.connection.is_autocommit() {
            // The deadline can interrupt the snapshot's own end.
            self.connection.execute_batch("ROLLBACK")?;
        }
        match reply {
            Err(Error::Sqlite(_)) if is_late() => {
                Err(Error::Request("the query took too long; ask for a shorter window".into()))
            }
            reply => reply,
        }
    }

    /// Answers from one snapshot of the database, with only what `viewer` may see.
    pub fn answer(&self, site: &Site, viewer: &Viewer, request: &Request) -> Result<Reply> {
        let db = Db::for_reading(&self.connection)?;
        dispatch(&Context::new(&db, site, viewer), request, &self.exports)
    }
}

fn dispatch(context: &Context, request: &Request, exports: &Exports) -> Result<Reply> {
    let db = context.db;
    Ok(match request {
        Request::JobDetails(question) => Reply::JobDetails(jobs::details(context, question)?),
        Request::JobList(question) => Reply::JobList(jobs::list(context, question)?),
        Request::Running(question) => Reply::Running(jobs::running(context, question)?),
        Request::Faulty(question) => Reply::Faulty(jobs::faulty(context, question)?),
        Request::Underused(question) => Reply::Underused(waste::underused(context, question)?),
        Request::Cards(question) => Reply::Cards(fleet::fleet(context, question)?),
        Request::Report(question) => Reply::Report(groups::report(context, question)?),
        Request::Chargeback(question) => {
            Reply::Chargeback(statement::chargeback(context, question, exports)?)
        }
        Request::WhoAsks(_) => Reply::WhoAsks(context.viewer.clone()),
        Request::ClusterNames(_) => Reply::ClusterNames(cluster_names(db)?),
        Request::Pulses(_) => Reply::Pulses(inventory::heartbeats(db)?),
        Request::Notices(question) => Reply::Notices(notices::unsent(db, &question.keys)?),
        Request::Imports(_) => Reply::Imports(imports::list(db)?),
        Request::Check(_) => Reply::Check(check::check(context)?),
        &Request::PruneCount(PruneCount { what, before_ms }) => {
            Reply::PruneCount(prunable::count(db, what, WallMs(before_ms))?)
        }
    })
}

fn cluster_names(db: &Db) -> Result<Vec<String>> {
    let sql = "SELECT text FROM label WHERE id IN (SELECT cluster FROM run UNION SELECT cluster FROM inventory)";
    Ok(db.all(sql, [], |row| row.get(0))?)
}
