//! What the connections of a running listener share, and how each begins.

use std::io;
use std::sync::Arc;

use rustix::net::sockopt::{set_socket_keepalive, set_tcp_keepidle};
use tokio::net::TcpStream;
use towline_connector::content_type::CONTENT_TYPE;
use towline_connector::{Accepted, Record, Rejection, RejectionKind};
use towline_net::{Network, Peer, ServerTls, accept_tls, check_caller};

use super::answering::Answering;
use super::connection::{STALL_LIMIT, serve, within_stall_limit};
use super::submitter::Submitter;
use crate::framing::{Framing, Stray};
use crate::hl7;

pub(super) struct TcpServer {
    pub framing: Framing,
    pub answering: Answering,
    pub max_frame: usize,
    pub tls: Option<ServerTls>,
    pub allow: Option<Vec<Network>>,
    /// True if it connects to a device, which has nobody to send to while that connection is down.
    pub dials: bool,
    pub submitter: Arc<Submitter>,
}

impl TcpServer {
    /// Records that a caller is being dropped because there are too many.
    pub fn turn_away(&self, stream: &TcpStream, limit: usize) {
        let peer = stream.peer_addr().ok();
        let origin = peer.map_or("a TCP caller".into(), |peer| format!("TCP caller {peer}"));
        let reason = format!("the limit of {limit} connections is reached, or that of open files");
        self.submitter.log_rejection(&origin, &[], &reason);
        let is_allowed = peer.is_none_or(|peer| check_caller(self.allow.as_deref(), peer).is_ok());
        if self.answering.is_silent() && is_allowed {
            let detail = format!("{origin} was dropped, and anything that it sent is lost: {reason}");
            self.submitter.record_gap_later(detail);
        } else {
            tracing::warn!("{origin} is dropped: {reason}");
        }
    }

    pub async fn serve(self: Arc<Self>, stream: TcpStream, mut peer: Peer) {
        // Machines are switched off without closing, and must not use up the connections.
        _ = set_socket_keepalive(&stream, true).and(set_tcp_keepidle(&stream, 2 * STALL_LIMIT));
        let origin = format!("TCP caller {}", peer.address);
        let intake = &self.submitter.intake;
        if let Err(reason) = check_caller(self.allow.as_deref(), peer.address) {
            return intake.log_rejection(&origin, None, &[], &reason.to_string());
        }
        let (stream, certificate) = match within_stall_limit(accept_tls(stream, self.tls.as_ref())).await {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return intake.log_rejection(&origin, None, &[], &format!("TLS: {error}"));
            }
            // A port check connects and says nothing.
            Err(_) => return,
        };
        peer.name = certificate.name();
        serve(&self, stream, &peer, &origin).await;
    }

    /// Frames that came together share one sync, unless one of them is rejected.
    pub async fn submit_all(&self, mut frames: Vec<Record>, origin: &str, answers: &mut Vec<u8>) {
        let Self { submitter, answering, framing, .. } = self;
        let is_hl7 = matches!(answering, Answering::Hl7);
        let check = |frame: &Record| if is_hl7 { hl7::check_message(&frame.body) } else { Ok(()) };
        for frame in frames.iter_mut().filter(|_| is_hl7 && submitter.target.map().is_some()) {
            frame.headers.extend(hl7::content_type(&frame.body).map(|kind| (CONTENT_TYPE.into(), kind)));
        }
        if frames.len() > 1
            && frames.iter().all(|frame| check(frame).is_ok())
            && submitter.intake.try_submit_all(&submitter.target, &frames, None).await
        {
            for frame in &frames {
                answering.write(framing, &frame.body, &Ok(Accepted::default()), answers);
            }
        } else if answering.is_silent() {
            submitter.store_all(frames, origin).await;
        } else {
            for frame in frames {
                let body = frame.body.clone();
                let result = match check(&frame) {
                    Ok(()) => submitter.submit(frame, origin).await,
                    Err(unfit) => {
                        submitter.log_rejection(origin, &body, &unfit.to_string());
                        Err(Rejection::new(RejectionKind::Malformed, unfit))
                    }
                };
                answering.write(framing, &body, &result, answers);
            }
        }
    }

    /// Accounts for text outside a frame. A sender that gets answers sends again what has not been confirmed.
    pub async fn set_aside(&self, stray: &Stray, origin: &str, answers: &mut Vec<u8>) {
        let Self { submitter, answering, framing, .. } = self;
        let reason = stray.reason();
        if !answering.is_silent() {
            submitter.log_rejection(origin, &stray.bytes, reason);
            if stray.is_ended {
                answering.write(
                    framing,
                    &stray.bytes,
                    &Err(Rejection::new(RejectionKind::Malformed, reason)),
                    answers,
                );
            }
        } else if let Err(error) = submitter.keep_fragment(stray.bytes.clone(), origin, reason).await {
            submitter.record_gap(None, &format!("part of what {origin} sent is lost: {error}")).await;
        }
    }
}
