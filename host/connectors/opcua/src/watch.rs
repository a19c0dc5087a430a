//! A subscription to the tags' changes. The library's own would acknowledge each report before its sync.

use std::sync::Arc;
use std::time::{Duration, Instant};

use opcua::client::UARequest;
use opcua::client::services::{CreateMonitoredItems, CreateSubscription, DeleteMonitoredItems};
use opcua::types::{
    DataChangeNotification, DataValue, MonitoredItemCreateRequest, MonitoringMode, MonitoringParameters,
    NodeId, NotificationMessage, StatusChangeNotification, StatusCode, TimestampsToReturn,
};
use towline_connector::{Failure, FailureKind, async_trait};
use towline_machine::{Changes, Watch};

use crate::connection::Connection;
use crate::reports::Reports;

/// Values, each with the index of its tag.
type Values = Vec<(usize, DataValue)>;

/// Small PLCs slow down sharply when they are asked for more at once.
const ITEMS_PER_REQUEST: usize = 100;
/// How many of a tag's changes the server is asked to keep while the node is busy.
const QUEUE_SIZE: u32 = 100;
const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// How many keep-alives the server waits for a node that is full, before it ends the subscription.
const KEEP_ALIVES_PER_LIFETIME: u32 = 600;
/// Tags vanish while a PLC is programmed, so those that are missing are asked for again this often.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Subscription {
    connection: Arc<Connection>,
    id: u32,
    interval: Duration,
    reports: Reports,
    nodes: Vec<NodeId>,
    /// The server's id for each tag that it monitors.
    items: Vec<Option<u32>>,
    /// The tags to ask for at `retry_at`.
    missing: Vec<usize>,
    retry_at: Instant,
    next_report: u32,
}

impl Subscription {
    pub async fn create(
        connection: Arc<Connection>,
        nodes: Vec<NodeId>,
        interval: Duration,
    ) -> Result<Self, Failure> {
        let keep_alive_count = KEEP_ALIVE.div_duration_f64(interval).ceil() as u32;
        let request = CreateSubscription::new(&connection.session)
            .publishing_interval(interval)
            .max_keep_alive_count(keep_alive_count)
            .max_lifetime_count(keep_alive_count.saturating_mul(KEEP_ALIVES_PER_LIFETIME))
            .publishing_enabled(true);
        let granted = connection.call(request.send(connection.session.channel())).await?;
        let milliseconds = granted.revised_publishing_interval
            * f64::from(granted.revised_max_keep_alive_count.saturating_add(1));
        let keep_alive = Duration::from_millis((milliseconds as u32).into());
        Ok(Self {
            id: granted.subscription_id,
            interval,
            reports: Reports::new(
                connection.clone(),
                granted.subscription_id,
                keep_alive + connection.timeout,
            ),
            connection,
            items: vec![None; nodes.len()],
            missing: (0..nodes.len()).collect(),
            nodes,
            retry_at: Instant::now(),
            next_report: 1,
        })
    }

    /// Asks for some tags, and gives the status of each that the server refuses.
    async fn monitor(&mut self, tags: &[usize]) -> Result<Vec<(usize, DataValue)>, Failure> {
        let Self { connection, items, .. } = self;
        let session = &connection.session;
        let stale = Vec::from_iter(tags.iter().filter_map(|tag| items[*tag].take()));
        if !stale.is_empty() {
            connection
                .call(
                    DeleteMonitoredItems::new(self.id, session)
                        .items_to_delete(stale)
                        .send(session.channel()),
                )
                .await?;
        }
        let item = |tag: &usize| {
            let parameters = MonitoringParameters {
                // The library takes 0 for no handle.
                client_handle: *tag as u32 + 1,
                sampling_interval: self.interval.as_secs_f64() * 1000.0,
                queue_size: QUEUE_SIZE,
                discard_oldest: true,
                ..MonitoringParameters::default()
            };
            MonitoredItemCreateRequest::new(
                self.nodes[*tag].clone().into(),
                MonitoringMode::Reporting,
                parameters,
            )
        };
        let request = CreateMonitoredItems::new(self.id, session)
            .timestamps_to_return(TimestampsToReturn::Source)
            .items_to_create(tags.iter().map(item).collect());
        let mut refused = Vec::new();
        for (tag, created) in tags.iter().zip(connection.call(request.send(session.channel())).await?.results)
        {
            if created.result.status_code.is_bad() {
                refused.push((
                    *tag,
                    DataValue { status: Some(created.result.status_code), ..DataValue::null() },
                ));
                self.missing.push(*tag);
            } else {
                items[*tag] = Some(created.result.monitored_item_id);
            }
        }
        Ok(refused)
    }

