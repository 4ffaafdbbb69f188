//! Everything that has happened to one document, in order.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::{Admin, DocumentRef, Happening, Incident, Located, Page, Paging, attention};
use crate::flow::{WorkflowInfo, timers};
use crate::json::for_listing;
use crate::store::documents::Found;
use crate::store::story::StoryPart;
use crate::store::{Lock, Session, clock, outbox, summaries, value_text, whole_number};
use crate::{Error, Result, Time, Timer};

const MOST_LINKED: usize = 1000;

/// One document: where it stands, what waits, and how it got here.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Story {
    /// The workflow's name.
    pub workflow: &'static str,
    /// The document's id.
    pub document: String,
    /// Its state, or `None` if its row has been deleted or has not appeared yet.
    pub state: Option<String>,
    /// Its row's columns, in the entity's order. Bytes are given as hex, and decimals and times as
    /// text. If the row cannot be decoded, only the columns that hold text or integers are here.
    pub row: Vec<(&'static str, Value)>,
    /// The latest part of what has happened, oldest first. The next page is the part before it.
    pub entries: Page<Entry>,
    /// Whether older transitions have been [pruned](crate::Flow::prune).
    pub is_pruned: bool,
    /// Its timers and scheduled commands.
    pub timers: Vec<Timer>,
    /// What needs a person.
    pub incidents: Vec<Incident>,
    /// The documents that the transitions on this page were linked with.
    pub linked: Vec<Located>,
}

/// A line of a [`Story`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// When.
    pub at: Time,
    /// What happened.
    #[serde(flatten)]
    pub what: Happening,
}

impl Admin {
    /// A document's story, or `None` if it has neither a row nor any record.
    pub async fn story(
        &self,
        workflow: &str,
        document: &str,
        paging: &Paging,
    ) -> Result<Option<Story>> {
        self.tell(workflow, document, None, paging).await
    }

    /// As [`story`](Self::story), for showing to the document's owner. It is `None` unless the row is
    /// visible and its [`OWNER`](crate::Workflow::OWNER) column holds `owner`.
    ///
    /// It leaves out what may have come from someone else: all metadata, refused requests, commands
    /// that were parked for another owner, links to other owners' documents, the errors of effects
    /// and timers, and operators' actions and incidents. The data of the document's own events and
    /// effects is given whoever sent it, and whoever was the owner then.
    pub async fn story_for_owner(
        &self,
        workflow: &str,
        document: &str,
        owner: impl Into<sea_orm::Value>,
        paging: &Paging,
    ) -> Result<Option<Story>> {
        let has_owners = self.workflow(workflow)?.info().owner.is_some();
        let owner = value_text(&owner.into()).filter(|_| has_owners);
        let owner = owner.ok_or_else(|| {
            let needs = "needs an OWNER column, and the owner must be an integer, a UUID or text";
            Error::Misuse(format!("workflow `{workflow}` {needs}"))
        })?;
        self.tell(workflow, document, Some(&owner), paging).await
    }

    async fn tell(
        &self,
        workflow: &str,
        document: &str,
        owner: Option<&str>,
        paging: &Paging,
    ) -> Result<Option<Story>> {
        let (workflow, reader) = (self.workflow(workflow)?, self.reader().await?);
        let info = workflow.info();
        let (document, found) = info.read(&reader, document, Lock::None).await?;
        let is_shown = |owner| (found.iter()).any(|row| super::is_shown_to(&*workflow, row, owner));
        if !owner.is_none_or(is_shown) {
            return Ok(None);
        }
        let mut incidents = attention::of_document(&reader, info.name, &document).await?;
        let mut entries = entries(&reader, &info, &document, owner, &incidents, paging).await?;
        let summary = summaries::find(&reader, info.name, &[&document]).await?;
        let is_pruned = summary.iter().any(|(_, summary)| !summary.edges.is_empty());
        // A forgotten document has only a summary. Its receipts remain, so it can still be erased.
        let has_records = !entries.items.is_empty() || !incidents.is_empty() || !summary.is_empty();
        if found.is_none() && !has_records {
            return Ok(None);
        }
        let linked = self.linked(&reader, &entries.items, owner).await?;
        let mut timers = timers::of_document(&reader, info.name, &document).await?;
        if owner.is_some() {
            incidents.clear();
            timers.iter_mut().for_each(|timer| timer.error = None);
            for entry in &mut entries.items {
                hide_other_owners(&mut entry.what, &linked);
            }
        }
        Ok(Some(Story {
            workflow: info.name,
            state: found.as_ref().map(|found| info.state_of(found)),
            row: found.map_or_else(Vec::new, |found| columns(&info, &found)),
            timers,
            document,
            entries,
            is_pruned,
            incidents,
            linked,
        }))
    }

