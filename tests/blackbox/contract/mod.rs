//! What every transport promises, as one set of scenarios. Each kind of destination lists those that it can meet with.

mod servers;
mod stand_ins;

use std::collections::HashSet;

use crate::support::*;

/// A destination. It wants the password `secret`, and refuses the text `poison` and a message of 200 kB.
trait Peer {
    const IS_EXACTLY_ONCE: bool = false;

    /// With `tls`, it has a certificate from that authority.
    fn down(tls: Option<&Authority>) -> Self;

    /// A site whose transport leads to it. `tls` is empty, or that setting.
    fn site(&self, tls: &str) -> Site;

    fn start(&mut self);

    /// Drops its connections and whatever it has not confirmed, and comes back.
    fn crash(&mut self);

    fn freeze(&self, is_frozen: bool);

    /// The numbers of all events so far, as its own client reads them.
    fn arrived(&mut self) -> Vec<u64>;
}

fn up<P: Peer>() -> (P, Site) {
    let mut peer = P::down(None);
    peer.start();
    let site = peer.site("");
    (peer, site)
}

/// First arrivals are in order, and nothing is missing.
#[track_caller]
fn assert_delivered<P: Peer>(peer: &mut P, site: &Site, count: u64) {
    let ledger = site.wait_until("/depth", 0)["ledger"].take();
    assert_eq!([&ledger["accepted"], &ledger["delivered"]], [count, count]);
    let (mut arrived, mut seen) = (peer.arrived(), HashSet::new());
    arrived.retain(|number| P::IS_EXACTLY_ONCE || seen.insert(*number));
    assert_eq!(arrived, all(0..count));
}

fn down_at_start<P: Peer>() {
    let mut peer = P::down(None);
    let site = peer.site("");
    assert_has(&site.fails(1, "validate"), &["FAILED"]);
    let node = site.start();
    node.accept(0..100);
    site.wait_until("/storing_and_forwarding", true);
    peer.start();
    assert_delivered(&mut peer, &site, 100);
    site.ok("validate");
}

fn killed_mid_batch<P: Peer>() {
    let (mut peer, site) = up::<P>();
    site.edit("defaults: {", "defaults: {batch: {max_messages: 20}, ");
    let node = site.start();
    for round in 0..3 {
        node.accept(round * 1000..round * 1000 + 1);
        site.wait_until("/depth", 0);
        // The backlog is on its way as the caller is answered.
        node.accept(round * 1000 + 1..(round + 1) * 1000);
        peer.crash();
    }
    assert_delivered(&mut peer, &site, 3000);
}

fn frozen<P: Peer>() {
    let (mut peer, site) = up::<P>();
    site.edit("defaults: {", "defaults: {timeouts: {connection: 1s, execution: 1s}, ");
    let node = site.start();
    node.accept(0..10);
    site.wait_until("/depth", 0);
    peer.freeze(true);
    node.accept(10..20);
    eventually("it has given up waiting", || {
        site.transport()["last_error"].to_string().contains("within 1s")
    });
    node.accept(20..30);
    assert_eq!(site.transport()["depth"], 20);
    peer.freeze(false);
    assert_delivered(&mut peer, &site, 30);
}

/// The queue is held, with nothing dead-lettered, until `mend` has been at the settings.
fn held_until_mended<P: Peer>(peer: &mut P, site: &Site, cause: &str, mend: impl Fn()) {
    assert_has(&site.fails(1, "validate"), &["FAILED", cause]);
    let node = site.start();
    node.accept(0..10);
    assert_eq!(site.wait_until("/last_error/kind", "misconfigured")["depth"], 10);
    node.stop();
    assert!(!site.read("stderr").contains("guess"));
    mend();
    let _node = site.start();
    assert_delivered(peer, site, 10);
}

fn wrong_password<P: Peer>() {
    let (mut peer, site) = up::<P>();
    site.edit("secret", "guess");
    held_until_mended(&mut peer, &site, "login", || site.edit("guess", "secret"));
}

fn bad_certificate<P: Peer>() {
    let authority = Authority::new();
    let mut peer = P::down(Some(&authority));
    peer.start();
    let site = peer.site("tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client.key}");
    Authority::new().install(&site);
    held_until_mended(&mut peer, &site, "`tls.ca_file`", || authority.install(&site));
}

/// The others arrive once each, and in order.
fn one_is_moved_aside<P: Peer>(text: &str) {
    let (mut peer, site) = up::<P>();
    site.ok("transport stop t");
    let node = site.start();
    assert_eq!(
        node.post("/maps/m", [events(0..30), order(999, text), events(30..60)].concat()).status(),
        202
    );
    site.ok("transport start t");
    let ledger = site.wait_until("/depth", 0)["ledger"].take();
    assert_eq!([&ledger["delivered"], &ledger["dead_lettered"]], [60, 1]);
    assert_has(&site.ok("queue get DEAD.LETTER"), &["999"]);
    assert_eq!(peer.arrived(), all(0..60));
}

fn one_refused<P: Peer>() {
    one_is_moved_aside::<P>("poison");
}

fn one_oversized<P: Peer>() {
    let mut rng = fastrand::Rng::with_seed(1);
    one_is_moved_aside::<P>(&(0..200_000).map(|_| rng.alphanumeric()).collect::<String>());
}

macro_rules! contract {
    ($(#[$needs:meta])? $module:ident, $peer:ty: $scenario:ident $($more:ident)*) => {
        mod $module {
            contract!(@each $(#[$needs])? $peer: $scenario $($more)*);
        }
    };
    (@each $(#[$needs:meta])? $peer:ty:) => {};
    (@each $(#[$needs:meta])? $peer:ty: $scenario:ident $($more:ident)*) => {
        #[test]
        $(#[$needs])?
        fn $scenario() {
            super::$scenario::<$peer>();
        }
        contract!(@each $(#[$needs])? $peer: $($more)*);
    };
}

contract!(file, super::stand_ins::Folder: down_at_start);
contract!(http, super::stand_ins::Web<false>: down_at_start killed_mid_batch frozen wrong_password bad_certificate one_refused one_oversized);
contract!(tcp, super::stand_ins::Host: down_at_start killed_mid_batch frozen bad_certificate one_refused one_oversized);
contract!(node, super::servers::Hub: down_at_start killed_mid_batch frozen wrong_password bad_certificate one_oversized);
contract!(wmq, super::stand_ins::QueueManager: down_at_start killed_mid_batch frozen wrong_password one_oversized);
contract!(wmq_rest, super::stand_ins::Web<true>: down_at_start killed_mid_batch frozen wrong_password bad_certificate one_refused one_oversized);
contract!(
    #[ignore = "needs `tests/servers install`"]
    mqtt, super::servers::Mosquitto: down_at_start killed_mid_batch frozen wrong_password bad_certificate one_refused one_oversized
);
contract!(
    #[ignore = "needs `tests/servers install`"]
    postgres, super::servers::Postgres: down_at_start killed_mid_batch frozen wrong_password bad_certificate one_refused one_oversized
);
contract!(
    #[ignore = "needs `tests/servers install`"]
    amqp, super::servers::RabbitMq: down_at_start killed_mid_batch frozen wrong_password bad_certificate one_oversized
);
#[cfg(feature = "kafka")]
contract!(
    #[ignore = "needs `tests/servers install`"]
    kafka, super::servers::Kafka: down_at_start killed_mid_batch frozen wrong_password bad_certificate one_oversized
);
