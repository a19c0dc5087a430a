//! Turns MiniJinja's syntax tree into typed nodes, and refuses what would fail or mislead for every event.

mod calls;
mod engine_calls;
mod logic;
mod names;
mod operators;

use minijinja::machinery::ast::{self, Expr, Spanned, UnaryOpKind};
use minijinja::machinery::parse_expr;
use towline_settings::SettingsError;

pub(crate) use self::names::{Names, PREVIOUS, Uses, Variable, check_name};
use super::functions::{Function, operators as builtin};
use super::node::{Each, Node};
use super::{Budget, Class, Context, Expression, Kind, Number, Operator, Type, Value, engine};
use crate::Event;

type Result<T> = std::result::Result<T, SettingsError>;

/// Compiling and evaluating are recursive, so this bounds their use of the stack.
const MAX_DEPTH: usize = 150;
const QUOTING_HELP: &str = "a constant text needs quotes within YAML's own, as in \"'Line 1'\"";

/// Where an expression stands. A condition keeps the meaning that MiniJinja gives to arrays and to `none`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Condition,
    Value,
    /// A value for each object of the list in this slot.
    Field(usize),
}

/// A node and its type.
#[derive(Debug, Clone)]
struct Term {
    node: Node,
    of: Type,
    /// How many nodes lead to its deepest one.
    depth: usize,
}

pub(crate) struct Compiler<'a> {
    text: &'a str,
    names: &'a Names<'a>,
    purpose: Purpose,
    /// What it has read so far, even if it then fails.
    pub uses: Uses,
    /// How many calls of [`Self::term`] are under way.
    depth: usize,
}

impl Term {
    fn constant(value: Value<'static>, kind: Kind) -> Self {
        Self { node: Node::Constant(value), of: kind.into(), depth: 1 }
    }

    fn absent() -> Self {
        Self::constant(Value::Absent, Kind::Nothing)
    }

    fn integer(number: i128) -> Self {
        Self::constant(Value::integer(number), Kind::Integer)
    }

    fn text(text: &str) -> Self {
        Self::constant(Value::Text(text.to_owned().into()), Kind::Text)
    }

    /// Makes a node of some terms. If they are all constants, it is evaluated at once.
    fn new(of: impl Into<Type>, operands: Vec<Self>, make: impl FnOnce(Vec<Node>) -> Node) -> Self {
        let depth = 1 + operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        let is_constant = operands.iter().all(|operand| operand.as_constant().is_some());
        let node = make(operands.into_iter().map(|operand| operand.node).collect());
        match is_constant.then(|| evaluate_constant(&node)) {
            Some(Ok(value)) if !value.is_absent() => {
                Self { node: Node::Constant(value), of: of.into(), depth: 1 }
            }
            _ => Self { node, of: of.into(), depth },
        }
    }

    /// Like [`Self::new`], for a node with a fixed number of operands.
    fn of<const N: usize>(
        of: impl Into<Type>,
        operands: [Self; N],
        make: impl FnOnce([Node; N]) -> Node,
    ) -> Self {
        Self::new(of, operands.into(), |nodes| nodes.try_into().map_or_else(Node::Array, make))
    }

    fn call(function: &'static Function, of: impl Into<Type>, operands: Vec<Self>) -> Self {
        Self::new(of, operands, |nodes| Node::Call(function, nodes))
    }

    fn not(self) -> Self {
        Self::of(Kind::Bool, [self], |[node]| Node::Not(node.into()))
    }

    fn as_constant(&self) -> Option<&Value<'static>> {
        if let Node::Constant(value) = &self.node { Some(value) } else { None }
    }

    /// Why it is a text, if it is a lookup's column that was likely meant to have numbers.
    fn why_text(&self) -> Option<String> {
        if let Node::Lookup(lookup, _) = &self.node { lookup.why_text() } else { None }
    }

    /// Rejects a list of objects, for a place that needs its items' values.
    fn without_objects(self) -> Result<Self> {
        if self.of.kind == Kind::Object {
            let error = SettingsError::new("a list of objects has only its `length` and its fields");
            return Err(error.help("each field is an array, as in `lines.qty | sum` or `lines.qty[0]`"));
        }
        Ok(self)
    }
}

fn evaluate_constant(node: &Node) -> super::Outcome<'static> {
    node.value(&Context::new(&Event::default(), None, &[], &Budget::default())).map(Value::into_owned)
}

