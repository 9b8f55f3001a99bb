//! Any list of the JSON report as a table. The schema gives the columns, so they are the same whatever was measured.

pub(crate) mod csv;

use std::sync::LazyLock;

use serde_json::Value;

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../docs/report.schema.json")).expect("the schema is JSON")
});

#[derive(Clone)]
pub struct Table {
    /// The keys that lead to the list, with dots between.
    pub name: String,
    /// Says what provides it.
    pub description: &'static str,
    pub columns: Vec<Column>,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    /// How many lists lie between the one that has this column and the table's own.
    levels_up: usize,
    pointer: String,
}

impl Table {
    pub fn all() -> Vec<Self> {
        let mut tables = Vec::new();
        find_tables(&SCHEMA, &[], &[], &mut tables);
        tables
    }

    pub fn named(name: &str) -> Result<Self, String> {
        let tables = Self::all();
        let names: Vec<_> = tables.iter().map(|table| &*table.name).collect();
        tables
            .iter()
            .find(|table| table.name == name)
            .cloned()
            .ok_or_else(|| format!("expected one of: {}", names.join(", ")))
    }

    pub fn rows<'a>(&self, document: &'a Value) -> Vec<Vec<&'a Value>> {
        // Each is an object, with the items of the lists that led to it.
        let mut places = vec![(document, Vec::new())];
        for key in self.name.split('.') {
            let inner = places.into_iter().flat_map(|(object, items)| match &object[key] {
                Value::Array(list) => list.iter().map(|item| (item, [&items[..], &[item]].concat())).collect(),
                inner => vec![(inner, items)],
            });
            places = inner.filter(|(object, _)| object.is_object()).collect();
        }
        let row = |(_, items): (_, Vec<&'a Value>)| {
            let cell = |column: &Column| items[items.len() - 1 - column.levels_up].pointer(&column.pointer);
            self.columns.iter().map(|column| cell(column).unwrap_or(&Value::Null)).collect()
        };
        places.into_iter().map(row).collect()
    }
}

/// `owners` are the columns that say to which item of an outer list a row belongs.
fn find_tables(object: &'static Value, path: &[&str], owners: &[Column], tables: &mut Vec<Table>) {
    for (key, schema) in properties(object) {
        let path = [path, &[key]].concat();
        let Some(item) = item_of(schema) else {
            find_tables(schema, &path, owners, tables);
            continue;
        };
        let owners: Vec<_> =
            owners.iter().map(|owner| Column { levels_up: owner.levels_up + 1, ..owner.clone() }).collect();
        let own = columns(item, &[]);
        let names_item = |column: &&Column| ["name", "rule", "rank", "process", "device"].contains(&&*column.name);
        let identity = own
            .iter()
            .filter(names_item)
            .map(|column| Column { name: format!("{key}.{}", column.name), ..column.clone() });
        let inner_owners: Vec<_> = owners.iter().cloned().chain(identity).collect();
        tables.push(Table {
            name: path.join("."),
            description: schema["description"].as_str().unwrap_or_default(),
            columns: [owners, own].concat(),
        });
        find_tables(item, &path, &inner_owners, tables);
    }
}

fn columns(object: &'static Value, path: &[&str]) -> Vec<Column> {
    let fields = properties(object).into_iter().filter(|(_, schema)| item_of(schema).is_none());
    let columns = fields.flat_map(|(key, schema)| {
        let path = [path, &[key]].concat();
        match properties(schema)[..] {
            [] => vec![Column { name: path.join("."), levels_up: 0, pointer: format!("/{}", path.join("/")) }],
            _ => columns(schema, &path),
        }
    });
    columns.collect()
}

/// Of a list of objects.
fn item_of(schema: &'static Value) -> Option<&'static Value> {
    with_referred(schema).find_map(|schema| schema.get("items")).filter(|item| !properties(item).is_empty())
}

fn properties(schema: &'static Value) -> Vec<(&'static str, &'static Value)> {
    let properties = with_referred(schema).filter_map(|schema| schema["properties"].as_object()).flatten();
    properties.map(|(key, schema)| (key.as_str(), schema)).collect()
}

/// The schema, and all that it includes.
fn with_referred(schema: &'static Value) -> std::vec::IntoIter<&'static Value> {
    let referred = schema["$ref"].as_str().and_then(|to| SCHEMA.pointer(to.strip_prefix('#')?));
    let included = referred.into_iter().chain(schema["allOf"].as_array().into_iter().flatten());
    Vec::from_iter([schema].into_iter().chain(included.flat_map(with_referred))).into_iter()
}
