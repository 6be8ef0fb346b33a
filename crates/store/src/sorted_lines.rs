//! Has SQLite sort a long statement's lines, in a temporary database, so that memory stays bounded.

use gpuacct_billing::bill::{LineKey, RunName, StatementLine};
use rusqlite::types::Type;
use rusqlite::{Connection, Error, Result, params};

/// Lines in any order. Their database has no name, and so cannot be left behind.
pub struct UnsortedLines(Connection);

impl UnsortedLines {
    pub fn new() -> Result<Self> {
        let connection = Connection::open("")?;
        connection.execute_batch(
            "PRAGMA journal_mode = OFF; BEGIN; CREATE TABLE line (key BLOB, line BLOB)",
        )?;
        Ok(Self(connection))
    }

    pub fn add(&mut self, lines: impl IntoIterator<Item = StatementLine>) -> Result<()> {
        let mut insert = self.0.prepare("INSERT INTO line VALUES (?, ?)")?;
        for line in lines {
            let packed = postcard::to_extend(&line, Vec::with_capacity(256))
                .map_err(|error| Error::ToSqlConversionFailure(error.into()))?;
            insert.execute(params![sort_key(&line.key), packed])?;
        }
        Ok(())
    }

    pub fn sort(self) -> Result<SortedLines> {
        self.0.execute_batch("CREATE INDEX in_order ON line (key); COMMIT")?;
        Ok(SortedLines { connection: self.0, next_key: Some(vec![]) })
    }
}

/// The lines in the order of their keys, with those of the same key added up.
pub struct SortedLines {
    connection: Connection,
    /// Where the next page starts. None after the last page.
    next_key: Option<Vec<u8>>,
}

impl SortedLines {
    pub fn has_more(&self) -> bool {
        self.next_key.is_some()
    }

    /// Takes at most `count` lines.
    pub fn take(&mut self, count: usize) -> Result<Vec<StatementLine>> {
        let sql = "SELECT line FROM line WHERE key >= ? ORDER BY key, rowid";
        let mut select = self.connection.prepare(sql)?;
        let mut rows = select.query([self.next_key.take()])?;
        let mut lines: Vec<StatementLine> = Vec::with_capacity(count);
        while let Some(row) = rows.next()? {
            let line: StatementLine = postcard::from_bytes(row.get_ref(0)?.as_blob()?)
                .map_err(|error| Error::FromSqlConversionFailure(0, Type::Blob, error.into()))?;
            if let Some(last) = lines.last_mut().filter(|last| last.key == line.key) {
                last.absorb(&line);
            } else if lines.len() < count {
                lines.push(line);
            } else {
                self.next_key = Some(sort_key(&line.key));
                break;
            }
        }
        Ok(lines)
    }
}

/// Bytes that sort as the keys of one statement do.
fn sort_key(LineKey { corrects, keys, cells, kind, gpu_type, run, reason }: &LineKey) -> Vec<u8> {
    let mut key = Vec::with_capacity(96);
    push_text(&mut key, corrects.map(|month| month.to_string()).as_deref());
    for value in keys.iter().chain(cells) {
        push_text(&mut key, value.as_deref());
    }
    key.push(*kind as u8);
    push_text(&mut key, gpu_type.as_deref());
    key.push(run.is_some().into());
    if let Some(RunName { start_s, cluster, job_id, user, account }) = run {
        key.extend(start_s.abs_diff(i64::MIN).to_be_bytes());
        for text in [Some(cluster), Some(job_id), user.as_ref(), account.as_ref()] {
            push_text(&mut key, text.map(String::as_str));
        }
    }
    push_text(&mut key, reason.as_deref());
    key
}

/// A zero ends the text, so each of its bytes is raised by one. UTF-8 has no byte 255.
fn push_text(key: &mut Vec<u8>, text: Option<&str>) {
    key.push(text.is_some().into());
    if let Some(text) = text {
        key.extend(text.bytes().map(|byte| byte + 1).chain([0]));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use gpuacct_billing::bill::{Billed, Kind};

    use super::*;

    /// Mostly the first choice, so that many keys are equal or differ only late.
    fn pick<T: Clone>(rng: &mut fastrand::Rng, choices: &[T]) -> T {
        choices[if rng.u8(..5) > 0 { 0 } else { rng.usize(..choices.len()) }].clone()
    }

    fn key(rng: &mut fastrand::Rng) -> LineKey {
        let texts = [Some("a"), None, Some(""), Some("a\0"), Some("ab"), Some("B"), Some("ø")];
        let [first, second, cell, gpu_type, cluster, job_id, user, account, reason] =
            [(); 9].map(|()| pick(rng, &texts).map(String::from));
        let run = RunName {
            start_s: pick(rng, &[1, -1, 0, 256]),
            cluster: cluster.unwrap_or_default(),
            job_id: job_id.unwrap_or_default(),
            user,
            account,
        };
        LineKey {
            corrects: pick(rng, &["", "2025-12", "2026-02"]).parse().ok(),
            keys: vec![first, second],
            cells: vec![cell],
            kind: pick(rng, &[Kind::Usage, Kind::Unpriced, Kind::Allowance, Kind::Credit]),
            gpu_type,
            run: pick(rng, &[Some(run), None]),
            reason,
        }
    }

    #[test]
    fn lines_come_back_in_order_with_equal_keys_added_up() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut expected = BTreeMap::<LineKey, i64>::new();
        let mut unsorted = UnsortedLines::new().unwrap();
        for _ in 0..2000 {
            let key = key(&mut rng);
            *expected.entry(key.clone()).or_default() += 1;
            let billed = Billed { gpu_ms: 1, ..Billed::default() };
            unsorted.add(vec![StatementLine { key, billed, ..Default::default() }]).unwrap();
        }
        let mut sorted = unsorted.sort().unwrap();
        let mut found = Vec::new();
        while sorted.has_more() {
            let page = sorted.take(7).unwrap();
            assert!(page.len() == 7 || !page.is_empty() && !sorted.has_more());
            found.extend(page.into_iter().map(|line| (line.key, line.billed.gpu_ms)));
        }
        assert_eq!(found, Vec::from_iter(expected));
    }
}
