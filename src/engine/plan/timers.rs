//! What one command does to its document's timeouts and scheduled commands.

use sea_orm::ModelTrait;

use super::cache::{Memory, Need, Undecided};
use crate::engine::command::{Command, Scheduling};
use crate::engine::deadlines::declared;
use crate::engine::{Binding, Deadline, RowOf, Workflow, stored_event};
use crate::machine::__private::DeclaredTimeout;
use crate::machine::StateMachine;
use crate::store::clock;
use crate::store::timers::{ScheduledCommand, StoredTimer, TimerKind, Timers};
use crate::{Error, Result};

const MAX_SCHEDULED: usize = 64;
/// Limits the size of one document's scheduled commands, because a worker holds those of up to
/// 1,024 documents in memory at once.
const MAX_SCHEDULED_BYTES: usize = 64 << 10;

/// When a timer fires and is at once due again, its due time must have advanced by at least this
/// much. If so, it is catching up on missed periods. If not, it would fire for ever.
const LEAST_PROGRESS_MICROS: i64 = 1_000_000;
/// The most timers of different names that may lead to one another with no time in between.
const LONGEST_CHAIN: usize = 64;
const RUNAWAY: &str =
    "it was armed again for a moment that had passed, so it would fire without end";

/// The document's timers, as one command changes them. A list is read only if it has to be.
pub(super) struct TimerChanges<'a, W: Workflow> {
    pub command: &'a Command<W>,
    /// The row, state and memory from before the command.
    pub row: &'a RowOf<W>,
    pub state: W::State,
    pub memory: &'a Memory,
    pub now_micros: i64,
    /// The lists to write, at most one of each kind.
    pub changed: Vec<Timers>,
}

