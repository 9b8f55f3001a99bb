// Gives each figure of a rank the same title on every page.

/** @type {{key: "compute_ns" | "overlap_ns" | "communication_ns" | "other_ns", title: string, hint: string, colour: string}[]} */
export const RANK_PARTS = [
  {
    key: "compute_ns",
    title: "Compute",
    hint: "In kernels, with no communication beside them",
    colour: "var(--kernel_ns)",
  },
  { key: "overlap_ns", title: "Overlap", hint: "In kernels and communication at once", colour: "var(--memcpy_ns)" },
  {
    key: "communication_ns",
    title: "Communication",
    hint: "With no computing beside it",
    colour: "var(--communication_ns)",
  },
  { key: "other_ns", title: "Neither", hint: "Neither computing nor communicating", colour: "var(--other_ns)" },
];

/** The last three parts add up to the first. @type {{key: keyof CollectiveStats, title: string, hint: string}[]} */
export const COLLECTIVE_PARTS = [
  { key: "collective_ns", title: "In collectives", hint: "With or without computing beside them" },
  {
    key: "waiting_ns",
    title: "Waiting",
    hint: "In collectives, for other ranks to arrive. On Ascend, HCCL’s own figure",
  },
  {
    key: "transfer_ns",
    title: "Transfer",
    hint: "In collectives, once all ranks had arrived. On Ascend, HCCL’s own figure",
  },
  { key: "idle_ns", title: "Idle in HCCL", hint: "What HCCL’s own account counts as neither transfer nor waiting" },
];

/** The map of ranks by steps can show these measures. @type {{key: keyof RankTime, title: string}[]} */
export const RANK_MEASURES = [
  COLLECTIVE_PARTS[1],
  COLLECTIVE_PARTS[0],
  { key: "total_ns", title: "Step time" },
  ...RANK_PARTS.filter(({ key }) => key !== "overlap_ns"),
];
