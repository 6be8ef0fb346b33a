//! Hands a message to the site's mail command.

use std::process::Command;
use std::time::Duration;

use crate::error::Error;

const SEND_TIMEOUT: Duration = Duration::from_secs(60);

pub enum Delivery {
    Sent,
    /// The command was killed, and may or may not have sent the mail.
    TimedOut,
}

/// Runs the mail command. An error means that the mail was not sent.
pub fn send(text: &str, command: &[String]) -> Result<Delivery, Error> {
    let (program, arguments) = command.split_first().ok_or(Error::NoCommand)?;
    // The command keeps our output, since sendmail may leave a child behind that holds it open.
    match gpuacct_slurm::child::status(
        Command::new(program).args(arguments),
        text.as_bytes(),
        SEND_TIMEOUT,
    ) {
        Ok(status) if status.success() => Ok(Delivery::Sent),
        Ok(status) => Err(Error::Failed { program: program.clone(), status }),
        Err(gpuacct_slurm::child::Error::TimedOut { .. }) => Ok(Delivery::TimedOut),
        Err(error) => Err(error.into()),
    }
}
