//! What is counted, and in which file.

use gpuacct_units::text;

use crate::event::Scalar;
use crate::files::EventFile;

const MAX_UNIT_COLUMNS: usize = 32;

/// What is counted.
pub enum Counter {
    /// The steps at which a scalar was logged. By default it is each file's main one.
    Steps(Option<String>),
    /// The values of a scalar, which are a total so far.
    Values(String),
}

impl Counter {
    pub(crate) fn tag(&self) -> Option<&str> {
        match self {
            Self::Steps(tag) => tag.as_deref(),
            Self::Values(tag) => Some(tag),
        }
    }

    /// The unit of `train/tokens` is `tokens`.
    pub(crate) fn unit(&self) -> String {
        match self {
            Self::Steps(_) => "steps".into(),
            Self::Values(tag) => {
                let last = tag.rsplit('/').find(|part| !part.is_empty());
                text::fit(last.unwrap_or(tag), MAX_UNIT_COLUMNS)
            }
        }
    }

    pub(crate) fn count(&self, scalar: &Scalar) -> f64 {
        match self {
            Self::Steps(_) => scalar.step as f64,
            Self::Values(_) => scalar.value,
        }
    }

    pub(crate) fn describe(&self, tag: &str) -> String {
        match self {
            Self::Steps(_) => format!("the steps of `{tag}`"),
            Self::Values(_) => format!("the values of `{tag}`"),
        }
    }
}

/// One scalar of one file.
pub struct Source<'a> {
    pub file: &'a EventFile,
    pub tag: &'a str,
}
