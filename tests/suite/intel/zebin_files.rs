//! Real zebins from ocloc, which needs no GPU, and what a driver or a newer compiler makes of them.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{dependency, stdout, succeed};

pub const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/intel");

pub fn compile(program: &str, options: &str) -> Vec<u8> {
    let directory = TempDir::new().unwrap();
    succeed(
        Command::new(dependency("ocloc/bin/ocloc"))
            .args(["compile", "-file", &format!("{PROGRAMS}/{program}.cl"), "-options", options])
            .args("-device pvc --format zebin -output zebin -output_no_suffix -out_dir .".split(' '))
            .current_dir(&directory),
    );
    fs::read(directory.path().join("zebin")).unwrap()
}

/// Offsets and mnemonics as Intel's disassembler lists them, without the padding.
pub fn iga_listing(code: &[u8]) -> Vec<(u64, String)> {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("code"), code).unwrap();
    let mut iga = Command::new(dependency("ocloc/bin/iga64"));
    let listing = stdout(&succeed(iga.args(["-d", "-p=xehpc", "-Xprint-pc", "code"]).current_dir(&directory)));
    let instructions = listing.lines().filter_map(|line| {
        let (offset, text) = line.strip_prefix("/* [")?.split_once(']')?;
        // After the predicate, and before the function: `(W) send.ugm`.
        let name = text.split_whitespace().skip(1).find(|word| !word.starts_with('(')).unwrap();
        Some((u64::from_str_radix(offset, 16).unwrap(), name.split('.').next().unwrap().to_owned()))
    });
    instructions.filter(|(_, mnemonic)| mnemonic != "illegal").collect()
}

/// Of a symbol, and of a relocation.
const ENTRY_BYTES: usize = 24;

fn number(bytes: &[u8], offset: usize, width: usize) -> u64 {
    bytes[offset..][..width].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn put(bytes: &mut [u8], offset: usize, width: usize, value: u64) {
    bytes[offset..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
}

fn add(bytes: &mut [u8], offset: usize, width: usize, amount: u64) {
    put(bytes, offset, width, number(bytes, offset, width) + amount);
}

#[derive(Clone)]
pub struct Section {
    pub header: Vec<u8>,
    pub data: Vec<u8>,
}

/// An ELF file taken apart, by other code than that under test.
#[derive(Clone)]
pub struct Parts {
    header: Vec<u8>,
    pub sections: Vec<Section>,
}

impl Parts {
    pub fn of(bytes: &[u8]) -> Self {
        let headers = bytes[number(bytes, 40, 8) as usize..].chunks(64).take(number(bytes, 60, 2) as usize);
        let sections = headers.map(|header| {
            let data = &bytes[number(header, 24, 8) as usize..][..number(header, 32, 8) as usize];
            Section { header: header.to_vec(), data: data.to_vec() }
        });
        Self { header: bytes[..64].to_vec(), sections: sections.collect() }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let (mut bytes, mut headers) = (self.header.clone(), Vec::new());
        for Section { mut header, data } in self.sections.clone() {
            put(&mut header, 24, 8, bytes.len() as u64);
            put(&mut header, 32, 8, data.len() as u64);
            bytes.extend(data);
            headers.extend(header);
        }
        let headers_offset = bytes.len() as u64;
        put(&mut bytes, 40, 8, headers_offset);
        put(&mut bytes, 60, 2, self.sections.len() as u64);
        [bytes, headers].concat()
    }

    /// Sections and symbols share one table of names, which starts an entry of either.
    fn name_of(&self, entry: &[u8]) -> String {
        let names = &self.sections[number(&self.header, 62, 2) as usize].data[number(entry, 0, 4) as usize..];
        String::from_utf8(names.split(|&byte| byte == 0).next().unwrap().to_vec()).unwrap()
    }

    pub fn index(&self, name: &str) -> usize {
        self.sections.iter().position(|section| self.name_of(&section.header) == name).unwrap()
    }

    pub fn data(&mut self, name: &str) -> &mut Vec<u8> {
        let index = self.index(name);
        &mut self.sections[index].data
    }

    /// Adds the one kernel of `other`, as compilers do that keep the DWARF of several. It must have no range lists.
    pub fn linked_with(mut self, mut other: Self) -> Self {
        let [names_bytes, symbols_bytes, info_bytes, abbreviations_bytes, line_bytes] =
            [".strtab", ".symtab", ".debug_info", ".debug_abbrev", ".debug_line"]
                .map(|name| self.data(name).len() as u64);
        let mut code = other.sections[1].clone();
        add(&mut code.header, 0, 4, names_bytes);
        for symbol in other.data(".symtab").chunks_mut(ENTRY_BYTES) {
            add(symbol, 0, 4, names_bytes);
            let section = if number(symbol, 6, 2) == 1 { self.sections.len() } else { self.index(".debug_info") };
            put(symbol, 6, 2, section as u64);
        }
        self.sections.push(code);
        // A unit's first two 32-bit relocations are the offsets of its abbreviations and of its line program.
        let offsets = other.data(".rela.debug_info").chunks_mut(ENTRY_BYTES).filter(|entry| number(entry, 8, 4) == 2);
        offsets.zip([abbreviations_bytes, line_bytes]).for_each(|(entry, offset)| add(entry, 16, 8, offset));
        for (table, offset) in [(".rela.debug_info", info_bytes), (".rela.debug_line", line_bytes)] {
            for entry in other.data(table).chunks_mut(ENTRY_BYTES) {
                add(entry, 0, 8, offset);
                add(entry, 12, 4, symbols_bytes / ENTRY_BYTES as u64);
            }
        }
        for name in ".symtab .debug_info .debug_abbrev .debug_line .rela.debug_info .rela.debug_line .strtab".split(' ')
        {
            self.data(name).append(&mut other.data(name).clone());
        }
        self
    }

    /// As `zetModuleGetDebugInfo` gives it, with the kernels one after another from `gpu_address`.
    pub fn loaded_at(mut self, mut gpu_address: u64) -> Self {
        put(&mut self.header, 16, 2, 2);
        for index in 0..self.sections.len() {
            if self.name_of(&self.sections[index].header).starts_with(".text.") {
                put(&mut self.sections[index].header, 16, 8, gpu_address);
                gpu_address += self.sections[index].data.len() as u64;
            }
        }
        let mut symbols = self.data(".symtab").clone();
        for symbol in symbols.chunks_mut(ENTRY_BYTES) {
            let name = self.name_of(symbol);
            let section = if name.starts_with(".text.") { self.index(&name) } else { number(symbol, 6, 2) as usize };
            add(symbol, 8, 8, number(&self.sections[section].header, 16, 8));
        }
        for table in self.sections.clone().iter().filter(|section| number(&section.header, 4, 4) == 4) {
            let target = &mut self.sections[number(&table.header, 44, 4) as usize].data;
            for entry in table.data.chunks(ENTRY_BYTES) {
                let value = number(&symbols, number(entry, 12, 4) as usize * ENTRY_BYTES + 8, 8) + number(entry, 16, 8);
                put(target, number(entry, 0, 8) as usize, if number(entry, 8, 4) == 1 { 8 } else { 4 }, value);
            }
        }
        *self.data(".symtab") = symbols;
        let notes = self.index(".note.intelgt.compat");
        put(&mut self.sections[notes].header, 48, 8, 8);
        self
    }
}
