//! What every page needs besides its answers.

use gpuacct_analysis::findings::Rules;
use gpuacct_units::clock::{self, Clock};
use gpuacct_view::pricing::Pricing;

use crate::links::Links;

/// The time, the site's settings, and where the other pages are.
pub struct Context<'a> {
    pub clock: &'a Clock,
    pub pricing: &'a Pricing,
    pub rules: &'a Rules,
    pub links: Links,
}

/// The time at which a page is made, for its footer.
pub fn made(clock: &Clock) -> String {
    format!("{} ({})", clock::to_the_minute(clock.now_ms, &clock.zone), clock.zone.name())
}
