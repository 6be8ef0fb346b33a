use time::macros::date;

use super::*;

const TODAY: Date = date!(2027 - 01 - 02);
const CLEAN: &str = include_str!("../../samples/mapping.csv");

fn job<'a>(account: &'a str, user: &'a str, wckey: &'a str) -> JobNames<'a> {
    JobNames { account: Some(account), user: Some(user), wckey: Some(wckey), cluster: None }
}

#[test]
fn a_row_for_a_cluster_wins_over_the_same_row_without_one() {
    let text = "account,cluster,user,project,class\nlab,,,Lab,own\nlab,South,,Grant,firm\nlab,*,bo,Guests,";
    let mapping = Mapping::parse(text.as_bytes()).unwrap();
    for (cluster, user, project, class) in [
        ("north", "al", "Lab", "own"),
        ("south", "al", "Grant", "firm"),
        ("south", "bo", "Guests", "firm"),
    ] {
        let names = JobNames { cluster: Some(cluster), ..job("lab", user, "") };
        assert_eq!(mapping.payer(names, TODAY).project.unwrap(), project);
        assert_eq!(mapping.classes().of(names, TODAY), Some(class));
    }
    let error = Mapping::parse(b"account,cluster,project\nlab,\"a,b\",Lab").unwrap_err();
    assert!(error.cause.contains("name one cluster"));
}

#[test]
fn other_cells_are_inherited_and_those_of_rows_for_the_same_jobs_are_joined() {
    let text = "account,user,project,grant,fund\nlab,,Lab,A,F\nlab,,Lab,B,F\nlab,bo,,C,";
    let mapping = Mapping::parse(text.as_bytes()).unwrap();
    for (user, grant) in [("al", "A; B"), ("bo", "C")] {
        let other = mapping.payer(job("lab", user, ""), TODAY).other;
        assert_eq!(Vec::from_iter(other.iter()), [("fund", "F"), ("grant", grant)]);
    }
}

#[test]
fn a_class_is_inherited_but_an_address_stays_with_its_project() {
    let text = "account;user;project;class;PI;e-mail\nlab;;Lab;Internal;Al;\"a@x.org; Bo Li <b@x.org>\"\n\
            lab;cy;Guests;;;\nlab;di;;external;;\nsolo;;;;;s@x.org";
    let mapping = Mapping::parse(text.as_bytes()).unwrap();
    for (user, class) in [("al", "internal"), ("cy", "internal"), ("Di", "external")] {
        assert_eq!(mapping.payer(job("Lab", user, ""), TODAY).class.as_deref(), Some(class));
        assert_eq!(mapping.classes().of(job("Lab", user, ""), TODAY), Some(class));
    }
    let told =
        |it: Project| format!("{} {:?} {:?} {:?}", it.name, it.accounts, it.leaders, it.emails);
    assert_eq!(
        Vec::from_iter(mapping.projects(TODAY).into_iter().map(told)),
        [
            "Guests [] [] []",
            r#"Lab ["lab"] ["Al"] ["a@x.org", "b@x.org"]"#,
            r#"solo ["solo"] [] ["s@x.org"]"#
        ]
    );
}

#[test]
fn rows_apply_from_the_most_specific() {
    let mapping = Mapping::parse(CLEAN.as_bytes()).unwrap();
    let told = |account, user, wckey| {
        let payer = mapping.payer(JobNames { wckey, ..job(account, user, "") }, TODAY);
        [payer.project, payer.department, payer.cost_centre]
            .map(Option::unwrap_or_default)
            .join("/")
    };
    assert_eq!(told("Physics", "alice", None), "Tøkamak/Science/0042");
    assert_eq!(told("physics", "bob", None), "Guest/Science/0042");
    assert_eq!(told("physics", "bob", Some("eu")), "Grant, EU/Science/77");
    assert_eq!(told("other", "bob", None), "other//");
    assert!(mapping.payer(job("other", "", ""), TODAY).is_unmapped);
}

#[test]
fn the_jobs_of_a_project_are_those_that_it_pays_for() {
    let mapping = Mapping::parse(CLEAN.as_bytes()).unwrap();
    let has = |names: &Names, name: &str| match names {
        Names::Only(names) => names.iter().any(|it| it.is(name)),
        Names::AllBut(names) => !names.iter().any(|it| it.is(name)),
    };
    for typed in ["tøkamak", "Guest", "Grant, EU", "other,guest", "physics"] {
        let projects = Vec::from_iter(typed.split(',').map(String::from));
        let sets = mapping.jobs_of(&projects).sets;
        for account in ["Physics", "other"] {
            for (user, wckey) in [("al", ""), ("al", "eu"), ("BOB", "x"), ("bob", "EU")] {
                let payer = mapping.payer(job(account, user, wckey), TODAY);
                let is_in = |set: &JobSet| {
                    set.accounts.contains(&account.into())
                        && has(&set.users, user)
                        && has(&set.wckeys, wckey)
                };
                let is_paid = is_listed(&payer.project.unwrap(), &projects);
                assert_eq!(sets.iter().any(is_in), is_paid, "{typed} {account} {user} {wckey}");
            }
        }
    }
}

