//! Draws the flame graph as an interactive SVG, with inferno.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Context, Result};
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use rustc_hash::FxHashMap;

use super::{folded, top_kernels};
use crate::common::units::quantity;
use analysis::common::shorter_forms;
use analysis::flame_graph::limits::GraphLimits;
use analysis::flame_graph::{Children, FlameGraph, Label, Style};
use analysis::views::{Unit, View};
use profile::{Kernel, Scaling};
use text::printable;

pub(crate) const LEGEND: [(Style, &str); 9] = [
    (Style::Python, "Python"),
    (Style::Annotation, "operator, module or range"),
    (Style::C, "C"),
    (Style::Cpp, "C++"),
    (Style::Linux, "Linux"),
    (Style::Wait, "wait"),
    (Style::GarbageCollection, "garbage collection"),
    (Style::KernelSource, "kernel source"),
    (Style::Instruction, "instruction"),
];

/// `programs` has the program name of each process, for the title.
pub fn render<'a>(
    programs: impl Iterator<Item = &'a str>,
    view: View,
    scaling: Option<Scaling>,
    graph: &FlameGraph,
) -> Result<String> {
    let (whole, graph) = (graph, &*graph.within(GraphLimits::SVG));
    let short_names = ShortNames::of(graph);
    let spell = |label| spell(label, &short_names);
    let mut palette = PaletteMap::default();
    for label in graph.labels() {
        // Frames of one kind differ slightly in shade, so that the edges between them show.
        let shade = (xxhash_rust::xxh3::xxh3_64(label.folded.as_bytes()) % 32) as u8;
        palette.insert(spell(label), colour(label.style, shade));
    }
    // The empty name is the root, which inferno labels "all".
    palette.insert("", colour(Style::Neutral, 0));
    let (count_name, factor) = tooltip_unit(view, graph.total());
    let mut options = Options::default();
    options.title = title(programs, view, graph) + &scaling.map_or(String::new(), |it| format!(" ({})", it.label()));
    options.count_name = count_name.into();
    options.factor = factor;
    options.palette_map = Some(&mut palette);

    let keys = LEGEND.into_iter().filter(|&(style, _)| graph.labels().any(|label| label.style == style));
    let legend = legend(keys.map(|(style, name)| (Some(colour(style, 16)), name)));
    let names = Vec::from_iter(graph.labels().map(spell));
    let name_of = |frame| &*names[graph.label_and_weight(frame).0];
    let mut svg = draw(options, &graph.children(), name_of, |frame| graph.label_and_weight(frame).1, &legend)?;
    top_kernels::add_to_svg(&mut svg, whole, view.unit(), |name| short_names.get(name).into())?;
    Ok(svg)
}

/// A frame has room for only the start of its name, where a C++ kernel has its return type and namespaces.
struct ShortNames<'a>(FxHashMap<&'a str, String>);

impl<'a> ShortNames<'a> {
    /// Kernels whose short names would be equal keep their whole ones, or their frames would merge.
    fn of(graph: &'a FlameGraph) -> Self {
        let mut owners = FxHashMap::default();
        for name in graph.labels().filter(|label| label.style == Style::KernelSource).map(Label::name) {
            let short = shorter_forms(name).pop().filter(|short| !short.trim().is_empty()).unwrap_or(name.into());
            owners.entry(short).and_modify(|owner| *owner = None).or_insert(Some(name));
        }
        Self(owners.into_iter().filter_map(|(short, name)| Some((name?, short))).collect())
    }

    fn get<'n>(&'n self, name: &'n str) -> &'n str {
        self.0.get(name).map_or(name, String::as_str)
    }
}

/// Draws a tree with the options that plain and differential graphs share.
pub(crate) fn draw<'a>(
    mut options: Options,
    children: &Children,
    name_of: impl Fn(usize) -> &'a str,
    weight_of: impl Fn(usize) -> u64,
    legend: &str,
) -> Result<String> {
    // An empty subtitle makes room for the legend.
    options.subtitle = Some(" ".into());
    options.name_type = "Frame:".into();
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 250, g: 250, b: 250 }));
    options.text_truncate_direction = TextTruncateDirection::Right;

    let (mut lines, mut svg) = (Vec::new(), Vec::new());
    let weights_of = |frame| Some(weight_of(frame)).filter(|&weight| weight > 0).map(|weight| weight.to_string());
    folded::write_tree(children, name_of, weights_of, &mut lines)?;
    flamegraph::from_lines(&mut options, String::from_utf8(lines)?.lines(), &mut svg)?;
    let mut svg = String::from_utf8(svg)?;
    svg.insert_str(svg.rfind("</svg>").context("inferno drew no SVG")?, legend);
    Ok(svg)
}

/// Adds a suffix that inferno hides. inferno picks colours by name, so the suffix keeps the styles apart. It also stops
/// inferno from reading a number at the end of a name as a second weight.
fn spell(label: Label, short_names: &ShortNames) -> String {
    let suffix = match label.style {
        Style::KernelSource => "_[j]",
        Style::Instruction | Style::Offset => "_[i]",
        _ if label.folded == "-" => "",
        _ => "_[w]",
    };
    let name = if label.style == Style::KernelSource { short_names.get(label.name()) } else { label.name() };
    format!("{}{suffix}", escape_comment(name.trim_start()))
}

/// Stops inferno from taking a line that starts with "# " for a comment.
pub(crate) fn escape_comment(name: &str) -> String {
    name.strip_prefix("# ").map_or(name.into(), |rest| format!("#\u{a0}{rest}"))
}

pub(crate) fn colour(style: Style, shade: u8) -> Color {
    let (r, g, b) = match style {
        Style::Python => (255, 160 + shade, 200 + shade / 2),
        Style::Annotation => (180 + shade / 2, 135 + shade, 245),
        Style::C => (240, 90 + shade, 85 + shade),
        Style::Cpp => (225 + shade / 2, 205 + shade, 65),
        Style::Neutral => (190, 190, 190),
        Style::Linux => (250, 145 + shade, 20 + shade),
        Style::Wait => (130 + shade, 165 + shade, 240),
        Style::GarbageCollection => (165, 205, 125),
        Style::KernelSource => (80 + shade, 200 + shade, 210 + shade),
        Style::Instruction | Style::Offset => (90 + shade, 200 + shade, 90 + shade),
    };
    Color { r, g, b }
}

fn title<'a>(programs: impl Iterator<Item = &'a str>, view: View, graph: &FlameGraph) -> String {
    let programs: BTreeSet<_> = programs.map(printable).collect();
    let subject = match programs.first() {
        Some(program) if programs.len() == 1 => program.clone(),
        _ => format!("{} programs", programs.len()),
    };
    let frames = Vec::from_iter(graph.frames());
    let mut files =
        frames.iter().filter(|frame| frame.parent.is_some_and(|parent| frames[parent].label.name() == "-")).peekable();
    let is_on_host = files.peek().is_some() && files.all(|file| file.label.name() == Kernel::CPU_FILE);
    format!("{subject}: {}, {}", view.measure(is_on_host), quantity(graph.total(), view.unit()))
}

/// Returns the coarsest unit in which the thinnest frame is at least 1, because inferno shows whole numbers.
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

pub(crate) fn legend(keys: impl Iterator<Item = (Option<Color>, &'static str)>) -> String {
    const CHARACTER_PX: usize = 8;
    // The style darkens inferno's search button, which is otherwise too faint to find.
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
