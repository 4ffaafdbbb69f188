//! Writes the impl: tables and three matches. The verdicts are worked out in `onceflow::machine`.

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{DeriveInput, Path};

use crate::model::{Machine, snake_case};
use crate::parse::State;
use crate::timeout::Timing;

pub fn machine(machine: &Machine) -> TokenStream {
    let module = module();
    let (ident, event_path) = (&machine.ident, &machine.event_path);
    let states: Vec<_> = machine.states.iter().map(|state| &state.ident).collect();
    let initial = states[machine.initial];
    let indexes = 0..states.len();
    let declaration = declaration(machine, &module);
    let timeout_event = timeout_event(machine, &module);
    let event_index = event_index(machine, &module);
    quote! {
        #[allow(deprecated)]
        const _: () = {
            // Named once, so a wrong path is one error. `Self::Event` would clash with a state `Event`.
            type __Event = #event_path;

            #[automatically_derived]
            impl #module::StateMachine for #ident {
                type Event = __Event;
                const STATES: &'static [Self] = &[#(Self::#states),*];
                const INITIAL: Self = Self::#initial;

                fn graph() -> &'static #module::Graph {
                    static GRAPH: ::std::sync::LazyLock<#module::Graph> =
                        ::std::sync::LazyLock::new(|| #declaration.build());
                    &GRAPH
                }

                fn timeout_event(__event: ::core::primitive::usize) -> __Event {
                    #timeout_event
                }

                fn state_index(self) -> ::core::primitive::usize {
                    match self { #(Self::#states => #indexes,)* }
                }

                #event_index
            }
        };
    }
}

