//! Packs bytes that change little from one to the next.
//!
//! A change of -7 to 7 from the byte before (0 at first) is one nibble, the change plus 7. Any other
//! byte is the nibble 15 and then its own two. High nibbles come first.

const MAX_STEP: u8 = 7;
const ESCAPE: u8 = 15;

pub fn pack(values: &[u8]) -> Vec<u8> {
    let mut nibbles = Vec::new();
    let mut last = 0u8;
    for &value in values {
        match value.wrapping_sub(last).wrapping_add(MAX_STEP) {
            step @ ..ESCAPE => nibbles.push(step),
            _ => nibbles.extend([ESCAPE, value >> 4, value & 15]),
        }
        last = value;
    }
    nibbles.chunks(2).map(|pair| pair[0] << 4 | pair.get(1).unwrap_or(&0)).collect()
}

/// Takes `count` values off the front of `bytes`.
pub fn unpack(bytes: &mut &[u8], count: usize) -> Option<Vec<u8>> {
    let mut low = None;
    let mut nibble = || {
        low.take().or_else(|| {
            let byte = bytes.split_off_first()?;
            low = Some(byte & 15);
            Some(byte >> 4)
        })
    };
    let mut last = 0u8;
    let next = |_| {
        last = match nibble()? {
            ESCAPE => nibble()? << 4 | nibble()?,
            step => last.wrapping_add(step).wrapping_sub(MAX_STEP),
        };
        Some(last)
    };
    (0..count).map(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_as_described() {
        assert_eq!(pack(&[0, 7, 0, 8, 9]), [0x7e, 0x0f, 0x08, 0x80]);
    }

    #[test]
    fn every_change_comes_back_and_leaves_what_follows() {
        for pair in (0..=u16::MAX).map(u16::to_be_bytes) {
            let bytes = [pack(&pair), vec![42]].concat();
            let mut rest = &bytes[..];
            assert_eq!(unpack(&mut rest, 2), Some(pair.to_vec()));
            assert_eq!(rest, [42]);
        }
    }
}
