//! What every page needs besides its answers.

use gpuacct_analysis::findings::Rules;
use gpuacct_units::clock::{self, Clock};
use gpuacct_view::pricing::Pricing;

use crate::html::age::Age;
use crate::links::Links;
use crate::menu::Menu;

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
    /// None for a page in a file.
    pub menu: Option<Menu>,
    /// Whether the page brings itself up to date.
    pub is_live: bool,
    /// The age of a live page's newest data.
    pub data_age: Option<Age>,
    now_ms: i64,
}

impl Frame {
    pub fn new(context: &Context) -> Self {
        let warnings = [&context.warnings[..], &context.warnings_of_today].concat();
        Self::with_warnings(warnings, context.clock).with_menu(&context.links, context.clock)
    }

    pub fn with_menu(self, links: &Links, clock: &Clock) -> Self {
        Self { menu: Menu::of(links, clock.today()), ..self }
    }

    /// Makes a page of the web view bring itself up to date. A page in a file stays as it is.
    /// `newest_data_ms` is the time of its latest measurement, if it has any.
    pub fn live(self, newest_data_ms: Option<i64>) -> Self {
        let data_age = newest_data_ms.map(|time_ms| Age::counting(self.now_ms - time_ms));
        Self { is_live: self.menu.is_some(), data_age, ..self }
    }

    pub fn with_warnings(warnings: Vec<String>, clock: &Clock) -> Self {
        let time = clock::to_the_minute(clock.now_ms, &clock.zone);
        let made = format!("{time} ({})", clock.zone.name());
        Self { warnings, made, menu: None, is_live: false, data_age: None, now_ms: clock.now_ms }
    }
}
