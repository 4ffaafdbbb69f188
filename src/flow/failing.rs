//! Effects and timers that are failing or dead, and what an operator does with them.
//!
//! The free functions take a workflow by name, so they work without its Rust types.

use uuid::Uuid;

use super::Documents;
use crate::store::due::{self, Entry, NEVER};
use crate::store::outbox::{self, ChannelQueue, Guarantee, Pending, Settled};
use crate::store::timers::{TimerKind, Timers};
use crate::store::{Lock, Session, backlog, clock};
use crate::{Error, Fate, IdOf, Result, Time, Tx, Workflow};

/// How many are read at a time, and mended in one transaction.
const PAGE: u32 = 100;

/// An effect or a timer whose last try went wrong.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Failing<Id> {
    /// Names it to [`Documents::retry`] and [`Documents::discard`]. It can be put in a form.
    pub id: String,
    /// The document. Its later effects on the same channel wait behind a failing one.
    pub document: Id,
    /// The effect's id and JSON, or `None` for a timer.
    pub effect: Option<(Uuid, String)>,
    /// The effect's channel or subscriber, unless it is on the default channel.
    pub channel: Option<String>,
    /// The timer's name, or `None` for an effect.
    pub timer: Option<String>,
    /// Why the last try went wrong.
    pub error: String,
    /// How many tries have failed.
    pub failures: u32,
    /// When it is tried again, or `None` for a dead letter.
    pub next_try: Option<Time>,
}

/// An effect or a timer that will not be tried again until someone decides.
pub type DeadLetter<Id> = Failing<Id>;

/// Which to list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FailingKind {
    Dead,
    StillTried,
    Both,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Remedy {
    Retry,
    Discard,
}

/// The parts of a [`Failing::id`].
struct FailingId {
    queue: String,
    document: String,
    /// Identifies the effect or timer within its row. If an operator's request is repeated after
    /// that item has gone, it cannot act on the next one by mistake.
    item: String,
}

impl FailingId {
    fn id(entry: &Entry, item: &str) -> String {
        [&*entry.queue, &entry.document, item]
            .map(hex::encode)
            .join(".")
    }

    fn parse(id: &str) -> Result<Self> {
        let text = |part| {
            String::from_utf8(hex::decode(part).ok()?)
                .ok()
                .filter(|text| !text.contains('\0'))
        };
        let parts: Option<Vec<_>> = id.trim().split('.').map(text).collect();
        match parts.and_then(|parts| <[String; 3]>::try_from(parts).ok()) {
            Some([queue, document, item]) => Ok(Self {
                queue,
                document,
                item,
            }),
            None => Err(Error::Misuse(
                "this is not the id of a failing effect or timer".into(),
            )),
        }
    }
}

/// About `limit` of them, effects before timers, from after the one whose id is `after`. All of
/// one document's timers come together, so there may be a few more.
pub(crate) async fn list(
    session: &Session,
    workflow: &str,
    which: FailingKind,
    after: Option<&str>,
    limit: u32,
) -> Result<Vec<Failing<String>>> {
    let after = after.map(FailingId::parse).transpose()?;
    let mut queues = vec![outbox::queue(workflow)];
    queues.extend(backlog::channel_queues(session, workflow).await?);
    queues.extend(TimerKind::BOTH.map(|kind| kind.queue(workflow)));
    let mut listed = Vec::new();
    for queue in queues
        .iter()
        .filter(|&queue| after.as_ref().is_none_or(|after| *queue >= after.queue))
    {
        let mut last = after
            .as_ref()
            .filter(|after| after.queue == *queue)
            .map(|after| after.document.clone());
        let from = if which == FailingKind::Dead && TimerKind::of_queue(queue).is_none() {
            NEVER
        } else {
            0
        };
        while listed.len() < limit as usize {
            let rows =
                backlog::with_errors(session, queue, from, last.as_deref(), PAGE.into()).await?;
            // Describing an effect takes queries, and there may be very many dead ones to pass over.
            let is_passed_over =
                |entry: &Entry| which == FailingKind::StillTried && entry.due_micros == NEVER;
            for entry in rows.iter().filter(|entry| !is_passed_over(entry)) {
                if listed.len() < limit as usize {
                    let items = describe(session, workflow, entry).await?.into_iter();
                    listed.extend(items.filter(|item| {
                        which == FailingKind::Both
                            || item.next_try.is_none() == (which == FailingKind::Dead)
                    }));
                }
            }
            match rows.last().filter(|_| rows.len() == PAGE as usize) {
                Some(entry) => last = Some(entry.document.to_string()),
                None => break,
            }
        }
    }
    Ok(listed)
}

