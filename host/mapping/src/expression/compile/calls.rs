//! Filters, tests and functions: finds the function that suits a call, and the type of its result.

use jiff::Timestamp;
use minijinja::machinery::ast::{self, CallArg, Expr};
use towline_settings::{SettingsError, suggest};

use super::engine_calls::{engine_call, makes_text_of_one_value};
use super::logic::or_else;
use super::names::{Place, look_up};
use super::operators::calculation;
use super::{Compiler, Result, Term, evaluate_constant, for_each_item, item_by_item};
use crate::expression::engine::{self, Passing};
use crate::expression::functions::{Function, Gives, Takes, zone};
use crate::expression::node::Node;
use crate::expression::{Kind, Operator, Stop, Type, Value};
use crate::lookup::Lookup;

/// A call's arguments. The first is the value that is filtered or tested.
pub(super) type Arguments = Vec<(Passing, Term)>;

impl Compiler<'_> {
    pub(super) fn filter(&mut self, filter: &ast::Filter) -> Result<Term> {
        let arguments = self.arguments(filter.expr.as_ref(), &filter.args)?;
        self.apply(filter.name, arguments)
    }

    pub(super) fn function_call(&mut self, call: &ast::Call) -> Result<Term> {
        let name = match &call.expr {
            Expr::Var(function) => function.id,
            Expr::GetAttr(method) => {
                return Err(SettingsError::new(format!("there is no method `{}`", method.name))
                    .help("use a filter or a test, as in `text | upper` and `text is startingwith('A')`"));
            }
            _ => return Err(SettingsError::new("this is no function")),
        };
        if !is_filter(name) {
            return Err(SettingsError::new(format!("there is no function `{name}`")).help(nearest(name)));
        }
        let arguments = self.arguments(None, &call.args)?;
        if !matches!(arguments.first(), Some((Passing::ByPosition, _))) {
            return Err(SettingsError::new(format!("`{name}` needs a value")));
        }
        self.apply(name, arguments)
    }

    pub(super) fn test(&mut self, test: &ast::Test) -> Result<Term> {
        let is_for_absence = test.name == "undefined" || (test.name == "none" && !self.is_condition());
        if test.args.is_empty() && (test.name == "defined" || is_for_absence) {
            let is_defined = self.is_defined(&test.expr)?;
            return item_by_item([is_defined], |[each]| Ok(if is_for_absence { each.not() } else { each }));
        }
        let arguments = self.arguments(Some(&test.expr), &test.args)?;
        if !self.goes_by_item(arguments[0].1.of) || ["sequence", "iterable", "in"].contains(&test.name) {
            return self.test_one(test.name, arguments);
        }
        each_with(arguments, |arguments| self.test_one(test.name, arguments))
    }

    fn test_one(&self, name: &str, arguments: Arguments) -> Result<Term> {
        let is_number = |term: &Term| term.of.kind.is_number() && !term.of.is_array;
        match (name, &arguments[..]) {
            ("startingwith" | "endingwith", _) => self.apply(name, arguments),
            // The engine's floats would find that 0.1 does not divide 0.3.
            ("divisibleby", [(_, value), (Passing::ByPosition, divisor)])
                if is_number(value)
                    && is_number(divisor)
                    && value.of.or(divisor.of).kind != Kind::Integer =>
            {
                let is_defined = Term::of(Kind::Bool, [value.clone()], |[node]| Node::Defined(node.into()));
                let divides = calculation(value.clone(), Operator::Remainder, divisor.clone())?.not();
                Ok(Term::new(Kind::Bool, vec![is_defined, divides], Node::And))
            }
            _ => engine_call(name, true, arguments, self.is_condition()),
        }
    }

    fn is_defined(&mut self, tree: &Expr) -> Result<Term> {
        let defined =
            |[term]: [Term; 1]| Ok(Term::of(Kind::Bool, [term], |[node]| Node::Defined(node.into())));
        match self.place(tree)? {
            Place::Previous => self.value_at(Place::Previous),
            Place::Row(table, key) if !key.of.is_array => Ok(or_else(
                look_up(Lookup::of_keys(table), key)?,
                Term::constant(Value::Bool(false), Kind::Bool),
            )),
            place => match self.value_at(place)? {
                field if field.of.is_of_list && field.of.kind != Kind::Object => {
                    item_by_item([field], defined)
                }
                term => defined([term]),
            },
        }
    }

    fn arguments(&mut self, value: Option<&Expr>, others: &[CallArg]) -> Result<Arguments> {
        let others = others.iter().map(|argument| match argument {
            CallArg::Pos(tree) => (Passing::ByPosition, tree),
            CallArg::Kwarg(name, tree) => (Passing::ByName((*name).into()), tree),
            CallArg::PosSplat(tree) => (Passing::AsPositions, tree),
            CallArg::KwargSplat(tree) => (Passing::AsNames, tree),
        });
        let all = value.map(|tree| (Passing::ByPosition, tree)).into_iter().chain(others);
        all.map(|(passing, tree)| Ok((passing, self.term(tree)?))).collect()
    }

    /// Applies a filter: one of our own functions if one suits the arguments, or else the engine's.
    fn apply(&self, name: &str, mut arguments: Arguments) -> Result<Term> {
        let value = arguments[0].1.of;
        let are_positional = arguments.iter().all(|(passing, _)| *passing == Passing::ByPosition);
        if matches!(name, "default" | "d") && are_positional && arguments.len() <= 3 {
            let mut terms = arguments.into_iter().map(|(_, term)| term);
            let value = terms.next().unwrap_or_else(Term::absent);
            return self.with_default(value, terms.next().unwrap_or_else(|| Term::text("")), terms.next());
        } else if name == "map"
            && let Some((Passing::ByPosition, filter)) = arguments.get(1)
            && let Some(Value::Text(filter)) = filter.as_constant().cloned()
            && value.is_array
        {
            arguments.remove(1);
            return each_with(arguments, |arguments| self.apply(&filter, arguments));
        }
        let functions = || Function::all().filter(|function| function.name == name);
        // A condition spells an array's items as MiniJinja does.
        let is_for_engine = name == "join" && !self.goes_by_item(value);
        if let Some((function, terms)) =
            functions().find_map(|function| Some((function, bind(function, &arguments)?)))
            && !is_for_engine
        {
            return self.call(function, terms);
        }
        match functions().next() {
            _ if self.goes_by_item(value) && makes_text_of_one_value(name) => {
                each_with(arguments, |arguments| self.apply(name, arguments))
            }
            _ if engine::has_filter(name) => engine_call(name, false, arguments, self.is_condition()),
            Some(_) => {
                let usages: Vec<_> = functions().map(Function::usage).collect();
                let error = format!("`{name}` cannot work here, with {} and these arguments", value.name());
                Err(SettingsError::new(error).help(format!("write {}", usages.join(" or "))))
            }
            None => Err(SettingsError::new(format!("unknown filter `{name}`")).help(nearest(name))),
        }
    }

    fn call(&self, function: &'static Function, terms: Vec<Term>) -> Result<Term> {
        let is_builtin = engine::has_filter(function.name) || function.name.ends_with("with");
        let mut operands = Vec::new();
        for (index, term) in terms.into_iter().enumerate() {
            operands.push(match (function.takes(index), term.as_constant()) {
                (Takes::Text, _) if is_builtin => self.spelt(term)?,
                (Takes::Zone, Some(Value::Absent)) => {
                    let zone = self.names.zone.ok_or_else(|| needs_zone(function))?;
                    Term::constant(Value::Zone(zone.clone()), Kind::Text)
                }
                (Takes::Zone, Some(name)) => {
                    Term::constant(Value::Zone(zone(name).map_err(SettingsError::new)?), Kind::Text)
                }
                _ => term,
            });
        }
        if function.takes(0).is_whole() {
            return checked_call(function, operands);
        }
        for_each_item(operands, |operands| checked_call(function, operands))
    }

    /// Readies a term to be used as text. A condition spells floats, booleans and arrays as MiniJinja does.
    pub(super) fn spelt(&self, term: Term) -> Result<Term> {
        let term = term.without_objects()?;
        let is_spelt_alike = [Kind::Text, Kind::Integer, Kind::Nothing].iter().any(|kind| term.of.is(*kind));
        if is_spelt_alike || !self.is_condition() || term.of.is_of_list {
            return Ok(term);
        }
        engine_call("string", false, vec![(Passing::ByPosition, term)], true)
    }
}

