//! SVG. Everything is set by attributes, since ids and style sheets leak into a page that embeds it.

mod annotations;
mod layers;
mod layout;
mod spread;

use std::fmt::{self, Display, Formatter};

use super::{Arrow, Graph, arrows, printable};
pub use annotations::Annotations;
use annotations::Caption;
use layout::{LABEL_FONT, LINE_HEIGHT, LOOP_WIDTH, Layout, Rect, Run, START_HEIGHT, STATE_FONT};

const INK: &str = "#1f2937";
const LINE: &str = "#64748b";
const HEAD_LENGTH: f64 = 8.0;

impl Graph {
    /// Like [`to_svg`](Self::to_svg), with notes such as counts on states and edges, and with links.
    pub fn to_annotated_svg(&self, annotations: &Annotations) -> String {
        let arrows = arrows(self);
        let captions = Captions::new(self, &arrows, annotations);
        let svg = Svg {
            graph: self,
            annotations,
            layout: Layout::new(self, &arrows, &captions),
            arrows: &arrows,
            captions,
        };
        svg.to_string()
    }
}

/// All the text of a picture.
struct Captions<'a> {
    states: Vec<Caption<'a>>,
    /// For each arrow, a line for each of its events.
    arrows: Vec<Vec<Caption<'a>>>,
}

impl<'a> Captions<'a> {
    fn new(graph: &Graph, arrows: &'a [Arrow], annotations: &'a Annotations) -> Self {
        let state = |&text: &&'static str| Caption {
            text,
            note: annotations.state_notes.get(text).map(String::as_str),
        };
        let lines = |arrow: &'a Arrow| {
            let ends = (graph.states()[arrow.from], graph.states()[arrow.to]);
            let edges = graph.edges().iter();
            let edges = edges.filter(|edge| (edge.from, edge.to) == ends);
            let lines = arrow.labels.iter().zip(edges).map(|(text, edge)| {
                let edge = [edge.event, edge.from, edge.to].map(str::to_owned);
                let note = annotations.edge_notes.get(&edge).map(String::as_str);
                Caption { text, note }
            });
            lines.collect()
        };
        Self {
            states: graph.states().iter().map(state).collect(),
            arrows: arrows.iter().map(lines).collect(),
        }
    }
}

struct Svg<'a> {
    graph: &'a Graph,
    annotations: &'a Annotations,
    arrows: &'a [Arrow],
    captions: Captions<'a>,
    layout: Layout,
}

impl Svg<'_> {
    fn state(&self, f: &mut Formatter<'_>, state: usize) -> fmt::Result {
        let (caption, mut outline) = (self.captions.states[state], self.layout.states[state]);
        let (name, annotations) = (caption.text, self.annotations);
        let (mark, fill, ink) = if annotations.current.as_deref() == Some(name) {
            (r#" aria-current="step""#, "#1d4ed8", "#fff")
        } else {
            ("", "#f1f5f9", INK)
        };
        let link = annotations.state_links.get(name);
        if let Some(url) = link {
            writeln!(f, r#"<a href="{}">"#, escape(url))?;
        }
        writeln!(f, r#"<g data-state="{}"{mark}>"#, escape(name))?;
        rect(f, outline, fill, INK)?;
        if self.graph.is_terminal(state) {
            outline.width -= 6.0;
            outline.height -= 6.0;
            rect(f, outline, "none", ink)?;
        }
        text(f, (outline.x, outline.y), STATE_FONT, ink, caption)?;
        writeln!(f, "</g>{}", link.map_or("", |_| "</a>"))
    }

    fn start(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Rect { x, y, height, .. } = self.layout.states[self.graph.declaration.initial];
        let to_y = y - height / 2.0;
        let from_y = to_y - START_HEIGHT;
        line(f, &[Run { x, from_y, to_y }])?;
        writeln!(
            f,
            r#"<circle cx="{x:.1}" cy="{from_y:.1}" r="6" fill="{INK}"/>"#
        )
    }
}

impl Display for Svg<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (width, height) = (self.layout.width.ceil(), self.layout.height.ceil());
        // A screen reader does not look for links inside an image.
        let has_links = !self.annotations.state_links.is_empty();
        let role = if has_links { "group" } else { "img" };
        write!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" role="{role}" "#
        )?;
        write!(
            f,
            r#"width="{width}" height="{height}" viewBox="0 0 {width} {height}" "#
        )?;
        writeln!(
            f,
            r#"font-family="Menlo, Consolas, monospace" text-anchor="middle">"#
        )?;
        writeln!(f, "<title>{}</title>", escape(self.graph.name()))?;
        writeln!(
            f,
            r##"<rect width="{width}" height="{height}" fill="#fff"/>"##
        )?;
        self.start(f)?;
        let routes = self.arrows.iter().zip(&self.layout.routes);
        for ((arrow, route), lines) in routes.zip(&self.captions.arrows) {
            let [from, to] = [arrow.from, arrow.to].map(|state| escape(self.graph.states()[state]));
            writeln!(f, r#"<g data-from="{from}" data-to="{to}">"#)?;
            if arrow.from == arrow.to {
                self_loop(f, self.layout.states[arrow.from])?;
            } else {
                line(f, &route.runs)?;
            }
            label(f, route.label, lines)?;
            writeln!(f, "</g>")?;
        }
        for state in 0..self.layout.states.len() {
            self.state(f, state)?;
        }
        writeln!(f, "</svg>")
    }
}

