//! Settings that a caller gives to its own transactions, for row-level security.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::store::Dialect;
use crate::{Error, Result};

tokio::task_local! {
    static AMBIENT: Settings;
}

/// Gives a PostgreSQL setting to every transaction that onceflow begins for `work`, as `SET LOCAL`
/// does. It is how a row-level security policy learns who is asking.
///
/// That covers commands, creates, `once`, `transaction`, queries, HTTP layers and workers. Calls
/// can be nested, to give several. A task that `work` spawns does not inherit them.
///
/// ```
/// use my_app::{OrderEvent, Orders};
/// use onceflow::{Documents, OutcomeOf, Result, with_setting};
///
/// async fn cancel(orders: &Documents<Orders>, tenant: i64, id: i64) -> Result<OutcomeOf<Orders>> {
///     with_setting("app.tenant", tenant, orders.fire(id, OrderEvent::Cancel)).await
/// }
/// ```
///
/// On another database, or inside a transaction that has already begun, the calls in `work` fail
/// with [`Error::Misuse`].
pub async fn with_setting<F: IntoFuture>(name: &str, value: impl ToString, work: F) -> F::Output {
    let mut settings = Settings::ambient();
    settings.0.insert(name.to_lowercase(), value.to_string());
    settings.scope(async move { work.await }).await
}

/// Each setting's name and value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings(BTreeMap<String, String>);

impl Settings {
    /// Those that the current task has been given.
    pub fn ambient() -> Self {
        AMBIENT.try_with(Clone::clone).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names_and_values(&self) -> impl Iterator<Item = &str> {
        (self.0.iter()).flat_map(|(name, value)| [name.as_str(), value])
    }

    /// Gives `work` these settings and no others, wherever it comes to run.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        AMBIENT.scope(self, work)
    }

    /// The statement that gives them to an open transaction, unless there are none.
    pub(super) fn statement(&self, dialect: &dyn Dialect) -> Result<Option<String>> {
        if self.is_empty() {
            return Ok(None);
        }
        let unsupported = || Error::Misuse("`with_setting` needs PostgreSQL".into());
        dialect
            .set_locally(&self.0)
            .map(Some)
            .ok_or_else(unsupported)
    }

    /// Fails if the current task asks for other settings than these, which would go unheeded.
    pub fn refuse_others(&self) -> Result<()> {
        match AMBIENT.try_with(|ambient| ambient.is_empty() || ambient == self) {
            Ok(false) => Err(Error::Misuse(
                "`with_setting` cannot change a transaction that has begun; put it around the \
                 call or the HTTP layer that begins it"
                    .into(),
            )),
            _ => Ok(()),
        }
    }
}
