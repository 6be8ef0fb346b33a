//! Sorts a long statement's lines in bounded memory: each batch is sorted and written to a temporary
//! file, and the batches are merged as they are read.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Error, Read, Result, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use gpuacct_billing::bill::{LineKey, RunName, StatementLine};

/// Lines in any order. Their file has no name, and so cannot be left behind.
pub struct UnsortedLines {
    file: Arc<File>,
    batches: Vec<Batch>,
    /// The keys and the lines of one batch. It only saves allocations.
    bytes: Vec<u8>,
}

/// The unread part of one batch in the file. It has each line's key and then the line, each after its length.
struct Batch {
    file: Arc<File>,
    unread: Range<u64>,
}

impl Read for Batch {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let room = buffer.len().min((self.unread.end - self.unread.start) as usize);
        let count = self.file.read_at(&mut buffer[..room], self.unread.start)?;
        self.unread.start += count as u64;
        Ok(count)
    }
}

fn write_part(part: &[u8], out: &mut impl Write) -> Result<()> {
    out.write_all(&(part.len() as u32).to_le_bytes())?;
    out.write_all(part)
}

fn read_part(input: &mut impl Read, part: &mut Vec<u8>) -> Result<()> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    part.resize(u32::from_le_bytes(length) as usize, 0);
    input.read_exact(part)
}

impl UnsortedLines {
    pub fn new() -> Result<Self> {
        // /tmp is often in memory.
        let file = tempfile::tempfile_in(std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into()))?;
        Ok(Self { file: file.into(), batches: Vec::new(), bytes: Vec::new() })
    }

    pub fn add(&mut self, lines: impl IntoIterator<Item = StatementLine>) -> Result<()> {
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.clear();
        let mut places = Vec::new();
        for line in lines {
            let start = bytes.len();
            push_sort_key(&mut bytes, &line.key);
            let middle = bytes.len();
            bytes = postcard::to_extend(&line, bytes).map_err(Error::other)?;
            places.push((start..middle, middle..bytes.len()));
        }
        places.sort_by_key(|(key, _)| &bytes[key.clone()]);
        let mut out = BufWriter::with_capacity(1 << 16, &*self.file);
        for part in places.into_iter().flat_map(<[_; 2]>::from) {
            write_part(&bytes[part], &mut out)?;
        }
        out.flush()?;
        let start = self.batches.last().map_or(0, |last| last.unread.end);
        self.batches
            .push(Batch { file: self.file.clone(), unread: start..self.file.metadata()?.len() });
        self.bytes = bytes;
        Ok(())
    }

    pub fn sort(self) -> Result<SortedLines> {
        let batches = Vec::from_iter(self.batches.into_iter().map(BufReader::new));
        let mut sorted = SortedLines { batches, heads: BinaryHeap::new() };
        (0..sorted.batches.len()).try_for_each(|batch| sorted.advance(batch, Vec::new()))?;
        Ok(sorted)
    }
}

/// The lines in the order of their keys, with those of the same key added up.
pub struct SortedLines {
    batches: Vec<BufReader<Batch>>,
    /// The next key of each batch that has one, with the batch's position.
    heads: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
}

impl SortedLines {
    pub fn has_more(&self) -> bool {
        !self.heads.is_empty()
    }

    /// Reads a batch's next key into `memory`.
    fn advance(&mut self, batch: usize, mut memory: Vec<u8>) -> Result<()> {
        if !self.batches[batch].fill_buf()?.is_empty() {
            read_part(&mut self.batches[batch], &mut memory)?;
            self.heads.push(Reverse((memory, batch)));
        }
        Ok(())
    }

    /// Takes at most `count` lines.
    pub fn take(&mut self, count: usize) -> Result<Vec<StatementLine>> {
        let mut lines: Vec<StatementLine> = Vec::with_capacity(count);
        let (mut last_key, mut packed) = (Vec::new(), Vec::new());
        while let Some(Reverse((key, batch))) = self.heads.pop() {
            let is_new = key != last_key;
            if is_new && lines.len() == count {
                self.heads.push(Reverse((key, batch)));
                break;
            }
            read_part(&mut self.batches[batch], &mut packed)?;
            let line = postcard::from_bytes(&packed).map_err(Error::other)?;
            match lines.last_mut().filter(|_| !is_new) {
                Some(last) => last.absorb(&line),
                None => lines.push(line),
            }
            self.advance(batch, std::mem::replace(&mut last_key, key))?;
        }
        Ok(lines)
    }
}

/// Appends bytes that sort as the keys of one statement do.
fn push_sort_key(
    key: &mut Vec<u8>,
    LineKey { corrects, keys, cells, kind, gpu_type, run, reason }: &LineKey,
) {
    push_text(key, corrects.map(|month| month.to_string()).as_deref());
    for value in keys.iter().chain(cells) {
        push_text(key, value.as_deref());
    }
    key.push(*kind as u8);
    push_text(key, gpu_type.as_deref());
    key.push(run.is_some().into());
    if let Some(RunName { start_s, cluster, job_id, user, account }) = run {
        key.extend(start_s.abs_diff(i64::MIN).to_be_bytes());
        for text in [Some(cluster), Some(job_id), user.as_ref(), account.as_ref()] {
            push_text(key, text.map(String::as_str));
        }
    }
    push_text(key, reason.as_deref());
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
        for batch_lines in 0..60 {
            let line = |_| {
                let key = key(&mut rng);
                *expected.entry(key.clone()).or_default() += 1;
                StatementLine {
                    key,
                    billed: Billed { gpu_ms: 1, ..Billed::default() },
                    ..Default::default()
                }
            };
            unsorted.add((0..batch_lines).map(line)).unwrap();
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