/// Joins the runs with curves, which stay in the gaps between rows, and ends in an arrowhead.
fn line(f: &mut Formatter<'_>, runs: &[Run]) -> fmt::Result {
    let (Some(first), Some(last)) = (runs.first(), runs.last()) else {
        return Ok(());
    };
    let back = HEAD_LENGTH.copysign(first.from_y - last.to_y);
    let mut runs = runs.to_vec();
    // The curve ends where the head starts, so it meets the head straight on.
    if let Some(last) = runs.last_mut() {
        last.from_y += back;
        last.to_y += back;
    }
    write!(
        f,
        r#"<path d="M{:.1},{:.1} V{:.1}"#,
        first.x, first.from_y, runs[0].to_y
    )?;
    for [from, to] in runs.array_windows() {
        let (x, y, middle) = (to.x, to.from_y, from.to_y.midpoint(to.from_y));
        write!(
            f,
            " C{:.1},{middle:.1} {x:.1},{middle:.1} {x:.1},{y:.1} V{:.1}",
            from.x, to.to_y
        )?;
    }
    writeln!(f, r#"" fill="none" stroke="{LINE}" stroke-width="1.3"/>"#)?;
    head(f, (last.x, last.to_y), (0.0, back))
}

fn self_loop(f: &mut Formatter<'_>, state: Rect) -> fmt::Result {
    let x = state.x + state.width / 2.0;
    let (top, bottom) = (state.y - 8.0, state.y + 8.0);
    let (far, end) = (x + LOOP_WIDTH, x + HEAD_LENGTH);
    write!(
        f,
        r#"<path d="M{x:.1},{top:.1} C{far:.1},{top:.1} {far:.1},{bottom:.1} {end:.1},{bottom:.1}"#
    )?;
    writeln!(f, r#"" fill="none" stroke="{LINE}" stroke-width="1.3"/>"#)?;
    head(f, (x, bottom), (HEAD_LENGTH, 0.0))
}

/// An arrowhead, from its tip and the way back to its base.
fn head(f: &mut Formatter<'_>, (x, y): (f64, f64), (dx, dy): (f64, f64)) -> fmt::Result {
    write!(f, r#"<polygon points="{x:.1},{y:.1}"#)?;
    for side in [-0.5, 0.5] {
        write!(f, " {:.1},{:.1}", x + dx + side * dy, y + dy + side * dx)?;
    }
    writeln!(f, r#"" fill="{LINE}"/>"#)
}

fn label(f: &mut Formatter<'_>, area: Rect, lines: &[Caption]) -> fmt::Result {
    rect(f, area, "#fff", "none")?;
    let mut y = area.y - (lines.len() - 1) as f64 * LINE_HEIGHT / 2.0;
    for &line in lines {
        text(f, (area.x, y), LABEL_FONT, INK, line)?;
        y += LINE_HEIGHT;
    }
    Ok(())
}

fn rect(f: &mut Formatter<'_>, area: Rect, fill: &str, stroke: &str) -> fmt::Result {
    let Rect { width, height, .. } = area;
    let (x, y) = (area.x - width / 2.0, area.y - height / 2.0);
    write!(
        f,
        r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" "#
    )?;
    writeln!(f, r#"rx="6" fill="{fill}" stroke="{stroke}"/>"#)
}

/// Text centred on a point. Not every renderer knows `dominant-baseline`, so the offset is by hand.
fn text(
    f: &mut Formatter<'_>,
    (x, y): (f64, f64),
    size: f64,
    fill: &str,
    caption: Caption,
) -> fmt::Result {
    let (y, text) = (y + size * 0.32, escape(caption.text));
    write!(
        f,
        r#"<text x="{x:.1}" y="{y:.1}" font-size="{size}" fill="{fill}">{text}"#
    )?;
    if let Some(note) = caption.note {
        write!(f, r#" <tspan font-weight="bold">{}</tspan>"#, escape(note))?;
    }
    writeln!(f, "</text>")
}

fn escape(text: &str) -> String {
    let text: String = printable(text).collect();
    let text = text.replace('&', "&amp;").replace('"', "&quot;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}
