//! Explains a cluster's silence. The library retries a partition that lacks replicas or a leader without a word.

use std::time::Duration;

use rdkafka::metadata::Metadata;
use towline_connector::{Failure, FailureKind};

use crate::client::{Client, Native};

/// Ends shortly before a send's time limit if a partition is short of brokers, and otherwise never.
pub(crate) async fn shortage<T: Native>(client: &Client<T>, topic: &str, time_limit: Duration) -> Failure {
    tokio::time::sleep(time_limit * 3 / 4).await;
    let topic = topic.to_owned();
    let found =
        client.ask(move |client| client.describe(&topic, time_limit / 5).map(|all| weakest_partition(&all)));
    match found.await {
        Ok(Some(failure)) => Failure { timed_out: true, is_unexplained: false, ..failure },
        _ => std::future::pending().await,
    }
}

fn weakest_partition(metadata: &Metadata) -> Option<Failure> {
    let partitions = metadata.topics().first()?.partitions();
    let weakest =
        partitions.iter().min_by_key(|partition| (partition.leader() >= 0, partition.isr().len()))?;
    let (id, in_sync, replicas) = (weakest.id(), weakest.isr().len(), weakest.replicas().len());
    let (said, hint) = if weakest.leader() < 0 {
        (format!("partition {id} has no leader"), "the brokers that hold it are down")
    } else if in_sync < replicas {
        (
            format!("partition {id} has {in_sync} of its {replicas} replicas in sync"),
            "brokers are down, and the topic's `min.insync.replicas` may ask for more",
        )
    } else {
        return None;
    };
    Some(Failure::new(FailureKind::InDoubt, said).hint(hint))
}
