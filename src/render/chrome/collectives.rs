//! Describes the collective that a kernel or a range carries out.

use std::collections::BTreeMap;

use serde::Serialize;

use profile::{Collective, Interval, Timeline};

#[derive(Serialize)]
pub struct Exchange<'a> {
    #[serde(rename = "Collective name")]
    name: &'a str,
    #[serde(rename = "Process Group Name", skip_serializing_if = "Option::is_none")]
    group: Option<&'a str>,
    #[serde(rename = "In msg nelems", skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    /// The profile keeps a size and no element type, so the elements are declared as bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    dtype: Option<&'static str>,
}

pub struct Collectives<'a>(BTreeMap<Interval, &'a Collective>);

impl<'a> Collectives<'a> {
    pub fn of(timeline: &'a Timeline) -> Self {
        Self(timeline.collectives.iter().map(|collective| (collective.span, collective)).collect())
    }

    pub fn during(&self, span: Interval) -> Option<Exchange<'a>> {
        let &Collective { ref name, ref group, bytes, .. } = *self.0.get(&span)?;
        Some(Exchange { name, group: group.as_deref(), bytes, dtype: bytes.map(|_| "Byte") })
    }
}
