// Runs the command, and opens what it wrote in Chromium.

import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** @param {string[]} words */
export function aiflame(...words) {
  return spawnSync(process.env.SUITE_COMMAND ?? "aiflame", words, { encoding: "utf8", maxBuffer: 1 << 30 });
}

/** @param {string[]} words */
export function output(...words) {
  const { status, stdout, stderr } = aiflame(...words);
  if (status !== 0) throw new Error(`aiflame ${words.join(" ")} ended with ${status}: ${stderr}`);
  return stdout;
}

export function launchChromium() {
  const executablePath = (process.env.PATH ?? "")
    .split(delimiter)
    .map((folder) => join(folder, "chromium"))
    .find(existsSync);
  if (!executablePath) throw new Error("there is no chromium on PATH; `make test` provides it");
  return chromium.launch({
    executablePath,
    args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"],
  });
}

/** @param {string} file */
export function addressOf(file) {
  return pathToFileURL(resolve(file)).href;
}
