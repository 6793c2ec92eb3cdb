package batchgate;

import static batchgate.Gateway.error;
import static batchgate.Gateway.seconds;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assertions.fail;

import batchgate.v1.Checkpoint;
import batchgate.v1.PollFailure;
import batchgate.v1.TaskSample;
import batchgate.v1.WatchPoolStatisticsRequest;
import batchgate.v1.WatchPoolStatisticsResponse;
import batchgate.v1.WatchTaskStatisticsRequest;
import batchgate.v1.WatchTaskStatisticsResponse;
import com.google.protobuf.Timestamp;
import com.google.rpc.ErrorInfo;
import com.google.rpc.RetryInfo;
import io.grpc.Context;
import io.grpc.Status;
import io.grpc.Status.Code;
import io.grpc.StatusRuntimeException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

@Timeout(value = 30, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class WatchTest {
  @AutoClose private final Gateway gateway = new Gateway();
  private final Client client = gateway.client();
  private final List<Trouble> troubles = new ArrayList<>();
  private final Watch<TaskSample> watch = client.watchTasks("j").onTrouble(troubles::add);

  @Test
  void aBrokenStreamGivesTheLastSetAsStaleAndResumes() {
    gateway.answer(whole("one", "a", "b"), Status.UNAVAILABLE);
    gateway.answer(update("c").addRemovedIds("a").addRemovedIds("unseen").setCheckpoint(at("two")).build());

    var first = next();
    var stale = next();
    var resumed = next();

    assertEquals(List.of(false, true, false), List.of(first.stale(), stale.stale(), resumed.stale()));
    assertEquals(List.of(Set.of("a", "b"), Set.of("a", "b"), Set.of()), shape(first));
    assertEquals(List.of(Set.of("a", "b"), Set.of(), Set.of()), shape(stale));
    assertEquals(List.of(Set.of("b", "c"), Set.of("c"), Set.of("a")), shape(resumed));
    assertEquals(List.of("", "one"), gateway.sent("resume_token"));
  }

  @Test
  void aWatchOfPoolsAsksForLoadAgainWhenItResumes() {
    var request = WatchPoolStatisticsRequest.newBuilder().setIncludeLoad(true).build();
    var whole = WatchPoolStatisticsResponse.newBuilder().setResync(true).setCheckpoint(at("one"));
    gateway.answer(whole.build(), Status.UNAVAILABLE);
    gateway.answer(Status.PERMISSION_DENIED);
    var pools = client.watchPools(request).onTrouble(troubles::add);

    assertThrows(StatusRuntimeException.class, () -> pools.forEach(snapshot -> {}));

    assertEquals(List.of(request, request.toBuilder().setResumeToken("one").build()), gateway.requests);
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "dns:///"})
  void aWatchWorksOverARealSocket(String scheme) {
    gateway.answer(whole("one", "a"));

    try (var remote = Client.newBuilder(scheme + gateway.listen()).connect()) {
      var tasks = remote.watchTasks("j").onTrouble(trouble -> fail(trouble.toString()));

      assertEquals(Set.of("a"), tasks.iterator().next().samples().keySet());
    }
  }

  @Test
  void aResyncReportsOnlyWhatDiffers() {
    gateway.answer(whole("one", "a", "b"), update("b").setResync(true).build(), checkpoint("two", "c"));

    next();

    assertEquals(List.of(Set.of("b", "c"), Set.of("c"), Set.of("a")), shape(next()));
  }

  @ParameterizedTest
  @ValueSource(strings = {"update", "removal", "resync"})
  void aBreakInMidUpdateDropsTheTokenAndShowsNoHalfSet(String kind) {
    var half =
        switch (kind) {
          case "update" -> update("half");
          case "removal" -> update().addRemovedIds("a");
          default -> update().setResync(true);
        };
    gateway.answer(whole("one", "a"), half.build(), Status.UNAVAILABLE);
    gateway.answer(whole("two", "a"));

    next();

    assertEquals(Set.of("a"), next().samples().keySet());
    assertEquals(List.of(Set.of("a"), Set.of(), Set.of()), shape(next()));
    assertEquals(List.of("", ""), gateway.sent("resume_token"));
  }

  @Test
  void aTokenInTheRequestIsIgnoredAsTheWatchHasNoSetForIt() {
    gateway.answer(whole("one"));

    client.watchTasks(WatchTaskStatisticsRequest.newBuilder().setResumeToken("old").build()).iterator().next();

    assertEquals(List.of(""), gateway.sent("resume_token"));
  }

  @Test
  void twoMissedHeartbeatsCancelTheCallAndResume() {
    gateway.answer(whole("one", "a"), update().setHeartbeatInterval(seconds(7)).build());
    gateway.answer(checkpoint("two"));

    next();

    assertEquals("NO_HEARTBEAT", next().trouble().orElseThrow().reason());
    assertEquals(List.of(Duration.ofSeconds(14)), gateway.waits);
    assertEquals(1, gateway.cancelled);
    assertFalse(next().stale());
    assertEquals(List.of("", "one"), gateway.sent("resume_token"));
  }

  @Test
  void eachKindOfTroubleIsToldOnceAndDatedFromTheOutage() {
    var since = Timestamp.newBuilder().setSeconds(60);
    var busy = update().setPollFailure(PollFailure.newBuilder().setReason("ServerBusy").setSince(since));
    gateway.answer(busy.build(), busy.build(), Status.OK);
    gateway.answer(whole("one"));

    assertFalse(next().stale());

    var start = Instant.ofEpochSecond(60);
    assertEquals(
        List.of(
            new Trouble("ServerBusy", "", start, true),
            new Trouble("STREAM_ENDED", "The gateway ended the stream.", start, false)),
        troubles);
  }

  @Test
  void theBackoffDoublesToItsCapAndACheckpointResetsIt() {
    var ceilings = List.of(250, 500, 1000, 2000, 4000, 8000, 15_000, 15_000, 250);
    for (int n = 1; n < ceilings.size(); n++) {
      gateway.answer(Status.UNAVAILABLE);
    }
    gateway.answer(whole("one"), Status.UNAVAILABLE);
    gateway.answer(checkpoint("two"));

    assertEquals(List.of(false, true, false), List.of(next().stale(), next().stale(), next().stale()));

    assertEquals(ceilings.size(), gateway.waits.size());
    for (int n = 0; n < ceilings.size(); n++) {
      long millis = gateway.waits.get(n).toMillis();
      assertTrue(ceilings.get(n) / 2 <= millis && millis <= ceilings.get(n), gateway.waits::toString);
    }
  }

  @Test
  void aThrottledWatchWaitsAsLongAsItIsAsked() {
    gateway.answer(error(Code.RESOURCE_EXHAUSTED, RetryInfo.newBuilder().setRetryDelay(seconds(40)).build()));
    gateway.answer(whole("one"));

    next();

    assertEquals(40, gateway.waits.get(0).toSeconds());
  }

  @ParameterizedTest
  @EnumSource(names = {"UNAVAILABLE", "CANCELLED", "DEADLINE_EXCEEDED", "INTERNAL", "UNKNOWN"})
  void aPassingFailureIsOutlived(Code code) {
    gateway.answer(code.toStatus());
    gateway.answer(whole("one", "a"));

    assertEquals(Set.of("a"), next().samples().keySet());
    assertEquals(code.name(), troubles.get(0).reason());
  }

  @ParameterizedTest
  @EnumSource(names = {"NOT_FOUND", "UNAUTHENTICATED", "PERMISSION_DENIED", "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"})
  void aLastingFailureEndsTheWatch(Code code) {
    gateway.answer(code.toStatus());

    assertEquals(code, failureOfNext());
    assertFalse(watch.iterator().hasNext());
    assertEquals(1, gateway.requests.size());
  }

  @Test
  void aFullGatewayIsReportedAndAPermanentRefusalEndsTheWatch() {
    var limit = ErrorInfo.newBuilder().setReason("LIMIT_REACHED");
    gateway.answer(error(Code.RESOURCE_EXHAUSTED, limit.build()));
    gateway.answer(error(Code.RESOURCE_EXHAUSTED, limit.putMetadata("permanent", "true").build()));

    assertEquals(Code.RESOURCE_EXHAUSTED, failureOfNext());
    assertEquals(List.of("LIMIT_REACHED"), troubles.stream().map(Trouble::reason).toList());
    assertEquals(2, gateway.requests.size());
  }

  @Test
  void leavingCancelsTheCall() {
    gateway.answer(whole("one"));

    try (watch) {
      next();
      assertEquals(0, gateway.cancelled);
    }

    assertEquals(1, gateway.cancelled);
  }

  @Test
  void throwingFromOnTroubleCancelsTheCall() {
    gateway.answer(update().setPollFailure(PollFailure.getDefaultInstance()).build());
    watch.onTrouble(
        trouble -> {
          throw new IllegalStateException();
        });

    assertThrows(IllegalStateException.class, this::next);
    assertEquals(1, gateway.cancelled);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void closingTheClientFromAnotherThreadEndsAReadOrAPause(boolean pausing) {
    gateway.answer(pausing ? Status.UNAVAILABLE : update().build());
    gateway.whenIdle =
        (queue, limit) -> {
          CompletableFuture.runAsync(client::close);
          return queue.take();
        };

    assertFalse(watch.iterator().hasNext());
    assertEquals(1, gateway.requests.size());
  }

  @Test
  void anInterruptCancelsTheCallAndStaysSet() {
    gateway.answer();
    gateway.whenIdle =
        (queue, limit) -> {
          Thread.currentThread().interrupt();
          return Waiter.REAL.take(queue, limit);
        };

    assertEquals(Code.CANCELLED, failureOfNext());
    assertTrue(Thread.interrupted());
    assertEquals(1, gateway.cancelled);
  }

  @Test
  void aCancelledContextEndsTheWatch() {
    var context = Context.current().withCancellation();
    context.cancel(null);

    context.run(() -> assertEquals(Code.CANCELLED, failureOfNext()));
    assertEquals(List.of(), troubles);
  }

  private Snapshot<TaskSample> next() {
    return watch.iterator().next();
  }

  private Code failureOfNext() {
    return assertThrows(StatusRuntimeException.class, this::next).getStatus().getCode();
  }

  private static List<Set<String>> shape(Snapshot<?> snapshot) {
    return List.of(snapshot.samples().keySet(), snapshot.updatedIds(), snapshot.removedIds());
  }

  private static WatchTaskStatisticsResponse.Builder update(String... ids) {
    var response = WatchTaskStatisticsResponse.newBuilder();
    for (var id : ids) {
      response.addUpdatedBuilder().setId(id);
    }
    return response;
  }

  private static WatchTaskStatisticsResponse checkpoint(String token, String... ids) {
    return update(ids).setCheckpoint(at(token)).build();
  }

  private static WatchTaskStatisticsResponse whole(String token, String... ids) {
    return update(ids).setResync(true).setCheckpoint(at(token)).build();
  }

  private static Checkpoint at(String token) {
    return Checkpoint.newBuilder().setResumeToken(token).build();
  }
}
