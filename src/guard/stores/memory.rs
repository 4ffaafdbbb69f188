//! Leases in this process's memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::LeaseStore;
use crate::store::leases::{Grant, LeaseId, NOBODY};
use crate::{Error, Result, locked};

pub(super) struct MemoryStore(Mutex<LeaseMap>);

struct LeaseMap {
    capacity: usize,
    leases: BTreeMap<LeaseId, (String, Instant)>,
    by_expiry: BTreeSet<(Instant, LeaseId)>,
}

impl MemoryStore {
    pub fn new(capacity: usize) -> Self {
        Self(Mutex::new(LeaseMap {
            capacity,
            leases: BTreeMap::new(),
            by_expiry: BTreeSet::new(),
        }))
    }

    /// The table, without what has expired.
    fn live(&self) -> MutexGuard<'_, LeaseMap> {
        let (mut table, now) = (locked(&self.0), Instant::now());
        while let Some((_, id)) = table.by_expiry.first().filter(|(at, _)| *at <= now) {
            let id = id.clone();
            table.remove(&id);
        }
        table
    }
}

impl LeaseMap {
    fn owner(&self, id: &LeaseId) -> Option<&str> {
        self.leases.get(id).map(|(owner, _)| owner.as_str())
    }

    fn remove(&mut self, id: &LeaseId) -> bool {
        let removed = self.leases.remove_entry(id);
        removed.is_some_and(|(id, (_, expiry))| self.by_expiry.remove(&(expiry, id)))
    }

    fn put(&mut self, id: &LeaseId, owner: &str, term: Duration) -> Result<()> {
        self.remove(id);
        // Evicting a live lease would let a duplicate through.
        if self.leases.len() >= self.capacity {
            return Err(Error::Unavailable(
                format!(
                    "the memory store holds {} live leases, which is its capacity",
                    self.capacity
                )
                .into(),
            ));
        }
        let expiry = Instant::now() + term;
        self.leases.insert(id.clone(), (owner.into(), expiry));
        self.by_expiry.insert((expiry, id.clone()));
        Ok(())
    }
}

#[async_trait::async_trait]
impl LeaseStore for MemoryStore {
    async fn take(&self, id: &LeaseId, owner: &str, term: Duration) -> Result<Grant> {
        let mut table = self.live();
        match table.owner(id) {
            Some(holder) => Ok(Grant::refused_by(holder)),
            None => table.put(id, owner, term).map(|()| Grant::Won),
        }
    }

    async fn renew(&self, id: &LeaseId, owner: &str, term: Duration) -> Result<bool> {
        let mut table = self.live();
        Ok(table.owner(id) == Some(owner) && table.put(id, owner, term).is_ok())
    }

    async fn release(&self, id: &LeaseId, owner: &str) -> Result<bool> {
        let mut table = self.live();
        Ok(table.owner(id) == Some(owner) && table.remove(id))
    }

    async fn assign(&self, id: &LeaseId, owner: &str, term: Duration) -> Result<()> {
        self.live().put(id, owner, term)
    }

    async fn holder(&self, id: &LeaseId) -> Result<Option<String>> {
        Ok(self.live().owner(id).map(Into::into))
    }

    async fn issue(&self, token: &LeaseId, lifetime: Duration, cap: u32) -> Result<()> {
        let mut table = self.live();
        let first = LeaseId {
            name: String::new(),
            ..token.clone()
        };
        let mut others: Vec<_> = (table.leases.range(first..))
            .take_while(|(id, _)| id.kind == token.kind && id.scope == token.scope)
            .map(|(id, (_, expiry))| (*expiry, id.clone()))
            .collect();
        others.sort_unstable();
        for (_, old) in others.iter().rev().skip(cap as usize - 1) {
            table.remove(old);
        }
        table.put(token, NOBODY, lifetime)
    }

    async fn spend(&self, token: &LeaseId, next: Option<(&str, Duration)>) -> Result<bool> {
        let mut table = self.live();
        let spent = table.remove(token);
        if let Some((next, lifetime)) = next.filter(|_| spent) {
            let next = LeaseId {
                name: next.into(),
                ..token.clone()
            };
            table.put(&next, NOBODY, lifetime)?;
        }
        Ok(spent)
    }
}
