//! The answers that the dashboard shows.

use gpuacct_analysis::fleet::{Fleet, Remark};
use gpuacct_analysis::run::RunSummary;
use gpuacct_protocol::query::{Dimension, Groups, Ranking};

/// What usage and waste are added up by.
pub const CONSUMERS: [Dimension; 4] =
    [Dimension::Department, Dimension::Project, Dimension::Account, Dimension::User];

/// How many of the most wasteful jobs are listed. The store must load each of them in full.
pub const WORST_JOBS: usize = 25;

pub struct Contents {
    /// Says whose jobs the page's maker may see, if others are left out.
    pub partial: Option<String>,
    /// Says which jobs no sum has.
    pub left_out: Vec<String>,
    /// Why it has no projects and departments, if the mapping cannot be read.
    pub mapping_problem: Option<String>,
    /// Whether the page is about some accounts or users, and not about the site and its hardware.
    pub is_about_people: bool,
    pub fleet: Fleet,
    pub remarks: Vec<Remark>,
    /// Added up by [`CONSUMERS`], as `waste` is.
    pub used: Groups,
    pub waste: Ranking,
    /// The latest jobs, latest first. Only the saved page of some users has them.
    pub jobs: Vec<RunSummary>,
}
