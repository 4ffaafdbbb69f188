//! An order's history and its payments', merged so that nothing comes before its cause.

use onceflow::{Cause, Time, Transition};

use super::story::{Attempt, Story, step_of};
use crate::web::pages::words::money;

pub struct Moment {
    pub at: Time,
    pub text: String,
    /// For the staff.
    pub who_and_why: Option<String>,
    phase: Phase,
}

/// Settles the order of steps that have the same time, as those of one transaction can.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Placing,
    Paying,
    Fulfilling,
    Returning,
}

pub fn of(story: &Story) -> Vec<Moment> {
    let mut moments = Vec::new();
    let paying = (story.attempts.iter()).find(|it| Some(it.payment.id) == story.order.payment_id);
    let capture = paying.and_then(|attempt| step_of(&attempt.history, "capture"));
    let (mut settled, mut cancelled) = (None, None);
    let mut clock = Clock::default();
    for step in &story.history {
        let event = step.event.as_deref();
        let at = clock.time_of(
            step,
            capture.filter(|_| event == Some("pay")).map(|it| it.at),
        );
        let (phase, text) = match (step.cause, event) {
            (Cause::Create, _) => {
                let total = money(story.order.total_cents);
                (Phase::Placing, format!("Order placed for {total}"))
            }
            (_, Some("pay")) => (Phase::Fulfilling, "Order paid".into()),
            (_, Some("expire")) => (
                Phase::Fulfilling,
                "Order cancelled: not paid in time".into(),
            ),
            (_, Some(_)) => (Phase::Fulfilling, format!("Order {}", step.to)),
            (_, None) => (Phase::Fulfilling, format!("Order set to {}", step.to)),
        };
        settled = settled.or((phase == Phase::Fulfilling).then_some(at));
        cancelled = cancelled.or((step.to == "cancelled").then_some(at));
        moments.push(Moment::new(step, at, phase, text));
    }
    for attempt in &story.attempts {
        moments.extend(of_attempt(story, attempt, settled, cancelled));
    }
    moments.sort_by_key(|moment| (moment.at, moment.phase));
    moments
}

/// `settled` is when the order stopped waiting for money.
fn of_attempt(
    story: &Story,
    attempt: &Attempt,
    settled: Option<Time>,
    cancelled: Option<Time>,
) -> Vec<Moment> {
    let (payment, lateness) = (&attempt.payment, story.lateness(attempt));
    let charge = format!("Payment of {}", money(payment.amount_cents));
    let mut clock = Clock(story.history.first().map(|placed| placed.at));
    let (mut phase, mut moments) = (Phase::Paying, Vec::new());
    for step in &attempt.history {
        let refund_id = step.data["refund_id"]
            .as_str()
            .and_then(|id| id.parse().ok());
        let refund = attempt.refunds.iter().find(|it| Some(it.id) == refund_id);
        let refund = refund.map_or("Refund".into(), |it| {
            format!("Refund of {}", money(it.amount_cents))
        });
        let is_after_the_order = settled.is_some_and(|settled| settled <= step.at);
        let (text, cause) = match (step.cause, step.event.as_deref(), lateness) {
            (Cause::Create, ..) => (format!("{charge} started"), None),
            (_, Some("poll"), _) => continue,
            (_, Some("authorize"), _) => (format!("{charge} approved"), None),
            (_, Some("capture"), None) => (format!("{charge} received"), None),
            (_, Some("capture"), Some(when)) => {
                let cause = settled.filter(|_| step.from.as_deref() != Some("failed"));
                (format!("{charge} received {when}"), cause)
            }
            (_, Some("fail"), _) if is_after_the_order => (format!("{charge} stopped"), settled),
            (_, Some("fail"), _) => (format!("{charge} declined"), None),
            // The refund that a cancel asks for has the payment's own id.
            (_, Some("refund"), _) => {
                let cause = cancelled.filter(|_| refund_id == Some(payment.id));
                (format!("{refund} requested"), cause)
            }
            (_, Some("refund_succeeded"), _) => (format!("{refund} sent"), None),
            (_, Some("refund_failed"), _) => (format!("{refund} declined by the provider"), None),
            _ => (
                format!("{charge} set to {}", step.to.replace('_', " ")),
                None,
            ),
        };
        if cause.is_some() || refund_id.is_some() {
            phase = Phase::Returning;
        }
        moments.push(Moment::new(step, clock.time_of(step, cause), phase, text));
    }
    moments
}

/// Gives one document's steps times that never run backwards. The stored ones can, a little, where
/// a transaction has waited for another.
#[derive(Default)]
struct Clock(Option<Time>);

impl Clock {
    fn time_of(&mut self, step: &Transition, cause: Option<Time>) -> Time {
        let earliest = self.0.max(cause);
        *self
            .0
            .insert(earliest.map_or(step.at, |at| at.max(step.at)))
    }
}

impl Moment {
    fn new(step: &Transition, at: Time, phase: Phase, text: String) -> Self {
        let said = |name| step.metadata.get(name).and_then(|value| value.as_str());
        let who = said("who").map(|who| match who.split_once(':') {
            Some(("customer", _)) => "the customer",
            Some(("staff", name)) => name,
            _ if who == "staff" => "the staff, through the API",
            _ => who,
        });
        let who_and_why = who.map(|who| match said("why") {
            Some(why) => format!("by {who}: {why}"),
            None => format!("by {who}"),
        });
        Self {
            at,
            text,
            who_and_why,
            phase,
        }
    }
}
