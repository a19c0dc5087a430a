//! Gives a document's records the values around them, for paths that start at `$root` or `$parent`.
//!
//! Each open element or object is a scope, known by its depth. A record whose scopes have all the wanted values passes
//! at once. Any other waits in its parent's scope, since the value may still come. When a scope ends, its waiting
//! records take its values and move to the scope around it, and from the outermost they are ready. Once one record
//! waits, all later ones do, which keeps their order.

mod paths;
mod spool;

pub(super) use self::paths::{OuterPaths, Step};
use self::spool::{Spool, SpoolReader};
use super::keys::Keys;
use super::record::Record;
use crate::paths::{Ancestor, NAME};
use crate::{Fault, MAX_EVENT_BYTES};

/// How far a path from one scope has been followed.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub scope: usize,
    pub step: &'a Step,
}

#[derive(Default)]
struct Scope {
    values: Record,
    /// How many values each of [`OuterPaths::keys`] has here.
    counts: Vec<u8>,
    /// The ancestors that it has been to records that have passed.
    has_served: Vec<Ancestor>,
    /// A key whose element has no value of its own. That matters only if the scope is around a record.
    misfit: Option<usize>,
    waiting: Option<Spool>,
}

pub(super) struct Surroundings<'a> {
    paths: &'a OuterPaths,
    keys: &'a Keys,
    /// The open scopes, up to the innermost that holds anything.
    scopes: Vec<Scope>,
    /// The records that have waited, and the outermost scope, whose values they still lack.
    ready: Option<(SpoolReader, Scope)>,
}

impl<'a> Surroundings<'a> {
    pub fn new(paths: &'a OuterPaths, keys: &'a Keys) -> Self {
        Self { paths, keys, scopes: Vec::new(), ready: None }
    }

    #[inline]
    pub fn has_paths(&self) -> bool {
        !self.paths.is_empty()
    }

    /// The cursors that start at a scope.
    pub fn cursors_at(&self, scope: usize) -> impl Iterator<Item = Cursor<'a>> + use<'a> {
        let root = (scope == 0).then_some(&self.paths.root);
        let steps = root.into_iter().chain([&self.paths.parent]).filter(|step| !step.children.is_empty());
        steps.map(move |step| Cursor { scope, step })
    }

    /// Takes the name of a scope that opens, for `$parent.$name`.
    pub fn set_name(&mut self, scope: usize, name: &str) -> Result<(), Fault> {
        for cursor in self.cursors_at(scope) {
            if let Some(step) = cursor.step.children.get(NAME.as_bytes()) {
                self.set(Cursor { scope, step }, Some(name))?;
            }
        }
        Ok(())
    }

    fn scope(&mut self, depth: usize) -> &mut Scope {
        self.scopes.resize_with(self.scopes.len().max(depth + 1), Scope::default);
        &mut self.scopes[depth]
    }

    /// The values that a scope has so far.
    pub fn values(&mut self, scope: usize) -> &mut Record {
        &mut self.scope(scope).values
    }

    /// Takes the value at a cursor.
    pub fn set(&mut self, cursor: Cursor, text: Option<&str>) -> Result<(), Fault> {
        let Self { paths, keys, .. } = *self;
        let scope = self.scope(cursor.scope);
        scope.counts.resize(paths.keys.len(), 0);
        for (index, key, outer) in cursor.step.keys.iter().filter_map(|key| paths.keys.get_full(key)) {
            let count = &mut scope.counts[index];
            if scope.has_served.contains(&outer.ancestor) {
                return Err(Fault::Repeated(keys[*key].path.clone()));
            } else if scope.values.text.len() + size_of_val(&*scope.values.values) > MAX_EVENT_BYTES {
                return Err(Fault::TooLarge);
            } else if outer.is_open_ended || *count < 2 {
                // Two values are enough for a map to reject a record.
                scope.values.push(*key, text);
                *count = count.saturating_add(1);
            }
        }
        Ok(())
    }

    /// Notes that what is at a cursor is not what its paths expect.
    pub fn set_misfit(&mut self, cursor: Cursor) {
        let scope = self.scope(cursor.scope);
        scope.misfit = scope.misfit.or(cursor.step.any_key());
    }

