//! Reads in waves what the requests ask for, and judges them after each, until all have an answer.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::engine::plan::cache::{Cache, Lazy, LockedRow, Need, Slot, TableCache, WorkflowCache};
use crate::engine::plan::{Plan, Stop};
use crate::engine::request::{Answer, Request};
use crate::store::documents::Table;
use crate::store::{DocumentId, Lock, LockWait, Session, Sql, lost_race};
use crate::store::{checkpoints, occurrences, parked, receipts, summaries, timers, untimely};
use crate::{Error, Key, Result, Tx};

/// Each level of links may need its row, its past and its parked commands, one after another.
const WAVES_FOR_EACH_LEVEL: usize = 8;

pub(super) fn most_waves(limits: &crate::Limits) -> usize {
    WAVES_FOR_EACH_LEVEL.saturating_mul(limits.nesting.max(1))
}

/// Those for one document must be next to each other. `can_start_again` says that the transaction
/// is onceflow's and holds nothing else, so a lost race costs only a retry.
pub(super) async fn judge_all(
    tx: &Tx,
    plan: &mut Plan<'_>,
    requests: &[Arc<dyn Request>],
    can_start_again: bool,
) -> Result<Vec<Result<Answer, Stop>>> {
    let session = tx.session();
    let is_optimistic = can_start_again || session.dialect.traits().has_one_writer;
    first_wave(tx, plan, requests, is_optimistic).await?;
    let mut answers: Vec<_> = requests.iter().map(|_| Err(Stop::Unread)).collect();
    let mut waves_left = most_waves(&tx.context().limits);
    while judge_each(plan, requests, &mut answers) && waves_left > 0 {
        // A sibling transaction may hold a linked row, and it is about to commit.
        let lock = if session.wait == Some(LockWait::Never) {
            Lock::SkipHeld
        } else {
            Lock::Wait
        };
        let missing = missing_rows(&plan.cache);
        lock_rows(tx, &mut plan.cache, lock).await?;
        // A missing row cannot be locked. Whoever had the rows just locked may have inserted it.
        for (table, ids) in missing {
            if !table
                .read(session, &ids.iter().collect::<Vec<_>>(), Lock::None)
                .await?
                .is_empty()
            {
                return Err(session
                    .break_with(Error::Conflict("it inserted a row that was missing".into())));
            }
        }
        read_the_rest(session, &mut plan.cache).await?;
        waves_left -= 1;
    }
    let may_have_missed_receipts = is_optimistic && !session.dialect.traits().has_one_writer;
    confirm(session, plan, requests, &answers, may_have_missed_receipts).await?;
    Ok(answers)
}

/// The rows that have been found missing, if further rows are about to be locked.
fn missing_rows(cache: &Cache) -> Vec<(Arc<Table>, Vec<DocumentId>)> {
    let will_lock = cache.tables.iter().any(|cached| !cached.wanted.is_empty());
    let of_table = |cached: &TableCache| {
        let missing = cached
            .rows
            .iter()
            .filter(|(_, slot)| matches!(slot, Slot::Missing));
        let ids = missing.filter_map(|(id, _)| cached.table.decode_id(id).ok());
        (cached.table.clone(), ids.collect())
    };
    cache
        .tables
        .iter()
        .filter(|_| will_lock)
        .map(of_table)
        .collect()
}

/// Judges each request that has no answer yet, and says whether any still waits for a read.
fn judge_each(
    plan: &mut Plan,
    requests: &[Arc<dyn Request>],
    answers: &mut [Result<Answer, Stop>],
) -> bool {
    let mut is_waiting = false;
    for (index, request) in requests.iter().enumerate() {
        if !matches!(answers[index], Err(Stop::Unread)) {
            continue;
        }
        let is_same = |other: &&Arc<dyn Request>| {
            other.document() == request.document() && other.workflow() == request.workflow()
        };
        let earlier = requests[..index]
            .last()
            .filter(is_same)
            .map(|_| &answers[index - 1]);
        answers[index] = match earlier {
            Some(Err(Stop::Unread)) => {
                _ = plan.look_ahead(request);
                Err(Stop::Unread)
            }
            Some(Err(Stop::Held | Stop::CannotShare(_))) => Err(Stop::CannotShare(None)),
            _ => plan.judge(request),
        };
        is_waiting |= matches!(answers[index], Err(Stop::Unread));
    }
    is_waiting
}

