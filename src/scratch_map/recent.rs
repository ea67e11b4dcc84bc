//! The entries that are in memory, in one buffer.
//!
//! With an allocation for each, glibc would keep the freed ones apart for every thread that ever
//! made some, and a million files would take several times the limit.

use std::hash::{BuildHasher, RandomState};

use hashbrown::{HashTable, hash_table::Entry};

#[derive(Default)]
pub(super) struct Recent {
    /// Each key, followed by its value.
    buffer: Vec<u8>,
    places: HashTable<Place>,
    /// Those of entries that were replaced.
    unused_bytes: usize,
    hasher: RandomState,
}

#[derive(Clone, Copy)]
struct Place {
    start: u32,
    middle: u32,
    end: u32,
}

impl Place {
    fn key(self, buffer: &[u8]) -> &[u8] {
        &buffer[self.start as usize..self.middle as usize]
    }

    fn value(self, buffer: &[u8]) -> &[u8] {
        &buffer[self.middle as usize..self.end as usize]
    }
}

impl Recent {
    pub(super) fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let has_key = |place: &Place| place.key(&self.buffer) == key;
        Some(self.places.find(self.hasher.hash_one(key), has_key)?.value(&self.buffer))
    }

    /// None if the buffer would outgrow 4 GiB.
    pub(super) fn put(&mut self, key: &[u8], value: &[u8]) -> Option<()> {
        let Self { buffer, places, hasher, unused_bytes } = self;
        let entry = places.entry(
            hasher.hash_one(key),
            |place| place.key(buffer) == key,
            |place| hasher.hash_one(place.key(buffer)),
        );
        if let Entry::Occupied(entry) = &entry {
            let old = *entry.get();
            if old.value(buffer).len() == value.len() {
                buffer[old.middle as usize..old.end as usize].copy_from_slice(value);
                return Some(());
            }
            *unused_bytes += (old.end - old.start) as usize;
        }
        let start = u32::try_from(buffer.len()).ok()?;
        buffer.extend(key);
        let middle = u32::try_from(buffer.len()).ok()?;
        buffer.extend(value);
        entry.insert(Place { start, middle, end: u32::try_from(buffer.len()).ok()? });
        Some(())
    }

    /// The memory that it needs. The hash table is at least 7/16 full.
    pub(super) fn bytes(&self) -> usize {
        self.buffer.len() + self.places.len() * 2 * size_of::<Place>()
    }

    /// Closes the gaps that replaced entries left, if they make up a quarter of the buffer.
    pub(super) fn compact(&mut self) {
        if self.unused_bytes < self.buffer.len() / 4 {
            return;
        }
        let mut places: Vec<&mut Place> = self.places.iter_mut().collect();
        places.sort_unstable_by_key(|place| place.start);
        let mut start = 0;
        for place in places {
            self.buffer.copy_within(place.start as usize..place.end as usize, start as usize);
            let gap = place.start - start;
            *place = Place { start, middle: place.middle - gap, end: place.end - gap };
            start = place.end;
        }
        self.buffer.truncate(start as usize);
        self.unused_bytes = 0;
    }

    /// Keys and values, in the order of the keys.
    pub(super) fn sorted(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut places: Vec<Place> = self.places.iter().copied().collect();
        places.sort_unstable_by_key(|place| place.key(&self.buffer));
        places.into_iter().map(|place| (place.key(&self.buffer), place.value(&self.buffer)))
    }

    /// Keeps the memory for the next entries.
    pub(super) fn clear(&mut self) {
        self.buffer.clear();
        self.places.clear();
        self.unused_bytes = 0;
    }
}
