//! The accept loop that every listener with a port shares.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::limits::{ConnectionLimit, Peer};

/// Limits how many callers, of all listeners, are being told at once that there is no room. Further ones are just closed.
static TURNING_AWAY: Semaphore = Semaphore::const_new(48);

/// Hands each connection to `serve`, or beyond the limit to `turn_away`, whose future is dropped unpolled if too many
/// callers are being turned away. Once `stop` changes, it closes the port and waits for those being served.
pub async fn accept_until<S, R>(
    mut stop: watch::Receiver<()>,
    listener: TcpListener,
    max_connections: usize,
    serve: impl Fn(TcpStream, Peer) -> S,
    turn_away: impl Fn(TcpStream) -> R,
) where
    S: Future<Output = ()> + Send + 'static,
    R: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    let mut turned_away = JoinSet::new();
    let limit = ConnectionLimit::new(max_connections);
    let mut is_failing = false;
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = stop.changed() => break,
        };
        while connections.try_join_next().or_else(|| turned_away.try_join_next()).is_some() {}
        let (stream, address) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!("cannot accept a connection: {error}");
                }
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        is_failing = false;
        if limit.make_room().await {
            _ = stream.set_nodelay(true);
            let peer = Peer::new(address);
            limit.add(peer.clone(), connections.spawn(serve(stream, peer)));
        } else {
            let answer = turn_away(stream);
            if let Ok(permit) = TURNING_AWAY.try_acquire() {
                turned_away.spawn(async move {
                    answer.await;
                    drop(permit);
                });
            }
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}
