//! The application under test: three processes on a scratch database.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use sea_orm::DatabaseConnection;

use super::gate::{Gate, PROCESSES};
use super::subject::{
    Background, Command, Letter, Observation, Position, Reply, Row, RowKind, Source, Standing,
    Subject,
};
use super::watched::{States, paths};
use super::{Check, Fallible, Outside, World, rows};
use crate::machine::Graph;
use crate::store::scratch::{Contents, Scratch, StoredRow};
use crate::{Error, Flow};

/// Longer than `Limits::lock_wait`, so that a wait for a lock ends in its own, clearer error.
const HANG: Duration = Duration::from_secs(60);

pub(super) struct Database<A> {
    check: Check<A>,
    worlds: Vec<World<A>>,
    gate: Gate,
    contents: Contents,
    /// By watched workflow.
    starts: Vec<States>,
    /// The history rows that every case starts with.
    old_history: HashSet<String>,
}

impl<A: 'static> Database<A> {
    /// Puts each pool that it opens into `pools`, for the caller to close whatever happens.
    pub async fn start(
        mut check: Check<A>,
        scratch: &Scratch,
        pools: &mut Vec<DatabaseConnection>,
    ) -> Fallible<Self> {
        let (gate, mut worlds, answered) = (Gate::default(), Vec::new(), Rc::default());
        let outside = Outside::new(gate.clone());
        for process in 0..PROCESSES {
            let db = scratch.connect(Some(gate.probe(process))).await?;
            pools.push(db.clone());
            let flow = Flow::new(db)?;
            flow.context.store.set_probe(gate.probe(process));
            if process == 0 {
                create_tables(&check, &flow).await?;
            }
            for register in &check.registrations {
                register(&flow).await?;
            }
            worlds.push(World {
                app: (check.start)(&(flow.clone(), outside.clone())).await?,
                flow,
                outside: outside.clone(),
                answered: Rc::clone(&answered),
            });
        }
        for write in &check.givens {
            write(&worlds[0]).await?;
        }
        let mut starts = Vec::new();
        for watched in &check.watched {
            starts.push(watched.states(&worlds[0].flow).await?);
        }
        name_documents(&mut check, &worlds[0].flow).await?;

        let own = scratch.connect(None).await?;
        pools.push(own.clone());
        let contents = Contents::save(own).await?;
        let rows = contents.read().await?;
        let cells = rows.iter().flat_map(|row| row.cells.iter().flatten());
        cells.for_each(|cell| check.mask.learn(cell));
        let old_history = history(&rows).map(|row| row.get("id").into()).collect();
        Ok(Self {
            check,
            worlds,
            gate,
            contents,
            starts,
            old_history,
        })
    }

    fn flow(&self) -> &Flow {
        &self.worlds[0].flow
    }

    fn longest_timeout(&self) -> Option<Duration> {
        let watched = self.check.watched.iter();
        watched
            .filter_map(|watched| watched.longest_timeout())
            .max()
    }
}

async fn create_tables<A>(check: &Check<A>, flow: &Flow) -> Fallible {
    for watched in &check.watched {
        watched.check_is_inside(flow.db())?;
    }
    for create in check.schemas.iter().chain(&check.tables) {
        create(flow.db()).await?;
    }
    Ok(flow.migrate().await?)
}

async fn name_documents<A>(check: &mut Check<A>, flow: &Flow) -> Fallible {
    for (source, route) in check.sources.iter_mut().zip(&check.routes) {
        if source.machine.is_none() {
            continue;
        }
        let unusable = || {
            format!(
                "a `{}` to walk has an id that cannot be stored",
                source.name
            )
        };
        let (watched, id) = route.document().ok_or_else(unusable)?;
        source.name = format!("{} {}", source.name, id.text);
        if watched.position(flow, id).await?.is_none() {
            let name = &source.name;
            return Err(format!("there is no {name} to walk; create it in `given`").into());
        }
    }
    Ok(())
}

fn history<'a>(rows: &'a [StoredRow<'a>]) -> impl Iterator<Item = &'a StoredRow<'a>> {
    (rows.iter()).filter(|row| row.table.name == "onceflow_history")
}

/// Runs the user's code, and turns a panic or a hang into a message.
async fn guarded<T>(call: impl Future<Output = T>) -> Result<T, String> {
    match tokio::time::timeout(HANG, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(result) => result.map_err(|panic| Error::from_panic(panic).to_string()),
        Err(_) => Err(format!("no answer in {HANG:?}")),
    }
}