    async fn linked(
        &self,
        reader: &Session,
        entries: &[Entry],
        owner: Option<&str>,
    ) -> Result<Vec<Located>> {
        let mut by_workflow = BTreeMap::<_, BTreeSet<_>>::new();
        for entry in entries {
            if let Happening::Transition { links, .. } = &entry.what {
                for DocumentRef { workflow, document } in links {
                    by_workflow.entry(workflow).or_default().insert(document);
                }
            }
        }
        let mut linked = Vec::new();
        for (name, ids) in by_workflow {
            // This process may not have the other workflow.
            if let Ok(workflow) = self.workflow(name) {
                let ids = ids.into_iter().take(MOST_LINKED).cloned().collect();
                linked.extend(super::locate(reader, &*workflow, ids, owner).await?);
            }
        }
        Ok(linked)
    }
}

/// Entries have no id in common, so a page's key is a time and how many entries at that time have
/// been given already.
async fn entries(
    session: &Session,
    info: &WorkflowInfo<'_>,
    document: &str,
    owner: Option<&str>,
    incidents: &[Incident],
    paging: &Paging,
) -> Result<Page<Entry>> {
    let (until_micros, given): (i64, u32) = paging.key()?.unwrap_or((i64::MAX, 0));
    let part = StoryPart {
        session,
        workflow: info.name,
        document,
        until_micros,
        limit: given as usize + paging.to_read()?,
    };
    // Newest first. Of those with the same time, what follows from a command comes before it.
    let mut timed = match owner {
        None => part.actions().await?,
        Some(_) => Vec::new(),
    };
    timed.extend(effects(&part, incidents).await?);
    timed.extend(part.listed(owner.is_some()).await?);
    timed.extend(part.parked(owner).await?);
    if owner.is_none() {
        timed.extend(part.refusals().await?);
    }
    timed.extend(part.turned_away().await?);
    timed.extend(part.transitions().await?);
    timed.sort_by_key(|(at_micros, _)| std::cmp::Reverse(*at_micros));

    let (mut keyed, mut key) = (Vec::new(), (i64::MAX, 0));
    for (at_micros, mut what) in timed.into_iter().take(part.limit) {
        key = (at_micros, if at_micros == key.0 { key.1 + 1 } else { 1 });
        if at_micros < until_micros || key.1 > given {
            name_states(info, &mut what);
            let at = clock::time(at_micros);
            keyed.push((key, Entry { at, what }));
        }
    }
    let mut page = paging.page(keyed);
    page.items.reverse();
    Ok(page)
}

async fn effects(part: &StoryPart<'_>, incidents: &[Incident]) -> Result<Vec<(i64, Happening)>> {
    let mut effects = outbox::of_document(part.session, part.workflow, part.document).await?;
    effects.retain(|effect| effect.emitted_micros <= part.until_micros);
    let timed = effects.into_iter().rev().map(|effect| {
        // Until an effect is settled, its failures are counted in its queue.
        let incident = incidents.iter().find(|it| it.effect_id == Some(effect.id));
        let happening = Happening::Effect {
            id: effect.id,
            effect: for_listing(&effect.json),
            fate: effect.fate,
            failures: incident.map_or(effect.failures as u64, |incident| incident.failures),
            error: incident.map_or(effect.error, |incident| incident.error.clone()),
        };
        (effect.emitted_micros, happening)
    });
    Ok(timed.collect())
}

fn name_states(info: &WorkflowInfo, what: &mut Happening) {
    let name = |state: &mut String| *state = info.state_name(state);
    match what {
        Happening::Transition { from, to, .. } => from.iter_mut().chain([to]).for_each(name),
        Happening::TurnedAway { state, .. } => name(state),
        _ => {}
    }
}

/// A linked command inherits the metadata of the one that caused it, which may be another owner's.
/// An error may quote anything that a provider knows.
fn hide_other_owners(what: &mut Happening, own: &[Located]) {
    if let Happening::Effect { error, .. } = what {
        *error = None;
    }
    if let Happening::Transition { links, .. } = what {
        links.retain(|link| {
            (own.iter()).any(|own| own.workflow == link.workflow && own.document == link.document)
        });
    }
    if let Happening::Transition { metadata, .. }
    | Happening::TurnedAway { metadata, .. }
    | Happening::Parked { metadata, .. }
    | Happening::Listed { metadata, .. } = what
    {
        *metadata = Value::Object(Default::default());
    }
}

fn columns(info: &WorkflowInfo, found: &Found) -> Vec<(&'static str, Value)> {
    let names = info.table.column_names.iter().enumerate();
    let cell = |(at, &name): (usize, &&'static str)| match &found.row {
        Ok(row) => Some((name, to_json(row.value(at)))),
        Err(unreadable) => Some((name, unreadable.texts[at].clone()?.into())),
    };
    names.filter_map(cell).collect()
}

/// sea-query's own conversion rounds decimals, and panics on bytes that are not UTF-8.
fn to_json(value: sea_orm::Value) -> Value {
    match value {
        _ if !value.is_some() => Value::Null,
        sea_orm::Value::Bool(Some(flag)) => flag.into(),
        sea_orm::Value::Json(Some(json)) => *json,
        _ => match (whole_number(&value).map(i64::try_from), value_text(&value)) {
            (Some(Ok(number)), _) => number.into(),
            (_, Some(text)) => text.into(),
            _ => value.to_string().trim_matches('\'').into(),
        },
    }
}
