//! One-time submit tokens.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::Leases;
use super::stores::check_term;
use crate::store::leases::{self, LeaseId, LeaseKind};
use crate::tx::Context;
use crate::tx::once::Keyed;
use crate::{Error, Key, Once, Result, Tx};

const TOKEN_BYTES: usize = 64;

/// Tokens that a form carries, and that can each be spent once.
///
/// A scope says whose token it is and what for, such as `checkout:{customer}`. Only its digest is
/// stored. To answer a second submit with the first one's result, see
/// [`Flow::submit`](crate::Flow::submit).
///
/// ```
/// # use onceflow::{Error, guard::{Leases, Tokens}};
/// # #[tokio::main] async fn main() -> onceflow::Result<()> {
/// let tokens = Tokens::new(&Leases::memory(10_000));
/// let token = tokens.issue("checkout:ada").await?;
/// tokens.spend("checkout:ada", &token).await?;
/// assert!(matches!(tokens.spend("checkout:ada", &token).await, Err(Error::TokenRejected)));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Tokens {
    leases: Leases,
    lifetime: Duration,
    cap: u32,
}

/// Where a form stands: the answer of [`Flow::submission`](crate::Flow::submission).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
#[expect(clippy::exhaustive_enums, reason = "callers must handle every case")]
pub enum Submission<T> {
    /// It can be submitted.
    Open,
    /// It has been submitted, with this result.
    Done(T),
    /// Its token is not good for this scope, or no longer, and no result is stored for it.
    Expired,
}

impl Tokens {
    /// Tokens that are kept in `leases`.
    pub fn new(leases: &Leases) -> Self {
        Self {
            leases: leases.clone(),
            lifetime: Duration::from_hours(1),
            cap: 32,
        }
    }

    /// Sets how long a token can be spent, and so how long its form may stay open: an hour by
    /// default.
    #[must_use]
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime;
        self
    }

    /// Sets how many unspent tokens a scope may hold: 1 to 1,000, and 32 by default. One more drops
    /// the oldest, so reloading a page never locks its user out.
    #[must_use]
    pub fn cap(mut self, cap: u32) -> Self {
        self.cap = cap;
        self
    }

    /// A new token for `scope`: 64 hexadecimal digits.
    pub async fn issue(&self, scope: &str) -> Result<String> {
        Error::check_limit("the cap on a scope's tokens", self.cap as usize, 1, 1000)?;
        let id = token_id(scope, &self.mint()?)?;
        self.leases.0.issue(&id, self.lifetime, self.cap).await?;
        Ok(id.name)
    }

    /// Spends a token, or fails with [`Error::TokenRejected`].
    pub async fn spend(&self, scope: &str, token: &str) -> Result<()> {
        self.replace(None, &token_id(scope, token)?, None).await
    }

    /// As [`spend`](Self::spend), and returns the next token in the same step.
    pub async fn exchange(&self, scope: &str, token: &str) -> Result<String> {
        let (id, next) = (token_id(scope, token)?, self.mint()?);
        self.replace(None, &id, Some(&next)).await.map(|()| next)
    }

    /// Spends a token for the work in `tx`, which cannot commit if this fails.
    ///
    /// A rollback gives back a token that is in [`Flow::leases`](crate::Flow::leases). In other
    /// stores it stays spent, also for a transaction that runs again after a conflict.
    pub async fn spend_in(&self, tx: &Tx, scope: &str, token: &str) -> Result<()> {
        self.replace_in(tx, scope, token, None).await
    }

    /// As [`spend_in`](Self::spend_in), and returns the next token in the same step.
    pub async fn exchange_in(&self, tx: &Tx, scope: &str, token: &str) -> Result<String> {
        let next = self.mint()?;
        self.replace_in(tx, scope, token, Some(&next)).await?;
        Ok(next)
    }

    async fn replace_in(
        &self,
        tx: &Tx,
        scope: &str,
        token: &str,
        next: Option<&str>,
    ) -> Result<()> {
        let spent = async { self.replace(Some(tx), &token_id(scope, token)?, next).await };
        (spent.await).inspect_err(|error| tx.object(error.clone()))
    }

    async fn replace(&self, tx: Option<&Tx>, id: &LeaseId, next: Option<&str>) -> Result<()> {
        let next = next.map(|next| (next, self.lifetime));
        let spent = match tx {
            Some(tx) if self.leases.are_in(tx)? => {
                let _exclusive = tx.exclusive().await?;
                leases::spend(tx.session(), id, next).await?
            }
            Some(tx) => {
                // No rollback gives this token back, so first make sure that the work can begin.
                tx.session().begin_now().await?;
                self.leases.0.spend(id, next).await?
            }
            None => self.leases.0.spend(id, next).await?,
        };
        spent.then_some(()).ok_or(Error::TokenRejected)
    }

    /// The first half orders tokens that share a millisecond, and the second is the secret.
    fn mint(&self) -> Result<String> {
        check_term("the milliseconds of a token's lifetime", self.lifetime)?;
        let (order, secret) = (Uuid::now_v7(), Uuid::new_v4());
        Ok(hex::encode(
            [order.into_bytes(), secret.into_bytes()].as_flattened(),
        ))
    }

    /// `once`, keyed by a token that has to be live the first time.
    pub(crate) async fn once<T: Serialize + DeserializeOwned, E: From<Error>>(
        &self,
        context: &Arc<Context>,
        (scope, token): (&str, &str),
        request: &(impl Serialize + ?Sized),
        work: impl AsyncFnOnce(&Tx) -> Result<T, E> + Clone,
    ) -> Result<Once<T>, E> {
        let id = token_id(scope, token)?;
        let key = receipt_key(&id);
        let is_sql = self.leases.0.context().is_some();
        let (tokens, token) = (self.clone(), id.clone());
        let guarded = async move |tx: &Tx| {
            if is_sql {
                tokens.replace(Some(tx), &token, None).await?;
            } else if tokens.leases.holder(tx, &token).await?.is_none() {
                return Err(Error::TokenRejected.into());
            }
            work(tx).await
        };
        let keyed = Keyed::for_request(key, request)?;
        let once = keyed.run(context, guarded).await?;
        // A store outside the database cannot roll back with the transaction. So it is the receipt
        // that spends the token, and deleting it from the store only cleans up.
        if !is_sql && !once.is_replay {
            _ = self.leases.0.spend(&id, None).await;
        }
        Ok(once)
    }

    /// Whether the token is live, and the key of the receipt that a submit would have left.
    pub(crate) async fn look_up(&self, scope: &str, token: &str) -> Result<(bool, Key)> {
        let id = token_id(scope, token)?;
        let is_live = self.leases.0.holder(&id).await?.is_some();
        Ok((is_live, receipt_key(&id)))
    }
}

fn receipt_key(token: &LeaseId) -> Key {
    Key::from((format_args!("token:{}", token.scope), &token.name))
}

fn token_id(scope: &str, token: &str) -> Result<LeaseId> {
    Error::check_limit("the bytes of a token's scope", scope.len(), 1, 4096)?;
    let token = token.trim();
    if token.len() != TOKEN_BYTES || !hex::check_raw(token) {
        return Err(Error::TokenRejected);
    }
    Ok(LeaseId {
        kind: LeaseKind::Token,
        scope: hex::encode(Sha256::digest(scope)),
        name: token.to_ascii_lowercase(),
    })
}