#[test]
fn a_row_applies_from_its_first_day_through_its_last() {
    let text = "account,from,until,project,class,email\nlab,,2026-06-30,Old,,gone@x.org\n\
            lab,2026-07-01,31.12.2026,Old,,old@x.org\nlab,2027-01-01,9999-12-31,New,firm,new@x.org";
    let mapping = Mapping::parse(text.as_bytes()).unwrap();
    for (day, project, class) in
        [(date!(2026 - 12 - 31), "Old", None), (date!(2027 - 01 - 01), "New", Some("firm"))]
    {
        assert_eq!(mapping.own_payer("lab", None, day).unwrap().project.unwrap(), project);
        assert_eq!(mapping.classes().of(job("lab", "", ""), day), class);
    }
    let told = |it: Project| format!("{} {:?} {:?}", it.name, it.accounts, it.emails);
    assert_eq!(
        Vec::from_iter(mapping.projects(TODAY).into_iter().map(told)),
        [r#"New ["lab"] ["new@x.org"]"#, r#"Old [] ["old@x.org"]"#]
    );
    for (row, cause) in [
        ("lab,2026-12-31,2026-12-31,X", "mapped differently on line 3"),
        ("b,2026-02-01,2026-01-31,X", "before it begins"),
        ("b,03/04/2026,,X", "write a date"),
    ] {
        let error = Mapping::parse(format!("{text}\n{row}").as_bytes()).unwrap_err();
        assert!(error.cause.contains(cause), "{error}");
    }
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let messy = "sep=;\r\nAccounts, 2026;;\r\n;;;\r\n\r\nCost Center; ACCOUNT ;Notes;User;WCKey;Project;Dept;\r\n\
            =\"0042\";physics\u{a0};\"two\r\nlines\";*;;Tøkamak;Science;\r\n;;;;;;\r\n;Physics;;bob;;Guest\r\n77;physics;;;eu;Grant, EU;;\r\n";
    let utf16 = |bom: &str| {
        format!("{bom}{}", messy.replace(';', "\t"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()
    };
    let windows_1252 = messy.chars().map(|c| c as u8).collect();
    let saved: [Vec<u8>; 4] = [
        format!("\u{feff}{messy}").into(),
        windows_1252,
        utf16("\u{feff}"),
        CLEAN.replace('\n', "\r").into(),
    ];
    let read = |bytes: &[u8]| {
        let plain = |row| Row { line: 0, other: OtherCells::default(), ..row };
        let rows = Arc::into_inner(Mapping::parse(bytes).unwrap().rows.unwrap()).unwrap();
        Vec::from_iter(rows.into_iter().map(plain))
    };
    for bytes in saved {
        assert_eq!(read(&bytes), read(CLEAN.as_bytes()));
    }
    let unmarked: Vec<u8> = utf16("");
    assert!(Mapping::parse(&unmarked).unwrap_err().cause.contains("save it as \"CSV UTF-8\""));
}

#[test]
fn what_is_ambiguous_gets_its_line_and_cause() {
    for (added, cause) in [
        ("\nPHYSICS,,,Other", "mapped differently on line 2"),
        ("\n,carol,,Merged", "the account is empty"),
        ("\nbio,,,Cells, Tissues,Science,1", "more cells than the header"),
        ("\nbio,,,\"Open\nchem,,,X\n", "closing quote"),
        ("\nTotal: 3 accounts", "gets no project"),
    ] {
        let error = Mapping::parse(format!("{CLEAN}{added}").as_bytes()).unwrap_err();
        assert!(error.line == 6 && error.cause.contains(cause), "{error}");
    }
    assert!(Mapping::parse(b"account,project,Project").unwrap_err().cause.contains("two columns"));
    assert!(Mapping::parse(b"physics,Tokamak").unwrap_err().cause.contains("no header"));
}

#[test]
fn a_title_that_dates_or_narrows_a_row_in_other_words_is_refused() {
    let read = |title: &str| Mapping::parse(format!("account,project,{title}\na,P,x").as_bytes());
    for title in [
        "End date (inclusive)",
        "Until (incl.)",
        "Valid through",
        "Last day",
        "Active from",
        "From (YYYY-MM-DD)",
        "Slurm user (optional)",
        "GPU type [optional]",
        "Share of cost",
    ] {
        assert!(read(title).is_err(), "{title}");
    }
    for title in ["Grant (EU)", "Last name", "note Project end"] {
        assert!(read(title).is_ok(), "{title}");
    }
}
