//! Puts a command's result into its span and the metrics.

use std::time::Instant;

use tracing::Span;

use super::{OutcomeOf, Workflow};
use crate::Result;

#[derive(Clone, Copy)]
pub(super) struct Report {
    started: Instant,
    event: &'static str,
}

impl Report {
    pub fn start(event: &'static str) -> Self {
        let started = Instant::now();
        Self { started, event }
    }

    pub fn finish<W: Workflow>(
        self,
        span: &Span,
        result: Result<OutcomeOf<W>>,
    ) -> Result<OutcomeOf<W>> {
        let label = match &result {
            Ok(outcome) => {
                let kind: &str = outcome.kind().into();
                span.record("outcome", kind)
                    .record("is_replay", outcome.is_replay());
                if outcome.is_replay() { "replay" } else { kind }
            }
            Err(error) => {
                span.record("error", error.name());
                "error"
            }
        };
        metrics::counter!("onceflow_commands_total", "workflow" => W::NAME, "event" => self.event, "outcome" => label).increment(1);
        metrics::histogram!("onceflow_command_seconds", "workflow" => W::NAME)
            .record(self.started.elapsed());
        result
    }
}
