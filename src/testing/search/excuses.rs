//! When correct code may end otherwise than in a calm run.
//!
//! A receiver that cannot deduplicate must not be called again after a crash or a timeout, so the
//! work has to stay in doubt. And an application may answer a call that has certainly failed by
//! giving up. Both are correct if the application shows it, and does not act twice.

use super::fault::{Fault, Point};
use super::play::{Played, PlayedAct};
use super::script::Act;
use crate::testing::observation::{RowDifference, RowKind};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Excuse {
    /// A request still gets errors, or an effect is a dead letter.
    Unfinished,
    /// The application gave another reply, or recorded another result.
    FinishedOtherwise,
}

/// A disturbed run beside a calm run of the same script.
pub(super) struct Comparison<'a> {
    pub played: &'a Played,
    pub calm: &'a Played,
    pub rows: &'a [RowDifference],
    pub has_other_final_reply: bool,
}

impl Comparison<'_> {
    pub fn excuse(&self) -> Option<Excuse> {
        let lines = self.played.lines.iter();
        let disturbed =
            lines.filter(|line| line.fault.is_some() || line.act == Some(Act::TakeOver));
        if disturbed.clone().any(|line| self.has_acted_twice(line)) {
            return None;
        }
        disturbed.into_iter().find_map(|line| self.excuse_for(line))
    }

    fn excuse_for(&self, line: &PlayedAct) -> Option<Excuse> {
        let is_unsafe_to_repeat = (self.lines_of_step(self.calm, line))
            .flat_map(|calm| &calm.attempt.points)
            .any(|point| matches!(point, Point::BeforeCall(call) if !call.has_key));
        let met_a_lease = line.attempt.reply.iter().any(|reply| reply.met_a_lease);
        let must_wait = is_unsafe_to_repeat || met_a_lease || self.played.end.has_effect_in_doubt;
        if must_wait && self.is_unfinished(line) {
            return Some(Excuse::Unfinished);
        }

        let lacks_a_call = self.has_row(RowKind::Call, false);
        let has_other_row = self.has_row(RowKind::Application, true);
        let has_other_transition = self.has_row(RowKind::History, true);
        let has_given_up = line.fault == Some(Fault::Unreachable)
            && lacks_a_call
            && (self.has_other_final_reply
                || has_other_transition
                // A document that merely stayed where it was has not recorded a failure.
                || has_other_row && !self.has_row(RowKind::History, false));
        let points_before_fault = &line.attempt.points[..line.attempt.struck_at.unwrap_or(0)];
        let had_called = points_before_fault
            .iter()
            .any(|at| matches!(at, Point::AfterCall(_)));
        let has_noted_doubt = is_unsafe_to_repeat
            && (lacks_a_call || had_called)
            && (self.has_other_final_reply || has_other_transition || has_other_row);
        (has_given_up || has_noted_doubt).then_some(Excuse::FinishedOtherwise)
    }

    fn is_unfinished(&self, line: &PlayedAct) -> bool {
        let is_final = |line: &PlayedAct| line.attempt.reply.iter().any(|reply| reply.is_final());
        match line.act {
            Some(Act::Send(_)) => {
                !is_final(line) && self.calm.line_like(line).is_some_and(is_final)
            }
            _ => self.played.end.stuck_work > self.calm.end.stuck_work,
        }
    }

    /// Whether the step made one of its outside calls again, and the calm run's step did not.
    fn has_acted_twice(&self, line: &PlayedAct) -> bool {
        let times = |run, call: &String| {
            let calls = (self.lines_of_step(run, line)).flat_map(|line| &line.attempt.calls);
            calls.filter(|other| *other == call).count()
        };
        line.attempt
            .calls
            .iter()
            .any(|call| times(self.played, call) > times(self.calm, call).max(1))
    }

    fn lines_of_step<'p>(
        &self,
        run: &'p Played,
        line: &PlayedAct,
    ) -> impl Iterator<Item = &'p PlayedAct> {
        let step = line.step;
        run.lines.iter().filter(move |other| other.step == step)
    }

    fn has_row(&self, kind: RowKind, is_extra: bool) -> bool {
        let mut rows = self.rows.iter();
        rows.any(|difference| difference.row.kind == kind && difference.is_extra == is_extra)
    }

    /// A handler that calls outside, or commits twice, leaves gaps in which other work can land.
    /// Its race need not equal a serial order, and only the invariants can say if it ended well.
    pub fn allows_any_ending(&self) -> bool {
        let mut struck = self.played.lines.iter().filter(|line| line.fault.is_some());
        self.played.has_interleaved_a_worker && !struck.any(|line| self.has_acted_twice(line))
    }
}