/// Reads the receipts, and locks the requests' own documents.
async fn first_wave(
    tx: &Tx,
    plan: &mut Plan<'_>,
    requests: &[Arc<dyn Request>],
    is_optimistic: bool,
) -> Result<()> {
    let (session, first) = (tx.session(), &requests[0]);
    let keys: Vec<_> = requests
        .iter()
        .filter_map(|request| Some(&request.keyed()?.key))
        .collect();
    // Skipping a held row lets the other documents go on. With only one there are none.
    let is_one_busy_document = session.wait == Some(LockWait::Briefly)
        && plan.has_neighbours
        && requests
            .iter()
            .all(|request| request.document() == first.document());
    let lock = if session.is_shared() && !is_one_busy_document {
        Lock::SkipHeld
    } else {
        Lock::Wait
    };

    if !is_optimistic {
        // After a wait for the lock, only a later read sees the receipt of whoever held it.
        requests.iter().for_each(|request| request.ask(plan));
        lock_rows(tx, &mut plan.cache, lock).await?;
        plan.cache.receipts = receipts::find(session, &keys, "").await?;
    } else if !lock_if_all_are_new(tx, plan, requests, &keys, lock).await? {
        if !keys.is_empty() && requests.iter().all(|request| request.is_create()) {
            let (found, now_micros) = receipts::find_with_time(session, &keys).await?;
            plan.cache.receipts = found;
            plan.cache.saw_time(now_micros);
        } else {
            plan.cache.receipts = receipts::find(session, &keys, "").await?;
        }
        first
            .hints()
            .expects_replays
            .store(!plan.cache.receipts.is_empty(), Relaxed);
        for request in requests {
            if request
                .keyed()
                .is_none_or(|keyed| !plan.cache.receipts.contains_key(&keyed.key))
            {
                request.ask(plan);
            }
        }
        lock_rows(tx, &mut plan.cache, lock).await?;
    }
    read_the_rest(session, &mut plan.cache).await
}

/// Most keys are new, and the statement that locks the rows can show it. One replay among many
/// requests wastes that statement, so they do without it while replays keep coming.
async fn lock_if_all_are_new(
    tx: &Tx,
    plan: &mut Plan<'_>,
    requests: &[Arc<dyn Request>],
    keys: &[&Key],
    lock: Lock,
) -> Result<bool> {
    let first = &requests[0];
    let is_one_table = (requests.iter())
        .all(|request| !request.is_create() && request.workflow() == first.workflow());
    if keys.is_empty()
        || !is_one_table
        || keys.len() > 1 && first.hints().expects_replays.load(Relaxed)
    {
        return Ok(false);
    }
    requests.iter().for_each(|request| request.ask(plan));
    let unspent = receipts::and_unspent(tx.session().dialect, keys);
    let now_micros = lock_wanted(tx, &mut plan.cache.tables[0], lock, Some(unspent)).await?;
    match now_micros {
        Some(_) => plan.cache.saw_time(now_micros),
        None => plan.cache = Cache::default(),
    }
    Ok(now_micros.is_some())
}

/// Locks table after table, in the same order in every transaction. The rows of `take` and `give`
/// come last: they are the most contended, and nothing further depends on them.
pub(super) async fn lock_rows(tx: &Tx, cache: &mut Cache, lock: Lock) -> Result<()> {
    let wants_documents = cache.tables.iter().any(|table| table.wants_documents);
    let mut tables: Vec<_> = cache
        .tables
        .iter_mut()
        .filter(|table| !table.wanted.is_empty() && table.wants_documents == wants_documents)
        .collect();
    tables.sort_unstable_by(|a, b| a.table.quoted.cmp(&b.table.quoted));
    let mut now_micros = None;
    for table in tables {
        now_micros = now_micros.max(lock_wanted(tx, table, lock, None).await?);
    }
    cache.saw_time(now_micros);
    Ok(())
}

