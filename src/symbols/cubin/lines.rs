//! Reads the lines and inlined calls of a cubin's functions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimli::{AttributeValue, DebugLine, DebugLineOffset, EndianSlice, LineInstruction, LineRow, Reader};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::Cubin;
use crate::elf::budget::Budget;
use format::symbols::{Instruction, Scope};

type Slice<'a> = EndianSlice<'a, gimli::LittleEndian>;
type LineProgram<'a> = gimli::IncompleteLineProgram<Slice<'a>>;

/// This opcode's operands are the row of the call, counted from 1 in its sequence (0 for none), and the callee's name.
const DW_LNE_INLINED_CALL: gimli::DwLne = gimli::DwLne(0x90);
/// This opcode's operand is a new name for the callee of the current call.
const DW_LNE_SET_FUNCTION_NAME: gimli::DwLne = gimli::DwLne(0x91);
const MAX_INLINE_DEPTH: u8 = 128;
const MAX_TEXT_BYTES: usize = 16 << 10;

impl Cubin<'_> {
    pub fn has_lines(&self) -> bool {
        let Some((_, table)) = self.section(".debug_line") else { return false };
        line_programs(table).any(|program| {
            let mut rows = program.rows();
            std::iter::from_fn(|| Some(rows.next_row().ok()??.1.end_sequence())).any(|is_end| !is_end)
        })
    }

    /// Parses the line table. If it is damaged, the rows before the damage are kept.
    pub fn lines(&self) -> CubinLines {
        let mut reader = LinesReader {
            lines: CubinLines::default(),
            strings: self.section(".debug_str").map_or(&[], |(_, data)| data),
            paths_by_program: FxHashMap::default(),
            budget: Budget::for_input(self.bytes.len()),
        };
        for (name, address, code) in self.placed_functions() {
            let range = address..address.saturating_add(code.len() as u64);
            if let Some(callee) = callee_of(name) {
                reader.lines.callees.push((range.clone(), callee.to_owned()));
            }
            reader.lines.functions.entry(name.to_owned()).or_insert(range);
        }
        reader.read_line_table(&self.relocated(".debug_line"));
        // With -G, the inlined calls are in .debug_info instead.
        if reader.lines.calls.is_empty() {
            let abbreviations = self.section(".debug_abbrev").map_or(&[][..], |(_, data)| data);
            reader.read_inlined_ranges(&self.relocated(".debug_info"), abbreviations);
        }

        let mut lines = reader.lines;
        lines.callees.sort_by_key(|(range, _)| range.start);
        // The sort must be stable, because the last row at an address is the innermost.
        lines.rows.sort_by_key(|row| (row.address, row.line.is_some()));
        lines.inlined.sort_by_key(|&(address, _)| address);
        lines
    }
}

/// ptxas copies a function that is not inlined into each kernel that calls it, as `$kernel$callee`.
fn callee_of(symbol: &str) -> Option<&str> {
    Some(symbol.strip_prefix('$')?.split_once('$')?.1)
}

fn line_programs(table: &[u8]) -> impl Iterator<Item = LineProgram<'_>> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let program =
            DebugLine::new(table, gimli::LittleEndian).program(DebugLineOffset(offset), 8, None, None).ok()?;
        offset += usize::from(program.header().format().initial_length_size()) + program.header().unit_length();
        Some(program)
    })
}

/// An index into `CubinLines::texts`.
type TextId = u32;
/// An index into `CubinLines::calls`.
type CallIndex = u32;
/// Groups calls by the offset of the callee's name in .debug_str.
type CallsByName = BTreeMap<usize, Vec<CallIndex>>;

#[derive(Clone, Copy)]
struct Line {
    path: TextId,
    number: u32,
}

#[derive(Clone, Copy)]
struct Row {
    address: u64,
    line: Option<Line>,
    call: Option<CallIndex>,
    /// If set, the table has line 0 here, and this row repeats the row at that earlier address.
    guessed_from_address: Option<u64>,
}

/// One place at which a function was inlined.
#[derive(Clone, Copy)]
struct Call {
    callee: Option<TextId>,
    site: Option<Line>,
    /// The caller is always an earlier call, so a chain cannot loop.
    caller: Option<CallIndex>,
    depth: u8,
}

