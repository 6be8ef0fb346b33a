//! sacct's filter flags.

use anyhow::{Result, bail};
use clap::Args;
use gpuacct_slurm::hostlist;
use gpuacct_slurm::job_id::JobId;
use gpuacct_store::query::{Filter, Person};
use gpuacct_units::period::{Window, Zone};

use crate::UsageError;
use crate::args::timespec;
use crate::output::clock_time;
use crate::source::Source;

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct When {
    /// Count from this time, such as 2026-03-01, 09:00 or now-7days [default: midnight]
    #[arg(short = 'S', long, alias = "start", value_name = "TIME")]
    starttime: Option<String>,
    /// Count up to this time, which is itself left out [default: now]
    #[arg(short = 'E', long, alias = "end", value_name = "TIME")]
    endtime: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct Whose {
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
    clusters: Clusters,
}

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct Which {
    #[command(flatten)]
    whose: Whose,
    /// These states, such as COMPLETED or CD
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

#[derive(Args)]
pub struct Clusters {
    /// These clusters [default: all]
    #[arg(short = 'M', long, alias = "cluster", value_delimiter = ',', value_name = "LIST")]
    clusters: Vec<String>,
}

impl Clusters {
    pub fn as_typed(&self) -> Option<String> {
        (!self.clusters.is_empty()).then(|| self.clusters.join(","))
    }

    pub fn names(&self) -> Vec<String> {
        if self.clusters == ["all"] { vec![] } else { self.clusters.clone() }
    }
}

pub fn caller() -> Person {
    let name = uzers::get_current_username().map(|name| name.to_string_lossy().into_owned());
    Person { uid: uzers::get_current_uid(), name }
}

impl When {
    pub fn window(&self, default_start_ms: i64, source: &Source) -> Result<Window> {
        let parse = |flag, text: &Option<String>, default_ms| {
            let Some(text) = text else { return Ok(default_ms) };
            let time_ms = timespec::parse(text, source.now_ms, source.zone()).ok_or_else(|| {
                UsageError(format!("{flag} `{text}` is not a time; write {}", timespec::FORMS))
            })?;
            anyhow::Ok(time_ms.clamp(0, Window::ALL_TIME.end_ms))
        };
        let start_ms = parse("-S", &self.starttime, default_start_ms)?;
        let end_ms = parse("-E", &self.endtime, Window::ALL_TIME.end_ms)?;
        if end_ms <= start_ms {
            let (start, end) =
                (clock_time(start_ms, source.zone()), clock_time(end_ms, source.zone()));
            bail!(UsageError(format!(
                "the window from {start} to {end} is empty; give an earlier -S"
            )));
        }
        Ok(Window { start_ms, end_ms })
    }

    pub fn filter(&self, which: &Which, source: &Source) -> Result<Filter> {
        let today_ms = source.zone().day_window(source.now_ms).start_ms;
        which.filter(self.window(if which.jobs.is_empty() { today_ms } else { 0 }, source)?)
    }

    /// For views of the cards: the last 30 days and everyone's jobs, unless told otherwise.
    pub fn fleet_filter(&self, which: &Which, source: &Source) -> Result<Filter> {
        let start_ms = source.zone().day_window(source.now_ms - 30 * 86_400_000).start_ms;
        Ok(Filter { owner: None, ..which.filter(self.window(start_ms, source)?)? })
    }
}

impl Whose {
    pub fn filter(&self, window: Window) -> Filter {
        let is_open = self.allusers || !self.user.is_empty() || uzers::get_current_uid() == 0;
        Filter {
            window,
            owner: (!is_open).then(caller),
            users: self.user.clone(),
            accounts: self.accounts.clone(),
            partitions: self.partition.clone(),
            qos: self.qos.clone(),
            clusters: self.clusters.names(),
            ..Filter::default()
        }
    }
}

impl Which {
    pub fn filter(&self, window: Window) -> Result<Filter> {
        let nodes = hostlist::expand(self.nodelist.as_deref().unwrap_or(""))
            .map_err(|error| UsageError(format!("-N is not a list of nodes: {error}")))?;
        let whose = self.whose.filter(window);
        Ok(Filter {
            owner: whose.owner.clone().filter(|_| self.jobs.is_empty()),
            states: self.state.clone(),
            nodes,
            job_ids: self.jobs.clone(),
            names: self.name.clone(),
            ..whose
        })
    }
}

/// The window and the filters, in words.
pub fn describe(filter: &Filter, zone: &Zone) -> String {
    let Window { start_ms, end_ms } = filter.window;
    let end =
        if end_ms == Window::ALL_TIME.end_ms { "now".into() } else { clock_time(end_ms, zone) };
    let mut parts = vec![match start_ms {
        0 => format!("up to {end}"),
        _ => format!("from {} to {end} ({})", clock_time(start_ms, zone), zone.name()),
    }];
    if let Some(Person { uid, name }) = &filter.owner {
        parts.push(format!(
            "user {} only (-a is for everyone)",
            name.clone().unwrap_or(uid.to_string())
        ));
    }
    let job_ids = filter.job_ids.iter().map(JobId::to_string).collect();
    for (noun, values) in [
        ("user", &filter.users),
        ("account", &filter.accounts),
        ("partition", &filter.partitions),
        ("QOS", &filter.qos),
        ("cluster", &filter.clusters),
        ("state", &filter.states),
        ("node", &filter.nodes),
        ("job", &job_ids),
        ("name", &filter.names),
    ] {
        if !values.is_empty() {
            parts.push(format!("{noun} {}", gpuacct_units::text::fit(&values.join(","), 60)));
        }
    }
    parts.join(", ")
}
