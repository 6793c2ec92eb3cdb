import batchgate.Client;
import batchgate.Failure;
import batchgate.Watch;
import batchgate.v1.PoolCondition;
import batchgate.v1.PoolSample;
import batchgate.v1.TaskSample;
import com.google.protobuf.Message;
import io.grpc.StatusRuntimeException;
import java.time.Duration;
import java.util.function.Function;

/** A monitoring agent: prints each change to the pools, and to the tasks of one job. */
public final class Monitor {
  public static void main(String[] args) throws InterruptedException {
    if (args.length < 1 || args.length > 2) {
      fail("usage: Monitor JOB [HOST:PORT]");
    }
    var address = args.length == 2 ? args[1] : "127.0.0.1:50051";
    var token = System.getenv().getOrDefault("BATCHGATE_TOKEN", "");
    try (var client = Client.newBuilder(address).token(token.isEmpty() ? null : token).connect()) {
      var pools = new Thread(() -> print("pool", client.watchPools(), Monitor::describePool));
      pools.start();
      print("task", client.watchTasks(args[0]), Monitor::describeTask);
      pools.join();
    } catch (IllegalArgumentException error) {
      fail(error.getMessage());
    }
  }

  private static <S extends Message> void print(String kind, Watch<S> watch, Function<S, String> describe) {
    watch.onTrouble(trouble -> System.err.printf("%ss stale since %s: %s%n", kind, trouble.since(), trouble));
    try (watch) {
      for (var snapshot : watch) {
        for (var id : snapshot.updatedIds()) {
          System.out.printf("%s %s: %s%n", kind, id, describe.apply(snapshot.samples().get(id)));
        }
        for (var id : snapshot.removedIds()) {
          System.out.printf("%s %s: deleted%n", kind, id);
        }
      }
    } catch (StatusRuntimeException error) {
      fail(Failure.from(error).toString());
    }
  }

  private static String describePool(PoolSample pool) {
    var conditions = pool.getConditionsList().stream().map(PoolCondition::getMessage).toList();
    return "slots=%s conditions=%s".formatted(pool.hasUsableSlots() ? pool.getUsableSlots() : "unknown", conditions);
  }

  private static String describeTask(TaskSample task) {
    var node = task.getNodeInfo().getNodeId();
    var cpu = task.getStats().getUserCpuTime();
    var used = task.getStats().hasUserCpuTime() ? Duration.ofSeconds(cpu.getSeconds(), cpu.getNanos()) : "unknown";
    return "%s node=%s user_cpu=%s".formatted(task.getState(), node.isEmpty() ? "none" : node, used);
  }

  private static void fail(String message) {
    System.err.println(message);
    System.exit(1);
  }
}
