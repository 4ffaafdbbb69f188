//! One of the application's own tables: reading, locking and inserting its rows.

use std::any::Any;
use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sea_orm::sea_query::{ArrayType, Expr, IntoValueTuple, Query};
use sea_orm::{
    ColumnTrait, Condition, EntityTrait, FromQueryResult, IdenStatic, Iterable, ModelTrait,
    PrimaryKeyTrait, QueryFilter, QueryOrder, QueryResult, QuerySelect, QueryTrait, Select,
    TryGetable, TryGetableMany, Value,
};

use super::rows::{equal, primary_key};
use crate::store::dialect::TableName;
use crate::store::sets::{Field, Insert, Keys};
use crate::store::{Dialect, DocumentId, Lock, Session, Shape, Sql, document_id};
use crate::{Error, Result, locked};

/// How long the catalog's answer about triggers is used before it is asked again.
const TRIGGERS_REMEMBERED: Duration = Duration::from_secs(1);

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

    /// Inserts rows, each given as the columns that it sets, and returns them as they are stored,
    /// in the same order. It needs `Traits::returns_inserted_rows`.
    pub async fn insert(
        &self,
        session: &Session,
        rows: Vec<Vec<(usize, Value)>>,
    ) -> Result<Vec<Arc<dyn AnyRow>>> {
        let mut sets = BTreeMap::<_, Vec<_>>::new();
        for (index, row) in rows.iter().enumerate() {
            let shape: Vec<_> = row
                .iter()
                .map(|(at, value)| (*at, value.is_some()))
                .collect();
            let is_alone = row
                .iter()
                .any(|(_, value)| !self.dialect.writes_in_sets(value));
            sets.entry((shape, is_alone.then_some(index)))
                .or_default()
                .push(index);
        }
        let mut statements = Vec::new();
        let runs = sets.iter().flat_map(|((shape, _), set)| {
            self.split_at_references(set, &rows)
                .into_iter()
                .map(move |run| (shape, run))
        });
        for (shape, indexes) in runs {
            let cells = indexes.iter().flat_map(|&index| &rows[index]);
            statements.extend(
                self.dialect.insert(Insert {
                    table: &self.quoted,
                    fields: shape.iter().map(|(at, _)| self.field(*at)).collect(),
                    values: cells
                        .map(|(at, value)| (self.storable)(*at, value.clone()))
                        .collect(),
                }),
            );
        }
        for statement in &mut statements {
            // A foreign key waits for the row that it refers to.
            statement
                .push(" RETURNING ")
                .push(&self.model_list)
                .is_contended = true;
        }
        let results = session.fetch_all(statements).await?;
        let mut stored = Vec::with_capacity(rows.len());
        for (&index, result) in sets.values().flatten().zip(&results) {
            stored.push((index, (self.decode)(result)?));
        }
        // No database promises the order of the rows that it returns, so it is checked.
        let is_same = |(index, row): &(usize, Arc<dyn AnyRow>)| {
            let mut exact = rows[*index]
                .iter()
                .filter(|(_, value)| document_id::value_text(value).is_some());
            exact.all(|(at, value)| row.value(*at) == *value)
        };
        if results.len() != rows.len() || rows.len() > 1 && !stored.iter().all(is_same) {
            return Err(session.break_with(Error::Database(sea_orm::DbErr::RecordNotInserted)));
        }
        stored.sort_unstable_by_key(|(index, _)| *index);
        Ok(stored.into_iter().map(|(_, row)| row).collect())
    }

    /// A foreign key is checked when its statement ends, so rows that are inserted together could
    /// refer to each other. This starts a new statement at each row that an earlier one may refer to.
    fn split_at_references<'a>(
        &self,
        set: &'a [usize],
        rows: &[Vec<(usize, Value)>],
    ) -> Vec<&'a [usize]> {
        let (mut runs, mut start, mut mentioned) = (Vec::new(), 0, HashSet::new());
        for (at, &index) in set.iter().enumerate().filter(|_| set.len() > 1) {
            let texts = |is_key: bool| {
                let cells = rows[index]
                    .iter()
                    .filter(move |(column, _)| self.key.contains(column) == is_key);
                cells.filter_map(|(_, value)| document_id::value_text(value))
            };
            if texts(true).any(|part| mentioned.contains(&part)) {
                runs.push(&set[std::mem::replace(&mut start, at)..at]);
                mentioned.clear();
            }
            mentioned.extend(texts(false));
        }
        runs.push(&set[start..]);
        runs
    }

    /// The next `limit` ids that match `filter`, in the order of the primary key.
    pub async fn page<E: EntityTrait>(
        session: &Session,
        filter: &Condition,
        after: Option<&DocumentId>,
        limit: usize,
    ) -> Result<Vec<DocumentId>> {
        let key: Vec<_> = primary_key::<E>().collect();
        let mut select = E::find().filter(filter.clone()).limit(limit as u64);
        if let Some(after) = after {
            let parts = key.iter().zip(&after.values).rev();
            let beyond = parts.fold(None, |later: Option<Condition>, (column, value)| {
                let tied =
                    later.map(|later| Condition::all().add(column.eq(value.clone())).add(later));
                Some(
                    Condition::any()
                        .add(column.gt(value.clone()))
                        .add_option(tied),
                )
            });
            // The bound on the first column alone is what lets the index start in the right place.
            let first = key[0].gte(after.values[0].clone());
            select = select.filter(Condition::all().add(first).add_option(beyond));
        }
        select_ids(
            session,
            key.into_iter().fold(select, QueryOrder::order_by_asc),
        )
        .await
    }

    /// The query for which of `ids` match `filter`. [`matching`](Self::matching) runs it.
    pub fn filter_query<E: EntityTrait>(
        session: &Session,
        filter: &Condition,
        ids: &[&DocumentId],
    ) -> sea_orm::Statement {
        let key: Vec<_> = primary_key::<E>().collect();
        let among = match key[..] {
            [column] => {
                Condition::all().add(column.is_in(ids.iter().map(|id| id.values[0].clone())))
            }
            _ => ids.iter().fold(Condition::any(), |any, id| {
                any.add(equal(key.iter().copied().zip(id.values.iter().cloned())))
            }),
        };
        let select = E::find().filter(filter.clone()).filter(among);
        select.select_only().columns(key).build(session.backend())
    }

    pub async fn matching(
        &self,
        session: &Session,
        query: sea_orm::Statement,
    ) -> Result<HashSet<Arc<str>>> {
        let rows = session.user_fetch(query).await?;
        rows.iter()
            .map(|row| Ok((self.read_id)(row)?.text))
            .collect()
    }

    /// How many rows hold each value of a column.
    pub async fn count_values(
        &self,
        session: &Session,
        column: usize,
    ) -> Result<Vec<(Option<String>, i64)>> {
        let text = self.dialect.as_text(self.field(column).name);
        let exactly = match self.dialect.traits().matches_text_loosely {
            true => format!(", HEX({text})"),
            false => String::new(),
        };
        let mut count = Sql::default();
        count.push(&format!(
            "SELECT {text}, COUNT(*) FROM {} GROUP BY 1{exactly} ORDER BY 1",
            self.quoted
        ));
        session
            .read(count, |row| Ok((row.get()?, row.get()?)))
            .await
    }

    pub(in crate::store) fn catalog_name(&self) -> TableName<'_> {
        TableName {
            schema: self.schema.as_deref(),
            name: self.name,
            quoted: &self.quoted,
        }
    }

    /// Whether writing to the table runs the application's SQL, if that was found out lately.
    pub fn has_triggers(&self) -> Option<bool> {
        let (has_triggers, at) = (*locked(&self.has_triggers))?;
        (at.elapsed() < TRIGGERS_REMEMBERED).then_some(has_triggers)
    }

    pub(super) fn note_triggers(&self, has_triggers: bool) {
        *locked(&self.has_triggers) = Some((has_triggers, Instant::now()));
    }

    pub(super) fn new_triggers_query(&self, session: &Session) -> Sql {
        session.dialect.new_triggers(self.catalog_name())
    }

    pub async fn read_triggers(&self, session: &Session) -> Result<bool> {
        let has_triggers = session
            .finds(session.dialect.triggers(self.catalog_name()))
            .await?;
        self.note_triggers(has_triggers);
        if self.dialect.traits().needs_index_hints {
            let key = self.key.iter().map(|&column| self.column_names[column]);
            let is_primary = !has_triggers
                && self
                    .read_shape(session)
                    .await?
                    .primary_key
                    .into_iter()
                    .eq(key);
            self.has_primary_index.store(is_primary, Relaxed);
        }
        Ok(has_triggers)
    }

    /// Fails if a write to this table, or to one of onceflow's own, could not be rolled back. Half of
    /// a command could then stay. The catalog is asked only until it has once shown otherwise.
    pub async fn require_transactions(&self, session: &Session) -> Result<()> {
        if self.has_transactions.load(Relaxed) {
            return Ok(());
        }
        let ask = crate::store::inspection::without_transactions(session, Some(self));
        if let Some(flaw) = ask.await?.pop() {
            return Err(Error::Misuse(format!("{}; {}", flaw.what, flaw.remedy)));
        }
        self.has_transactions.store(true, Relaxed);
        Ok(())
    }

    /// The ids of the last `limit` rows in the order of the primary key, which are often the newest.
    pub async fn last_ids<E: EntityTrait>(
        session: &Session,
        limit: u64,
    ) -> Result<Vec<DocumentId>> {
        let select = primary_key::<E>().fold(E::find().limit(limit), QueryOrder::order_by_desc);
        select_ids(session, select).await
    }

    pub async fn read_shape(&self, session: &Session) -> Result<Shape> {
        let description = session
            .fetch(self.dialect.describe(self.catalog_name()))
            .await?;
        self.dialect.shape(description, &self.column_names)
    }

    /// Whether a row that is not found is certainly not there. A row policy or a view may hide one.
    pub async fn shows_every_row(&self, session: &Session) -> Result<bool> {
        session
            .finds(self.dialect.shows_every_row(self.catalog_name()))
            .await
    }
}

async fn select_ids<E: EntityTrait>(
    session: &Session,
    select: Select<E>,
) -> Result<Vec<DocumentId>> {
    let select = select.select_only().columns(primary_key::<E>());
    let rows = session.user_fetch(select.build(session.backend())).await?;
    rows.iter().map(read_id::<E>).collect()
}
