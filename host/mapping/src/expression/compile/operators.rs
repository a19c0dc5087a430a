//! Arithmetic, and the joining of texts and arrays.

use minijinja::machinery::ast::{BinOp, BinOpKind, CompareOpKind, Expr};
use towline_settings::SettingsError;

use super::{Compiler, Result, Term, builtin, check_depth, item_by_item};
use crate::expression::node::Node;
use crate::expression::{Kind, Operator, Type, Value};

impl Compiler<'_> {
    /// Goes along the left operands in a loop, since a sum can have thousands of terms.
    pub(super) fn binary(&mut self, last: &BinOp) -> Result<Term> {
        let mut chain = vec![last];
        let mut first = &last.left;
        while let Expr::BinOp(binary) = first {
            chain.push(binary);
            first = &binary.left;
        }
        let mut left = self.term(first)?;
        for binary in chain.into_iter().rev() {
            left = self.operation(left, binary.op, &binary.right)?;
            check_depth(left.depth)?;
        }
        Ok(left)
    }

    fn operation(&mut self, left: Term, kind: BinOpKind, right: &Expr) -> Result<Term> {
        let operator = match kind {
            BinOpKind::Add => Operator::Add,
            BinOpKind::Sub => Operator::Subtract,
            BinOpKind::Mul => Operator::Multiply,
            BinOpKind::Div => Operator::Divide,
            BinOpKind::FloorDiv => Operator::FloorDivide,
            BinOpKind::Rem => Operator::Remainder,
            BinOpKind::Pow => Operator::Power,
            BinOpKind::Eq => return self.comparison(left, CompareOpKind::Eq, right),
            BinOpKind::Ne => return self.comparison(left, CompareOpKind::Ne, right),
            BinOpKind::Lt => return self.comparison(left, CompareOpKind::Lt, right),
            BinOpKind::Lte => return self.comparison(left, CompareOpKind::Lte, right),
            BinOpKind::Gt => return self.comparison(left, CompareOpKind::Gt, right),
            BinOpKind::Gte => return self.comparison(left, CompareOpKind::Gte, right),
            BinOpKind::In => return self.comparison(left, CompareOpKind::In, right),
            BinOpKind::ScAnd | BinOpKind::ScOr => {
                let right = self.term(right)?;
                return self.junction(left, matches!(kind, BinOpKind::ScOr), right);
            }
            BinOpKind::Concat => {
                let right = self.term(right)?;
                let operands = [self.spelt(left)?, self.spelt(right)?];
                return item_by_item(operands, |[left, right]| Ok(concatenation(left, right)));
            }
        };
        let right = self.term(right)?;
        self.arithmetic(left, operator, right)
    }

    pub(super) fn arithmetic(&self, left: Term, operator: Operator, right: Term) -> Result<Term> {
        let left = left.without_objects()?;
        let right = right.without_objects()?;
        let both = [left.of, right.of];
        let are_numbers = both.iter().all(|of| of.kind != Kind::Any && of.kind.as_number().is_some());
        let may_be_arrays = both.iter().all(|of| of.is_array || of.is(Kind::Any));
        let goes_by_item = are_numbers && both.iter().any(|of| self.goes_by_item(*of));
        if operator == Operator::Add && may_be_arrays && !goes_by_item {
            let of = Type { is_of_list: false, ..left.of.or(right.of) };
            return Ok(Term::call(&builtin::ADD, of, vec![left, right]));
        } else if operator == Operator::Multiply && !are_numbers && both.iter().any(|of| of.is_array) {
            return Err(SettingsError::new("an array cannot be multiplied, unless it has numbers"));
        }
        // In `weight * count`, a weight that is a text by mistake must not be repeated.
        let is_mistake = |term: &&Term| {
            term.of.is(Kind::Text)
                && term.as_constant().is_none()
                && (!self.is_condition() || term.why_text().is_some())
        };
        if operator == Operator::Multiply
            && let Some(text) = [&left, &right].into_iter().find(is_mistake)
        {
            return Err(not_a_number(text));
        }
        item_by_item([left, right], |[left, right]| calculation(left, operator, right))
    }
}

fn not_a_number(term: &Term) -> SettingsError {
    let help = "give the input a number's type, or write `text | decimal`; `~` joins texts";
    SettingsError::new(format!("this calculates with {}", term.of.name()))
        .help(term.why_text().unwrap_or_else(|| help.into()))
}

fn concatenation(left: Term, right: Term) -> Term {
    match left.node {
        Node::Call(function, mut operands) if std::ptr::eq(function, &builtin::CONCATENATE) => {
            operands.push(right.node);
            Term { node: Node::Call(function, operands), depth: left.depth.max(right.depth + 1), ..left }
        }
        _ => Term::call(&builtin::CONCATENATE, Kind::Text, vec![left, right]),
    }
}

/// Arithmetic on two single values.
pub(super) fn calculation(left: Term, operator: Operator, right: Term) -> Result<Term> {
    use Kind::{Any, Bool, Integer, Nothing, Text, Time};
    let kinds = (left.of.kind, right.of.kind);
    match (operator, kinds) {
        (Operator::Add, (Text, Text | Nothing) | (Nothing, Text)) => return Ok(concatenation(left, right)),
        (Operator::Add, (Text, Any) | (Any, Text)) => {
            return Ok(Term::call(&builtin::ADD, Text, vec![left, right]));
        }
        (
            Operator::Multiply,
            (Text, Integer | Bool | Any | Nothing) | (Integer | Bool | Any | Nothing, Text),
        ) => {
            return Ok(Term::call(&builtin::MULTIPLY, Text, vec![left, right]));
        }
        (Operator::Multiply, (Any, Integer | Any) | (Integer, Any)) => {
            return Ok(Term::call(&builtin::MULTIPLY, Any, vec![left, right]));
        }
        _ => {}
    }
    let Some((left_kind, right_kind)) = kinds.0.as_number().zip(kinds.1.as_number()) else {
        return Err(not_a_number(if kinds.0.as_number().is_none() { &left } else { &right }));
    };
    let is_natural = matches!(right.as_constant(), Some(Value::Number(number)) if !number.is_negative());
    let kind = match operator {
        _ if left_kind.min(right_kind) == Nothing => Nothing,
        Operator::FloorDivide => Integer,
        Operator::Divide => left_kind.max(right_kind).max(Kind::Decimal),
        Operator::Power if right_kind != Integer => left_kind.max(Kind::Float),
        Operator::Power if !is_natural => left_kind.max(Kind::Decimal),
        _ => left_kind.max(right_kind),
    };
    let number = match left.node {
        Node::Arithmetic(first, mut rest) => {
            rest.push((operator, right.node));
            Term {
                node: Node::Arithmetic(first, rest),
                of: kind.into(),
                depth: left.depth.max(right.depth + 1),
            }
        }
        _ => Term::of(kind, [left, right], |[left, right]| {
            Node::Arithmetic(left.into(), vec![(operator, right)])
        }),
    };
    let is_time = match (operator, kinds) {
        (Operator::Add | Operator::Subtract, (Time, seconds)) | (Operator::Add, (seconds, Time)) => {
            seconds.is_number()
        }
        _ => false,
    };
    Ok(if is_time { Term::call(&builtin::TIME_OF_SECONDS, Time, vec![number]) } else { number })
}
