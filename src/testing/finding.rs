//! A broken law, written out for a person.

use std::fmt::{self, Display};

use super::law::Law;
use super::observation::RowDifference;

/// Why a check failed. It prints what went wrong, and the shortest sequence found as a table.
#[derive(Clone, thiserror::Error)]
#[error("{text}")]
pub struct Finding {
    law: Law,
    seed: Option<u64>,
    commands: usize,
    text: String,
}

impl Finding {
    /// The law that is broken.
    pub fn law(&self) -> Law {
        self.law
    }

    /// The seed that draws the same cases again, unless the run never started or drew nothing.
    pub fn seed(&self) -> Option<u64> {
        self.seed
    }

    /// How many commands the table has. One that is stopped and retried counts once.
    pub fn commands(&self) -> usize {
        self.commands
    }

    pub(super) fn cannot_run(why: impl Display, seed: Option<u64>) -> Self {
        Self {
            law: Law::Runs,
            seed,
            commands: 0,
            text: format!("The check could not run: {why}"),
        }
    }

    /// Puts the law's headline before the paragraphs that are not empty, and the seed after them.
    pub(super) fn new(
        law: Law,
        commands: usize,
        mut paragraphs: Vec<String>,
        seed: Option<u64>,
    ) -> Self {
        paragraphs.insert(0, law.headline().into());
        paragraphs.extend(seed.map(|seed| format!("Repeat it with ONCEFLOW_SEED={seed}")));
        paragraphs.retain(|paragraph| !paragraph.is_empty());
        Self {
            law,
            seed,
            commands,
            text: paragraphs.join("\n\n"),
        }
    }
}

/// As `Display`, so that `unwrap` and `?` in a test print the table.
impl fmt::Debug for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The paragraph for rows that differ from the starting ones.
pub(super) fn changed_rows(changes: &[RowDifference]) -> String {
    differing_rows("Rows that changed (- at the start, + now):", changes)
}

/// A paragraph that lists the rows under a heading. It is empty if there are none.
pub(super) fn differing_rows(heading: &str, differences: &[RowDifference]) -> String {
    let cells = |RowDifference { is_extra, row }: &RowDifference| {
        let sign = if *is_extra { '+' } else { '-' };
        let cells = format!("{} {}", row.cells, row.versions);
        vec![format!("{sign} {}", row.table), cells]
    };
    match differences.iter().map(cells).collect::<Vec<_>>() {
        rows if rows.is_empty() => String::new(),
        rows => format!("{heading}\n{}", table(rows)),
    }
}

/// Aligns the cells, and leaves out a column that has only its heading.
pub(super) fn table(rows: Vec<Vec<String>>) -> String {
    let mut lines = vec![String::new(); rows.len()];
    for column in 0..rows[0].len() {
        let cells = || rows.iter().map(|row| &row[column]);
        if rows.len() > 1 && cells().skip(1).all(String::is_empty) {
            continue;
        }
        let width = cells().map(|cell| cell.chars().count()).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells()) {
            line.push_str("  ");
            line.push_str(cell);
            line.extend(std::iter::repeat_n(' ', width - cell.chars().count()));
        }
    }
    let lines: Vec<_> = lines.iter().map(|line| line.trim_end()).collect();
    lines.join("\n")
}
