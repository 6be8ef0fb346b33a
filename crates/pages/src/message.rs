//! The page that says why the web view cannot show what was asked for.

use askama::{Result, Template};
use gpuacct_units::clock::Clock;

use crate::context::Frame;
use crate::links::Links;

pub struct Message<'a> {
    pub title: &'a str,
    pub sentence: &'a str,
    /// The error as a command would print it. Only admins get it.
    pub cause: Option<&'a str>,
    /// Whether it may pass. The page then keeps trying.
    pub may_pass: bool,
}

#[derive(Template)]
#[template(path = "message.html")]
struct Page<'a> {
    title: &'a str,
    sentence: &'a str,
    cause: Option<&'a str>,
    frame: Frame,
    links: &'a Links,
}

impl Message<'_> {
    pub fn render(&self, clock: &Clock, links: &Links) -> Result<String> {
        let &Self { title, sentence, cause, may_pass } = self;
        let frame = Frame::with_warnings(vec![], clock).with_menu(links, clock);
        let frame = if may_pass { frame.live(None) } else { frame };
        Page { title, sentence, cause, frame, links }.render()
    }
}
