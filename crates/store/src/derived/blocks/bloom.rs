//! Bloom filters, and the keys that they hold. The filters are stored, so a change to any hash
//! needs a migration that deletes them.

use std::collections::HashSet;

/// How many bits each key sets.
const PROBES: u64 = 4;

/// The kind of thing that a key stands for.
#[derive(Clone, Copy)]
pub enum Tag {
    Uid = 1,
    User = 2,
    Account = 3,
    Partition = 4,
    Cluster = 5,
    State = 6,
    Node = 7,
    Device = 8,
    JobName = 9,
    Program = 10,
}

/// The position of each filter among a block's.
#[derive(Clone, Copy)]
enum Group {
    Owners,
    Places,
    Letters,
}

/// For each group, the bits for each key and the most bytes. A search for an owner has only one key
/// to go by, and one for a name has several. Very many nodes or names fill only their own filter.
const SIZES: [(usize, usize); 3] = [(12, 1024), (7, 1280), (5, 768)];

#[derive(Clone, Copy)]
pub struct Key {
    group: Group,
    hash: u64,
}

impl Key {
    pub fn new(tag: Tag, value: u64) -> Self {
        let group = match tag {
            Tag::Node | Tag::Device => Group::Places,
            Tag::JobName | Tag::Program => Group::Letters,
            _ => Group::Owners,
        };
        Self { group, hash: mix(mix(value) ^ tag as u64) }
    }

    /// The keys of every name that matches `pattern`, in which `*` and `?` stand for any letters.
    /// A name is its own pattern.
    pub fn of_letters(tag: Tag, pattern: &str) -> Vec<Self> {
        const EDGE: char = char::MAX;
        let letters = Vec::from_iter(format!("{EDGE}{}{EDGE}", pattern.to_lowercase()).chars());
        let plain =
            letters.windows(3).filter(|three| !three.iter().any(|it| ['*', '?'].contains(it)));
        let packed = |three: &[char]| three.iter().fold(0, |bits, &it| bits << 21 | u64::from(it));
        plain.map(|three| Self::new(tag, packed(three))).collect()
    }

    /// False if the key was certainly not among those that made `filters`.
    pub fn may_be_in(self, filters: [&[u8]; 3]) -> bool {
        let filter = filters[self.group as usize];
        !filter.is_empty() && bits(self.hash, filter.len()).all(|(at, bit)| filter[at] & bit != 0)
    }
}

/// The last step of SplitMix64.
fn mix(mut value: u64) -> u64 {
    value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

/// The bytes and the bits in them that a key sets, in a filter of this length.
fn bits(hash: u64, bytes: usize) -> impl Iterator<Item = (usize, u8)> {
    let bit = move |probe| ((hash >> (16 * probe) & 0xffff) as usize * bytes * 8) >> 16;
    (0..PROBES).map(bit).map(|bit| (bit / 8, 1 << (bit % 8)))
}

/// The distinct keys of a block.
#[derive(Default)]
pub struct Keys([HashSet<u64, foldhash::fast::RandomState>; 3]);

impl Keys {
    pub fn add(&mut self, key: Key) {
        self.0[key.group as usize].insert(key.hash);
    }

    pub fn filters(&self) -> [Vec<u8>; 3] {
        std::array::from_fn(|group| {
            let (hashes, (bits_per_key, max_bytes)) = (&self.0[group], SIZES[group]);
            let bytes = (hashes.len() * bits_per_key).div_ceil(8).min(max_bytes);
            let mut filter = vec![0; bytes];
            for (at, bit) in hashes.iter().flat_map(|&hash| bits(hash, bytes)) {
                filter[at] |= bit;
            }
            filter
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_has_all_its_keys_and_few_others() {
        let mut keys = Keys::default();
        (0..300).for_each(|uid| keys.add(Key::new(Tag::Uid, uid)));
        let filters = keys.filters();
        let has =
            |&uid: &u64| Key::new(Tag::Uid, uid).may_be_in(filters.each_ref().map(|it| &it[..]));
        assert_eq!((0..300).filter(has).count(), 300);
        assert!((300..10_300).filter(has).count() < 100);
    }

    #[test]
    fn the_stored_form_stays_as_it_is() {
        let mut keys = Keys::default();
        keys.add(Key::new(Tag::User, 7));
        keys.add(Key::new(Tag::Node, 7));
        Key::of_letters(Tag::JobName, "Äb").into_iter().for_each(|key| keys.add(key));
        assert_eq!(format!("{:?}", keys.filters()), "[[130, 5], [154], [98, 76]]");
    }
}
