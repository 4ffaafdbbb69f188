//! Sets of rows, as the dialects are asked to find and change them.

use sea_orm::Value;

use super::{Dialect, Sql};

/// A column as SQL names it, and the cast that a value needs on its way in.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    pub name: &'a str,
    pub cast: (&'a str, &'a str),
}

impl<'a> Field<'a> {
    pub const fn plain(name: &'a str) -> Self {
        Self {
            name,
            cast: ("", ""),
        }
    }

    pub fn bind(self, sql: &mut Sql, value: Value) {
        sql.push(self.cast.0).bind(value).push(self.cast.1);
    }
}

/// Rows picked by the values of some columns.
#[derive(Clone)]
pub(crate) struct Keys<'a> {
    pub fields: &'a [Field<'a>],
    /// Row after row. Never empty.
    pub values: Vec<Value>,
}

impl Keys<'_> {
    /// Rows of onceflow's own tables, by their `document` column.
    pub fn documents<'d>(documents: impl IntoIterator<Item = &'d str>) -> Self {
        const DOCUMENT: &[Field] = &[Field::plain("document")];
        let values = documents.into_iter().map(Value::from).collect();
        Self {
            fields: DOCUMENT,
            values,
        }
    }

    pub fn rows(&self) -> std::slice::Chunks<'_, Value> {
        self.values.chunks(self.fields.len())
    }

    /// `a = ? AND b = ?`
    pub fn write_equal(&self, sql: &mut Sql, row: &[Value]) {
        sql.list(
            " AND ",
            self.fields.iter().zip(row),
            |sql, (field, value)| {
                field.bind(sql.push(field.name).push(" = "), value.clone());
            },
        );
    }

    pub fn write_names(&self, sql: &mut Sql) {
        sql.list(", ", self.fields, |sql, field| _ = sql.push(field.name));
    }

    /// `(?, ?), (?, ?)`. Rows are repeated up to a round number, so that few texts are prepared.
    pub fn write_rows(&self, sql: &mut Sql) {
        let count = self.rows().len();
        let round = count.next_multiple_of((count.next_power_of_two() / 4).max(1));
        sql.list(", ", self.rows().cycle().take(round), |sql, row| {
            let cells = self.fields.iter().zip(row);
            sql.push("(").list(", ", cells, |sql, (field, value)| {
                field.bind(sql, value.clone())
            });
            sql.push(")");
        });
    }
}

/// Rows for one table that all set the same columns.
pub(crate) struct Insert<'a> {
    pub table: &'a str,
    pub fields: Vec<Field<'a>>,
    /// Row after row. A column's values are all NULL, or none is.
    pub values: Vec<Value>,
}

impl<'a> Insert<'a> {
    /// Statements that insert rows into one of onceflow's own tables.
    pub fn rows<const N: usize>(
        dialect: &dyn Dialect,
        table: &'a str,
        columns: &[&'a str; N],
        rows: impl IntoIterator<Item = [Value; N]>,
    ) -> Vec<Sql> {
        let values: Vec<_> = rows.into_iter().flatten().collect();
        if values.is_empty() {
            return Vec::new();
        }
        let fields = columns.map(Field::plain).into();
        dialect.insert(Self {
            table,
            fields,
            values,
        })
    }

    /// `INSERT INTO table (a, b) `
    pub fn opening(&self) -> Sql {
        let mut sql = Sql::default();
        sql.push("INSERT INTO ").push(self.table).push(" (");
        sql.list(", ", &self.fields, |sql, field| _ = sql.push(field.name))
            .push(") ");
        sql
    }
}

/// Guarded updates of one table that all write the same columns.
pub(crate) struct Update<'a> {
    pub table: &'a str,
    pub keys: Keys<'a>,
    /// Each with a value for every row. A column's values are all NULL, or none is.
    pub columns: Vec<(Role, Field<'a>, Vec<Value>)>,
}

/// What an update does with a column's value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Set,
    Add,
    /// The row changes only if the column holds this value.
    Guard,
    /// The row changes only if the column holds this value or more.
    AtLeast,
}

impl Role {
    pub fn is_guard(self) -> bool {
        matches!(self, Self::Guard | Self::AtLeast)
    }
}

impl Update<'_> {
    /// Writes `a = …, b = …`. `value` writes the value of the column with that index.
    pub fn write_assignments(&self, sql: &mut Sql, value: impl Fn(&mut Sql, usize)) {
        let assigned = (0..self.columns.len()).filter(|&at| !self.columns[at].0.is_guard());
        sql.list(", ", assigned, |sql, at| self.write_column(sql, at, &value));
    }

    /// Writes ` AND a = …` for each guard.
    pub fn write_guards(&self, sql: &mut Sql, value: impl Fn(&mut Sql, usize)) {
        for at in (0..self.columns.len()).filter(|&at| self.columns[at].0.is_guard()) {
            self.write_column(sql.push(" AND "), at, &value);
        }
    }

    fn write_column(&self, sql: &mut Sql, at: usize, value: impl Fn(&mut Sql, usize)) {
        let (role, field, _) = &self.columns[at];
        sql.push(field.name).push(if *role == Role::AtLeast {
            " >= "
        } else {
            " = "
        });
        if *role == Role::Add {
            sql.push("COALESCE(").push(field.name).push(", 0) + ");
        }
        value(sql.push(field.cast.0), at);
        sql.push(field.cast.1);
    }
}
