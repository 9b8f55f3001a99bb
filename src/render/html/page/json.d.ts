// Declares what the page reads of docs/report.schema.json and docs/diff.schema.json, which explain each field.

type Figures<Key extends string> = Record<Key, Figure>;
type DurationStats = Figures<"mean_ns" | "min_ns" | "p50_ns" | "p99_ns" | "max_ns">;
type StepPart =
  | "kernel_ns"
  | "memcpy_ns"
  | "memset_ns"
  | "communication_ns"
  | "runtime_ns"
  | "dataloader_ns"
  | "cpu_exec_ns"
  | "other_ns";
type Breakdown = Figures<StepPart> & { process: number; total_ns: number };
type Step = Breakdown & { step: number; launches: number };
type Calls = { name: string; calls: number; total_ns: Figure };
type Occupancy = Figures<"blocks_per_multiprocessor" | "occupancy">;
type ShapedLaunches = Occupancy &
  Figures<"registers_per_thread" | "shared_memory_bytes" | "calls" | "total_ns"> & {
    grid: number[] | null;
    block: number[] | null;
  };
type OperatorCost = Figures<
  | "calls"
  | "self_host_ns"
  | "total_host_ns"
  | "self_charged_ns"
  | "total_charged_ns"
  | "total_device_ns"
  | "total_tensor_core_ns"
> & { tensor_core_eligible: boolean };
type CollectiveStats = Figures<
  "rank" | "calls" | "unmatched_calls" | "bytes" | "collective_ns" | "transfer_ns" | "waiting_ns" | "idle_ns"
> & { process: number };
type RankTime = CollectiveStats &
  Record<"total_ns" | "compute_ns" | "overlap_ns" | "communication_ns" | "other_ns", number>;
type CurvePoint = Pool & { time_ns: number; allocated_bytes: number; reserved_bytes: Figure };

interface Kernel extends Calls, DurationStats, Occupancy {
  charged_ns: Figure;
  share: Figure;
  samples: Figure;
  communication: boolean;
  tensor_cores: boolean | null;
  data_type: string | null;
  latency_p50_ns: Figure;
  shapes: ShapedLaunches[] | null;
  operators: (ShapedLaunches & { operator: string | null })[] | null;
  core_type: string | null;
  operator_type: string | null;
  bound_pipe: string | null;
  pipes: { name: string; busy_share: number; total_ns: Figure }[] | null;
}

interface Operator extends OperatorCost {
  name: string;
  inputs: (OperatorCost & { types: string[]; shapes: number[][] })[] | null;
  stacks: (OperatorCost & { frames: string[] })[];
}

type Rates = Figures<
  "flops_per_second" | "bytes_per_second" | "flops_per_byte" | "compute_share" | "bandwidth_share" | "roof_share"
> & { executions: number; total_ns: number; bound: string | null; above_peak: boolean };
type RatedOperator = Rates & { name: string; precision: string | null; inputs: (Rates & { shapes: number[][] })[] };
type StepFlops = Record<"process" | "step" | "total_ns" | "flops" | "flops_per_second", number> &
  Figures<"utilisation" | "least_utilisation"> & { complete: boolean };

interface Efficiency {
  total_ns: number;
  covered_share: number;
  peaks: { name: string; source: string | null; bytes_per_second: Figure; flops_per_second: Figures<string> }[];
  operators: RatedOperator[];
  steps: StepFlops[] | null;
  median_step: StepFlops | null;
}

interface Advice extends Figures<"saving_ns" | "saving_share" | "line"> {
  rule: string;
  finding: string;
  action: string;
  file: string | null;
  process: number;
  processes: number;
  evidence: Record<string, number | string>;
}

interface Memory {
  peaks: (Pool & { allocated_bytes: number; reserved_bytes: Figure })[];
  operators: (Figures<"allocations" | "allocated_bytes" | "freed_bytes" | "net_bytes" | "total_allocated_bytes"> & {
    name: string | null;
    device: string;
  })[];
  holders:
    (Pool & AllocationSite & { kind: "recorded" | "earlier" | "unseen_frees"; bytes: number; blocks: Figure })[] | null;
  curves: CurvePoint[] | null;
}

