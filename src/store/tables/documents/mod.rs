//! One of the application's own tables: how its entity maps to SQL, and reading and locking its rows.

mod catalog;
mod insert;
mod queries;

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use sea_orm::sea_query::{ArrayType, Expr, IntoValueTuple, Query};
use sea_orm::{
    ColumnTrait, EntityTrait, FromQueryResult, IdenStatic, Iterable, ModelTrait, PrimaryKeyTrait,
    QueryResult, TryGetable, TryGetableMany, Value,
};

use super::rows::primary_key;
use crate::store::sets::{Field, Keys};
use crate::store::{Dialect, DocumentId, Lock, Session, Sql, document_id};
use crate::{Error, Result};

/// An entity's table, with its SQL written out once. Columns go by their position in the entity.
pub(crate) struct Table {
    pub name: &'static str,
    /// With its schema, as a FROM clause has it.
    pub quoted: String,
    schema: Option<String>,
    pub(super) dialect: &'static dyn Dialect,
    model_list: String,
    pub column_names: Vec<&'static str>,
    /// Each quoted name, and the two halves of its cast.
    columns: Vec<[String; 3]>,
    pub key: Vec<usize>,
    key_types: Vec<ArrayType>,
    decode: fn(&QueryResult) -> Result<Arc<dyn AnyRow>, sea_orm::DbErr>,
    read_id: fn(&QueryResult) -> Result<DocumentId>,
    /// Turns a model's value for a column into the one to bind.
    pub(super) storable: fn(usize, Value) -> Value,
    has_triggers: Mutex<Option<(bool, Instant)>>,
    /// The catalog has shown that the entity's key is the table's primary key.
    has_primary_index: AtomicBool,
    /// The catalog has shown that a write to it can be rolled back.
    has_transactions: AtomicBool,
}

/// An entity's model, without its type.
pub(crate) trait AnyRow: Any + Send + Sync {
    fn value(&self, column: usize) -> Value;

    /// A copy in which an integer column holds `number`, if that fits.
    fn with_number(&self, column: usize, number: i64) -> Option<Arc<dyn AnyRow>>;
}

impl<M: ModelTrait + Sync + 'static> AnyRow for M {
    fn value(&self, column: usize) -> Value {
        self.get(column_at::<M::Entity>(column))
    }

    fn with_number(&self, column: usize, number: i64) -> Option<Arc<dyn AnyRow>> {
        let (mut copy, column) = (self.clone(), column_at::<M::Entity>(column));
        copy.try_set(column, integer::<M::Entity>(column, number)?)
            .ok()?;
        Some(Arc::new(copy))
    }
}

impl dyn AnyRow {
    pub fn model<M: 'static>(&self) -> &M {
        let any: &dyn Any = self;
        any.downcast_ref()
            .expect("a table's rows are its entity's models")
    }
}

/// A row as it was read. A model that cannot be decoded fails only its own commands.
#[derive(Clone)]
pub(crate) struct Found {
    pub id: DocumentId,
    pub row: Result<Arc<dyn AnyRow>, Arc<Unreadable>>,
}

pub(crate) struct Unreadable {
    pub error: Error,
    /// Those of its columns that hold text or a whole number.
    pub texts: Vec<Option<String>>,
}

pub(crate) fn position<C: IdenStatic + Iterable>(column: C) -> usize {
    C::iter()
        .take_while(|other| other.as_str() != column.as_str())
        .count()
}

fn column_at<E: EntityTrait>(position: usize) -> E::Column {
    E::Column::iter()
        .nth(position)
        .expect("positions come from the same entity")
}

/// A whole number as a value of an integer column, if it fits.
pub(crate) fn integer<E: EntityTrait>(column: E::Column, number: i64) -> Option<Value> {
    let ty = E::Model::get_value_type(column);
    let is_text = matches!(ty, ArrayType::String | ArrayType::Bytes);
    document_id::parse(&number.to_string(), &ty).filter(|_| !is_text)
}

/// A model gives a list in a JSON column as an array of values, which sea-orm joins into one.
fn storable<E: EntityTrait>(position: usize, value: Value) -> Value {
    if value.array_type() != ArrayType::Json {
        return value;
    }
    match column_at::<E>(position).save_enum_as(Expr::Value(value.clone())) {
        Expr::Value(joined) => joined,
        _ => value,
    }
}

fn read_id<E: EntityTrait>(row: &QueryResult) -> Result<DocumentId> {
    let names: Vec<_> = primary_key::<E>()
        .map(|column| column.as_str().to_owned())
        .collect();
    let id = <E::PrimaryKey as PrimaryKeyTrait>::ValueType::try_get_many(row, "", &names);
    DocumentId::new(id.map_err(sea_orm::DbErr::from)?.into_value_tuple())
}

