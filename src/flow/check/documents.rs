//! Checks a workflow against its table, and against the rows that are in it.

use std::collections::HashMap;
use std::time::Duration;

use super::installation::add_missing_grant;
use super::report::Cases;
use super::{Checkup, ProblemKind as Kind};
use crate::engine::{Engine, Runner};
use crate::machine::StateMachine;
use crate::store::documents::{Table, position};
use crate::store::timers::{self, Timers};
use crate::store::{DocumentId, Lock, Session, Store, due, history, inspection, summaries};
use crate::{Error, Result, Workflow};

/// How long the search of one table for unknown states may take.
const SCAN_TIME: Duration = Duration::from_secs(10);

/// How many rows are read whole, and compared with their history and timers.
const SAMPLED_ROWS: u64 = 5_000;
const ROWS_PER_READ: usize = 200;

pub(super) async fn check<W: Workflow>(runner: &Runner<W>, checkup: &mut Checkup) -> Result<()> {
    let (store, engine) = (&runner.context.store, &*runner.engine);
    if check_table(store, engine, checkup).await? {
        check_states(store, engine, checkup).await?;
        check_rows(&store.reader().await?, engine, checkup).await?;
    }
    Ok(())
}

/// Returns whether the table can be read.
async fn check_table<W: Workflow>(
    store: &Store,
    engine: &Engine<W>,
    checkup: &mut Checkup,
) -> Result<bool> {
    let (table, workflow) = (&*engine.table, Some(W::NAME));
    let columns = table.quoted_columns();
    if let Some(error) = inspection::cannot_select(store, &table.quoted, &columns).await? {
        let remedy = "run your own migrations first, and grant SELECT on the table";
        checkup.add(
            Kind::UnreadableRows,
            workflow,
            format!("`{}` cannot be read: {error}", table.name),
            remedy,
        );
        return Ok(false);
    }
    if !inspection::is_granted(
        store,
        "UPDATE",
        &table.quoted,
        &[columns[position(W::STATE)]],
    )
    .await?
    {
        add_missing_grant(checkup, workflow, "UPDATE", &table.quoted);
    }
    let reader = store.reader().await?;
    checkup.add_flaws(
        Kind::NoTransactions,
        workflow,
        inspection::without_transactions(&reader, Some(table)).await?,
    );
    checkup.add_flaws(
        Kind::UnsafeSetting,
        workflow,
        inspection::unlogged(&reader, &table.quoted).await?,
    );
    Ok(true)
}

async fn check_states<W: Workflow>(
    store: &Store,
    engine: &Engine<W>,
    checkup: &mut Checkup,
) -> Result<()> {
    let (table, column, workflow) = (&*engine.table, position(W::STATE), Some(W::NAME));
    let states: Vec<_> = W::State::STATES
        .iter()
        .map(|&state| engine.binding.stored(state))
        .collect();
    checkup.add_flaws(
        Kind::StateDoesNotFit,
        workflow,
        inspection::unfit_states(store, table, column, &states).await?,
    );
    let Some(unknown) = inspection::other_values(store, table, column, &states, SCAN_TIME).await?
    else {
        let note = format!(
            "the states of the last {SAMPLED_ROWS} rows of `{}`; `survey` reads them all",
            table.name
        );
        checkup.sampled.push(note);
        return Ok(());
    };
    for (value, rows) in unknown {
        let value = value.map_or("NULL".into(), |value| format!("{value:?}"));
        checkup.add(
            Kind::UnknownState,
            workflow,
            format!("rows in the unknown state {value}: {rows}"),
            UNKNOWN_STATE,
        );
    }
    Ok(())
}

const UNKNOWN_STATE: &str =
    "keep that state in the machine, or move its rows to another before this version runs";

#[derive(Default)]
struct Troubles {
    unknown: Cases,
    unreadable: Cases,
    moved: Cases,
    without_timer: Cases,
}

