//! Keeps panics out of Slurm.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind, set_hook};
use std::sync::Once;

/// Runs `hook` and returns success whatever it does. A panic's message goes to `report`.
pub fn guard(hook: impl FnOnce(), report: impl FnOnce(&str)) -> c_int {
    // The default hook prints to stderr, which may be the job's output. This library has its own
    // copy of std, so no other plugin is affected.
    static SILENCE: Once = Once::new();
    SILENCE.call_once(|| set_hook(Box::new(|_| ())));

    if let Err(panic) = catch_unwind(AssertUnwindSafe(hook)) {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let message = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        let _ = catch_unwind(AssertUnwindSafe(|| report(message)));
    }
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_reported_and_the_hook_still_succeeds() {
        let mut reported = String::new();
        assert_eq!(guard(|| panic!("index {}", 7), |message| reported = message.into()), 0);
        assert_eq!(reported, "index 7");
        assert_eq!(guard(|| panic!("first"), |_| panic!("second")), 0);
    }
}
