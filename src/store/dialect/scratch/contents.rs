//! Reads every row of the scratch database, and puts back those that it started with.

use std::ops::Range;

use sea_orm::{ConnectionTrait, DatabaseConnection, DbBackend};

use super::catalog::{self, TableInfo, quote};
use super::texts;
use crate::Result;
use crate::json;

/// Every sequence is moved here, so that a generated id can be recognised wherever it is copied.
pub(crate) const GENERATED_IDS: Range<i64> = 1_234_000_000..1_244_000_000;

/// Those of onceflow's tables that the kit reads. The others record how commands arrived, which
/// rightly differs from run to run.
const OBSERVED: [&str; 7] = [
    "onceflow_history",
    "onceflow_outbox",
    "onceflow_delivered",
    "onceflow_due",
    "onceflow_occurrences",
    "onceflow_unsettled",
    "onceflow_parked",
];

pub(crate) struct Contents {
    db: DatabaseConnection,
    pub tables: Vec<TableInfo>,
    read: String,
    restore: String,
}

pub(crate) struct StoredRow<'a> {
    pub table: &'a TableInfo,
    pub cells: Vec<Option<String>>,
}

impl StoredRow<'_> {
    /// Empty for NULL.
    pub fn get(&self, name: &str) -> &str {
        let mut cells = self.table.columns.iter().zip(&self.cells);
        let cell = cells.find(|(column, _)| column.name == name);
        cell.and_then(|(_, cell)| cell.as_deref()).unwrap_or("")
    }
}

impl Contents {
    /// Copies the rows that `db`, a connection from [`Scratch`](super::Scratch), holds now.
    pub async fn save(db: DatabaseConnection) -> Result<Self> {
        let (backend, tables) = (db.get_database_backend(), catalog::tables(&db).await?);
        let (mut reads, mut deletes, mut inserts) = (Vec::new(), Vec::new(), Vec::new());
        for (number, table) in tables.iter().enumerate() {
            let path = &table.path;
            if ["onceflow_migrations", "seaql_migrations"].contains(&&*table.name) {
                continue;
            }
            if !table.is_onceflows() || OBSERVED.contains(&&*table.name) {
                let row = table.as_json(backend, number);
                reads.push(format!("SELECT {row} FROM {path}"));
            }
            deletes.push(format!("DELETE FROM {path}"));
            let any = format!("SELECT 'row' FROM {path} LIMIT 1");
            if !texts(&db, &any).await?.is_empty() {
                inserts.push(copy(&db, table, number).await?);
            }
        }
        move_sequences(&db, &tables).await?;
        Ok(Self {
            db,
            tables,
            read: reads.join(" UNION ALL "),
            restore: restore_script(backend, &deletes, &inserts),
        })
    }

    pub async fn restore(&self) -> Result<()> {
        self.db.execute_unprepared(&self.restore).await?;
        Ok(())
    }

    pub async fn read(&self) -> Result<Vec<StoredRow<'_>>> {
        let mut rows = Vec::new();
        for json in texts(&self.db, &self.read).await? {
            let mut cells: Vec<Option<String>> = json::from_str("a row", &json)?;
            let number: usize =
                json::from_str("a table's number", &cells.remove(0).unwrap_or_default())?;
            let table = &self.tables[number];
            rows.push(StoredRow { table, cells });
        }
        Ok(rows)
    }
}

/// Returns the statement that inserts the copy again.
async fn copy(db: &DatabaseConnection, table: &TableInfo, number: usize) -> Result<String> {
    let (backend, path) = (db.get_database_backend(), &table.path);
    let columns = table.columns.iter().filter(|column| !column.is_computed);
    let columns: Vec<_> = columns.map(|column| quote(backend, &column.name)).collect();
    let (columns, copy) = (columns.join(", "), format!("onceflow_kit_{number}"));
    let create = format!("CREATE TABLE {copy} AS SELECT {columns} FROM {path}");
    db.execute_unprepared(&create).await?;
    let overriding = match backend {
        DbBackend::Postgres => " OVERRIDING SYSTEM VALUE",
        _ => "",
    };
    Ok(format!(
        "INSERT INTO {path} ({columns}){overriding} SELECT * FROM {copy}"
    ))
}

/// No order of tables suits every set of foreign keys, so each database is kept from checking early.
fn restore_script(backend: DbBackend, deletes: &[String], inserts: &[String]) -> String {
    let together = |statements: &[String]| {
        let part = |(number, statement)| format!("part{number} AS ({statement})");
        let parts: Vec<_> = statements.iter().enumerate().map(part).collect();
        match parts.is_empty() {
            true => String::new(),
            false => format!("WITH {} SELECT 1;", parts.join(", ")),
        }
    };
    let in_turn = [deletes, inserts].concat().join("; ");
    match backend {
        DbBackend::Postgres => format!("{} {}", together(deletes), together(inserts)),
        DbBackend::MySql => format!("SET foreign_key_checks = 0; BEGIN; {in_turn}; COMMIT"),
        _ => format!("BEGIN IMMEDIATE; {in_turn}; COMMIT"),
    }
}

async fn move_sequences(db: &DatabaseConnection, tables: &[TableInfo]) -> Result<()> {
    let Range { start, end } = GENERATED_IDS;
    let is_wide = |table: &&TableInfo| {
        let mut serials = table.columns.iter().filter(|column| column.is_serial);
        !table.is_onceflows() && serials.any(|column| ["int", "bigint"].contains(&&*column.ty))
    };
    let scripts = match db.get_database_backend() {
        DbBackend::Postgres => vec![format!(
            "SELECT setval(seqrelid, {start}) FROM pg_sequence \
             WHERE seqmin <= {start} AND seqmax >= {end}"
        )],
        DbBackend::MySql => (tables.iter().filter(is_wide))
            .map(|table| format!("ALTER TABLE {} AUTO_INCREMENT = {start}", table.path))
            .collect(),
        // `sqlite_sequence` exists only once some table has AUTOINCREMENT.
        _ => vec![format!(
            "CREATE TABLE onceflow_kit (id INTEGER PRIMARY KEY AUTOINCREMENT); \
             DELETE FROM sqlite_sequence; \
             INSERT INTO sqlite_sequence SELECT name, {start} FROM sqlite_master WHERE type = 'table'"
        )],
    };
    for script in scripts {
        db.execute_unprepared(&script).await?;
    }
    Ok(())
}
