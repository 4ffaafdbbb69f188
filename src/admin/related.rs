//! The documents that sea-orm relations join to one.

use sea_orm::{Identity, RelationDef};

use super::{Admin, Located};
use crate::Result;
use crate::store::Lock;

const MOST_FOR_EACH_RELATION: usize = 20;

impl Admin {
    /// The documents of any workflow that an entity's sea-orm relation joins to this one, such as an
    /// order's payments: the first 20 for each relation, whichever side declares it.
    ///
    /// It queries your tables by the relation's columns, so it is quick only if they have an index.
    pub async fn related(&self, workflow: &str, document: &str) -> Result<Vec<Located>> {
        let (workflow, reader) = (self.workflow(workflow)?, self.reader().await?);
        let info = workflow.info();
        let (document, found) = info.read(&reader, document, Lock::None).await?;
        let Some(Ok(row)) = found.map(|found| found.row) else {
            return Ok(Vec::new());
        };
        let value_of = |name: String| {
            let column = info.table.column_names.iter().position(|own| *own == name);
            Some(row.value(column?)).filter(sea_orm::Value::is_some)
        };
        let mut related = Vec::new();
        for other in self.flow.untyped() {
            let (other_name, other_table) = (other.info().name, other.info().table.name);
            let mut joins = joins_to(workflow.relations(), other_table);
            for (theirs, ours) in joins_to(other.relations(), info.table.name) {
                let join = (ours, theirs);
                joins.extend((!joins.contains(&join)).then_some(join));
            }
            let mut ids = Vec::new();
            for (ours, theirs) in joins {
                let values: Option<Vec<_>> = ours.into_iter().map(&value_of).collect();
                let Some(values) = values else { continue };
                let cells = theirs.into_iter().zip(values).collect();
                let found = other.ids_where(&reader, cells, MOST_FOR_EACH_RELATION);
                ids.extend(found.await?.iter().map(|id| id.text.to_string()));
            }
            ids.retain(|id| (other_name, id) != (info.name, &document));
            ids.sort_unstable();
            ids.dedup();
            related.extend(super::locate(&reader, &*other, ids, None).await?);
        }
        Ok(related)
    }
}

/// For each relation that leads to `table`, the names of its columns at the near and the far end.
/// One with a condition of its own is left out, since its columns alone would find too much.
fn joins_to(relations: Vec<RelationDef>, table: &str) -> Vec<(Vec<String>, Vec<String>)> {
    let names = |columns: &Identity| columns.iter().map(ToString::to_string).collect();
    let leads_there = |relation: &&RelationDef| {
        relation.on_condition.is_none() && relation.to_tbl.sea_orm_table().to_string() == table
    };
    let joins = relations.iter().filter(leads_there);
    joins
        .map(|relation| (names(&relation.from_col), names(&relation.to_col)))
        .collect()
}