/// Builds a term for single values. If any of the operands is an array, that term is evaluated for each item.
fn for_each_item(operands: Vec<Term>, build: impl FnOnce(Vec<Term>) -> Result<Term>) -> Result<Term> {
    if !operands.iter().any(|operand| operand.of.is_array) {
        return build(operands);
    }
    let is_of_list = operands.iter().any(|operand| operand.of.is_of_list);
    let depth = operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
    let mut arrays = Vec::new();
    let mut shared = Vec::new();
    let mut items = Vec::new();
    for Term { node, of, .. } in operands {
        let node = if of.is_array {
            arrays.push(node);
            Node::Item(arrays.len() - 1)
        } else if let Node::Constant(_) = node {
            node
        } else {
            shared.push(node);
            Node::Shared(shared.len() - 1)
        };
        items.push(Term { node, of: of.kind.into(), depth: 1 });
    }
    let body = build(items)?;
    let kind = if body.of.is_array { Kind::Any } else { body.of.kind };
    let node = Node::Each(Box::new(Each { arrays, shared, body: body.node }));
    Ok(Term { node, of: Type { kind, is_array: true, is_of_list }, depth: 1 + depth.max(body.depth) })
}

/// Like [`for_each_item`], for a fixed number of operands.
fn item_by_item<const N: usize>(
    operands: [Term; N],
    build: impl FnOnce([Term; N]) -> Result<Term>,
) -> Result<Term> {
    for_each_item(operands.into(), |items| {
        build(items.try_into().or(Err(SettingsError::new("an operand is missing")))?)
    })
}

impl<'a> Compiler<'a> {
    pub fn new(text: &'a str, names: &'a Names<'a>, purpose: Purpose) -> Self {
        Self { text, names, purpose, uses: Uses::default(), depth: 0 }
    }

    pub fn compile(&mut self) -> Result<Expression> {
        let mut term = match parse_expr(self.text) {
            Ok(tree) => self.term(&tree)?,
            // YAML has numbers that MiniJinja lacks, such as `+5` and `.5`.
            Err(_) if let Some(number) = Number::parse(self.text.trim()) => {
                Term::constant(Value::Number(number), Kind::Decimal)
            }
            Err(error) => {
                let error = SettingsError::new(engine::describe(&error));
                return Err(self.syntax_help().into_iter().fold(error, SettingsError::help));
            }
        };
        self.check_is_one_truth(&term)?;
        if let Purpose::Field(list) = self.purpose
            && !term.of.is_array
        {
            let list = self.read(list, false);
            term = item_by_item([list, term], |[_, value]| Ok(value))?;
        }
        Ok(Expression { node: term.node, result: term.of, text: self.text.into() })
    }

