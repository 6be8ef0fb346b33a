//! Dumps as people have them.

use super::*;

const HEADER: &str = "JobID|User|Account|State|Start|End|ElapsedRaw|AllocTRES|JobName";
const TIMES: &str = "2026-05-04T06:00:00|2026-05-04T06:10:00";

/// A row under [`HEADER`].
fn row(name: &str) -> String {
    format!("31|kim|geo|FAILED|{TIMES}|600|cpu=2,gres/gpu=3|{name}")
}

/// The entries of sacct's own dump of a job with this name.
fn expected(name: &str) -> Vec<Entry> {
    let read = entries(&format!("{HEADER}\n{}", row(name)));
    assert_eq!(
        (facts(&read[0]).name.as_deref(), facts(&read[0]).gpus[0].amount.parts),
        (Some(name), 3)
    );
    read
}

#[test]
fn what_pandas_r_and_spreadsheets_write_reads_like_sacct() {
    let with = |delimiter| (HEADER.replace('|', delimiter), TIMES.replace('|', delimiter));
    let (commas, times) = with(",");
    let rest = format!("kim,geo,FAILED,{times},600,\"cpu=2,gres/gpu=3\",\"a,\"\"b\"\";\n\tc\"");
    let quoted_header = format!("\"{}\"", HEADER.replace('|', "\",\""));
    let (tabs, tab_times) = with("\t");
    let (semicolons, semicolon_times) = with(";");
    let name = "\"a,\"\"b\"\";\n\tc\"";
    for text in [
        format!("{commas}\n31,{rest}\n"),
        format!("{commas},,\r\n31,{rest},,\r\n,,,,\r\n"),
        format!(",{commas}\n0,31.0,{}\n", rest.replace(",600,", ",600.0,").replace("04T", "04 ")),
        format!(",Unnamed: 0,{commas}\n0,0,31,{rest}"),
        format!("\"\",{quoted_header}\n\"1\",\"31\",{rest}\n"),
        format!("|{HEADER}\n0|{}\n", row(name)),
        format!("{tabs}\n31\tkim\tgeo\tFAILED\t{tab_times}\t600\t\"cpu=2,gres/gpu=3\"\t{name}\n"),
        format!(
            "sep=;\n{semicolons}\n31;kim;geo;FAILED;{semicolon_times};600;cpu=2,gres/gpu=3;{name}"
        ),
    ] {
        let mut read = entries(&text);
        read.retain(|entry| *entry != Entry::Continuation);
        let [Entry::Run(mut want, _)] = <[Entry; 1]>::try_from(expected("x")).unwrap() else {
            panic!()
        };
        want.name = Some("a,\"b\";\n\tc".into());
        assert_eq!(read, [Entry::Run(want, None)], "{text}");
    }
}

#[test]
fn quotes_in_saccts_own_output_are_text() {
    let read = entries(&format!("{HEADER}\n{}\n{}\n{}", row("\"open"), row("\"a,b\""), row("x\"")));
    let names: Vec<_> = read.iter().map(|entry| facts(entry).name.as_deref().unwrap()).collect();
    assert_eq!(names, ["\"open", "\"a,b\"", "x\""]);
}

#[test]
fn broken_csv_is_a_bad_row_that_says_why() {
    let header = "JobID,Start,ElapsedRaw,AllocTRES";
    assert!(fault(&format!("{header}\n1,1772323200,5,cpu=1,gres/gpu=1")).contains("need quotes"));
    let unclosed = fault(&format!("{header}\n1,1772323200,5,\"cpu=1\n2,1772323200,5,cpu=1\n"));
    assert_eq!(unclosed, "it opens a quote that is never closed (with the 1 line after it)");
}

