//! What makes two requests the same. Stored receipts depend on every byte of this.

use sha2::{Digest, Sha256};

use crate::store::receipts::Fingerprint;

/// SHA-256 over the parts, each after its length as eight big-endian bytes.
pub(crate) fn of<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Fingerprint {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.as_ref().len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}