interface Distributed {
  ranks: (RankTime & Figures<"late_calls" | "delay_ns"> & { host: string | null })[];
  steps: (RankTime & { step: number })[];
  collectives: (CollectiveStats & { name: string })[];
  links: (Figures<"rank" | "bytes" | "transfer_ns" | "bytes_per_second"> & { name: string; process: number })[] | null;
  late_rank: Record<"process" | "late_calls" | "matched_calls" | "delay_ns", number> | null;
}

type ThreadTimes = Record<"wall_ns" | "parked_ns" | "cpu_ns", number>;
type Host = ThreadTimes & {
  elapsed_ns: number;
  states: { name: string; wall_ns: number }[];
  processes: { timeline_is_whole: boolean }[];
  threads: { tid: Figure }[];
  functions: (ThreadTimes & { name: string; mostly: string })[];
};

interface ReportJson {
  host: Host | null;
  processes: {
    program: string;
    host: string | null;
    pid: Figure;
    rank: Figure;
    complete: boolean | null;
    timeline: { whole: boolean } | null;
  }[];
  devices: (Figures<"utilisation" | "sm_efficiency" | "occupancy" | "idle_ns"> & {
    name: string;
    process: number;
    device: number;
    is_host: boolean;
  })[];
  quality: {
    notes: string[];
    estimated_ns: number;
    launches_without_kernels: number;
    scaling: { recorded_ns: number; covered_ns: number; error: number | null } | null;
  };
  kernels: Kernel[];
  tensor_cores: { share: number; unknown_share: number } | null;
  transfers: (Calls & { bytes: Figure; share: Figure })[];
  lines: { kernel: string; file: string; line: number; text: string | null; samples: number; total_ns: number }[];
  operators: Operator[] | null;
  efficiency: Efficiency | null;
  ranges:
    | (DurationStats & Figures<"calls" | "total_host_ns" | "total_device_ns" | "total_charged_ns"> & { name: string })[]
    | null;
  steps: Step[] | null;
  step_times: (DurationStats & { steps: number }) | null;
  periods: (Breakdown & { unseen_ns: number })[] | null;
  modules:
    | (Figures<
        | "parent"
        | "calls"
        | "operators"
        | "operator_host_ns"
        | "total_host_ns"
        | "self_charged_ns"
        | "total_charged_ns"
        | "backward_charged_ns"
        | "total_device_ns"
        | "backward_device_ns"
      > & { name: string; path: string | null; depth: number })[]
    | null;
  memory: Memory | null;
  distributed: Distributed | null;
  advice: Advice[] | null;
  api_calls:
    | (Figures<"calls" | "total_ns" | "mean_ns" | "min_ns" | "max_ns" | "launches" | "waited_ns"> & { name: string })[]
    | null;
  compilations: (Figures<"function_line" | "step" | "line" | "total_ns" | "count"> &
    Record<"function" | "function_file" | "id" | "file" | "reason", string | null> & {
      kind: string;
      outcome: string;
      recompilation: boolean | null;
      process: number;
    })[];
  core_types: (Calls & { share: Figure })[] | null;
  operator_types: (Calls & DurationStats & { core_type: string | null; share: Figure })[] | null;
  iterations:
    | (Figures<"device" | "model" | "iteration" | "total_ns" | "data_gap_ns" | "forward_backward_ns" | "refresh_ns"> & {
        process: number;
      })[]
    | null;
  overlap:
    | (Figures<
        | "device"
        | "step"
        | "total_ns"
        | "computing_ns"
        | "communication_ns"
        | "overlap_ns"
        | "exposed_communication_ns"
        | "free_ns"
        | "preparing_ns"
      > & { process: number })[]
    | null;
}

type Change = Record<"before" | "after" | "change", number>;
type Changes<Key extends string> = Record<Key, Change | null>;
type DiffRun = { inputs: string[]; programs: string[]; processes: number; steps: Figure; left_out_ns: number };

interface DiffJson {
  basis: "step" | "run";
  before: DiffRun;
  after: DiffRun;
  span_ns: Change | null;
  steady_span_ns: Change | null;
  view: { name: string; unit: Unit; total: Change };
  step: Changes<StepPart | "p50_ns" | "total_ns"> | null;
  kernels: (Changes<"calls" | "total_ns"> & { name: string })[] | null;
  operators: (Changes<"calls" | "self_device_ns" | "self_host_ns"> & { name: string })[] | null;
  frames: (Changes<"self" | "total"> & { name: string })[] | null;
  notes: string[];
}
