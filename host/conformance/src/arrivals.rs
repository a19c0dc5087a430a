//! Compares what has arrived with what was sent.

use std::collections::HashSet;
use std::ops::Range;

use crate::Violation;

/// Checks that each of `sent` has arrived, first in order, and again only if it is in `may_repeat`.
pub(crate) fn check(sent: Range<u64>, may_repeat: Range<u64>, arrived: &[u64]) -> Result<(), Violation> {
    let mut seen = HashSet::new();
    let mut firsts = Vec::new();
    let mut repeated = Vec::new();
    for &number in arrived {
        if seen.insert(number) {
            firsts.push(number);
        } else if !may_repeat.contains(&number) {
            repeated.push(number);
        }
    }
    let lost = Vec::from_iter(sent.clone().filter(|number| !seen.contains(number)));
    if !lost.is_empty() {
        return Err(Violation::Lost(lost));
    }
    let unexpected = Vec::from_iter(firsts.iter().copied().filter(|number| !sent.contains(number)));
    if !unexpected.is_empty() {
        return Err(Violation::Unexpected(unexpected));
    }
    if let Some((expected, found)) = sent.zip(firsts).find(|(expected, found)| expected != found) {
        return Err(Violation::OutOfOrder { expected, found });
    }
    if repeated.is_empty() { Ok(()) } else { Err(Violation::Repeated(repeated)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_passes_only_where_it_is_allowed() {
        assert!(check(0..3, 1..3, &[0, 1, 2, 1, 2]).is_ok());
        assert!(
            matches!(check(0..3, 1..3, &[0, 1, 0, 1, 2]), Err(Violation::Repeated(which)) if which == [0])
        );
    }

    #[test]
    fn a_loss_an_unexpected_message_and_a_swap_are_told_apart() {
        assert!(matches!(check(0..3, 0..3, &[0, 2, 2]), Err(Violation::Lost(which)) if which == [1]));
        assert!(matches!(check(0..2, 0..2, &[0, 9, 1]), Err(Violation::Unexpected(which)) if which == [9]));
        assert!(matches!(
            check(0..3, 0..3, &[0, 2, 1, 2]),
            Err(Violation::OutOfOrder { expected: 1, found: 2 })
        ));
    }
}
