//! Simulates a mid-sized site for `scripts/demo`, from the first day of last month until now.
//!
//!     demo_month DIR    writes a config, a mapping, awards and a database into DIR, and prints the month
//!
//! The benchmarks' `history` is made for volume: its jobs share cards, and have few kinds of waste.

mod activity;
mod between_jobs;
mod jobs;
mod records;
mod site;
mod steps;

use std::error::Error;
use std::fs;
use std::path::Path;
use std::time::UNIX_EPOCH;

use gpuacct_config::Config;
use gpuacct_store::{Access, Site, Store};
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::{Month, Window};

use jobs::Job;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const JOBS_PER_BATCH: usize = 1000;
const AWARD_MONTHS: usize = 6;

fn main() -> Result<()> {
    let dir = std::env::args_os().nth(1).ok_or("usage: demo_month DIR")?;
    let now_ms = UNIX_EPOCH.elapsed()?.as_secs() as i64 * 1000;
    println!("{}", simulate(Path::new(&dir), now_ms)?);
    Ok(())
}

/// Writes the site's files into `dir`, and returns its one whole month.
pub fn simulate(dir: &Path, now_ms: i64) -> Result<Month> {
    if dir.join("gpuacct.db").exists() {
        return Err(format!("{} has a database already", dir.display()).into());
    }
    fs::create_dir_all(dir)?;
    fs::write(dir.join("gpuacct.toml"), include_str!("gpuacct.toml"))?;
    fs::write(dir.join("payers.csv"), include_str!("payers.csv"))?;
    let config = Config::load(Some(&dir.join("gpuacct.toml")))?;
    let site = Site::new(&config);

    let month = Month::of(site.zone.local(now_ms).date()).previous();
    let window = site.zone.month_window(month);
    let jobs = jobs::schedule(window.start_ms / 1000, now_ms / 1000);
    fs::write(dir.join("awards.csv"), awards(&jobs, month, window))?;

    let mut store = Store::open_for_writing(
        config.database.as_deref().ok_or("the config names no database")?,
        Access::Everyone,
    )?;
    let mut ingest = |batch: Vec<_>| -> Result<()> {
        Ok(store.ingest(&batch)?.into_iter().collect::<std::result::Result<(), _>>()?)
    };
    ingest(records::inventories(window.start_ms))?;
    for batch in jobs.chunks(JOBS_PER_BATCH) {
        ingest(batch.iter().flat_map(|job| records::of_job(job, now_ms, &site.zone)).collect())?;
    }
    ingest(records::inventories(now_ms))?;
    let so_far = Window { end_ms: now_ms, ..window };
    let outages = between_jobs::outages(&jobs, so_far);
    ingest(between_jobs::records(&jobs, &outages, &site.zone))?;
    store.apply(&site, outages)?;
    store.refresh_derived(&site, WallMs(now_ms))?;
    store.close()?;
    Ok(month)
}

/// An award for each group, sized by what it used in `month`.
fn awards(jobs: &[Job], month: Month, window: Window) -> String {
    let from = month.first_day();
    let after = month.onwards().nth(AWARD_MONTHS).map(Month::first_day);
    let until = after.and_then(|day| day.previous_day()).expect("the date is not far off");
    let mut text = String::from("account,from,until,gpu hours\n");
    for group in &site::GROUPS {
        let is_counted =
            |job: &&Job| job.account == group.account && job.start_s * 1000 < window.end_ms;
        let gpu_s: i64 = jobs.iter().filter(is_counted).map(Job::gpu_seconds).sum();
        let hours = (gpu_s as f64 / 3600.0 * group.award_lasts_months / 500.0).ceil() * 500.0;
        text += &format!("{},{from},{until},{hours}\n", group.account);
    }
    text
}
