// A monitoring agent: prints each change to the pools, and to the tasks of one job.

import { durationMs, timestampDate } from "@bufbuild/protobuf/wkt";
import { type Client, connect, type Trouble, type Watch } from "batchgate";
import type { PoolSample, TaskSample } from "batchgate/v1/sample_pb";
import { TaskState } from "batchgate/v1/task_pb";

function describePool({ usableSlots, conditions }: PoolSample): string {
  return `slots=${usableSlots ?? "unknown"} conditions=${JSON.stringify(conditions.map((each) => each.message))}`;
}

function describeTask({ state = TaskState.UNSPECIFIED, nodeInfo, stats }: TaskSample): string {
  const cpu = stats?.userCpuTime ? `${durationMs(stats.userCpuTime)}ms` : "unknown";
  return `${TaskState[state]} node=${nodeInfo?.nodeId || "none"} user_cpu=${cpu}`;
}

function onTrouble({ since, reason, message }: Trouble): void {
  console.error(`stale since ${timestampDate(since).toISOString()}: ${reason} ${JSON.stringify(message)}`);
}

async function print<Sample>(kind: string, watch: Watch<Sample>, describe: (sample: Sample) => string) {
  for await (const { samples, updatedIds, removedIds } of watch) {
    for (const id of updatedIds) console.log(`${kind} ${id}: ${describe(samples.get(id)!)}`);
    for (const id of removedIds) console.log(`${kind} ${id}: deleted`);
  }
}

const [jobId, address] = process.argv.slice(2);
if (!jobId) {
  console.error("usage: node monitor.js JOB [HOST:PORT]");
  process.exit(2);
}
process.stdout.on("error", () => process.exit()); // The reader of a pipe has left.

let client: Client | undefined;
try {
  client = connect(address, { token: process.env.BATCHGATE_TOKEN || undefined });
  await Promise.all([
    print("pool", client.watchPools({ onTrouble }), describePool),
    print("task", client.watchTasks(jobId, { onTrouble }), describeTask),
  ]);
} catch (error) {
  console.error(String(error));
  process.exitCode = 1;
} finally {
  client?.close();
}