    async fn monitor_missing(&mut self) -> Result<Vec<(usize, DataValue)>, Failure> {
        let mut missing = std::mem::take(&mut self.missing);
        missing.sort_unstable();
        missing.dedup();
        let mut refused = Vec::new();
        for tags in missing.chunks(ITEMS_PER_REQUEST) {
            refused.extend(self.monitor(tags).await?);
        }
        self.retry_at = Instant::now() + RETRY_INTERVAL;
        Ok(refused)
    }

    /// Gives a report's values in the order of their times, and any loss that it shows.
    fn read_report(&mut self, report: NotificationMessage) -> Result<(Values, Option<String>), Failure> {
        let notifications = report.notification_data.unwrap_or_default();
        if notifications.is_empty() {
            return Ok((Vec::new(), None));
        }
        let mut loss = (report.sequence_number > self.next_report && self.next_report > 1).then(|| {
            format!(
                "the server has dropped {} report(s) of changes",
                report.sequence_number - self.next_report
            )
        });
        self.next_report = report.sequence_number.checked_add(1).unwrap_or(1);
        let mut values = Vec::new();
        for notification in notifications {
            if let Some(change) = notification.inner_as::<StatusChangeNotification>() {
                let problem =
                    format!("the server has ended the subscription: {}", change.status.sub_code().name());
                return Err(Failure::new(FailureKind::LinkDown, problem));
            }
            let items = notification
                .into_inner_as::<DataChangeNotification>()
                .and_then(|change| change.monitored_items);
            for item in items.unwrap_or_default() {
                let Some(tag) =
                    (item.client_handle as usize).checked_sub(1).filter(|tag| *tag < self.nodes.len())
                else {
                    continue;
                };
                let status = item.value.status.unwrap_or_default();
                if status.overflow() {
                    loss = Some("tags changed more often than the server could keep for the node, so some values are lost".into());
                } else if status == StatusCode::BadNodeIdUnknown {
                    self.missing.push(tag);
                }
                values.push((tag, item.value));
            }
        }
        Ok((in_order_of_time(values), loss))
    }
}

/// Servers list all of one tag's changes before the next tag's. Each tag keeps its own order, even if a clock steps back.
fn in_order_of_time(mut values: Vec<(usize, DataValue)>) -> Vec<(usize, DataValue)> {
    values.sort_by_key(|(tag, _)| *tag);
    let mut latest = (usize::MAX, 0);
    let mut timed = Vec::from_iter(values.into_iter().map(|(tag, value)| {
        let ticks = value.source_timestamp.map_or(0, |time| time.checked_ticks());
        latest = (tag, if latest.0 == tag { ticks.max(latest.1) } else { ticks });
        (latest.1, (tag, value))
    }));
    timed.sort_by_key(|(ticks, _)| *ticks);
    timed.into_iter().map(|(_, value)| value).collect()
}

#[async_trait]
impl Watch for Subscription {
    async fn next(&mut self) -> Result<Changes, Failure> {
        let (values, loss) = if !self.missing.is_empty() && Instant::now() >= self.retry_at {
            (self.monitor_missing().await?, None)
        } else {
            let report = self.reports.next().await?;
            self.read_report(report)?
        };
        let (tags, values): (Vec<_>, Vec<_>) = values.into_iter().unzip();
        Ok(Changes {
            readings: tags.into_iter().zip(self.connection.convert(&values).await?).collect(),
            loss,
        })
    }
}
