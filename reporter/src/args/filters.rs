//! The flags that choose a report's jobs. Most are sacct's.

use anyhow::Result;
use clap::{Arg, Args};
use gpuacct_protocol::query::{CardName, Filter, Person, TypedName, Viewer};
use gpuacct_slurm::hostlist;
use gpuacct_units::clock::DAY_MS;
use gpuacct_units::period::Window;

use super::job_ids::{self, IdList};
use super::period::PeriodArgs;
use crate::app::App;
use crate::backend::Backend;
use crate::messages::UsageError;
use crate::names;

/// Corrects the help of `-u`, for a command that uses [`FilterArgs::of_everyone`].
pub fn everyone_by_default(flag: Arg) -> Arg {
    flag.help("These users, by name or uid [default: everyone whose jobs you may see]")
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// These users, by name or uid [default: you; for root, everyone]
    #[arg(short, long, aliases = ["users", "uid"], value_delimiter = ',', value_name = "LIST")]
    user: Vec<String>,
    /// Every user whose jobs you may see
    #[arg(short, long)]
    allusers: bool,
    /// These accounts
    #[arg(short = 'A', long, alias = "account", value_delimiter = ',', value_name = "LIST")]
    accounts: Vec<String>,
    /// These projects of the mapping. An account that it gives no project is its own
    #[arg(long, alias = "projects", value_delimiter = ',', value_name = "LIST")]
    project: Vec<String>,
    /// These partitions
    #[arg(short = 'r', long, value_delimiter = ',', value_name = "LIST")]
    partition: Vec<String>,
    /// These QOS
    #[arg(short, long, value_delimiter = ',', value_name = "LIST")]
    qos: Vec<String>,
    #[command(flatten)]
    clusters: ClusterArgs,
    /// These states, such as COMPLETED or CD. With -E, RUNNING means running during the window
    #[arg(short, long, value_delimiter = ',', value_name = "LIST", value_parser = gpuacct_slurm::state::named)]
    state: Vec<String>,
    /// Jobs that ran on any of these nodes, such as gpu[01-04]
    #[arg(short = 'N', long, value_name = "LIST")]
    nodelist: Option<String>,
    /// These jobs, of any user and any time
    #[arg(short, long, value_name = "LIST", value_parser = job_ids::parse)]
    jobs: Vec<IdList>,
    /// Jobs with these names. In a name, * stands for any text and ? for any one character
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    name: Vec<String>,
    /// Jobs whose main GPU program is one of these, such as train.py. * and ? work as for --name
    #[arg(long, alias = "programs", value_delimiter = ',', value_name = "LIST")]
    program: Vec<String>,
    /// Jobs that held any part of these cards, each as n1:0 or by its UUID
    #[arg(long, alias = "cards", value_delimiter = ',', value_name = "LIST")]
    card: Vec<CardName>,
    /// sacct's -X, -D, -T and -L describe what gpuacct always does.
    #[arg(short = 'X', short_aliases = ['D', 'T', 'L'], hide = true, action = clap::ArgAction::Count)]
    _implied: u8,
}

// The flag that chooses clusters.
#[derive(Args, Clone)]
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

    /// The chosen clusters. An empty list means all of them. It notes each that matches nothing.
    pub fn names(&self, app: &App) -> Result<Vec<String>> {
        let filter = Filter { clusters: self.unchecked_names(), ..Filter::default() };
        names::note_typed(TypedName::in_filter(&filter), filter.window, app)?;
        Ok(filter.clusters)
    }

    /// The same, where something else checks them.
    pub fn unchecked_names(&self) -> Vec<String> {
        let is_all = matches!(&self.clusters[..], [only] if only.eq_ignore_ascii_case("all"));
        if is_all { vec![] } else { self.clusters.clone() }
    }
}

/// The user who runs this program.
pub fn caller() -> Person {
    let name = uzers::get_current_username().map(|name| name.to_string_lossy().into_owned());
    Person { uid: uzers::get_current_uid(), name }
}

impl FilterArgs {
    /// The same flags, as if `ids` had been given with `-j`.
    pub fn with_jobs(&self, ids: &[IdList]) -> Self {
        Self { jobs: [&self.jobs, ids].concat(), ..self.clone() }
    }

    /// The filter of a list or a sum of jobs. Without a period or `-j`, it starts at midnight.
    pub fn since_midnight(&self, period: &PeriodArgs, app: &App) -> Result<Filter> {
        let today_ms = app.clock.zone.day_window(app.clock.now_ms).start_ms;
        let default_start_ms = if self.jobs.is_empty() { today_ms } else { 0 };
        self.of_caller(period.window(default_start_ms, app)?, app)
    }

    /// The filter of a view of the cards. By default it covers 30 days, and everyone's jobs.
    pub fn of_fleet(&self, period: &PeriodArgs, app: &App) -> Result<Filter> {
        let start_ms = app.clock.zone.day_window(app.clock.now_ms - 30 * DAY_MS).start_ms;
        self.of_everyone(period.window(start_ms, app)?, app)
    }

    /// The filter over `window`, for only the caller's jobs unless the flags ask for others'. A
    /// coordinator asks for others' by naming only their own accounts or projects.
    pub fn of_caller(&self, window: Window, app: &App) -> Result<Filter> {
        let filter = self.of_everyone(window, app)?;
        let names_others = self.allusers || !self.user.is_empty() || !self.jobs.is_empty();
        if names_others || uzers::get_current_uid() == 0 || is_coordinated(&filter, &app.backend)? {
            return Ok(filter);
        }
        Ok(Filter { owner: Some(caller()), ..filter })
    }

    /// The filter over `window`, for everyone's jobs unless `-u` is given. It notes each name that
    /// matches nothing.
    pub fn of_everyone(&self, window: Window, app: &App) -> Result<Filter> {
        let nodes = hostlist::expand(self.nodelist.as_deref().unwrap_or(""))
            .map_err(|error| UsageError(format!("-N is not a list of nodes: {error}")))?;
        // As in sacct, RUNNING with -E means "was running then". Every run in the window was.
        let has_end = window.end_ms < Window::ALL_TIME.end_ms;
        let allows_any_state = has_end && self.state.iter().any(|state| state == "RUNNING");
        let filter = Filter {
            window,
            owner: None,
            users: self.user.clone(),
            accounts: self.accounts.clone(),
            projects: self.project.clone(),
            departments: vec![],
            partitions: self.partition.clone(),
            qos: self.qos.clone(),
            clusters: self.clusters.unchecked_names(),
            states: if allows_any_state { vec![] } else { self.state.clone() },
            nodes,
            job_ids: job_ids::distinct(&self.jobs),
            names: self.name.clone(),
            programs: self.program.clone(),
            cards: self.card.clone(),
        };
        names::note_typed(TypedName::in_filter(&filter), window, app)?;
        Ok(filter)
    }
}

/// Whether the filter names only accounts, or only projects, that the caller coordinates.
fn is_coordinated(filter: &Filter, backend: &Backend) -> Result<bool> {
    if filter.accounts.is_empty() && filter.projects.is_empty() {
        return Ok(false);
    }
    let viewer = backend.viewer()?;
    Ok(viewer != Viewer::Everything
        && (viewer.sees_all_of(filter) || backend.coordinates(&filter.projects)?))
}