fn needs_zone(function: &Function) -> SettingsError {
    SettingsError::new(format!("`{}` needs a zone, such as 'Europe/Berlin' or 'UTC'", function.name))
        .help(format!("write {}, or give the map one `time_zone`, in `read` or `write`", function.usage()))
}

fn is_filter(name: &str) -> bool {
    Function::all().any(|function| function.name == name) || engine::has_filter(name)
}

fn nearest(name: &str) -> String {
    let mut names: Vec<&str> = Function::all().map(|function| function.name).chain(["default"]).collect();
    names.sort_unstable();
    names.dedup();
    suggest(name, names)
}

/// Builds a call for each item of its first argument. The other arguments are passed whole.
fn each_with(arguments: Arguments, build: impl FnOnce(Arguments) -> Result<Term>) -> Result<Term> {
    let (passing, mut terms): (Vec<_>, Vec<_>) = arguments.into_iter().unzip();
    let types: Vec<Type> = terms.iter().map(|term| term.of).collect();
    for term in &mut terms[1..] {
        term.of = Kind::Any.into();
    }
    for_each_item(terms, |mut items| {
        items[0] = items[0].clone().without_objects()?;
        for (item, of) in items.iter_mut().zip(types).skip(1) {
            item.of = of;
        }
        build(passing.into_iter().zip(items).collect())
    })
}

