//! The mode for handlers that call out: a lease while they run, and a receipt afterwards.

use std::time::Duration;

use axum::response::Response;

use super::admitted::Admitted;
use super::extract::DownstreamKey;
use super::reply::{self, Reply};
use super::service::Inner;
use crate::guard::{Held, Leases, TakeResult};
use crate::store::leases::{LeaseId, LeaseKind};
use crate::store::{Session, receipts};
use crate::tx::Trace;
use crate::{Error, Result};

pub(super) async fn run(
    inner: impl Inner,
    request: &Admitted,
    leases: &Leases,
    term: Duration,
) -> Result<Response> {
    let id = LeaseId {
        kind: LeaseKind::Request,
        scope: request.key.source.clone(),
        name: request.key.seq.clone(),
    };
    let taking = Held::take(leases, id, term).await;
    // The receipt is read after the lease is taken. Read earlier, it could miss a response that the
    // previous holder stored just before releasing the lease.
    let replay = request.find_replay().await;
    let Ok(TakeResult::Won(held)) = taking else {
        return replay?.ok_or_else(|| taking.err().unwrap_or(Error::InFlight));
    };
    let response = match replay.transpose() {
        Some(replay) => replay,
        None => handle(inner, request).await,
    };
    // If the release fails, the lease expires by itself.
    _ = held.release().await;
    response
}

async fn handle(inner: impl Inner, request: &Admitted) -> Result<Response> {
    let (key, trace) = (&request.key, Trace::default());
    let handler = request.handle(inner, DownstreamKey::of(key));
    let response = trace.collect(handler).await;
    if !reply::spends_key(&response) {
        return Ok(response);
    }
    let reply = Reply::read(response, request.context.limits.payload_bytes).await?;
    let documents = trace.json_from(0);
    let stored = (reply.head.as_str(), &*reply.body, documents.as_str());
    let fingerprint = &request.keyed().fingerprint;
    let record =
        async |session: &Session| receipts::record(session, key, fingerprint, stored).await;
    if request.context.autocommit(record).await? {
        return Ok(reply.into_response());
    }
    // The lease was lost and another run finished first. Every caller gets that one's response.
    request.find_replay().await?.ok_or(Error::InFlight)
}