impl<'a, W: Workflow> TimerChanges<'a, W> {
    fn binding(&self) -> &'a Binding<W> {
        &self.command.engine.binding
    }

    /// The stored list, or `None` if it holds timeouts that are left over from another state or visit.
    fn stored(&self, kind: TimerKind) -> Result<Option<&'a Timers>, Undecided> {
        let timers = self
            .memory
            .timers(kind)
            .ok_or(Undecided::Needs(Need::Timers(kind)))?;
        let is_current = !timers.is_outdated && timers.state == self.binding().stored(self.state);
        Ok((kind == TimerKind::Scheduled || is_current).then_some(timers))
    }

    fn get(&self, kind: TimerKind, name: &str) -> Result<Option<&'a StoredTimer>, Undecided> {
        Ok(self.stored(kind)?.and_then(|timers| timers.get(name)))
    }

    fn edit(&mut self, kind: TimerKind) -> Result<&mut Timers, Undecided> {
        if let Some(at) = self.changed.iter().position(|timers| timers.kind == kind) {
            return Ok(&mut self.changed[at]);
        }
        let mut timers = self.stored(kind)?.cloned().unwrap_or_else(|| Timers {
            state: self.binding().stored(self.state).to_owned(),
            ..Timers::none(kind)
        });
        // The clock may have stepped back since the document last moved.
        let earlier = self
            .memory
            .timers(kind)
            .map_or(0, |timers| timers.written_micros);
        timers.written_micros = self.now_micros.max(earlier);
        Ok(self.changed.push_mut(timers))
    }

    /// Whether the timer that a worker has seen is still to fire. Other code may have changed the
    /// row's moment without a transition, and then the timer is moved instead.
    pub fn is_due(&mut self, kind: TimerKind, seen: &StoredTimer) -> Result<bool, Undecided> {
        if self.stored(kind)?.is_none() {
            return self.edit(kind).map(|_| false);
        }
        // If it is now due later than was seen, it has fired meanwhile, and another may be next.
        let is_same = |timer: &&StoredTimer| {
            timer.command == seen.command
                && timer.error.is_none()
                && timer.due_micros <= self.now_micros.min(seen.due_micros)
        };
        let Some(timer) = self.get(kind, &seen.name)?.filter(is_same) else {
            return Ok(false);
        };
        if kind == TimerKind::Scheduled || timer.is_moved {
            return Ok(true);
        }
        let Some(timeout) = self.declared(&timer.name) else {
            return Ok(false);
        };
        match self.binding().deadline(self.row, self.state, timeout) {
            Deadline::Never => self.remove(kind, timeout.name)?,
            Deadline::At(moment) if moment.timestamp_micros() > self.now_micros => {
                self.edit(kind)?
                    .set(StoredTimer::new(timeout.name, moment.timestamp_micros()));
            }
            _ => return Ok(true),
        }
        Ok(false)
    }

    fn declared(&self, name: &str) -> Option<&'static DeclaredTimeout> {
        declared(self.state)
            .iter()
            .find(|timeout| timeout.name == name)
    }

    pub fn remove(&mut self, kind: TimerKind, name: &str) -> Result<(), Undecided> {
        self.edit(kind).map(|timers| timers.remove(name))
    }

    /// Moves the state's timeout with this name, or else the scheduled command. False if there is neither.
    pub fn move_timer(&mut self, name: &str, to: Deadline) -> Result<bool, Undecided> {
        let (kind, timer) = match self.declared(name) {
            Some(_) => (TimerKind::Timeout, Some(StoredTimer::new(name, 0))),
            None => (
                TimerKind::Scheduled,
                self.get(TimerKind::Scheduled, name)?.cloned(),
            ),
        };
        let (Some(timer), Some(due_micros)) = (timer, to.micros(self.now_micros)) else {
            return Ok(false);
        };
        self.edit(kind)?.set(StoredTimer {
            due_micros,
            is_moved: true,
            error: None,
            ..timer
        });
        Ok(true)
    }

    /// False if it cancels a command that is not scheduled.
    pub fn schedule(&mut self, scheduling: &Scheduling<W>) -> Result<bool, Undecided> {
        let is_untouched = self
            .changed
            .iter()
            .all(|timers| timers.kind != TimerKind::Scheduled);
        let is_absent = self.get(TimerKind::Scheduled, &scheduling.name)?.is_none();
        if scheduling.command.is_none() && is_absent && is_untouched {
            return Ok(false);
        }
        let (workflow, metadata) = (&self.binding().workflow, &self.command.metadata.json);
        scheduling.apply_to(self.edit(TimerKind::Scheduled)?, workflow, metadata)?;
        Ok(true)
    }

    /// Arms the timeouts that are missing, and says whether there were any. One that fires once and
    /// leaves the document in its state is missing afterwards too, and `has_fired` tells those.
    pub fn adopt(
        &mut self,
        has_fired: impl Fn(&DeclaredTimeout) -> Result<bool, Undecided>,
    ) -> Result<bool, Undecided> {
        for timeout in declared(self.state) {
            let deadline = self.binding().deadline(self.row, self.state, timeout);
            let Some(due_micros) = deadline.micros(self.now_micros) else {
                continue;
            };
            let is_certain = timeout.repeats
                || matches!(deadline, Deadline::At(_)) && due_micros > self.now_micros;
            if self.get(TimerKind::Timeout, timeout.name)?.is_none()
                && (is_certain || !has_fired(timeout)?)
            {
                self.edit(TimerKind::Timeout)?
                    .set(StoredTimer::new(timeout.name, due_micros));
            }
        }
        Ok(!self.changed.is_empty())
    }

    /// Replaces the timeouts for a document that enters `to`. That needs no read.
    pub fn enter(&mut self, row: &RowOf<W>, to: W::State, is_forced: bool) {
        let timers = self.binding().timers_on_entering(row, to, self.now_micros);
        if !timers.list.is_empty() || !declared(self.state).is_empty() || is_forced {
            self.changed
                .retain(|timers| timers.kind != TimerKind::Timeout);
            self.changed.push(timers);
        }
    }

    /// After a self-loop, moves the timeouts whose deadline the new row changes, and starts again
    /// those that repeat with this event.
    pub fn follow_row(&mut self, row: &RowOf<W>) -> Result<(), Undecided> {
        let (binding, state) = (self.binding(), self.state);
        if declared(state).is_empty() {
            return Ok(());
        }
        // Every transition sets `UPDATED_AT`. That change alone must not look like a change to the
        // timeout's duration.
        let mut old_row = self.row.clone();
        if let Some(column) = W::UPDATED_AT {
            old_row
                .try_set(column, row.get(column))
                .map_err(Error::from)?;
        }
        let event = self.command.action.event().map(W::State::event_index);
        for timeout in declared(state) {
            let new = binding.deadline(row, state, timeout);
            let is_duration = matches!(new, Deadline::After(_));
            let old = binding.deadline(
                if is_duration { &old_row } else { self.row },
                state,
                timeout,
            );
            let restarts = is_duration && timeout.repeats && event == Some(timeout.event);
            match (old, new) {
                _ if restarts => self.rearm(timeout.name, new)?,
                _ if old == new => {}
                (Deadline::After(old), Deadline::After(new)) => {
                    let mut timers = self.edit(TimerKind::Timeout)?.list.iter_mut();
                    if let Some(timer) =
                        timers.find(|timer| timer.name == timeout.name && !timer.is_moved)
                    {
                        timer.due_micros += clock::micros(new) - clock::micros(old);
                    }
                }
                _ => self.rearm(timeout.name, new)?,
            }
        }
        Ok(())
    }

    /// Moves the timeouts whose moment `apply` has changed, and says whether there were any. The
    /// row was `planned` before that. A smaller change may only be the column's rounding.
    pub fn follow_apply(&mut self, planned: &RowOf<W>) -> Result<bool, Undecided> {
        for timeout in declared(self.state) {
            let [old, new] =
                [planned, self.row].map(|row| self.binding().deadline(row, self.state, timeout));
            let has_moved = match (old, new) {
                (Deadline::At(old), Deadline::At(new)) => (new - old).num_seconds() != 0,
                (Deadline::After(_), Deadline::After(_)) => false,
                _ => old != new,
            };
            if has_moved {
                self.rearm(timeout.name, new)?;
            }
        }
        Ok(!self.changed.is_empty())
    }

    fn rearm(&mut self, name: &str, deadline: Deadline) -> Result<(), Undecided> {
        match deadline.micros(self.now_micros) {
            Some(due_micros) => self
                .edit(TimerKind::Timeout)?
                .set(StoredTimer::new(name, due_micros)),
            None => self.remove(TimerKind::Timeout, name)?,
        }
        Ok(())
    }

    /// After `fired` has fired, looks at the timers that it has armed and that are due already. One
    /// that has fired earlier in the same chain, for much the same moment, becomes a dead letter.
    pub fn stop_runaways(&mut self, kind: TimerKind, fired: &StoredTimer) {
        let name_in = |state: &str, kind, name: &str| match kind {
            TimerKind::Timeout => format!("{state}/{name}"),
            TimerKind::Scheduled => format!("/{name}"),
        };
        let (now, mut chain) = (self.now_micros, fired.led_by.clone());
        let fired_name = name_in(self.binding().stored(self.state), kind, &fired.name);
        chain.insert(fired_name.clone(), fired.due_micros);
        for timers in &mut self.changed {
            let before = self
                .memory
                .timers(timers.kind)
                .filter(|before| before.state == timers.state);
            for timer in timers
                .list
                .iter_mut()
                .filter(|timer| timer.due_micros <= now)
            {
                let name = name_in(&timers.state, timers.kind, &timer.name);
                if name != fired_name && before.is_some_and(|before| before.list.contains(timer)) {
                    continue;
                }
                let is_stuck = |&last: &i64| {
                    timer.due_micros == now || timer.due_micros < last + LEAST_PROGRESS_MICROS
                };
                match chain.get(&name).is_some_and(is_stuck) || chain.len() > LONGEST_CHAIN {
                    true => timer.error = Some(RUNAWAY.to_owned()),
                    false => timer.led_by = chain.clone(),
                }
            }
        }
    }
}