/// What is failing in one row: its first effect, or some of its timers.
pub(crate) async fn describe(
    session: &Session,
    workflow: &str,
    entry: &Entry,
) -> Result<Vec<Failing<String>>> {
    let whole_row = Failing {
        id: FailingId::id(entry, ""),
        document: entry.document.to_string(),
        effect: None,
        channel: None,
        timer: None,
        error: entry.error.clone(),
        failures: entry.failures as u32,
        next_try: (entry.due_micros != NEVER)
            .then(|| clock::time(entry.due_micros.max(entry.at_micros))),
    };
    if let Some(channel) = ChannelQueue::of_queue(workflow, &entry.queue) {
        let Some(mut effect) = first_effect(session, &channel, entry).await? else {
            return Ok(vec![whole_row]);
        };
        let json = outbox::take_json(session, &channel, &mut effect).await;
        return Ok(vec![Failing {
            id: FailingId::id(entry, &effect.id.to_string()),
            effect: Some((effect.id, json.unwrap_or_default())),
            channel: channel.name,
            ..whole_row
        }]);
    }
    let Ok(timers) = Timers::of(entry) else {
        return Ok(vec![whole_row]);
    };
    let being_tried = timers.next().filter(|_| entry.failures + entry.passes > 0);
    let dead = timers.list.iter().filter(|timer| timer.error.is_some());
    let item = |timer: &crate::store::timers::StoredTimer| Failing {
        id: FailingId::id(entry, &timer_item(timer)),
        timer: Some(timer.name.clone()),
        error: timer.error.clone().unwrap_or_else(|| entry.error.clone()),
        failures: if timer.error.is_some() {
            1
        } else {
            whole_row.failures
        },
        next_try: whole_row.next_try.filter(|_| timer.error.is_none()),
        ..whole_row.clone()
    };
    Ok(dead.chain(being_tried).map(item).collect())
}

fn timer_item(timer: &crate::store::timers::StoredTimer) -> String {
    format!("{} {:?}", timer.due_micros, timer.name)
}

async fn first_effect(
    session: &Session,
    channel: &ChannelQueue,
    entry: &Entry,
) -> Result<Option<Pending>> {
    Ok(
        outbox::pending_after(session, channel, &entry.document, 0, 1)
            .await?
            .pop(),
    )
}

/// Retries or discards one. Returns false if it is no longer failing, or a worker is trying it now.
pub(crate) async fn mend(
    session: &Session,
    workflow: &str,
    id: &str,
    remedy: Remedy,
) -> Result<bool> {
    let FailingId {
        queue,
        document,
        item,
    } = FailingId::parse(id)?;
    if !due::is_of_workflow(&queue, workflow) {
        return Err(Error::Misuse(format!(
            "this id is not from the workflow `{workflow}`"
        )));
    }
    let Some(mut entry) = due::find(session, &[&queue], &[&document], Lock::Wait)
        .await?
        .pop()
    else {
        return Ok(false);
    };
    let (dialect, now, mut writes) = (session.dialect, session.now().await?, Vec::new());
    let is_being_tried = entry.claim != 0 && entry.due_micros > now;
    if entry.error.is_empty() || is_being_tried {
        return Ok(false);
    }
    let mended = if let Some(channel) = ChannelQueue::of_queue(workflow, &queue) {
        let Some(effect) = first_effect(session, &channel, &entry)
            .await?
            .filter(|e| e.id.to_string() == item)
        else {
            return Ok(false);
        };
        if remedy == Remedy::Discard {
            let (document, position, failures) = (effect.document, effect.position, entry.failures);
            let discarded = Settled {
                document,
                position,
                fate: Fate::Discarded,
                failures,
                error: entry.error.clone(),
            };
            writes = outbox::settle(dialect, &channel, &[&discarded], now);
            entry.pending -= 1;
        } else if effect.guarantee == Some(Guarantee::Started) {
            outbox::set_guarantee(session, &channel, &effect, Guarantee::AtMostOnce).await?;
        }
        // Only a dead letter gets a new retry window. Hurrying one that is still tried must not
        // carry it past the time when its receiver forgets its id.
        match remedy {
            Remedy::Discard => entry.first_try_micros = 0,
            Remedy::Retry if entry.due_micros == NEVER => entry.first_try_micros = now,
            Remedy::Retry => {}
        }
        entry.clear_failures();
        (entry.due_micros, entry.claim) = (due::at_once(now), 0);
        Some(entry).filter(|entry| entry.pending > 0)
    } else if let Ok(mut timers) = Timers::of(&entry) {
        let Some(at) = timers
            .list
            .iter()
            .position(|timer| timer_item(timer) == item)
        else {
            return Ok(false);
        };
        match remedy {
            Remedy::Retry => timers.list[at].error = None,
            Remedy::Discard => _ = timers.list.remove(at),
        }
        timers.to_entry(workflow, entry.document)
    } else if item.is_empty() && TimerKind::of_queue(&queue).is_some() {
        (remedy == Remedy::Retry).then_some(Entry {
            due_micros: now,
            claim: 0,
            ..entry
        })
    } else {
        return Ok(false);
    };
    match mended {
        Some(entry) => writes.extend(due::save(dialect, [entry])),
        None => writes.extend(due::delete(dialect, &queue, &[&document])),
    }
    for write in writes {
        session.execute(write).await?;
    }
    Ok(true)
}

