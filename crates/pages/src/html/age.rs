//! How long ago something was. In the web view, it goes on counting while the page is open.

use askama::Template;

use super::words;
use crate::context::Context;

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"{% if is_counting %}<span data-age="{{ seconds }}">{{ self.length() }}</span> ago{% else %}{{ self.length() }} before this page was made{% endif %}"#
)]
pub struct Age {
    seconds: u64,
    is_counting: bool,
}

impl Age {
    pub fn of(time_ms: i64, Context { clock, links, .. }: &Context) -> Self {
        Self { is_counting: links.is_served(), ..Self::counting(clock.now_ms - time_ms) }
    }

    pub fn counting(age_ms: i64) -> Self {
        Self { seconds: age_ms.max(0) as u64 / 1000, is_counting: true }
    }

    fn length(&self) -> String {
        words::length(self.seconds)
    }
}
