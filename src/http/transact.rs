//! The default mode: the handler's writes and its response commit together.

use std::sync::Arc;

use axum::response::Response;

use super::admitted::Admitted;
use super::reply::{self, Reply};
use super::service::Inner;
use super::webhook;
use crate::store::receipts;
use crate::tx::Retry;
use crate::tx::once::Keyed;
use crate::{Error, Result, Tx};

pub(super) async fn run(inner: impl Inner, request: &Admitted) -> Result<Response> {
    // A replay need not queue for SQLite's one writer.
    let store = &request.context.store;
    if store.has_one_writer()
        && !store.has_free_permit()
        && let Some(replay) = request.find_replay().await?
    {
        return Ok(replay);
    }
    let (keyed, mut retry) = (request.keyed(), Retry::new(&request.context));
    loop {
        match run_once(inner.clone(), request, &keyed).await {
            Ok(response) => return Ok(response),
            Err(error) => retry.after(error).await?,
        }
    }
}

async fn run_once(inner: impl Inner, request: &Admitted, keyed: &Keyed) -> Result<Response> {
    let tx = Tx::begin(&request.context).await?;
    let result = match keyed.claim(&tx, false).await {
        Ok(None) => tx.scope(handle(inner, request, &tx)).await,
        Ok(Some(receipt)) => request.replay(receipt).map(Ending::Commit),
        Err(error) => Err(error),
    };
    match result {
        Ok(Ending::Commit(response)) => match tx.end(Ok::<_, ()>(())).await {
            // The handler has seen that outcome, and its own refusal says more.
            Err(Error::Unspent { .. }) if reply::is_failure(&response) => Ok(response),
            ended => ended.map(|_| response),
        },
        // A conflict outranks whatever the handler made of it, and the request runs again. So does
        // the loss of a compensation, which the caller must hear of.
        Ok(Ending::RollBack(response)) => tx.end(Err::<(), _>(())).await.map(|_| response),
        Err(error) => tx.end(Err::<(), _>(())).await.and(Err(error)),
    }
}

enum Ending {
    Commit(Response),
    RollBack(Response),
}

async fn handle(inner: impl Inner, request: &Admitted, tx: &Tx) -> Result<Ending> {
    let response = request.handle(inner, Arc::new(tx.share())).await;
    if !reply::spends_key(&response) {
        return Ok(Ending::RollBack(response));
    }
    let accepts_refusal = reply::accepts_refusal(&response);
    let accepts_parking = webhook::is_acknowledged(&response);
    tx.overlook(|kind, is_parked| {
        (accepts_refusal && reply::is_refusal(kind)) || (accepts_parking && is_parked)
    });
    let mut reply = Reply::read(response, request.context.limits.payload_bytes).await?;
    let (head, body) = (std::mem::take(&mut reply.head), reply.body.to_vec());
    let documents = tx.trace().json_from(0);
    receipts::complete(tx.session(), &request.key, head, body, documents).await?;
    Ok(Ending::Commit(reply.into_response()))
}
