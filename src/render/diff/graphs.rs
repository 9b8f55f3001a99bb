//! The differential flame graph.

use std::fmt::Write;
use std::io;

use anyhow::Result;
use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{FuncFrameAttrsMap, Options};
use regex_lite::Regex;

use super::{from_to, growth, measure};
use crate::graph::folded::write_tree;
use crate::graph::svg::{draw, legend};
use analysis::diff::{Change, Diff};
use analysis::flame_graph::limits::GraphLimits;

/// inferno keeps colours and tooltips by name, so while it draws, each frame's ends with this and a number of its own.
/// No name holds a control character.
const MARK: char = '\u{1}';

/// As `difffolded.pl` writes: the weight before, then after.
pub fn folded(diff: &Diff, output: &mut dyn io::Write) -> io::Result<()> {
    let frames = diff.graph.frames();
    let weights_of = |index: usize| {
        let own = Some(frames[index].own).filter(|own| own.larger() > 0.0)?;
        Some(format!("{} {}", own.before.round(), own.after.round()))
    };
    write_tree(&diff.graph.widths().children(), |index| frames[index].label.folded, weights_of, output)
}

/// Each stack is as wide as in the run where it was wider, so that what shrank or vanished is there to see.
pub fn svg(diff: &Diff) -> Result<String> {
    let merged = diff.graph.merge_narrow_frames(GraphLimits::SVG);
    let graph = merged.as_ref().unwrap_or(&diff.graph);
    let (frames, widths, unit) = (graph.frames(), graph.widths(), diff.view.unit());
    let (mut palette, mut tooltips, mut names) = (PaletteMap::default(), String::new(), Vec::new());
    for (index, frame) in frames.iter().enumerate() {
        let name = frame.label.name().trim();
        // inferno would take a line that starts with "# " for a comment.
        names.push(format!(
            "{}{MARK}{index}",
            name.strip_prefix("# ").map_or(name.into(), |rest| format!("#\u{a0}{rest}"))
        ));
        palette.insert(&names[index], colour(frame.total));
        writeln!(
            tooltips,
            "{}\ttitle={name} ({}; {})",
            names[index],
            from_to(frame.total, unit),
            growth(frame.total, unit)
        )?;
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
    Ok(parts
        .next()
        .into_iter()
        .chain(parts.map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit())))
        .collect())
}

/// From grey to red or blue, by the share of the frame that came or went. The square root makes a few percent visible.
fn colour(change: Change) -> Color {
    const SAME: [f64; 3] = [228.0; 3];
    let full = if change.growth() > 0.0 { [240.0, 70.0, 60.0] } else { [70.0, 130.0, 245.0] };
    let strength = (change.growth().abs() / change.larger().max(f64::MIN_POSITIVE)).sqrt();
    let [r, g, b] = [0, 1, 2].map(|channel| (SAME[channel] + (full[channel] - SAME[channel]) * strength).round() as u8);
    Color { r, g, b }
}
