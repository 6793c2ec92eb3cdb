package batchgate;

import batchgate.v1.Checkpoint;
import com.google.protobuf.Message;
import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.Context;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.Status.Code;
import io.grpc.StatusRuntimeException;
import java.time.Duration;
import java.time.Instant;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadLocalRandom;

/** The responses of one call after another. One thread reads it; any may close it. */
final class WatchCalls<Q extends Message, R extends Message> {
  private static final int SILENT_HEARTBEATS = 2;
  private static final long FIRST_BACKOFF_MILLIS = 250;
  private static final long LONGEST_BACKOFF_MILLIS = 15_000;
  private static final Set<Code> PASSING =
      Set.of(
          Code.UNAVAILABLE,
          Code.RESOURCE_EXHAUSTED,
          // A proxy that cuts a stream gives one of these.
          Code.CANCELLED,
          Code.DEADLINE_EXCEEDED,
          Code.INTERNAL,
          Code.UNKNOWN);

  /** The stream broke in a way that waiting may mend. */
  static final class Break extends Exception {
    private static final long serialVersionUID = 1;
    final transient Trouble trouble;

    Break(String reason, String message) {
      trouble = new Trouble(reason, message, Instant.now(), false);
    }
  }

  private final ManagedChannel channel;
  private final MethodDescriptor<Q, R> method;
  private final Q request;
  private final Waiter waiter;

  /** Holds an item once closed, so that closing ends a pause. */
  private final BlockingQueue<Boolean> closing = new LinkedBlockingQueue<>(1);

  private volatile boolean closed;

  /** Null between calls. Guarded by this, as a {@link ClientCall} is not thread-safe. */
  private ClientCall<Q, R> call;

  /** The current call's unread response, and last its status as an exception. */
  private BlockingQueue<Object> inbox;

  private Duration heartbeat = Duration.ofSeconds(15);
  private Duration pause = Duration.ZERO;
  private long backoffMillis = FIRST_BACKOFF_MILLIS;

  WatchCalls(ManagedChannel channel, MethodDescriptor<Q, R> method, Q request, Waiter waiter) {
    this.channel = channel;
    this.method = method;
    this.request = request;
    this.waiter = waiter;
  }

  /** The next response, or null once closed. If it needs a new call, that resumes from the token. */
  Message read(String token) throws Break, InterruptedException {
    if (!pause.isZero() && !isClosed()) {
      channel.resetConnectBackoff(); // The channel's own grows to two minutes.
      waiter.take(closing, pause);
      pause = Duration.ZERO;
    }
    if (!askForOne(token)) {
      return null;
    }
    var patience = heartbeat.multipliedBy(SILENT_HEARTBEATS);
    var event = waiter.take(inbox, patience);
    if (isClosed()) {
      return null;
    }
    if (event instanceof Message response) {
      Fields.get(response, "heartbeat_interval", com.google.protobuf.Duration.class)
          .map(Fields::duration)
          .filter(interval -> !interval.isZero())
          .ifPresent(interval -> heartbeat = interval);
      if (Fields.get(response, "checkpoint", Checkpoint.class).isPresent()) {
        backoffMillis = FIRST_BACKOFF_MILLIS;
      }
      return response;
    }
    hangUp();
    pause = Duration.ofMillis(ThreadLocalRandom.current().nextLong(backoffMillis / 2, backoffMillis));
    backoffMillis = Math.min(backoffMillis * 2, LONGEST_BACKOFF_MILLIS);
    if (!(event instanceof StatusRuntimeException end)) {
      throw new Break("NO_HEARTBEAT", "No message came for " + patience.toMillis() / 1e3 + " s.");
    }
    var failure = Failure.from(end);
    if (failure.status() == Code.OK) {
      throw new Break("STREAM_ENDED", "The gateway ended the stream.");
    }
    // A cancelled context would fail every later call too.
    if (!mayPass(failure) || Context.current().isCancelled()) {
      throw end.getStatus().asRuntimeException(end.getTrailers()); // With the reader's stack.
    }
    pause = pause.plus(failure.retryAfter().orElse(Duration.ZERO));
    throw new Break(failure.reason().orElse(failure.status().name()), failure.message());
  }

  void close() {
    closed = true;
    closing.offer(true);
    hangUp();
  }

  boolean isClosed() {
    return closed || channel.isShutdown();
  }

  /** Whether waiting may mend it. */
  private static boolean mayPass(Failure failure) {
    if (failure.status() == Code.RESOURCE_EXHAUSTED && failure.retryAfter().isEmpty()) {
      // With no reason, it is gRPC's own refusal of too large a message.
      return failure.reason().isPresent() && !"true".equals(failure.metadata().get("permanent"));
    }
    return PASSING.contains(failure.status());
  }

  private synchronized boolean askForOne(String token) {
    if (isClosed()) {
      return false;
    }
    if (call == null) {
      inbox = new LinkedBlockingQueue<>();
      call = channel.newCall(method, CallOptions.DEFAULT);
      call.start(into(inbox), new Metadata());
      call.sendMessage(Fields.with(request, "resume_token", token));
      call.halfClose();
    }
    call.request(1);
    return true;
  }

  private synchronized void hangUp() {
    if (call != null) {
      call.cancel("The watch left this stream.", null);
      call = null;
    }
  }

  private static <R> ClientCall.Listener<R> into(BlockingQueue<Object> inbox) {
    return new ClientCall.Listener<>() {
      @Override
      public void onMessage(R response) {
        inbox.add(response);
      }

      @Override
      public void onClose(Status status, Metadata trailers) {
        inbox.add(status.asRuntimeException(trailers));
      }
    };
  }
}
