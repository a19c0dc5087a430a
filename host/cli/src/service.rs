//! Tells systemd how the node stands. Under any other manager, or none, this does nothing.

use std::time::Duration;

use sd_notify::{NotifyState, notify, watchdog_enabled};

/// Says that the listeners take events, and feeds any watchdog from then on.
pub fn report_ready() {
    _ = notify(false, &[NotifyState::Ready]);
    let mut limit_us = 0;
    if watchdog_enabled(false, &mut limit_us) {
        // The task shares the threads that answer callers, so it falls silent if those are stuck. A hung disk or destination
        // does not silence it, since a restart would not mend those.
        tokio::spawn(async move {
            loop {
                _ = notify(false, &[NotifyState::Watchdog]);
                tokio::time::sleep(Duration::from_micros(limit_us) / 4).await;
            }
        });
    }
}

/// Says that the node has begun to stop.
pub fn report_stopping() {
    _ = notify(false, &[NotifyState::Stopping]);
}
