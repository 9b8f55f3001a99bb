//! Images of compiled kernels, and the binary tables that are read inside a program.

use super::{Choices, SEPARATOR, parts, project_file, recordings};
use eu_stall::records::{Histogram, Layout};
use format::reader::Recording;
use format::records::Image;
use host::perf;
use stack::python::lines::{in_location_table, in_table_of_3_10};
use symbols::cubin::Cubin;
use symbols::device::{DeviceImage, KernelLines};
use symbols::elf::Functions;
use symbols::zebin::Zebin;
use symbols::zebin::isa::mnemonics;
use symbols::zebin::package::{compiled_forms, zebins_in};

const FUNCTIONS_ASKED: usize = 8;
const OFFSETS_ASKED: u64 = 16;

/// Across so many bytes of code, and one anywhere.
fn offsets(choices: Choices, code_bytes: u64) -> impl Iterator<Item = u64> {
    let spread = (0..OFFSETS_ASKED).map(move |index| code_bytes / OFFSETS_ASKED * index + u64::from(choices[0]));
    spread.chain([i64::from(i32::from_le_bytes(choices)) as u64])
}

fn ask_lines<'a>(choices: Choices, input: &[u8], functions: impl Iterator<Item = (&'a str, &'a [u8])>) -> Option<()> {
    let lines = KernelLines::parse(input).expect("its headers were read");
    for (name, code) in functions.take(FUNCTIONS_ASKED) {
        lines.file_of(name);
        offsets(choices, code.len() as u64)
            .for_each(|offset| assert_eq!(lines.instruction(name, offset).offset, offset));
    }
    Some(())
}

pub fn cubin(choices: Choices, input: &[u8]) -> Option<()> {
    let cubin = Cubin::parse(input).ok()?;
    _ = (cubin.architecture(), cubin.has_lines());
    ask_lines(choices, input, cubin.functions())
}

pub fn zebin(choices: Choices, input: &[u8]) -> Option<()> {
    let zebin = Zebin::parse(input).ok()?;
    for kernel in zebin.kernels().take(FUNCTIONS_ASKED) {
        zebin.prints(kernel.name);
        assert!(mnemonics(&zebin.architecture(), kernel.code).all(|(offset, _)| offset < kernel.code.len() as u64));
    }
    ask_lines(choices, input, zebin.kernels().map(|kernel| (kernel.name, kernel.code)))
}

/// A linked module's archive as the driver has loaded it, and perhaps another as it was compiled.
pub fn package(_: Choices, input: &[u8]) -> Option<()> {
    let mut archives = parts(input).map(|part| {
        let zebins = zebins_in(part).ok()?;
        assert!(zebins.iter().map(|zebin| zebin.bytes().len()).sum::<usize>() <= part.len());
        Some(zebins)
    });
    let (relocated, compiled) = (archives.next()??, archives.next().flatten().unwrap_or_default());
    let forms = compiled_forms(&relocated, &compiled);
    assert_eq!(forms.len(), relocated.len());
    for (form, zebin) in forms.into_iter().zip(&relocated) {
        let form = Zebin::parse(form).expect("it was read before");
        assert!(form.kernels().map(|kernel| kernel.name).eq(zebin.kernels().map(|kernel| kernel.name)));
    }
    Some(())
}

/// For a processor.
pub fn image(choices: Choices, input: &[u8]) -> Option<()> {
    let image = DeviceImage::parse(input).ok()?;
    for function in Functions::of(&object::File::parse(input).ok()?).iter().take(FUNCTIONS_ASKED) {
        let svmas =
            offsets(choices, function.svma.end - function.svma.start).map(|at| function.svma.start.wrapping_add(at));
        svmas.for_each(|svma| _ = image.instruction(svma));
    }
    Some(())
}

fn recorded_images(is_wanted: fn(&[u8]) -> bool) -> Vec<Vec<u8>> {
    let recordings = Vec::from_iter(recordings::files().into_iter().map(|file| Recording::parse(&file).unwrap()));
    let images = recordings.iter().flat_map(Recording::all::<Image>).map(|(_, image)| image.0.clone());
    images.filter(|image| is_wanted(image)).collect()
}

pub fn cubins() -> Vec<Vec<u8>> {
    [vec![project_file("tests/fixtures/cupti/23.cubin")], recorded_images(|image| Cubin::parse(image).is_ok())].concat()
}

pub fn zebins() -> Vec<Vec<u8>> {
    recorded_images(|image| Zebin::parse(image).is_ok())
}

/// An `ar` archive of these members, whose names are written as given.
pub fn archive<'a>(members: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    let mut bytes = b"!<arch>\n".to_vec();
    for (name, data) in members {
        bytes.extend(format!("{name:16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", 0, 0, 0, 644, data.len()).bytes());
        bytes.extend(data);
        bytes.resize(bytes.len().next_multiple_of(2), 0);
    }
    bytes
}

pub fn packages() -> Vec<Vec<u8>> {
    // In the one of headers alone, most edits fall on a header.
    let headers =
        archive([("//", &b"a_name_of_over_15_bytes/\n"[..]), ("/0", b"odd"), ("pad_0/", b""), ("#1/4", b"name")]);
    let linked = zebins().into_iter().map(|zebin| {
        let manifest = ("modules.pkg.yml/", &b"units :\n"[..]);
        [archive([("0/", &zebin[..]), manifest, ("1/", &zebin)]), archive([manifest, ("0/", &zebin)])].join(SEPARATOR)
    });
    linked.chain([headers]).collect()
}

pub fn images() -> Vec<Vec<u8>> {
    recorded_images(|image| KernelLines::parse(image).is_none())
}

/// As CPython's line tables, an Intel GPU's stall records and perf's records.
pub fn tables(choices: Choices, input: &[u8]) -> Option<()> {
    for offset in offsets(choices, input.len() as u64) {
        in_table_of_3_10(input, i32::from_le_bytes(choices), offset);
        in_location_table(input, i32::from_le_bytes(choices), offset);
    }
    let mut histogram = Histogram::default();
    [Layout::Pvc, Layout::Xe2].into_iter().for_each(|layout| layout.count(input.as_chunks().0, &mut histogram));
    assert!(histogram.len() <= input.len() / 64);
    assert!(perf::parse_records(input).len() <= input.len() / 8);
    Some(())
}

pub fn tables_seeds() -> Vec<Vec<u8>> {
    let record = |kind: u64, body: &[u64]| [&[kind | (body.len() as u64 * 8 + 8) << 48], body].concat();
    let records = [record(9, &[0x4000, 7]), record(1, &[1, 0x4000, 0x1000, 0, 0x612f, 5]), record(2, &[0, 3])].concat();
    let locations = b"\x80\x00\xd8\x04\x05\xe8\x42\x01\xf0\x03\x01\x05\x06\xf8".to_vec();
    let past_the_address_space = record(1, &[1, u64::MAX, 0x1000, 0, 0x612f, 5]);
    let bytes = |words: Vec<u64>| words.into_iter().flat_map(u64::to_le_bytes).collect();
    vec![bytes(records), bytes(past_the_address_space), locations]
}
