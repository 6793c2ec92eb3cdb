import static batchgate.v1.ComputeNodeReimageOption.COMPUTE_NODE_REIMAGE_OPTION_TASK_COMPLETION;
import static batchgate.v1.TaskState.TASK_STATE_COMPLETED;
import static java.util.stream.Collectors.joining;

import batchgate.Client;
import batchgate.Failure;
import batchgate.Pages;
import batchgate.v1.CloudTask;
import batchgate.v1.CreateJobRequest;
import batchgate.v1.CreatePoolRequest;
import batchgate.v1.CreateTaskRequest;
import batchgate.v1.DeletePoolRequest;
import batchgate.v1.GetPoolRequest;
import batchgate.v1.GetTaskRequest;
import batchgate.v1.ListPoolsRequest;
import batchgate.v1.ListTasksRequest;
import batchgate.v1.ListTasksResponse;
import batchgate.v1.ReimageNodeRequest;
import batchgate.v1.TaskSample;
import batchgate.v1.WatchTaskStatisticsRequest;
import com.google.protobuf.Duration;
import io.grpc.StatusRuntimeException;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Locale;
import java.util.TreeSet;

/** The scenario of clients/conformance, in Java. */
public final class Conformance {
  public static void main(String[] args) throws IOException {
    try (var client = connect(System.getenv("BATCHGATE_TOKEN"))) {
      create(client);
      list(client);
      watch(client);
      say("left", "watch");
      System.in.read();
      reimage(client);
      readExactValues(client);
      failCalls(client);
    }
    try (var client = connect("wrong")) {
      say("wrong_token", failure(() -> client.pools().listPools(ListPoolsRequest.getDefaultInstance())).status());
    }
  }

  private static Client connect(String token) {
    return Client.newBuilder(System.getenv("BATCHGATE_ADDRESS"))
        .caFile(Path.of(System.getenv("BATCHGATE_CA_FILE")))
        .token(token)
        .connect();
  }

  private static void create(Client client) {
    var pool = CreatePoolRequest.newBuilder();
    pool.getPoolBuilder().setId("p").setVmSize("standard_d4s_v5").setTargetDedicatedNodes(1);
    var machine = pool.getPoolBuilder().getVirtualMachineConfigurationBuilder();
    machine.setNodeAgentSkuId("batch.node.ubuntu 24.04").getImageReferenceBuilder().setPublisher("canonical");
    client.pools().createPool(pool.build());
    var job = CreateJobRequest.newBuilder();
    job.getJobBuilder().setId("j").getPoolInfoBuilder().setPoolId("p");
    client.jobs().createJob(job.build());
    for (int number = 1; number <= 5; number++) {
      var task = CloudTask.newBuilder().setId("t" + number).setCommandLine("sleep 1");
      client.tasks().createTask(CreateTaskRequest.newBuilder().setJobId("j").setTask(task).build());
    }
  }

  private static void list(Client client) {
    var request = ListTasksRequest.newBuilder().setJobId("j").setPageSize(2).build();
    var tasks = Pages.items(client.tasks()::listTasks, request, ListTasksResponse::getTasksList);
    say("listed", tasks.map(CloudTask::getId).collect(joining(",")));
  }

  private static void watch(Client client) {
    var everySecond = Duration.newBuilder().setSeconds(1);
    var request = WatchTaskStatisticsRequest.newBuilder().setJobId("j").setPollInterval(everySecond).build();
    boolean announced = false;
    boolean sawTrouble = false;
    try (var watch = client.watchTasks(request)) {
      for (var snapshot : watch) {
        sawTrouble |= snapshot.stale();
        var done =
            snapshot.samples().values().stream()
                .filter(task -> task.getState() == TASK_STATE_COMPLETED)
                .map(TaskSample::getId)
                .sorted()
                .toList();
        if (done.size() == 5 && !announced) {
          announced = true;
          say("completed", String.join(",", done));
        }
        if (done.contains("t6")) {
          say("watched", String.join(",", new TreeSet<>(snapshot.samples().keySet())));
          say("saw_trouble", sawTrouble);
          return;
        }
      }
    }
  }

  private static void reimage(Client client) {
    var first = GetTaskRequest.newBuilder().setJobId("j").setTaskId("t1").build();
    var node = client.tasks().getTask(first).getTask().getNodeInfo();
    var request = ReimageNodeRequest.newBuilder().setPoolId(node.getPoolId()).setNodeId(node.getNodeId());
    client.nodes().reimageNode(request.setNodeReimageOption(COMPUTE_NODE_REIMAGE_OPTION_TASK_COMPLETION).build());
    say("reimaged_in", node.getPoolId());
  }

  private static void readExactValues(Client client) {
    var request = GetTaskRequest.newBuilder().setAccount("exact").setJobId("j").setTaskId("t");
    var task = client.tasks().getTask(request.setIncludeStats(true).build()).getTask();
    var start = task.getStats().getStartTime();
    var cpu = task.getStats().getUserCpuTime();
    var limit = task.getConstraints().getMaxWallClockTime();
    say("read_iops", task.getStats().getReadIops());
    say("start_time", exactly(start.getSeconds(), start.getNanos()));
    say("user_cpu_time", exactly(cpu.getSeconds(), cpu.getNanos()));
    say("max_wall_clock_time", exactly(limit.getSeconds(), limit.getNanos()));
    say("node_id", task.getNodeInfo().getNodeId());
    say("has_exit_code", task.getExecutionInfo().hasExitCode());
  }

  private static void failCalls(Client client) {
    var get = GetPoolRequest.newBuilder().setPoolId("missing").build();
    var missing = failure(() -> client.pools().getPool(get));
    say("missing", missing.status(), missing.batchCode().orElse("none"), missing.requestId().isPresent());
    var delete = DeletePoolRequest.newBuilder().setAccount("exact").setPoolId("lost").build();
    var lost = failure(() -> client.pools().deletePool(delete));
    say("lost_write", lost.status(), lost.safeToRepeat());
  }

  private static Failure failure(Runnable call) {
    try {
      call.run();
    } catch (StatusRuntimeException error) {
      return Failure.from(error);
    }
    throw new AssertionError("the call succeeded");
  }

  private static String exactly(long seconds, int nanos) {
    return String.format(Locale.ROOT, "%d.%09d", seconds, nanos);
  }

  private static void say(String name, Object... values) {
    System.out.println(name + "=" + Arrays.stream(values).map(String::valueOf).collect(joining(" ")));
  }
}
