//! What serde's data model leaves out: that a string is a decimal, or a sequence a hash set.
//!
//! In doubt the answer is no. Two equal requests then differ, and the second gets an error. A wrong
//! yes would replay one request for another.

/// Whether a `std::any::type_name` is `Decimal` or `BigDecimal`, or a pointer to one.
pub(super) fn is_decimal(type_name: &str) -> bool {
    matches!(outermost(type_name), "Decimal" | "BigDecimal")
}

pub(super) fn is_hash_set(type_name: &str) -> bool {
    outermost(type_name).ends_with("HashSet")
}

/// A type's own name, without its path, its parameters and the pointers around it.
fn outermost(type_name: &str) -> &str {
    type_name
        .split(['<', '>', ','])
        .filter_map(|path| path.rsplit(':').next())
        .find(|name| !matches!(*name, "Box" | "Rc" | "Arc" | "Cow" | "'_"))
        .unwrap_or_default()
}

/// Where the stack stood when one value's `serialize` was called.
///
/// `#[serde(transparent)]` and `#[serde(with = "…")]` hide a field's type, and look the same over a
/// `Decimal` as over a `String`. But text exists before it is serialized, or is formatted on the
/// heap, whereas rust_decimal writes its digits into a buffer in its own stack frame.
#[derive(Clone, Copy)]
pub(super) struct Frame(usize);

impl Frame {
    /// Runs `work` so that all of its local variables lie deeper in the stack than the `Frame`'s
    /// address, whatever the compiler inlines.
    #[inline(never)]
    pub fn around<R>(work: impl FnOnce(Self) -> R) -> R {
        #[inline(never)]
        fn beyond<R>(frame: Frame, work: impl FnOnce(Frame) -> R) -> R {
            work(frame)
        }
        let anchor = 0_u8;
        let result = beyond(Self(address(&anchor)), work);
        std::hint::black_box(&anchor);
        result
    }

    /// Whether `text` is in a local variable of the work that is running.
    #[inline(never)]
    pub fn holds(self, text: &str) -> bool {
        let anchor = 0_u8;
        let here = address(&anchor);
        (here.min(self.0)..here.max(self.0)).contains(&text.as_ptr().addr())
    }
}

fn address(anchor: &u8) -> usize {
    std::ptr::from_ref(std::hint::black_box(anchor)).addr()
}
