//! Gives the tracker's steps to the source driver, in order.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;
use towline_connector::{
    Concern, Failure, FailureKind, Gap, Position, Received, Record, SourceContext, Subscription, async_trait,
};

use super::mark::{Mark, Place};

/// The tracker reports after each poll, so a longer silence means that the folder hangs.
const SILENCE_LIMIT: Duration = Duration::from_secs(10);

pub(super) enum Step {
    /// Stores a file's records, each with its place. With `fault`, the only one is not a whole row.
    Rows {
        key: String,
        mark: Box<Mark>,
        rows: Vec<(Record, Place)>,
        fault: Option<&'static str>,
    },
    Save(Position),
    Gap {
        detail: String,
        position: Position,
    },
    /// A poll has ended, and has found this problem or none.
    Polled(Option<String>),
}

pub(super) struct Following {
    steps: Receiver<Step>,
    context: SourceContext,
    /// The key and the mark of the pending records' file.
    file: (String, Mark),
    pending: VecDeque<Place>,
}

impl Following {
    pub fn new(steps: Receiver<Step>, context: SourceContext) -> Self {
        Self { steps, context, file: Default::default(), pending: VecDeque::new() }
    }
}

#[async_trait]
impl Subscription for Following {
    async fn receive(&mut self) -> Result<Received, Failure> {
        loop {
            let step = timeout(SILENCE_LIMIT, self.steps.recv()).await;
            self.context.set_problem(Concern::Silence, step.is_err().then_some("its folder does not answer"));
            let Ok(step) = step else { continue };
            match step.ok_or_else(|| Failure::new(FailureKind::LinkDown, "its reader has ended"))? {
                Step::Rows { key, mark, rows, fault } => {
                    let (mut records, places): (Vec<_>, _) = rows.into_iter().unzip();
                    (self.file, self.pending) = ((key, *mark), places);
                    return Ok(match fault.and_then(|reason| Some((reason.into(), records.pop()?))) {
                        Some((reason, record)) => Received::Undecodable { record, reason },
                        None => Received::Records(records),
                    });
                }
                Step::Save(position) => self.context.save_position(position).await?,
                Step::Gap { detail, position } => {
                    self.context
                        .record_gap(Gap { messages: None, detail: &detail, position: Some(position) })
                        .await?;
                }
                Step::Polled(problem) => _ = self.context.set_problem(Concern::Part, problem.as_deref()),
            }
        }
    }

    fn position_after(&self, count: usize) -> Option<Position> {
        let (key, mark) = &self.file;
        Some(Mark { place: *self.pending.get(count.checked_sub(1)?)?, ..mark.clone() }.position(key.clone()))
    }

    async fn acknowledge(&mut self, count: usize) -> Result<(), Failure> {
        self.pending.drain(..count);
        Ok(())
    }
}
