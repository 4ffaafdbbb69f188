//! The `StateMachine` derive. Use it through the `onceflow` crate.

mod expand;
mod manual;
mod model;
mod options;
mod parse;
mod timeout;
mod validate;

use proc_macro::TokenStream;
use syn::{DeriveInput, parse_macro_input};

/// Declares a machine on an enum of states, and checks it at compile time.
///
/// | attribute | on | holds |
/// |---|---|---|
/// | `#[machine(name = "order", event = OrderEvent)]` | the enum | the event enum, and optionally a name |
/// | `#[transitions(Pay: Created => Paid, …)]` | the enum | the legal transitions |
/// | `#[state(initial, terminal, timeout(after = "30m", event = Expire))]` | a variant | any of these marks |
///
/// The manual's page `onceflow::manual::machines` has the whole grammar, with examples.
#[proc_macro_derive(StateMachine, attributes(machine, transitions, state))]
pub fn derive_state_machine(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    derive(&input)
        .unwrap_or_else(|error| expand::stub(&input, parse::event_path(&input), &error))
        .into()
}

/// For onceflow's own documentation: a Markdown page as a string, with links that rustdoc can follow.
#[doc(hidden)]
#[proc_macro]
pub fn manual_page(input: TokenStream) -> TokenStream {
    let path = parse_macro_input!(input as syn::LitStr);
    match manual::page(&path.value()) {
        Ok(page) => quote::quote!(#page).into(),
        Err(error) => (syn::Error::new(path.span(), error).into_compile_error()).into(),
    }
}

/// A stage runs only if those before it found nothing, so a mistake has no follow-on messages.
fn derive(input: &DeriveInput) -> syn::Result<proc_macro2::TokenStream> {
    let machine = model::Machine::resolve(parse::declaration(input)?)?;
    validate::machine(&machine)?;
    Ok(expand::machine(&machine))
}

/// The mistakes that one stage has found.
#[derive(Default)]
struct Errors(Option<syn::Error>);

impl Errors {
    fn add(&mut self, at: impl quote::ToTokens, message: impl std::fmt::Display) {
        self.keep::<()>(Err(syn::Error::new_spanned(at, message)));
    }

    /// Returns the value, or keeps the error for later.
    fn keep<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result
            .map_err(|error| match &mut self.0 {
                Some(first) => first.combine(error),
                None => self.0 = Some(error),
            })
            .ok()
    }

    fn finish(self) -> syn::Result<()> {
        self.0.map_or(Ok(()), Err)
    }
}
