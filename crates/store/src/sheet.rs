//! A table of whole numbers that is stored column by column, with each value in as few bits as it needs.
//!
//! Any value can be read without unpacking its neighbours. A sheet's bytes are a header in postcard's
//! encoding, and then the columns' bits.

use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tantivy_bitpacker::{BitPacker, BitUnpacker, compute_num_bits};

/// Numbers of one width, one after another.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Bits {
    width: u8,
    /// In the bytes after the header. Columns with the same bits share them.
    offset: u32,
}

/// A row's value is `least + step × number`. Its number is its code, or the dictionary's entry for that.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Head {
    least: u64,
    step: u64,
    codes: Bits,
    /// Its entries, and how many there are.
    dictionary: Option<(Bits, u32)>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    rows: u32,
    heads: Vec<Head>,
    body_bytes: u32,
}

/// Collects the rows of a sheet.
pub struct SheetWriter {
    columns: Vec<Vec<u64>>,
}

impl SheetWriter {
    pub fn new(column_count: usize) -> Self {
        Self { columns: vec![Vec::new(); column_count] }
    }

    pub fn rows(&self) -> usize {
        self.columns.first().map_or(0, Vec::len)
    }

    /// `values` has one for each column, but for the last ones if those are to be [filled](Self::fill).
    pub fn push(&mut self, values: impl IntoIterator<Item = u64>) {
        self.columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value));
    }

    /// Gives a column one value in every row.
    pub fn fill(&mut self, column: usize, value: u64) {
        self.columns[column] = vec![value; self.rows().min(1)];
    }

    /// Appends the sheet to `bytes`. Equal rows give equal bytes.
    pub fn write(self, bytes: &mut Vec<u8>) -> postcard::Result<()> {
        let rows = self.rows() as u32;
        let mut body = Body::default();
        let heads = self.columns.into_iter().map(|values| body.add_column(values)).collect();
        let header = Header { rows, heads, body_bytes: body.bytes.len() as u32 };
        postcard::to_io(&header, &mut *bytes)?;
        bytes.extend(body.bytes);
        Ok(())
    }
}

#[derive(Default)]
struct Body {
    bytes: Vec<u8>,
    places: Vec<Range<usize>>,
}

impl Body {
    fn add_column(&mut self, mut values: Vec<u64>) -> Head {
        let least = values.iter().copied().min().unwrap_or(0);
        let step = values.iter().fold(0, |step, value| greatest_divisor(value - least, step));
        if step == 0 {
            return Head { least, ..Head::default() };
        }
        values.iter_mut().for_each(|value| *value = (*value - least) / step);
        match dictionary_of(&mut values) {
            None => Head { least, step, codes: self.add(&values), dictionary: None },
            Some(entries) => {
                let dictionary = Some((self.add(&entries), entries.len() as u32));
                Head { least, step, codes: self.add(&values), dictionary }
            }
        }
    }

    fn add(&mut self, numbers: &[u64]) -> Bits {
        let (start, width) = (self.bytes.len(), width_of(numbers));
        let mut packer = BitPacker::new();
        // Writing to memory cannot fail.
        numbers.iter().for_each(|&number| drop(packer.write(number, width, &mut self.bytes)));
        drop(packer.close(&mut self.bytes));
        let (earlier, own) = self.bytes.split_at(start);
        let same = self.places.iter().find(|&place| earlier[place.clone()] == *own).cloned();
        match &same {
            Some(_) => self.bytes.truncate(start),
            None => self.places.push(start..self.bytes.len()),
        }
        Bits { width, offset: same.map_or(start, |place| place.start) as u32 }
    }
}

fn width_of(numbers: &[u64]) -> u8 {
    compute_num_bits(numbers.iter().copied().max().unwrap_or(0))
}

fn greatest_divisor(mut a: u64, mut b: u64) -> u64 {
    while b > 1 {
        (a, b) = (b, a % b);
    }
    if b == 1 { 1 } else { a }
}

