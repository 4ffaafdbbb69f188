//! Reads the `name = value` options of an attribute.

use syn::meta::ParseNestedMeta;
use syn::parse::Parse;
use syn::{Error, Result};

/// Parses the `= value` of an option.
pub fn value<T: Parse>(meta: &ParseNestedMeta, example: &str) -> Result<T> {
    let explain = |error: Error| Error::new(error.span(), format!("write this as {example}"));
    meta.value()
        .and_then(|input| input.parse())
        .map_err(explain)
}

pub fn set_once<T>(slot: &mut Option<T>, value: T, meta: &ParseNestedMeta) -> Result<()> {
    if slot.is_some() {
        return Err(Error::new_spanned(
            &meta.path,
            "this is given twice; keep one",
        ));
    }
    *slot = Some(value);
    Ok(())
}