#[derive(Default)]
pub struct CubinLines {
    functions: FxHashMap<String, Range<u64>>,
    /// `callees`, `rows` and `inlined` are sorted by address.
    callees: Vec<(Range<u64>, String)>,
    rows: Vec<Row>,
    /// Gives the innermost call from each address on, where the rows do not give it.
    inlined: Vec<(u64, Option<CallIndex>)>,
    calls: Vec<Call>,
    texts: IndexSet<String>,
    /// Maps a path to each mtime and size that the compiler noted for the file.
    stamps: FxHashMap<TextId, BTreeSet<(u64, u64)>>,
}

impl CubinLines {
    /// Resolves CUPTI's `functionName` and `pcOffset`. Inside `$kernel$callee`, the first scope is `callee`.
    pub fn instruction(&self, function: &str, offset: u64) -> Instruction {
        let (symbol, row) = self.locate(function, offset).unwrap_or((function, None));
        let (mut line, mut scopes) = (row.and_then(|row| row.line), Vec::new());
        let scope = |symbol: &str, line: Option<Line>| Scope {
            symbol: symbol.to_owned(),
            line: line.map(|line| (self.text(line.path).to_owned(), line.number)),
        };
        for call in self.chain(row.and_then(|row| row.call)) {
            scopes.push(scope(call.callee.map_or("", |callee| self.text(callee)), line));
            line = call.site;
        }
        scopes.push(scope(symbol, line));
        scopes.reverse();
        let line_is_guessed = row.is_some_and(|row| row.guessed_from_address.is_some());
        Instruction { scopes, line_is_guessed, offset, ..Instruction::default() }
    }

    /// Returns the path of the file in which the function itself was written.
    pub fn file_of(&self, function: &str) -> Option<&str> {
        let range = self.functions.get(function)?;
        let rows = &self.rows[self.rows.partition_point(|row| row.address < range.start)..];
        let first = rows.iter().take_while(|row| row.address < range.end).find(|row| row.line.is_some())?;
        let row = self.locate(function, first.address - range.start)?.1?;
        let line = self.chain(row.call).last().map_or(row.line, |outermost| outermost.site)?;
        Some(self.text(line.path))
    }

    /// Returns the mtime, in Unix seconds, and the size that a file had when it was compiled. Some compilers omit them.
    pub(crate) fn stamps_of(&self, path: &str) -> impl Iterator<Item = (u64, u64)> {
        self.texts.get_index_of(path).and_then(|text| self.stamps.get(&(text as TextId))).into_iter().flatten().copied()
    }

    /// Returns the symbol that holds an instruction, and the instruction's row if that has a line.
    fn locate<'a>(&'a self, function: &'a str, offset: u64) -> Option<(&'a str, Option<Row>)> {
        let range = self.functions.get(function)?;
        let address = range.start.checked_add(offset).filter(|address| range.contains(address))?;
        let callee = last_up_to(&self.callees, address, |(range, _)| range.start);
        let (range, symbol) = match callee {
            Some((range, symbol)) if range.contains(&address) => (range, &**symbol),
            _ => (range, function),
        };
        // The compiler's own routines have no rows, and must not take the line of the code before.
        let row = last_up_to(&self.rows, address, |row| row.address)
            .filter(|row| row.line.is_some() && row.guessed_from_address.unwrap_or(row.address) >= range.start);
        let row = row.map(|&row| {
            let inlined = last_up_to(&self.inlined, row.guessed_from_address.unwrap_or(address), |entry| entry.0);
            Row { call: row.call.or(inlined.and_then(|entry| entry.1)), ..row }
        });
        Some((symbol, row))
    }

    /// Returns a call and its callers, innermost first.
    fn chain(&self, innermost: Option<CallIndex>) -> impl Iterator<Item = &Call> {
        std::iter::successors(self.call(innermost), |call| self.call(call.caller))
    }

    fn call(&self, index: Option<CallIndex>) -> Option<&Call> {
        self.calls.get(index? as usize)
    }

    fn text(&self, text: TextId) -> &str {
        self.texts.get_index(text as usize).map_or("", String::as_str)
    }

    /// Adds a call. Past the depth limit it replaces its caller, so that both ends of the chain are kept.
    fn add_call(&mut self, callee: Option<TextId>, site: Option<Line>, caller: Option<CallIndex>) -> Option<CallIndex> {
        let call = match self.call(caller) {
            Some(&deepest) if deepest.depth == MAX_INLINE_DEPTH => Call { callee, ..deepest },
            outer => Call { callee, site, caller, depth: outer.map_or(1, |outer| outer.depth + 1) },
        };
        self.calls.push(call);
        CallIndex::try_from(self.calls.len() - 1).ok()
    }
}

