//! The web view: in a real browser, crawled under real Slurm, and as an Open OnDemand app.

mod browsing;
mod crawl;
mod ondemand;
mod server;

use crate::support::browser::Browser;

const HOSTILE: &str = "<img src=x onerror=alert(1)>";

fn text(browser: &mut Browser) -> String {
    browser.eval("document.body.innerText").as_str().unwrap().into()
}

/// Follows the first link with these words, and returns the next page's text.
#[track_caller]
fn follow(browser: &mut Browser, words: &str) -> String {
    let href =
        browser.eval(&format!("[...document.links].find(it => it.textContent == '{words}')?.href"));
    let href = href.as_str().unwrap_or_else(|| panic!("no link `{words}` in {}", text(browser)));
    browser.go(href);
    let shown = text(browser);
    assert_eq!(browser.eval("document.images.length"), 0);
    browser.assert_well_behaved();
    shown
}
