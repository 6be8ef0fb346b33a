//! Who belongs to each account and who coordinates it, as sacctmgr prints them.

use std::collections::{BTreeSet, HashMap};

/// The arguments of sacctmgr that list an account and its coordinators on each line.
pub const COORDINATORS: [&str; 6] =
    ["-n", "-P", "show", "account", "withcoord", "format=Account,Coordinators"];
/// Those that list an account and one of its users on each line.
pub const MEMBERS: [&str; 5] = ["-n", "-P", "show", "association", "format=Account,User"];

/// The accounts of each user.
pub type AccountsByUser = HashMap<String, BTreeSet<String>>;

/// Reads either list.
pub fn parse(output: &str) -> AccountsByUser {
    let mut found = AccountsByUser::new();
    for (account, users) in output.lines().filter_map(|line| line.rsplit_once('|')) {
        for user in users.split(',').filter(|user| !user.is_empty()) {
            found.entry(user.into()).or_default().insert(account.into());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_can_have_any_number_of_users() {
        let found = parse("root|\nlab|al,bo\nsub|al\nsub|al\n");
        assert_eq!((found.len(), Vec::from_iter(&found["al"]).len(), found["bo"].len()), (2, 2, 1));
    }
}
