//! The result type of the user's closures, and of the kit's own work.

/// What the closures that you give the kit return, so that `?` works on any error.
pub type Fallible<T = ()> = Result<T, Box<dyn std::error::Error>>;
