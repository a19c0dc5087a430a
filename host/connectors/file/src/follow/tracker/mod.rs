//! Polls a folder, and reads what each of its files has gained, the oldest file first.

mod rewrite;
mod rotation;

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::Sender;
use towline_connector::Record;

use super::Folder;
use super::listing::{Entry, Listing, Stamp, list, names_before_rotation};
use super::mark::{Mark, Place, Slots};
use super::reader::{FileReader, Found};
use super::subscription::Step;
use super::window::Window;
use crate::listener::is_wanted;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The pause after a poll is at least this many times what its listing took, so that a full folder takes no whole core.
const LISTING_PAUSE: u32 = 5;
/// After this many times `settle` at rest, a writer will not finish its row.
const OVERDUE: u32 = 10;

/// The subscription has ended.
pub(super) struct Closed;

#[derive(Default)]
struct Followed {
    mark: Mark,
    /// Its key, once it has been stored.
    key: Option<String>,
    /// The stamp at which it was last seen to be the same file.
    verified: Option<Stamp>,
    /// The stamp at which nothing was left to read.
    finished: Option<Stamp>,
    /// When it was last seen finished and at rest.
    quiet_at: Option<Instant>,
    /// When its name was found to be missing, or to have other content.
    lost_at: Option<Instant>,
    /// Why it cannot be read further.
    problem: Option<String>,
}

pub(super) struct Tracker {
    folder: Folder,
    slots: Slots,
    files: Vec<Followed>,
    listing: Listing,
    steps: Sender<Step>,
}

impl Tracker {
    pub fn new(folder: Folder, slots: Slots, marks: Vec<(String, Mark)>, steps: Sender<Step>) -> Self {
        let files =
            marks.into_iter().map(|(key, mark)| Followed { mark, key: Some(key), ..Followed::default() });
        Self { folder, slots, files: files.collect(), listing: Listing::new(), steps }
    }

    pub fn run(mut self) -> Result<(), Closed> {
        loop {
            let began = Instant::now();
            let follow = &self.folder.follow;
            let listed = list(&follow.folder, &self.listing, |name| is_wanted(&follow.pattern, name));
            let pause = POLL_INTERVAL.max(LISTING_PAUSE * began.elapsed()).min(25 * POLL_INTERVAL);
            let problem = match listed {
                Err(error) => Some(format!("cannot list {}: {error}", follow.folder.display())),
                // A share that is not mounted looks like an empty folder.
                Ok(listing) if listing.is_empty() => None,
                Ok(listing) => self.poll(listing)?,
            };
            self.send(Step::Polled(problem))?;
            std::thread::sleep(pause.saturating_sub(began.elapsed()));
        }
    }

    fn send(&self, step: Step) -> Result<(), Closed> {
        self.steps.blocking_send(step).map_err(|_| Closed)
    }

    fn path(&self, name: &OsStr) -> PathBuf {
        self.folder.follow.folder.join(name)
    }

    /// Gives the first problem that a file has.
    fn poll(&mut self, listing: Listing) -> Result<Option<String>, Closed> {
        self.listing = listing;
        self.find_lost();
        self.settle_lost()?;
        self.add_new();
        let present = self.files.iter().enumerate().filter(|(_, file)| file.lost_at.is_none());
        let mut present: Vec<_> =
            present.filter_map(|(index, file)| Some((index, *self.listing.get(&file.mark.name)?))).collect();
        present.sort_by_key(|(index, entry)| {
            let Mark { name, first_name, .. } = &self.files[*index].mark;
            // A rotated file goes before its successor, even if its writer has added to it since.
            (name == first_name, entry.stamp.modified, name)
        });
        let mut problem = None;
        for (index, entry) in present {
            if self.files[index].finished != Some(entry.stamp) {
                self.read(index, entry)?;
            }
            // A file with no record yet is stored too, so that its rotated copies are looked for after a restart.
            if self.files[index].key.is_none() && self.files[index].finished.is_some() {
                let key = self.key(index);
                self.send(Step::Save(self.files[index].mark.position(key)))?;
            }
            let file = &mut self.files[index];
            let is_settled = entry.changed.elapsed() >= self.folder.follow.settle;
            let is_quiet = is_settled && file.finished == Some(entry.stamp) && file.problem.is_none();
            file.quiet_at = is_quiet.then(Instant::now);
            // A file that is just begun may have only part of its title.
            if let Some(what) =
                file.problem.as_ref().filter(|_| entry.appeared.elapsed() >= self.folder.follow.settle)
            {
                problem.get_or_insert_with(|| format!("{}: {what}", file.mark.name.display()));
            }
        }
        Ok(problem)
    }

