//! Leases in the flow's database.

use std::sync::Arc;
use std::time::Duration;

use super::LeaseStore;
use crate::Result;
use crate::store::Session;
use crate::store::leases::{self, Grant, LeaseId};
use crate::tx::Context;

pub(super) struct SqlStore(pub Arc<Context>);

#[async_trait::async_trait]
impl LeaseStore for SqlStore {
    async fn take(&self, id: &LeaseId, owner: &str, term: Duration) -> Result<Grant> {
        let take = async |session: &Session| leases::take(session, id, owner, term).await;
        self.0.autocommit(take).await
    }

    async fn renew(&self, id: &LeaseId, owner: &str, term: Duration) -> Result<bool> {
        let renew = async |session: &Session| leases::renew(session, id, owner, term).await;
        self.0.autocommit_urgently(renew).await
    }

    async fn release(&self, id: &LeaseId, owner: &str) -> Result<bool> {
        let release = async |session: &Session| leases::release(session, id, owner).await;
        self.0.autocommit(release).await
    }

    async fn assign(&self, id: &LeaseId, owner: &str, term: Duration) -> Result<()> {
        let assign = async |session: &Session| leases::assign(session, id, owner, term).await;
        self.0.autocommit(assign).await
    }

    async fn holder(&self, id: &LeaseId) -> Result<Option<String>> {
        leases::holder(&self.0.reader().await?, id).await
    }

    async fn issue(&self, token: &LeaseId, lifetime: Duration, cap: u32) -> Result<()> {
        let issue = async |session: &Session| leases::issue(session, token, lifetime, cap).await;
        self.0.autocommit(issue).await
    }

    async fn spend(&self, token: &LeaseId, next: Option<(&str, Duration)>) -> Result<bool> {
        let spend = async |session: &Session| leases::spend(session, token, next).await;
        self.0.autocommit(spend).await
    }

    fn context(&self) -> Option<&Arc<Context>> {
        Some(&self.0)
    }
}
