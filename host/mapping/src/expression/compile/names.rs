//! Resolves names: inputs, computed values, `previous` and `lookups`.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::tz::TimeZone;
use minijinja::machinery::ast::Expr;
use towline_settings::{SettingsError, suggest};

use super::{Compiler, QUOTING_HELP, Result, Term, builtin, item_by_item, position};
use crate::Lookups;
use crate::expression::node::Node;
use crate::expression::{Kind, Reference, Type, Value};
use crate::lookup::{Lookup, Table};

pub(crate) const PREVIOUS: &str = "previous";
const LOOKUPS: &str = "lookups";

/// What is known of a slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Variable {
    pub of: Type,
    pub is_optional: bool,
    pub is_secret: bool,
}

/// What an expression can name.
pub(crate) struct Names<'a> {
    /// Every slot, in order. A name that starts with `$` is out of reach.
    pub variables: &'a IndexMap<String, Variable>,
    /// How many of the slots are filled before the expression is evaluated.
    pub filled: usize,
    /// Whether the map has a `previous` setting.
    pub has_previous: bool,
    pub lookups: &'a Lookups,
    /// The zone of a call that names none.
    pub zone: Option<&'a TimeZone>,
}

/// What an expression reads.
#[derive(Debug, Default)]
pub(crate) struct Uses {
    pub slots: BTreeSet<Reference>,
    /// True if it reads the previous event, or asks whether there is one.
    pub previous: bool,
}

/// What the start of a path such as `lookups.parts[serial].weight` stands for.
pub(super) enum Place {
    Value(Term),
    Previous,
    Lookups,
    Table(Arc<Table>),
    /// The row with a key.
    Row(Arc<Table>, Term),
    /// A list of objects, with the index of one of them if that is given.
    List(Reference, Option<Term>),
}

/// Rejects a computed value's name if that would hide something from later expressions.
pub(crate) fn check_name(name: &str) -> Result<()> {
    if [PREVIOUS, LOOKUPS].contains(&name) {
        return Err(SettingsError::new(format!("`{name}` has a meaning of its own in expressions")));
    }
    Ok(())
}

