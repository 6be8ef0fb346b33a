//! sacct's filter flags.

use anyhow::{Result, bail};
use clap::{Arg, Args};
use gpuacct_protocol::query::{Filter, Person, Viewer};
use gpuacct_slurm::hostlist;
use gpuacct_units::period::{Month, Window};

use super::job_ids::{self, IdList};
use super::timespec;
use crate::app::App;
use crate::backend::Backend;
use crate::clock::{self, Clock, DAY_MS};
use crate::messages::UsageError;

// The flags that choose a window of time.
#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct WindowArgs {
    #[arg(short = 'S', long, alias = "start", value_name = "TIME", help = start_help("midnight"))]
    starttime: Option<String>,
    /// Count up to this time, but not including it [default: now]
    #[arg(short = 'E', long, alias = "end", value_name = "TIME")]
    endtime: Option<String>,
}

fn start_help(default: &str) -> String {
    format!(
        "Count from this time, such as 2026-03, 2026-03-01, 09:00, now-7days or now-1month [default: {default}]"
    )
}

/// Corrects the help of `-S`, for a command whose window does not start at midnight.
pub fn starts_by_default(default: &'static str) -> impl FnOnce(Arg) -> Arg {
    move |flag| flag.help(start_help(default))
}

/// Corrects the help of `-u`, for a command that uses [`WindowArgs::fleet_filter`].
pub fn everyone_by_default(flag: Arg) -> Arg {
    flag.help("These users, by name or uid [default: everyone whose jobs you may see]")
}

// The flags that choose a window of time, or a month.
#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct PeriodArgs {
    /// A whole month, in place of -S and -E
    #[arg(long, value_name = "YYYY-MM", conflicts_with_all = ["starttime", "endtime"])]
    month: Option<Month>,
    #[command(flatten)]
    window: WindowArgs,
}

// The flags that choose jobs by who pays for them. A statement can be filtered only by these.
#[derive(Args, Clone)]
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

// All the flags that choose jobs, except the window.
#[derive(Args, Clone)]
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
    #[arg(short, long, value_name = "LIST", value_parser = job_ids::parse)]
    jobs: Vec<IdList>,
    /// Jobs with these names. In a name, * stands for any text and ? for any one character
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    name: Vec<String>,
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

impl PeriodArgs {
    fn or_month(&self, filter: Filter, clock: &Clock) -> Filter {
        let window = self.month.map_or(filter.window, |month| clock.zone.month_window(month));
        Filter { window, ..filter }
    }

    /// The same as [`WindowArgs::filter`], and [widened](for_coordinator) for a coordinator.
    pub fn filter(&self, args: &FilterArgs, app: &App) -> Result<Filter> {
        let filter = self.or_month(self.window.filter(args, &app.clock)?, &app.clock);
        for_coordinator(filter, &app.backend)
    }

    /// The same, but by default it covers all time.
    pub fn unbounded_filter(&self, args: &FilterArgs, app: &App) -> Result<Filter> {
        let filter = args.for_window(self.window.resolve(0, &app.clock)?)?;
        for_coordinator(self.or_month(filter, &app.clock), &app.backend)
    }

    /// See [`WindowArgs::fleet_filter`].
    pub fn fleet_filter(&self, args: &FilterArgs, clock: &Clock) -> Result<Filter> {
        Ok(self.or_month(self.window.fleet_filter(args, clock)?, clock))
    }
}

/// Widens a filter from the caller's jobs to everyone's, if the caller coordinates all its accounts.
pub fn for_coordinator(filter: Filter, backend: &Backend) -> Result<Filter> {
    if filter.owner.is_none() || filter.accounts.is_empty() {
        return Ok(filter);
    }
    let of_everyone = Filter { owner: None, ..filter.clone() };
    let viewer = backend.viewer()?;
    let is_coordinator = viewer != Viewer::Everything && viewer.sees_all_of(&of_everyone);
    Ok(if is_coordinator { of_everyone } else { filter })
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
    /// The same flags, as if `ids` had been given with `-j`.
    pub fn with_jobs(&self, ids: &[IdList]) -> Self {
        Self { jobs: [&self.jobs, ids].concat(), ..self.clone() }
    }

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
            job_ids: job_ids::distinct(&self.jobs),
            names: self.name.clone(),
            ..by_owner
        })
    }
}
