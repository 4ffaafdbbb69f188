//! What the application tells the console: who is asking, and what they may not see.

/// The person behind a request, as the application's `authorize` callback knows them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operator {
    name: String,
    may_write: bool,
}

impl Operator {
    /// Someone who may look at everything, and change nothing.
    pub fn reader(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            may_write: false,
        }
    }

    /// Someone who may also act. Each action is recorded under `name`, and rules see that as `who`
    /// in a command's metadata.
    pub fn writer(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            may_write: true,
        }
    }

    /// Their name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether they may act.
    pub fn may_write(&self) -> bool {
        self.may_write
    }
}

/// A stored value that is about to be shown, for [`Console::redact`](crate::Console::redact).
///
/// ```
/// use onceflow_console::Field;
///
/// fn is_hidden(field: &Field) -> bool {
///     field.name == "card" || (field.name == "email" && !field.operator.may_write())
/// }
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Field<'a> {
    /// Who is looking.
    pub operator: &'a Operator,
    /// The name of the document's workflow.
    pub workflow: &'a str,
    /// A column's name, or the name of a JSON field at any depth.
    ///
    /// A whole value is asked about first. An event's data goes by the event's stored name, and the
    /// others by `row`, `metadata`, `effect`, `refusal`, `occurrence`, `error` and `why`.
    pub name: &'a str,
}
