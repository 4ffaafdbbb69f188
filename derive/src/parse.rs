//! Reads the attributes as they are written. Names are not looked up yet.

use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{
    Attribute, Data, DeriveInput, Error, Fields, Ident, LitStr, Path, Result, Token, Variant,
    parenthesized, token,
};

use crate::Errors;
use crate::options::{set_once, value};
use crate::timeout::Timeout;

mod keyword {
    syn::custom_keyword!(any);
    syn::custom_keyword!(except);
}

const LINE_SHAPE: &str = "write a transition as `Event: Source => Target`";

pub struct Declaration {
    pub ident: Ident,
    pub name: Option<LitStr>,
    pub event_path: Path,
    pub states: Vec<State>,
    pub lines: Vec<Line>,
}

pub struct State {
    pub ident: Ident,
    /// The `initial` mark, kept for its span.
    pub initial: Option<Path>,
    pub terminal: bool,
    pub timeouts: Vec<Timeout>,
}

/// `Event as "name": Sources => Targets`
pub struct Line {
    pub event: Ident,
    pub stored_as: Option<LitStr>,
    pub sources: Sources,
    pub targets: Vec<Ident>,
}

pub enum Sources {
    Listed(Vec<Ident>),
    Any { any: Ident, except: Vec<Ident> },
}

#[derive(Default)]
struct Options {
    name: Option<LitStr>,
    event: Option<Path>,
}

pub fn declaration(input: &DeriveInput) -> Result<Declaration> {
    let ident = &input.ident;
    let Data::Enum(data) = &input.data else {
        let message =
            "a machine is declared on an enum; make this an enum with a variant per state";
        return Err(Error::new_spanned(ident, message));
    };
    if !input.generics.params.is_empty() {
        let message = "a machine cannot be generic; remove these parameters";
        return Err(Error::new_spanned(&input.generics, message));
    }

    let mut errors = Errors::default();
    let mut options = Options::default();
    errors.keep(options.read(input));
    let lines = errors.keep(lines(input)).unwrap_or_default();
    let states = data.variants.iter();
    let states = states.filter_map(|v| errors.keep(state(v))).collect();
    for attr in named(&input.attrs, "state") {
        errors.add(attr, "`#[state]` marks one state; move it to a variant");
    }
    errors.finish()?;

    let message = "this machine has no event enum; add `#[machine(event = YourEvent)]`";
    let event_path = options.event;
    Ok(Declaration {
        ident: ident.clone(),
        name: options.name,
        event_path: event_path.ok_or_else(|| Error::new_spanned(ident, message))?,
        states,
        lines,
    })
}

/// The event enum of a declaration that has mistakes, if it can be read.
pub fn event_path(input: &DeriveInput) -> Option<Path> {
    let mut options = Options::default();
    // `declaration` reports the error.
    let _ = options.read(input);
    options.event
}

impl Options {
    fn read(&mut self, input: &DeriveInput) -> Result<()> {
        named(&input.attrs, "machine").try_for_each(|attr| {
            attr.parse_nested_meta(|meta| {
                if meta.path.is_ident("name") {
                    let name = value(&meta, "`name = \"order\"`")?;
                    set_once(&mut self.name, name, &meta)
                } else if meta.path.is_ident("event") {
                    let path = value(&meta, "`event = OrderEvent`")?;
                    set_once(&mut self.event, path, &meta)
                } else {
                    Err(meta.error("unknown option; `#[machine]` takes `name` and `event`"))
                }
            })
        })
    }
}

fn lines(input: &DeriveInput) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    for attr in named(&input.attrs, "transitions") {
        lines.extend(attr.parse_args_with(Punctuated::<Line, Token![,]>::parse_terminated)?);
    }
    if lines.is_empty() {
        let message =
            "this machine has no transitions; add `#[transitions(Event: Source => Target)]`";
        return Err(Error::new_spanned(&input.ident, message));
    }
    Ok(lines)
}

impl Parse for Line {
    fn parse(input: ParseStream) -> Result<Self> {
        let event = expect(input, "an event")?;
        let stored_as = match input.parse::<Option<Token![as]>>()? {
            Some(_) => Some(input.parse()?),
            None => None,
        };
        expect::<Token![:]>(input, "`:`")?;
        let sources = input.parse()?;
        expect::<Token![=>]>(input, "`=>`")?;
        Ok(Self {
            event,
            stored_as,
            sources,
            targets: alternatives(input)?,
        })
    }
}

impl Parse for Sources {
    fn parse(input: ParseStream) -> Result<Self> {
        if !input.peek(keyword::any) {
            return alternatives(input).map(Self::Listed);
        }
        let any = input.parse()?;
        let mut except = Vec::new();
        if input.parse::<Option<keyword::except>>()?.is_some() {
            if !input.peek(token::Paren) {
                return Err(input.error("expected parentheses; write `any except (A | B)`"));
            }
            let listed;
            parenthesized!(listed in input);
            except = alternatives(&listed)?;
            if !listed.is_empty() {
                return Err(listed.error("expected `|`; write `any except (A | B)`"));
            }
        }
        Ok(Self::Any { any, except })
    }
}

/// `A | B | C`
fn alternatives(input: ParseStream) -> Result<Vec<Ident>> {
    let mut states = Vec::new();
    loop {
        if input.peek(keyword::any) {
            return Err(input.error("`any` stands alone, as a source; name the states here"));
        }
        states.push(expect(input, "a state")?);
        if input.parse::<Option<Token![|]>>()?.is_none() {
            return Ok(states);
        }
    }
}

fn state(variant: &Variant) -> Result<State> {
    if !matches!(variant.fields, Fields::Unit) {
        let message = "a state carries no data; move these fields to an event or to the document";
        return Err(Error::new_spanned(&variant.fields, message));
    }
    let mut misplaced =
        named(&variant.attrs, "machine").chain(named(&variant.attrs, "transitions"));
    if let Some(attr) = misplaced.next() {
        let message = "this attribute describes the whole machine; move it to the enum";
        return Err(Error::new_spanned(attr, message));
    }

    let (mut initial, mut terminal, mut timeouts) = (None, None, Vec::new());
    for attr in named(&variant.attrs, "state") {
        attr.parse_nested_meta(|meta| {
            if meta.path.is_ident("initial") {
                set_once(&mut initial, meta.path.clone(), &meta)
            } else if meta.path.is_ident("terminal") {
                set_once(&mut terminal, (), &meta)
            } else if meta.path.is_ident("timeout") {
                Timeout::parse(&meta).map(|timeout| timeouts.push(timeout))
            } else {
                Err(meta
                    .error("unknown mark; `#[state]` takes `initial`, `terminal` and `timeout`"))
            }
        })?;
    }
    Ok(State {
        ident: variant.ident.clone(),
        initial,
        terminal: terminal.is_some(),
        timeouts,
    })
}

fn named<'a>(attrs: &'a [Attribute], name: &'a str) -> impl Iterator<Item = &'a Attribute> {
    attrs.iter().filter(move |attr| attr.path().is_ident(name))
}

/// Parses one part of a transition.
fn expect<T: Parse>(input: ParseStream, what: &str) -> Result<T> {
    let explain = |error: Error| Error::new(error.span(), format!("expected {what}; {LINE_SHAPE}"));
    input.parse().map_err(explain)
}