    /// Begins to follow the files that match the pattern, and those that were rotated out of it before they were seen.
    fn add_new(&mut self) {
        let follow = &self.folder.follow;
        let known: HashSet<&OsString> = self.files.iter().map(|file| &file.mark.name).collect();
        let originals: HashMap<&OsStr, &Mark> =
            self.files.iter().map(|file| (&*file.mark.first_name, &file.mark)).collect();
        let mut new = Vec::new();
        for (name, entry) in self.listing.iter().filter(|(name, _)| !known.contains(name)) {
            let modified = Some(entry.stamp.modified);
            let mark = if is_wanted(&follow.pattern, name) {
                let since = originals.get(&**name).map_or(modified, |original| original.since);
                Mark { first_name: name.clone(), since, ..Mark::default() }
            } else if let Some(original) =
                names_before_rotation(name).find_map(|before| originals.get(before))
                && modified >= original.since
            {
                original.successor()
            } else {
                continue;
            };
            new.push(Followed { mark: Mark { name: name.clone(), ..mark }, ..Followed::default() });
        }
        self.files.append(&mut new);
    }

    /// Whether a file that has given no record yet may be a copy or the new name of another, which must take its mark.
    fn may_be_another(&self, name: &OsStr, entry: Entry) -> bool {
        let follow = &self.folder.follow;
        let is_suspect = entry.appeared.elapsed() < follow.settle || !is_wanted(&follow.pattern, name);
        let Ok(window) = Window::read(&self.path(name), 0, 0) else { return false };
        let mut others =
            self.files.iter().filter(|other| !other.mark.is_gone && (is_suspect || other.lost_at.is_some()));
        window.inode != entry.stamp.inode
            || others.any(|other| window.starts_like(other.mark.place) == Some(true))
    }

    /// Reads a file up to the length that it was listed with.
    fn read(&mut self, index: usize, entry: Entry) -> Result<(), Closed> {
        let Mark { name, first_name, place, .. } = self.files[index].mark.clone();
        if place.first.is_none() && self.may_be_another(&name, entry) {
            return Ok(());
        }
        let folder = self.folder.clone();
        let rest = entry.changed.elapsed();
        let is_overdue = rest >= OVERDUE * folder.follow.settle;
        let reader =
            FileReader::new(&folder, self.path(&name), Path::new(&first_name), entry.stamp, is_overdue);
        self.files[index].mark.inode = entry.stamp.inode;
        self.files[index].mark.modified = Some(entry.stamp.modified);
        self.files[index].problem = None;
        loop {
            let file = &mut self.files[index];
            match reader.read(&mut file.mark) {
                Ok(Found::Rows(rows)) => {
                    let is_past = file.mark.place.offset > entry.stamp.length;
                    self.store(index, rows, None)?;
                    if !is_past {
                        continue;
                    }
                }
                Ok(Found::End) => file.finished = Some(entry.stamp),
                Ok(Found::Unended(record, place)) => self.take_unended(index, (record, place), rest)?,
                Ok(Found::Changed) => file.verified = None,
                Ok(Found::Stuck(reason)) => (file.finished, file.problem) = (Some(entry.stamp), Some(reason)),
                Err(error) => file.problem = Some(error.to_string()),
            }
            return Ok(());
        }
    }

    /// Deals with a last row that has no line end, in a file that has been at rest for so long.
    fn take_unended(&mut self, index: usize, row: (Record, Place), rest: Duration) -> Result<(), Closed> {
        let follow = &self.folder.follow;
        let file = &mut self.files[index];
        let is_rotated = file.mark.name != file.mark.first_name;
        if rest >= follow.settle && (follow.take_unended || is_rotated) {
            file.mark.place = row.1;
            let fault =
                (!follow.take_unended).then_some("the row has no line end, and its file has been rotated");
            return self.store(index, vec![row], fault);
        } else if rest >= OVERDUE * follow.settle {
            file.problem = Some("its last row has no line end, and waits for one; see `take_unended`".into());
        }
        Ok(())
    }

    fn store(
        &mut self,
        index: usize,
        rows: Vec<(Record, Place)>,
        fault: Option<&'static str>,
    ) -> Result<(), Closed> {
        if rows.is_empty() {
            return Ok(());
        }
        let key = self.key(index);
        self.send(Step::Rows { key, mark: Box::new(self.files[index].mark.clone()), rows, fault })
    }

    fn key(&mut self, index: usize) -> String {
        self.files[index].key.get_or_insert_with(|| self.slots.take()).clone()
    }
}
