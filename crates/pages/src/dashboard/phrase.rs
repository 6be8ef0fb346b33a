//! Text in which some names are links.

use askama::Template;
use gpuacct_units::text;

#[derive(Default, Template)]
#[template(
    ext = "html",
    source = r#"{% for (words, href) in pieces %}{% if let Some(href) = href %}<a href="{{ href }}">{{ words }}</a>{% else %}{{ words }}{% endif %}{% endfor %}"#
)]
pub struct Phrase {
    pieces: Vec<(String, Option<String>)>,
}

impl Phrase {
    pub fn new(words: &str) -> Self {
        Self::default().then(words)
    }

    pub fn then(self, words: &str) -> Self {
        self.link(words, None)
    }

    /// Adds words, which are plain text if there is no `href`.
    pub fn link(mut self, words: &str, href: Option<String>) -> Self {
        self.pieces.push((text::printable(words).into(), href));
        self
    }

    /// Adds names, with commas between them.
    pub fn list(mut self, names: impl IntoIterator<Item = (String, Option<String>)>) -> Self {
        for (position, (name, href)) in names.into_iter().enumerate() {
            self = self.then(if position > 0 { ", " } else { "" }).link(&name, href);
        }
        self
    }
}
