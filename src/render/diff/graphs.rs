//! The differential flame graph.

use std::fmt::Write;

use anyhow::Result;
use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{FuncFrameAttrsMap, Options};
use regex_lite::Regex;

use super::{from_to, growth, measure};
use crate::analysis::diff::{Change, Diff, DiffFrame};
use crate::render::svg::{draw, legend};

/// inferno takes whole numbers, and means are not.
const FULL_WIDTH: f64 = 1e12;
/// inferno keeps colours and tooltips by name, so while it draws, each frame's ends with this and a number of its own.
/// No name holds a control character.
const MARK: char = '\u{1}';

/// As `difffolded.pl` writes: the weight before, then after.
pub fn folded(diff: &Diff) -> String {
    let frames = diff.graph.frames();
    let line = |(index, frame): (usize, &DiffFrame)| {
        let stack = stack(&frames, index, |index| frames[index].label.folded);
        format!("{stack} {} {}\n", frame.own.before.round(), frame.own.after.round())
    };
    let mut lines = Vec::from_iter(frames.iter().enumerate().filter(|(_, frame)| frame.own.larger() > 0.0).map(line));
    lines.sort_unstable();
    lines.concat()
}

/// Each stack is as wide as in the run where it was wider, so that what shrank or vanished is there to see.
pub fn svg(diff: &Diff) -> Result<String> {
    let (frames, unit) = (diff.graph.frames(), diff.view.unit());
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

    let scale = FULL_WIDTH / frames.iter().map(|frame| frame.own.larger()).sum::<f64>();
    let drawn = frames.iter().enumerate().filter(|(_, frame)| frame.own.larger() > 0.0);
    let lines = drawn.map(|(index, frame)| {
        format!("{} {}", stack(&frames, index, |index| &names[index]), (frame.own.larger() * scale).round())
    });
    let mut options = Options::default();
    options.title = format!("{}: {}", measure(diff), from_to(diff.total, unit));
    options.func_frameattrs = FuncFrameAttrsMap::from_reader(tooltips.as_bytes())?;
    options.palette_map = Some(&mut palette);

    let examples =
        [(0.0, 1.0, "new"), (3.0, 4.0, "grew"), (1.0, 1.0, "same"), (4.0, 3.0, "shrank"), (1.0, 0.0, "gone")];
    let keys = examples.map(|(before, after, name)| (Some(colour(Change { before, after })), name));
    let legend = legend(keys.into_iter().chain([(None, "width: the larger of before and after, stack by stack")]));
    let svg = draw(options, &Vec::from_iter(lines), &legend)?;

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

/// Root first.
fn stack<'a>(frames: &[DiffFrame], leaf: usize, name: impl Fn(usize) -> &'a str) -> String {
    let mut names = Vec::from_iter(std::iter::successors(Some(leaf), |&index| frames[index].parent).map(name));
    names.reverse();
    names.join(";")
}

/// From grey to red or blue, by the share of the frame that came or went. The square root makes a few percent visible.
fn colour(change: Change) -> Color {
    const SAME: [f64; 3] = [228.0; 3];
    let full = if change.growth() > 0.0 { [240.0, 70.0, 60.0] } else { [70.0, 130.0, 245.0] };
    let strength = (change.growth().abs() / change.larger().max(f64::MIN_POSITIVE)).sqrt();
    let [r, g, b] = [0, 1, 2].map(|channel| (SAME[channel] + (full[channel] - SAME[channel]) * strength).round() as u8);
    Color { r, g, b }
}
