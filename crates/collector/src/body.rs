//! The bodies of requests and replies, or the reason why a request was not carried out.

use std::io;

use gpuacct_link::wire::{MAX_REPLY_BYTES, REPLY_TOO_LARGE};
use gpuacct_record::envelope;
use hyper::StatusCode;

pub struct Refusal {
    pub status: StatusCode,
    pub why: String,
}

pub fn refuse<T>(status: StatusCode, why: impl ToString) -> Result<T, Refusal> {
    Err(Refusal { status, why: why.to_string() })
}

impl From<gpuacct_store::Error> for Refusal {
    /// Only what is wrong with the request is for the client to see. The rest goes in the log.
    fn from(error: gpuacct_store::Error) -> Self {
        if error.is_for_asker() {
            return Self { status: StatusCode::UNPROCESSABLE_ENTITY, why: error.to_string() };
        }
        log::error!("{error}");
        let why = "its database failed; the collector's log says why".into();
        Self { status: StatusCode::SERVICE_UNAVAILABLE, why }
    }
}

/// Decodes a request. An unknown field is refused, since the answer would silently ignore it.
pub fn from_json<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    envelope::read_whole(body).or_else(|error| {
        let why =
            format!("the request cannot be used: {error}; upgrade gpuacct on the collector's host");
        refuse(StatusCode::BAD_REQUEST, why)
    })
}

pub fn to_json(reply: &impl serde::Serialize) -> Result<Vec<u8>, Refusal> {
    encoded(|out| Ok(serde_json::to_writer(out, reply)?))
}

/// What `write` makes of a reply. It is stopped as soon as that is too large to send.
pub fn encoded(
    write: impl FnOnce(&mut BoundedReply) -> io::Result<()>,
) -> Result<Vec<u8>, Refusal> {
    let mut bytes = BoundedReply(Vec::new());
    match write(&mut bytes) {
        Ok(()) => Ok(bytes.0),
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            refuse(StatusCode::UNPROCESSABLE_ENTITY, REPLY_TOO_LARGE)
        }
        Err(error) => refuse(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}

pub struct BoundedReply(Vec<u8>);

impl io::Write for BoundedReply {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_REPLY_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
