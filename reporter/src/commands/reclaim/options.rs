//! The flags of `gpuacct reclaim`, which its three uses share.

use gpuacct_analysis::reclaim::Never;
use gpuacct_units::duration::HumanDuration;

use crate::args::filters::{FilterArgs, everyone_by_default};
use crate::args::output::OutputArgs;
use crate::args::period::{PeriodArgs, starts_by_default};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("past"))]
#[command(after_help = "Only admins can use it. The limits are under [reclaim] in the config.")]
#[command(mut_arg("starttime", starts_by_default("see --history and --what-if")))]
#[command(mut_arg("user", everyone_by_default))]
pub struct Options {
    /// Warn and cancel. Without it, nothing is done
    #[arg(long, conflicts_with = "past")]
    pub enforce: bool,
    /// Only say what would be done, even with --enforce
    #[arg(long)]
    pub dry_run: bool,
    /// List what has been done, and the GPU-hours won back [default: in the last 30 days]
    #[arg(long, group = "past")]
    pub history: bool,
    /// Say what the limits would have done to past jobs [default: those of last month]
    #[arg(long, group = "past")]
    pub what_if: bool,
    /// Try this in place of the config's `warn_after`
    #[arg(long, requires = "what_if", conflicts_with_all = ["enforce", "history"], value_name = "TIME")]
    pub warn_after: Option<HumanDuration>,
    /// Try this, or `never`, in place of the config's `cancel_after`
    #[arg(long, requires = "what_if", conflicts_with_all = ["enforce", "history"], value_name = "TIME", value_parser = |text: &str| Never::try_from(text.to_owned()))]
    pub cancel_after: Option<Never>,
    /// List at most this many of the past jobs [default: 20 in a table, and otherwise all]
    #[arg(long, requires = "what_if", conflicts_with_all = ["enforce", "history"], value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub period: PeriodArgs,
    #[command(flatten)]
    pub filter: FilterArgs,
    #[command(flatten)]
    pub output: OutputArgs,
}
