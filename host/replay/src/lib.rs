//! Runs logged events through today's maps.
//!
//! | Module | Job |
//! |---|---|
//! | `replay`, `replace` | `log replay`: sends events again, and takes their old messages off the queue |
//! | `diff` | `map diff`: shows the payloads that would change |
//! | `trial` | the console's Try page: shows one input's values and payloads |
//! | `history` | the log's entries as events, each with its latest replay |
//! | `retrace` | works out each event's `previous` and `on_change` anew |
//! | `remap` | reads an event again from its original, and makes its payloads |

mod diff;
mod history;
mod remap;
mod replace;
mod replay;
mod retrace;
mod trial;

pub use self::diff::{Change, Compared, Outcome, diff};
pub use self::remap::Payload;
pub use self::replay::{Options, Report, replay};
pub use self::trial::{Sample, Trial, try_out};