#[test]
fn an_id_that_ends_in_dot_zero_is_a_job_only_if_it_cannot_be_a_step() {
    let dotted = row("x").replace("31|", "31.0|");
    assert_eq!(entries(&format!("{HEADER}\n{dotted}")), expected("x"));
    assert_eq!(entries(&format!("{HEADER}\n{}", dotted.replace("kim", ""))), [Entry::Step]);
    assert_eq!(entries(&format!("{HEADER}\n{}\n{dotted}", row("x")))[1], Entry::Step);
    assert!(
        fault(&format!("{HEADER}\n{}", dotted.replace("31.0", "3.1E+07"))).contains("not a job id")
    );
    let task = entries(&format!("JobIDRaw|{SHORT}\n40.0|{}", ROW.replacen('1', "31_2", 1)));
    assert_eq!((facts(&task[0]).job_id, facts(&task[0]).array.unwrap().index), (40, 2));
}

const FIXED: &str = "\
JobID             User    Account      State               Start ElapsedR              AllocTRES  JobName 
------------ --------- ---------- ---------- ------------------- -------- ---------------------- -------- 
31                 kim        geo     FAILED 2026-05-04T06:00:00      600       cpu=2,gres/gpu=3        x 
";

#[test]
fn each_of_joined_dumps_is_read_by_its_own_header() {
    let plain = format!("{HEADER}\n{}\n", row("x"));
    let swapped = plain.replace("User|Account", "Account|User").replace("kim|geo", "geo|kim");
    let parts =
        [&plain, &swapped, &format!("\u{feff}{plain}"), &swapped.replace('|', ";"), FIXED, &plain];
    assert_eq!(entries(&parts.concat()), vec![expected("x").remove(0); parts.len()]);

    let lacking = refusal(format!("{plain}JobID|User|Start|End\n"));
    assert!(lacking.starts_with("the header in line 3 has no column for AllocTRES"), "{lacking}");
    let glued = refusal(format!("{}{swapped}", plain.trim_end()));
    assert!(glued.starts_with("the row in line 2 runs into another header"), "{glued}");
}

#[test]
fn the_command_above_a_dump_is_not_its_header() {
    let prompt = "[kim@login ~]$ sacct -P -o User,JobID,Start,End,State";
    assert_eq!(entries(&format!("{prompt}\n{HEADER}\n{}", row("x"))), expected("x"));
}

#[test]
fn fixed_width_is_read_unless_a_cut_value_matters() {
    assert_eq!(entries(FIXED), expected("x"));
    assert_eq!(entries(&FIXED.replace("       x ", "    ø b ")), expected("ø b"));
    let harmless = FIXED.replace("    FAILED", "OUT_OF_ME+").replace("       x ", "long-na+ ");
    let read = entries(&harmless);
    assert_eq!(
        (facts(&read[0]).state.as_deref(), &facts(&read[0]).name),
        (Some("OUT_OF_MEMORY"), &None)
    );

    let cut_tres = FIXED.replace("      cpu=2,gres/gpu=3", "billing=16,cpu=16,gre+");
    for (text, cause) in [
        (cut_tres.clone(), "cut AllocTRES to `billing=16,cpu=16,gre+`"),
        (FIXED.replace("       geo", "geophysic+"), "cut Account"),
        (FIXED.replace("31          ", "31000000_12+"), "cut JobID"),
        (
            FIXED.replace("    FAILED", "  FAILED").replace(" x ", " wider "),
            "not under their titles",
        ),
    ] {
        let why = fault(&text);
        assert!(why.contains(cause) && why.ends_with("-P"), "{why}");
    }
    assert_eq!(entries(&cut_tres.replace("31          ", "31000000.ba+")), [Entry::Step]);
    let without_dashes: Vec<_> = FIXED.lines().filter(|line| !line.starts_with('-')).collect();
    assert!(refusal(without_dashes.join("\n").replace("ElapsedR", "End")).contains("no dashes"));
}

