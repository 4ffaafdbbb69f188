//! Puts a command's result into its span and the metrics.

use std::time::Instant;

use tracing::Span;

use super::{OutcomeOf, Workflow};
use crate::Result;

/// Times one command, from when it is sent until it has a result.
#[derive(Clone, Copy)]
pub(super) struct CommandTelemetry {
    started: Instant,
    event: &'static str,
}

impl CommandTelemetry {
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
        count(W::NAME, self.event, label);
        metrics::histogram!("onceflow_command_seconds", "workflow" => W::NAME)
            .record(self.started.elapsed());
        result
    }
}

pub(super) fn count(workflow: &'static str, event: &'static str, outcome: &'static str) {
    metrics::counter!("onceflow_commands_total", "workflow" => workflow, "event" => event, "outcome" => outcome).increment(1);
}

/// Notes how many requests a transaction answered. `workflow` is that of the first.
pub(super) fn transaction(workflow: &'static str, requests: usize) {
    if requests > 0 {
        metrics::histogram!("onceflow_batch_commands", "workflow" => workflow)
            .record(requests as f64);
    }
}
