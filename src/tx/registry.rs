//! The engines and tables that a flow knows, found by their Rust types. This is how a `Tx` or a
//! link gets from a workflow's type to its engine.
//!
//! `Flow` has a list of its workflows' handles besides, for the work that is done to all of them.
//! Those handles own the `Context` that owns this registry, so keeping them here would be a
//! reference cycle, and the pool would never be closed.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use sea_orm::EntityTrait;

use crate::Result;
use crate::store::Dialect;
use crate::store::documents::Table;

pub(crate) struct Registry {
    dialect: &'static dyn Dialect,
    by_type: RwLock<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>,
}

impl Registry {
    pub fn new(dialect: &'static dyn Dialect) -> Self {
        Self {
            dialect,
            by_type: RwLock::default(),
        }
    }

    pub fn get<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.get_as(TypeId::of::<T>())
    }

    pub fn insert<T: Any + Send + Sync>(&self, value: Arc<T>) {
        self.insert_as(TypeId::of::<T>(), value);
    }

    /// The entity's table. Its workflows and links all get the same one, and so share its rows.
    pub fn table<E: EntityTrait<Model: Sync + 'static>>(&self) -> Result<Arc<Table>> {
        let entity = TypeId::of::<E::Model>();
        match self.get_as(entity) {
            Some(table) => Ok(table),
            None => Ok(self.insert_as(entity, Arc::new(Table::of::<E>(self.dialect)?))),
        }
    }

    fn get_as<T: Any + Send + Sync>(&self, id: TypeId) -> Option<Arc<T>> {
        let by_type = self.by_type.read().unwrap_or_else(PoisonError::into_inner);
        by_type.get(&id)?.clone().downcast().ok()
    }

    /// Gives whichever value got there first.
    fn insert_as<T: Any + Send + Sync>(&self, id: TypeId, value: Arc<T>) -> Arc<T> {
        let mut by_type = self.by_type.write().unwrap_or_else(PoisonError::into_inner);
        let first = by_type.entry(id).or_insert(value.clone());
        first.clone().downcast().unwrap_or(value)
    }
}
