//! Answers a user's query, in its turn and within the limits.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use gpuacct_link::wire::QUERY_TOO_LONG;
use gpuacct_protocol::query::{Audience, Request, Viewer};
use gpuacct_slurm::account_tree::AccountTree;
use hyper::StatusCode;
use hyper::body::Bytes;

use crate::access::{Access, not_an_admin};
use crate::body::{Refusal, encoded, from_json, refuse};
use crate::readers::Readers;
use crate::turns::Turn;

/// A request that its sender may make.
struct Query {
    request: Request,
    viewer: Viewer,
    /// Only a question about budgets has it.
    accounts: Option<Arc<AccountTree>>,
    deadline: Instant,
}

impl Query {
    /// This can block on the name service.
    fn check(uid: u32, body: &[u8], access: &Access, asked: Instant) -> Result<Self, Refusal> {
        let request: Request = from_json(body)?;
        let rights = access.rights_of(uid);
        if request.audience() == Audience::Admins && !rights.is_admin {
            return not_an_admin(uid);
        }
        let deadline = asked + request.audience().time_limit();
        let accounts = request.needs_account_tree().then(|| access.slurm.tree());
        Ok(Self { request, viewer: rights.viewer, accounts, deadline })
    }
}

/// The reply to the query in `body`, encoded.
pub async fn answer(
    readers: &Readers,
    access: Access,
    uid: u32,
    body: Bytes,
) -> Result<Vec<u8>, Refusal> {
    let asked = Instant::now();
    let turn = readers.turns.short(uid).await;
    let (query, turn) =
        readers.run(move |_| (Query::check(uid, &body, &access, asked), turn)).await?;
    let query = Arc::new(query?);
    if let Some(reply) = attempt(readers, &query, turn).await? {
        return Ok(reply);
    }
    // It starts afresh, so that it holds no thread, snapshot or memory while it waits.
    let waited = tokio::time::timeout_at(query.deadline.into(), readers.turns.long(uid)).await;
    let Ok(turn) = waited else {
        let why = "the collector is busy with other long queries; try again later";
        return refuse(StatusCode::UNPROCESSABLE_ENTITY, why);
    };
    let reply = attempt(readers, &query, turn).await?;
    reply.map_or_else(|| refuse(StatusCode::UNPROCESSABLE_ENTITY, QUERY_TOO_LONG), Ok)
}

/// Works on a query. None if its turn or its time ran out first.
async fn attempt(
    readers: &Readers,
    query: &Arc<Query>,
    turn: Turn,
) -> Result<Option<Vec<u8>>, Refusal> {
    let query = query.clone();
    let deadline = query.deadline;
    // If the client hangs up, this function is dropped, and `client` with it.
    let client = Arc::new(());
    let waiting = Arc::downgrade(&client);
    let turn = Arc::new(Mutex::new(turn));
    let watched = turn.clone();
    let must_stop = move || {
        let now = Instant::now();
        let mut turn = watched.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.strong_count() == 0 || now >= deadline || !turn.lasts(now)
    };
    let work = readers.run(move |reader| {
        let _held_until_encoded = turn;
        if let Some(accounts) = &query.accounts {
            reader.use_accounts(accounts.clone());
        }
        let reply = reader.answer_unless(must_stop, &query.viewer, &query.request)?;
        reply.map(|reply| encoded(|out| reply.encode(out))).transpose()
    });
    work.await?
}
