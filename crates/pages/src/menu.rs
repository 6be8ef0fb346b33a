//! The head of each page of the web view: the other pages, the search box and the periods.

use askama::Template;
use time::Date;

use crate::address::{Address, Choice, Key, Route};
use crate::links::{Links, Reader};
use crate::period::Period;

#[derive(Template)]
#[template(path = "menu.html")]
pub struct Menu {
    pages: Vec<Item>,
    search: Form,
    /// What the search box holds.
    searched: String,
    periods: Option<Periods>,
}

struct Item {
    label: String,
    href: String,
    is_current: bool,
}

struct Periods {
    items: Vec<Item>,
    previous: Option<String>,
    next: Option<String>,
    /// The form for any range of days, and the days that it starts with.
    range: Form,
    first_day: Date,
    last_day: Date,
}

/// Where a form leads, and what it hands on besides its visible fields.
pub struct Form {
    pub action: String,
    pub kept: Vec<(&'static str, String)>,
}

impl Form {
    pub fn to(address: &Address, links: &Links) -> Option<Self> {
        Some(Self { action: links.action(address)?, kept: address.parameters() })
    }

    /// A form that leads to a list of jobs, for the same period.
    pub fn to_list(links: &Links) -> Option<Self> {
        let route = Route::List { before: None };
        Self::to(&Address { route, choice: Choice::new(), period: links.here.period }, links)
    }
}

impl Menu {
    /// None for a page in a file.
    pub fn of(links: &Links, today: Date) -> Option<Self> {
        let here = &links.here;
        let pages = [
            ("My jobs", Route::Start, true),
            ("Find jobs", Route::List { before: None }, true),
            ("My projects", Route::Projects, true),
            ("Dashboard", Route::Dashboard, links.reader != Reader::User),
            ("Cards", Route::Cards, links.reader == Reader::Admin),
        ];
        let item = |(label, route, is_offered): (&str, Route, bool)| {
            let href = links.to(route, Choice::new()).filter(|_| is_offered)?;
            Some(Item { label: label.into(), href, is_current: route == first_page(here.route) })
        };
        Some(Self {
            pages: pages.into_iter().filter_map(item).collect(),
            search: Form::to_list(links)?,
            searched: here.choice.get(&Key::Search).cloned().unwrap_or_default(),
            periods: Periods::of(links, today).filter(|_| here.has_period()),
        })
    }
}

fn first_page(route: Route) -> Route {
    if let Route::List { .. } = route { Route::List { before: None } } else { route }
}

impl Periods {
    fn of(links: &Links, today: Date) -> Option<Self> {
        let Address { route, choice, period } = &links.here;
        let with = |period| Address { route: first_page(*route), choice: choice.clone(), period };
        let href = |period| links.to_address(&with(period));
        let item = |it: Period| {
            Some(Item { label: it.label(), href: href(it)?, is_current: it == *period })
        };
        let (first_day, last_day) = period.days(today);
        Some(Self {
            items: period.choices(today).into_iter().filter_map(item).collect(),
            previous: period.previous(today).and_then(href),
            next: period.next(today).and_then(href),
            range: Form::to(&with(Period::default()), links)?,
            first_day,
            last_day,
        })
    }
}