fn last_up_to<T>(sorted: &[T], address: u64, address_of: impl Fn(&T) -> u64) -> Option<&T> {
    sorted[..sorted.partition_point(|item| address_of(item) <= address)].last()
}

/// Builds a [`CubinLines`]. Its methods return `None` where the input is damaged or the budget is spent.
struct LinesReader<'a> {
    lines: CubinLines,
    strings: &'a [u8],
    /// Maps the offset of a line program to its paths, by file number.
    paths_by_program: FxHashMap<usize, Vec<Option<TextId>>>,
    budget: Budget,
}

impl LinesReader<'_> {
    fn intern(&mut self, bytes: &[u8]) -> Option<TextId> {
        self.budget.spend(bytes.len())?;
        let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]).into_owned();
        TextId::try_from(self.lines.texts.insert_full(text).0).ok()
    }

    fn read_line_table(&mut self, table: &[u8]) {
        let mut names_by_program = Vec::new();
        for program in line_programs(table) {
            let header = program.header();
            let paths: Vec<_> =
                (0..=header.file_names().len() as u64).map(|file| self.read_path(header, file)).collect();
            let offset = header.offset().0;
            let mut names = CallsByName::new();
            self.read_rows(program, &paths, &mut names);
            self.paths_by_program.insert(offset, paths);
            names_by_program.push(names);
        }
        self.name_calls(&names_by_program);
    }

    /// Names the inlined calls. nvlink joins its inputs' .debug_str but leaves each program's offsets relative to its
    /// own part. That part starts where every offset hits the start of a string. If several starts fit, the calls get
    /// no names rather than wrong ones.
    fn name_calls(&mut self, names_by_program: &[CallsByName]) -> Option<()> {
        let strings = self.strings;
        let is_start = |offset: usize| offset < strings.len() && (offset == 0 || strings[offset - 1] == 0);
        let starts: Vec<_> = (0..strings.len()).filter(|&offset| is_start(offset)).collect();
        let mut earliest = 0;
        for (program, names) in names_by_program.iter().enumerate() {
            let Some(&last_offset) = names.keys().next_back() else { continue };
            let (base, is_certain) = if program == 0 {
                (0, true)
            } else {
                let mut bases = starts[starts.partition_point(|&start| start < earliest)..].iter().filter(|&&base| {
                    let fits = |offset: &usize| is_start(offset.saturating_add(base));
                    // Once the budget is spent every start fits, which ends the search as ambiguous.
                    names.keys().rev().all(|offset| self.budget.spend(1).is_none() || fits(offset))
                });
                (*bases.next()?, bases.next().is_none())
            };
            earliest = base.saturating_add(last_offset).saturating_add(1);
            for (offset, calls) in names.iter().filter(|_| is_certain) {
                let callee = self.read_string(base.saturating_add(*offset));
                calls.iter().for_each(|&call| self.lines.calls[call as usize].callee = callee);
            }
        }
        Some(())
    }

    fn read_path(&mut self, header: &gimli::LineProgramHeader<Slice>, file: u64) -> Option<TextId> {
        self.budget.spend(1)?;
        let file = header.file(file)?;
        let AttributeValue::String(name) = file.path_name() else { return None };
        let path = match file.directory(header) {
            Some(AttributeValue::String(directory)) if !name.starts_with(b"/") => {
                self.intern(&[directory.strip_suffix(b"/").unwrap_or(&directory), &name].join(&b'/'))
            }
            _ => self.intern(&name),
        }?;
        if file.timestamp() != 0 && file.size() != 0 {
            self.lines.stamps.entry(path).or_default().insert((file.timestamp(), file.size()));
        }
        Some(path)
    }

    fn read_rows(&mut self, mut program: LineProgram, paths: &[Option<TextId>], names: &mut CallsByName) -> Option<()> {
        let mut instructions = program.header().instructions();
        let mut state = LineRow::new(program.header());
        let mut call = None;
        // A call names its site by an index into this list, which has every row of the current sequence.
        let mut sites: Vec<(Option<Line>, Option<CallIndex>)> = Vec::new();
        let mut last_with_line: Option<Row> = None;

        while let Some(instruction) = instructions.next_instruction(program.header()).ok()? {
            if let LineInstruction::UnknownExtended(opcode, mut operands) = instruction {
                let site = match opcode {
                    DW_LNE_INLINED_CALL => {
                        let row = usize::try_from(operands.read_uleb128().ok()?).ok()?;
                        row.checked_sub(1).and_then(|row| sites.get(row)).copied()
                    }
                    DW_LNE_SET_FUNCTION_NAME => self.lines.call(call).map(|call| (call.site, call.caller)),
                    _ => continue,
                };
                let name_offset = usize::try_from(operands.read_uleb128().ok()?).ok()?;
                call = site.and_then(|(line, caller)| self.lines.add_call(None, line, caller));
                if let Some(call) = call {
                    names.entry(name_offset).or_default().push(call);
                }
            } else if state.execute(instruction, &mut program).ok()? {
                let number = state.line().map_or(0, u64::from);
                let line = line_in(paths, state.file_index(), number);
                let row = Row { address: state.address(), line, call, guessed_from_address: None };
                if state.end_sequence() {
                    self.lines.rows.push(Row { line: None, ..row });
                    (call, last_with_line) = (None, None);
                    sites.clear();
                } else {
                    sites.push((line, call));
                    if line.is_some() {
                        self.lines.rows.push(row);
                        last_with_line = Some(row);
                    } else if let Some(before) = last_with_line {
                        let guessed_from_address = Some(before.address);
                        self.lines.rows.push(Row { address: row.address, guessed_from_address, ..before });
                    }
                }
                state.reset(program.header());
            }
        }
        Some(())
    }

    fn read_string(&mut self, offset: usize) -> Option<TextId> {
        let string = self.budget.string_at(self.strings, offset)?;
        self.intern(string)
    }

    fn read_inlined_ranges(&mut self, info: &[u8], abbreviations: &[u8]) -> Option<()> {
        let mut units = gimli::DebugInfo::new(info, gimli::LittleEndian).units();
        while let Some(unit) = units.next().ok()? {
            self.budget.spend(abbreviations.len())?;
            let table = unit.abbreviations(&gimli::DebugAbbrev::new(abbreviations, gimli::LittleEndian)).ok()?;
            self.read_unit(&unit, &table)?;
        }
        Some(())
    }

    /// Reads a unit's inlined calls. PTX can only express one as a single range, so there are no range lists.
    fn read_unit(&mut self, unit: &gimli::UnitHeader<Slice>, abbreviations: &gimli::Abbreviations) -> Option<()> {
        let mut entries = unit.entries(abbreviations);
        let AttributeValue::DebugLineRef(program) = entries.next_dfs().ok()??.attr_value(gimli::DW_AT_stmt_list)?
        else {
            return None;
        };
        let mut names = FxHashMap::default();
        let mut enclosing: Vec<(isize, Option<CallIndex>)> = Vec::new();
        let mut ranges = Vec::new();
        while let Some(entry) = entries.next_dfs().ok()? {
            self.budget.spend(entry.attrs().len())?;
            while enclosing.pop_if(|(depth, _)| *depth >= entry.depth()).is_some() {}
            if entry.tag() != gimli::DW_TAG_inlined_subroutine {
                continue;
            }
            let number = |name| entry.attr(name).and_then(|attribute| attribute.raw_value().udata_value()).unwrap_or(0);
            let paths = self.paths_by_program.get(&program.0)?;
            let site = line_in(paths, number(gimli::DW_AT_call_file), number(gimli::DW_AT_call_line));
            let callee = match entry.attr_value(gimli::DW_AT_abstract_origin) {
                Some(AttributeValue::UnitRef(origin)) => {
                    *names.entry(origin).or_insert_with(|| self.read_name(unit, abbreviations, origin))
                }
                _ => None,
            };
            let caller = enclosing.last().and_then(|&(_, call)| call);
            let call = self.lines.add_call(callee, site, caller);
            enclosing.push((entry.depth(), call));
            if let (Some(AttributeValue::Addr(start)), Some(AttributeValue::Addr(end))) =
                (entry.attr_value(gimli::DW_AT_low_pc), entry.attr_value(gimli::DW_AT_high_pc))
                && start < end
            {
                ranges.push((start..end, call, caller));
            }
        }
        // Of the entries at one address the last counts, which must be the outermost end or the innermost start.
        self.lines.inlined.extend(ranges.iter().rev().map(|(range, _, caller)| (range.end, *caller)));
        self.lines.inlined.extend(ranges.iter().map(|(range, call, _)| (range.start, *call)));
        Some(())
    }

    fn read_name(
        &mut self,
        unit: &gimli::UnitHeader<Slice>,
        abbreviations: &gimli::Abbreviations,
        origin: gimli::UnitOffset,
    ) -> Option<TextId> {
        self.budget.spend(1)?;
        let mut entries = unit.entries_raw(abbreviations, Some(origin)).ok()?;
        let mut entry = gimli::DebuggingInformationEntry::null();
        let is_read = entries.read_entry(&mut entry).is_ok();
        let scanned_bytes = if is_read { entries.next_offset().0 - origin.0 } else { usize::MAX };
        self.budget.spend(scanned_bytes.saturating_add(entry.attrs().len()))?;
        let names = [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name, gimli::DW_AT_name];
        match names.into_iter().find_map(|name| entry.attr_value(name))? {
            AttributeValue::String(name) => self.intern(&name),
            AttributeValue::DebugStrRef(offset) => self.read_string(offset.0),
            _ => None,
        }
    }
}

