//! Keeps a copy of slurmdbd's coordinators, account members and tree of accounts, so that no query waits for slurmdbd.

use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuacct_config::Collector;
use gpuacct_slurm::account_tree::{self, AccountTree};
use gpuacct_slurm::command::Command;
use gpuacct_slurm::sacctmgr::{self, AccountsByUser};

use crate::settings::{LiveSettings, Settings};

const TIMEOUT: Duration = Duration::from_secs(60);
/// The copy is made afresh this often, and sooner if users ask questions.
const ASK_EVERY: Duration = Duration::from_secs(300);
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
/// A pause is this many times as long as the last question took, which bounds the load on slurmdbd.
const PAUSE_FACTOR: u32 = 20;
/// An older copy gives no rights, since they may have been taken away meanwhile.
const MAX_AGE: Duration = Duration::from_secs(3600);
/// How long a query waits for the very first copy.
const PATIENCE: Duration = Duration::from_secs(2);

/// The accounts that each user coordinates, and belongs to.
#[derive(Default)]
pub struct Roles {
    pub coordinates: AccountsByUser,
    pub member_of: AccountsByUser,
}

/// All that slurmdbd has told.
#[derive(Clone, Default)]
struct Told {
    roles: Arc<Roles>,
    /// None while the site has no awards.
    tree: Option<Arc<AccountTree>>,
}

/// The latest copy, which is none until slurmdbd has been tried once.
type Latest = (Mutex<Option<Told>>, Condvar);

#[derive(Clone)]
pub struct SlurmAccounts {
    nudge: SyncSender<()>,
    latest: Arc<Latest>,
    started: Instant,
}

/// `sacctmgr show` only reads.
fn ask() -> Result<Roles> {
    let list = |arguments: &[&str]| {
        Command::new("sacctmgr")
            .args(arguments)
            .within(TIMEOUT)
            .output()
            .map(|it| sacctmgr::parse(&it))
    };
    Ok(Roles { coordinates: list(&sacctmgr::COORDINATORS)?, member_of: list(&sacctmgr::MEMBERS)? })
}

/// If slurmdbd is silent, the accounts that it gave `before` still count, but may not be all.
fn ask_tree(collector: &Collector, before: Option<Arc<AccountTree>>) -> AccountTree {
    if !collector.ask_slurmdbd || account_tree::has_slurmdbd() == Some(false) {
        return AccountTree::default();
    }
    let mut tree = AccountTree::ask(TIMEOUT);
    if tree.is_unknown
        && let Some(before) = before
    {
        tree = Arc::unwrap_or_clone(before);
        tree.is_unknown = true;
    }
    tree
}

impl SlurmAccounts {
    pub fn start(settings: LiveSettings) -> Self {
        let (nudge, nudges) = mpsc::sync_channel(1);
        let latest = Arc::new(Latest::default());
        let shared = latest.clone();
        thread::spawn(move || {
            let (mut roles, mut answered, mut was_working) = (Arc::default(), Instant::now(), true);
            let mut tree = None;
            loop {
                let began = Instant::now();
                let Settings { collector, site, .. } = settings.current();
                let outcome = if collector.ask_slurmdbd && collector.private {
                    ask()
                } else {
                    Ok(Roles::default())
                };
                if was_working && let Err(error) = &outcome {
                    log::warn!("coordinators and members cannot be had from slurmdbd: {error}");
                }
                was_working = outcome.is_ok();
                match outcome {
                    Ok(new) => (roles, answered) = (Arc::new(new), began),
                    Err(_) if answered.elapsed() > MAX_AGE => roles = Arc::default(),
                    Err(_) => {}
                }
                tree = site.billing.has_awards().then(|| Arc::new(ask_tree(&collector, tree)));
                let told = Told { roles: roles.clone(), tree: tree.clone() };
                *shared.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(told);
                shared.1.notify_all();
                thread::sleep((began.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, TIMEOUT));
                if nudges.recv_timeout(ASK_EVERY) == Err(mpsc::RecvTimeoutError::Disconnected) {
                    return;
                }
            }
        });
        Self { nudge, latest, started: Instant::now() }
    }

    pub fn roles(&self) -> Arc<Roles> {
        self.told().roles
    }

    pub fn tree(&self) -> Arc<AccountTree> {
        self.told().tree.unwrap_or_else(|| AccountTree::unknown().into())
    }

    /// The latest copy. It also asks for a new one, which later queries get.
    fn told(&self) -> Told {
        let _ = self.nudge.try_send(());
        let (latest, arrived) = &*self.latest;
        let latest = latest.lock().unwrap_or_else(PoisonError::into_inner);
        let patience = PATIENCE.saturating_sub(self.started.elapsed());
        let waited = arrived.wait_timeout_while(latest, patience, |latest| latest.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.clone().unwrap_or_default()
    }
}