/// Replaces the numbers by their places in a dictionary, if that saves a quarter of their bits.
fn dictionary_of(numbers: &mut [u64]) -> Option<Vec<u64>> {
    let (count, width) = (numbers.len(), usize::from(width_of(numbers)));
    let pays = |entries: usize| {
        let code_width = usize::from(compute_num_bits(entries as u64 - 1));
        4 * (entries * width + count * code_width) <= 3 * count * width
    };
    let mut places = HashMap::<u64, u64>::default();
    let mut entries = Vec::new();
    for &number in numbers.iter() {
        if places.insert(number, 0).is_none() {
            entries.push(number);
            pays(entries.len()).then_some(())?;
        }
    }
    places.extend(entries.iter().copied().zip(0..));
    numbers.iter_mut().for_each(|number| *number = places[number]);
    Some(entries)
}

pub struct Sheet {
    bytes: Rc<[u8]>,
    body: Range<usize>,
    rows: u32,
    heads: Vec<Head>,
}

impl Sheet {
    /// Reads the sheet that starts at `*position`, and moves that past it. None if it is damaged.
    pub fn read(bytes: &Rc<[u8]>, position: &mut usize, column_count: usize) -> Option<Self> {
        let (header, rest): (Header, _) =
            postcard::take_from_bytes(bytes.get(*position..)?).ok()?;
        let Header { rows, heads, body_bytes } = header;
        let fits = |bits: Bits, count: u32| {
            let end =
                u64::from(bits.offset) + (u64::from(bits.width) * u64::from(count)).div_ceil(8);
            matches!(bits.width, 0..=56 | 64) && end <= body_bytes.into()
        };
        let is_sound = |head: &Head| {
            fits(head.codes, rows)
                && head.dictionary.is_none_or(|(bits, count)| count > 0 && fits(bits, count))
        };
        let start = bytes.len() - rest.len();
        *position = start + body_bytes as usize;
        (*position <= bytes.len() && heads.len() == column_count && heads.iter().all(is_sound))
            .then(|| Self { bytes: bytes.clone(), body: start..*position, rows, heads })
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    pub fn column(&self, position: usize) -> Column<'_> {
        let Head { least, step, codes, dictionary } = self.heads[position];
        let unpacker = |bits: Bits| Numbers {
            unpacker: BitUnpacker::new(bits.width),
            bytes: &self.bytes[self.body.start + bits.offset as usize..],
        };
        let dictionary = dictionary.map(|(bits, count)| (unpacker(bits), count));
        Column { least, step, codes: unpacker(codes), dictionary, rows: self.rows }
    }

    pub fn columns<const COUNT: usize>(&self) -> [Column<'_>; COUNT] {
        std::array::from_fn(|position| self.column(position))
    }
}

#[derive(Clone, Copy, Default)]
struct Numbers<'a> {
    unpacker: BitUnpacker,
    bytes: &'a [u8],
}

impl Numbers<'_> {
    #[inline]
    fn get(&self, position: u32) -> u64 {
        self.unpacker.get(position, self.bytes)
    }
}

/// The default is zero in every row.
#[derive(Clone, Copy, Default)]
pub struct Column<'a> {
    least: u64,
    step: u64,
    codes: Numbers<'a>,
    dictionary: Option<(Numbers<'a>, u32)>,
    rows: u32,
}

impl Column<'_> {
    /// Its value, if that is the same in every row.
    pub fn constant(&self) -> Option<u64> {
        (self.step == 0).then_some(self.least)
    }

    #[inline]
    pub fn get(&self, row: u32) -> u64 {
        if self.step == 0 { self.least } else { self.value_of(self.codes.get(row)) }
    }

    #[inline]
    fn value_of(&self, code: u64) -> u64 {
        let number = match &self.dictionary {
            Some((entries, count)) => entries.get((code as u32).min(count - 1)),
            None => code,
        };
        number.wrapping_mul(self.step).wrapping_add(self.least)
    }

    /// How many different codes its rows can have. Rows with one code have one value.
    pub fn code_count(&self) -> u64 {
        let by_width = 1u64.checked_shl(self.codes.unpacker.bit_width().into()).unwrap_or(u64::MAX);
        self.dictionary.map_or(by_width, |(_, count)| count.into())
    }

    /// Puts the codes of `rows`, which are in order, in `codes`.
    pub fn read_codes(&self, rows: &[u32], codes: &mut Vec<u64>) {
        codes.resize(rows.len(), 0);
        if rows.len() == self.rows as usize {
            self.codes.unpacker.get_range(0, self.codes.bytes, codes);
        } else {
            codes.iter_mut().zip(rows).for_each(|(code, &row)| *code = self.codes.get(row));
        }
    }

    /// The same for their values.
    pub fn read(&self, rows: &[u32], values: &mut Vec<u64>) {
        self.read_codes(rows, values);
        if self.dictionary.is_some() || (self.least, self.step) != (0, 1) {
            values.iter_mut().for_each(|value| *value = self.value_of(*value));
        }
    }

    /// Keeps those of `rows` whose value passes `test`.
    pub fn retain(&self, rows: &mut Vec<u32>, test: impl Fn(u64) -> bool) {
        let mut numbers = Vec::new();
        if self.code_count() > rows.len() as u64 {
            self.read(rows, &mut numbers);
            return keep_passing(rows, numbers, test);
        }
        let passes: Vec<bool> =
            (0..self.code_count()).map(|code| test(self.value_of(code))).collect();
        if !passes.contains(&true) {
            rows.clear();
        } else if passes.contains(&false) {
            self.read_codes(rows, &mut numbers);
            keep_passing(rows, numbers, |code| passes.get(code as usize) == Some(&true));
        }
    }
}

