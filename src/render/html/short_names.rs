//! Computes short forms of the long C++ names in the page's data.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use analysis::common::shortened;

const MAX_CHARACTERS: usize = 80;

/// Pairs each name with its short form. A name that would only lose its end is left out, as the page cuts it to fit.
pub fn short_names(data: &Value) -> Value {
    let (mut names, mut pending) = (BTreeSet::new(), vec![data]);
    while let Some(value) = pending.pop() {
        names.extend(value["name"].as_str().filter(|name| name.len() > MAX_CHARACTERS));
        pending.extend(value.as_array().into_iter().flatten());
        pending.extend(value.as_object().into_iter().flat_map(|object| object.values()));
    }
    let pairs = names.into_iter().map(|name| (name, shortened(name, MAX_CHARACTERS)));
    let pairs = pairs.filter(|(name, short)| !short.ends_with('…') || !name.starts_with(short.trim_end_matches('…')));
    pairs.filter(|(name, short)| name != short).map(|pair| json!(pair)).collect()
}
