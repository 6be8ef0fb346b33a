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
    /// Why the whole page may be wrong.
    pub warnings: Vec<String>,
    /// The same for today's prices and payers, on which a closed month does not depend.
    pub warnings_of_today: Vec<String>,
}

/// What stands around the body of every page.
pub struct Frame {
    pub warnings: Vec<String>,
    /// The time at which the page is made, for its footer.
    pub made: String,
}

impl Frame {
    pub fn new(context: &Context) -> Self {
        let warnings = [&context.warnings[..], &context.warnings_of_today].concat();
        Self::with_warnings(warnings, context.clock)
    }

    pub fn with_warnings(warnings: Vec<String>, clock: &Clock) -> Self {
        let time = clock::to_the_minute(clock.now_ms, &clock.zone);
        Self { warnings, made: format!("{time} ({})", clock.zone.name()) }
    }
}
