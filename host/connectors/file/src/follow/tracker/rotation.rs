//! Decides what has become of a file whose name is missing or has other content.

use std::collections::HashSet;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use super::{Closed, Followed, OVERDUE, Tracker};
use crate::follow::listing::Entry;
use crate::follow::mark::Mark;
use crate::follow::subscription::Step;
use crate::follow::window::Window;
use crate::listener::is_wanted;

/// How many marks are kept of files that have left the folder.
const MAX_GONE: usize = 1000;
/// A file that was quiet this shortly before it was replaced had nothing more written to it, as far as can be told.
const JUST_BEFORE: Duration = Duration::from_secs(1);

impl Tracker {
    /// Checks each file that has changed against its mark.
    pub(super) fn find_lost(&mut self) {
        let folder = &self.folder.follow.folder;
        for file in &mut self.files {
            let stamp = self.listing.get(&file.mark.name).map(|entry| entry.stamp);
            let place = file.mark.place;
            let is_same = match stamp {
                None => file.mark.is_gone,
                Some(_) if stamp == file.verified => continue,
                Some(_) => match Window::read(&folder.join(&file.mark.name), place.offset, 0) {
                    Ok(window) => window.matches(place),
                    // Reading it reports the error.
                    Err(_) => continue,
                },
            };
            if is_same {
                file.mark.is_gone &= stamp.is_none();
                (file.verified, file.lost_at) = (stamp, None);
            } else {
                file.lost_at.get_or_insert_with(Instant::now);
            }
        }
    }

    /// Moves or ends the marks of the lost files that will not come back.
    pub(super) fn settle_lost(&mut self) -> Result<(), Closed> {
        while let Some(index) = self.files.iter().position(|file| self.is_lost_for_good(file)) {
            self.settle(index)?;
        }
        while self.files.iter().filter(|file| file.mark.is_gone).count() > MAX_GONE {
            let oldest = self.files.iter().position(|file| file.mark.is_gone).unwrap_or(0);
            self.forget(oldest)?;
        }
        Ok(())
    }

    /// A file that is being written anew gets time to show that it has the same rows as before.
    fn is_lost_for_good(&self, file: &Followed) -> bool {
        let Some(lost_for) = file.lost_at.map(|at| at.elapsed()) else { return false };
        let (settle, place) = (self.folder.follow.settle, file.mark.place);
        let Some(entry) = self.listing.get(&file.mark.name) else {
            return place.first.is_none() || lost_for >= settle;
        };
        let differs = || {
            Window::read(&self.path(&file.mark.name), 0, 0)
                .is_ok_and(|window| window.starts_like(place) == Some(false))
        };
        let is_written = entry.changed.elapsed() >= settle || entry.stamp.length >= place.offset;
        place.first.is_none()
            || (lost_for >= settle && is_written)
            || lost_for >= OVERDUE * settle
            || differs()
    }

    /// Settles one lost file, which is then no longer lost.
    fn settle(&mut self, index: usize) -> Result<(), Closed> {
        let Followed { mark, verified, finished, quiet_at, lost_at, .. } = &self.files[index];
        let mark = mark.clone();
        let replacement = self.listing.get(&mark.name).copied();
        let was_quiet = quiet_at.zip(*lost_at).is_some_and(|(quiet, lost)| lost - quiet < JUST_BEFORE);
        let had_more = verified.is_some() && verified != finished;
        let name = mark.name.display();
        if mark.place.first.is_none() {
            if replacement.is_none() && self.files[index].key.is_none() {
                return self.forget(index);
            }
            let is_gone = replacement.is_none();
            self.files[index] = Followed { key: self.files[index].key.take(), ..Followed::default() };
            self.files[index].mark = Mark { is_gone, ..mark.successor() };
            return Ok(());
        }
        let (next, gap) = match (self.find_sibling(&mark), replacement) {
            (Some(sibling), _) => {
                let is_copy = replacement.is_some_and(|Entry { stamp, .. }| stamp.inode == mark.inode);
                let gap = format!(
                    "{name} was copied and emptied, so a row that was written between the two would be lost"
                );
                (
                    Mark { name: sibling, is_gone: false, ..mark.clone() },
                    Some(gap).filter(|_| is_copy && !was_quiet),
                )
            }
            (None, Some(_)) => {
                let gap = format!(
                    "{name} has other content, and is read from its start; rows that it had after offset {} may be lost",
                    mark.place.offset
                );
                (mark.successor(), Some(gap).filter(|_| !was_quiet && !mark.is_gone))
            }
            (None, None) => {
                let gap = format!(
                    "{name} has gone, with rows after offset {} that were not taken",
                    mark.place.offset
                );
                (Mark { is_gone: true, ..mark.clone() }, Some(gap).filter(|_| had_more))
            }
        };
        let key = self.key(index);
        let position = next.position(key.clone());
        let moved_to = Some(next.name.clone()).filter(|name| *name != mark.name);
        self.files[index] = Followed { mark: next, key: Some(key), ..Followed::default() };
        self.send(match gap {
            Some(detail) => Step::Gap { detail, position },
            None => Step::Save(position),
        })?;
        moved_to.map_or(Ok(()), |sibling| self.hand_over(&mark, &sibling))
    }

    /// After a mark has moved to a sibling, drops any mark that the sibling had, and starts one for the old name.
    fn hand_over(&mut self, old: &Mark, sibling: &OsString) -> Result<(), Closed> {
        let is_unread = |file: &Followed| file.mark.name == *sibling && file.mark.place.first.is_none();
        while let Some(index) = self.files.iter().position(is_unread) {
            self.forget(index)?;
        }
        let is_taken = self.files.iter().any(|file| file.mark.name == old.name);
        if is_taken
            || !self.listing.contains_key(&old.name)
            || !is_wanted(&self.folder.follow.pattern, &old.name)
        {
            return Ok(());
        }
        self.files.push(Followed { mark: old.successor(), ..Followed::default() });
        let key = self.key(self.files.len() - 1);
        self.send(Step::Save(old.successor().position(key)))
    }

    /// The file that has all that the mark has passed, under another name.
    fn find_sibling(&self, mark: &Mark) -> Option<OsString> {
        let in_use =
            self.files.iter().filter(|file| file.lost_at.is_none() && file.mark.place.first.is_some());
        let in_use: HashSet<_> = in_use.map(|file| &file.mark.name).collect();
        let is_sibling = |(name, entry): &(&OsString, &Entry)| {
            **name != mark.name
                && !in_use.contains(name)
                && entry.stamp.length >= mark.place.offset
                && Window::read(&self.path(name), mark.place.offset, 0)
                    .is_ok_and(|window| window.matches(mark.place))
        };
        let siblings = self.listing.iter().filter(is_sibling);
        let best = siblings.max_by_key(|(_, entry)| (entry.stamp.inode == mark.inode, entry.stamp.length));
        best.map(|(name, _)| name.clone())
    }

    fn forget(&mut self, index: usize) -> Result<(), Closed> {
        let Some(key) = self.files.remove(index).key else { return Ok(()) };
        let position = self.slots.release(key);
        self.send(Step::Save(position))
    }
}
