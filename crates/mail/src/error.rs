//! Why a mail could not be written or sent.

use std::process::ExitStatus;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not idle")]
    NotIdle,
    #[error("its owner is unknown")]
    UnknownOwner,
    #[error("`{0}` is not a plain mail address")]
    Address(String),
    #[error(transparent)]
    Format(#[from] std::io::Error),
    #[error("the mail command is empty")]
    NoCommand,
    #[error(transparent)]
    NotRun(#[from] gpuacct_slurm::child::Error),
    #[error("{program} failed ({status})")]
    Failed { program: String, status: ExitStatus },
}
