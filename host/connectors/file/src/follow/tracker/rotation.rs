//! Decides what has become of a file whose name is missing or has other content.

use std::collections::HashSet;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use super::rewrite::Likeness;
use super::{Closed, Followed, OVERDUE, Tracker};
use crate::follow::listing::{Entry, has_same_files, list};
use crate::follow::mark::Mark;
use crate::follow::subscription::Step;
use crate::follow::window::Window;
use crate::listener::is_wanted;

/// How many marks are kept of files that have left the folder.
const MAX_GONE: usize = 1000;
/// A file that was quiet this shortly before it was replaced had nothing more written to it, as far as can be told.
const JUST_BEFORE: Duration = Duration::from_secs(1);
/// A file that last changed this long before the latest one did is taken to be finished.
const ACTIVE_TIME: Duration = Duration::from_secs(3600);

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
            let (next, gap) = self.judge(&self.files[index]);
            // The search for a file can miss it while a writer is renaming one after another.
            let has_found = next.as_ref().is_some_and(|next| next.place.first.is_some() && !next.is_gone);
            let listed = || list(&self.folder.follow.folder, &self.listing, |_| false);
            if !has_found && !listed().is_ok_and(|now| has_same_files(&now, &self.listing)) {
                return Ok(());
            }
            self.settle(index, next, gap)?;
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
        let is_written = entry.changed.elapsed() >= settle || entry.stamp.length >= place.offset;
        place.first.is_none()
            || (lost_for >= settle && is_written)
            || lost_for >= OVERDUE * settle
            || self.starts_otherwise(&file.mark, *entry)
    }

    /// Gives the mark that takes a lost file's place, if it needs one, and any gap.
    fn judge(&self, file: &Followed) -> (Option<Mark>, Option<String>) {
        let Followed { mark, verified, finished, quiet_at, lost_at, .. } = file;
        let (name, offset) = (mark.name.display(), mark.place.offset);
        let replacement = self.listing.get(&mark.name).copied();
        let is_name_taken =
            self.files.iter().any(|other| other.lost_at.is_none() && other.mark.name == mark.name);
        let successor = (!is_name_taken).then(|| Mark { is_gone: replacement.is_none(), ..mark.successor() });
        if mark.place.first.is_none() {
            return (successor, None);
        }
        let was_quiet = quiet_at.zip(*lost_at).is_some_and(|(quiet, lost)| lost - quiet < JUST_BEFORE);
        let had_more = verified.is_some() && verified != finished;
        let is_rotated = mark.name != mark.first_name;
        let sibling = self.find_sibling(mark);
        let rewritten = replacement
            .filter(|entry| !is_name_taken && (sibling.is_none() || !self.starts_otherwise(mark, *entry)))
            .map(|entry| self.likeness(mark, entry));
        match (rewritten, sibling, replacement) {
            (Some(Likeness::Same(found)), ..) => (Some(found), None),
            (Some(Likeness::Edited(found)), ..) => (
                Some(found),
                Some(format!("rows of {name} have changed since they were taken, and are not taken again")),
            ),
            (_, Some(sibling), _) => {
                let is_copy = replacement.is_some_and(|Entry { stamp, .. }| stamp.inode == mark.inode);
                let gap = format!(
                    "{name} was copied and emptied, so a row that was written between the two would be lost"
                );
                (
                    Some(Mark { name: sibling, is_gone: false, ..mark.clone() }),
                    (is_copy && !was_quiet).then_some(gap),
                )
            }
            (Some(Likeness::Overlaps), ..) => (
                successor,
                Some(format!(
                    "{name} has lost or changed rows, and is read from its start, so some come twice"
                )),
            ),
            (_, None, Some(_)) => {
                let may_have_had_more = if is_rotated { had_more } else { !was_quiet && !mark.is_gone };
                let gap = format!(
                    "{name} has other content, so any rows that it had after offset {offset} are lost"
                );
                (successor, may_have_had_more.then_some(gap))
            }
            (_, None, None) => {
                let went_unseen = verified.is_none() && !is_rotated && self.was_active(mark);
                let gap = format!(
                    "{name} has left the folder, so any rows that it had after offset {offset} are not taken"
                );
                (Some(Mark { is_gone: true, ..mark.clone() }), (had_more || went_unseen).then_some(gap))
            }
        }
    }

    /// Whether a file was among the last to be written when the node stopped, so that it may have grown since.
    fn was_active(&self, mark: &Mark) -> bool {
        let latest = self.files.iter().filter_map(|file| file.mark.modified).max();
        mark.modified.map(|modified| modified + ACTIVE_TIME) >= latest
    }

    /// Stores what has become of a lost file, which is then no longer lost.
    fn settle(&mut self, index: usize, next: Option<Mark>, gap: Option<String>) -> Result<(), Closed> {
        let key = self.key(index);
        let old = self.files.remove(index).mark;
        let position =
            next.as_ref().map_or_else(|| self.slots.release(key.clone()), |next| next.position(key.clone()));
        self.send(match gap {
            Some(detail) => Step::Gap { detail, position },
            None => Step::Save(position),
        })?;
        let Some(mark) = next else { return Ok(()) };
        let name = mark.name.clone();
        self.files.insert(index, Followed { mark, key: Some(key), ..Followed::default() });
        if name == old.name { Ok(()) } else { self.hand_over(&old, &name) }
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
