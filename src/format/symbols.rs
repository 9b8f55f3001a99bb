//! The symbols file. It keeps a recording's resolved addresses beside it, so that the names outlive the binaries.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::blocks::{BlockName, Blocks, HEADER_BYTES, Kind, encode_block, file_header};
use crate::folder::{PRIVATE_MODE, replace_file};
use crate::reader::MAX_FILE_BYTES;
use crate::records::{CodeLocation, Fingerprint, ModuleId, Process, encode_all};
use crate::regular_file;

/// One function that an address is in, and the line that this function is at.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub symbol: String,
    pub line: Option<(String, u32)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Instruction {
    /// Lists the function that holds the instruction, then the functions that are inlined there.
    pub scopes: Vec<Scope>,
    /// True if the line table has line 0 here. `scopes` are then those of the nearest earlier line.
    pub line_is_guessed: bool,
    pub mnemonic: Option<String>,
    /// The offset counts from the start of the function.
    pub offset: u64,
    /// This is the disassembly, with operands. The file stores it after the maps.
    #[serde(skip)]
    pub text: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Symbols {
    pub frames: BTreeMap<(ModuleId, u64), Vec<Scope>>,
    pub instructions: BTreeMap<CodeLocation, Instruction>,
    /// Maps a path to its fingerprint, or to `None` if the file is not known to be the one that was compiled. The file
    /// stores this last, and may end without it.
    #[serde(skip)]
    pub sources: BTreeMap<String, Option<Fingerprint>>,
}

impl Symbols {
    /// Returns no symbols if the file is absent, damaged or another recording's, since they can be resolved again.
    pub fn load(path: &Path, process: &Process) -> Self {
        let file =
            regular_file::open(path).ok().filter(|file| file.metadata().is_ok_and(|it| it.len() <= MAX_FILE_BYTES));
        file.and_then(|file| Self::parse(BufReader::new(file.take(MAX_FILE_BYTES)), process)).unwrap_or_default()
    }

    pub fn parse(file: impl Read, process: &Process) -> Option<Self> {
        let blocks = Blocks::scan(file).ok()?;
        let ((owner, mut symbols), rest): ((Process, Self), _) =
            postcard::take_from_bytes(blocks.only(Kind::SYMBOLS)?).ok()?;
        let (texts, rest): (Vec<Option<String>>, _) = postcard::take_from_bytes(rest).unwrap_or_default();
        symbols.sources = postcard::from_bytes(rest).unwrap_or_default();
        symbols.instructions.values_mut().zip(texts).for_each(|(instruction, text)| instruction.text = text);
        (owner == *process).then_some(symbols)
    }

    pub fn save(&self, path: &Path, process: &Process) -> io::Result<()> {
        let texts: Vec<_> = self.instructions.values().map(|instruction| &instruction.text).collect();
        let payload = encode_all([(process, self, texts, &self.sources)]);
        let block =
            encode_block(BlockName::only(Kind::SYMBOLS), 0, payload.len().next_multiple_of(HEADER_BYTES), &payload);
        replace_file(path, &[&file_header()[..], &block].concat(), PRIVATE_MODE)
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.instructions.is_empty()
    }
}
