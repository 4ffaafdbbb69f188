//! The default mode: the handler's writes and its response commit together.

use std::sync::Arc;

use axum::response::Response;

use super::layer::Admitted;
use super::reply::{self, Reply};
use super::{Inner, call};
use crate::store::receipts;
use crate::tx::Retry;
use crate::{Error, Result, Tx};

pub(super) async fn run(inner: impl Inner, request: &Admitted) -> Result<Response> {
    // A replay need not queue for SQLite's one writer.
    let store = &request.context.store;
    if store.has_one_writer()
        && !store.has_free_permit()
        && let Some(replay) = request.replay().await?
    {
        return Ok(replay);
    }
    let mut retry = Retry::new(&request.context);
    loop {
        match run_once(inner.clone(), request).await {
            Ok(response) => return Ok(response),
            Err(error) => retry.after(error).await?,
        }
    }
}

async fn run_once(inner: impl Inner, request: &Admitted) -> Result<Response> {
    let tx = Tx::begin(&request.context).await?;
    let result = match request.keyed.claim(&tx, false).await {
        Ok(None) => tx.scope(handle(inner, request, &tx)).await,
        Ok(Some(receipt)) => reply::replay(receipt).map(Ending::Commit),
        Err(error) => Err(error),
    };
    match result {
        Ok(Ending::Commit(response)) => match {
            tx.overlook(|kind, _| kind.spends_key() && reply::is_failure(&response));
            tx.end(Ok::<_, ()>(())).await
        } {
            // The handler has seen that outcome, and its own refusal says more.
            Err(Error::Unspent { .. }) if reply::is_failure(&response) => Ok(response),
            ended => ended.map(|_| response),
        },
        // A conflict outranks whatever the handler made of it, and the request runs again.
        Ok(Ending::RollBack(response)) => tx.end(Err::<(), _>(())).await.map(|_| response),
        Err(error) => tx.end(Err::<(), _>(())).await.and(Err(error)),
    }
}

enum Ending {
    Commit(Response),
    RollBack(Response),
}

async fn handle(inner: impl Inner, request: &Admitted, tx: &Tx) -> Result<Ending> {
    let response = call(inner, request.with(Arc::new(tx.share()))).await;
    if !reply::spends_key(&response) {
        return Ok(Ending::RollBack(response));
    }
    let mut reply = Reply::read(response, request.context.limits.payload_bytes).await?;
    let (head, body) = (std::mem::take(&mut reply.head), reply.body.to_vec());
    receipts::complete(tx.session(), &request.keyed.key, head, body).await?;
    Ok(Ending::Commit(reply.into_response()))
}
