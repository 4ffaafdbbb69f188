//! Writes one table definition in each database's words.

use sea_orm_migration::sea_orm::{ConnectionTrait, DbBackend, Statement};
use sea_orm_migration::{DbErr, SchemaManager};

/// What a column holds. Everything that is compared is compared byte for byte.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Type {
    /// A name from the application's code.
    Name,
    /// An encoded document id.
    Document,
    /// Up to 255 bytes from outside, which may include NUL.
    Exact,
    Text,
    Bytes,
    Int,
    /// Rises with each insert.
    Serial,
    Uuid,
}

pub(crate) struct Table {
    pub name: &'static str,
    pub columns: &'static [(&'static str, Type)],
    pub primary_key: &'static str,
    pub indexes: &'static [Index],
}

pub(crate) struct Index {
    pub name: &'static str,
    pub columns: &'static str,
    /// MySQL has no partial indexes, and indexes every row.
    pub only: Option<&'static str>,
}

impl Type {
    pub fn sql(self, backend: DbBackend) -> &'static str {
        let (postgres, mysql, sqlite) = match self {
            Self::Name => (r#"TEXT COLLATE "C""#, "VARBINARY(255)", "TEXT"),
            Self::Document => (r#"TEXT COLLATE "C""#, "VARBINARY(1024)", "TEXT"),
            Self::Exact => ("BYTEA", "VARBINARY(255)", "TEXT"),
            Self::Text => ("TEXT", "LONGTEXT CHARACTER SET utf8mb4", "TEXT"),
            Self::Bytes => ("BYTEA", "LONGBLOB", "BLOB"),
            Self::Int => ("BIGINT", "BIGINT", "INTEGER"),
            Self::Serial => ("BIGSERIAL", "BIGINT AUTO_INCREMENT", "INTEGER PRIMARY KEY"),
            Self::Uuid => ("UUID", "BINARY(16)", "BLOB"),
        };
        match backend {
            DbBackend::Postgres => postgres,
            DbBackend::MySql => mysql,
            _ => sqlite,
        }
    }
}

impl Table {
    pub fn statements(&self, backend: DbBackend) -> Vec<String> {
        let (table, key) = (self.name, self.primary_key);
        let column = |(name, ty): &(&str, Type)| format!("{name} {} NOT NULL", ty.sql(backend));
        let mut parts: Vec<_> = self.columns.iter().map(column).collect();
        let mut indexes = Vec::new();
        let serial = self.columns.iter().find(|(_, ty)| *ty == Type::Serial);

        match (backend, serial) {
            // The serial is SQLite's rowid, which ends every index.
            (DbBackend::Sqlite, Some((serial, _))) => {
                let columns = key.trim_end_matches(serial).trim_end_matches(", ");
                indexes.push(format!("{table}_key ON {table} ({columns})"));
            }
            (DbBackend::MySql, Some((serial, _))) => {
                parts.push(format!("PRIMARY KEY ({key}), KEY ({serial})"));
            }
            _ => parts.push(format!("PRIMARY KEY ({key})")),
        }
        for Index {
            name,
            columns,
            only,
        } in self.indexes
        {
            let only = only
                .map(|only| format!(" WHERE {only}"))
                .unwrap_or_default();
            match backend {
                DbBackend::MySql => parts.push(format!("KEY {name} ({columns})")),
                _ => indexes.push(format!("{name} ON {table} ({columns}){only}")),
            }
        }

        let is_long = |(_, ty): &(&str, Type)| [Type::Text, Type::Bytes].contains(ty);
        let options = match backend {
            // Short rows are cheaper to write inside their key's index.
            DbBackend::Sqlite if serial.is_none() && !self.columns.iter().any(is_long) => {
                " WITHOUT ROWID"
            }
            DbBackend::MySql => " ENGINE = InnoDB ROW_FORMAT = DYNAMIC",
            _ => "",
        };
        let parts = parts.join(",\n    ");
        let table = format!("CREATE TABLE IF NOT EXISTS {table} (\n    {parts}\n){options}");
        let index = |index| format!("CREATE INDEX IF NOT EXISTS {index}");
        let indexes = indexes.into_iter().map(index);
        std::iter::once(table).chain(indexes).collect()
    }
}

/// A column that a table gains. An older version can go on inserting rows without it.
pub(crate) struct AddedColumn {
    pub table: &'static str,
    pub name: &'static str,
    ty: Type,
    is_nullable: bool,
}

impl AddedColumn {
    /// Existing rows get zero, or an empty text.
    pub const fn with_default(table: &'static str, name: &'static str, ty: Type) -> Self {
        Self {
            table,
            name,
            ty,
            is_nullable: false,
        }
    }

    /// For text in a large table, which MySQL would copy in order to give the column a default.
    pub const fn nullable(table: &'static str, name: &'static str, ty: Type) -> Self {
        Self {
            table,
            name,
            ty,
            is_nullable: true,
        }
    }

    pub async fn add(&self, manager: &SchemaManager<'_>) -> Result<(), DbErr> {
        if !has_column(manager, self.table, self.name).await? {
            let add = self.statement(manager.get_database_backend());
            manager.get_connection().execute_unprepared(&add).await?;
        }
        Ok(())
    }

    pub async fn remove(&self, manager: &SchemaManager<'_>) -> Result<(), DbErr> {
        if has_column(manager, self.table, self.name).await? {
            let drop = format!("ALTER TABLE {} DROP COLUMN {}", self.table, self.name);
            manager.get_connection().execute_unprepared(&drop).await?;
        }
        Ok(())
    }

    pub fn statement(&self, backend: DbBackend) -> String {
        let default = match (self.ty, backend) {
            _ if self.is_nullable => "",
            (Type::Int, _) => " NOT NULL DEFAULT 0",
            (_, DbBackend::MySql) => " NOT NULL DEFAULT ('')",
            _ => " NOT NULL DEFAULT ''",
        };
        let (table, name, ty) = (self.table, self.name, self.ty.sql(backend));
        format!("ALTER TABLE {table} ADD COLUMN {name} {ty}{default}")
    }
}

/// sea-orm's own check works only with its feature for the database, which this crate leaves off.
pub(crate) async fn has_column(
    manager: &SchemaManager<'_>,
    table: &str,
    column: &str,
) -> Result<bool, DbErr> {
    let backend = manager.get_database_backend();
    let query = match backend {
        DbBackend::Postgres => format!(
            "SELECT 1 FROM pg_attribute WHERE attrelid = to_regclass('{table}') AND attname = '{column}'"
        ),
        DbBackend::MySql => format!(
            "SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE() \
             AND table_name = '{table}' AND column_name = '{column}'"
        ),
        _ => format!("SELECT 1 FROM pragma_table_info('{table}') WHERE name = '{column}'"),
    };
    let found = manager
        .get_connection()
        .query_one_raw(Statement::from_string(backend, query));
    Ok(found.await?.is_some())
}
