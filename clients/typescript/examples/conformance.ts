// The scenario of clients/conformance, in TypeScript.

import { once } from "node:events";
import type { Duration, Timestamp } from "@bufbuild/protobuf/wkt";
import { BatchgateError, connect, paginate } from "batchgate";
import { ComputeNodeReimageOption } from "batchgate/v1/node_pb";
import { TaskState } from "batchgate/v1/task_pb";

const { BATCHGATE_ADDRESS: address, BATCHGATE_CA_FILE: caFile, BATCHGATE_TOKEN: token } = process.env;

function say(name: string, ...values: unknown[]): void {
  console.log(`${name}=${values.join(" ")}`);
}

function exactly(time?: Timestamp | Duration): string | undefined {
  return time && `${time.seconds}.${String(time.nanos).padStart(9, "0")}`;
}

async function failure(call: Promise<unknown>): Promise<BatchgateError> {
  const outcome = await call.catch((error: unknown) => error);
  if (outcome instanceof BatchgateError) return outcome;
  throw new Error("expected a BatchgateError", { cause: outcome });
}

const client = connect(address, { caFile, token });

await client.pools.createPool({
  pool: {
    id: "p",
    vmSize: "standard_d4s_v5",
    targetDedicatedNodes: 1,
    virtualMachineConfiguration: {
      imageReference: { publisher: "canonical" },
      nodeAgentSkuId: "batch.node.ubuntu 24.04",
    },
  },
});
await client.jobs.createJob({ job: { id: "j", poolInfo: { poolId: "p" } } });
for (const id of ["t1", "t2", "t3", "t4", "t5"]) {
  await client.tasks.createTask({ jobId: "j", task: { id, commandLine: "sleep 1" } });
}

const listed = [];
for await (const task of paginate(client.tasks.listTasks, { jobId: "j", pageSize: 2 })) listed.push(task.id);
say("listed", listed);

let announced = false;
let sawTrouble = false;
const onTrouble = () => (sawTrouble = true);
for await (const { samples } of client.watchTasks("j", { pollIntervalMs: 1000, onTrouble })) {
  const ids = [...samples.keys()].sort();
  const done = ids.filter((id) => samples.get(id)?.state === TaskState.COMPLETED);
  if (done.length === 5 && !announced) {
    announced = true;
    say("completed", done);
  }
  if (done.includes("t6")) {
    say("watched", ids);
    say("saw_trouble", sawTrouble);
    break;
  }
}
say("left", "watch");
await once(process.stdin, "data");
process.stdin.destroy();

const { poolId, nodeId } = (await client.tasks.getTask({ jobId: "j", taskId: "t1" })).task?.nodeInfo ?? {};
await client.nodes.reimageNode({
  poolId,
  nodeId,
  nodeReimageOption: ComputeNodeReimageOption.TASK_COMPLETION,
});
say("reimaged_in", poolId);

const { task } = await client.tasks.getTask({
  account: "exact",
  jobId: "j",
  taskId: "t",
  includeStats: true,
});
say("read_iops", task?.stats?.readIops);
say("start_time", exactly(task?.stats?.startTime));
say("user_cpu_time", exactly(task?.stats?.userCpuTime));
say("max_wall_clock_time", exactly(task?.constraints?.maxWallClockTime));
say("node_id", task?.nodeInfo?.nodeId);
say("has_exit_code", task?.executionInfo?.exitCode !== undefined);

const missing = await failure(client.pools.getPool({ poolId: "missing" }));
say("missing", missing.status, missing.batchCode, Boolean(missing.requestId));
const lost = await failure(client.pools.deletePool({ account: "exact", poolId: "lost" }));
say("lost_write", lost.status, lost.safeToRepeat);
client.close();

const stranger = connect(address, { caFile, token: "wrong" });
say("wrong_token", (await failure(stranger.pools.listPools({}))).status);
stranger.close();
