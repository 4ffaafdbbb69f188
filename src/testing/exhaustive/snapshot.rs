//! What invariants and handlers can read.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use sea_orm::sea_query::IntoValueTuple;
use sea_orm::{EntityTrait, PrimaryKeyTrait};

use crate::engine::document_id;
use crate::store::DocumentId;
use crate::testing::fallible::Fallible;
use crate::testing::memory::simulation::Simulation;
use crate::testing::memory::tables::{Address, MemoryRow, content_by_debug};
use crate::{IdOf, Time, Workflow, json};

/// The tables and the outside world, in one state of an [`Exhaustive`](crate::testing::Exhaustive)
/// check.
#[derive(Clone)]
pub struct Snapshot(pub(super) Simulation);

/// The text and the key of each outside call that was acted on, sorted.
#[derive(Clone, Debug, Default)]
pub(super) struct Calls(pub Vec<(String, Option<String>)>);

content_by_debug!(Calls);

impl Calls {
    pub fn address() -> Address {
        Address::Other("calls".into())
    }
}

impl Snapshot {
    /// A row of any entity. It is an error if there is none.
    pub fn row<E: EntityTrait<Model: 'static>>(
        &self,
        id: impl Into<<E::PrimaryKey as PrimaryKeyTrait>::ValueType>,
    ) -> Fallible<E::Model> {
        let table = E::default().table_name();
        let id = DocumentId::new(id.into().into_value_tuple())?;
        let missing = || format!("`{table}` has no row `{}`", id.text).into();
        self.find::<E>(&id.text).ok_or_else(missing)
    }

    /// Every row of an entity, ordered by the text of its id.
    pub fn rows<E: EntityTrait<Model: 'static>>(&self) -> Vec<E::Model> {
        let address = Address::Ids(E::default().table_name());
        let ids = self.0.tables.get::<BTreeSet<Arc<str>>>(&address);
        let ids = ids.into_iter().flatten();
        ids.filter_map(|id| self.find::<E>(id)).collect()
    }

    fn find<E: EntityTrait<Model: 'static>>(&self, id: &Arc<str>) -> Option<E::Model> {
        let address = Address::Row(E::default().table_name(), id.clone());
        let stored = self.0.tables.get::<MemoryRow>(&address)?;
        Some(stored.row.model::<E::Model>().clone())
    }

    /// Every effect that a document has emitted, delivered or not, in no particular order.
    pub fn effects<W: Workflow>(&self, id: impl Into<IdOf<W>>) -> Fallible<Vec<W::Effect>> {
        let address = Address::Emitted(W::NAME.into(), document_id::<W>(id)?.text);
        let emitted = self
            .0
            .tables
            .get::<Vec<String>>(&address)
            .into_iter()
            .flatten();
        emitted
            .map(|text| Ok(json::from_str("an effect", text)?))
            .collect()
    }

    /// The occurrences of a document's facts that are listed for a person.
    pub fn unsettled<W: Workflow>(&self, id: impl Into<IdOf<W>>) -> Fallible<Vec<String>> {
        let records = self.0.records(W::NAME, &document_id::<W>(id)?.text);
        let mut listed = records.map_or(Vec::new(), |records| records.listed.clone());
        listed.sort();
        Ok(listed)
    }

    /// The occurrences of a document's facts that are parked, because they came too early.
    pub fn parked<W: Workflow>(&self, id: impl Into<IdOf<W>>) -> Fallible<Vec<String>> {
        let records = self.0.records(W::NAME, &document_id::<W>(id)?.text);
        let parked = records.into_iter().flat_map(|records| &records.parked);
        Ok(parked.map(|entry| entry.occurrence.clone()).collect())
    }

    /// The `Debug` text of each outside call that was acted on, sorted.
    pub fn received(&self) -> Vec<String> {
        let calls = self.0.tables.get::<Calls>(&Calls::address());
        let calls = calls.into_iter().flat_map(|calls| &calls.0);
        calls.map(|(what, _)| what.clone()).collect()
    }

    /// The time that the rules are given. It starts at the present, and moves only to deadlines.
    pub fn now(&self) -> Time {
        crate::store::clock::time(self.0.tables.now_micros())
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}
