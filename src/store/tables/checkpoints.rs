//! A count of the edges in a long history, kept so that late commands need not read it all again.
//!
//! A checkpoint is a row of `onceflow_summaries` under the name `<workflow>#counted`. Its sequence
//! number is the id of the last history row that it covers. It can be deleted at any time.

use std::collections::HashMap;

use super::history::{self, Tally};
use super::summaries::{self, Summary};
use crate::Result;
use crate::store::Session;

/// A new checkpoint is written once this many rows have had to be read.
const ROWS_BETWEEN_CHECKPOINTS: i64 = 500;

fn name(workflow: &str) -> String {
    format!("{workflow}#counted")
}

/// The same answer as `history::tallies`, for documents that the session has locked.
pub(crate) async fn tallies(
    session: &Session,
    workflow: &str,
    documents: &[&str],
) -> Result<Vec<(String, Tally)>> {
    let mut checkpoints: HashMap<_, _> = summaries::find(session, &name(workflow), documents)
        .await?
        .into_iter()
        .collect();
    let is_uncounted = |document: &&str| !checkpoints.contains_key(*document);
    let uncounted: Vec<_> = documents.iter().copied().filter(is_uncounted).collect();
    let mut newer = history::tallies(session, workflow, &uncounted).await?;
    for (document, checkpoint) in &checkpoints {
        let last_id = checkpoint.highest_sequence;
        newer.extend(history::tallies_after(session, workflow, &[document], last_id).await?);
    }

    let mut rows_read = HashMap::<_, i64>::new();
    for (document, edge) in newer {
        *rows_read.entry(document.clone()).or_default() += edge.times;
        edge.add_to(&mut checkpoints.entry(document).or_default().edges);
    }
    // A checkpoint relies on the row lock to keep a document's ids in order. That lock does not
    // cross a cluster's nodes. And a caller's transaction may be reading an old snapshot.
    if session.wait.is_some() && !session.dialect.traits().is_cluster {
        rows_read.retain(|_, rows| *rows >= ROWS_BETWEEN_CHECKPOINTS);
        for document in rows_read.into_keys() {
            let checkpoint = Summary {
                highest_sequence: history::last_id(session, workflow, &document).await?,
                ..checkpoints[&document].clone()
            };
            let name = name(workflow);
            let rows = [(&*name, &*document, &checkpoint)];
            session
                .execute_all(summaries::write(session.dialect, rows))
                .await?;
        }
    }
    let with_document = |(document, checkpoint): (String, Summary)| {
        (checkpoint.edges.into_iter()).map(move |edge| (document.clone(), edge))
    };
    Ok(checkpoints.into_iter().flat_map(with_document).collect())
}

/// Must be called whenever these documents' history is deleted, or a checkpoint would count rows
/// that are gone.
pub(super) async fn delete(session: &Session, workflow: &str, documents: &[&str]) -> Result<()> {
    let delete = summaries::delete(session.dialect, &name(workflow), documents);
    session.execute(delete).await.map(drop)
}
