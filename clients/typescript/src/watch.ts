import timers from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import {
  type Duration,
  durationFromMs,
  durationMs,
  type Timestamp,
  timestampNow,
} from "@bufbuild/protobuf/wkt";
import type { CallOptions } from "@connectrpc/connect";
import { BatchgateError, type Status } from "./errors.js";
import type { Checkpoint, PollFailure } from "./gen/batchgate/v1/sample_pb.js";
import { linked } from "./signals.js";

/** Why a watch has no fresh figures. It keeps trying. */
export interface Trouble {
  /** Batch's code or the gateway's; failing that a gRPC status, `NO_HEARTBEAT` or `STREAM_ENDED`. */
  readonly reason: string;
  readonly message: string;
  /** When the outage began. */
  readonly since: Timestamp;
  /** True if the stream is open and the gateway's polls of Batch fail; false if the stream broke. */
  readonly connected: boolean;
}

/** All that one poll found. Later polls leave it as it is. */
export interface Snapshot<Sample> {
  /** By id. Snapshots share the samples, so do not edit one. */
  readonly samples: ReadonlyMap<string, Sample>;
  /** New or different since the previous snapshot. */
  readonly updatedIds: readonly string[];
  readonly removedIds: readonly string[];
  /** When that poll began, by the gateway's clock. */
  readonly readTime: Timestamp;
  /** True when the last set comes again because fresh figures have stopped. `trouble` says why. */
  readonly stale: boolean;
  readonly trouble?: Trouble;
}

export interface WatchOptions {
  /** The account's alias, if not the client's. */
  account?: string;
  /** How often to poll Batch. */
  pollIntervalMs?: number;
  /** Ends the watch, which throws the signal's reason. */
  signal?: AbortSignal;
  /** Hears of each new kind of trouble, in place of a process warning. Throw from it to give up. */
  onTrouble?: (trouble: Trouble) => unknown;
}

/** A snapshot after each poll, through outages, until you leave or an error comes that waiting cannot mend. */
export type Watch<Sample> = AsyncGenerator<Snapshot<Sample>, void, undefined>;

interface Step<Sample> {
  resync: boolean;
  updated: Sample[];
  removedIds: string[];
  checkpoint?: Checkpoint;
  pollFailure?: PollFailure;
  heartbeatInterval?: Duration;
}

type Start<Sample> = (
  common: { account?: string; pollInterval?: Duration; resumeToken: string },
  options: CallOptions,
) => AsyncIterable<Step<Sample>>;

const USUAL_HEARTBEAT_MS = 15_000;
const SILENT_HEARTBEATS = 2;
const FIRST_BACKOFF_MS = 250;
const LONGEST_BACKOFF_MS = 15_000;
const PASSING = new Set<Status>([
  "UNAVAILABLE",
  "RESOURCE_EXHAUSTED",
  // A proxy that cuts a stream gives one of these.
  "CANCELLED",
  "DEADLINE_EXCEEDED",
  "INTERNAL",
  "UNKNOWN",
]);

/** Whether waiting may mend it. */
function mayPass({ status, reason, metadata, retryAfterMs }: BatchgateError): boolean {
  if (status === "RESOURCE_EXHAUSTED" && retryAfterMs === undefined) {
    // With no reason, it is gRPC's own refusal of too large a message.
    return reason !== undefined && metadata.permanent !== "true";
  }
  return PASSING.has(status);
}

/** Turns a statistics stream, and as many more as it takes, into whole sets of samples. */
export async function* watch<Sample extends { id: string }>(
  start: Start<Sample>,
  closed: AbortSignal,
  { account, pollIntervalMs, signal, onTrouble = warn }: WatchOptions,
): Watch<Sample> {
  const pollInterval = pollIntervalMs === undefined ? undefined : durationFromMs(Math.round(pollIntervalMs));
  const set = new SampleSet<Sample>();
  const resume = (signal: AbortSignal) =>
    start({ account, pollInterval, resumeToken: set.token }, { signal });
  let latest: Snapshot<Sample> | undefined;
  let trouble: Trouble | undefined;

  const life = linked(closed, signal);
  try {
    for await (const event of reconnecting(resume, life.signal)) {
      if (!("reason" in event)) {
        const snapshot = set.apply(event);
        if (!snapshot) continue;
        trouble = undefined;
        yield (latest = snapshot);
      } else if (event.reason !== trouble?.reason || event.connected !== trouble.connected) {
        trouble = { ...event, since: (trouble ?? event).since };
        await onTrouble(trouble);
        if (latest) yield { ...latest, updatedIds: [], removedIds: [], stale: true, trouble };
      }
    }
  } catch (error) {
    throw life.signal.aborted ? life.signal.reason : error;
  } finally {
    life.abort();
  }
}

