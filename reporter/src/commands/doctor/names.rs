//! Checks that every name in the config, the mapping and the awards matches something.

use gpuacct_analysis::findings::Exempt;
use gpuacct_analysis::reclaim::exemptions;
use gpuacct_config::Config;
use gpuacct_protocol::query::{NameUsage, Topic, TypedName, UnknownNames, Viewer};
use gpuacct_record::doctor::Diagnosis;
use gpuacct_store::Store;
use gpuacct_units::known::{Kind, Mention};

use crate::app::App;

/// `are_exemptions_checked` says that those have been held against Slurm already.
pub fn check(diagnosis: &mut Diagnosis, app: &App, are_exemptions_checked: bool) {
    let mut question = UnknownNames {
        topics: [Topic::Prices, Topic::Mapping, Topic::Awards].into(),
        typed: rights_and_mail(&app.config),
        is_thorough: true,
        ..UnknownNames::as_of(app.clock.now())
    };
    let of_power = app.config.power.mentions();
    question.typed.extend(of_power.map(|name| TypedName::new(name, NameUsage::Wide)));
    if !are_exemptions_checked {
        question.topics.insert(Topic::Findings);
        let none = Exempt::default();
        let names = exemptions::mentions(&app.config.reclaim, &none).into_iter();
        question.typed.extend(names.map(|name| TypedName::new(name, NameUsage::Wide)));
    }
    // Anyone else's names would be held only against their own jobs.
    if !app.backend.viewer().is_ok_and(|viewer| viewer == Viewer::Everything) {
        question.typed.clear();
    }
    let answer = if app.backend.has_database() {
        app.backend.ask(question)
    } else {
        let ask = |empty: Store| empty.ask(app.backend.site(), &Viewer::Everything, question);
        Store::in_memory().and_then(ask).map_err(Into::into)
    };
    match answer {
        Ok(found) if found.is_empty() => diagnosis.ok("names", "every name matches something"),
        Ok(found) => {
            for unknown in found {
                match unknown.is_harmless {
                    true => diagnosis.warn("names", unknown.sentence, "correct it if it is a slip"),
                    false => {
                        diagnosis.fail("names", unknown.sentence, "correct or remove the name")
                    }
                }
            }
        }
        Err(error) => diagnosis.fail_from("names", error.as_ref(), "run `gpuacct db check`"),
    }
}

/// The users and accounts under `[collector]` and `[notify]`.
fn rights_and_mail(Config { collector, notify, .. }: &Config) -> Vec<TypedName> {
    let mut all = Vec::new();
    let mut add = |kind, name: &String, place| {
        all.push(TypedName::new(Mention::new(kind, name, place), NameUsage::Exact));
    };
    collector.admins.iter().for_each(|user| add(Kind::User, user, "`admins` under [collector]"));
    for (place, accounts_by_user) in [
        ("`coordinators` under [collector]", &collector.coordinators),
        ("`members` under [collector]", &collector.members),
    ] {
        for (user, accounts) in accounts_by_user {
            add(Kind::User, user, place);
            accounts.iter().for_each(|account| add(Kind::Account, account, place));
        }
    }
    notify.no_digest.iter().for_each(|user| add(Kind::User, user, "`no_digest` under [notify]"));
    all
}
