//! The jobs that no sum has, because their share of a card is unknown.

use gpuacct_protocol::query::UnknownShare;

/// Counts and names them. None if there are none.
pub fn note<'a>(found: impl IntoIterator<Item = &'a UnknownShare>) -> Option<String> {
    let jobs = UnknownShare::describe(found)?;
    Some(format!("GPU time and money leave out {jobs}."))
}