    /// Takes a record that has been read. Returns true if it has gained its outer values and can pass. One that is
    /// within another record waits for that one.
    #[inline]
    pub fn offer(&mut self, record: &mut Record, is_nested: bool) -> Result<bool, Fault> {
        if self.paths.is_empty() && !is_nested {
            return Ok(true);
        }
        let around = &self.scopes[..record.depth.min(self.scopes.len())];
        let is_behind = is_nested || around.iter().any(|scope| scope.waiting.is_some());
        if record.depth > 0 && (is_behind || !self.has_all_for(record.depth)) {
            let waiting = self.scope(record.depth - 1).waiting.get_or_insert_with(Spool::new);
            return waiting.push(record).map(|()| false).map_err(Fault::NoRoom);
        }
        for depth in 0..self.scopes.len().min(record.depth.max(1)) {
            self.scopes[depth].give(depth, record, self.paths, self.keys)?;
        }
        Ok(true)
    }

    fn has_all_for(&self, record_depth: usize) -> bool {
        self.paths.keys.values().enumerate().all(|(index, outer)| {
            let Some(depth) = depth_of(outer.ancestor, record_depth) else { return true };
            let count = self.scopes.get(depth).and_then(|scope| scope.counts.get(index));
            !outer.is_open_ended && count.is_some_and(|count| *count > 0)
        })
    }

    /// Ends the scope at `depth`. `is_in_record` says whether a record is open around it.
    #[inline]
    pub fn close(&mut self, depth: usize, is_in_record: bool) -> Result<(), Fault> {
        if self.scopes.len() <= depth { Ok(()) } else { self.close_innermost(depth, is_in_record) }
    }

    fn close_innermost(&mut self, depth: usize, is_in_record: bool) -> Result<(), Fault> {
        let Some(mut scope) = self.scopes.pop() else { return Ok(()) };
        let Some(waiting) = scope.waiting.take() else { return Ok(()) };
        if depth == 0 || (self.paths.is_empty() && !is_in_record) {
            self.ready = Some((waiting.into_reader().map_err(Fault::NoRoom)?, scope));
            return Ok(());
        }
        let mut moved = self.scope(depth - 1).waiting.take();
        if moved.is_none() && scope.values.values.is_empty() && scope.misfit.is_none() {
            moved = Some(waiting);
        } else {
            let mut records = waiting.into_reader().map_err(Fault::NoRoom)?;
            while let Some(mut record) = records.next().map_err(Fault::NoRoom)? {
                scope.give(depth, &mut record, self.paths, self.keys)?;
                moved.get_or_insert_with(Spool::new).push(&record).map_err(Fault::NoRoom)?;
            }
        }
        self.scope(depth - 1).waiting = moved;
        Ok(())
    }

    /// Puts the next record that has waited into `record`. Returns false if none is ready, and only then may the
    /// parser go on.
    #[inline]
    pub fn next_ready(&mut self, record: &mut Record) -> Result<bool, Fault> {
        let Some((records, root)) = &mut self.ready else { return Ok(false) };
        let Some(next) = records.next().map_err(Fault::NoRoom)? else {
            self.ready = None;
            return Ok(false);
        };
        *record = next;
        root.give(0, record, self.paths, self.keys).map(|()| true)
    }
}

impl Scope {
    /// Adds to a record the values that it wants from this scope, which is at `depth`.
    fn give(
        &mut self,
        depth: usize,
        record: &mut Record,
        paths: &OuterPaths,
        keys: &Keys,
    ) -> Result<(), Fault> {
        let record_depth = record.depth;
        let ancestor_of = |key| {
            let ancestor = paths.keys.get(&key)?.ancestor;
            (depth_of(ancestor, record_depth) == Some(depth)).then_some(ancestor)
        };
        if let Some(key) = self.misfit.filter(|key| ancestor_of(*key).is_some()) {
            let found = "something else than a value on its path";
            return Err(Fault::Misplaced { field: keys[key].path.clone(), found });
        }
        for (key, text) in self.values.values() {
            let Some(ancestor) = ancestor_of(key) else { continue };
            record.push(key, text);
            if !self.has_served.contains(&ancestor) {
                self.has_served.push(ancestor);
            }
        }
        Ok(())
    }
}

/// The depth of a record's ancestor, if it has that one. A record that is a whole document is its own root.
fn depth_of(ancestor: Ancestor, record_depth: usize) -> Option<usize> {
    match ancestor {
        Ancestor::Root => Some(0),
        Ancestor::Parent(levels) => record_depth.checked_sub(levels),
    }
}
