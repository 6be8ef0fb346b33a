use proptest::prelude::*;

use super::*;
use crate::awards::Awards;
use crate::mapping::Mapping;

fn mapping_with(title: &str, cell: &str) -> Result<Mapping, Error> {
    Mapping::parse(format!("account,project,\"{title}\"\nlab,Lab,{cell}").as_bytes())
}

fn awards_with(title: &str, cell: &str) -> Result<Awards, Error> {
    let row = format!("lab,2026-01-01,2026-12-31,9000,{cell}");
    Awards::parse(format!("account,from,until,gpu hours,\"{title}\"\n{row}").as_bytes())
}

#[test]
fn a_filled_column_that_would_narrow_a_row_is_refused_by_name() {
    let in_both = "partition|Partitions|Slurm partition|PartitionName|partiton|Queue|QOS|QoS|QoS level|\
        Quality of Service|GPU type|gpu_type|GPUType|GPU\nmodel|GPU|gres|Card|Nodes|NodeList|Reservation|\
        Job ID|JobName|Resource|System|Share (%)|%|Percent|clustr|Clusters|HPC cluster|uid|User ID|usr|Users|\
        wc_keys|form|untill|Sub-account";
    for title in in_both.split('|') {
        for error in [mapping_with(title, "x").unwrap_err(), awards_with(title, "x").unwrap_err()] {
            let named = format!("the column `{}`", text::fit(title, 40));
            assert!(error.cause.starts_with(&named), "{title}: {error}");
        }
        for any in ["", "*"] {
            assert!(mapping_with(title, any).is_ok() && awards_with(title, any).is_ok(), "{title}");
        }
    }
    for title in ["user", "wckey", "amout"] {
        assert!(awards_with(title, "x").unwrap_err().cause.contains(title));
    }
    for (title, advice) in [
        ("cost centr", "call it `cost centre`"),
        ("E-mails", "call it `email`"),
        ("Expires", "would narrow"),
        ("Fiscal year", "would narrow"),
    ] {
        assert!(mapping_with(title, "x").unwrap_err().cause.contains(advice), "{title}");
    }
}

#[test]
fn any_other_column_is_kept_under_a_plain_name() {
    for (title, name) in [
        ("grant", "grant"),
        ("Cost Centre Code", "cost_centre_code"),
        ("Cost centre ID", "cost_centre_id"),
        ("Customer type", "customer_type"),
        ("Project ID", "project_id"),
        ("Account no.", "account_no"),
        ("Notes", "notes"),
        ("Code", "code"),
        ("Used", "used"),
        ("PI username", "pi_username"),
        ("Note: partition", "note_partition"),
        ("=Størrelse\u{1b}[0m", "størrelse_0m"),
    ] {
        assert_eq!(mapping_with(title, "x").unwrap().other_columns(), [name]);
        let awards = awards_with(title, "x").unwrap();
        assert_eq!(awards.all[0].other.get(title), Some("x"));
    }
}

#[test]
fn cells_under_an_empty_or_a_repeated_title_are_kept() {
    let text =
        ",account,project,grant,Grant,grant 2,email,email,,\n0,lab,Lab,A,B,C,a@x.org,b@x.org,D,";
    let mapping = Mapping::parse(text.as_bytes()).unwrap();
    let row = &mapping.rows()[0];
    assert_eq!(
        Vec::from_iter(row.other.iter()),
        [
            ("column_1", "0"),
            ("column_9", "D"),
            ("grant", "A"),
            ("grant_2", "B"),
            ("grant_2_2", "C")
        ]
    );
    assert_eq!(mapping.other_columns().len(), 5);
    assert_eq!(mapping.projects(time::Date::MAX)[0].emails.len(), 2);
}

#[test]
fn a_row_that_is_wider_than_the_others_is_refused_even_if_its_last_cell_is_empty() {
    let read = |rows: &str| Mapping::parse(format!("account,project,dept\n{rows}").as_bytes());
    for (rows, line) in [("a,Cells, Tissues,", 2), ("b,B,\na,Cells, Tissues,", 3)] {
        assert_eq!(read(rows).unwrap_err(), Error { line, cause: TOO_MANY_CELLS.into() });
    }
    assert!(read("a,A,D,\nb,B,D,").is_ok());
}

#[test]
fn a_number_that_its_comma_has_cut_in_two_is_refused() {
    let read = |titles: &str, limits: &str| {
        let text = format!("account,from,until,{titles}\na,2026-01-01,2026-12-31,{limits}");
        Awards::parse(text.as_bytes())
    };
    for (titles, cut, whole) in [
        (
            "gpu hours,amount",
            &["20,000", "20,050", "20,500,", "12,5,", "1,000.50", "1500,00", ",$1,500"][..],
            &["100,500", "20,0", "20000,", "\"20,000\",", "20,0.50"][..],
        ),
        ("amount,grant", &["20,500", "€1,250.50"], &["20,\"500\"", "2000,500", "20,5", "20,A-1"]),
        ("amount,note", &["12500,50", "12.500,50 €"], &["12500,2026"]),
        ("gpu hours,", &["20,500", "12,5"], &["20,"]),
    ] {
        for limits in cut {
            assert!(read(titles, limits).unwrap_err().cause.contains("cut in two"), "{limits}");
        }
        for limits in whole {
            assert!(read(titles, limits).is_ok(), "{limits}");
        }
    }
}

#[test]
fn a_file_past_a_limit_is_refused_at_that_line() {
    let rows = |count, row: &str| String::from_iter((0..count).map(|n| format!("{n}{row}\n")));
    let wide = format!("account,project{}\n", ",".repeat(998));
    for (text, line, limit) in [
        (format!("account,project\n{}", rows(MAX_ROWS + 9, ",p")), MAX_ROWS + 2, "100000 rows"),
        (wide + &rows(1_009, &",p".repeat(999)), 1_002, "filled cells"),
        (format!("account,project\n{}", ",".repeat(20_000)), 2, "16384 cells"),
        (format!("account,project\n\na,{}", "x".repeat(20_000)), 3, "16 KiB"),
    ] {
        let error = Mapping::parse(text.as_bytes()).unwrap_err();
        assert!(error.line == line && error.cause.contains(limit), "{error}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_bytes_are_read_or_refused(
        titles in "[a-zA-Zø,\" \n]{0,20}",
        rows in prop::collection::vec(prop::sample::select(&b"a1,,,\"\r\n*#\xff\xc3\xb8"[..]), 0..60),
    ) {
        let bytes = [format!("account,project,amount,{titles}\n").into_bytes(), rows].concat();
        let lines = 1 + bytes.iter().filter(|byte| b"\r\n".contains(byte)).count();
        for error in [Mapping::parse(&bytes).err(), Awards::parse(&bytes).err()] {
            prop_assert!(error.is_none_or(|error| (1..=lines).contains(&error.line)));
        }
    }
}
