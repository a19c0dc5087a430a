//! A disk that keeps only what was synced, and a clock that moves only when told to.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::{Clock, Disk, DiskFile};

/// Far smaller than a real sector, so that even short writes tear.
const SECTOR: usize = 32;

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Write(at, new) => {
                bytes.resize(bytes.len().max(at + new.len()), 0);
                bytes[*at..at + new.len()].copy_from_slice(new);
            }
            Self::Resize(size) => bytes.resize(*size, 0),
        }
    }
}

#[derive(Clone, Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

#[derive(Clone)]
struct Rename {
    inode: u64,
    from: Option<String>,
    to: Option<String>,
}

impl Rename {
    fn apply(&self, names: &mut BTreeMap<String, u64>) {
        if self.from.as_ref().is_none_or(|from| names.get(from) == Some(&self.inode)) {
            self.from.as_ref().map(|from| names.remove(from));
            self.to.clone().map(|to| names.insert(to, self.inode));
        }
    }
}

#[derive(Clone, Default)]
pub struct State {
    inodes: BTreeMap<u64, Inode>,
    next_inode: u64,
    names: BTreeMap<String, u64>,
    durable_names: BTreeMap<String, u64>,
    unsynced_names: Vec<Rename>,
    /// How many calls have changed or synced something.
    pub steps: u64,
    pub syncs: u64,
    pub bytes_read: u64,
    /// The steps that fail.
    pub failing: std::ops::Range<u64>,
    pub capacity: Option<usize>,
}

impl State {
    fn step(&mut self) -> io::Result<()> {
        self.steps += 1;
        if self.failing.contains(&(self.steps - 1)) {
            Err(io::Error::other("injected failure"))
        } else {
            Ok(())
        }
    }

    fn inode(&self, name: &str) -> io::Result<u64> {
        self.names.get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn rename(&mut self, inode: u64, from: Option<&str>, to: Option<&str>) -> io::Result<()> {
        self.step()?;
        let rename = Rename { inode, from: from.map(Into::into), to: to.map(Into::into) };
        rename.apply(&mut self.names);
        self.unsynced_names.push(rename);
        Ok(())
    }

    fn change(&mut self, inode: u64, size_after: usize, changes: Vec<Change>) -> io::Result<()> {
        self.step()?;
        let growth = size_after.saturating_sub(self.inodes[&inode].cached.len());
        if growth > 0 && self.capacity.is_some_and(|capacity| self.used() + growth > capacity) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let inode = self.inodes.get_mut(&inode).unwrap();
        for change in changes.iter() {
            change.apply(&mut inode.cached);
        }
        inode.unsynced.extend(changes);
        Ok(())
    }

    pub fn used(&self) -> usize {
        self.names.values().map(|inode| self.inodes[inode].cached.len()).sum()
    }
}

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

impl SimulatedDisk {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.state().clone())))
    }

    /// Keeps each unsynced sector and each unsynced change of name with the given chance.
    pub fn cut_power(&self, rng: &mut fastrand::Rng, chance: f64) {
        let state = &mut *self.state();
        for inode in state.inodes.values_mut() {
            for change in inode.unsynced.drain(..).filter(|_| rng.f64() < chance) {
                change.apply(&mut inode.durable);
            }
            inode.cached = inode.durable.clone();
        }
        for rename in state.unsynced_names.drain(..).filter(|_| rng.f64() < chance) {
            rename.apply(&mut state.durable_names);
        }
        state.names = state.durable_names.clone();
    }

    pub fn names(&self, part: &str) -> Vec<String> {
        self.state().names.keys().filter(|name| name.contains(part)).cloned().collect()
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        let state = self.state();
        state.inodes[&state.names[name]].cached.clone()
    }

    /// Changes a file behind the store's back.
    pub fn replace(&self, name: &str, bytes: &[u8]) {
        let file = self.create(name).unwrap();
        file.truncate(0).and(file.write_at(bytes, 0)).and(file.sync()).and(self.sync_names()).unwrap();
    }
}

impl Disk for SimulatedDisk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let state = self.state();
        Ok(state
            .names
            .iter()
            .map(|(name, inode)| (name.clone(), state.inodes[inode].cached.len() as u64))
            .collect())
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        let state = self.state();
        Ok(state.inodes[&state.inode(name)?].cached.len() as u64)
    }

    fn is_still_locked(&self) -> bool {
        true
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(SimulatedFile(self.clone(), self.state().inode(name)?)))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.state();
        if state.inode(name).is_err() {
            state.next_inode += 1;
            let inode = state.next_inode;
            state.inodes.insert(inode, Inode::default());
            state.rename(inode, None, Some(name))?;
        }
        drop(state);
        self.open(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        let inode = state.inode(from)?;
        state.rename(inode, Some(from), Some(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.state();
        let inode = state.inode(name)?;
        state.rename(inode, Some(name), None)
    }

    fn sync_names(&self) -> io::Result<()> {
        let state = &mut *self.state();
        state.step()?;
        state.unsynced_names.clear();
        state.durable_names = state.names.clone();
        state.inodes.retain(|inode, _| state.names.values().any(|named| named == inode));
        Ok(())
    }
}

struct SimulatedFile(SimulatedDisk, u64);

impl DiskFile for SimulatedFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut state = self.0.state();
        let rest = state
            .inodes
            .get(&self.1)
            .and_then(|inode| inode.cached.get(offset as usize..))
            .unwrap_or_default();
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        state.bytes_read += count as u64;
        Ok(count)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let offset = offset as usize;
        let (first, rest) = bytes.split_at(bytes.len().min(SECTOR - offset % SECTOR));
        let mut at = offset;
        let sectors = [first].into_iter().chain(rest.chunks(SECTOR)).map(|sector| {
            at += sector.len();
            Change::Write(at - sector.len(), sector.to_vec())
        });
        self.0.state().change(self.1, offset + bytes.len(), sectors.collect())
    }

    fn reserve(&self, size: u64) -> io::Result<()> {
        let present = self.0.state().inodes[&self.1].cached.len() as u64;
        if present < size { self.truncate(size) } else { Ok(()) }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.state().change(self.1, size as usize, vec![Change::Resize(size as usize)])
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.0.state();
        let result = state.step();
        let lasting_failure = state.failing.end == u64::MAX;
        state.syncs += 1;
        let inode = state.inodes.get_mut(&self.1).unwrap();
        if result.is_ok() {
            for change in inode.unsynced.drain(..) {
                change.apply(&mut inode.durable);
            }
        } else if !lasting_failure {
            // As on Linux: the pages stay readable, count as clean, and never reach the disk.
            inode.unsynced.retain(|change| matches!(change, Change::Resize(_)));
        }
        result
    }
}

/// The uptime, and the number of reboots.
#[derive(Default)]
pub struct SimulatedClock(Mutex<(Duration, u32)>);

impl SimulatedClock {
    pub fn advance(&self, by: Duration) {
        self.0.lock().0 += by;
    }

    pub fn reboot(&self) {
        let mut state = self.0.lock();
        *state = (Duration::ZERO, state.1 + 1);
    }
}

impl Clock for SimulatedClock {
    fn uptime(&self) -> Duration {
        self.0.lock().0
    }

    fn boot_id(&self) -> Option<String> {
        Some(self.0.lock().1.to_string())
    }
}