const JOB: &str = r#"{"job_id": 5, "state": {"current": "FAILED"}, "steps": [{"jobs": 1}],
    "time": {"start": 1780000000, "end": 1780000009, "elapsed": 9},
    "tres": {"allocated": [{"type": "gres", "name": "gpu", "count": 1}]}}"#;

#[test]
fn what_jq_makes_of_a_dump_reads_like_the_dump() {
    let dump = format!(r#"{{"errors": [], "jobs": [{JOB}, {JOB}]}}"#);
    let whole = entries(&dump);
    assert_eq!((whole.len(), facts(&whole[1]).job_id), (2, 5));
    for text in [format!("[\n{JOB},{JOB}]"), format!("{JOB}\n{JOB}\n"), format!("[]\n[{dump}]")] {
        assert_eq!(entries(&text), whole, "{text}");
    }
    assert_eq!(entries(&dump.replace(": 1}", ": 1.0}")), whole);
    assert!(refusal(format!("sacct: warning\n{dump}")).contains("tail -n +2"));
    assert!(fault(&JOB.replace("tres", "other")).contains("keep whole jobs"));
    assert!(refusal(format!("{JOB} and more")).contains("cannot be read"));
}

#[test]
fn text_with_an_error_of_saccts_gives_its_jobs_and_then_quotes_it() {
    let header = "JobID|State|Start|End|AllocTRES|JobName\n";
    let row = "1|COMPLETED|1772442000|1772445600|gres/gpu=1|train\n";
    let error = "sacct: error: Too wide of a date range in query\n";
    for (parts, line, runs) in [
        ([header, row, error], 3, 1),
        ([header, error, row], 2, 1),
        ([error, header, row], 1, 1),
        ([error, "", ""], 1, 0),
    ] {
        let mut found = Vec::new();
        let options = Options { fields: vec![], delimiter: None, zone: Zone::UTC };
        let outcome = read(parts.concat().as_bytes(), &options, &mut |_, entry| {
            found.push(facts(&entry).name.clone().unwrap());
            Ok(())
        });
        let quoted = format!("line {line} says `{}`, so the dump may be incomplete", error.trim());
        assert!(outcome.unwrap_err().to_string().starts_with(&quoted), "{parts:?}");
        assert_eq!(found, vec!["train"; runs]);
    }
}

#[test]
fn json_with_errors_gives_its_jobs_and_then_fails() {
    let dump =
        format!(r#"{{"errors": [{{"description": "", "error": "timed out"}}], "jobs": [{JOB}]}}"#);
    let options = Options { fields: vec![], delimiter: None, zone: Zone::UTC };
    let mut runs = 0;
    let outcome = read(dump.as_bytes(), &options, &mut |_, _| {
        runs += 1;
        Ok(())
    });
    assert!(outcome.unwrap_err().to_string().contains("may be missing: `timed out`"));
    assert_eq!(runs, 1);
}

#[test]
fn gpus_come_from_allocgres_only_where_alloctres_has_none() {
    let gpus = |tres, gres| {
        let read = entries(&format!("{SHORT}|AllocGRES\n1|1772323200|5|{tres}|{gres}"));
        facts(&read[0]).gpus.iter().map(|count| count.amount.parts).sum::<u32>()
    };
    let read = [
        gpus("cpu=1", "mic:1,gpu:4"),
        gpus("cpu=1", "7696487:3"),
        gpus("gres/gpu=2", "gpu:2"),
        gpus("cpu=1", "gpu:0"),
    ];
    assert_eq!(read, [4, 3, 2, 0]);
    assert!(
        fault("JobID|Start|ElapsedRaw|AllocGRES\n1|1772323200|5|gpu:many").contains("AllocGRES")
    );
}

#[test]
fn fields_are_named_as_for_sacct() {
    let titles = |list: &str| {
        let names: Vec<String> = list.split(',').map(Into::into).collect();
        fields::titles(&names).map(|titles| titles.join(","))
    };
    assert_eq!(
        titles("job,jobn%30,ACC,us,st,stat,el,alloc,alloct,res,gid,MaxRSS,x").unwrap(),
        "JobID,JobName,Account,User,Start,State,Elapsed,AllocCPUS,AllocTRES,Reservation,GID,MaxRSS,x"
    );
    assert!(titles("JobID,acount").unwrap_err().ends_with("did you mean Account?"));
    assert!(titles("all").unwrap_err().contains("differ between releases"));
}

#[test]
fn a_run_is_open_only_if_the_dump_says_so() {
    let end_s = |titles, cells| facts(&entries(&format!("{SHORT}{titles}\n{ROW}{cells}"))[0]).end_s;
    assert_eq!(end_s("", ""), Some(1_772_323_205));
    assert_eq!(
        [end_s("|State", "|RUNNING"), end_s("|End", "|Unknown"), end_s("|End", "|")],
        [None; 3]
    );
}

#[test]
fn a_job_that_truncation_ends_before_its_start_did_not_run_in_the_window() {
    let text = format!("{SHORT}|End\n1|1772323200|0|gres/gpu=1|1772320000");
    assert_eq!(entries(&text), [Entry::NeverStarted]);
    assert!(fault(&text.replace("|0|", "|9|")).contains("ends before it starts"));
}

#[test]
fn a_user_name_can_have_a_space() {
    let read = entries(&format!("{HEADER}\n{}", row("a|b").replace("kim", "kim lo")));
    assert_eq!(facts(&read[0]).user.as_deref(), Some("kim lo"));
}

#[test]
fn times_that_begin_with_the_year_are_read_and_others_get_one_message() {
    let dump = |day, rows| {
        format!("{HEADER}\n{}", (row("x").replace("2026-05-04T", day) + "\n").repeat(rows))
    };
    for day in ["2026/05/04-", "2026-05-04 ", "2026.5.4_"] {
        assert_eq!(entries(&dump(day, 1)), expected("x"));
    }
    assert!(fault(&dump("05/04/2026 ", 1)).contains("SLURM_TIME_FORMAT=%s"));
    for (rows, told) in [(11, "first 11 jobs"), (5_000, "first 1000 jobs")] {
        let why = refusal(dump("05/04/2026 ", rows));
        assert!(why.contains(told) && why.contains("line 2: Start `05/04/2026 06:00:00`"), "{why}");
    }
    let late_run = entries(&(dump("May 4 ", 30) + &row("x")));
    assert_eq!((late_run.len(), &late_run[30..]), (31, &expected("x")[..]));
}

#[test]
fn other_formats_are_named_with_a_way_out() {
    let tar = [&b"dump.txt"[..], &[0; 249], b"ustar"].concat();
    let cases: [(&[u8], &str, &str); 11] = [
        (b"%YAML 1.1\n---\nmeta:\n", "YAML", "--json"),
        (b"---\njobs:\n- job_id: 1\n", "YAML", "--json"),
        (b"JobId=1 UserId=kim(5) GroupId=kim(5) Name=x\n", "jobcomp", "sacct -a"),
        (b"JobId=1 JobName=x\n   UserId=kim(5)\n", "scontrol", "sacct -a"),
        (b"  JOBID PARTITION  NAME  USER ST\n", "squeue", "sacct -a"),
        (br#"{"jobs": [{"job_id": 1, "job_state": ["RUNNING"]}]}"#, "squeue", "--json"),
        (br#"[{"JobID": 1}]"#, "neither", "--json"),
        (b"PK\x03\x04....[Content_Types].xml", "xlsx", "as CSV"),
        (b"PK\x03\x04....dump.txt", "zip", "unzip -p"),
        (b"PAR1....", "Parquet", "to_csv"),
        (&tar, "tar", "tar -xOf"),
    ];
    for (start, format, way_out) in cases {
        let why = refusal(start);
        assert!(why.contains(format) && why.contains(way_out), "{why}");
    }
}