impl<A: 'static> Subject for Database<A> {
    fn sources(&self) -> &[Source] {
        &self.check.sources
    }

    fn machines(&self) -> Vec<(&'static str, &'static Graph)> {
        let watched = self.check.watched.iter();
        watched.map(|watched| watched.machine()).collect()
    }

    fn background(&self) -> Background {
        Background {
            has_relays: self.check.workers.is_some(),
            has_timers: self.longest_timeout().is_some(),
        }
    }

    async fn reset(&self) -> Fallible {
        self.worlds[0].outside.clear();
        let failed = |error| format!("the starting rows could not be put back: {error}").into();
        self.contents.restore().await.map_err(failed)
    }

    async fn send(&self, letter: &Letter<'_>, turn: usize) -> Reply {
        let send = &self.check.routes[letter.command.source].send;
        let world = &self.worlds[turn % PROCESSES];
        let reply = guarded(send(world, letter, &self.check.watched)).await;
        reply.unwrap_or_else(|why| Reply::new(Standing::Broken, why))
    }

    async fn send_and_drop(&self, letter: &Letter<'_>, points: usize) -> Option<Reply> {
        self.gate.stop_after(points);
        let reply = tokio::select! {
            biased;
            () = self.gate.stopped() => None,
            reply = self.send(letter, 0) => Some(reply),
        };
        // On another thread, a stopped task's error can overtake the news that it was stopped.
        let reply = reply.filter(|_| self.gate.stopped().now_or_never().is_none());
        // A command runs in a task of its own, which must end before the process comes back.
        let idle = async {
            while !self.flow().context.tasks.is_empty() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        let idle = guarded(idle).await;
        self.gate.open();
        idle.map_or_else(|why| Some(Reply::new(Standing::Broken, why)), |()| reply)
    }

    async fn race(&self, letters: &[Letter<'_>], lead: usize) -> Vec<Reply> {
        let has_one_writer = self.flow().context.store.has_one_writer();
        self.gate.race(letters.len(), lead, has_one_writer);
        let racers = letters.iter().enumerate().map(async |(process, letter)| {
            let reply = self.send(letter, process).await;
            self.gate.finish(process);
            reply
        });
        let replies = join_all(racers).await;
        self.gate.open();
        replies
    }

    async fn work(&self, waits: bool) -> Fallible {
        if let Some(timeout) = self.longest_timeout().filter(|_| waits) {
            self.flow().fast_forward(timeout).await?;
        }
        let workers = match &self.check.workers {
            Some(make) => make(&self.worlds[0])?,
            None => self.flow().workers(),
        };
        let workers = workers.concurrency(1);
        // Left to its back-off, a failed effect would arrive at whichever step the clock chose.
        let retry = async |tx: &crate::Tx| crate::store::due::end_back_offs(tx.session()).await;
        for _ in 0..3 {
            let drained = guarded(workers.drain_in_turn()).await;
            drained.map_err(|why| format!("the workers never became idle: {why}"))??;
            if self.check.workers.is_none() || !self.flow().transaction(retry).await? {
                break;
            }
        }
        Ok(())
    }

    async fn position(&self, source: usize) -> Fallible<Option<Position>> {
        match self.check.routes[source].document() {
            Some((watched, id)) => watched.position(self.flow(), id).await,
            None => Ok(None),
        }
    }

    async fn observe(&self) -> Fallible<Observation> {
        let (Check { mask, watched, .. }, stored) = (&self.check, self.contents.read().await?);
        let comparable = |row| rows::comparable(row, mask, watched);
        let mut rows: Vec<_> = stored.iter().filter_map(comparable).collect();
        let received = self.worlds[0].outside.received().into_iter();
        rows.extend(received.map(|call| Row::new(RowKind::Effect, "(outside)", self.mask(&call))));

        let is_new = |row: &&StoredRow| !self.old_history.contains(row.get("id"));
        let mut history: Vec<_> = history(&stored).filter(is_new).collect();
        history.sort_by_key(|row| row.get("id").parse::<i64>().ok());
        let mut all = Vec::new();
        for (watched, starts) in watched.iter().zip(&self.starts) {
            all.extend(paths(&**watched, self.flow(), starts, &history).await?);
        }
        Ok(Observation { rows, paths: all })
    }

    fn mask(&self, text: &str) -> String {
        self.check.mask.apply_to_fields(text)
    }

    async fn broken_invariant(&self, answered: &[Command], is_end: bool) -> Option<String> {
        let addressed = |command: &Command| {
            let document = self.check.routes[command.source].document();
            let document = document.map(|(watched, id)| (watched.machine().0, id.clone()));
            (document, command.clone())
        };
        let world = &self.worlds[0];
        world
            .answered
            .replace(answered.iter().map(addressed).collect());
        let invariants = self.check.invariants.iter();
        for invariant in invariants.filter(|invariant| is_end || !invariant.only_at_end) {
            let name = &invariant.name;
            match guarded((invariant.holds)(world)).await {
                Ok(Ok(true)) => {}
                Ok(Ok(false)) => return Some(name.clone()),
                Ok(Err(error)) => return Some(format!("{name} ({error})")),
                Err(why) => return Some(format!("{name} ({why})")),
            }
        }
        None
    }
}
