//! Comparisons, `and`, `or`, `if` and `default`.

use std::cmp::Ordering;

use minijinja::machinery::ast::{Compare, CompareOpKind, Expr, IfExpr};
use towline_settings::SettingsError;

use super::names::{Place, look_up};
use super::{Compiler, Result, Term, array, builtin, item_by_item};
use crate::expression::node::Node;
use crate::expression::{Kind, Type, Value, engine};
use crate::lookup::Lookup;

impl Compiler<'_> {
    /// `a < b < c` is `a < b and b < c`.
    pub(super) fn comparison_chain(&mut self, chain: &Compare) -> Result<Term> {
        let mut result = None;
        let mut left = &chain.expr;
        for step in &chain.ops {
            let operand = self.term(left)?;
            let link = self.comparison(operand, step.op, &step.expr)?;
            result = Some(match result {
                Some(earlier) => self.junction(earlier, false, link)?,
                None => link,
            });
            left = &step.expr;
        }
        result.map_or_else(|| self.term(left), Ok)
    }

    pub(super) fn comparison(&mut self, left: Term, kind: CompareOpKind, right: &Expr) -> Result<Term> {
        let holds = match kind {
            CompareOpKind::Eq => Ordering::is_eq,
            CompareOpKind::Ne => Ordering::is_ne,
            CompareOpKind::Lt => Ordering::is_lt,
            CompareOpKind::Lte => Ordering::is_le,
            CompareOpKind::Gt => Ordering::is_gt,
            CompareOpKind::Gte => Ordering::is_ge,
            CompareOpKind::In => return self.membership(left, right),
            CompareOpKind::NotIn => {
                return item_by_item([self.membership(left, right)?], |[is_in]| Ok(is_in.not()));
            }
        };
        let operands = [left.without_objects()?, self.term(right)?.without_objects()?];
        let compare = |[left, right]: [Term; 2]| {
            check_comparable(&left, &right)?;
            Ok(Term::of(Kind::Bool, [left, right], |pair| Node::Compare(holds, pair.into())))
        };
        let is_equality = matches!(kind, CompareOpKind::Eq | CompareOpKind::Ne);
        let are_whole = is_equality && operands.iter().all(|each| each.of.is_array || each.of.is_unknown());
        if !are_whole && operands.iter().any(|each| self.goes_by_item(each.of)) {
            item_by_item(operands, compare)
        } else {
            compare(operands)
        }
    }

    fn membership(&mut self, item: Term, container: &Expr) -> Result<Term> {
        let item = item.without_objects()?;
        let is_by_item = self.goes_by_item(item.of);
        let sought = Term { of: if is_by_item { item.of.kind.into() } else { item.of }, ..item.clone() };
        let container = match container {
            Expr::List(list) => self.choices(&sought, &list.items)?,
            Expr::Tuple(tuple) => self.choices(&sought, &tuple.items)?,
            _ => match self.place(container)? {
                Place::Table(table) => return look_up(Lookup::of_keys(table), item),
                place => self.value_at(place)?.without_objects()?,
            },
        };
        if container.of.is_array {
            check_comparable(&sought, &Term { of: container.of.kind.into(), ..container.clone() })?;
        } else if container.of.kind != Kind::Text && !container.of.is_unknown() {
            return Err(SettingsError::new(format!("nothing is `in` {}", container.of.name())));
        }
        let item = if container.of.is(Kind::Text) { self.spelt(item)? } else { item };
        let operands = [item, Term { of: Kind::Any.into(), ..container }];
        let is_in = |operands: [Term; 2]| Ok(Term::call(&builtin::IS_IN, Kind::Bool, operands.into()));
        if is_by_item { item_by_item(operands, is_in) } else { is_in(operands) }
    }

    /// The array that is written after `in`.
    fn choices(&mut self, sought: &Term, trees: &[Expr]) -> Result<Term> {
        let choices = self.terms(trees)?;
        for choice in &choices {
            check_comparable(sought, choice)?;
        }
        array(choices)
    }

    /// Whether `not`, `and`, `or` and `if` test each of this term's items, rather than whether it has any.
    pub(super) fn tests_by_item(&self, term: &Term) -> bool {
        term.of.kind == Kind::Bool && self.goes_by_item(term.of)
    }

    /// Rejects a truth for each item where one is needed, since any array that is not empty would count as true.
    pub(super) fn check_is_one_truth(&self, term: &Term) -> Result<()> {
        if self.is_condition() && self.tests_by_item(term) {
            return Err(SettingsError::new("this is true or false for each item, and not for the event")
                .help("write `(…) | max` if one item is enough, or `(…) | min` if all are needed"));
        }
        Ok(())
    }

    pub(super) fn junction(&self, left: Term, is_or: bool, right: Term) -> Result<Term> {
        let join = |[mut left, mut right]: [Term; 2]| {
            // These give one of their operands. A computed value that ends in a boolean is always meant to be one.
            let of = if right.of.is(Kind::Bool) && !self.is_condition() {
                let is_same = matches!((&left.node, is_or), (Node::And(_), false) | (Node::Or(_), true));
                if !is_same || !left.of.is(Kind::Bool) {
                    left = left.not().not();
                }
                right = right.not().not();
                right.of
            } else {
                left.of.or(right.of)
            };
            let depth = left.depth.max(right.depth + 1);
            let make = if is_or { Node::Or } else { Node::And };
            Ok(match (left.node, is_or) {
                (Node::And(mut operands), false) | (Node::Or(mut operands), true) => {
                    operands.push(right.node);
                    Term { node: make(operands), of, depth }
                }
                (node, _) => Term::new(of, vec![Term { node, ..left }, right], make),
            })
        };
        let is_by_item = self.tests_by_item(&left) || self.tests_by_item(&right);
        if is_by_item { item_by_item([left, right], join) } else { join([left, right]) }
    }

    pub(super) fn choice(&mut self, choice: &IfExpr) -> Result<Term> {
        let test = self.term(&choice.test_expr)?;
        let then = self.term(&choice.true_expr)?;
        let otherwise = match &choice.false_expr {
            Some(tree) => self.term(tree)?,
            None if self.is_condition() => Term::constant(engine::nothing(), Kind::Nothing),
            None => Term::absent(),
        };
        let is_by_item = self.tests_by_item(&test);
        let parts = [test, then, otherwise];
        if is_by_item { item_by_item(parts, |parts| Ok(if_else(parts))) } else { Ok(if_else(parts)) }
    }

    /// `value | default(fallback, is_lax)`. A lax one also replaces what is false, zero or empty.
    pub(super) fn with_default(&self, value: Term, fallback: Term, is_lax: Option<Term>) -> Result<Term> {
        let replace = |[value, fallback, is_lax]: [Term; 3]| {
            let strict = or_else(value.clone(), fallback.clone());
            let present = or_else(value, Term::absent());
            let lax = Term::new(strict.of, vec![present, fallback], Node::Or);
            Ok(match is_lax.as_constant().map(Value::is_true) {
                Some(true) => lax,
                Some(false) => strict,
                None => if_else([is_lax, lax, strict]),
            })
        };
        let is_by_item = self.goes_by_item(value.of)
            && (!fallback.of.is_array || (value.of.is_of_list && fallback.of.is_of_list));
        let operands = [value, fallback, is_lax.unwrap_or_else(Term::absent)];
        if is_by_item { item_by_item(operands, replace) } else { replace(operands) }
    }
}

