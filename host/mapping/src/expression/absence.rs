//! Works out, before any event, whether an expression can be absent or can need an absent value.

use super::Reference;
use super::node::Node;

/// The ways in which an expression can end. Errors that have nothing to do with absence are left out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Endings {
    is_true: bool,
    is_false: bool,
    pub is_absent: bool,
    /// It needs a value that is absent.
    pub stops: bool,
}

impl Endings {
    const NONE: Self = Self { is_true: false, is_false: false, is_absent: false, stops: false };
    pub const ABSENT: Self = Self { is_absent: true, ..Self::NONE };

    /// Those of a slot.
    pub fn of_slot(is_optional: bool) -> Self {
        Self { is_true: true, is_false: true, is_absent: is_optional, stops: false }
    }

    /// Those of the slot that the expression fills.
    pub fn stored(self) -> Self {
        Self { is_absent: self.is_absent || self.stops, stops: false, ..self }
    }

    pub fn can_have_value(self) -> bool {
        self.is_true || self.is_false
    }

    fn exactly(truth: bool) -> Self {
        Self { is_true: truth, is_false: !truth, ..Self::NONE }
    }

    fn or(self, other: Self) -> Self {
        Self {
            is_true: self.is_true || other.is_true,
            is_false: self.is_false || other.is_false,
            is_absent: self.is_absent || other.is_absent,
            stops: self.stops || other.stops,
        }
    }

    fn can_count_as(self, truth: bool) -> bool {
        if truth { self.is_true } else { self.is_false || self.is_absent }
    }

    fn when_present(self) -> Self {
        Self { is_absent: false, stops: false, ..self }
    }

    fn only_stops(self) -> Self {
        Self { stops: self.stops, ..Self::NONE }
    }
}

/// What is assumed of the event.
pub(crate) struct Scenario<'a> {
    /// How each slot can be. Without a previous event, that event's slots are not asked for.
    pub slot: &'a dyn Fn(usize) -> Endings,
    pub has_previous: bool,
    /// True if an index beyond the end, an empty cell and the like count as absent too.
    pub has_gaps: bool,
}

impl Scenario<'_> {
    /// `present` has the slots that the tests around the node have shown to have a value.
    pub(super) fn endings(&self, node: &Node, present: &mut Vec<Reference>) -> Endings {
        let outer = present.len();
        let endings = match node {
            Node::Constant(value) if value.is_absent() => Endings::ABSENT,
            Node::Constant(value) => Endings::exactly(value.is_true()),
            Node::Slot(reference) if reference.is_previous && !self.has_previous => Endings::ABSENT,
            Node::Slot(reference) if present.contains(reference) => {
                (self.slot)(reference.slot).when_present()
            }
            Node::Slot(reference) => (self.slot)(reference.slot),
            Node::HasPrevious => Endings::exactly(self.has_previous),
            Node::Not(operand) => {
                let inner = self.endings(operand, present);
                Endings { is_true: inner.can_count_as(false), is_false: inner.is_true, ..inner.only_stops() }
            }
            Node::And(operands) => self.of_first_that_is(false, operands, present),
            Node::Or(operands) => self.of_first_that_is(true, operands, present),
            Node::If(parts) => {
                let test = self.endings(&parts[0], present);
                let mut endings = test.only_stops();
                for (truth, branch) in [(true, &parts[1]), (false, &parts[2])] {
                    if test.can_count_as(truth) {
                        note_present(&parts[0], truth, present);
                        endings = endings.or(self.endings(branch, present));
                        present.truncate(outer);
                    }
                }
                endings
            }
            Node::Defined(operand) => {
                let inner = self.endings(operand, present);
                let is_false = inner.stored().is_absent || !matches!(**operand, Node::Slot(_));
                Endings { is_true: inner.is_true || inner.is_false, is_false, ..Endings::NONE }
            }
            Node::Default(parts) => {
                let inner = self.endings(&parts[0], present);
                let is_certain = matches!(parts[0], Node::Slot(_)) && !inner.is_absent;
                if is_certain { inner } else { inner.when_present().or(self.endings(&parts[1], present)) }
            }
            _ => self.of_operation(node, present),
        };
        present.truncate(outer);
        endings
    }

    fn of_first_that_is(&self, truth: bool, operands: &[Node], present: &mut Vec<Reference>) -> Endings {
        let mut endings = Endings::NONE;
        for (index, operand) in operands.iter().enumerate() {
            let own = self.endings(operand, present);
            if index + 1 == operands.len() || !own.can_count_as(!truth) {
                return endings.or(own);
            }
            let deciding = if truth {
                Endings { is_true: own.is_true, ..own.only_stops() }
            } else {
                Endings { is_true: false, ..own }
            };
            endings = endings.or(deciding);
            note_present(operand, !truth, present);
        }
        endings
    }

    /// The endings of a node that needs all of its operands.
    fn of_operation(&self, node: &Node, present: &mut Vec<Reference>) -> Endings {
        let has_gaps = match node {
            Node::Call(function, _) => function.can_be_absent,
            Node::Engine(call, _) => call.can_be_absent,
            Node::Lookup(lookup, _) => lookup.has_gaps(),
            _ => false,
        };
        let mut endings = Endings::of_slot(has_gaps && self.has_gaps);
        for (index, operand) in node.operands().into_iter().enumerate() {
            let own = self.endings(operand, present);
            let is_left_out = index > 0 && matches!((node, operand), (Node::Call(..), Node::Constant(_)));
            let is_item = matches!(node, Node::Array(_)) && !self.has_gaps;
            if own.stops || (own.is_absent && !is_left_out && !is_item) {
                endings.stops = true;
                if !own.is_true && !own.is_false {
                    return endings.only_stops();
                }
            }
        }
        endings
    }
}

/// Adds the slots that must have a value if `test` counts as `truth`.
fn note_present(test: &Node, truth: bool, present: &mut Vec<Reference>) {
    match (test, truth) {
        (Node::Slot(reference), true) => present.push(*reference),
        (Node::Defined(operand), true) if let Node::Slot(reference) = **operand => present.push(reference),
        (Node::Not(operand), _) => note_present(operand, !truth, present),
        (Node::And(operands), true) | (Node::Or(operands), false) => {
            for operand in operands {
                note_present(operand, truth, present);
            }
        }
        _ => {}
    }
}