/// Gives the time, if it locked any row. If no row meets the `condition`, it learns nothing.
async fn lock_wanted(
    tx: &Tx,
    cache: &mut TableCache,
    lock: Lock,
    condition: Option<Sql>,
) -> Result<Option<i64>> {
    let (session, table, is_conditional) = (tx.session(), cache.table.clone(), condition.is_some());
    let wanted = std::mem::take(&mut cache.wanted);
    cache.wants_documents = false;
    let ids: Vec<_> = wanted.values().collect();
    let (rows, now_micros) = table
        .read_if(session, &ids, condition.unwrap_or_default(), lock)
        .await?;
    if is_conditional && rows.is_empty() {
        return Ok(None);
    }
    // The table's collation may match `ABC` to the row `abc`.
    let mut has_other_spelling = false;
    for found in rows {
        has_other_spelling |= !wanted.contains_key(&found.id.text);
        let id = found.id.text.clone();
        cache.rows.entry(id).or_insert(Slot::Locked(LockedRow {
            found,
            changes: 0,
            is_inexact: false,
        }));
    }
    let absent: Vec<_> = ids
        .iter()
        .copied()
        .filter(|id| !cache.rows.contains_key(&id.text))
        .collect();
    let traits = session.dialect.traits();
    let is_certain = !has_other_spelling
        && (ids.len() == 1 || !traits.matches_text_loosely && !traits.has_one_writer);
    if absent.is_empty() {
        return Ok(now_micros);
    } else if is_certain && (lock == Lock::Wait || traits.has_one_writer) {
        refuse_stale_absence(tx, cache, &absent).await?;
        cache
            .rows
            .extend(absent.iter().map(|id| (id.text.clone(), Slot::Missing)));
    } else {
        explain_absence(session, cache, &absent, has_other_spelling).await?;
    }
    Ok(now_micros)
}

/// A row that was skipped, or is spelled in another way, looks missing until it is read again.
async fn explain_absence(
    session: &Session,
    cache: &mut TableCache,
    absent: &[&DocumentId],
    has_other_spelling: bool,
) -> Result<()> {
    let rows = cache.table.read(session, absent, Lock::None).await?;
    let existing: HashSet<_> = rows.iter().map(|row| &row.id.text).collect();
    let is_ambiguous = has_other_spelling
        || absent
            .iter()
            .filter(|id| existing.contains(&id.text))
            .count()
            < rows.len();
    for &id in absent {
        let stored = match is_ambiguous {
            true => cache
                .table
                .read(session, &[id], Lock::None)
                .await?
                .pop()
                .map(|row| row.id.text),
            false => existing.contains(&id.text).then(|| id.text.clone()),
        };
        let slot = match stored {
            None => Slot::Missing,
            Some(stored) if matches!(cache.rows.get(&stored), Some(Slot::Locked(_))) => {
                Slot::Spelled(stored)
            }
            Some(_) => Slot::Held,
        };
        cache.rows.insert(id.text.clone(), slot);
    }
    Ok(())
}

async fn refuse_stale_absence(tx: &Tx, cache: &TableCache, absent: &[&DocumentId]) -> Result<()> {
    if !tx.session().is_blind_to_new_rows().await? {
        return Ok(());
    }
    let outside = tx.context().store.reader().await?;
    if cache
        .table
        .read(&outside, absent, Lock::None)
        .await?
        .is_empty()
    {
        return Ok(());
    }
    let newer = Error::Conflict("the document is newer than its snapshot".into());
    Err(tx.session().break_with(newer))
}

/// Everything that is not a row to lock. Each kind takes one statement for all the requests.
pub(super) async fn read_the_rest(session: &Session, cache: &mut Cache) -> Result<()> {
    if cache.now_micros.is_wanted() {
        cache.saw_time(Some(session.now().await?));
    }
    for cached in &mut cache.tables {
        if cached.has_triggers.is_wanted() {
            cached.has_triggers = Lazy::Read(cached.table.read_triggers(session).await?);
        }
        if cached.shape.is_wanted() {
            cached.shape = Lazy::Read(cached.table.read_shape(session).await?);
        }
        for filter in cached
            .filters
            .iter_mut()
            .filter(|filter| !filter.wanted.is_empty())
        {
            let wanted = std::mem::take(&mut filter.wanted);
            let query = (filter.query)(
                session,
                &filter.condition,
                &wanted.iter().collect::<Vec<_>>(),
            );
            let matching = cached.table.matching(session, query).await?;
            filter.matches.extend(
                wanted
                    .into_iter()
                    .map(|id| (id.text.clone(), matching.contains(&id.text))),
            );
        }
    }
    for workflow in &mut cache.workflows {
        if workflow.parked_commands.is_wanted() {
            workflow.parked_commands = Lazy::Read(parked::count(session, workflow.name).await?);
        }
        if !workflow.wanted.is_empty() {
            read_memories(session, workflow, &cache.tables[workflow.table]).await?;
        }
    }
    Ok(())
}