pub(super) fn or_else(value: Term, fallback: Term) -> Term {
    Term::of(value.of.or(fallback.of), [value, fallback], |parts| Node::Default(parts.into()))
}

fn if_else(parts: [Term; 3]) -> Term {
    Term::of(parts[1].of.or(parts[2].of), parts, |parts| Node::If(parts.into()))
}

/// Rejects a comparison of different types, which would give the same answer whatever their values.
fn check_comparable(left: &Term, right: &Term) -> Result<()> {
    if [left, right].iter().any(|term| term.as_constant().is_some_and(Value::is_absent)) {
        return Err(SettingsError::new("nothing compares with `none`").help("write `value is defined`"));
    }
    let is_plain = |term: &Term| matches!(term.node, Node::Slot(_) | Node::Constant(_) | Node::Item(_));
    let is_alike = |left: Type, right: Type| {
        left.kind.is_unknown() || right.kind.is_unknown() || left.or(right).kind != Kind::Any
    };
    // What is calculated from a time or a boolean can be compared as the number that it is.
    let are_numbers = left.of.kind.as_number().is_some()
        && right.of.kind.as_number().is_some()
        && !(is_plain(left) && is_plain(right));
    let is_same_shape =
        left.of.is_array == right.of.is_array || left.of.is_unknown() || right.of.is_unknown();
    if is_same_shape && (are_numbers || is_alike(left.of, right.of)) {
        return Ok(());
    }
    let name = |of: Type| if is_same_shape { Type::from(of.kind).name() } else { of.name() };
    let help = "a text is in quotes, a number is not, and a time is written at('2027-01-01T08:00:00Z')";
    Err(SettingsError::new(format!("this compares {} with {}", name(left.of), name(right.of)))
        .help(left.why_text().or_else(|| right.why_text()).unwrap_or_else(|| help.into())))
}
