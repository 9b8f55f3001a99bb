//! Identifies the run that a process belongs to, and the process's rank in it.

use std::fmt;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use super::records::Rank;

/// This variable passes the run to child processes. The format of its value is private to one build of aiflame.
pub const RUN_VARIABLE: &str = "AIFLAME_INTERNAL_RUN";
const JOB_ID_VARIABLES: [&str; 4] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"];
/// Lists the variables that give a rank, each with one that must also be set. Inner launchers come first.
const RANK_VARIABLES: [(&str, Option<&str>); 6] = [
    // Without `WORLD_SIZE`, a name as plain as `RANK` could mean anything.
    ("RANK", Some("WORLD_SIZE")),
    ("OMPI_COMM_WORLD_RANK", None),
    ("PMI_RANK", None),
    ("PMIX_RANK", None),
    ("PALS_RANKID", None),
    // A batch script has `SLURM_PROCID` too, but it is not a task of a job step.
    ("SLURM_PROCID", Some("SLURM_STEP_ID")),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub id: String,
    pub start_unix_ns: u64,
    /// This is the first process of a bare preload. It is `None` under `aiflame record`, which draws the graph itself.
    pub root_pid: Option<u32>,
}

impl Run {
    pub fn begin(root_pid: Option<u32>) -> Self {
        let start_unix_ns = unix_ns();
        let id = parallel_step().unwrap_or_else(|| format!("{start_unix_ns}-{}", std::process::id()));
        Self { id, start_unix_ns, root_pid }
    }

    pub fn inherited() -> Option<Self> {
        let value = variable(RUN_VARIABLE)?;
        let mut fields = value.splitn(3, ',');
        let start_unix_ns = fields.next()?.parse().ok()?;
        let root_pid = Some(fields.next()?.parse().ok()?).filter(|&pid| pid != 0);
        Some(Self { id: fields.next()?.to_owned(), start_unix_ns, root_pid })
    }

    pub fn default_folder(&self) -> PathBuf {
        let job_id = JOB_ID_VARIABLES.into_iter().find_map(variable);
        let name = job_id.map_or_else(|| time_name(self.start_unix_ns), |id| id.replace('/', "-"));
        format!("aiflame-{name}").into()
    }
}

impl fmt::Display for Run {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{},{},{}", self.start_unix_ns, self.root_pid.unwrap_or(0), self.id)
    }
}

/// Returns a run id that the tasks of one `srun` share, since none inherits from another. A step of one task gets none:
/// it may be a shell, in which every command is a run of its own.
fn parallel_step() -> Option<String> {
    let (job, step) = (variable("SLURM_JOB_ID")?, variable("SLURM_STEP_ID")?);
    let restarts = variable("SLURM_RESTART_COUNT").unwrap_or_default();
    (variable("SLURM_STEP_NUM_TASKS").as_deref() != Some("1")).then(|| format!("slurm-{job}.{step}.{restarts}"))
}

pub fn rank() -> Option<Rank> {
    let mut names = RANK_VARIABLES.into_iter().filter(|(_, beside)| beside.is_none_or(|name| variable(name).is_some()));
    names.find_map(|(name, _)| variable(name)?.parse().ok()).map(Rank)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn unix_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_nanos() as u64)
}

/// Formats a time for a file name. Milliseconds keep apart commands started in one second. It is in UTC, because
/// finding the local zone would add a millisecond to every preloaded command.
pub fn time_name(unix_ns: u64) -> String {
    let moment = jiff::Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default();
    moment.strftime("%Y%m%d-%H%M%S-%3f").to_string()
}

pub const NO_LAUNCHES: &str = "no kernel launches were recorded. Check that the program uses CUDA, Level Zero, Ascend or \
    OpenCL and finds a device (`aiflame doctor` lists them), that an OpenCL loader supports layers (ocl-icd 2.3 or \
    later, or the Khronos loader), and that LD_PRELOAD, CUDA_INJECTION64_PATH and OPENCL_LAYERS reach the process that \
    launches. If a library's constructor calls the runtime, use `aiflame record`. For PyTorch on the processor of a \
    machine that has an accelerator, pass `--backends cpu`";
