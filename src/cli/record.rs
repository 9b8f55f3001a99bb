//! `aiflame record`.

use std::env;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgMatches};

use super::draw::draw;
use super::library::{find_library, preload};
use super::{BAD_USAGE, child, tell};
use crate::capture::guest::log::Level;
use crate::capture::guest::threads::done_within;
use crate::capture::lifecycle::no_launches;
use crate::capture::recorder::options::{DECLARATIONS, Declaration, OUTPUT_VARIABLE, Options};
use crate::capture::session::FOLDER_PATIENCE;
use crate::recording::folder::RunFolder;
use crate::recording::run::{RUN_VARIABLE, Run};

/// As in a shell.
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    flags: Flags,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// The recording options that were given as flags.
struct Flags(Vec<(&'static Declaration, OsString)>);

impl clap::Args for Flags {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(DECLARATIONS.iter().map(|option| {
            let checked = OsStringValueParser::new()
                .try_map(|value| (option.set)(&mut Options::default(), &value).map(|()| value));
            Arg::new(option.flag)
                .long(option.flag)
                .short(option.short_flag)
                .value_name(option.value_name)
                .value_parser(checked)
                .help(format!("{} [env: {}]", option.help, option.variable))
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(
            DECLARATIONS
                .iter()
                .filter_map(|option| Some((option, matches.get_one::<OsString>(option.flag)?.clone())))
                .collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

pub fn run(Arguments { flags: Flags(flags), command: words }: Arguments) -> Result<ExitCode> {
    let flag_of =
        |variable| flags.iter().find(|(option, _)| option.variable == variable).map(|(_, value)| value.clone());
    let (options, complaints) = Options::from_variables(|variable| flag_of(variable).or_else(|| env::var_os(variable)));
    if !complaints.is_empty() {
        complaints.iter().for_each(tell);
        return Ok(ExitCode::from(BAD_USAGE));
    }
    let library = find_library()?;
    let run = Run::begin(None);
    let folder = options.run_folder(&run);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(flags.iter().map(|(option, value)| (option.variable, value)));
    command.env(OUTPUT_VARIABLE, std::path::absolute(&folder)?).env(RUN_VARIABLE, run.to_string());
    preload(&mut command, &library, &options)?;

    let prepare = move |folder: &Path| {
        let is_new = !folder.exists();
        RunFolder(folder).prepare_for(&run).map(|_| is_new)
    };
    let folder_is_new =
        unless_hung(&folder, prepare).with_context(|| format!("cannot use {} as the run folder", folder.display()))?;
    let ended = child::run(command);
    let has_recordings = unless_hung(&folder, |folder| {
        Ok(RunFolder(folder).recordings().is_ok_and(|recordings| !recordings.is_empty()))
    });
    if folder_is_new && matches!(has_recordings, Ok(false)) && options.output.is_none() {
        RunFolder(&folder).remove_if_unused();
    }
    let ended = match ended {
        Ok(ended) => ended,
        Err(error) => {
            tell(format_args!("cannot run {}: {error}", words[0].display()));
            return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE }));
        }
    };

    let messages = match has_recordings {
        Ok(true) => draw(&folder),
        Ok(false) => vec![no_launches()],
        Err(error) => vec![format!("no flame graph: cannot read {}: {error}", folder.display())],
    };
    if options.log > Level::Quiet {
        messages.iter().for_each(tell);
    }
    Ok(child::end_likewise(ended))
}

fn unless_hung(folder: &Path, work: impl FnOnce(&Path) -> io::Result<bool> + Send + 'static) -> io::Result<bool> {
    let folder = folder.to_owned();
    done_within(FOLDER_PATIENCE, move || work(&folder)).map_err(io::Error::other)?
}
