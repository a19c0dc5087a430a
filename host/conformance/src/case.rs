//! What the suite puts a connector through.

/// One thing that is tried. Each also checks that nothing is lost, that first arrivals are in order, that no good message
/// becomes a dead letter, that every ledger balances, and that `status` has no problem left at the end.
///
/// A duplicate is allowed only under [`crate::Guarantee::AtLeastOnce`], and only in a case that can lose an acknowledgement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Case {
    /// The far end is down when the node starts. `validate` fails at the right stage, and `status` reports the outage.
    /// For a source, the link also breaks later. A listener's `validate` fails when another program has its port.
    Outage,
    /// `validate` passes, with the node stopped and with it running.
    Validate,
    /// Nothing goes wrong. Messages arrive once each, and a source keeps its subscription, although `validate` runs meanwhile.
    Steady,
    /// The password is wrong. `validate` names the login, `status` has a problem, the log does not show the password, and
    /// messages wait until it is mended.
    BadLogin,
    /// The same for a certificate from an unknown authority. It is for destinations only.
    BadCertificate,
    /// One message can never be taken. It is kept with a reason or given back, and the others pass it.
    Poison,
    /// The same for a message beyond [`crate::MAX_MESSAGE_BYTES`]. It is for destinations only.
    Oversized,
    /// The far end goes silent with its connections open. The node gives up waiting, reports that, and recovers.
    Hang,
    /// The node's queue is full. It acknowledges nothing that it has no room for, and reports the wait.
    FullQueue,
    /// The far end is full, and says "not now". It is for destinations only.
    FullFarEnd,
    /// The far end crashes with messages on their way.
    Crash,
    /// The node is killed as it begins to write a record that it has received. It is for sources only.
    ///
    /// The kernel ends the node at its next write to any file, so a late write of another kind can end it a moment early.
    KillBeforeSync,
    /// The node is killed when the receiving end has a message, while the acknowledgement is held in the relay.
    KillBeforeAcknowledgement,
    /// The node is killed after the acknowledgement has got through.
    KillAfterAcknowledgement,
    /// The node and its worker processes are killed by turns while messages flow, as often as [`crate::Suite::kills`] says.
    Kills,
}
