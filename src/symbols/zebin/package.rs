//! Reads the `ar` archives in which Intel's driver holds the zebins of a module that was linked from several.

use anyhow::{Context, Result, ensure};
use object::archive::MAGIC;
use object::read::archive::ArchiveFile;
use rustc_hash::FxHashMap;

use super::Zebin;
use crate::elf::budget::Budget;

const MAX_MEMBERS: usize = 4096;

/// Returns the zebins of an archive in order, or the single zebin that `bytes` holds. It passes over other members,
/// such as the manifest or a nested archive.
pub fn zebins_in(bytes: &[u8]) -> Result<Vec<Zebin<'_>>> {
    // Only plain archives are read, because the members of other kinds may overlap or lie in other files.
    if !bytes.starts_with(&MAGIC) {
        return Ok(vec![Zebin::parse(bytes)?]);
    }
    const DAMAGED: &str = "a damaged archive";
    let (mut zebins, mut budget) = (Vec::new(), Budget::for_input(bytes.len()));
    for (index, member) in ArchiveFile::parse(bytes).context(DAMAGED)?.members().enumerate() {
        ensure!(index < MAX_MEMBERS, "an archive of more than {MAX_MEMBERS} members");
        let member = member.context(DAMAGED)?;
        budget.spend(member.name().len()).context("an archive whose names are far longer than itself")?;
        zebins.extend(Zebin::parse(member.data(bytes).context(DAMAGED)?));
    }
    Ok(zebins)
}

/// Returns the original of each zebin that the driver has relocated. The original is the same in every process.
///
/// A program's own archive need not be in the driver's order, so zebins are matched by their kernels. Where the match
/// is ambiguous, the relocated zebin itself is returned.
pub fn compiled_forms<'a>(relocated: &[Zebin<'a>], compiled: &[Zebin<'a>]) -> Vec<&'a [u8]> {
    let signature = |zebin: &Zebin<'a>| Vec::from_iter(zebin.kernels().map(|kernel| (kernel.name, kernel.code.len())));
    let mut by_signature = FxHashMap::default();
    for zebin in compiled {
        by_signature.entry(signature(zebin)).and_modify(|only| *only = None).or_insert(Some(zebin.bytes()));
    }
    let original = |zebin| by_signature.get(&signature(zebin)).copied().flatten();
    relocated.iter().map(|zebin| original(zebin).unwrap_or(zebin.bytes())).collect()
}