impl Compiler<'_> {
    pub(super) fn path(&mut self, tree: &Expr) -> Result<Term> {
        let place = self.place(tree)?;
        self.value_at(place)
    }

    pub(super) fn read(&mut self, slot: usize, is_previous: bool) -> Term {
        let reference = Reference { slot, is_previous };
        self.uses.slots.insert(reference);
        Term { node: Node::Slot(reference), of: self.names.variables[slot].of, depth: 1 }
    }

    pub(super) fn place(&mut self, tree: &Expr) -> Result<Place> {
        self.depth += 1;
        super::check_depth(self.depth)?;
        let place = match tree {
            Expr::Var(variable) => self.variable(variable.id),
            // An input's own name can have a point in it.
            Expr::GetAttr(attribute)
                if let Expr::Var(start) = &attribute.expr
                    && let name = format!("{}.{}", start.id, attribute.name)
                    && self.names.variables.contains_key(&name) =>
            {
                self.slot(&name, false)
            }
            Expr::GetAttr(attribute) => {
                self.place(&attribute.expr).and_then(|place| self.member(place, attribute.name))
            }
            Expr::GetItem(item) => {
                self.place(&item.expr).and_then(|place| self.item(place, &item.subscript_expr))
            }
            _ => self.term(tree).map(Place::Value),
        };
        self.depth -= 1;
        place
    }

    fn variable(&mut self, name: &str) -> Result<Place> {
        match name {
            _ if self.names.variables.contains_key(name) => self.slot(name, false),
            LOOKUPS => Ok(Place::Lookups),
            PREVIOUS if self.names.has_previous => {
                self.uses.previous = true;
                Ok(Place::Previous)
            }
            PREVIOUS => Err(SettingsError::new("this needs the map's `previous` setting")
                .help("add `previous: {key: NAME}`, or `previous: {}` if all events are about one thing")),
            _ => self.slot(name, false),
        }
    }

    fn slot(&mut self, name: &str, is_previous: bool) -> Result<Place> {
        let variables = self.names.variables;
        let Some(slot) = variables.get_index_of(name).filter(|_| !name.starts_with('$')) else {
            let known = variables.keys().map(String::as_str).filter(|name| !name.starts_with('$'));
            let mut help =
                suggest(name, known.chain([PREVIOUS, LOOKUPS].into_iter().filter(|_| !is_previous)));
            if !self.is_condition() && self.text.trim() == name {
                help = format!("{help}\n        {QUOTING_HELP}");
            }
            let error = format!("`{name}` is not one of the map's inputs or computed values");
            return Err(SettingsError::new(error).help(help));
        };
        if slot >= self.names.filled && !is_previous {
            return Err(SettingsError::new(format!("`{name}` is not computed yet"))
                .help(format!("values are computed in order; the last event's is `{PREVIOUS}.{name}`")));
        }
        Ok(match variables[slot].of.kind {
            Kind::Object => Place::List(Reference { slot, is_previous }, None),
            _ => Place::Value(self.read(slot, is_previous)),
        })
    }

    /// What `.name` or `['name']` leads to.
    fn member(&mut self, place: Place, name: &str) -> Result<Place> {
        match place {
            Place::Previous => self.slot(name, true),
            Place::Lookups => self.names.lookups.table(name).map(Place::Table),
            Place::Table(table) => Ok(Place::Row(table, Term::text(name))),
            Place::Row(table, key) => look_up(Lookup::of_column(table, Some(name))?, key).map(Place::Value),
            Place::List(list, index) => {
                let name = format!("{}.{name}", self.names.variables.keys()[list.slot]);
                let field = self.slot(&name, list.is_previous)?;
                let Some(index) = index else { return Ok(field) };
                index_into(self.value_at(field)?, index).map(Place::Value)
            }
            Place::Value(value) if value.of.is_unknown() => index_into(value, Term::text(name)).map(Place::Value),
            Place::Value(value) => Err(SettingsError::new(format!("{} has no `.{name}`", value.of.name()))
                .help("a nested field is an input of its own, with a `path`; a filter is written `text | upper`")),
        }
    }

    fn item(&mut self, place: Place, subscript: &Expr) -> Result<Place> {
        let key = self.term(subscript)?;
        match (place, key.as_constant()) {
            (Place::Table(table), _) => Ok(Place::Row(table, key)),
            (Place::Value(sequence), _) => index_into(sequence, key).map(Place::Value),
            (place, Some(Value::Text(name))) => self.member(place, name),
            (Place::List(list, None), _) => Ok(Place::List(list, Some(key))),
            _ => Err(SettingsError::new("these brackets need a name in quotes")),
        }
    }

    pub(super) fn value_at(&mut self, place: Place) -> Result<Term> {
        match place {
            Place::Value(term) => Ok(term),
            Place::Previous => Ok(Term { node: Node::HasPrevious, of: Kind::Bool.into(), depth: 1 }),
            Place::Row(table, key) => look_up(Lookup::of_column(table, None)?, key),
            Place::List(list, None) => Ok(self.read(list.slot, list.is_previous)),
            Place::List(_, Some(_)) => {
                Err(SettingsError::new("name one of this object's fields, as in `lines[0].qty`"))
            }
            Place::Lookups | Place::Table(_) => {
                Err(SettingsError::new("a lookup is written `lookups.NAME[key]`, or `key in lookups.NAME`"))
            }
        }
    }
}

pub(super) fn look_up(lookup: Lookup, key: Term) -> Result<Term> {
    item_by_item([key.without_objects()?], |[key]| {
        if key.of.kind.is_number() {
            lookup.prepare_for_numbers()?;
        } else if matches!(key.of.kind, Kind::Time | Kind::Bytes) {
            return Err(SettingsError::new(format!(
                "a key is a text or a number, and this is {}",
                key.of.name()
            )));
        }
        Ok(Term::of(lookup.kind(), [key], |[key]| Node::Lookup(lookup, key.into())))
    })
}

fn index_into(sequence: Term, index: Term) -> Result<Term> {
    let kind = match sequence.of.kind {
        kind if sequence.of.is_array || kind.is_unknown() || kind == Kind::Text => kind,
        Kind::Bytes => Kind::Integer,
        _ => return Err(SettingsError::new(format!("{} has no items", sequence.of.name()))),
    };
    let index = if sequence.of.is_unknown() { index } else { position(index)? };
    Ok(Term::call(&builtin::INDEX, kind, vec![sequence, index]))
}