/// Keeps the rows whose numbers pass. It has no branch, which the processor could not predict.
fn keep_passing(rows: &mut Vec<u32>, numbers: Vec<u64>, test: impl Fn(u64) -> bool) {
    let mut kept = 0;
    for (position, number) in numbers.into_iter().enumerate() {
        rows[kept] = rows[position];
        kept += usize::from(test(number));
    }
    rows.truncate(kept);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_column(rng: &mut fastrand::Rng, rows: usize) -> Vec<u64> {
        let (least, step) = (rng.u64(..1 << 41), [1, 1000, 1 << 30][rng.usize(..3)]);
        let few = [rng.u64(..), rng.u64(..), 0];
        let (kind, width) = (rng.u8(..4), rng.u32(..24));
        let value = |_| match kind {
            0 => least,
            1 => few[rng.usize(..3)],
            2 => least + step * rng.u64(..1 << width),
            _ => rng.u64(..) >> width,
        };
        (0..rows).map(value).collect()
    }

    fn random_sheet(rng: &mut fastrand::Rng) -> (Vec<Vec<u64>>, Vec<u8>) {
        let rows = [0, 1, 64, 300][rng.usize(..4)];
        let mut columns: Vec<_> = (0..5).map(|_| random_column(rng, rows)).collect();
        columns.push(columns[0].clone());
        let mut bytes = Vec::new();
        SheetWriter { columns: columns.clone() }.write(&mut bytes).unwrap();
        (columns, bytes)
    }

    #[test]
    fn every_value_comes_back_by_each_way_of_reading() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (columns, bytes) = random_sheet(&mut rng);
            let sheet = Sheet::read(&bytes.into(), &mut 0, 6).unwrap();
            let most = [3, 100][rng.usize(..2)];
            let rows: Vec<u32> = (0..sheet.rows()).filter(|_| rng.u8(..10) < most).collect();
            for (position, expected) in columns.iter().enumerate() {
                let column = sheet.column(position);
                let mut values = Vec::new();
                column.read(&rows, &mut values);
                assert!(rows.iter().map(|&row| expected[row as usize]).eq(values.iter().copied()));
                assert!(rows.iter().map(|&row| column.get(row)).eq(values));
                let mut even = rows.clone();
                column.retain(&mut even, |value| value % 2 == 0);
                assert!(rows.iter().filter(|&&row| expected[row as usize] % 2 == 0).eq(&even));
            }
        }
    }

    #[test]
    fn damaged_bytes_are_refused_or_read_without_a_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (_, mut bytes) = random_sheet(&mut rng);
            let position = rng.usize(..bytes.len().min(90));
            bytes[position] = rng.u8(..);
            bytes.truncate(bytes.len() - rng.usize(..2));
            let Some(sheet) = Sheet::read(&bytes.into(), &mut 0, 6) else { continue };
            let rows: Vec<u32> = (0..sheet.rows().min(400)).collect();
            for column in sheet.columns::<6>() {
                column.read(&rows, &mut Vec::new());
                column.retain(&mut rows.clone(), |value| value % 2 == 0);
            }
        }
    }
}
