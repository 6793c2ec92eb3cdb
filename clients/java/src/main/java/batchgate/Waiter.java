package batchgate;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.time.Duration;
import java.util.concurrent.BlockingQueue;

/** The one place where a watch lets time pass, so that tests need not. */
interface Waiter {
  Waiter REAL = (queue, limit) -> queue.poll(limit.toMillis(), MILLISECONDS);

  /** The queue's head, or null if none comes within the limit. */
  Object take(BlockingQueue<?> queue, Duration limit) throws InterruptedException;
}
