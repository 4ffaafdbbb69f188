//! A statement under construction, and a row of its result.

use sea_orm::sea_query::Values;
use sea_orm::{QueryResult, Statement, TryGetable, Value};

use super::Dialect;
use crate::{Error, Result};

/// Marks a bound value until the statement is numbered. No identifier can contain it.
const HOLE: char = '\0';

/// `sql!("… = ? AND … = ?", a, b)`
macro_rules! sql {
    ($template:expr $(, $value:expr)* $(,)?) => {
        $crate::store::Sql::new(&$template, vec![$(sea_orm::Value::from($value)),*])
    };
}
pub(crate) use sql;

/// SQL text with its values.
#[derive(Clone, Default)]
pub(crate) struct Sql {
    text: String,
    values: Vec<Value>,
    /// Other transactions often lock its rows for a moment, so it waits briefly even in a shared
    /// transaction, whose other statements do not wait at all.
    pub(super) is_contended: bool,
    /// Its text is unlikely to come again, and stays out of the statement cache.
    pub(super) is_one_off: bool,
    /// Its values have been written into its text.
    pub(super) is_unprepared: bool,
    /// Sent with other statements, it returns rows.
    pub(super) is_query: bool,
    /// Sent with other statements, its number of rows is wanted.
    pub(super) is_counted: bool,
    /// Sent with other statements, it has to see what those before it have done.
    pub(super) must_follow: bool,
    /// It writes to one of the application's tables. A unique violation there is the application's
    /// error, whereas in onceflow's tables it is a lost race and is retried.
    pub(super) is_on_users_table: bool,
}

impl Sql {
    pub fn new(template: &str, values: Vec<Value>) -> Self {
        let text = template.replace('?', "\0");
        Self {
            text,
            values,
            ..Self::default()
        }
    }

    pub fn push(&mut self, text: &str) -> &mut Self {
        self.text.push_str(text);
        self
    }

    pub fn bind(&mut self, value: Value) -> &mut Self {
        self.text.push(HOLE);
        self.values.push(value);
        self
    }

    pub fn append(&mut self, mut other: Self) -> &mut Self {
        self.text.push_str(&other.text);
        self.values.append(&mut other.values);
        self.is_one_off |= other.is_one_off;
        self
    }

    /// Writes each item, with `separator` between them.
    pub fn list<T>(
        &mut self,
        separator: &str,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) -> &mut Self {
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.push(separator);
            }
            write(self, item);
        }
        self
    }

    pub(super) fn contended(mut self) -> Self {
        self.is_contended = true;
        self
    }

    pub(super) fn value_count(&self) -> usize {
        self.values.len()
    }

    pub(super) fn text_bytes(&self) -> usize {
        self.text.len()
    }

    pub(super) fn prepend(&mut self, text: &str) {
        self.text.insert_str(0, text);
    }

    /// Puts the values into the text, if `literal` can write every one of them.
    pub(super) fn write_out(self, literal: fn(&mut String, &Value) -> bool) -> Self {
        let mut text = String::with_capacity(self.text.len() + 24 * self.values.len());
        let mut values = self.values.iter();
        for part in self.text.split(HOLE) {
            text.push_str(part);
            if values
                .next()
                .is_some_and(|value| !literal(&mut text, value))
            {
                return self;
            }
        }
        Self {
            text,
            values: Vec::new(),
            is_unprepared: true,
            ..self
        }
    }

    /// A statement with no `values` is not to be prepared.
    pub(super) fn into_statement(self, dialect: &dyn Dialect) -> Statement {
        let is_numbered = dialect.traits().numbers_parameters;
        let mut sql = String::with_capacity(self.text.len() + 2 * self.values.len());
        for (index, part) in self.text.split(HOLE).enumerate() {
            match (index, is_numbered) {
                (0, _) => {}
                (_, true) => sql.extend(["$", &index.to_string()]),
                _ => sql.push('?'),
            }
            sql.push_str(part);
        }
        let values = (!self.is_unprepared).then_some(Values(self.values));
        Statement {
            sql,
            values,
            db_backend: dialect.backend(),
        }
    }
}

/// A row of a result, read from left to right.
pub(crate) struct Row {
    pub(super) result: QueryResult,
    has_names_as_bytes: bool,
    next: usize,
}

impl Row {
    pub(super) fn new(result: QueryResult, dialect: &dyn Dialect) -> Self {
        Self {
            result,
            has_names_as_bytes: dialect.traits().reads_names_as_bytes,
            next: 0,
        }
    }

    pub fn get<T: TryGetable>(&mut self) -> Result<T> {
        self.next += 1;
        Ok(self.result.try_get_by_index(self.next - 1)?)
    }

    /// A name, a document id or JSON.
    pub fn text(&mut self) -> Result<String> {
        match self.has_names_as_bytes {
            true => self.exact(),
            false => self.get(),
        }
    }

    /// A column written with `Dialect::exact`.
    pub fn exact(&mut self) -> Result<String> {
        String::from_utf8(self.get()?)
            .map_err(|error| Error::Encoding(format!("stored text is not UTF-8: {error}")))
    }

    /// One of the fixed words that onceflow writes.
    pub fn word<T: std::str::FromStr>(&mut self) -> Result<T> {
        let word = self.text()?;
        let unknown = |_| Error::Encoding(format!("the stored word {word:?} is not known"));
        word.parse().map_err(unknown)
    }
}
