//! The migrations and the least grants, as SQL for a database administrator to read and run.
//!
//! ```
//! use onceflow_migrations::sql;
//! use sea_orm_migration::sea_orm::DbBackend;
//!
//! for format in 1..=sql::FORMAT {
//!     println!("{}", sql::upgrade_to(format, DbBackend::Postgres));
//! }
//! println!("{}", sql::grants("shop", DbBackend::Postgres));
//! ```

use sea_orm_migration::sea_orm::DbBackend;

use crate::tables::Type;
use crate::{STEPS, VERSION_TABLE};

/// The stored format of this version.
pub const FORMAT: u8 = 2;

/// One of onceflow's tables, as the current format has it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableNeeds {
    /// Its name.
    pub name: &'static str,
    /// Its columns.
    pub columns: Vec<&'static str>,
    /// The kinds of statement that onceflow sends to it, such as `SELECT`.
    pub privileges: &'static [&'static str],
    /// On PostgreSQL, the sequence behind its `id`.
    pub sequence: Option<String>,
}

/// The tables that onceflow needs in order to run.
pub fn tables() -> Vec<TableNeeds> {
    let added = STEPS.iter().flat_map(|step| step.columns);
    let tables = STEPS.iter().flat_map(|step| step.tables).map(|table| {
        let added = added.clone().filter(|column| column.table == table.name);
        let serial = table.columns.iter().find(|(_, ty)| *ty == Type::Serial);
        TableNeeds {
            name: table.name,
            columns: (table.columns.iter().map(|&(name, _)| name))
                .chain(added.map(|column| column.name))
                .collect(),
            privileges: match table.name {
                "onceflow_occurrences" => &["SELECT", "INSERT", "DELETE"],
                _ => &["SELECT", "INSERT", "UPDATE", "DELETE"],
            },
            sequence: serial.map(|(column, _)| format!("{}_{column}_seq", table.name)),
        }
    });
    tables.collect()
}

/// The script that takes a database to `format` from the one before, or for format 1 from nothing.
/// It records itself, so that `flow.migrate()` finds nothing to do. A format that does not exist
/// has an empty script.
pub fn upgrade_to(format: u8, backend: DbBackend) -> String {
    let (name, now) = match backend {
        DbBackend::Postgres => ("VARCHAR", "CAST(date_part('epoch', now()) AS BIGINT)"),
        DbBackend::MySql => ("VARCHAR(255)", "UNIX_TIMESTAMP()"),
        _ => ("VARCHAR", "unixepoch()"),
    };
    let mut statements = Vec::new();
    for step in STEPS.iter().filter(|step| step.format == format) {
        statements.extend(step.statements(backend));
        statements.extend(step.columns.iter().map(|column| column.statement(backend)));
        statements.push(format!(
            "INSERT INTO {VERSION_TABLE} (version, applied_at) VALUES ('{}', {now})",
            step.name
        ));
    }
    if format == 1 {
        let columns =
            format!("version {name} NOT NULL PRIMARY KEY,\n    applied_at BIGINT NOT NULL");
        statements.insert(
            0,
            format!("CREATE TABLE IF NOT EXISTS {VERSION_TABLE} (\n    {columns}\n)"),
        );
    }
    // On MySQL each statement of DDL commits by itself.
    if backend != DbBackend::MySql && !statements.is_empty() {
        statements.insert(0, "BEGIN".into());
        statements.push("COMMIT".into());
    }
    let statements: Vec<_> = statements
        .iter()
        .map(|statement| format!("{statement};\n"))
        .collect();
    statements.join("\n")
}

/// The least rights on onceflow's tables that an application needs. `role` is written into the
/// script as it is, such as `shop` or `'shop'@'%'`. SQLite has no grants, so its script is empty.
pub fn grants(role: &str, backend: DbBackend) -> String {
    if !matches!(backend, DbBackend::Postgres | DbBackend::MySql) {
        return String::new();
    }
    let mut script = format!("GRANT SELECT ON {VERSION_TABLE} TO {role};\n");
    for table in tables() {
        script += &format!(
            "GRANT {} ON {} TO {role};\n",
            table.privileges.join(", "),
            table.name
        );
        if let Some(sequence) = table.sequence.filter(|_| backend == DbBackend::Postgres) {
            script += &format!("GRANT USAGE ON SEQUENCE {sequence} TO {role};\n");
        }
    }
    script
}
