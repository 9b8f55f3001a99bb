//! Defines the views, which say what the width of a flame graph measures, and builds their graphs.

pub(crate) mod builder;
mod host;
mod host_nodes;
pub mod sliced;
mod step_samples;

use crate::study::Study;
use profile::{Launches, Profile, Quality, Scaling};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum View {
    /// Device time; a kernel's is divided among its sampled instructions
    Time,
    /// Stall samples, as the hardware counted them
    Stalls,
    /// Kernel launches
    Launches,
    /// Time in which a device had no work, by what the host was doing
    Idle,
    /// Host time blocked on the device
    Wait,
    /// Bytes copied, filled and mapped
    Bytes,
    /// Wall time of the host's threads, running or waiting
    Wall,
    /// Time of the host's threads on a processor
    Cpu,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Frames {
    All,
    /// Only the program's own code, modules, operators, ranges and kernels
    User,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Ns,
    Samples,
    Count,
    Bytes,
}

impl View {
    /// Returns the view that these inputs get unless the user chooses one.
    pub fn default_for(profiles: &[&Profile]) -> Self {
        if profiles.iter().all(|profile| profile.is_only_sampled()) { Self::Wall } else { Self::Time }
    }

    pub fn is_of_samples(self) -> bool {
        matches!(self, Self::Wall | Self::Cpu)
    }

    /// Returns how the view's weights were scaled. The host is sampled throughout, and idle time is that of the timeline.
    pub fn scaling(self, quality: &Quality) -> Option<Scaling> {
        quality.scaling.filter(|_| !self.is_of_samples() && self != Self::Idle)
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Time | Self::Idle | Self::Wait | Self::Wall | Self::Cpu => Unit::Ns,
            Self::Stalls => Unit::Samples,
            Self::Launches => Unit::Count,
            Self::Bytes => Unit::Bytes,
        }
    }

    /// Names what the view measures. `is_on_host` says that operators on the CPU are the only work.
    pub fn measure(self, is_on_host: bool) -> &'static str {
        match self {
            Self::Time if is_on_host => "time in operators",
            Self::Time => "device time",
            Self::Stalls => "stall samples",
            Self::Launches if is_on_host => "calls of operators",
            Self::Launches => "kernel launches",
            Self::Idle if is_on_host => "time outside operators",
            Self::Idle => "device idle time",
            Self::Wait => "host time blocked on the device",
            Self::Bytes => "bytes transferred",
            Self::Wall => "wall time of threads",
            Self::Cpu => "CPU time of threads",
        }
    }

    pub(crate) fn no_data(self, study: &Study) -> String {
        format!("there is no data for a graph of {}: {}", self.measure(false), self.missing_data_hint(study))
    }

    pub fn missing_data_hint(self, study: &Study) -> &'static str {
        let (profile, selection) = (&study.profile, &study.selection);
        let has_stalls = |row: &Launches| row.samples.iter().any(|samples| samples.stalls.is_some());
        let is_untimed = || profile.launches.iter().all(|row| row.device_ns == 0);
        match self {
            Self::Wall | Self::Cpu if profile.sampled.is_empty() => {
                "it needs a run folder that was recorded with host sampling on, and lasted for 50 ms or more"
            }
            Self::Wall | Self::Cpu if selection.narrows_time() || selection.narrows_work() => {
                "no sample of that kind is in the selection. Widen it"
            }
            Self::Wall => "every thread was parked. `--by thread` shows them",
            Self::Cpu => "no thread was seen running. Try `--view wall`",
            _ if study.is_only_sampled => "the input holds no kernel launch or transfer. Try `--view wall`",
            _ if profile.launches.is_empty() && (selection.narrows_time() || selection.narrows_work()) => {
                "no kernel launch or transfer is in the selection. Widen it"
            }
            _ if profile.launches.is_empty() && !study.iterations.is_empty() => {
                "the input has only the times of iterations. Try `--table iterations`, or name its folder"
            }
            _ if profile.launches.is_empty() && profile.quality.launches_without_kernels > 0 => {
                "the kernels of the input's launches are missing"
            }
            _ if profile.launches.is_empty() => {
                "the input holds no kernel launch or transfer. Profile a run that uses a device"
            }
            Self::Time if is_untimed() && profile.launches.iter().any(has_stalls) => {
                "no launch could be timed, but some have samples. Try `--view stalls`"
            }
            Self::Time => {
                "no launch had finished when the record ended. Let the program wait for its work, or try `--view launches`"
            }
            Self::Stalls if profile.launches.iter().any(|launches| !launches.pipes.is_empty()) => {
                "an Ascend profile counts how busy each pipe was, which says nothing of stalls. `--view time` has the pipes"
            }
            Self::Stalls => {
                "they come from an aiflame recording, with sampling on, on an NVIDIA or Intel GPU whose counters this \
                 user may read, or on a processor that offers the perf events stalled-cycles-frontend or \
                 stalled-cycles-backend, which most virtual machines hide. Try `--view time`"
            }
            Self::Launches => "the program made transfers only. Try `--view bytes`",
            Self::Idle if study.devices.iter().any(|device| device.utilisation.is_some()) => {
                "the devices had work throughout. Try `--view time`"
            }
            Self::Idle => "it needs a timeline of timed launches. Record with `--timeline-mb` above 0",
            Self::Wait => {
                "they come from calls such as clFinish, cudaStreamSynchronize and blocking copies, and the program made none"
            }
            Self::Bytes => "they come from copies, fills and maps, and the program enqueued none",
        }
    }
}
