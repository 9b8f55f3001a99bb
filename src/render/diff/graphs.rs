//! Draws the differential flame graph.

use std::fmt::Write;
use std::io;

use anyhow::Result;
use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{FuncFrameAttrsMap, Options};
use regex_lite::Regex;

use super::words::{from_to, growth, measure};
use crate::graph::folded::write_tree;
use crate::graph::svg::{draw, escape_comment, legend};
use analysis::diff::{Change, Diff};
use analysis::flame_graph::limits::GraphLimits;

/// inferno looks up colours and tooltips by name, so each frame's name gets this mark and a unique number while it is
/// drawn. No real name contains a control character.
const MARK: char = '\u{1}';

/// Writes the format of `difffolded.pl`: each stack with its weight before, and then its weight after.
pub fn folded(diff: &Diff, output: &mut dyn io::Write) -> io::Result<()> {
    let frames = diff.graph.frames();
    let weights_of = |index: usize| {
        let own = Some(frames[index].own).filter(|own| own.larger() > 0.0)?;
        Some(format!("{} {}", own.before.round(), own.after.round()))
    };
    write_tree(&diff.graph.tree.children(), |index| frames[index].label.folded, weights_of, output)
}

/// Draws each stack as wide as in the run where it was wider, so that what shrank or vanished stays visible.
pub fn svg(diff: &Diff) -> Result<String> {
    let merged = diff.graph.merge_narrow_frames(GraphLimits::SVG);
    let graph = merged.as_ref().unwrap_or(&diff.graph);
    let (frames, widths, unit) = (graph.frames(), &graph.tree, diff.view.unit());
    let (mut palette, mut tooltips, mut names) = (PaletteMap::default(), String::new(), Vec::new());
    for (index, frame) in frames.iter().enumerate() {
        let name = frame.label.name().trim();
        names.push(format!("{}{MARK}{index}", escape_comment(name)));
        palette.insert(&names[index], colour(frame.total));
        let (figures, growth) = (from_to(frame.total, unit), growth(frame.total, unit));
        writeln!(tooltips, "{}\ttitle={name} ({figures}; {growth})", names[index])?;
    }
    palette.insert("", colour(diff.total));

    let mut options = Options::default();
    options.title = format!("{}: {}", measure(diff), from_to(diff.total, unit));
    options.func_frameattrs = FuncFrameAttrsMap::from_reader(tooltips.as_bytes())?;
    options.palette_map = Some(&mut palette);

    let examples =
        [(0.0, 1.0, "new"), (3.0, 4.0, "grew"), (1.0, 1.0, "same"), (4.0, 3.0, "shrank"), (1.0, 0.0, "gone")];
    let keys = examples.map(|(before, after, name)| (Some(colour(Change { before, after })), name));
    let legend = legend(keys.into_iter().chain([(None, "width: the larger of before and after, stack by stack")]));
    let svg =
        draw(options, &widths.children(), |index| &names[index], |index| widths.label_and_weight(index).1, &legend)?;

    // The root is the one frame that takes no tooltip from the map.
    let root_tooltip = format!("<title>all ({}; {})</title>", from_to(diff.total, unit), growth(diff.total, unit));
    let svg = Regex::new(r"<title>all \([\d,]+ samples, 100%\)</title>")?.replace(&svg, root_tooltip);
    let mut parts = svg.split(MARK);
    let first = parts.next().into_iter();
    Ok(first.chain(parts.map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit()))).collect())
}

/// Blends from grey to red or blue by the relative change. The square root makes a few percent visible.
fn colour(change: Change) -> Color {
    const SAME: [f64; 3] = [228.0; 3];
    let full = if change.growth() > 0.0 { [240.0, 70.0, 60.0] } else { [70.0, 130.0, 245.0] };
    let strength = (change.growth().abs() / change.larger().max(f64::MIN_POSITIVE)).sqrt();
    let [r, g, b] = [0, 1, 2].map(|channel| (SAME[channel] + (full[channel] - SAME[channel]) * strength).round() as u8);
    Color { r, g, b }
}