/// The term for each of the function's parameters, if the arguments suit it.
fn bind(function: &Function, arguments: &Arguments) -> Option<Vec<Term>> {
    let count = function.parameters.len();
    let mut bound = vec![None; if function.takes_more { count.max(arguments.len()) } else { count }];
    for (position, (passing, term)) in arguments.iter().enumerate() {
        let index = match passing {
            Passing::ByPosition => position,
            Passing::ByName(name) => function.parameters.iter().position(|(each, _)| each == name)?,
            _ => return None,
        };
        let has_stray_array = index > 0 && term.of.is_array && function.takes(0).is_whole();
        if has_stray_array
            || !function.takes(index).accepts(term.of)
            || bound.get_mut(index)?.replace(term).is_some()
        {
            return None;
        }
    }
    // In a condition, `none` leaves an argument out, as it does for the engine.
    let is_none = |term: &Term| matches!(term.as_constant(), Some(Value::Foreign(value)) if value.is_none());
    let term = |term: Option<&Term>| term.filter(|term| !is_none(term)).cloned().unwrap_or_else(Term::absent);
    bound[..function.required].iter().all(Option::is_some).then(|| bound.into_iter().map(term).collect())
}

/// Calls a function on single values, or on a whole array, once its constant arguments have been tried.
fn checked_call(function: &'static Function, mut operands: Vec<Term>) -> Result<Term> {
    let fallback = (0..operands.len()).find(|index| function.takes(*index) == Takes::Fallback);
    let fallback = fallback.map(|index| std::mem::replace(&mut operands[index], Term::absent()));
    let fallback = fallback.filter(|term| !term.as_constant().is_some_and(Value::is_absent));
    if operands[1..].iter().all(|operand| operand.as_constant().is_some()) {
        let is_constant = operands[0].as_constant().is_some();
        let mut samples: Vec<Node> = operands.iter().map(|operand| operand.node.clone()).collect();
        if !is_constant {
            let is_time = operands[0].of.is(Kind::Time);
            samples[0] = Node::Constant(if is_time {
                Value::Time(Timestamp::UNIX_EPOCH, 0)
            } else {
                Value::integer(1)
            });
        }
        match evaluate_constant(&Node::Call(function, samples)) {
            Err(Stop::Argument(problem)) => return Err(SettingsError::new(problem)),
            Err(Stop::Invalid(problem)) if is_constant && fallback.is_none() => {
                return Err(SettingsError::new(problem));
            }
            _ => {}
        }
    }
    let call = Term::call(function, result_type(function, &operands)?, operands);
    Ok(fallback.into_iter().fold(call, or_else))
}

fn result_type(function: &Function, operands: &[Term]) -> Result<Type> {
    let first = operands[0].of;
    let numbers = operands.iter().enumerate().filter(|(index, _)| function.takes(*index) != Takes::Text);
    let kinds = numbers.map(|(_, operand)| operand.of.kind);
    Ok(match function.gives {
        Gives::A(kind) => kind.into(),
        Gives::ArrayOf(kind) => Type::array(kind),
        Gives::Widest(_) if first.is(Kind::Nothing) => first,
        Gives::Widest(least) => kinds.filter_map(Kind::as_number).fold(least, Kind::max).into(),
        Gives::OneOfThem => kinds.fold(Kind::Nothing, Kind::or).into(),
        Gives::Item if first.is(Kind::Bytes) => Kind::Integer.into(),
        Gives::Item => operands[0].clone().without_objects()?.of.kind.into(),
    })
}
