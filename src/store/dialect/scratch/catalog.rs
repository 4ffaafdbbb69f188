//! The tables and columns of the scratch database.

use sea_orm::{DatabaseConnection, DbBackend};

use super::texts;
use crate::Result;
use crate::json;

pub(crate) struct TableInfo {
    pub name: String,
    /// Quoted, with its schema.
    pub(super) path: String,
    pub columns: Vec<ColumnInfo>,
}

pub(crate) struct ColumnInfo {
    pub name: String,
    pub(super) ty: String,
    /// The database computes it, so it cannot be inserted.
    pub(super) is_computed: bool,
    /// MySQL's AUTO_INCREMENT.
    pub(super) is_serial: bool,
}

/// Each gives a JSON array for each column: schema, table, column, type, and what is special.
const POSTGRES: &str = "\
    SELECT json_build_array(n.nspname, t.relname, c.attname, '', \
        CASE WHEN c.attgenerated = '' THEN '' ELSE 'computed' END)::text \
    FROM pg_class t JOIN pg_namespace n ON n.oid = t.relnamespace \
    JOIN pg_attribute c ON c.attrelid = t.oid AND c.attnum > 0 AND NOT c.attisdropped \
    WHERE t.relkind = 'r' AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' \
    ORDER BY n.nspname, t.relname, c.attnum";
const MYSQL: &str = "\
    SELECT CAST(JSON_ARRAY('', c.table_name, c.column_name, CAST(c.data_type AS CHAR), \
        CASE WHEN c.generation_expression <> '' THEN 'computed' \
        WHEN c.extra LIKE '%auto_increment%' THEN 'serial' ELSE '' END) AS CHAR) \
    FROM information_schema.columns c WHERE c.table_schema = DATABASE() AND c.table_name IN \
        (SELECT table_name FROM information_schema.tables \
        WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE') \
    ORDER BY c.table_name, c.ordinal_position";
const SQLITE: &str = "\
    SELECT json_array('', t.name, c.name, '', iif(c.hidden, 'computed', '')) \
    FROM pragma_table_list t, pragma_table_xinfo(t.name) c \
    WHERE t.schema = 'main' AND t.type = 'table' AND t.name NOT GLOB 'sqlite_*' \
    ORDER BY t.name, c.cid";

pub(super) async fn tables(db: &DatabaseConnection) -> Result<Vec<TableInfo>> {
    let backend = db.get_database_backend();
    let query = match backend {
        DbBackend::Postgres => POSTGRES,
        DbBackend::MySql => MYSQL,
        _ => SQLITE,
    };
    let mut tables = Vec::<TableInfo>::new();
    for column in texts(db, query).await? {
        let [schema, table, name, ty, special]: [String; 5] = json::from_str("a column", &column)?;
        let path = match schema.as_str() {
            "" => quote(backend, &table),
            schema => format!("{}.{}", quote(backend, schema), quote(backend, &table)),
        };
        let column = ColumnInfo {
            name,
            ty,
            is_computed: special == "computed",
            is_serial: special == "serial",
        };
        match tables.last_mut().filter(|last| last.path == path) {
            Some(last) => last.columns.push(column),
            None => tables.push(TableInfo {
                name: table,
                path,
                columns: vec![column],
            }),
        }
    }
    Ok(tables)
}

pub(super) fn quote(backend: DbBackend, name: &str) -> String {
    match backend {
        DbBackend::MySql => format!("`{}`", name.replace('`', "``")),
        _ => format!("\"{}\"", name.replace('"', "\"\"")),
    }
}

impl TableInfo {
    pub fn is_onceflows(&self) -> bool {
        self.name.starts_with("onceflow_")
    }

    /// An expression for one row: a JSON array of the table's number and each column as text.
    /// An occurrence may hold any bytes, so it is given in hex.
    pub(super) fn as_json(&self, backend: DbBackend, number: usize) -> String {
        let cell = |column: &ColumnInfo| {
            let name = quote(backend, &column.name);
            // On MySQL onceflow keeps its names as bytes.
            let is_name = self.is_onceflows() && column.ty == "varbinary";
            let is_bytes = ["binary", "blob", "bit"].map(|ty| column.ty.ends_with(ty));
            let is_occurrence = self.is_onceflows() && column.name == "occurrence";
            match backend {
                DbBackend::Postgres if is_occurrence => format!("encode({name}, 'hex')"),
                _ if is_occurrence => format!("HEX({name})"),
                DbBackend::Postgres => format!("{name}::text"),
                DbBackend::MySql if is_bytes.contains(&true) && !is_name => format!("HEX({name})"),
                DbBackend::MySql => format!("CONCAT('', CAST({name} AS CHAR))"),
                _ => format!("iif(typeof({name}) = 'blob', hex({name}), {name} || '')"),
            }
        };
        let cells: Vec<_> = self.columns.iter().map(cell).collect();
        let cells = format!("'{number}', {}", cells.join(", "));
        match backend {
            DbBackend::Postgres => format!("array_to_json(ARRAY[{cells}])::text"),
            DbBackend::MySql => format!("CAST(JSON_ARRAY({cells}) AS CHAR)"),
            _ => format!("json_array({cells})"),
        }
    }
}
