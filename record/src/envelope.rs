//! The frame around everything a node writes: `NAME VERSION CRC32`, a newline, one line of JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub name: &'static str,
    pub version: u32,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it does not start with a {0} header")]
    NoHeader(&'static str),
    #[error("it is in format {0}, from a newer release; upgrade gpuacct on this host")]
    Newer(u32),
    #[error("its checksum is wrong, so it is torn or damaged")]
    Damaged,
    #[error("its content cannot be read: {0}")]
    Content(String),
}

impl Format {
    pub fn seal(self, value: &impl Serialize) -> Vec<u8> {
        let json = serde_json::to_vec(value).expect("stored types have string keys only");
        let header = format!("{} {} {:08x}\n", self.name, self.version, crc32fast::hash(&json));
        [header.as_bytes(), &json, b"\n"].concat()
    }

    pub fn open<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, Error> {
        let (version, checksum, json) = self.split(bytes).ok_or(Error::NoHeader(self.name))?;
        if version > self.version {
            return Err(Error::Newer(version));
        }
        if crc32fast::hash(json) != checksum {
            return Err(Error::Damaged);
        }
        serde_json::from_slice(json).map_err(|error| Error::Content(error.to_string()))
    }

    fn split(self, bytes: &[u8]) -> Option<(u32, u32, &[u8])> {
        let (header, body) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n')?);
        let mut words = str::from_utf8(header).ok()?.strip_prefix(self.name)?.split_whitespace();
        let version = words.next()?.parse().ok()?;
        let checksum = u32::from_str_radix(words.next()?, 16).ok()?;
        Some((version, checksum, body.trim_ascii()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: Format = Format { name: "sample", version: 1 };
    const V2: Format = Format { name: "sample", version: 2 };

    #[test]
    fn a_file_torn_at_any_byte_is_refused() {
        let sealed = V1.seal(&[10, 20, 30]);
        assert_eq!(V1.open(&sealed), Ok([10, 20, 30]));
        for length in 0..sealed.len() - 1 {
            assert!(V1.open::<Vec<u32>>(&sealed[..length]).is_err(), "cut at {length}");
        }
    }

    #[test]
    fn a_changed_digit_is_damage() {
        let text = String::from_utf8(V1.seal(&[1234])).unwrap().replace("[1234]", "[1235]");
        assert_eq!(V1.open::<Vec<u32>>(text.as_bytes()), Err(Error::Damaged));
    }

    #[test]
    fn older_formats_open_and_newer_ones_say_so() {
        assert_eq!(V2.open(&V1.seal(&7)), Ok(7));
        assert_eq!(V1.open::<u32>(&V2.seal(&7)), Err(Error::Newer(2)));
    }
}