function warn({ reason, message }: Trouble): void {
  process.emitWarning(
    `a watch has no fresh figures: ${JSON.stringify(`${reason}: ${message}`)}`,
    "BatchgateWarning",
  );
}

/** The samples as they arrive. `token` is empty unless they are whole. */
class SampleSet<Sample extends { id: string }> {
  token = "";
  #whole: ReadonlyMap<string, Sample> = new Map();
  readonly #arriving = new Map<string, Sample>();
  readonly #touched = new Set<string>();

  apply({ resync, updated, removedIds, checkpoint }: Step<Sample>): Snapshot<Sample> | undefined {
    if (resync || updated.length || removedIds.length) this.token = "";
    if (resync) {
      for (const id of this.#arriving.keys()) this.#touched.add(id);
      this.#arriving.clear();
    }
    for (const sample of updated) {
      this.#touched.add(sample.id);
      this.#arriving.set(sample.id, sample);
    }
    for (const id of removedIds) {
      this.#touched.add(id);
      this.#arriving.delete(id);
    }
    return checkpoint && this.#seal(checkpoint);
  }

  #seal({ resumeToken, readTime = timestampNow() }: Checkpoint): Snapshot<Sample> {
    this.token = resumeToken;
    const changed = [...this.#touched].filter(
      (id) => !isDeepStrictEqual(this.#arriving.get(id), this.#whole.get(id)),
    );
    this.#touched.clear();
    if (changed.length) this.#whole = new Map(this.#arriving);
    return {
      samples: this.#whole,
      updatedIds: changed.filter((id) => this.#whole.has(id)),
      removedIds: changed.filter((id) => !this.#whole.has(id)),
      readTime,
      stale: false,
    };
  }
}

/** The steps of one call after another, and a `Trouble` for each break and each failed poll. */
async function* reconnecting<Sample>(
  resume: (signal: AbortSignal) => AsyncIterable<Step<Sample>>,
  signal: AbortSignal,
): AsyncGenerator<Step<Sample> | Trouble> {
  let patienceMs = USUAL_HEARTBEAT_MS * SILENT_HEARTBEATS;
  let backoffMs = FIRST_BACKOFF_MS;
  for (;;) {
    const call = linked(signal);
    const listen = () => setTimeout(() => call.abort(), patienceMs);
    let silence = listen();
    let broke = { reason: "STREAM_ENDED", message: "The gateway ended the stream." };
    let askedMs = 0;
    try {
      for await (const step of resume(call.signal)) {
        clearTimeout(silence); // The time that the caller takes over a snapshot is no silence.
        if (step.heartbeatInterval)
          patienceMs = durationMs(step.heartbeatInterval) * SILENT_HEARTBEATS || patienceMs;
        if (step.checkpoint) backoffMs = FIRST_BACKOFF_MS;
        yield step;
        if (step.pollFailure) {
          const { reason, message, since = timestampNow() } = step.pollFailure;
          yield { reason, message, since, connected: true };
        }
        silence = listen();
      }
    } catch (error) {
      signal.throwIfAborted();
      if (call.signal.aborted) {
        broke = { reason: "NO_HEARTBEAT", message: `No message came for ${patienceMs / 1000} s.` };
      } else if (error instanceof BatchgateError && mayPass(error)) {
        broke = { reason: error.reason ?? error.status, message: error.message };
        askedMs = error.retryAfterMs ?? 0;
      } else {
        throw error;
      }
    } finally {
      clearTimeout(silence);
      call.abort();
    }
    yield { ...broke, since: timestampNow(), connected: false };
    await timers.setTimeout(askedMs + (backoffMs * (1 + Math.random())) / 2, undefined, { signal });
    backoffMs = Math.min(backoffMs * 2, LONGEST_BACKOFF_MS);
  }
}
