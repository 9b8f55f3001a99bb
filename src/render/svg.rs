//! The flame graph as an interactive SVG, drawn by inferno.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Context, Result};
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::folded;
use super::units::quantity;
use crate::analysis::flame_graph::{FlameGraph, Label, Style};
use crate::analysis::views::{Unit, View};
use crate::profile::Profile;
use crate::text::printable;

const LEGEND: [(Style, &str); 6] = [
    (Style::Python, "Python"),
    (Style::Annotation, "operator, module or range"),
    (Style::C, "C"),
    (Style::Cpp, "C++"),
    (Style::KernelSource, "kernel source"),
    (Style::Instruction, "instruction"),
];

pub fn render(profile: &Profile, view: View, graph: &FlameGraph) -> Result<String> {
    let graph = &mut graph.clone();
    graph.limit_device_detail();
    let mut palette = PaletteMap::default();
    for label in graph.labels() {
        // Neighbours of one kind differ a little, so that their edges show.
        let shade = (xxhash_rust::xxh3::xxh3_64(label.folded.as_bytes()) % 32) as u8;
        palette.insert(spell(label), colour(label.style, shade));
    }
    // The root, which inferno labels "all".
    palette.insert("", colour(Style::Neutral, 0));
    let (count_name, factor) = tooltip_unit(view, graph.total());
    let mut options = Options::default();
    options.title = title(profile, view, graph);
    options.count_name = count_name.into();
    options.factor = factor;
    options.palette_map = Some(&mut palette);

    let keys = LEGEND.into_iter().filter(|&(style, _)| graph.labels().any(|label| label.style == style));
    draw(options, &folded::lines(graph, spell), &legend(keys.map(|(style, name)| (Some(colour(style, 16)), name))))
}

/// With what all our graphs have in common.
pub(super) fn draw(mut options: Options, folded_lines: &[String], legend: &str) -> Result<String> {
    // An empty subtitle makes room for the legend.
    options.subtitle = Some(" ".into());
    options.name_type = "Frame:".into();
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 250, g: 250, b: 250 }));
    options.text_truncate_direction = TextTruncateDirection::Right;

    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, folded_lines.iter().map(String::as_str), &mut svg)?;
    let mut svg = String::from_utf8(svg)?;
    svg.insert_str(svg.rfind("</svg>").context("inferno drew no SVG")?, legend);
    Ok(svg)
}

/// inferno hides the suffixes used here. They keep its colours, which go by name, apart for each
/// style, and keep it from reading a name's trailing number as a second weight.
fn spell(label: Label) -> String {
    let suffix = match label.style {
        Style::KernelSource => "_[j]",
        Style::Instruction | Style::Offset => "_[i]",
        _ if label.folded == "-" => "",
        _ => "_[w]",
    };
    // It would take a line that starts with "# " for a comment.
    let name = label.name().trim_start();
    name.strip_prefix("# ").map_or_else(|| format!("{name}{suffix}"), |rest| format!("#\u{a0}{rest}{suffix}"))
}

fn colour(style: Style, shade: u8) -> Color {
    let (r, g, b) = match style {
        Style::Python => (255, 160 + shade, 200 + shade / 2),
        Style::Annotation => (180 + shade / 2, 135 + shade, 245),
        Style::C => (240, 90 + shade, 85 + shade),
        Style::Cpp => (225 + shade / 2, 205 + shade, 65),
        Style::Neutral => (190, 190, 190),
        Style::KernelSource => (80 + shade, 200 + shade, 210 + shade),
        Style::Instruction | Style::Offset => (90 + shade, 200 + shade, 90 + shade),
    };
    Color { r, g, b }
}

fn title(profile: &Profile, view: View, graph: &FlameGraph) -> String {
    let programs: BTreeSet<_> = profile.processes.iter().map(|process| printable(&process.program)).collect();
    let subject = match programs.first() {
        Some(program) if programs.len() == 1 => program.clone(),
        _ => format!("{} programs", programs.len()),
    };
    format!("{subject}: {}, {}", view.measure(), quantity(graph.total(), view.unit()))
}

/// inferno shows whole numbers, so this is the coarsest unit in which the thinnest frame is one.
fn tooltip_unit(view: View, total: u64) -> (&'static str, f64) {
    match (view.unit(), total) {
        (Unit::Ns, 100_000_000_000..) => ("ms", 1e-6),
        (Unit::Ns, 100_000_000..) => ("µs", 1e-3),
        (Unit::Ns, _) => ("ns", 1.0),
        (Unit::Samples, _) => ("samples", 1.0),
        (Unit::Count, _) => ("launches", 1.0),
        (Unit::Bytes, _) => ("bytes", 1.0),
    }
}

pub(super) fn legend(keys: impl Iterator<Item = (Option<Color>, &'static str)>) -> String {
    const CHARACTER_PX: usize = 8;
    // inferno draws its search button too faint to be found.
    let mut legend = String::from(r#"<style>#search { opacity: 0.7 }</style><g id="legend">"#);
    let mut x = 10;
    for (colour, name) in keys {
        if let Some(Color { r, g, b }) = colour {
            let _ = write!(legend, r#"<rect x="{x}" y="38" width="12" height="12" fill="rgb({r},{g},{b})"/>"#);
        }
        let _ = write!(legend, r#"<text x="{}" y="48">{name}</text>"#, x + 17);
        x += 34 + name.len() * CHARACTER_PX;
    }
    legend + "</g>"
}