fn line_in(paths: &[Option<TextId>], file: u64, number: u64) -> Option<Line> {
    let path = (*paths.get(usize::try_from(file).ok()?)?)?;
    Some(Line { path, number: u32::try_from(number).ok().filter(|&number| number > 0)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads a table with one program for each body. The nth describes the function named n.
    fn lines_of(bodies: &[Vec<u8>], strings: &[u8]) -> CubinLines {
        let header = b"\x01\x01\xfb\x0e\x0a\0\x01\x01\x01\x01\0\0\0\x01/src\0\0k.cu\0\x01\0\0\0";
        let (mut lines, mut table) = (CubinLines::default(), Vec::new());
        for (index, body) in bodies.iter().enumerate() {
            let address = (index as u64 + 1) << 32;
            lines.functions.insert(index.to_string(), address..address + 64);
            let (start, end) = ([&[0, 9, 2], &address.to_le_bytes()[..]].concat(), [2, 64, 0, 1, 1]);
            let unit = [&[2, 0], &(header.len() as u32).to_le_bytes()[..], header, &start, body, &end].concat();
            table.extend((unit.len() as u32).to_le_bytes().into_iter().chain(unit));
        }
        let budget = Budget::for_input(table.len());
        let mut reader = LinesReader { lines, strings, paths_by_program: FxHashMap::default(), budget };
        reader.read_line_table(&table);
        reader.lines
    }

    const ROW: [u8; 1] = [1];

    /// Returns a row that is inlined at row `site`.
    fn inlined_row(site: u16, name_offset: u8) -> [u8; 7] {
        [0, 4, DW_LNE_INLINED_CALL.0, site as u8 | 0x80, (site >> 7) as u8, name_offset, ROW[0]]
    }

    fn symbols_at_start(lines: &CubinLines, function: &str) -> Vec<String> {
        lines.instruction(function, 0).scopes.into_iter().map(|scope| scope.symbol).collect()
    }

    #[test]
    fn chains_cannot_loop_or_grow_without_bound() {
        let looping = [&ROW[..], &inlined_row(3, 0), &inlined_row(2, 0), &inlined_row(4, 0)].concat();
        let deep =
            ROW.into_iter().chain((1..10_000).flat_map(|site| inlined_row(site, 0))).chain(inlined_row(10_000, 2));
        let lines = lines_of(&[deep.collect(), looping], b"a\0z\0");
        let symbols = symbols_at_start(&lines, "0");
        assert_eq!(symbols.len(), usize::from(MAX_INLINE_DEPTH) + 1);
        assert_eq!(symbols.last().unwrap(), "z");
        assert_eq!(symbols_at_start(&lines, "1"), ["1"]);
    }

    #[test]
    fn linked_programs_get_their_own_names_or_none() {
        let one = [&ROW[..], &inlined_row(1, 0)].concat();
        let two = [&one[..], &inlined_row(2, 4)].concat();
        let lines = lines_of(&[one.clone(), two, one], b"a\0unused\0out\0in\0bb\0cc\0");
        assert_eq!(symbols_at_start(&lines, "0"), ["0", "a"]);
        assert_eq!(symbols_at_start(&lines, "1"), ["1", "out", "in"]);
        assert_eq!(symbols_at_start(&lines, "2"), ["2", ""]);
    }

    #[test]
    fn line_zero_takes_the_line_before() {
        let (advance_16_bytes, back_one_line) = ([2, 16], [3, 0x7f]);
        let lines = lines_of(&[[&ROW[..], &advance_16_bytes, &back_one_line, &ROW].concat()], b"");
        let (exact, guessed) = (lines.instruction("0", 0), lines.instruction("0", 16));
        assert_eq!(exact.scopes[0].line, Some(("/src/k.cu".into(), 1)));
        assert_eq!(guessed.scopes, exact.scopes);
        assert!(guessed.line_is_guessed && !exact.line_is_guessed);
    }
}
