//! Reads what a plan has asked for besides rows to lock: the time, the catalog, and what onceflow's
//! own tables hold of each document.

use std::collections::HashMap;
use std::sync::Arc;

use crate::Result;
use crate::engine::plan::cache::{Cache, Lazy, Need, Slot, TableCache, WorkflowCache};
use crate::store::{Session, checkpoints, occurrences, parked, summaries, timers, untimely};

/// Takes one statement for each table, however many requests have asked. It runs after the
/// documents have been locked, so no other command can change what it reads of them.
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

/// Reads the parts of each document's records that requests have asked for.
async fn read_memories(
    session: &Session,
    workflow: &mut WorkflowCache,
    table: &TableCache,
) -> Result<()> {
    let mut needs = Vec::new();
    let (mut summarised, mut with_history, mut parking) = (Vec::new(), Vec::new(), Vec::new());
    // Each part starts as read and empty, which is right if no row is found. The queries below add
    // the rows that exist.
    for (asked, need) in std::mem::take(&mut workflow.wanted) {
        // Records are stored under the id as the row spells it. For a missing document, only its
        // parked commands and the occurrences from before it was deleted matter.
        let id = match (table.slot(&asked), &need) {
            (Some(Slot::Locked(row)), _) => row.found.id.text.clone(),
            (Some(Slot::Missing), Need::Parked | Need::Occurrence(_)) => asked,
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
            (&mut with_history, is_past && memory.stored_edges.is_none()),
            (&mut parking, need == Need::Parked),
        ] {
            list.extend(is_needed.then(|| id.clone()));
        }
        memory.start_empty(&need);
        needs.push((id, need));
    }
    let (mut facts, mut record_ids) = (Vec::new(), Vec::new());
    for (id, need) in &needs {
        match need {
            Need::Occurrence(occurrence) => facts.push((&**id, &**occurrence)),
            Need::Past(event, occurrence) => record_ids.push((&**id, &**event, &**occurrence)),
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
    for kind in timers::TimerKind::BOTH {
        let asking = needs.iter().filter(|(_, need)| *need == Need::Timers(kind));
        let asking: Vec<_> = asking.map(|(id, _)| &**id).collect();
        for (id, found) in timers::find(session, name, kind, &asking).await? {
            *memory(documents, &id).timers_mut(kind) = Some(found);
        }
    }
    for (id, summary) in summaries::find(session, name, &texts(&summarised)).await? {
        memory(documents, &id).summary = Some(summary);
    }
    for (id, edge) in checkpoints::tallies(session, name, &texts(&with_history)).await? {
        memory(documents, &id)
            .stored_edges
            .get_or_insert_default()
            .push(edge);
    }
    for (id, record_id, ruling) in untimely::find(session, name, &record_ids).await? {
        let records = memory(documents, &id)
            .records
            .entry((record_id.event, record_id.occurrence));
        records.or_default().push((record_id.outcome, ruling));
    }
    for (id, place) in parked::places(session, name, &texts(&parking)).await? {
        memory(documents, &id)
            .parked
            .get_or_insert_default()
            .push(place);
    }
    Ok(())
}