    /// What was likely meant by a text that does not parse.
    fn syntax_help(&self) -> Option<&'static str> {
        let has = |marks: &[&str]| marks.iter().any(|mark| self.text.contains(mark));
        let outside_quotes = || self.text.split(['\'', '"']).step_by(2);
        if has(&["&&", "||"]) {
            Some("write `and`, `or` and `not`")
        } else if has(&["&", ">>", "<<"]) {
            Some("take bits with `word | bit(2)` or `word | bits(4, 7)`")
        } else if has(&["$time", "$arrival"]) {
            Some("the time at which an event came in is an input: `NAME: {type: timestamp, path: $arrival}`")
        } else if has(&["].", "previous."]) && outside_quotes().any(|text| !text.is_ascii()) {
            Some(
                "a name with other letters than A to Z goes in brackets, as in `lookups.codes[code]['Störtext']`",
            )
        } else {
            (!self.is_condition()).then_some(QUOTING_HELP)
        }
    }

    fn is_condition(&self) -> bool {
        self.purpose == Purpose::Condition
    }

    /// Whether what has a meaning for a whole array goes item by item for this one instead.
    fn goes_by_item(&self, of: Type) -> bool {
        of.is_array && (of.is_of_list || !self.is_condition())
    }

    fn term(&mut self, tree: &Expr) -> Result<Term> {
        self.depth += 1;
        check_depth(self.depth)?;
        let term = match tree {
            Expr::Const(constant) => self.literal(constant),
            Expr::Var(_) | Expr::GetAttr(_) | Expr::GetItem(_) => self.path(tree),
            Expr::Slice(slice) => self.slice(slice),
            Expr::UnaryOp(unary) => self.unary(unary),
            Expr::BinOp(binary) => self.binary(binary),
            Expr::Compare(chain) => self.comparison_chain(chain),
            Expr::IfExpr(choice) => self.choice(choice),
            Expr::Filter(filter) => self.filter(filter),
            Expr::Test(test) => self.test(test),
            Expr::Call(call) => self.function_call(call),
            Expr::List(list) => self.terms(&list.items).and_then(array),
            Expr::Tuple(tuple) => self.terms(&tuple.items).and_then(array),
            Expr::Map(map) => {
                let parts =
                    self.terms(map.keys.iter().zip(&map.values).flat_map(|(key, value)| [key, value]));
                parts.map(|parts| Term::call(&builtin::MAPPING, Kind::Any, parts))
            }
        }?;
        self.depth -= 1;
        check_depth(term.depth).map(|()| term)
    }

    fn terms<'t>(&mut self, trees: impl IntoIterator<Item = &'t Expr<'t>>) -> Result<Vec<Term>> {
        trees.into_iter().map(|tree| self.term(tree)).collect()
    }

    fn literal(&self, constant: &Spanned<ast::Const>) -> Result<Term> {
        if constant.value.is_none() && !self.is_condition() {
            return Ok(Term::absent());
        }
        let value = engine::import(&constant.value, &Budget::default()).map_err(SettingsError::new)?;
        let kind = match &value {
            Value::Bool(_) => Kind::Bool,
            Value::Text(_) => Kind::Text,
            Value::Number(number) if number.class == Class::Integer => Kind::Integer,
            Value::Number(_) => {
                // The parser has made a float of it, so the digits come from the text.
                let span = constant.span();
                let written = self.text.get(span.start_offset as usize..span.end_offset as usize);
                let written = written.filter(|written| !written.contains(['e', 'E']));
                match written.and_then(|written| Number::parse(&written.replace('_', ""))) {
                    Some(number) => return Ok(Term::constant(Value::Number(number), Kind::Decimal)),
                    None => Kind::Float,
                }
            }
            _ => Kind::Nothing,
        };
        Ok(Term::constant(value, kind))
    }

    fn unary(&mut self, unary: &ast::UnaryOp) -> Result<Term> {
        let operand = self.term(&unary.expr)?;
        match unary.op {
            UnaryOpKind::Not if self.tests_by_item(&operand) => {
                item_by_item([operand], |[item]| Ok(item.not()))
            }
            UnaryOpKind::Not => Ok(operand.not()),
            UnaryOpKind::Neg => self.arithmetic(Term::integer(0), Operator::Subtract, operand),
        }
    }

    fn slice(&mut self, slice: &ast::Slice) -> Result<Term> {
        let mut sequence = self.term(&slice.expr)?.without_objects()?;
        let of = Type { is_of_list: false, ..sequence.of };
        if !of.is_array && !matches!(of.kind, Kind::Text | Kind::Bytes) && !of.is_unknown() {
            return Err(SettingsError::new(format!("{} has no items", of.name())));
        }
        // For MiniJinja, a slice of an absent input is an empty array.
        if self.is_condition() && matches!(sequence.node, Node::Slot(reference) if !reference.is_previous) {
            sequence = Term::of(of, [sequence, array(Vec::new())?], |parts| Node::Default(parts.into()));
        }
        let mut operands = vec![sequence];
        for bound in [&slice.start, &slice.stop, &slice.step] {
            operands.push(
                bound.as_ref().map_or(Ok(Term::absent()), |bound| self.term(bound).and_then(position))?,
            );
        }
        Ok(Term::call(&builtin::SLICE, of, operands))
    }
}

/// Rejects what cannot be an index.
fn position(term: Term) -> Result<Term> {
    if term.of.is_array || term.of.kind.as_number().is_none() {
        return Err(SettingsError::new(format!(
            "an index is a whole number, and this is {}",
            term.of.name()
        )));
    }
    Ok(term)
}

fn array(items: Vec<Term>) -> Result<Term> {
    let items = items.into_iter().map(Term::without_objects).collect::<Result<Vec<_>>>()?;
    let kinds = items.iter().map(|item| if item.of.is_array { Kind::Any } else { item.of.kind });
    Ok(Term::new(Type::array(kinds.fold(Kind::Nothing, Kind::or)), items, Node::Array))
}

fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        let error = SettingsError::new(format!("this nests deeper than the limit of {MAX_DEPTH}"));
        return Err(error.help("compute its parts one by one"));
    }
    Ok(())
}