impl Table {
    pub fn of<E: EntityTrait<Model: Sync + 'static>>(
        dialect: &'static dyn Dialect,
    ) -> Result<Self> {
        let (backend, entity) = (dialect.backend(), E::default());
        let render = |expr: Expr| {
            let mut select = backend.build(Query::select().expr(expr)).sql;
            select.split_off("SELECT ".len())
        };
        let mut one = Query::select();
        one.expr(Expr::cust("1")).from(entity.table_ref());
        let quoted = backend.build(&one).sql.split_off("SELECT 1 FROM ".len());
        let selected = |column: E::Column| {
            let name = render(Expr::col(column));
            format!("{} AS {name}", render(column.select_as(Expr::col(column))))
        };
        let describe = |column: E::Column| {
            let cast = render(column.save_as(Expr::cust("\0")));
            let (before, after) = cast.split_once('\0').unwrap_or_default();
            [
                render(Expr::col(column)),
                before.to_owned(),
                after.to_owned(),
            ]
        };

        let name = entity.table_name();
        let key_types: Vec<_> = primary_key::<E>().map(E::Model::get_value_type).collect();
        if !key_types.iter().all(DocumentId::supports) {
            return Err(Error::Misuse(format!(
                "the primary key of `{name}` must be made of integers, UUIDs, text or bytes"
            )));
        }
        Ok(Self {
            name,
            quoted,
            schema: entity.schema_name().map(str::to_owned),
            dialect,
            model_list: E::Column::iter()
                .map(selected)
                .collect::<Vec<_>>()
                .join(", "),
            column_names: E::Column::iter().map(|column| column.as_str()).collect(),
            columns: E::Column::iter().map(describe).collect(),
            key: primary_key::<E>().map(position).collect(),
            key_types,
            decode: |row| Ok(Arc::new(E::Model::from_query_result(row, "")?)),
            read_id: read_id::<E>,
            storable: storable::<E>,
            has_triggers: Mutex::default(),
            has_primary_index: AtomicBool::default(),
            has_transactions: AtomicBool::default(),
        })
    }

    pub fn quoted_columns(&self) -> Vec<&str> {
        self.columns
            .iter()
            .map(|[name, ..]| name.as_str())
            .collect()
    }

    pub fn id_of(&self, row: &dyn AnyRow) -> Result<DocumentId> {
        DocumentId::new(self.key.iter().map(|&column| row.value(column)))
    }

    pub fn decode_id(&self, text: &str) -> Result<DocumentId> {
        DocumentId::decode(text, &self.key_types)
    }

    pub(in crate::store) fn field(&self, position: usize) -> Field<'_> {
        let [name, before, after] = &self.columns[position];
        Field {
            name,
            cast: (before, after),
        }
    }

    pub(super) fn key_fields(&self) -> Vec<Field<'_>> {
        self.key.iter().map(|&column| self.field(column)).collect()
    }

    /// The table, for a statement that finds this many rows by their keys.
    pub(super) fn by_key(&self, rows: usize) -> String {
        match rows > 1 && self.has_primary_index.load(Relaxed) {
            true => self.dialect.through(&self.quoted, "PRIMARY"),
            false => self.quoted.clone(),
        }
    }

    /// Reads the rows that exist, in no particular order.
    pub async fn read(
        &self,
        session: &Session,
        ids: &[&DocumentId],
        lock: Lock,
    ) -> Result<Vec<Found>> {
        Ok(self.read_if(session, ids, Sql::default(), lock).await?.0)
    }

    /// An id as its row spells it. MySQL's default collations match `ABC` to the row `abc`.
    pub async fn as_stored(&self, session: &Session, id: DocumentId) -> Result<Arc<str>> {
        if !self.dialect.traits().matches_text_loosely
            || !self.key_types.contains(&ArrayType::String)
        {
            return Ok(id.text);
        }
        let found = self.read(session, &[&id], Lock::None).await?.pop();
        Ok(found.map_or(id.text, |found| found.id.text))
    }

    /// As `read`, with a further condition that begins ` AND`. If there are rows, it also gives the
    /// store's time once they were all locked.
    pub async fn read_if(
        &self,
        session: &Session,
        ids: &[&DocumentId],
        mut condition: Sql,
        lock: Lock,
    ) -> Result<(Vec<Found>, Option<i64>)> {
        if ids.is_empty() {
            return Ok((Vec::new(), None));
        }
        let (dialect, fields) = (self.dialect, self.key_fields());
        let values = ids
            .iter()
            .flat_map(|id| id.values.iter().cloned())
            .collect();
        let list = format!(
            "{}, {} AS onceflow_now",
            self.model_list,
            session.now_at_row_sql()
        );
        condition.push(dialect.lock(lock));
        let mut select = dialect.select(
            &list,
            &self.by_key(ids.len()),
            Keys {
                fields: &fields,
                values,
            },
            condition,
        );
        select.is_contended = lock == Lock::Wait;
        let (mut found, mut now_micros) = (Vec::with_capacity(ids.len()), None);
        for row in session.fetch(select).await? {
            now_micros = now_micros.max(Some(row.result.try_get_by_index(self.columns.len())?));
            found.push(self.found(&row.result)?);
        }
        session.note_time(now_micros);
        Ok((found, now_micros))
    }

    fn found(&self, result: &QueryResult) -> Result<Found> {
        fn text<T: TryGetable + ToString>(result: &QueryResult, at: usize) -> Option<String> {
            Some(result.try_get_by_index::<T>(at).ok()?.to_string())
        }
        let error = match (self.decode)(result) {
            Ok(row) => {
                return Ok(Found {
                    id: self.id_of(&*row)?,
                    row: Ok(row),
                });
            }
            Err(error) => error,
        };
        let id = (self.read_id)(result)?;
        let error = Error::Encoding(format!(
            "row `{}` of table `{}` cannot be read: {error}",
            id.text, self.name
        ));
        let readers = [
            text::<String>,
            text::<i64>,
            text::<i32>,
            text::<i16>,
            text::<u64>,
        ];
        let texts =
            (0..self.columns.len()).map(|at| readers.iter().find_map(|read| read(result, at)));
        let row = Err(Arc::new(Unreadable {
            error,
            texts: texts.collect(),
        }));
        Ok(Found { id, row })
    }
}
