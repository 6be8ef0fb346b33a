//! The mail that gpuacct sends.
//!
//! [`texts`], [`idle`] and [`alert`] turn answers into a [`Mail`]. [`Mail::format`] checks its addresses and
//! makes the message, and [`send`] hands that to the site's mail command. Each mail has an id, by
//! which the caller sends it only once.

#![forbid(unsafe_code)]

pub mod alert;
mod error;
pub mod idle;
mod message;
mod send;
pub mod texts;

pub use error::Error;
pub use message::{Mail, Paragraph, Recipient, is_plain};
pub use send::{Delivery, send};
