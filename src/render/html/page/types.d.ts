// What the Rust beside this folder writes into the file.

type Data = ReportData | DiffData;
type Unit = "ns" | "bytes" | "count" | "samples" | "share" | "ratio" | "id";
type Child = Node | string | null | undefined | false | Child[];
/** Null if it was not measured. */
type Figure = number | null;

/** A list of numbers, which `column` unpacks. */
interface Packed {
  packing: "plain" | "delta" | "float";
  offset: number;
  length: number;
}

interface Label {
  name: string;
  kind:
    | "python"
    | "annotation"
    | "c"
    | "cpp"
    | "neutral"
    | "boundary"
    | "file"
    | "kernel"
    | "source"
    | "instruction"
    | "offset";
  isUsers: boolean;
  file: string | null;
  line: number | null;
  path: string | null;
}

interface PackedTree {
  labels: Label[];
  label: Packed;
  /** How many nodes earlier the parent is; 0 for a root. */
  backToParent: Packed;
}

/** See src/analysis/views/sliced.rs for rows, slices and shares. */
interface View {
  name: string;
  unit: Unit;
  measure: string;
  /** What would provide the data, if there is none. */
  missing: string | null;
  layer: { series: number; wholes: Packed; amounts: Packed; row: Packed; node: Packed; weight: Packed } | null;
}

interface Heat {
  startNs: number;
  cellNs: number;
  cells: number;
  rows: number;
  isCut: boolean;
  isWhole: boolean;
  processes: number[];
  /** All cells of each of `processes` in turn, from 0 to `full`. */
  busy: Packed;
  full: number;
}

interface Tally {
  samples: number;
  /** Most first. */
  stalls: [string, number][];
}

interface Listing extends Tally {
  kernel: string;
  /** What there is to say of each source file, and whether its text is known to be what ran. */
  files: [string, boolean][];
  places: (Tally & { file: string | null; line: number | null; function: string | null; text: string | null })[];
  instructions: (Tally & { place: number; function: string | null; offset: string; text: string | null })[];
  instructionsLeftOut: number;
}

interface AllocationSite {
  operator: string | null;
  module: string | null;
  file: string | null;
  line: number | null;
  backward: boolean;
}

interface Pool {
  process: number;
  device: string;
}

interface HotLine {
  weight: number;
  /** By series. */
  rows: Packed[];
  name: string;
  file: string;
  line: number;
  path: string | null;
}

/** Places in the report's lists, from 1, for each row of one series. A call is one operator at one stack. */
interface Owners extends Record<"kernel" | "module" | "isBackward" | "call", Packed> {
  series: number;
  /** For each call. Its parent is an earlier one. */
  callOperator: Packed;
  callParent: Packed;
}

interface ReportData {
  kind: "report";
  report: ReportJson;
  inputs: string[];
  /** The flags that narrowed the whole report. */
  selection: string[];
  view: string;
  frames: "all" | "user" | null;
  source: "left_out" | "from_input" | "from_files";
  hasSteps: boolean;
  losses: [number, string][];
  hotLines: HotLine[];
  /** For each item of the advice, its rows in each series. */
  adviceRows: (Packed[] | null)[];
  owners: Owners | null;
  shortNames: [string, string][];
  tree: PackedTree;
  views: View[];
  /** A slice's step is its place in `steps`, from 1. */
  series: { process: Packed; slices: { cell: Packed; step: Packed; row: Packed } | null }[];
  steps: number[];
  heat: Heat | null;
  listings: Listing[];
  stallReasons: { name: string; meaning: string; remedy: string | null }[];
  pipes: { name: string; work: string; remedy: string }[];
  /** Each path with its lines, and with a caveat unless they are known to be what ran. */
  excerpts: [string, [number, string][], string | null][];
  filesRead: string[];
  /** Each path with the reason. */
  filesLeftOut: [string, string][];
  blocks: {
    pools: (Pool & { site: Packed; timeNs: Packed; bytes: Packed; lifetimeNsPlusOne: Packed })[];
    sites: AllocationSite[];
    limit: number | null;
  };
}

interface DiffData {
  kind: "diff";
  diff: DiffJson;
  frames: "all" | "user" | null;
  measure: string;
  /** Whether the work of both runs was operators on the processor. */
  isOnHost: boolean;
  shortNames: [string, string][];
  tree: PackedTree;
  /** Each node's own weight. */
  before: Packed;
  after: Packed;
}

interface Page<D> {
  id: string;
  title: string;
  draw: (data: D) => Child;
  /** Its tab is fainter if not. */
  hasData?: (data: D) => boolean;
}

interface Excerpt {
  lines: [number, string][];
  caveat?: string | null;
}