impl<W: Workflow> Scheduling<W> {
    pub(super) fn apply_to(
        &self,
        scheduled: &mut Timers,
        workflow: &W,
        metadata: &str,
    ) -> Result<()> {
        Error::check_limit(
            "the bytes of a scheduled command's name",
            self.name.len(),
            1,
            255,
        )?;
        let Some((at, event)) = &self.command else {
            scheduled.remove(&self.name);
            return Ok(());
        };
        if let Some(occurrence) = workflow.occurrence(event) {
            Error::check_limit("the bytes of an occurrence", occurrence.len(), 1, 255)?;
        }
        let command = Some(ScheduledCommand {
            event: W::State::event_name(event).to_owned(),
            json: stored_event::write(workflow, event, "scheduled")?,
            metadata: metadata.to_owned(),
        });
        scheduled.set(StoredTimer {
            command,
            ..StoredTimer::new(&self.name, at.timestamp_micros())
        });
        let commands = scheduled
            .list
            .iter()
            .filter_map(|timer| timer.command.as_ref());
        let bytes = commands
            .map(|command| command.json.len() + command.metadata.len())
            .sum();
        Error::check_limit(
            "the scheduled commands of one document",
            scheduled.list.len(),
            0,
            MAX_SCHEDULED,
        )?;
        Error::check_limit(
            "the bytes of one document's scheduled commands",
            bytes,
            0,
            MAX_SCHEDULED_BYTES,
        )
    }
}