impl<W: Workflow> Documents<W> {
    /// Up to `limit` dead letters: effects, and then timers.
    pub async fn dead_letters(&self, limit: u32) -> Result<Vec<DeadLetter<IdOf<W>>>> {
        self.list_failing(FailingKind::Dead, limit).await
    }

    /// Up to `limit` effects and timers whose last try went wrong, and that will be tried again.
    pub async fn failing(&self, limit: u32) -> Result<Vec<Failing<IdOf<W>>>> {
        self.list_failing(FailingKind::StillTried, limit).await
    }

    async fn list_failing(&self, which: FailingKind, limit: u32) -> Result<Vec<Failing<IdOf<W>>>> {
        let listed = list(&self.0.context.reader().await?, W::NAME, which, None, limit).await?;
        let typed = listed.into_iter().filter_map(|item| self.typed(item));
        Ok(typed.take(limit as usize).collect())
    }

    fn typed(&self, item: Failing<String>) -> Option<Failing<IdOf<W>>> {
        let Failing {
            id,
            document,
            effect,
            channel,
            timer,
            error,
            failures,
            next_try,
        } = item;
        let document = self.id_for_listing(&document, &id)?;
        Some(Failing {
            id,
            document,
            effect,
            channel,
            timer,
            error,
            failures,
            next_try,
        })
    }

    /// Makes a failing or dead effect or timer due now. A dead letter gets a new retry window, so
    /// first make sure that its receiver has not acted on it.
    ///
    /// Returns false if it is no longer failing, or a worker is trying it at this moment.
    pub async fn retry(&self, id: &str) -> Result<bool> {
        Ok(self.mend_each(&[id], Remedy::Retry).await? == 1)
    }

    /// Gives a failing or dead effect or timer up, so that what waits behind it goes on. Returns
    /// false as [`retry`](Self::retry) does.
    pub async fn discard(&self, id: &str) -> Result<bool> {
        Ok(self.mend_each(&[id], Remedy::Discard).await? == 1)
    }

    /// Retries every failing or dead effect and timer that `is_chosen`, and gives their number.
    ///
    /// ```
    /// use my_app::Orders;
    /// use onceflow::Documents;
    ///
    /// async fn after_fixing_the_api_key(orders: &Documents<Orders>) -> onceflow::Result<u64> {
    ///     orders.retry_all(|effect| effect.error.contains("invalid api key")).await
    /// }
    /// ```
    pub async fn retry_all(&self, is_chosen: impl Fn(&Failing<IdOf<W>>) -> bool) -> Result<u64> {
        self.mend_all(is_chosen, Remedy::Retry).await
    }

    /// Discards every failing or dead effect and timer that `is_chosen`, and gives their number.
    pub async fn discard_all(&self, is_chosen: impl Fn(&Failing<IdOf<W>>) -> bool) -> Result<u64> {
        self.mend_all(is_chosen, Remedy::Discard).await
    }

    async fn mend_all(
        &self,
        is_chosen: impl Fn(&Failing<IdOf<W>>) -> bool,
        remedy: Remedy,
    ) -> Result<u64> {
        let (mut after, mut mended) = (None, 0);
        loop {
            let page = list(
                &self.0.context.reader().await?,
                W::NAME,
                FailingKind::Both,
                after.as_deref(),
                10 * PAGE,
            )
            .await?;
            let Some(last) = page.last() else {
                return Ok(mended);
            };
            after = Some(last.id.clone());
            let chosen = page
                .into_iter()
                .filter_map(|item| self.typed(item))
                .filter(&is_chosen);
            let ids: Vec<_> = chosen.map(|item| item.id).collect();
            for ids in ids.chunks(PAGE as usize) {
                mended += self.mend_each(ids, remedy).await?;
            }
        }
    }

    async fn mend_each(&self, ids: &[impl AsRef<str> + Sync], remedy: Remedy) -> Result<u64> {
        let mend_each = async |tx: &Tx| {
            let mut mended = 0;
            for id in ids {
                mended += u64::from(mend(tx.session(), W::NAME, id.as_ref(), remedy).await?);
            }
            Ok(mended)
        };
        Tx::run(&self.0.context, mend_each).await
    }
}
