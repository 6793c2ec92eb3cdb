package batchgate;

import java.time.Instant;
import java.util.Map;
import java.util.Optional;
import java.util.Set;

/**
 * All that one poll found. It is immutable.
 *
 * @param samples the whole set, by id
 * @param readTime when that poll began, by the gateway's clock
 * @param updatedIds new or different since the previous snapshot, across a resync too
 * @param removedIds gone since the previous snapshot
 * @param trouble present when the last set comes again because fresh figures have stopped
 */
public record Snapshot<S>(
    Map<String, S> samples,
    Instant readTime,
    Set<String> updatedIds,
    Set<String> removedIds,
    Optional<Trouble> trouble) {

  public boolean stale() {
    return trouble.isPresent();
  }
}
