//! Bar charts of a workflow's recent activity.

use askama::Template;
use onceflow::admin::{Activity, Interval};

use crate::show;

#[derive(Default, Template)]
#[template(path = "chart.html")]
pub struct Chart {
    /// The figures that the bars come to, which is also what a screen reader is given.
    summary: String,
    bars: Vec<Bar>,
    start: String,
}

struct Bar {
    percent: u64,
    tooltip: String,
}

impl Chart {
    pub fn throughput(activity: Option<&Activity>, workflow: &str) -> Self {
        let Some((activity, intervals)) = intervals(activity, workflow) else {
            return Self::default();
        };
        let counts = Vec::from_iter(intervals.iter().map(|interval| interval.transitions));
        let about = if activity.counted_one_in > 1 { "~" } else { "" };
        let describe = |count| format!("{about}{}", show::counted(count, "transition"));
        let summary = match counts.iter().max() {
            None | Some(0) => "No transitions".into(),
            Some(&most) => format!(
                "{}, at most {about}{} in {}",
                describe(counts.iter().sum()),
                show::number(most),
                show::duration(activity.interval)
            ),
        };
        Self::new(activity, summary, &counts, |at| describe(counts[at]))
    }

    pub fn lag(activity: Option<&Activity>, workflow: &str) -> Self {
        let Some((activity, intervals)) = intervals(activity, workflow) else {
            return Self::default();
        };
        let longest = intervals.iter().map(|interval| interval.longest_lag);
        let summary = match intervals.iter().map(|interval| interval.delivered).sum() {
            0 => "No effects delivered".into(),
            delivered => format!(
                "{} delivered, the slowest after {}",
                show::counted(delivered, "effect"),
                show::duration(longest.clone().max().unwrap_or_default())
            ),
        };
        let heights = Vec::from_iter(longest.map(|lag| lag.as_micros() as u64));
        Self::new(activity, summary, &heights, |at| {
            format!(
                "{}, mean {}, longest {}",
                show::counted(intervals[at].delivered, "effect"),
                show::duration(intervals[at].mean_lag),
                show::duration(intervals[at].longest_lag)
            )
        })
    }

    fn new(
        activity: &Activity,
        summary: String,
        heights: &[u64],
        describe: impl Fn(usize) -> String,
    ) -> Self {
        let tallest = heights.iter().copied().max().unwrap_or(0).max(1);
        let bar = |(at, height): (usize, &u64)| {
            let start = activity.since + activity.interval * at as u32;
            Bar {
                percent: height.saturating_mul(100).div_ceil(tallest),
                tooltip: format!("{}: {}", show::timestamp(start), describe(at)),
            }
        };
        Self {
            summary,
            bars: heights.iter().enumerate().map(bar).collect(),
            start: show::duration(activity.interval * heights.len() as u32) + " ago",
        }
    }
}

fn intervals<'a>(
    activity: Option<&'a Activity>,
    workflow: &str,
) -> Option<(&'a Activity, &'a [Interval])> {
    Some((activity?, &activity?.workflows.get(workflow)?.intervals))
}
