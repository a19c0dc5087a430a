//! Waits on a condition, with a limit.

use std::time::{Duration, Instant};

/// The pause between looks at a file or a process's state.
pub(crate) const SHORT_PAUSE: Duration = Duration::from_millis(10);
/// The pause between looks that may each start a process, such as `status`.
pub(crate) const LONG_PAUSE: Duration = Duration::from_millis(100);

/// Asks `holds` after each `pause`, and says whether it came to hold within `patience`.
pub fn holds_within(patience: Duration, pause: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !holds() {
        if began.elapsed() > patience {
            return false;
        }
        std::thread::sleep(pause);
    }
    true
}

/// The same for a condition that can fail to be checked, which ends the wait.
pub(crate) fn try_until<E>(
    patience: Duration,
    pause: Duration,
    mut holds: impl FnMut() -> Result<bool, E>,
) -> Result<bool, E> {
    let mut last = Ok(false);
    holds_within(patience, pause, || {
        last = holds();
        !matches!(last, Ok(false))
    });
    last
}