async fn check_rows<W: Workflow>(
    reader: &Session,
    engine: &Engine<W>,
    checkup: &mut Checkup,
) -> Result<()> {
    let ids = Table::last_ids::<W::Entity>(reader, SAMPLED_ROWS).await?;
    if ids.len() as u64 == SAMPLED_ROWS {
        let note = format!(
            "the history and timers of the last {SAMPLED_ROWS} rows of `{}`",
            engine.table.name
        );
        checkup.sampled.push(note);
    }
    if !engine.table.shows_every_row(reader).await? {
        let name = engine.table.name;
        let note = format!("the rows of `{name}` that its row policy or view shows");
        checkup.sampled.push(note);
        if ids.is_empty() && history::has_any(reader, W::NAME).await? {
            checkup.add(
                Kind::UnreadableRows,
                Some(W::NAME),
                format!("no row of `{name}` is visible, so none was checked"),
                "run the check as the workers run: with their role, and inside their `with_setting`",
            );
        }
    }
    let mut troubles = Troubles::default();
    for ids in ids.chunks(ROWS_PER_READ) {
        compare(reader, engine, ids, &mut troubles).await?;
    }
    // The search of the whole table has counted them all, if it found any.
    let is_counted = |problem: &super::Problem| {
        problem.kind == Kind::UnknownState && problem.workflow == Some(W::NAME)
    };
    if !checkup.problems.iter().any(is_counted) {
        checkup.add_cases(Kind::UnknownState, W::NAME, troubles.unknown, UNKNOWN_STATE);
    }
    let remedy = "make the entity's types match the table's, and read such a row to see the error";
    checkup.add_cases(Kind::UnreadableRows, W::NAME, troubles.unreadable, remedy);
    let remedy = "have that code fire a command or call `force`; to record a row's state, `force` it from and to that state";
    checkup.add_cases(Kind::MovedByOtherCode, W::NAME, troubles.moved, remedy);
    checkup.add_cases(
        Kind::MissingTimer,
        W::NAME,
        troubles.without_timer,
        "call `arm_timers` once this version runs",
    );
    Ok(())
}

/// Compares rows with their history and timers. The history is read before and after, and a document
/// that a command changes in between is passed over.
async fn compare<W: Workflow>(
    reader: &Session,
    engine: &Engine<W>,
    ids: &[DocumentId],
    troubles: &mut Troubles,
) -> Result<()> {
    let ids: Vec<_> = ids.iter().collect();
    let documents: Vec<_> = ids.iter().map(|id| &*id.text).collect();
    let before = history::last_states(reader, W::NAME, &documents).await?;
    let rows = engine.table.read(reader, &ids, Lock::None).await?;
    let stored = due::find(
        reader,
        &[&timers::TimerKind::Timeout.queue(W::NAME)],
        &documents,
        Lock::None,
    )
    .await?;
    let timers: HashMap<_, _> = stored
        .iter()
        .map(|row| (&*row.document, Timers::of(row)))
        .collect();
    let after = history::last_states(reader, W::NAME, &documents).await?;
    let mut last_states: HashMap<_, _> = (documents.iter().zip(before).zip(after))
        .filter(|((_, before), after)| before == after)
        .filter_map(|((&document, last), _)| Some((document, last?.1)))
        .collect();
    // Pruning keeps only the forced moves, which need not have been the last.
    for (document, summary) in summaries::find(reader, W::NAME, &documents).await? {
        if !summary.edges.is_empty() {
            last_states.remove(&*document);
        }
    }

    for found in &rows {
        let document = &*found.id.text;
        let (row, state) = match engine.open(found) {
            Ok(opened) => opened,
            Err(Error::UnknownState { value, .. }) => {
                troubles.unknown.count(
                    format!("rows in the unknown state {:?}", value.unwrap_or_default()),
                    document,
                );
                continue;
            }
            Err(_) => {
                troubles
                    .unreadable
                    .count("rows that cannot be read as the entity".into(), document);
                continue;
            }
        };
        let now_in = engine.binding.stored(state);
        // A row with no history is from before onceflow, and may have been left unarmed on purpose.
        let Some(last_state) = last_states.get(document) else {
            continue;
        };
        if last_state != now_in {
            troubles.moved.count(
                format!("rows in {now_in:?} whose history ends in {last_state:?}"),
                document,
            );
            continue;
        }
        let expected = engine.binding.timers_on_entering(row, state, 0);
        // One whose event can leave the document in its state may be missing because it has fired.
        let lasting = state
            .timeouts()
            .filter(|timeout| state.targets(&timeout.event).all(|to| to != state));
        for timeout in lasting.filter(|timeout| expected.get(timeout.name).is_some()) {
            let has_it = |timers: &Result<Timers>| {
                timers
                    .as_ref()
                    .map_or(true, |timers| timers.get(timeout.name).is_some())
            };
            if !timers.get(document).is_some_and(has_it) {
                troubles.without_timer.count(
                    format!("rows in {now_in:?} without the timeout `{}`", timeout.name),
                    document,
                );
            }
        }
    }
    Ok(())
}
