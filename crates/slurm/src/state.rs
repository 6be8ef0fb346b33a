//! The states that a run can be in, with sacct's short codes.

const STATES: [(&str, &str); 13] = [
    ("BF", "BOOT_FAIL"),
    ("CA", "CANCELLED"),
    ("CD", "COMPLETED"),
    ("DL", "DEADLINE"),
    ("F", "FAILED"),
    ("NF", "NODE_FAIL"),
    ("OOM", "OUT_OF_MEMORY"),
    ("PR", "PREEMPTED"),
    ("R", "RUNNING"),
    ("RQ", "REQUEUED"),
    ("RS", "RESIZING"),
    ("S", "SUSPENDED"),
    ("TO", "TIMEOUT"),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    STATES.iter().map(|&(_, name)| name)
}

/// The full name, from a name or a code in any case.
pub fn named(text: &str) -> Result<String, String> {
    let is_it =
        |(code, name): &&(&str, &str)| [code, name].iter().any(|s| s.eq_ignore_ascii_case(text));
    let known = || {
        format!(
            "`{}` is no state; the states are {}",
            gpuacct_units::text::fit(text, 30),
            STATES.map(|(_, name)| name).join(", ")
        )
    };
    STATES.iter().find(is_it).map(|(_, name)| name.to_string()).ok_or_else(known)
}

/// The one state whose name begins with `start`, which can also have more after it, as
/// `CANCELLED by 1000` has.
pub(crate) fn completed(start: &str) -> Option<&'static str> {
    let word = start.split(' ').next()?;
    let names = STATES.iter().map(|&(_, name)| name).chain(["COMPLETING", "PENDING"]);
    match Vec::from_iter(names.filter(|name| name.starts_with(word)))[..] {
        [only] => Some(only),
        _ => None,
    }
}
