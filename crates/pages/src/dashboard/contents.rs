//! The answers that the dashboard shows.

use gpuacct_analysis::fleet::{Fleet, Remark};
use gpuacct_analysis::run::RunSummary;
use gpuacct_protocol::query::{Dimension, Groups, Ranking};

/// What usage and waste are added up by.
pub const CONSUMERS: [Dimension; 4] =
    [Dimension::Department, Dimension::Project, Dimension::Account, Dimension::User];

pub struct Contents {
    /// Says whose jobs the page's maker may see, if others are left out.
    pub partial: Option<String>,
    /// Says which jobs no sum has.
    pub left_out: Vec<String>,
    /// Whether the page is about some accounts or users, and not about the site and its hardware.
    pub is_about_people: bool,
    pub fleet: Fleet,
    pub remarks: Vec<Remark>,
    /// Added up by [`CONSUMERS`], as `waste` is.
    pub used: Groups,
    pub waste: Ranking,
    /// Every job, latest first. It is empty unless the filter names users who have few enough jobs.
    pub jobs: Vec<RunSummary>,
}
