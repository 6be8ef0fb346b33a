//! Checks that no old database waits to be sent, and that no merge has left money behind.

use gpuacct_config::old_database;
use gpuacct_protocol::merge::LeftBehind;
use gpuacct_record::doctor::Diagnosis;

use crate::app::App;

/// `can_ask` is whether the database answers questions.
pub fn check(diagnosis: &mut Diagnosis, App { config, backend, .. }: &App, can_ask: bool) {
    let unsent = old_database::unsent(config.database.as_deref(), &config.sampler);
    for file in unsent.iter().filter(|_| backend.has_collector()) {
        let file = file.display();
        diagnosis.warn(
            "database",
            format!("{file} is this host's old database, and has not been sent to the collector"),
            format!(
                "a node's sampler sends it, and logs why it waits. On another host, run `gpuacct db merge {file}` and move the file away"
            ),
        );
    }
    // Only admins may ask.
    let leftovers = can_ask.then(|| backend.ask(LeftBehind {}).ok()).flatten();
    for leftover in leftovers.into_iter().flatten() {
        diagnosis.warn("billing", leftover.problem, leftover.fix);
    }
}
