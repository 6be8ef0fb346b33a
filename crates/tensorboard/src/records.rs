//! Reads an event file record by record, in bounded memory.
//!
//! A record is its length, a checksum of the length, the data, and a checksum of the data.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::Path;

use crate::event::{self, Scalar};

const HEADER_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
/// A larger record holds an image, a graph or the like, and is skipped unread.
const MAX_RECORD_BYTES: u64 = 1 << 20;
/// After this many damaged bytes, the rest of a file is given up.
const MAX_SEARCH_BYTES: u64 = 16 << 20;
const BUFFER_BYTES: usize = 256 << 10;

/// Calls `visit` for each scalar in the file, and returns the offset of the first damage, if any.
/// Reading goes on at the next sound record. A partial last record is no damage, because writers
/// flush at any byte.
pub fn read(path: &Path, mut visit: impl FnMut(Scalar)) -> io::Result<Option<u64>> {
    let file = File::open(path)?;
    let mut reader = RecordReader {
        size_bytes: file.metadata()?.len(),
        input: BufReader::with_capacity(BUFFER_BYTES, file),
        offset: 0,
        first_damage: None,
    };
    match reader.read_all(&mut visit) {
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(reader.first_damage),
    }
}

struct RecordReader {
    input: BufReader<File>,
    size_bytes: u64,
    /// Where the current record starts.
    offset: u64,
    first_damage: Option<u64>,
}

impl RecordReader {
    fn read_all(&mut self, visit: &mut impl FnMut(Scalar)) -> io::Result<()> {
        let mut buffer = Vec::new();
        let mut searched_bytes = 0;
        while searched_bytes < MAX_SEARCH_BYTES {
            let Some(data_bytes) = self.length()? else {
                self.first_damage.get_or_insert(self.offset);
                self.input.seek_relative(1 - HEADER_BYTES as i64)?;
                self.offset += 1;
                searched_bytes += 1;
                continue;
            };
            if data_bytes > self.size_bytes {
                break;
            } else if data_bytes > MAX_RECORD_BYTES {
                self.input.seek_relative(data_bytes as i64 + CHECKSUM_BYTES as i64)?;
            } else {
                buffer.resize(data_bytes as usize + CHECKSUM_BYTES, 0);
                self.input.read_exact(&mut buffer)?;
                if checked(&buffer).is_none_or(|data| event::scalars(data, visit).is_err()) {
                    self.first_damage.get_or_insert(self.offset);
                }
            }
            self.offset += data_bytes + (HEADER_BYTES + CHECKSUM_BYTES) as u64;
        }
        Ok(())
    }

    /// Reads a header. None if its checksum is wrong.
    fn length(&mut self) -> io::Result<Option<u64>> {
        let mut header = [0; HEADER_BYTES];
        self.input.read_exact(&mut header)?;
        Ok(checked(&header).and_then(|length| length.try_into().ok()).map(u64::from_le_bytes))
    }
}

/// The bytes in front of a checksum, if it is right.
fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (data, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    let masked = crc32c::crc32c(data).rotate_right(15).wrapping_add(0xa282_ead8);
    (masked == u32::from_le_bytes(*checksum)).then_some(data)
}
