//! HTML pages. A page is one file, and needs no network.
//!
//! There is a module for each page: [`job`], [`dashboard`], [`statement`], and the web view's
//! [`list`], [`own`] and [`message`]. Each takes the answers that it shows and a [`Context`], and returns the HTML. So a
//! page asks nothing and writes nothing. It fills its template in `templates/` with the tables,
//! charts and figures of `html`. Their values and words come from `gpuacct_view`.

#![forbid(unsafe_code)]

pub mod address;
mod budgets;
pub mod cards_now;
mod context;
pub mod dashboard;
mod html;
pub mod job;
mod links;
pub mod list;
mod menu;
pub mod message;
pub mod own;
mod period;
pub mod statement;

pub use context::Context;
pub use links::{Links, Reader};
