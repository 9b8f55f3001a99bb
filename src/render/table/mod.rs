//! Turns any list of the JSON report into a table. The columns come from the schema, so they never depend on the data.

pub(crate) mod csv;
pub(crate) mod json;

use std::sync::LazyLock;

use serde_json::Value;

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../docs/report.schema.json")).expect("the schema is JSON")
});

const SCALING_ERROR: &str = "/quality/scaling/error";

#[derive(Clone)]
pub struct Table {
    /// The name is the path of keys to the list, joined with dots.
    pub name: String,
    /// This tells the user which inputs provide the table.
    pub description: &'static str,
    pub columns: Vec<Column>,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    /// The column belongs to the list that is this many levels above the table's own, or past those to the report.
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
        let found = tables.iter().find(|table| table.name == name);
        found.cloned().ok_or_else(|| format!("expected one of: {}", names.join(", ")))
    }

    /// If the run's totals were scaled, each row gets their error, since a table has no other place for it.
    pub fn with_scaling_of(&self, document: &Value) -> Self {
        let mut table = self.clone();
        if document.pointer(SCALING_ERROR).is_some() && !self.name.starts_with("host") {
            table.columns.push(Column {
                name: "run_scaling_error".into(),
                levels_up: usize::MAX,
                pointer: SCALING_ERROR.into(),
            });
        }
        table
    }

    pub fn rows<'a>(&self, document: &'a Value) -> Vec<Vec<&'a Value>> {
        // Each entry is an object, with the list items that were passed on the way to it.
        let mut places = vec![(document, Vec::new())];
        for key in self.name.split('.') {
            let inner = places.into_iter().flat_map(|(object, items)| match &object[key] {
                Value::Array(list) => list.iter().map(|item| (item, [&items[..], &[item]].concat())).collect(),
                inner => vec![(inner, items)],
            });
            places = inner.filter(|(object, _)| object.is_object()).collect();
        }
        let row = |(_, items): (_, Vec<&'a Value>)| {
            let cell = |column: &Column| {
                items.iter().nth_back(column.levels_up).copied().unwrap_or(document).pointer(&column.pointer)
            };
            self.columns.iter().map(|column| cell(column).unwrap_or(&Value::Null)).collect()
        };
        places.into_iter().map(row).collect()
    }
}

/// Collects the tables under a schema. `owners` are the columns that identify a row's item in each outer list.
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
        let qualified = |column: &Column| Column { name: format!("{key}.{}", column.name), ..column.clone() };
        let identity = own.iter().filter(names_item).map(qualified);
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

/// Returns the schema of the items, if `schema` describes a list of objects.
fn item_of(schema: &'static Value) -> Option<&'static Value> {
    with_referred(schema).find_map(|schema| schema.get("items")).filter(|item| !properties(item).is_empty())
}

fn properties(schema: &'static Value) -> Vec<(&'static str, &'static Value)> {
    let properties = with_referred(schema).filter_map(|schema| schema["properties"].as_object()).flatten();
    properties.map(|(key, schema)| (key.as_str(), schema)).collect()
}

/// Returns the schema, and every schema that it includes through `$ref` or `allOf`.
fn with_referred(schema: &'static Value) -> std::vec::IntoIter<&'static Value> {
    let referred = schema["$ref"].as_str().and_then(|to| SCHEMA.pointer(to.strip_prefix('#')?));
    let included = referred.into_iter().chain(schema["allOf"].as_array().into_iter().flatten());
    Vec::from_iter([schema].into_iter().chain(included.flat_map(with_referred))).into_iter()
}
