//! A map that keeps its newest entries in memory, and the rest in a file without a name.
//!
//! It is a cache: if that file cannot be had, it forgets everything for good.

mod recent;

use std::{
    env,
    error::Error,
    fs::File,
    path::{Path, PathBuf},
};

use parking_lot::RwLock;
use redb::{
    Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition,
    backends::FileBackend,
};
use serde::{Serialize, de::DeserializeOwned};

use self::recent::Recent;
use crate::text::quoted;

const MAX_RECENT_BYTES: usize = if cfg!(test) { 2 << 10 } else { 16 << 20 };
const CACHE_BYTES: usize = 4 << 20;
const MAX_FILE_BYTES: u64 = 16 << 30;
const TABLE: TableDefinition<'_, &[u8], &[u8]> = TableDefinition::new("entries");

pub(crate) struct ScratchMap {
    /// None if no file may be made.
    directory: Option<PathBuf>,
    /// None once it has forgotten.
    state: RwLock<Option<State>>,
}

#[derive(Default)]
struct State {
    recent: Recent,
    spilled: Option<Spilled>,
}

struct Spilled {
    table: ReadOnlyTable<&'static [u8], &'static [u8]>,
    database: Database,
    file: File,
}

/// Where scratch files go unless the user has named a directory. `/tmp` is often in memory.
pub(crate) fn default_scratch_directory() -> PathBuf {
    env::var_os("TMPDIR").filter(|path| !path.is_empty()).map_or("/var/tmp".into(), PathBuf::from)
}

impl ScratchMap {
    pub(crate) fn new(directory: Option<PathBuf>) -> Self {
        Self { directory, state: RwLock::new(Some(State::default())) }
    }

    pub(crate) fn has_forgotten(&self) -> bool {
        self.state.read().is_none()
    }

    pub(crate) fn forget(&self) {
        *self.state.write() = None;
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Option<T> {
        let found = self.state.read().as_ref()?.get(key);
        // An entry that cannot be read must not pass for one that was never made.
        found.inspect_err(|cause| self.forget_because(&**cause)).ok()?
    }

    pub(crate) fn put(&self, key: &[u8], value: &impl Serialize) {
        let mut guard = self.state.write();
        let Some(mut state) = guard.take() else {
            return;
        };
        match state.put(key, value, self.directory.as_deref()) {
            Ok(()) => *guard = Some(state),
            Err(cause) => warn(&*cause),
        }
    }

    fn forget_because(&self, cause: &dyn Error) {
        warn(cause);
        self.forget();
    }
}

fn warn(cause: &dyn Error) {
    tracing::warn!(
        "cannot remember what earlier rounds wrote: {cause}; the next one compares in full"
    );
}

impl State {
    fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>, Box<dyn Error>> {
        let decoded = match (self.recent.get(key), &self.spilled) {
            (Some(value), _) => Some(postcard::from_bytes(value)),
            (None, Some(spilled)) => {
                spilled.table.get(key)?.map(|value| postcard::from_bytes(value.value()))
            }
            (None, None) => None,
        };
        Ok(decoded.transpose()?)
    }

    fn put(
        &mut self,
        key: &[u8],
        value: &impl Serialize,
        directory: Option<&Path>,
    ) -> Result<(), Box<dyn Error>> {
        self.recent.put(key, &postcard::to_stdvec(value)?).ok_or("an entry is too large")?;
        if self.recent.bytes() > MAX_RECENT_BYTES {
            self.recent.compact();
        }
        if self.recent.bytes() <= MAX_RECENT_BYTES {
            return Ok(());
        }
        let directory = directory.ok_or("that takes scratch space, and --no-scratch is set")?;
        self.spill(directory).map_err(|cause| {
            let name = quoted(directory);
            format!("{cause}, in {name}; set TMPDIR or --scratch to a directory with room").into()
        })
    }

    fn spill(&mut self, directory: &Path) -> Result<(), Box<dyn Error>> {
        let (database, file) = match self.spilled.take() {
            Some(Spilled { database, file, .. }) => (database, file),
            None => {
                let file = tempfile::tempfile_in(directory)?;
                let backend = FileBackend::new(file.try_clone()?);
                (
                    Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(backend)?,
                    file,
                )
            }
        };
        let transaction = database.begin_write()?;
        let mut table = transaction.open_table(TABLE)?;
        for (key, value) in self.recent.sorted() {
            table.insert(key, value)?;
        }
        self.recent.clear();
        drop(table);
        transaction.commit()?;
        if file.metadata()?.len() > MAX_FILE_BYTES {
            return Err(format!("it takes over {MAX_FILE_BYTES} bytes").into());
        }
        let table = database.begin_read()?.open_table(TABLE)?;
        self.spilled = Some(Spilled { table, database, file });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn the_last_value_of_each_key_is_found_wherever_it_lies() {
        let directory = tempfile::tempdir().unwrap();
        let map = ScratchMap::new(Some(directory.path().into()));
        let mut model = HashMap::new();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let key = [random.u8(..100)];
            let value = random.u64(..) >> random.u8(..64);
            assert_eq!(map.get(&key), model.insert(key, value));
            map.put(&key, &value);
        }
        assert!(map.state.read().as_ref().unwrap().spilled.is_some());
        assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn values_that_keep_changing_their_length_need_no_scratch_space() {
        let map = ScratchMap::new(None);
        for round in 0..2000_usize {
            (0..5_u8).for_each(|key| map.put(&[key], &vec![key; round % 9]));
            assert!((0..5_u8).all(|key| map.get(&[key]) == Some(vec![key; round % 9])));
        }
    }

    #[test]
    fn without_scratch_space_it_never_gives_an_old_value() {
        for directory in [None, Some("/nonexistent".into())] {
            let map = ScratchMap::new(directory);
            (0..100_u8).for_each(|key| map.put(&[key], &key));
            map.put(&[0], &7_u8);
            assert!(map.has_forgotten() && map.get::<u8>(&[0]).is_none());
        }
    }
}
