//! Refuses those of the shared flags that can mean nothing for a command.

use std::ffi::OsStr;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Command, Error};

/// For `mut_args`: takes the flags with these ids out of the help and the manual, and makes each an error that
/// gives `reason`.
pub fn refuse(ids: &'static [&'static str], reason: &'static str) -> impl FnMut(Arg) -> Arg {
    move |flag| match ids.contains(&flag.get_id().as_str()) {
        true => flag.hide(true).value_parser(Refusal(reason)),
        false => flag,
    }
}

/// A parser that takes no value.
#[derive(Clone)]
struct Refusal(&'static str);

impl TypedValueParser for Refusal {
    type Value = String;

    fn parse_ref(&self, command: &Command, flag: Option<&Arg>, _: &OsStr) -> Result<String, Error> {
        let long = flag.and_then(Arg::get_long).unwrap_or_default();
        let message = format!("{} takes no --{long}, because {}\n", command.get_name(), self.0);
        Err(Error::raw(ErrorKind::ArgumentConflict, message).with_cmd(command))
    }
}
