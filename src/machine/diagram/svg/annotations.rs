//! What a page adds to a machine's picture.

use std::collections::HashMap;

/// Notes and links for [`Graph::to_annotated_svg`](crate::machine::Graph::to_annotated_svg). States
/// and events go by their names, and a name that the machine does not have is ignored.
///
/// Every note gets room for six characters or more, so the picture keeps its shape while short notes
/// change.
///
/// ```
/// use my_app::OrderState;
/// use onceflow::{StateMachine, machine::Annotations};
///
/// let mut annotations = Annotations::default();
/// annotations.note_state("paid", "12").link_state("paid", "/orders?state=paid");
/// annotations.note_edge("pay", "created", "paid", "340");
/// assert!(OrderState::graph().to_annotated_svg(&annotations).contains("340"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Annotations {
    pub(super) current: Option<String>,
    pub(super) state_notes: HashMap<String, String>,
    pub(super) state_links: HashMap<String, String>,
    /// By event, source and target.
    pub(super) edge_notes: HashMap<[String; 3], String>,
}

impl Annotations {
    /// Marks the state that a document is in.
    pub fn current(&mut self, state: &str) -> &mut Self {
        self.current = Some(state.to_owned());
        self
    }

    /// Writes a text after a state's name.
    pub fn note_state(&mut self, state: &str, note: impl Into<String>) -> &mut Self {
        self.state_notes.insert(state.to_owned(), note.into());
        self
    }

    /// Makes a state a link to `url`.
    pub fn link_state(&mut self, state: &str, url: impl Into<String>) -> &mut Self {
        self.state_links.insert(state.to_owned(), url.into());
        self
    }

    /// Writes a text after the event's name on one edge.
    pub fn note_edge(
        &mut self,
        event: &str,
        from: &str,
        to: &str,
        note: impl Into<String>,
    ) -> &mut Self {
        let edge = [event, from, to].map(str::to_owned);
        self.edge_notes.insert(edge, note.into());
        self
    }
}

/// A line of text in the picture, and the note that follows it.
#[derive(Clone, Copy)]
pub(super) struct Caption<'a> {
    pub text: &'a str,
    pub note: Option<&'a str>,
}

impl Caption<'_> {
    const LEAST_NOTE_CELLS: usize = 6;

    /// Its width in characters of a monospace font. One outside ASCII may be twice as wide.
    pub fn cells(self) -> usize {
        let cells = |text| {
            let widths = super::printable(text).map(|c| if c.is_ascii() { 1 } else { 2 });
            widths.sum::<usize>()
        };
        let with_space = |note| cells(note).max(Self::LEAST_NOTE_CELLS) + 1;
        cells(self.text) + self.note.map_or(0, with_space)
    }
}
