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
    let (keyed, mut retry) = (request.keyed(), Retry::new(&request.context.limits));
    loop {
        match run_once(inner.clone(), request, &keyed, &mut retry).await {
            Ok(response) => return Ok(response),
            Err(error) => retry.after(error).await?,
        }
    }
}

async fn run_once(
    inner: impl Inner,
    request: &Admitted,
    keyed: &Keyed,
    retry: &mut Retry,
) -> Result<Response> {
    let tx = Tx::begin(&request.context, retry).await?;
    let result = match keyed.reserve(&tx, false).await {
        Ok(None) => tx.scope(handle(inner, request, &tx)).await,
        Ok(Some(receipt)) => request.replay(receipt).map(Handled::Commit),
        Err(error) => Err(error),
    };
    match result {
        Ok(Handled::Commit(response)) => match tx.end(Ok::<_, ()>(())).await {
            // A nested command kept the transaction from committing. The handler has already
            // responded with an error, which tells the client more than this one would.
            Err(Error::Unspent { .. }) if reply::is_failure(&response) => Ok(response),
            ended => ended.map(|_| response),
        },
        // Rolling back can still fail the request. After a conflict it runs again, whatever the
        // handler responded. And if a compensation has been rolled back, the caller has to hear of
        // it.
        Ok(Handled::RollBack(response)) => tx.end(Err::<(), _>(())).await.map(|_| response),
        Err(error) => tx.end(Err::<(), _>(())).await.and(Err(error)),
    }
}

enum Handled {
    Commit(Response),
    RollBack(Response),
}

async fn handle(inner: impl Inner, request: &Admitted, tx: &Tx) -> Result<Handled> {
    let response = request.handle(inner, Arc::new(tx.share())).await;
    if !reply::spends_key(&response) {
        return Ok(Handled::RollBack(response));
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
    Ok(Handled::Commit(reply.into_response()))
}
