//! A member of the staff who is signed in.

use std::time::Duration;

use onceflow::{Flow, Time, Tx};
use sea_orm::{IntoActiveModel, entity::prelude::*};

use super::customer::{hash, new_token};

const SESSION: Duration = Duration::from_hours(12);

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "staff_sessions")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub name: String,
    pub expires_seconds: i64,
}

#[derive(Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

/// The staff token, and the sessions that were opened with it.
pub struct Door {
    flow: Flow,
    token_hash: String,
}

impl Door {
    pub fn new(flow: &Flow, token: &str) -> Self {
        let (flow, token_hash) = (flow.clone(), hash(token));
        Self { flow, token_hash }
    }

    /// Comparing digests leaks nothing of the token through timing.
    pub fn is_opened_by(&self, token: &str) -> bool {
        hash(token) == self.token_hash
    }

    /// Returns the secret for the session's cookie. The secret itself is not stored.
    pub async fn sign_in(&self, name: &str) -> onceflow::Result<String> {
        let secret = new_token();
        let session = Model {
            id: self.session_id(&secret),
            name: name.into(),
            expires_seconds: (now() + SESSION).timestamp(),
        };
        let store = async move |tx: &Tx| {
            let expired = Column::ExpiresSeconds.lte(now().timestamp());
            Entity::delete_many().filter(expired).exec(tx).await?;
            let insert = Entity::insert(session.into_active_model());
            Ok::<_, onceflow::Error>(insert.exec_without_returning(tx).await?)
        };
        self.flow.transaction(store).await?;
        Ok(secret)
    }

    pub async fn name_of(&self, secret: &str) -> Result<Option<String>, DbErr> {
        let session = Entity::find_by_id(self.session_id(secret))
            .filter(Column::ExpiresSeconds.gt(now().timestamp()));
        Ok(session.one(self.flow.db()).await?.map(|found| found.name))
    }

    pub async fn sign_out(&self, secret: &str) -> onceflow::Result<()> {
        let delete = Entity::delete_by_id(self.session_id(secret));
        let delete = async move |tx: &Tx| Ok(delete.exec(tx).await.map(drop)?);
        self.flow.transaction(delete).await
    }

    /// It depends on the staff token, so that changing the token signs everyone out.
    fn session_id(&self, secret: &str) -> String {
        hash(&format!("{}{secret}", self.token_hash))
    }
}

fn now() -> Time {
    std::time::SystemTime::now().into()
}
