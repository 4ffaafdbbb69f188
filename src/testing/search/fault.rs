//! The points that a process passes, and what can be made to go wrong at each.

use crate::store::probe::SqlPoint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Point {
    Database(SqlPoint),
    /// `Outside` is about to receive a call.
    BeforeCall(CallKind),
    /// `Outside` has acted on a call, and is about to reply.
    AfterCall(CallKind),
    /// A worker's handler has returned, and its result is about to be stored.
    BeforeMark,
}

impl Point {
    /// Whether the same work passes this point in every run. How many statements onceflow sends
    /// depends on what it has seen before. A fault at one would be the same as at their COMMIT.
    pub fn is_repeatable(self) -> bool {
        self != Self::Database(SqlPoint::Statement)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CallKind {
    pub has_key: bool,
    /// The caller gets a `Result`.
    pub can_fail: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::VariantArray)]
pub(crate) enum Fault {
    /// The process is stopped.
    Stop,
    /// A worker is stopped between its handler and the mark.
    LostMark,
    /// A statement fails. After COMMIT it means that the reply to COMMIT is lost.
    Statement,
    /// A connection from the pool refuses to write. Only this fault reaches the statements inside a
    /// sea-orm transaction of the application's own.
    Write,
    /// An outside call fails before acting, and its caller can tell.
    Unreachable,
    /// An outside call times out without acting.
    RequestLost,
    /// An outside call acts and then times out.
    ReplyLost,
}

impl Fault {
    pub fn can_strike(self, point: Point) -> bool {
        match (self, point) {
            _ if !point.is_repeatable() => false,
            (fault, Point::BeforeMark) => fault == Self::LostMark,
            (Self::Stop, _) | (Self::Statement, Point::Database(_)) => true,
            (Self::Write, Point::Database(at)) => at == SqlPoint::Acquire,
            (Self::Unreachable | Self::RequestLost, Point::BeforeCall(call))
            | (Self::ReplyLost, Point::AfterCall(call)) => call.can_fail,
            _ => false,
        }
    }

    pub fn stops_the_process(self) -> bool {
        matches!(self, Self::Stop | Self::LostMark)
    }

    /// Says what happened. The fault struck at the last of `points`.
    pub fn describe(self, points: &[Point]) -> String {
        let (when, what) = locate(points);
        match self {
            Self::Stop => format!("the process was stopped just {when} {what}"),
            Self::LostMark => {
                format!("the worker was stopped after its handler had returned, {when} {what}")
            }
            Self::Statement if points.last() == Some(&Point::Database(SqlPoint::Committed)) => {
                format!("{what} went through, and was made to return an error all the same")
            }
            Self::Statement => format!("{what} was made to fail"),
            Self::Write => format!("any write in {what} was made to fail"),
            Self::Unreachable => format!("{what} was made to fail before it acted"),
            Self::RequestLost => format!("{what} was made to time out without acting"),
            Self::ReplyLost => format!("{what} acted, and was then made to time out"),
        }
    }
}

/// Names the last of `points`, as "before" or "after" and something that the process did.
pub(super) fn locate(points: &[Point]) -> (&'static str, String) {
    let Some(&last) = points.last() else {
        return ("before", "it began".into());
    };
    let is_like_last = |point: &&Point| match (**point, last) {
        (Point::BeforeCall(_), Point::BeforeCall(_))
        | (Point::AfterCall(_), Point::AfterCall(_)) => true,
        (point, last) => point == last,
    };
    let nth = match points.iter().filter(is_like_last).count() {
        1 => "first".into(),
        2 => "second".into(),
        3 => "third".into(),
        count => format!("{count}th"),
    };
    match last {
        Point::Database(SqlPoint::Acquire) => ("before", format!("its {nth} use of the pool")),
        Point::Database(SqlPoint::Begin) => ("before", format!("its {nth} BEGIN")),
        Point::Database(SqlPoint::Statement | SqlPoint::UserStatement) => {
            ("before", format!("your {nth} statement on a `Tx`"))
        }
        Point::Database(SqlPoint::Commit) => ("before", format!("its {nth} COMMIT")),
        Point::Database(SqlPoint::Committed) => ("after", format!("its {nth} COMMIT")),
        Point::BeforeCall(_) => ("before", format!("its {nth} outside call")),
        Point::AfterCall(_) => ("after", format!("its {nth} outside call")),
        Point::BeforeMark => ("before", "the work was marked as done".into()),
    }
}

/// How racing processes take turns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RacePace {
    /// None passes a point before the others have come as far, so each reads before any writes.
    Lockstep,
    /// The first racer passes this many pause points, and waits at the next until the others end.
    PauseAfter(usize),
}
