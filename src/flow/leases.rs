//! The flow's database as a store of leases.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Flow;
use crate::guard::{Leases, Submission, Tokens};
use crate::{Error, Once, Result, Tx, json};

impl Flow {
    /// The store for tokens, seen-sets and locks in this flow's database.
    /// [`prune`](Self::prune) deletes the expired ones.
    pub fn leases(&self) -> Leases {
        Leases::sql(&self.context)
    }

    /// [`once`](Self::once) for a form: spends its token and runs `work`, and answers a double
    /// click or a later resubmit with the first result.
    ///
    /// If `work` fails, the token can be used again, in every store. A token that was not issued
    /// for `scope`, or expired unspent, is [`Error::TokenRejected`]. Another `request` with a spent
    /// token is [`Error::KeyReused`]; pass `&()` to replay whatever the form now says.
    ///
    /// ```
    /// # use onceflow::{Flow, Result, Tx, guard::Tokens};
    /// # #[tokio::main] async fn main() -> Result<()> {
    /// # let flow = Flow::connect("sqlite::memory:").await?;
    /// # flow.migrate().await?;
    /// let tokens = Tokens::new(&flow.leases());
    /// let token = tokens.issue("checkout:ada").await?;
    /// let place_order = async |_tx: &Tx| Ok::<_, onceflow::Error>(1001);
    ///
    /// let first = flow.submit(&tokens, "checkout:ada", &token, &"2 teapots", place_order).await?;
    /// let again = flow.submit(&tokens, "checkout:ada", &token, &"2 teapots", place_order).await?;
    /// assert_eq!((first.is_replay, again.is_replay, again.value), (false, true, 1001));
    /// # Ok(()) }
    /// ```
    pub async fn submit<T: Serialize + DeserializeOwned, E: From<Error>>(
        &self,
        tokens: &Tokens,
        scope: &str,
        token: &str,
        request: &(impl Serialize + ?Sized),
        work: impl AsyncFnOnce(&Tx) -> Result<T, E> + Clone,
    ) -> Result<Once<T>, E> {
        tokens
            .once(&self.context, (scope, token), request, work)
            .await
    }

    /// Says what became of a form's token, and changes nothing.
    ///
    /// Put the token in the form's URL, and ask this before showing the form. Then each tab keeps its
    /// own token through Back and Reload, and a form that was sent can say so. `T` is what the work
    /// of [`submit`](Self::submit) returned.
    ///
    /// ```
    /// # use onceflow::{Flow, Result, guard::{Submission, Tokens}};
    /// # async fn show(flow: &Flow, tokens: &Tokens, token: &str) -> Result<String> {
    /// Ok(match flow.submission::<i64>(tokens, "checkout:ada", token).await? {
    ///     Submission::Open => "show the form".into(),
    ///     Submission::Done(order) => format!("You already placed order {order}."),
    ///     Submission::Expired => "redirect to a form with a new token".into(),
    /// })
    /// # }
    /// ```
    pub async fn submission<T: DeserializeOwned>(
        &self,
        tokens: &Tokens,
        scope: &str,
        token: &str,
    ) -> Result<Submission<T>> {
        // The receipt is read last, so a submit that commits in between is not taken for an expiry.
        let (is_live, key) = match tokens.look_up(scope, token).await {
            Err(Error::TokenRejected) => return Ok(Submission::Expired),
            found => found?,
        };
        Ok(match self.receipt(key).await? {
            Some(receipt) => Submission::Done(json::from_str(
                "the result stored for this token",
                &receipt.result.to_string(),
            )?),
            None if is_live => Submission::Open,
            None => Submission::Expired,
        })
    }
}
