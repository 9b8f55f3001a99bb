//! Reads lines and inlined functions from DWARF.

use std::rc::Rc;

use addr2line::{Context, FrameIter};
use gimli::{EndianRcSlice, LittleEndian};
use object::{Object, ObjectSection, RelocationKind, RelocationTarget};

use super::symbol_svma;
use format::symbols::Scope;

/// DWARF entries may nest this deep. An image that nests deeper gets no lines.
const MAX_DEPTH: isize = 512;

pub type ImageDwarf = Context<EndianRcSlice<LittleEndian>>;

/// Returns the scopes, outermost first. The outermost takes the name `symbol`, if there is one, so that it reads the
/// same with and without debug information.
pub fn scopes<R: gimli::Reader>(frames: Option<FrameIter<R>>, symbol: Option<&str>) -> Vec<Scope> {
    let mut scopes = Vec::new();
    if let Some(mut frames) = frames {
        while let Ok(Some(frame)) = frames.next() {
            let symbol = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let line = frame
                .location
                .and_then(|location| Some((location.file?.to_owned(), location.line.filter(|&line| line > 0)?)));
            scopes.push(Scope { symbol: symbol.unwrap_or_default().into_owned(), line });
        }
    }
    scopes.reverse();
    match (scopes.first_mut(), symbol) {
        (Some(outermost), Some(symbol)) => outermost.symbol = symbol.into(),
        (None, Some(symbol)) => scopes.push(Scope { symbol: symbol.into(), line: None }),
        (_, None) => {}
    }
    scopes
}

/// Returns the last address up to `svma` that has a line, and whether it is before `svma`. Compilers give line 0 to
/// code that they merged from several lines, which is common in hot loops.
pub fn nearest_line(dwarf: &ImageDwarf, start_svma: u64, svma: u64) -> Option<(u64, bool)> {
    if dwarf.find_location(svma).ok()?.as_ref().is_some_and(has_line) {
        return Some((svma, false));
    }
    let rows = dwarf.find_location_range(start_svma, svma).ok()?;
    Some((rows.filter(|(_, _, location)| has_line(location)).map(|(row_svma, _, _)| row_svma).max()?, true))
}

pub fn has_line(location: &addr2line::Location) -> bool {
    location.line.is_some_and(|line| line > 0)
}

/// Returns `None` if the image has no line table.
pub fn of_image(elf: &object::File) -> Option<ImageDwarf> {
    elf.section_by_name(".debug_line")?;
    of_sections(|name| elf.section_by_name(name).and_then(|section| relocated(elf, &section)).unwrap_or_default())
}

/// Loads DWARF through `section`, which returns a section's relocated bytes, or no bytes if it is absent.
pub fn of_sections(section: impl Fn(&str) -> Vec<u8>) -> Option<ImageDwarf> {
    let dwarf =
        gimli::Dwarf::load(|id| Ok::<_, gimli::Error>(EndianRcSlice::new(Rc::from(section(id.name())), LittleEndian)));
    Context::from_dwarf(dwarf.ok().filter(|dwarf| nests_too_deep(dwarf) != Ok(true))?).ok()
}

/// Guards against a stack overflow: addr2line recurses into inlined calls, and a level takes only one byte of input.
fn nests_too_deep(dwarf: &gimli::Dwarf<impl gimli::Reader>) -> gimli::Result<bool> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let is_too_deep = || -> gimli::Result<bool> {
            let abbreviations = dwarf.abbreviations(&header)?;
            let mut entries = header.entries_raw(&abbreviations, None)?;
            // Extra list terminators take the depth below 0, so it is measured from its lowest value.
            let mut least_depth = 0;
            while !entries.is_empty() && entries.next_depth() - least_depth <= MAX_DEPTH {
                if let Some(abbreviation) = entries.read_abbreviation()? {
                    entries.skip_attributes(abbreviation.attributes())?;
                }
                least_depth = entries.next_depth().min(least_depth);
            }
            Ok(entries.next_depth() - least_depth > MAX_DEPTH)
        };
        // A damaged unit is accepted, because addr2line stops at the damage too.
        if is_too_deep() == Ok(true) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Relocates a section. `object`'s own relocation map would ignore the addresses that a JIT gave the sections.
fn relocated(elf: &object::File, section: &object::Section) -> Option<Vec<u8>> {
    let mut bytes = section.data().ok()?.to_vec();
    for (offset, relocation) in section.relocations().filter(|(_, it)| it.kind() == RelocationKind::Absolute) {
        let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
        let value = symbol_svma(elf, &elf.symbol_by_index(symbol).ok()?).wrapping_add_signed(relocation.addend());
        let width = usize::from(relocation.size() / 8);
        let field = bytes.get_mut(usize::try_from(offset).ok()?..)?.get_mut(..width)?;
        field.copy_from_slice(value.to_le_bytes().get(..width)?);
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a unit with one function at addresses 0 to 9, in which `calls` calls are inlined into each other.
    fn nested(calls: usize, surplus_ends: usize) -> Option<ImageDwarf> {
        let abbreviations = b"\x01\x11\x01\x11\x01\x12\x0b\0\0\x02\x2e\x01\x11\x01\x12\x0b\0\0\x03\x1d\x01\0\0\0";
        let entry = |code| [&[code][..], &[0; 8], &[10]].concat();
        let unit = [
            b"\x04\0\0\0\0\0\x08".to_vec(),
            entry(1),
            vec![0; surplus_ends],
            entry(2),
            vec![3; calls],
            vec![0; calls + 2],
        ];
        let info = [&(unit.concat().len() as u32).to_le_bytes()[..], &unit.concat()].concat();
        of_sections(|name| match name {
            ".debug_abbrev" => abbreviations.to_vec(),
            ".debug_info" => info.clone(),
            _ => Vec::new(),
        })
    }

    #[test]
    fn calls_that_nest_deep_enough_to_overflow_the_stack_are_refused() {
        let frames = |dwarf: ImageDwarf| scopes(dwarf.find_frames(1).skip_all_loads().ok(), None).len();
        assert_eq!(nested(500, 0).map(frames), Some(1));
        assert_eq!([nested(100_000, 0).map(frames), nested(100_000, 100_000).map(frames)], [None; 2]);
    }
}
