//! Hands each document's effects on one channel to the application's handler, in order.

use std::collections::{HashMap, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::handlers::{Call, Receiver, Unfit};
use crate::engine::nested::Unattended;
use crate::queue::{Claim, ClaimEnd, Disposition, Failure, Handler, Work, WorkResult, storable};
use crate::store::outbox::{self, ChannelQueue, Guarantee, Pending, Settled};
use crate::store::{Session, clock};
use crate::tx::Context;
use crate::{Error, Fate, Result, Tx};

/// Documents with up to this many effects are read together, with their claims.
const FEW_EFFECTS: i64 = 4;
const MAX_EFFECTS_PER_READ: usize = 128;

/// After this long a claim stores what it has delivered, so a crash repeats little.
const MAX_UNSTORED: Duration = Duration::from_millis(200);

pub(super) struct Relay {
    pub context: Arc<Context>,
    pub channel: Arc<ChannelQueue>,
    /// The handlers of all channels, by queue.
    pub receivers: Arc<Receivers>,
}

pub(super) type Receivers = HashMap<String, (Arc<dyn Receiver>, CallSettings)>;

/// The settings that go with a handler, whichever channel's queue an effect comes to it from.
#[derive(Clone, Copy)]
pub(super) struct CallSettings {
    pub timeout: Duration,
    pub retry_window: Duration,
}

#[async_trait::async_trait]
impl Handler for Relay {
    async fn prepare(self: Arc<Self>, session: &Session, claims: Vec<Claim>) -> Result<Vec<Work>> {
        let few = claims
            .iter()
            .filter(|claim| claim.entry.pending <= FEW_EFFECTS);
        let few: Vec<_> = few.map(|claim| &*claim.entry.document).collect();
        let mut effects = HashMap::<_, VecDeque<_>>::new();
        for effect in outbox::all_pending(session, &self.channel, &few).await? {
            effects
                .entry(effect.document.clone())
                .or_default()
                .push_back(effect);
        }
        let work = |claim: Claim| {
            let loaded = effects.remove(&claim.entry.document).unwrap_or_default();
            ClaimedEffects::new(self.clone(), claim)
                .deliver_all(loaded)
                .boxed()
        };
        Ok(claims.into_iter().map(work).collect())
    }
}

/// The work on one claim. Its rarer steps are boxed, which keeps the future of each claim small.
struct ClaimedEffects {
    relay: Arc<Relay>,
    claim: Claim,
    result: WorkResult,
}

impl ClaimedEffects {
    fn new(relay: Arc<Relay>, claim: Claim) -> Self {
        let first_try_micros = Some(claim.entry.first_try_micros);
        let result = WorkResult {
            first_try_micros,
            ..ClaimEnd::Done.into()
        };
        Self {
            relay,
            claim,
            result,
        }
    }

    async fn deliver_all(mut self, loaded: VecDeque<Pending>) -> WorkResult {
        if let Err(end) = self.deliver_in_order(loaded).await {
            self.result.end = end;
        }
        let workflow = self.relay.channel.workflow.clone();
        let delivered = self
            .result
            .settled
            .iter()
            .filter(|effect| effect.fate == Fate::Delivered);
        metrics::counter!("onceflow_effects_delivered_total", "workflow" => workflow)
            .increment(delivered.count() as u64);
        self.result
    }

    async fn deliver_in_order(&mut self, mut loaded: VecDeque<Pending>) -> Result<(), ClaimEnd> {
        let started = Instant::now();
        loop {
            if loaded.is_empty() {
                loaded = Box::pin(self.read_more())
                    .await
                    .map_err(ClaimEnd::failed)?
                    .into();
            }
            let Some(effect) = loaded.pop_front() else {
                self.result.missing = self.claim.entry.pending - self.result.settled.len() as i64;
                return Ok(());
            };
            self.deliver(effect).await?;
            let is_last = self.result.settled.len() as i64 >= self.claim.entry.pending;
            if is_last
                || self.claim.is_for_one_item
                || started.elapsed() > MAX_UNSTORED
                || !self.claim.is_held()
            {
                return Ok(());
            }
        }
    }

    /// Reads the document's next effects, one more than this claim has delivered so far. The pages
    /// grow for a fast handler, and stay small for a slow one, whose claim may end before it gets
    /// to them.
    async fn read_more(&self) -> Result<Vec<Pending>> {
        let (settled, reader) = (&self.result.settled, self.relay.context.reader().await?);
        let after = settled.last().map_or(0, |effect| effect.position);
        let limit = (settled.len() + 1).min(MAX_EFFECTS_PER_READ) as i64;
        outbox::pending_after(
            &reader,
            &self.relay.channel,
            &self.claim.entry.document,
            after,
            limit,
        )
        .await
    }

    /// Adds the effect to the result's settled ones, or gives the reason to stop.
    async fn deliver(&mut self, mut effect: Pending) -> Result<(), ClaimEnd> {
        let (
            Call {
                result,
                mut next_command,
            },
            settings,
        ) = self.prepare_call(&mut effect).await?;
        let first_try = self.result.first_try_micros.filter(|&micros| micros > 0);
        let first_try = first_try.or(self.claim.entry.maybe_tried_at(effect.at_micros));
        self.refuse_after_window(first_try, settings.retry_window)
            .map_err(ClaimEnd::Dead)?;
        match effect.guarantee {
            Some(Guarantee::AtLeastOnce) => {}
            Some(Guarantee::AtMostOnce) => Box::pin(self.mark_started(&effect)).await?,
            Some(Guarantee::Started) => {
                return Err(ClaimEnd::Dead(
                    "its fate is unknown: a relay stopped while delivering it".into(),
                ));
            }
            None => return Err(ClaimEnd::NotUnderstood("its row cannot be read".into())),
        }
        self.result.first_try_micros = first_try.or(Some(self.claim.at_micros));
        let timeout = settings.timeout;
        let too_slow = |_| {
            Ok(Err(Failure::retry(format!(
                "the handler took longer than {timeout:?}"
            ))))
        };
        let result = tokio::time::timeout(timeout, AssertUnwindSafe(result).catch_unwind()).await;
        let ended = match (result.unwrap_or_else(too_slow), next_command.try_recv()) {
            (Ok(Ok(())), Ok(command)) => Box::pin(self.settle_with(&effect, command)).await,
            (Ok(Ok(())), Err(_)) => {
                self.settle(&effect, None);
                return Ok(());
            }
            (
                Ok(Err(Failure {
                    reason,
                    disposition,
                })),
                _,
            ) => {
                let (queue, reason) = (&self.relay.channel.queue, storable(&reason));
                self.result.has_handlers_reason = !matches!(disposition, Disposition::Discard);
                match disposition {
                    Disposition::Retry(least) => ClaimEnd::Failed(reason, least),
                    Disposition::AskAPerson => ClaimEnd::Dead(reason),
                    Disposition::Discard => {
                        tracing::info!(queue, document = ?effect.document, ?reason, "a handler discarded an effect");
                        self.settle(&effect, Some(reason));
                        return Ok(());
                    }
                }
            }
            (Err(panic), _) => ClaimEnd::Panicked(Error::from_panic(panic).to_string()),
        };
        Err(match ended {
            ClaimEnd::Failed(why, _) | ClaimEnd::Panicked(why)
                if effect.guarantee == Some(Guarantee::AtMostOnce) =>
            {
                ClaimEnd::Dead(format!("its fate is unknown: {why}"))
            }
            ended => ended,
        })
    }

    /// Stops an effect whose retry window has ended. The receiver may have forgotten the effect's
    /// id by now, and would act on it a second time.
    fn refuse_after_window(&self, first_try: Option<i64>, window: Duration) -> Result<(), String> {
        if first_try.is_none_or(|micros| self.claim.at_micros < micros + clock::micros(window)) {
            return Ok(());
        }
        let last = Some(&*self.claim.entry.error)
            .filter(|error| !error.is_empty() && self.result.settled.is_empty());
        Err(format!(
            "not delivered within {} of its first try: {}",
            humantime::format_duration(window),
            last.unwrap_or("a relay stopped while delivering it"),
        ))
    }

    async fn prepare_call(&self, effect: &mut Pending) -> Result<(Call, CallSettings), ClaimEnd> {
        let Relay {
            context,
            channel,
            receivers,
            ..
        } = &*self.relay;
        let json = match effect.json.take() {
            Some(json) => json,
            None => {
                let read =
                    async { outbox::take_json(&context.reader().await?, channel, effect).await };
                Box::pin(read).await.map_err(ClaimEnd::failed)?
            }
        };
        let prepare = |queue: &str| match receivers.get(queue) {
            Some((receiver, settings)) => Ok((
                receiver.prepare(effect, &json, self.failures() as u32)?,
                *settings,
            )),
            None => Err(Unfit::Moved(queue.to_owned())),
        };
        // An effect that was written before its kind got another channel goes to that one's handler.
        let prepared = prepare(&channel.queue).or_else(|unfit| match unfit {
            Unfit::Moved(queue) => prepare(&queue),
            unfit => Err(unfit),
        });
        prepared
            .map_err(|unfit| match unfit {
                Unfit::Moved(queue) => {
                    format!("it now belongs to `{queue}`, which this process has no handler for")
                }
                Unfit::Unreadable(error) => error.to_string(),
            })
            .map_err(ClaimEnd::NotUnderstood)
    }

    /// Only the first effect of a claim can have been tried before.
    fn failures(&self) -> i64 {
        if self.result.settled.is_empty() {
            self.claim.entry.failures
        } else {
            0
        }
    }

    /// `discarded` is the handler's reason for dropping the effect, if it did.
    fn settle(&mut self, effect: &Pending, discarded: Option<String>) {
        let failures = self.failures();
        let last_error = (failures > 0).then(|| self.claim.entry.error.clone());
        self.result.first_try_micros = Some(0);
        self.result.settled.push(Settled {
            document: effect.document.clone(),
            position: effect.position,
            fate: if discarded.is_some() {
                Fate::Discarded
            } else {
                Fate::Delivered
            },
            failures,
            error: discarded.or(last_error).unwrap_or_default(),
        });
    }

    /// Commits the handler's command together with this claim's result, which ends the claim.
    async fn settle_with(&mut self, effect: &Pending, command: Arc<dyn Unattended>) -> ClaimEnd {
        let before = self.result.clone();
        self.settle(effect, None);
        let (claim, result) = (&self.claim, &self.result);
        // The document is locked before its row in the queue, as in every command.
        let commit = async |tx: &Tx| {
            if let Some(why) = command.clone().run_in(tx).await? {
                return Err(EndClaim(ClaimEnd::Dead(format!(
                    "its handler's command was {why}"
                ))));
            }
            match claim.complete(tx.session(), result).await? {
                true => Ok(()),
                false => Err(EndClaim(ClaimEnd::Done)),
            }
        };
        match Tx::run(&self.relay.context, commit).await {
            Ok(()) => ClaimEnd::AlreadyStored,
            Err(EndClaim(end)) => {
                self.result = before;
                end
            }
        }
    }

    /// For an at-most-once effect: commits that its call has started, before the call is made. It
    /// fails if the claim has been lost.
    async fn mark_started(&self, effect: &Pending) -> Result<(), ClaimEnd> {
        let mark = async |tx: &Tx| {
            self.claim
                .lock(tx.session())
                .await?
                .ok_or(EndClaim(ClaimEnd::Done))?;
            Ok(outbox::set_guarantee(
                tx.session(),
                &self.relay.channel,
                effect,
                Guarantee::Started,
            )
            .await?)
        };
        Tx::run(&self.relay.context, mark)
            .await
            .map_err(|EndClaim(end)| end)
    }
}

/// Rolls a transaction back, and says how the claim ends.
struct EndClaim(ClaimEnd);

impl From<Error> for EndClaim {
    fn from(error: Error) -> Self {
        Self(ClaimEnd::failed(error))
    }
}
