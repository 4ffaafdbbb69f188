//! Any work, run in one transaction with its receipt.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Context, Nest, Retry, Trace, Tx, fingerprint};
use crate::store::clock;
use crate::store::receipts::{self, ERASED, FORMAT_2, Fingerprint, Reservation, Stored};
use crate::{Error, Key, Result, Time, json};

/// The result of work that runs once for its key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_structs, reason = "callers destructure it")]
pub struct Once<T> {
    /// What the work returned.
    pub value: T,
    /// The work ran for an earlier request, and nothing ran for this one.
    pub is_replay: bool,
}

/// A spent key's row in the dedup table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// SHA-256 of the first request's content.
    pub fingerprint: Vec<u8>,
    /// The first result: a command's outcome, or what `once` returned.
    pub result: serde_json::Value,
    /// When the key was spent.
    pub at: Time,
}

impl Receipt {
    pub(crate) fn decode(stored: Stored) -> Result<Self> {
        let result = decode_result(&stored)?;
        Ok(Self {
            fingerprint: stored.fingerprint,
            result,
            at: clock::time(stored.at_micros),
        })
    }
}

pub(crate) fn decode_result<T: DeserializeOwned>(receipt: &Stored) -> Result<T> {
    if receipt.result.is_empty() {
        return Err(Error::Misuse(
            "this key belongs to the enclosing work; give nested work its own".into(),
        ));
    }
    json::from_str("the result stored for this key", &receipt.result)
}

/// A checked key, and the fingerprint of the request that it came with.
#[derive(Clone)]
pub(crate) struct Keyed {
    pub key: Key,
    pub fingerprint: Fingerprint,
    also_matches: AlsoMatches,
}

/// Which receipts count as the same request, besides those with an equal fingerprint.
#[derive(Clone, Copy)]
enum AlsoMatches {
    Nothing,
    /// A receipt in format 1, which gave this request another fingerprint.
    Format1(Fingerprint),
    /// Whatever request spent the key.
    #[cfg(feature = "http")]
    Everything,
}

impl Keyed {
    /// For a key that is known to be within the limits.
    pub fn of(key: Key, fingerprint: Fingerprint) -> Self {
        Self {
            key,
            fingerprint,
            also_matches: AlsoMatches::Nothing,
        }
    }

    /// For a request whose key alone says what it is.
    #[cfg(feature = "http")]
    pub fn any_content(key: Key) -> Self {
        Self {
            also_matches: AlsoMatches::Everything,
            ..Self::of(key, fingerprint::of(["any content"]))
        }
    }

    pub fn checked(
        key: Key,
        fingerprint: Fingerprint,
        format_1: Option<Fingerprint>,
    ) -> Result<Self> {
        key.check()?;
        let also_matches = format_1.map_or(AlsoMatches::Nothing, AlsoMatches::Format1);
        Ok(Self {
            also_matches,
            ..Self::of(key, fingerprint)
        })
    }

    pub fn for_request(key: Key, request: &(impl Serialize + ?Sized)) -> Result<Self> {
        let json::Canonical {
            compared, format_1, ..
        } = json::canonical("the request", request)?;
        let of = |request: &str| fingerprint::of(["once", request]);
        Self::checked(
            key,
            of(&compared),
            (format_1 != compared).then(|| of(&format_1)),
        )
    }

    /// Fails unless the receipt is for the same request, and still has its result.
    pub fn matches(&self, receipt: &Stored) -> Result<()> {
        let is_same = receipt.fingerprint == self.fingerprint
            || match self.also_matches {
                AlsoMatches::Nothing => false,
                AlsoMatches::Format1(old) => receipt.body != FORMAT_2 && receipt.fingerprint == old,
                #[cfg(feature = "http")]
                AlsoMatches::Everything => true,
            };
        match self.also_matches {
            _ if !is_same => Err(Error::KeyReused),
            // A webhook's sender needs no more than to hear that it arrived.
            #[cfg(feature = "http")]
            AlsoMatches::Everything => Ok(()),
            _ if (receipt.result.as_str(), &*receipt.body) == ERASED => Err(Error::Erased),
            _ => Ok(()),
        }
    }

