//! The manual, with a module for each page.
//!
//! Begin with the [`tutorial`]. The [front page](crate#manual) lists the pages in reading order, with
//! what each covers.

/// Rustdoc gets each page with its links rewritten. Doctests get the file itself, so that a failure
/// names its line.
macro_rules! pages {
    ($($module:ident: $path:literal $(, tested $(with $feature:literal)?)?;)*) => {$(
        #[cfg_attr(not(doctest), doc = onceflow_derive::manual_page!($path))]
        $(#[cfg_attr(all(doctest $(, feature = $feature)?), doc = include_str!(concat!("../", $path)))])?
        pub mod $module {}
    )*};
}

// The blocks of the tutorial, and those of the sagas page, are one program, which docs/my_app tests.
// The console's crate tests its page.
pages! {
    tutorial: "docs/tutorial.md";
    comparison: "docs/comparison.md";
    getting_started: "docs/getting-started.md", tested;
    machines: "docs/machines.md", tested;
    workflows: "docs/workflows.md", tested;
    facts: "docs/facts.md", tested;
    effects: "docs/effects.md", tested;
    timers: "docs/timers.md", tested;
    links: "docs/links.md", tested;
    transactions: "docs/transactions.md", tested;
    sagas: "docs/sagas.md";
    http: "docs/http.md", tested with "http";
    techniques: "docs/techniques.md", tested;
    testing: "docs/testing.md", tested with "testing";
    installing: "docs/installing.md", tested;
    production: "docs/production.md", tested;
    console: "docs/console.md";
    tenants: "docs/tenants.md", tested;
    clusters: "docs/clusters.md";
    performance: "docs/performance.md";
    stored_format: "docs/stored-format.md";
    code_map: "docs/code-map.md";
}