/// The error, and an impl that keeps every use of the machine from being another error.
pub fn stub(input: &DeriveInput, event_path: Option<Path>, error: &syn::Error) -> TokenStream {
    let module = module();
    let error = error.to_compile_error();
    let ident = &input.ident;
    let event = event_path.map_or(quote!(()), Path::into_token_stream);
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    let bounds = bounds.map(|clause| &clause.predicates);
    quote! {
        #error

        // `for<'__>` defers the bound, so a type that lacks these traits is not a second error.
        #[automatically_derived]
        impl #parameters #module::StateMachine for #ident #arguments
        where
            for<'__> Self: ::core::marker::Copy + ::core::cmp::Eq + ::core::fmt::Debug
                + ::core::marker::Send + ::core::marker::Sync + 'static,
            #bounds
        {
            type Event = #event;
            const STATES: &'static [Self] = &[];
            const INITIAL: Self = <Self as #module::StateMachine>::STATES[0];
            fn graph() -> &'static #module::Graph { ::core::unreachable!() }
            fn timeout_event(_: ::core::primitive::usize) -> #event { ::core::unreachable!() }
            fn state_index(self) -> ::core::primitive::usize { 0 }
            fn event_index(_: &#event) -> ::core::primitive::usize { 0 }
        }
    }
}

/// `onceflow::machine`, under whatever name the user's manifest gives the crate.
fn module() -> TokenStream {
    let name = match crate_name("onceflow") {
        Ok(FoundCrate::Name(name)) => name,
        // onceflow's own tests and examples also get `Itself`, and there `crate` would name the
        // wrong crate.
        Ok(FoundCrate::Itself) | Err(_) => "onceflow".to_owned(),
    };
    let name = format_ident!("{name}");
    quote!(::#name::machine)
}

fn declaration(machine: &Machine, module: &TokenStream) -> TokenStream {
    let (name, initial) = (machine.name.value(), machine.initial);
    let states = machine.states.iter().map(|state| snake_case(&state.ident));
    let numbered = || machine.states.iter().enumerate();
    let terminal = numbered().filter_map(|(index, state)| state.terminal.then_some(index));
    let timeouts = machine
        .states
        .iter()
        .map(|state| timeouts(machine, state, module));
    let events = machine.events.iter().map(|event| {
        let (name, variant) = (event.name().value(), event.ident.unraw().to_string());
        quote!((#name, #variant))
    });
    let lines = machine.lines.iter().map(|line| {
        let event = line.event;
        let sources = line.sources.iter().map(|source| source.state);
        let targets = line.targets.iter().map(|target| target.state);
        quote!((#event, &[#(#sources),*], &[#(#targets),*]))
    });
    quote! {
        #module::__private::Declaration {
            name: #name,
            states: &[#(#states),*],
            initial: #initial,
            terminal: &[#(#terminal),*],
            events: &[#(#events),*],
            lines: &[#(#lines),*],
            timeouts: const { &[#(#timeouts),*] },
        }
    }
}

/// One state's timeouts.
fn timeouts(machine: &Machine, state: &State, module: &TokenStream) -> TokenStream {
    let timeouts = state
        .timeouts
        .iter()
        .enumerate()
        .filter_map(|(position, timeout)| {
            let (event, label) = (machine.event_index(&timeout.event)?, &timeout.label);
            let earlier = state.timeouts[..position].iter();
            let name = machine.events[event].name().value();
            let name = match earlier.filter(|other| other.event == timeout.event).count() {
                0 => name,
                count => format!("{name}#{}", count + 1),
            };
            let repeats = match timeout.timing {
                Timing::After(_) => state.timeouts.len() == 1,
                Timing::Every(_) => true,
                Timing::At { .. } => false,
            };
            let timing = match &timeout.timing {
                Timing::After(span) | Timing::Every(span) => {
                    let (seconds, nanos) = (span.as_secs(), span.subsec_nanos());
                    quote!(After(::core::time::Duration::new(#seconds, #nanos)))
                }
                Timing::At {
                    column,
                    offset_micros,
                } => {
                    quote!(At { column: #column, offset_micros: #offset_micros })
                }
            };
            Some(quote! {
                #module::__private::DeclaredTimeout {
                    name: #name,
                    event: #event,
                    timing: #module::Timing::#timing,
                    repeats: #repeats,
                    label: #label,
                }
            })
        });
    quote!(&[#(#timeouts),*])
}

/// Makes the event with a given index, for the events that timeouts name.
fn timeout_event(machine: &Machine, module: &TokenStream) -> TokenStream {
    let mut variants = std::collections::BTreeMap::new();
    for timeout in machine.states.iter().flat_map(|state| &state.timeouts) {
        if let Some(index) = machine.event_index(&timeout.event) {
            variants.entry(index).or_insert(&timeout.event);
        }
    }
    if variants.is_empty() {
        return quote!(::core::unreachable!());
    }
    let arms = variants.into_iter().map(|(index, variant)| {
        // The compiler quotes this path when it refuses a struct variant, so it names the remedy.
        let event = quote_spanned!(located_at(variant)=> MustBeUnitVariant::#variant);
        quote!(#index => #module::__private::unit_variant::<__Event>(#event))
    });
    quote! {
        type MustBeUnitVariant = __Event;
        match __event { #(#arms,)* _ => ::core::unreachable!() }
    }
}

/// A derive cannot see the event enum, so this match has the compiler compare it with the lines.
fn event_index(machine: &Machine, module: &TokenStream) -> TokenStream {
    let arms = machine.events.iter().enumerate().map(|(index, event)| {
        let variant = &event.ident;
        let pattern = quote_spanned!(located_at(variant)=> __Event::#variant { .. });
        quote!(AddTransitionFor(#pattern) => #index)
    });
    let event = quote_spanned!(located_at(&machine.event_path)=> AddTransitionFor(__event));
    quote! {
        fn event_index(__event: &__Event) -> ::core::primitive::usize {
            use #module::__private::AddTransitionFor;
            match #event { #(#arms,)* }
        }
    }
}

/// A span that points at the user's token, but that lints still treat as generated code.
fn located_at(token: &impl Spanned) -> Span {
    Span::call_site().located_at(token.span())
}
