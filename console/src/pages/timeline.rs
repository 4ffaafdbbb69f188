//! Puts each entry of a story into words.

use onceflow::admin::{Entry, Happening};
use onceflow::{Cause, Fate, OutcomeKind};
use serde_json::Value;

use super::attention::why_unsettled;
use super::{Link, Tone, log};
use crate::show::{self, Fields, Redactor};
use crate::visit::Visit;

#[derive(Default)]
pub struct TimelineItem {
    pub tone: Tone,
    pub title: String,
    pub tag: String,
    /// A sentence under the title.
    pub remark: String,
    pub fields: Fields,
    pub error: String,
    pub links: Vec<Link>,
    pub at: String,
    pub ago: String,
}

impl TimelineItem {
    pub fn new(visit: &Visit, workflow: &str, entry: &Entry) -> Self {
        let redactor = visit.redactor(workflow);
        Self {
            at: show::timestamp(entry.at),
            ago: show::relative(entry.at, visit.now),
            ..match &entry.what {
                what @ Happening::Transition { .. } => transition(visit, redactor, what),
                what @ Happening::Effect { .. } => effect(redactor, what),
                what @ Happening::Action { .. } => action(redactor, what),
                what => not_applied(visit, redactor, what),
            }
        }
    }
}

fn command(
    redactor: Redactor,
    event: &str,
    occurrence: &Option<String>,
    [data, metadata]: [&Value; 2],
) -> TimelineItem {
    let mut fields = redactor.fields(event, data);
    // An occurrence is usually one of the event's fields. If that is hidden, so is this, and
    // once the data has been erased there is no telling.
    let is_in_data = |occurrence: &&String| data.to_string().contains(*occurrence);
    if let Some(occurrence) = occurrence.as_ref().filter(|it| !is_in_data(it))
        && !fields.is_empty()
        && !redactor.hides_any(event, data)
    {
        fields.push(("occurrence".into(), redactor.text("occurrence", occurrence)));
    }
    fields.extend(redactor.fields("metadata", metadata));
    TimelineItem {
        title: event.to_owned(),
        fields,
        ..TimelineItem::default()
    }
}

fn transition(visit: &Visit, redactor: Redactor, what: &Happening) -> TimelineItem {
    let Happening::Transition {
        cause,
        event,
        occurrence,
        from,
        to,
        data,
        metadata,
        links,
        ..
    } = what
    else {
        return TimelineItem::default();
    };
    let event = event.as_deref().unwrap_or_default();
    let (title, tone) = match cause {
        Cause::Create => ("Created".into(), Tone::Move),
        Cause::Force => ("Forced".into(), Tone::Warn),
        Cause::Command => (event.into(), Tone::Move),
        _ => (format!("{event}, by a timer"), Tone::Move),
    };
    let links = links.iter().map(|link| {
        let url = visit.urls.document(&link.workflow, &link.document);
        Link::new(format!("{} {}", link.workflow, link.document), url)
    });
    TimelineItem {
        title,
        tone,
        tag: format!("{} → {to}", from.as_deref().unwrap_or_default()),
        links: links.collect(),
        ..command(redactor, event, occurrence, [data, metadata])
    }
}

fn not_applied(visit: &Visit, redactor: Redactor, what: &Happening) -> TimelineItem {
    let (Happening::TurnedAway {
        event,
        occurrence,
        data,
        metadata,
        ..
    }
    | Happening::Parked {
        event,
        occurrence,
        data,
        metadata,
        ..
    }
    | Happening::Listed {
        event,
        occurrence,
        data,
        metadata,
        ..
    }) = what
    else {
        return TimelineItem::default();
    };
    let (tone, tag, remark) = match what {
        Happening::TurnedAway {
            outcome,
            state,
            refusal,
            ..
        } => {
            let tag = match outcome {
                OutcomeKind::Refused => "refused",
                OutcomeKind::TooEarly => "too early",
                _ => "too late",
            };
            let reason = refusal.as_ref().map(|reason| redactor.refusal(reason));
            (
                Tone::Warn,
                format!("{tag} in {state}"),
                reason.unwrap_or_default(),
            )
        }
        Happening::Parked { deadline, .. } => {
            let late = |at| format!(" It becomes late {}.", show::relative(at, visit.now));
            let late = deadline.map(late).unwrap_or_default();
            let remark = format!("It is judged again when the document moves or appears.{late}");
            (Tone::Warn, "parked".into(), remark)
        }
        Happening::Listed {
            resolution: Some(by),
            ..
        } => {
            let (who, when) = (&by.who, show::relative(by.at, visit.now));
            let remark = match who.is_empty() {
                true => format!("Resolved {when}."),
                false => format!("{who}, {when}: {}", redactor.text("why", &by.why)),
            };
            (Tone::Good, "resolved".into(), remark)
        }
        Happening::Listed { why, .. } => (
            Tone::Bad,
            "listed for a person".into(),
            why_unsettled(*why).into(),
        ),
        _ => Default::default(),
    };
    TimelineItem {
        tone,
        tag,
        remark,
        ..command(redactor, event, occurrence, [data, metadata])
    }
}

fn effect(redactor: Redactor, what: &Happening) -> TimelineItem {
    let Happening::Effect {
        effect,
        fate,
        failures,
        error,
        ..
    } = what
    else {
        return TimelineItem::default();
    };
    let (variant, fields) = redactor.effect(effect);
    let (tone, fate) = match (fate, failures) {
        (Fate::Delivered, _) => (Tone::Good, "delivered"),
        (Fate::Discarded, _) => (Tone::Warn, "discarded"),
        (Fate::Pending, 0) => (Tone::Plain, "pending"),
        (Fate::Pending, _) => (Tone::Bad, "not delivered"),
    };
    let error = error.as_ref().map(|error| redactor.text("error", error));
    TimelineItem {
        tone,
        title: format!("Effect {variant}"),
        tag: match failures {
            0 => fate.into(),
            _ => format!("{fate} after {}", show::counted(*failures, "failure")),
        },
        fields,
        error: error.unwrap_or_default(),
        ..TimelineItem::default()
    }
}

fn action(redactor: Redactor, what: &Happening) -> TimelineItem {
    let Happening::Action {
        action,
        result,
        who,
        why,
        ..
    } = what
    else {
        return TimelineItem::default();
    };
    let action = serde_json::from_value(action.clone()).ok();
    let result = serde_json::from_value(result.clone()).ok();
    let both = action.zip(result);
    let outcome = both.map(|(action, result)| log::ActionSummary::new(redactor, &action, &result));
    let outcome = outcome.unwrap_or_default();
    TimelineItem {
        title: outcome.action,
        tag: format!("by {who}"),
        remark: outcome.result,
        fields: Vec::from_iter(
            (!why.is_empty()).then(|| ("why".into(), redactor.text("why", why))),
        ),
        ..TimelineItem::default()
    }
}
