mod decisions;
mod limits;
mod simulation;
mod world;

use super::Policy;

const MINUTE_MS: i64 = 60_000;

fn policy(json: &str) -> Policy {
    serde_json::from_str(json).unwrap()
}
