//! Checks that each refund and transfer still fits its job.

use gpuacct_protocol::query::{Filter, OutdatedRefund, OutdatedRefunds};
use gpuacct_record::doctor::Diagnosis;

use crate::app::App;

/// Call it only if the database answers questions.
pub fn check(diagnosis: &mut Diagnosis, app: &App) {
    match app.backend.ask(OutdatedRefunds { filter: Filter::default(), is_thorough: true }) {
        Ok(found) => {
            if let Some(problem) = OutdatedRefund::describe(&found) {
                diagnosis.warn("billing", problem, OutdatedRefund::FIX);
            }
        }
        Err(error) => diagnosis.warn(
            "billing",
            format!("the refunds could not be checked: {error:#}"),
            "correct that, and run this again",
        ),
    }
}
