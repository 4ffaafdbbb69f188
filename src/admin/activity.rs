//! What has happened lately: throughput, traffic on edges, time in states and the lag of effects.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::Serialize;

use super::Admin;
use crate::flow::WorkflowInfo;
use crate::store::activity::{self, Deliveries, EdgeTally, Sample, Stay};
use crate::store::clock;
use crate::{Cause, Error, Result, Time};

const INTERVALS: i64 = 60;
/// The most history rows that are counted. Past this, the count is of a sample.
const MOST_COUNTED: i64 = 100_000;
/// The most history rows whose stay is measured, which takes a look-up for each.
const MOST_MEASURED: i64 = 10_000;

/// What every workflow has done in a recent span of time.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Activity {
    /// When the first interval starts.
    pub since: Time,
    /// The length of each interval.
    pub interval: Duration,
    /// Numbers of transitions are estimated from one in this many. With 1 they are exact.
    pub counted_one_in: u64,
    /// Times in states are those of one transition in this many.
    pub measured_one_in: u64,
    /// The figures, by the workflow's name.
    pub workflows: BTreeMap<&'static str, Traffic>,
}

/// One workflow's part of an [`Activity`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Traffic {
    /// Sixty intervals, oldest first. The last has not ended yet.
    pub intervals: Vec<Interval>,
    /// The edges that were taken, forced moves included.
    pub edges: Vec<EdgeCount>,
    /// How long the documents that left a state had been there, by the state's name.
    pub time_in_state: BTreeMap<String, TimeInState>,
}

/// What a workflow did in one interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Interval {
    /// Transitions, creates included.
    pub transitions: u64,
    /// Effects that were delivered, and have not been pruned.
    pub delivered: u64,
    /// Their mean time from being emitted to being delivered.
    pub mean_lag: Duration,
    /// The longest such time.
    pub longest_lag: Duration,
}

/// How often an edge was taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct EdgeCount {
    /// The event's stored name, or `None` for a forced move.
    pub event: Option<String>,
    /// The state that was left.
    pub from: String,
    /// The state that was entered.
    pub to: String,
    /// How often.
    pub times: u64,
}

/// How long documents stayed in a state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TimeInState {
    /// How many stays were measured.
    pub stays: u64,
    /// Half were no longer than this.
    pub median: Duration,
    /// 95 in 100 were no longer than this.
    pub p95: Duration,
}

impl Admin {
    /// What has happened in the last `span`, which may be from a minute to ten years. Up to 100,000
    /// transitions are counted exactly; more are sampled, and the result says so.
    pub async fn activity(&self, span: Duration) -> Result<Activity> {
        let seconds = usize::try_from(span.as_secs()).unwrap_or(usize::MAX);
        Error::check_limit("the seconds of a span", seconds, 60, 10 * 366 * 86_400)?;
        let reader = self.reader().await?;
        let (now, interval) = (reader.now().await?, clock::micros(span) / INTERVALS);
        let since = now - now % interval - (INTERVALS - 1) * interval;

        let (mut edges, mut stays, mut one_in) = (Vec::new(), Vec::new(), [1, 1]);
        if let Some(ids) = activity::ids_since(&reader, since).await? {
            let [counted, measured] =
                [MOST_COUNTED, MOST_MEASURED].map(|most| sample(since, ids.clone(), most));
            edges = counted.edges(&reader, interval).await?;
            stays = measured.stays(&reader).await?;
            one_in = [counted.one_in, measured.one_in];
        }
        edges.iter_mut().for_each(|edge| edge.rows *= one_in[0]);
        let deliveries = activity::deliveries(&reader, since, interval).await?;

        let place = |start: i64| ((start - since) / interval) as usize;
        let traffic = |info: WorkflowInfo| Traffic {
            intervals: intervals(&info, &edges, &deliveries, place),
            edges: edge_counts(&info, &edges),
            time_in_state: time_in_state(&info, &stays),
        };
        let workflows = self.flow.untyped();
        let workflows = workflows.iter().map(|workflow| workflow.info());
        Ok(Activity {
            since: clock::time(since),
            interval: duration(interval),
            counted_one_in: one_in[0] as u64,
            measured_one_in: one_in[1] as u64,
            workflows: workflows.map(|info| (info.name, traffic(info))).collect(),
        })
    }
}

/// The step is a prime above 10, so that it does not keep time with traffic that repeats every few
/// rows, or with a cluster whose nodes each take every third id.
fn sample(since_micros: i64, ids: RangeInclusive<i64>, most: i64) -> Sample {
    let is_prime = |number: &i64| (2..=number.isqrt()).all(|factor| number % factor != 0);
    let one_in = match (ids.end() - ids.start()) / most {
        0 => 1,
        times => ((times + 1).max(11)..).find(is_prime).unwrap_or(times),
    };
    Sample {
        since_micros,
        ids,
        one_in,
    }
}

fn duration(micros: i64) -> Duration {
    Duration::from_micros(micros.max(0) as u64)
}

fn intervals(
    info: &WorkflowInfo,
    edges: &[EdgeTally],
    deliveries: &[Deliveries],
    place: impl Fn(i64) -> usize,
) -> Vec<Interval> {
    let mut intervals = vec![Interval::default(); INTERVALS as usize];
    // A row can be newer than the clock was when the last interval was chosen.
    let place = |start| place(start).min(INTERVALS as usize - 1);
    for edge in edges.iter().filter(|edge| edge.workflow == info.name) {
        intervals[place(edge.interval_start_micros)].transitions += edge.rows as u64;
    }
    for group in deliveries
        .iter()
        .filter(|group| group.workflow == info.name)
    {
        let interval = &mut intervals[place(group.interval_start_micros)];
        interval.delivered += group.effects as u64;
        interval.mean_lag = duration(group.mean_lag_micros);
        interval.longest_lag = interval.longest_lag.max(duration(group.longest_lag_micros));
    }
    intervals
}

fn edge_counts(info: &WorkflowInfo, edges: &[EdgeTally]) -> Vec<EdgeCount> {
    let mut totals = BTreeMap::<_, u64>::new();
    for edge in edges {
        if edge.workflow == info.name && edge.cause != Cause::Create {
            let event = (edge.cause != Cause::Force).then_some(&edge.event);
            *totals.entry((&edge.from, &edge.to, event)).or_default() += edge.rows as u64;
        }
    }
    let counts = totals
        .into_iter()
        .map(|((from, to, event), times)| EdgeCount {
            event: event.cloned(),
            from: info.state_name(from),
            to: info.state_name(to),
            times,
        });
    counts.collect()
}

fn time_in_state(info: &WorkflowInfo, stays: &[Stay]) -> BTreeMap<String, TimeInState> {
    let mut by_state = BTreeMap::<_, Vec<_>>::new();
    for stay in stays.iter().filter(|stay| stay.workflow == info.name) {
        if let Some(micros) = stay.micros {
            by_state.entry(&stay.state).or_default().push(micros);
        }
    }
    let summaries = by_state.into_iter().map(|(state, mut lengths)| {
        lengths.sort_unstable();
        let percentile = |rank: usize| duration(lengths[(lengths.len() * rank).div_ceil(100) - 1]);
        let time = TimeInState {
            stays: lengths.len() as u64,
            median: percentile(50),
            p95: percentile(95),
        };
        (info.state_name(state), time)
    });
    summaries.collect()
}
