//! Guesses from names whether something is about money.

const WORDS: [&str; 14] = [
    "amount",
    "balance",
    "cents",
    "charge",
    "credit",
    "deposit",
    "fee",
    "invoice",
    "pay",
    "price",
    "refund",
    "total",
    "transaction",
    "transfer",
];

/// Whether the name of a column, a field or an event has a word in it such as `amount` or `payment`.
pub(crate) fn is_money_name(name: &str) -> bool {
    let name = name.to_lowercase();
    WORDS.iter().any(|word| name.contains(word))
}

/// An event without data could not name an occurrence, so it never counts.
pub(crate) fn is_money_event(event: &str, data_json: &str) -> bool {
    match serde_json::from_str(data_json) {
        Ok(serde_json::Value::Object(fields)) => fields
            .keys()
            .any(|field| is_money_name(field) || is_money_name(event)),
        Ok(serde_json::Value::Null) | Err(_) => false,
        Ok(_) => is_money_name(event),
    }
}