async fn read_memories(
    session: &Session,
    workflow: &mut WorkflowCache,
    table: &TableCache,
) -> Result<()> {
    let mut needs = Vec::new();
    let (mut summarised, mut traced, mut parking) = (Vec::new(), Vec::new(), Vec::new());
    // Each part is marked as read and empty here, and filled in below.
    for (asked, need) in std::mem::take(&mut workflow.wanted) {
        let id = match (table.slot(&asked), &need) {
            (Some(Slot::Locked(row)), _) => row.found.id.text.clone(),
            (Some(Slot::Missing), Need::Parked) => asked,
            _ => continue,
        };
        let memory = workflow.documents.entry(id.clone()).or_default();
        if memory.has(&need) {
            continue;
        }
        let is_past = matches!(need, Need::Past(..));
        for (list, is_needed) in [
            (
                &mut summarised,
                (is_past || need == Need::Summary) && memory.summary.is_none(),
            ),
            (&mut traced, is_past && memory.stored_edges.is_none()),
            (&mut parking, need == Need::Parked),
        ] {
            list.extend(is_needed.then(|| id.clone()));
        }
        memory.start_empty(&need);
        needs.push((id, need));
    }
    let (mut facts, mut marks) = (Vec::new(), Vec::new());
    for (id, need) in &needs {
        match need {
            Need::Occurrence(occurrence) => facts.push((&**id, &**occurrence)),
            Need::Past(event, occurrence) => marks.push((&**id, &**event, &**occurrence)),
            _ => {}
        }
    }

    fn texts(ids: &[Arc<str>]) -> Vec<&str> {
        ids.iter().map(|id| &**id).collect()
    }
    fn memory<'a, M: Default>(documents: &'a mut HashMap<Arc<str>, M>, id: &str) -> &'a mut M {
        documents.entry(id.into()).or_default()
    }
    let (name, documents) = (workflow.name, &mut workflow.documents);
    for settled in occurrences::find(session, name, &facts, "").await? {
        memory(documents, &settled.document)
            .occurrences
            .insert(settled.occurrence, Some(settled.outcome));
    }
    for kind in timers::Kind::BOTH {
        let asking = needs.iter().filter(|(_, need)| *need == Need::Timers(kind));
        let asking: Vec<_> = asking.map(|(id, _)| &**id).collect();
        for (id, found) in timers::find(session, name, kind, &asking).await? {
            *memory(documents, &id).timers_mut(kind) = Some(found);
        }
    }
    for (id, summary) in summaries::find(session, name, &texts(&summarised)).await? {
        memory(documents, &id).summary = Some(summary);
    }
    for (id, edge) in checkpoints::tallies(session, name, &texts(&traced)).await? {
        memory(documents, &id)
            .stored_edges
            .get_or_insert_default()
            .push(edge);
    }
    for (id, mark, ruling) in untimely::find(session, name, &marks).await? {
        let records = memory(documents, &id)
            .records
            .entry((mark.event, mark.occurrence));
        records.or_default().push((mark.outcome, ruling));
    }
    for (id, place) in parked::places(session, name, &texts(&parking)).await? {
        memory(documents, &id)
            .parked
            .get_or_insert_default()
            .push(place);
    }
    Ok(())
}

/// Receipts that were read before the lock, or from the caller's snapshot, can be out of date, and
/// so can occurrences in that snapshot. A request that writes one finds out from the unique index.
/// This looks again for the others.
async fn confirm(
    session: &Session,
    plan: &Plan<'_>,
    requests: &[Arc<dyn Request>],
    answers: &[Result<Answer, Stop>],
    may_have_missed_receipts: bool,
) -> Result<()> {
    if !may_have_missed_receipts && !session.may_read_stale() {
        return Ok(());
    }
    let answered = requests
        .iter()
        .zip(answers)
        .filter(|(_, answer)| matches!(answer, Ok(_) | Err(Stop::Failed(_))));
    let keys = answered.filter_map(|(request, _)| Some(&request.keyed()?.key));
    let unspent: Vec<_> = keys
        .filter(|key| !plan.cache.receipts.contains_key(key))
        .collect();
    let mut is_stale = !receipts::find(session, &unspent, session.latest())
        .await?
        .is_empty();
    for workflow in plan
        .cache
        .workflows
        .iter()
        .filter(|_| session.may_read_stale())
    {
        let mut new = Vec::new();
        for (id, memory) in &workflow.documents {
            let unsettled = memory
                .occurrences
                .iter()
                .filter(|(_, outcome)| outcome.is_none());
            new.extend(unsettled.map(|(occurrence, _)| (&**id, &**occurrence)));
        }
        is_stale |= !occurrences::find(session, workflow.name, &new, session.latest())
            .await?
            .is_empty();
    }
    if is_stale {
        Err(session.break_with(lost_race()))
    } else {
        Ok(())
    }
}
