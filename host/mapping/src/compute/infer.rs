//! Works out the type of each computed value.
//!
//! `previous.NAME` can name a later value, or the one that is being defined. So each value starts with no type, and is
//! compiled again whenever the type of one that it reads has changed.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use towline_settings::SettingsError;

use super::{ProgramSpec, START_HELP, Step};
use crate::expression::{
    Compiler, Endings, Expression, Kind, Names, Purpose, Scenario, Type, Uses, Variable, check_name,
};
use crate::inputs::Computed;
use crate::{InputType, Inputs};

/// A type that changes more often than this will never settle.
const MAX_CHANGES: usize = 16;

pub(super) struct Definition {
    pub step: Step,
    pub uses: Uses,
}

/// An expression or what is wrong with it, and what it reads.
type Compiled = (Result<Expression, SettingsError>, Uses);

pub(super) struct Inference<'a> {
    spec: &'a ProgramSpec<'a>,
    /// The inputs, and then the computed values.
    variables: IndexMap<String, Variable>,
    /// The slot of the first computed value.
    first: usize,
}

impl<'a> Inference<'a> {
    pub fn new(spec: &'a ProgramSpec<'a>, inputs: &Inputs) -> Result<Self, SettingsError> {
        let mut variables = IndexMap::new();
        for (name, input) in &inputs.by_name {
            let is_of_list = input.list.is_some() || input.settings.kind == InputType::List;
            let is_in_optional_list = input.list.is_some_and(|list| inputs.by_name[list].settings.optional);
            let variable = Variable {
                of: Type { kind: Kind::of(input.settings.kind), is_array: input.is_array, is_of_list },
                is_optional: is_in_optional_list
                    || (input.settings.optional && input.default.is_none())
                    || (input.is_array && input.list.is_none() && input.takes_null()),
                is_secret: input.settings.secret,
            };
            variables.insert(name.clone(), variable);
        }
        let first = variables.len();
        for name in spec.compute.keys() {
            check_name(name).map_err(|error| in_compute(error, name))?;
            let unknown = Variable { of: Kind::Nothing.into(), is_optional: false, is_secret: false };
            if variables.insert(name.clone(), unknown).is_some() {
                let error = SettingsError::new(format!("the map already has an input named `{name}`"));
                return Err(in_compute(
                    error.help("give the input another name, and this as its `path`"),
                    name,
                ));
            }
        }
        Ok(Self { spec, variables, first })
    }

    /// Compiles an expression that is evaluated once so many slots are filled.
    pub fn compile(&self, text: &str, purpose: Purpose, filled: usize) -> Compiled {
        let has_previous = self.spec.previous.is_some();
        let names = Names {
            variables: &self.variables,
            filled,
            has_previous,
            lookups: self.spec.lookups,
            zone: self.spec.zone,
        };
        let mut compiler = Compiler::new(text, &names, purpose);
        (compiler.compile(), compiler.uses)
    }

    /// Compiles every computed value, and gives it its slot.
    pub fn define_all(&mut self, inputs: &mut Inputs) -> Result<Vec<Definition>, SettingsError> {
        let mut expressions = Vec::new();
        // A value that has failed leaves others with no type, so its own error comes first.
        for (name, (expression, uses)) in self.spec.compute.keys().zip(self.settle()?) {
            expressions.push((name, expression.map_err(|error| in_compute(error, name))?, uses));
        }
        let mut definitions = Vec::new();
        for (name, expression, uses) in expressions {
            let Variable { of, is_optional, is_secret } = self.variables[name];
            let reads_itself = uses.slots.iter().any(|each| self.variables.keys()[each.slot] == *name);
            let untyped = || {
                if reads_itself && of.kind == Kind::Nothing {
                    untyped(of).help(START_HELP)
                } else {
                    untyped(of)
                }
            };
            let kind = of.kind.input_type().ok_or_else(|| in_compute(untyped(), name))?;
            let computed = Computed { kind, is_array: of.is_array, is_optional, is_secret };
            let slot = inputs.add_computed(name, computed).map_err(|error| in_compute(error, name))?;
            let step = Step { slot, expression, is_optional, list: self.list_of(name) };
            definitions.push(Definition { step, uses });
        }
        Ok(definitions)
    }

    fn settle(&mut self) -> Result<Vec<Compiled>, SettingsError> {
        let count = self.spec.compute.len();
        let mut results: Vec<Option<Compiled>> = (0..count).map(|_| None).collect();
        let mut readers = vec![BTreeSet::new(); self.variables.len()];
        let mut changes = vec![0; count];
        // After the first round the shortest goes first, so that a sum of many values waits until they have settled.
        let mut queue: BTreeSet<(usize, usize)> = (0..count).map(|index| (0, index)).collect();
        while let Some((_, index)) = queue.pop_first() {
            let slot = self.first + index;
            let name = &self.spec.compute.keys()[index];
            let purpose = self.list_of(name).map_or(Purpose::Value, Purpose::Field);
            let (expression, uses) = self.compile(&self.spec.compute[index], purpose, slot);
            for reference in &uses.slots {
                readers[reference.slot].insert(index);
            }
            let variable =
                expression.as_ref().ok().map(|expression| self.describe(expression, &uses, purpose));
            results[index] = Some((expression, uses));
            let Some(variable) = variable.filter(|variable| *variable != self.variables[slot]) else {
                continue;
            };
            self.variables[slot] = variable;
            changes[index] += 1;
            if changes[index] > MAX_CHANGES {
                return Err(in_compute(untyped(variable.of), name));
            }
            queue.extend(readers[slot].iter().map(|reader| (self.spec.compute[*reader].len(), *reader)));
        }
        Ok(results.into_iter().flatten().collect())
    }

    fn describe(&self, expression: &Expression, uses: &Uses, purpose: Purpose) -> Variable {
        let slot = |slot: usize| Endings::of_slot(self.variables[slot].is_optional);
        let can_be_absent = |has_previous| {
            expression.endings(&Scenario { slot: &slot, has_previous, has_gaps: true }).stored().is_absent
        };
        let is_of_list = expression.result.is_of_list || purpose != Purpose::Value;
        Variable {
            of: Type { is_of_list, ..expression.result },
            is_optional: can_be_absent(false) || can_be_absent(true),
            is_secret: uses.slots.iter().any(|reference| self.variables[reference.slot].is_secret),
        }
    }

    /// The slot of the list that a name such as `lines.total` adds a field to.
    fn list_of(&self, name: &str) -> Option<usize> {
        let slot = self.variables.get_index_of(name.rsplit_once('.')?.0)?;
        (slot < self.first && self.variables[slot].of.kind == Kind::Object).then_some(slot)
    }
}

fn in_compute(error: SettingsError, name: &str) -> SettingsError {
    error.under(name).under("compute")
}

fn untyped(of: Type) -> SettingsError {
    if of.kind == Kind::Object {
        return SettingsError::new("a list of objects cannot be computed")
            .help("compute a field, as `LIST.NAME`");
    }
    SettingsError::new("this has no one type")
        .help("give its alternatives the same type, or end it with `| string`, `| int`, `| decimal`, `| float` or `| bool`")
}
