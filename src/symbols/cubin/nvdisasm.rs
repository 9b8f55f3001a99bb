//! Disassembles NVIDIA's instructions. Their encoding is not published, so this runs NVIDIA's nvdisasm.

use std::io::{Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexSet;
use rustc_hash::FxHashSet;

const INSTRUCTION_BYTES: usize = 16;
type Encoding = [u8; INSTRUCTION_BYTES];

/// This many runs are enough to find one bad instruction among a million by bisection.
const MAX_RUNS: usize = 42;
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_OUTPUT_BYTES: u64 = 256 << 20;

/// Finds nvdisasm through the user's own environment only, since a recording must not choose a program to run.
pub fn find() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    find_in(env::split_paths(&path).collect(), toolkits.chain(["/usr/local/cuda".into()]).collect())
}

fn find_in(mut path: Vec<PathBuf>, toolkits: Vec<PathBuf>) -> Option<PathBuf> {
    // A relative entry depends on the current directory, which may have come with an untrusted recording.
    path.retain(|entry| entry.is_absolute());
    let toolkits = toolkits.iter().filter(|toolkit| toolkit.is_absolute()).map(|toolkit| toolkit.join("bin"));
    let wheels = path.iter().flat_map(|entry| children(&entry.join("../lib"), "python")).flat_map(|python| {
        let nvidia = children(&python.join("site-packages/nvidia"), "cu").into_iter().map(|cuda| cuda.join("bin"));
        nvidia.chain([python.join("site-packages/triton/backends/nvidia/bin")])
    });
    let mut candidates = path.iter().cloned().chain(toolkits).chain(wheels).map(|bin| bin.join("nvdisasm"));
    candidates.find(|file| file.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0))
}

/// Returns the entries that have the prefix, in descending order so that `cu13` comes before `cu12`.
fn children(directory: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()));
    let mut children: Vec<_> = matching.map(|entry| entry.path()).collect();
    children.sort_unstable_by(|a, b| b.cmp(a));
    children
}

/// Disassembles the instruction at each pair of a function's code and an offset. An item is `None` where no instruction
/// starts, or nvdisasm does not know it. It is an error if nvdisasm knows none of them.
pub fn texts(nvdisasm: &Path, architecture: &str, wanted: &[(&[u8], u64)]) -> Result<Vec<Option<String>>> {
    ensure!(is_architecture(architecture), "{architecture:?} is not an architecture with 16-byte instructions");
    // Raw mode decodes each instruction on its own, so only the distinct encodings need to be passed.
    let mut distinct = IndexSet::new();
    let indices: Vec<_> =
        wanted.iter().map(|&(code, offset)| Some(distinct.insert_full(encoding_at(code, offset)?).0)).collect();
    let disassembler = Disassembler { nvdisasm, architecture, deadline: Instant::now() + TIMEOUT };
    let texts = disassembler.texts(&Vec::from_iter(distinct))?;
    Ok(indices.into_iter().map(|index| texts.get(index?)?.clone()).collect())
}

fn is_architecture(name: &str) -> bool {
    let number = name.strip_prefix("SM").map(|rest| rest.strip_suffix(['a', 'f']).unwrap_or(rest));
    let number = number.filter(|number| number.len() <= 3 && number.bytes().all(|byte| byte.is_ascii_digit()));
    number.and_then(|number| number.parse::<u32>().ok()).is_some_and(|number| number >= 70)
}

fn encoding_at(code: &[u8], offset: u64) -> Option<Encoding> {
    let offset = usize::try_from(offset).ok().filter(|offset| offset.is_multiple_of(INSTRUCTION_BYTES))?;
    // Zeros are not an instruction, and nvdisasm's error for them gives no offset.
    code.get(offset..)?.first_chunk().copied().filter(|&encoding| encoding != [0; INSTRUCTION_BYTES])
}

pub struct Disassembler<'a> {
    pub nvdisasm: &'a Path,
    pub architecture: &'a str,
    /// One deadline covers all runs.
    pub deadline: Instant,
}

