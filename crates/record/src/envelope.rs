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
    #[error("it has {0}, from a newer release")]
    Newer(String),
    #[error("its checksum is wrong, so it is torn or damaged")]
    Damaged,
    #[error("its content cannot be read: {0}")]
    Content(String),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Content(error.to_string())
    }
}

/// Reads JSON, and fails if `T` lacks one of its fields, at any depth.
pub fn read_whole<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    let mut unknown = None;
    let mut input = serde_json::Deserializer::from_slice(json);
    let value = serde_ignored::deserialize(&mut input, |path| {
        if let serde_ignored::Path::Map { key, .. } = path {
            unknown = Some(key);
        }
    })?;
    input.end()?;
    unknown.map_or(Ok(value), |key| Err(Error::Newer(format!("the field `{key}`"))))
}

impl Format {
    pub fn seal(self, value: &impl Serialize) -> Vec<u8> {
        let json = serde_json::to_vec(value).expect("stored types have string keys only");
        let header = format!("{} {} {:08x}\n", self.name, self.version, crc32fast::hash(&json));
        [header.as_bytes(), &json, b"\n"].concat()
    }

    /// Reads a value, and skips the fields that `T` lacks.
    pub fn open<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, Error> {
        Ok(serde_json::from_slice(self.content(bytes)?)?)
    }

    /// The JSON inside the frame.
    pub(crate) fn content(self, bytes: &[u8]) -> Result<&[u8], Error> {
        let (version, checksum, json) = self.split(bytes).ok_or(Error::NoHeader(self.name))?;
        if version > self.version {
            return Err(Error::Newer(format!("format {version}")));
        }
        if crc32fast::hash(json) != checksum {
            return Err(Error::Damaged);
        }
        Ok(json)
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
        assert_eq!(V1.open::<u32>(&V2.seal(&7)), Err(Error::Newer("format 2".into())));
    }
}
