//! sacct's filter flags.

use anyhow::{Result, bail};
use clap::Args;
use gpuacct_protocol::query::{Filter, Person};
use gpuacct_slurm::hostlist;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;

use super::timespec;
use crate::clock::{self, Clock, DAY_MS};
use crate::messages::UsageError;

/// The flags that choose a window of time.
#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct WindowArgs {
    /// Count from this time, such as 2026-03-01, 09:00 or now-7days [default: midnight]
    #[arg(short = 'S', long, alias = "start", value_name = "TIME")]
    starttime: Option<String>,
    /// Count up to this time, but not including it [default: now]
    #[arg(short = 'E', long, alias = "end", value_name = "TIME")]
    endtime: Option<String>,
}

/// The flags that choose jobs by who pays for them. A statement can be filtered only by these.
#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct OwnerArgs {
    /// These users, by name or uid [default: you; for root, everyone]
    #[arg(short, long, aliases = ["users", "uid"], value_delimiter = ',', value_name = "LIST")]
    user: Vec<String>,
    /// Every user
    #[arg(short, long)]
    allusers: bool,
    /// These accounts
    #[arg(short = 'A', long, alias = "account", value_delimiter = ',', value_name = "LIST")]
    accounts: Vec<String>,
    /// These partitions
    #[arg(short = 'r', long, value_delimiter = ',', value_name = "LIST")]
    partition: Vec<String>,
    /// These QOS
    #[arg(short, long, value_delimiter = ',', value_name = "LIST")]
    qos: Vec<String>,
    #[command(flatten)]
    clusters: ClusterArgs,
}

/// All the flags that choose jobs, except the window.
#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    #[command(flatten)]
    owner: OwnerArgs,
    /// These states, such as COMPLETED or CD. With -E, RUNNING means running during the window
    #[arg(short, long, value_delimiter = ',', value_name = "LIST", value_parser = gpuacct_slurm::state::named)]
    state: Vec<String>,
    /// Jobs that ran on any of these nodes, such as gpu[01-04]
    #[arg(short = 'N', long, value_name = "LIST")]
    nodelist: Option<String>,
    /// These jobs, of any user and any time
    #[arg(short, long, value_delimiter = ',', value_name = "LIST")]
    jobs: Vec<JobId>,
    /// Jobs with these names
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    name: Vec<String>,
    /// sacct's -X, -D, -T and -L describe what gpuacct always does.
    #[arg(short = 'X', short_aliases = ['D', 'T', 'L'], hide = true, action = clap::ArgAction::Count)]
    _implied: u8,
}

/// The flag that chooses clusters.
#[derive(Args)]
pub struct ClusterArgs {
    /// These clusters [default: all]
    #[arg(short = 'M', long, alias = "cluster", value_delimiter = ',', value_name = "LIST")]
    clusters: Vec<String>,
}

impl ClusterArgs {
    /// The value of `-M`, to pass on to sacct.
    pub fn as_typed(&self) -> Option<String> {
        (!self.clusters.is_empty()).then(|| self.clusters.join(","))
    }

    /// The chosen clusters. An empty list means all of them.
    pub fn names(&self) -> Vec<String> {
        let is_all = matches!(&self.clusters[..], [only] if only.eq_ignore_ascii_case("all"));
        if is_all { vec![] } else { self.clusters.clone() }
    }
}

/// The user who runs this program.
pub fn caller() -> Person {
    let name = uzers::get_current_username().map(|name| name.to_string_lossy().into_owned());
    Person { uid: uzers::get_current_uid(), name }
}

impl WindowArgs {
    /// The window that `-S` and `-E` give.
    pub fn resolve(&self, default_start_ms: i64, clock: &Clock) -> Result<Window> {
        let parse = |flag, text: &Option<String>, default_ms| {
            let Some(text) = text else { return Ok(default_ms) };
            let time_ms = timespec::parse(text, clock.now_ms, &clock.zone).ok_or_else(|| {
                UsageError(format!("{flag} `{text}` is not a time; write {}", timespec::FORMS))
            })?;
            anyhow::Ok(time_ms.clamp(0, Window::ALL_TIME.end_ms))
        };
        let start_ms = parse("-S", &self.starttime, default_start_ms)?;
        let end_ms = parse("-E", &self.endtime, Window::ALL_TIME.end_ms)?;
        if end_ms <= start_ms {
            let start = clock::to_the_second(start_ms, &clock.zone);
            let end = clock::to_the_second(end_ms, &clock.zone);
            bail!(UsageError(format!(
                "the window from {start} to {end} is empty; give an earlier -S"
            )));
        }
        Ok(Window { start_ms, end_ms })
    }

    /// The filter of a list of jobs. Without `-S` or `-j`, the window starts at midnight.
    pub fn filter(&self, args: &FilterArgs, clock: &Clock) -> Result<Filter> {
        let today_ms = clock.zone.day_window(clock.now_ms).start_ms;
        let default_start_ms = if args.jobs.is_empty() { today_ms } else { 0 };
        args.for_window(self.resolve(default_start_ms, clock)?)
    }

    /// The filter of a view of the cards. By default it covers 30 days, and everyone's jobs.
    pub fn fleet_filter(&self, args: &FilterArgs, clock: &Clock) -> Result<Filter> {
        let start_ms = clock.zone.day_window(clock.now_ms - 30 * DAY_MS).start_ms;
        Ok(Filter { owner: None, ..args.for_window(self.resolve(start_ms, clock)?)? })
    }
}

impl OwnerArgs {
    /// The filter that these flags give, over `window`.
    pub fn for_window(&self, window: Window) -> Filter {
        let covers_others = self.allusers || !self.user.is_empty() || uzers::get_current_uid() == 0;
        Filter {
            window,
            owner: (!covers_others).then(caller),
            users: self.user.clone(),
            accounts: self.accounts.clone(),
            partitions: self.partition.clone(),
            qos: self.qos.clone(),
            clusters: self.clusters.names(),
            ..Filter::default()
        }
    }
}

impl FilterArgs {
    /// The filter that these flags give, over `window`.
    pub fn for_window(&self, window: Window) -> Result<Filter> {
        let nodes = hostlist::expand(self.nodelist.as_deref().unwrap_or(""))
            .map_err(|error| UsageError(format!("-N is not a list of nodes: {error}")))?;
        let by_owner = self.owner.for_window(window);
        // As in sacct, RUNNING with -E means "was running then". Every run in the window was.
        let has_end = window.end_ms < Window::ALL_TIME.end_ms;
        let allows_any_state = has_end && self.state.iter().any(|state| state == "RUNNING");
        Ok(Filter {
            owner: by_owner.owner.clone().filter(|_| self.jobs.is_empty()),
            states: if allows_any_state { vec![] } else { self.state.clone() },
            nodes,
            job_ids: self.jobs.clone(),
            names: self.name.clone(),
            ..by_owner
        })
    }
}