impl Disassembler<'_> {
    /// Runs nvdisasm once, and again without any bad instructions, whose offsets its errors give. Where they do not, as
    /// after a crash, bisection finds them.
    pub fn texts(&self, encodings: &[Encoding]) -> Result<Vec<Option<String>>> {
        let mut texts = vec![None; encodings.len()];
        let mut batches = vec![Vec::from_iter(0..encodings.len())];
        let mut first_error = None;
        for _ in 0..MAX_RUNS {
            batches.retain(|batch| !batch.is_empty());
            let Some(batch) = batches.pop() else { break };
            match self.run(&Vec::from_iter(batch.iter().map(|&index| encodings[index])))? {
                Ok(listing) => {
                    for (position, text) in listing.lines().filter_map(parse_instruction) {
                        if let Some(&index) = batch.get(position) {
                            texts[index] = Some(text);
                        }
                    }
                }
                Err(errors) => {
                    let error = errors.lines().next().unwrap_or("no message");
                    first_error.get_or_insert_with(|| error.to_owned());
                    if error.contains("for option") {
                        // This nvdisasm is too old or too new for the architecture.
                        break;
                    }
                    let bad: FxHashSet<_> = errors.lines().filter_map(parse_error).collect();
                    let good = batch.iter().enumerate().filter(|(position, _)| !bad.contains(position));
                    let good: Vec<_> = good.map(|(_, &index)| index).collect();
                    if good.len() < batch.len() {
                        batches.push(good);
                    } else if batch.len() > 1 {
                        batches.extend(batch.chunks(batch.len().div_ceil(2)).map(<[_]>::to_vec));
                    }
                }
            }
        }
        match first_error.filter(|_| texts.iter().all(Option::is_none)) {
            Some(error) => bail!("{} read no instruction: {error}", self.nvdisasm.display()),
            None => Ok(texts),
        }
    }

    /// Returns the listing, or else the error messages. After any error, nvdisasm lists nothing.
    fn run(&self, encodings: &[Encoding]) -> Result<Result<String, String>> {
        let input = tempfile::NamedTempFile::new()?;
        fs::write(&input, encodings.as_flattened())?;
        // The output goes to files, because a full pipe would block the child while we wait for it.
        let (listing, errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut child = Command::new(self.nvdisasm)
            .args(["--binary", self.architecture, "--no-dataflow", "--print-raw"])
            .arg(input.path())
            // With an empty entry in LD_LIBRARY_PATH, the child would load libraries from the current folder.
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(listing.try_clone()?)
            .stderr(errors.try_clone()?)
            .spawn()
            .with_context(|| format!("cannot run {}", self.nvdisasm.display()))?;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if Instant::now() >= self.deadline {
                child.kill()?;
                child.wait()?;
                bail!("{} did not finish in time", self.nvdisasm.display());
            }
            thread::sleep(Duration::from_millis(5));
        };
        Ok(if status.success() { Ok(read_back(listing)?) } else { Err(read_back(errors)?) })
    }
}

fn read_back(mut file: fs::File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Parses the index and the text from a line such as `/*0040*/ @!P0 LDG.E R3, desc[UR6][R6.64] ;`.
pub fn parse_instruction(line: &str) -> Option<(usize, String)> {
    let (offset, rest) = line.trim_start().strip_prefix("/*")?.split_once("*/")?;
    let mut text = rest.split(';').next()?.split_whitespace().collect::<Vec<_>>().join(" ");
    // Each instruction is decoded away from its real address, so a branch's target would be wrong.
    if ["BRA", "BRX", "BSSY", "CALL", "RET", "WARPSYNC", "LEPC"].contains(&mnemonic(&text)?)
        && let Some((before, _)) =
            text.rsplit_once(' ').filter(|(_, last)| last.trim_start_matches('-').starts_with("0x"))
    {
        text = format!("{before} …");
    }
    Some((usize::from_str_radix(offset, 16).ok()? / INSTRUCTION_BYTES, text))
}

/// Returns an instruction's mnemonic, without predicate or modifiers.
pub fn mnemonic(text: &str) -> Option<&str> {
    let word = text.split_whitespace().find(|word| !word.starts_with('@'))?;
    word.split('.').next().filter(|word| word.starts_with(|c: char| c.is_ascii_uppercase()))
}

/// Parses the instruction's index from `nvdisasm error : Unrecognized operation ... at address 0x00000050`.
pub fn parse_error(line: &str) -> Option<usize> {
    let (_, offset) = line.rsplit_once("at address 0x").filter(|(text, _)| text.contains("error"))?;
    Some(usize::from_str_radix(offset.trim_end(), 16).ok()? / INSTRUCTION_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A child process writes the script, because a file that we held open while another test forked could not be run.
    fn write_script(path: &Path, body: &str) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
        assert!(Command::new("sh").args(["-c", write]).arg(path).arg(body).status().unwrap().success());
    }

    #[test]
    fn refuses_other_architectures() {
        for name in ["", "SM", "SM61", "SM+90", "SM90 -o x", "--help", "SM90aa", "SM0090"] {
            assert!(texts(Path::new("/absent"), name, &[]).is_err(), "{name}");
        }
        assert_eq!(texts(Path::new("/absent"), "SM90a", &[]).unwrap(), []);
    }

    #[test]
    fn stops_a_run_that_hangs() {
        let directory = tempfile::tempdir().unwrap();
        let nvdisasm = &directory.path().join("nvdisasm");
        write_script(nvdisasm, "exec sleep 60");
        let deadline = Instant::now() + Duration::from_millis(50);
        let error =
            Disassembler { nvdisasm, architecture: "SM90", deadline }.texts(&[[1; INSTRUCTION_BYTES]]).unwrap_err();
        assert!(error.to_string().contains("in time"), "{error}");
    }

    #[test]
    fn finds_path_then_toolkits_then_wheels() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path();
        fs::create_dir_all(root.join("venv/bin")).unwrap();
        let find = || find_in(vec![root.join("venv/bin")], vec![root.join("cuda")]);
        assert_eq!(find(), None);
        for bin in [
            "venv/bin/../lib/python3.12/site-packages/triton/backends/nvidia/bin",
            "venv/bin/../lib/python3.12/site-packages/nvidia/cu13/bin",
            "cuda/bin",
            "venv/bin",
        ] {
            let nvdisasm = root.join(bin).join("nvdisasm");
            write_script(&nvdisasm, "");
            assert_eq!(find(), Some(nvdisasm));
        }
    }
}
