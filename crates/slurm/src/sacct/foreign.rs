//! Files that are no dumps of sacct, told by how they begin, and what to do about each.

use super::entry::ADVICE;

const SAVE_AS_CSV: &str = "save the sheet as CSV, with times like 2026-03-01 09:30:00";
const TO_CSV: &str = "write it as CSV, such as with pandas' `to_csv`";

/// The first bytes of a format, its name, and the way out.
const SIGNATURES: [(&[u8], &str, &str); 13] = [
    (b"\xd0\xcf\x11\xe0", "an Excel workbook (xls)", SAVE_AS_CSV),
    (b"PAR1", "Parquet", TO_CSV),
    (b"ARROW1", "Arrow (Feather)", TO_CSV),
    (b"7z\xbc\xaf", "a 7z archive", "run `7z e -so FILE | gpuacct import -`"),
    (b"\x04\x22\x4d\x18", "packed with lz4", "run `lz4 -dc FILE | gpuacct import -`"),
    (b"\x1f\x8b", "packed twice", "unpack it once, and import the result"),
    (b"SQLite format 3\0", "an SQLite database", ADVICE),
    (b"%PDF-", "a PDF", ADVICE),
    (b"<?xml", "XML", ADVICE),
    (b"<!DOCTYPE", "HTML", ADVICE),
    (b"<html", "HTML", ADVICE),
    (b"-- MySQL dump", "an SQL dump of slurmdbd's database", ADVICE),
    (b"-- MariaDB dump", "an SQL dump of slurmdbd's database", ADVICE),
];

/// Where a tar archive has its signature.
const TAR_SIGNATURE_AT: usize = 257;

/// Why a file that begins with `head` is not read, if its format is known.
pub fn refusal(head: &[u8]) -> Option<String> {
    let (format, advice) = by_signature(head).or_else(|| by_text(head))?;
    Some(format!("it is {format}; {advice}"))
}

fn by_signature(head: &[u8]) -> Option<(&'static str, &'static str)> {
    let holds = |part: &[u8]| head.windows(part.len()).any(|window| window == part);
    if head.starts_with(b"PK\x03\x04") {
        let sheet_parts: [&[u8]; 5] =
            [b"[Content_Types].xml", b"xl/", b"docProps/", b"_rels/", b"opendocument"];
        return Some(if sheet_parts.into_iter().any(holds) {
            ("a spreadsheet (xlsx or ods)", SAVE_AS_CSV)
        } else {
            ("a zip archive", "run `unzip -p FILE | gpuacct import -`")
        });
    }
    if head.get(TAR_SIGNATURE_AT - 1..).is_some_and(|rest| rest.starts_with(b"\0ustar")) {
        return Some(("a tar archive", "run `tar -xOf FILE | gpuacct import -`"));
    }
    let known = SIGNATURES.iter().find(|(start, ..)| head.starts_with(start));
    known.map(|&(_, format, advice)| (format, advice))
}

fn by_text(head: &[u8]) -> Option<(&'static str, &'static str)> {
    let text = String::from_utf8_lossy(head);
    let mut lines = text.lines().map(str::trim).filter(|line| !line.trim_matches('-').is_empty());
    let first = lines.next()?;
    let words: Vec<_> = first.split_whitespace().take(4).collect();
    let format = match words[..] {
        ["%YAML", ..] | ["jobs:" | "meta:", ..] => {
            return Some(("YAML", "run the same sacct command with --json in place of --yaml"));
        }
        [id, user, ..] if id.starts_with("JobId=") && user.starts_with("UserId=") => {
            "a job completion log (jobcomp/filetxt)"
        }
        [id, ..] if id.starts_with("JobId=") => "the output of `scontrol show job`",
        ["JOBID", "PARTITION", "NAME", "USER"] => "the output of squeue",
        ["Job", "ID:", _] => "the output of seff",
        _ if first.starts_with("Cluster") && first.contains(" Utilization ") => {
            "the output of sreport, which has no single jobs"
        }
        _ => return None,
    };
    Some((format, ADVICE))
}
