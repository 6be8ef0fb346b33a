//! A reply that says why a request was not carried out.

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