    /// Reserves the key for `tx`, or gives its receipt if it is spent. Fails with `InFlight` if
    /// another transaction has reserved it.
    pub async fn reserve(&self, tx: &Tx, may_wait: bool) -> Result<Option<Stored>> {
        match receipts::reserve(tx.session(), &self.key, &self.fingerprint, may_wait).await? {
            Reservation::Won => Ok(None),
            Reservation::Held => Err(Error::InFlight),
            Reservation::Spent(receipt) => {
                self.matches(&receipt)?;
                Ok(Some(receipt))
            }
        }
    }

    /// Replays the receipt, or runs the work and stores its result.
    async fn replay_or_run<T: Serialize + DeserializeOwned, E: From<Error>>(
        &self,
        tx: &Tx,
        receipt: Option<Stored>,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E>,
    ) -> Result<Once<T>, E> {
        if let Some(receipt) = receipt {
            let is_inside_a_request = tx.0.parent.is_some() || Trace::ambient().is_some();
            if is_inside_a_request {
                tx.trace().add_those_of(tx.session(), &self.key).await?;
            }
            return Ok(Once {
                value: decode_result(&receipt)?,
                is_replay: true,
            });
        }
        let start = tx.trace().end();
        for (workflow, document) in tx.documents_being_applied() {
            tx.trace().add(workflow, &document);
        }
        let value = work(tx).await?;
        let result = json::to_string(
            "the bytes of a stored result",
            &value,
            tx.context().limits.payload_bytes,
        )?;
        // A result that cannot be read back would fail every replay, so it must not commit.
        json::from_str::<T>("the result of this work", &result)?;
        let (body, documents) = (FORMAT_2.to_vec(), tx.trace().json_from(start));
        receipts::complete(tx.session(), &self.key, result, body, documents).await?;
        Ok(Once {
            value,
            is_replay: false,
        })
    }

    /// Runs `work` in a transaction of its own. A duplicate waits without holding a connection.
    pub async fn run<T: Serialize + DeserializeOwned, E: From<Error>>(
        &self,
        context: &Arc<Context>,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E> + Clone,
    ) -> Result<Once<T>, E> {
        let mut retry = Retry::new(&context.limits);
        loop {
            match self.try_run(context, &mut retry, work.clone()).await {
                Ok(result) => return result,
                Err(Error::InFlight) => retry.pause(Error::InFlight).await?,
                Err(error) => retry.after(error).await?,
            }
        }
    }

    async fn try_run<T: Serialize + DeserializeOwned, E: From<Error>>(
        &self,
        context: &Arc<Context>,
        retry: &mut Retry,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E>,
    ) -> Result<Result<Once<T>, E>> {
        let tx = Tx::begin(context, retry).await?;
        let receipt = self.reserve(&tx, false).await?;
        let result = tx.scope(self.replay_or_run(&tx, receipt, work)).await;
        tx.end(result).await
    }

    async fn run_nested<T: Serialize + DeserializeOwned, E: From<Error>>(
        &self,
        tx: &Tx,
        work: impl AsyncFnOnce(&Tx) -> Result<T, E>,
    ) -> Result<Once<T>, E> {
        let mut retry = Retry::new(&tx.context().limits);
        let receipt = loop {
            match self.reserve(tx, true).await {
                Err(Error::InFlight) => retry.pause(Error::InFlight).await?,
                reserved => break reserved?,
            }
        };
        self.replay_or_run(tx, receipt, work).await
    }
}

impl Tx {
    /// As [`Flow::once`](crate::Flow::once), inside this transaction. If `work` fails, its writes
    /// are undone and its key is free.
    pub async fn once<T: Serialize + DeserializeOwned, E: From<Error>>(
        &self,
        key: impl Into<Key>,
        request: &(impl Serialize + ?Sized),
        work: impl AsyncFnOnce(&Tx) -> Result<T, E>,
    ) -> Result<Once<T>, E> {
        let keyed = Keyed::for_request(key.into(), request)?;
        self.nested(Nest::default(), async move |tx| {
            keyed.run_nested(tx, work).await
        })
        .await?
    }
}
