//! Draws a graph. This file decides what is shown, and each format has a file for how.

mod dot;
mod mermaid;
#[cfg(feature = "svg")]
mod svg;

use std::collections::BTreeMap;

#[cfg(feature = "svg")]
pub use svg::Annotations;

use super::Graph;

impl Graph {
    /// The machine as a Mermaid state diagram, which GitHub and GitLab draw in Markdown.
    pub fn to_mermaid(&self) -> String {
        mermaid::Mermaid(self).to_string()
    }

    /// The machine in Graphviz's DOT language.
    pub fn to_dot(&self) -> String {
        dot::Dot(self).to_string()
    }

    /// The machine as an SVG image, to save as a file or to put inline in an HTML page.
    ///
    /// It has a `viewBox`, and no ids, styles or scripts that could affect the page.
    #[cfg(feature = "svg")]
    pub fn to_svg(&self) -> String {
        self.to_annotated_svg(&Annotations::default())
    }

    /// Like [`to_svg`](Self::to_svg), with the state of this name marked as current.
    ///
    /// A name that is not one of [`states`](Self::states) marks nothing.
    #[cfg(feature = "svg")]
    pub fn to_svg_with_current(&self, state: &str) -> String {
        self.to_annotated_svg(Annotations::default().current(state))
    }
}

/// All the edges from one state to another, drawn as one.
struct Arrow {
    from: usize,
    to: usize,
    /// One for each event.
    labels: Vec<String>,
}

/// The graph's arrows, ordered by source and then by target.
fn arrows(graph: &Graph) -> Vec<Arrow> {
    let mut merged = BTreeMap::<_, Vec<_>>::new();
    for (event, from, to) in graph.declaration.edges() {
        let name = graph.events()[event];
        let timeouts = graph.timeouts(from).iter().zip(&graph.timeout_labels[from]);
        let timings: Vec<_> = timeouts
            .filter(|(timeout, _)| timeout.event == event)
            .filter_map(|(_, label)| label.as_deref())
            .collect();
        let label = match timings.is_empty() {
            true => name.to_owned(),
            false => format!("{name} ({})", timings.join(", ")),
        };
        merged.entry((from, to)).or_default().push(label);
    }
    let arrow = |((from, to), labels)| Arrow { from, to, labels };
    merged.into_iter().map(arrow).collect()
}

/// The characters of a user's text, with those that no format can show as spaces.
fn printable(text: &str) -> impl Iterator<Item = char> {
    text.chars().map(|c| match c {
        '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}' => ' ',
        c if c.is_control() => ' ',
        c => c,
    })
}
